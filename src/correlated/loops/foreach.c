/*
 * foreach.c
 *		The sights of the FOREACH loops that PL/pgSQL is in.
 *
 * Such a loop keeps its array where nobody can get at it, so we compute that again.
 * PL/pgSQL has one slot for a plugin, which is for debuggers and profilers.  Without it,
 * the functions that it is running show only in the stack of error contexts.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "executor/spi.h"
#include "plpgsql.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "correlated/loops/sight.h"

#define LIBRARY "plpgsql."

typedef struct Loop
{
	const PLpgSQL_execstate *function;
	const PLpgSQL_stmt_foreach_a *statement;
	const LjPreview *preview;
} Loop;

static bool
take_array(void *arg, TupleTableSlot *row)
{
	const Loop *loop = arg;
	int slice = loop->statement->slice;
	Oid type = getBaseType(TupleDescAttr(row->tts_tupleDescriptor, 0)->atttypid);
	TupleDesc desc = CreateTemplateTupleDesc(1);
	bool isnull;
	Datum value = slot_getattr(row, 1, &isnull);
	ArrayType *array = isnull || !type_is_array(type) ? NULL : DatumGetArrayTypeP(value);
	TupleTableSlot *element;
	ArrayIterator iterator;

	if (array == NULL || slice > ARR_NDIM(array))
		return false;
	TupleDescInitEntry(desc, 1, NULL, slice > 0 ? type : ARR_ELEMTYPE(array), -1, 0);
	element = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));
	iterator = array_create_iterator(array, slice, NULL);
	while (array_iterate(iterator, element->tts_values, element->tts_isnull) &&
		   lj_preview_row(loop->preview, element))
		if (slice > 0)
			pfree(DatumGetPointer(element->tts_values[0]));
	return false;
}

/*
 * A COMMIT, or the rollback of a block, may have let go of the tables that it has read.
 */
static bool
holds_its_locks(SPIPlanPtr plan)
{
	foreach_ptr(const CachedPlanSource, source, SPI_plan_get_plan_sources(plan))
		foreach_oid(relid, source->relationOids)
		{
			Relation table = RelationIdGetRelation(relid);
			bool is_locked =
				table != NULL && CheckRelationLockedByMe(table, AccessShareLock, true);

			if (table != NULL)
				RelationClose(table);
			if (!is_locked)
				return false;
		}
	return true;
}

/* The function's variables are the parameters of each of its expressions. */
static void
read_loop(void *arg, const LjPreview *preview)
{
	Loop *loop = arg;
	PLpgSQL_expr *expr = loop->statement->expr;
	CachedPlan *plan =
		holds_its_locks(expr->plan) ? SPI_plan_get_cached_plan(expr->plan) : NULL;
	ParamListInfo params = makeParamList(0);
	List *sights;

	if (plan == NULL)
		return;
	memcpy(params, loop->function->paramLI, offsetof(ParamListInfoData, params));
	params->parserSetupArg = expr;
	sights = lj_add_plan_sights(NIL,
								(LjOriginal){loop, linitial(plan->stmt_list),
											 .snapshot = GetActiveSnapshot(), params},
								true);
	loop->preview = preview;
	foreach_ptr(LjSight, sight, sights)
		sight->read(sight->arg, &(LjPreview){take_array, loop, preview->allowance});
	ReleaseCachedPlan(plan, CurrentResourceOwner);
}

static List *
branches_of_block(const PLpgSQL_stmt_block *block)
{
	List *branches = list_make1(block->body);

	foreach_ptr(PLpgSQL_exception, handler,
				block->exceptions != NULL ? block->exceptions->exc_list : NIL)
		branches = lappend(branches, handler->action);
	return branches;
}

static List *
branches_of_if(const PLpgSQL_stmt_if *choice)
{
	List *branches = list_make2(choice->then_body, choice->else_body);

	foreach_ptr(PLpgSQL_if_elsif, branch, choice->elsif_list)
		branches = lappend(branches, branch->stmts);
	return branches;
}

static List *
branches_of_case(const PLpgSQL_stmt_case *choice)
{
	List *branches = list_make1(choice->else_stmts);

	foreach_ptr(PLpgSQL_case_when, branch, choice->case_when_list)
		branches = lappend(branches, branch->stmts);
	return branches;
}

/* The lists of statements that a statement holds. */
static List *
branches_of(const PLpgSQL_stmt *statement)
{
	switch (statement->cmd_type)
	{
		case PLPGSQL_STMT_BLOCK:
			return branches_of_block((const PLpgSQL_stmt_block *) statement);
		case PLPGSQL_STMT_IF:
			return branches_of_if((const PLpgSQL_stmt_if *) statement);
		case PLPGSQL_STMT_CASE:
			return branches_of_case((const PLpgSQL_stmt_case *) statement);
		case PLPGSQL_STMT_LOOP:
			return list_make1(((const PLpgSQL_stmt_loop *) statement)->body);
		case PLPGSQL_STMT_WHILE:
			return list_make1(((const PLpgSQL_stmt_while *) statement)->body);
		case PLPGSQL_STMT_FORI:
			return list_make1(((const PLpgSQL_stmt_fori *) statement)->body);
		case PLPGSQL_STMT_FORS:
		case PLPGSQL_STMT_FORC:
		case PLPGSQL_STMT_DYNFORS:
			return list_make1(((const PLpgSQL_stmt_forq *) statement)->body);
		case PLPGSQL_STMT_FOREACH_A:
			return list_make1(((const PLpgSQL_stmt_foreach_a *) statement)->body);
		default:
			return NIL;
	}
}

/* Returns whether the function is running this statement, or one inside it. */
static bool
add_loops(List **sights, const PLpgSQL_execstate *function, const PLpgSQL_stmt *statement)
{
	bool is_inside = false;

	check_stack_depth();
	foreach_ptr(List, branch, branches_of(statement))
		foreach_ptr(PLpgSQL_stmt, inner, branch)
			is_inside = is_inside || add_loops(sights, function, inner);
	if (is_inside && statement->cmd_type == PLPGSQL_STMT_FOREACH_A)
	{
		Loop *loop = palloc(sizeof(Loop));

		*loop = (Loop){function, (const PLpgSQL_stmt_foreach_a *) statement};
		*sights = lj_add_sight(*sights, (LjSight){statement, 0, read_loop, loop});
	}
	return is_inside || statement == function->err_stmt;
}

/* Its other callbacks are for the compiler, which runs no query. */
static bool
is_of_plpgsql(const ErrorContextCallback *context)
{
	Dl_info place;
	const char *slash;

	if (dladdr((void *) context->callback, &place) == 0 || place.dli_fname == NULL)
		return false;
	slash = last_dir_separator(place.dli_fname);
	return slash != NULL && strncmp(slash + 1, LIBRARY, strlen(LIBRARY)) == 0;
}

List *
lj_add_foreach_sights(List *sights)
{
	for (const ErrorContextCallback *context = error_context_stack;
		 context != NULL && ActiveSnapshotSet(); context = context->previous)
	{
		const PLpgSQL_execstate *function = context->arg;

		if (is_of_plpgsql(context))
			add_loops(&sights, function, (const PLpgSQL_stmt *) function->func->action);
	}
	return sights;
}

/*
 * plan.c
 *		Plans scans of named lookups.
 *
 * A scan either lists the lookup or probes it, with values from constants or from the
 * other side of a nested loop.  The two differ in more than speed: listing reads a whole
 * source that was meant to be asked by key, and meets duplicates that no main row uses.
 * So the costs are set to make a probe win wherever one is possible.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "utils/selfuncs.h"

#include "compat.h"
#include "named/fdw/fdw.h"
#include "named/rows/registry.h"
#include "safety/expression.h"
#include "shared/stamp.h"

/* For a lookup that has not been read. */
#define DEFAULT_ROWS 1000
#define DEFAULT_ROWS_PER_KEY 2

/* Bounds the planning time of a key that is joined to many tables. */
#define MAX_PARAMETERIZATIONS 32

/* A probe costs less than a hit in a Hash or Memoize, which would copy the lookup. */
#define PROBE_COST (cpu_operator_cost / 4)
#define LISTING_STARTUP_COST 1000.0

/* What a LIMIT with a parameter is taken for, and the most rows to try before all. */
#define UNKNOWN_LIMIT 100
#define MAX_FIRST_ROWS 10000

typedef struct KeyColumn
{
	const LjClauseScope *scope;
	int column;
} KeyColumn;

static double
estimate_rows(Oid relid)
{
	LjNamed *lookup = lj_registry_peek(relid);

	if (lookup == NULL || (lookup->holding.store == NULL && lookup->holding.base == NULL))
		return DEFAULT_ROWS;
	return Max(lj_holding_usage(&lookup->holding).rows, DEFAULT_ROWS);
}

static void
get_rel_size(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	Relation relation = table_open(relid, NoLock);
	LjDefinition *definition = palloc(sizeof(LjDefinition));
	LjClauseScope *scope = palloc(sizeof(LjClauseScope));

	lj_define(relation, definition);
	table_close(relation, NoLock);
	*scope = (LjClauseScope){root, rel->relid, definition};
	rel->fdw_private = scope;
	rel->tuples = estimate_rows(relid);
	set_baserel_size_estimates(root, rel);
}

/* NULL unless the relation is a named lookup. */
const LjClauseScope *
lj_named_scope(RelOptInfo *rel)
{
	if (!IS_SIMPLE_REL(rel) || rel->fdwroutine == NULL ||
		rel->fdwroutine->GetForeignRelSize != get_rel_size)
		return NULL;
	return rel->fdw_private;
}

/* Tells the planner that a key is unique, or it would expect a join to multiply rows. */
void
lj_describe_key_column(RangeTblEntry *rte, AttrNumber attnum, VariableStatData *data)
{
	/* Index cost estimators call this too, and leave "data" unset. */
	const LjClauseScope *scope =
		rte->relkind == RELKIND_FOREIGN_TABLE && data->rel != NULL
			? lj_named_scope(data->rel)
			: NULL;

	if (scope != NULL && scope->definition->nidentity == 1 &&
		scope->definition->attribute_of[0] == attnum &&
		scope->definition->options.on_duplicate != LJ_DUPLICATE_ALL)
		data->isunique = true;
}

static bool
is_key_member(PlannerInfo *root, RelOptInfo *rel, EquivalenceClass *class,
			  EquivalenceMember *member, void *arg)
{
	KeyColumn *key = arg;

	return lj_is_column(key->scope, member->em_expr, key->column);
}

static List *
join_clauses(PlannerInfo *root, RelOptInfo *rel)
{
	KeyColumn key = {rel->fdw_private};
	List *clauses = list_copy(rel->joininfo);

	for (key.column = 0; key.column < key.scope->definition->nkeys; key.column++)
		clauses = list_concat(
			clauses, generate_implied_equalities_for_column(
						 root, rel, is_key_member, &key, rel->lateral_referencers));
	return clauses;
}

/* The sets of other relations that may supply a probe's values, the least one first. */
static List *
parameterizations(PlannerInfo *root, RelOptInfo *rel)
{
	List *sets = list_make1(rel->lateral_relids);

	foreach_ptr(RestrictInfo, clause, join_clauses(root, rel))
	{
		Relids needed = bms_difference(clause->clause_relids, rel->relids);
		int nsets = list_length(sets);

		if (!join_clause_is_movable_to(clause, rel) ||
			!lj_clause_may_help(rel->fdw_private, clause))
			continue;
		for (int i = 0; i < nsets && list_length(sets) < MAX_PARAMETERIZATIONS; i++)
		{
			Relids set = bms_union(list_nth(sets, i), needed);
			bool known = false;

			for (int j = 0; j < list_length(sets); j++)
				known |= bms_equal(list_nth(sets, j), set);
			if (!known)
				sets = lappend(sets, set);
		}
	}
	return sets;
}

/* Returns whether these relations make a probe possible. */
static bool
add_probe_path(PlannerInfo *root, RelOptInfo *rel, Relids outer)
{
	const LjDefinition *definition = lj_named_scope(rel)->definition;
	ParamPathInfo *info = get_baserel_parampathinfo(root, rel, outer);
	List *clauses =
		list_concat_copy(rel->baserestrictinfo, info != NULL ? info->ppi_clauses : NIL);
	LjProbeClauses match;
	double rows = 1;

	if (!lj_match_clauses(rel->fdw_private, clauses, true, &match))
		return false;
	if (match.arrays != NIL || match.narms > 1)
		rows = rel->rows;
	else if (list_length(match.arguments) < definition->nidentity ||
			 definition->options.on_duplicate == LJ_DUPLICATE_ALL)
		rows = DEFAULT_ROWS_PER_KEY;
	add_path(rel, (Path *) lj_foreign_path(root, rel, rows, 0, rows * PROBE_COST, outer));
	return true;
}

/*
 * More than any saving that listing the lookup could bring to a join with these
 * relations.
 */
static Cost
listing_penalty(PlannerInfo *root, Relids joined)
{
	Cost cost = LISTING_STARTUP_COST;

	for (int i = -1; (i = bms_next_member(joined, i)) >= 0;)
	{
		RelOptInfo *other =
			i < root->simple_rel_array_size ? root->simple_rel_array[i] : NULL;

		if (other != NULL)
			cost += random_page_cost * other->pages +
					4 * cpu_tuple_cost * Max(other->tuples, other->rows);
	}
	return cost;
}

static void
get_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	Relids joined = NULL;
	Path *listing;
	Cost startup;
	ListCell *cell;

	foreach(cell, parameterizations(root, rel))
	{
		if (add_probe_path(root, rel, lfirst(cell)))
			joined = bms_union(joined, lfirst(cell));
	}
	startup = listing_penalty(root, joined);
	listing = (Path *) lj_foreign_path(root, rel, rel->rows, startup,
									   startup + rel->tuples * cpu_tuple_cost,
									   rel->lateral_relids);

	/* It can only raise an error, but a relation must have a path that needs no other. */
	if (lj_named_scope(rel)->definition->options.per_key)
	{
		listing->startup_cost = listing->total_cost = 100 * disable_cost;
		lj_set_disabled_nodes(listing, 100);
	}
	add_path(rel, listing);
}

/*
 * The path of a scan whose key a join supplies, from some of these equalities.  NULL if
 * they do not complete the key; or if the join's other clauses give a point that only a
 * nested loop would compute first, and find in the ranges of a store.
 */
Path *
lj_driven_path(RelOptInfo *rel, List *equalities, List *others)
{
	const LjClauseScope *scope = lj_named_scope(rel);
	List *clauses = list_concat_copy(rel->baserestrictinfo, equalities);
	LjProbeClauses match;
	LjProbeClauses with_others;
	ForeignPath *path;

	/* A one-time filter would put a node between the join and the scan. */
	if (IS_OTHER_REL(rel) || !bms_is_empty(rel->lateral_relids) ||
		extract_actual_clauses(rel->baserestrictinfo, true) != NIL ||
		!lj_match_clauses(scope, clauses, false, &match))
		return NULL;
	lj_match_clauses(scope, list_concat_copy(clauses, others), false, &with_others);
	if (lj_options_load_whole(&scope->definition->options) &&
		list_length(with_others.arguments) > list_length(match.arguments) &&
		!lj_may_test_ahead(llast(with_others.arguments)))
		return NULL;

	path = lj_foreign_path(scope->root, rel, 1, 0, PROBE_COST, NULL);
	path->fdw_private = list_difference_ptr(match.answered, rel->baserestrictinfo);
	return path->fdw_private != NIL ? &path->path : NULL;
}

/* The equalities of such a path, in the order of the key; NIL for any other path. */
List *
lj_driven_path_clauses(Path *path)
{
	return IsA(path, ForeignPath) && lj_named_scope(path->parent) != NULL
			   ? ((ForeignPath *) path)->fdw_private
			   : NIL;
}

/* Reduces the arguments that a join supplies to types, and lists their columns. */
static List *
blank_driven_arguments(LjProbeClauses *match, List *equalities)
{
	List *columns = NIL;

	for (int i = 0; i < list_length(match->answered); i++)
	{
		ListCell *argument = list_nth_cell(match->arguments, i);

		if (!list_member_ptr(equalities, list_nth(match->answered, i)))
			continue;
		lfirst(argument) = makeNullConst(exprType(lfirst(argument)), -1, InvalidOid);
		columns = lappend_int(columns, i);
	}
	match->answered = list_difference_ptr(match->answered, equalities);
	return columns;
}

/* How many rows a listing is likely to need, if its query stops early; or 0. */
static int
first_rows(PlannerInfo *root, RelOptInfo *rel)
{
	const Query *query = root->parse;
	double wanted = root->tuple_fraction >= 1 ? root->tuple_fraction : UNKNOWN_LIMIT;
	double rows = 2 * wanted * rel->tuples / rel->rows;

	if ((root->tuple_fraction < 1 && query->limitCount == NULL) ||
		root->tuple_fraction <= 0 || root->query_pathkeys != NIL || query->hasAggs ||
		query->groupClause != NIL || query->hasWindowFuncs || rows > MAX_FIRST_ROWS)
		return 0;
	return (int) rows;
}

static ForeignScan *
get_plan(PlannerInfo *root, RelOptInfo *rel, Oid relid, ForeignPath *path,
		 List *target_list, List *clauses, Plan *outer_plan)
{
	List *equalities = path->fdw_private;
	LjProbeClauses match;
	List *driven;

	if (!lj_match_clauses(rel->fdw_private, list_concat_copy(equalities, clauses),
						  equalities == NIL, &match))
		match = (LjProbeClauses){0};
	driven = blank_driven_arguments(&match, equalities);
	return make_foreignscan(
		target_list,
		extract_actual_clauses(list_difference_ptr(clauses, match.answered), false),
		rel->relid, match.arguments,
		list_make5(lj_plan_stamp(), match.arrays, makeInteger(match.narms),
				   makeInteger(first_rows(root, rel)), driven),
		NIL, extract_actual_clauses(match.answered, false), outer_plan);
}

static bool
is_parallel_safe(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte)
{
	return lj_is_shared_lookup(rte->relid);
}

PG_FUNCTION_INFO_V1(lj_handler);

Datum
lj_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = get_rel_size;
	routine->GetForeignPaths = get_paths;
	routine->GetForeignPlan = get_plan;
	routine->IsForeignScanParallelSafe = is_parallel_safe;
	lj_set_scan_callbacks(routine);
	lj_set_modify_callbacks(routine);
	PG_RETURN_POINTER(routine);
}

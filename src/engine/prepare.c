/*
 * prepare.c
 *		Plans the queries of a request.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"

#include "compat.h"
#include "engine/prepare.h"

/* postgres_fdw's own fetch size, and the most that we make of it. */
#define DEFAULT_FETCH_SIZE 100
#define MAX_FETCH_SIZE 20000

/* What a row is taken to weigh before any has been seen. */
#define GUESSED_ROW_BYTES 1024

static List *
find_fetch_sizes(Plan *plan, List *rtable, List *found)
{
	List *children = NIL;
	ListCell *cell;

	if (plan == NULL)
		return found;
	check_stack_depth();
	if (IsA(plan, ForeignScan))
	{
		Integer *size = lj_wrapper_fetch_size((ForeignScan *) plan, rtable);

		/* A local filter may need columns whose width we never get to see. */
		return size && plan->qual == NIL ? lappend(found, size) : found;
	}
	if (IsA(plan, Append))
		children = ((Append *) plan)->appendplans;
	else if (IsA(plan, SubqueryScan))
		children = list_make1(((SubqueryScan *) plan)->subplan);
	else if (plan->righttree == NULL)
		children = list_make1(plan->lefttree);
	foreach(cell, children)
		found = find_fetch_sizes(lfirst(cell), rtable, found);
	return found;
}

/* Plans a query, and scribbles on it.  A trusted one needs no privileges to run. */
LjPlan
lj_prepare_query(Query *query, bool trusted)
{
	LjPlan plan;

	plan.statement = pg_plan_query(query, "lookupjoin request", 0, NULL);
	plan.statement->jitFlags = 0;
	if (trusted)
		lj_drop_permission_checks(plan.statement);
	plan.fetch_sizes =
		find_fetch_sizes(plan.statement->planTree, plan.statement->rtable, NIL);
	return plan;
}

static Query *
filtered_query(const LjLeaf *leaf, Expr *filter)
{
	Query *query = copyObject(leaf->query);

	query->jointree->quals = make_and_qual(query->jointree->quals, (Node *) filter);
	return query;
}

/* The UNION ALL of range table entries first to last, as a balanced tree. */
static Node *
make_union_tree(const SetOperationStmt *model, int first, int last)
{
	SetOperationStmt *operation;

	if (first == last)
	{
		RangeTblRef *reference = makeNode(RangeTblRef);

		reference->rtindex = first;
		return (Node *) reference;
	}
	operation = copyObject(unconstify(SetOperationStmt *, model));
	operation->larg = make_union_tree(model, first, (first + last) / 2);
	operation->rarg = make_union_tree(model, (first + last) / 2 + 1, last);
	return (Node *) operation;
}

/* Joins queries by UNION ALL, which the planner can run as an asynchronous Append. */
static Query *
make_union(List *queries)
{
	ParseState *pstate = make_parsestate(NULL);
	Query *query = makeNode(Query);
	SetOperationStmt *model = makeNode(SetOperationStmt);
	ListCell *cell;

	foreach(cell, queries)
		addRangeTableEntryForSubquery(pstate, lfirst(cell), makeAlias("shard", NIL),
									  false, false);
	model->op = SETOP_UNION;
	model->all = true;
	foreach(cell, linitial_node(Query, queries)->targetList)
	{
		TargetEntry *target = lfirst(cell);
		Var *var = makeVarFromTargetEntry(1, target);

		model->colTypes = lappend_oid(model->colTypes, var->vartype);
		model->colTypmods = lappend_int(model->colTypmods, var->vartypmod);
		model->colCollations = lappend_oid(model->colCollations, var->varcollid);
		query->targetList =
			lappend(query->targetList,
					makeTargetEntry((Expr *) var, target->resno, target->resname, false));
	}
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = pstate->p_rtable;
	query->jointree = makeFromExpr(NIL, NULL);
	query->setOperations = make_union_tree(model, 1, list_length(queries));
	return query;
}

/* The source's own parameters, followed by these Consts. */
static ParamListInfo
make_params(const LjSource *source, List *constants)
{
	int nown = source->params ? source->params->numParams : 0;
	ParamListInfo params = makeParamList(nown + list_length(constants));
	ListCell *cell;

	for (int i = 0; i < nown; i++)
		params->params[i] = source->params->params[i];
	foreach(cell, constants)
	{
		Const *constant = lfirst(cell);

		params->params[nown + foreach_current_index(cell)] = (ParamExternData){
			constant->constvalue, constant->constisnull, 0, constant->consttype};
	}
	return params;
}

/* Returns the plan that a leaf keeps for a form, making it on first use. */
static LjPlan
keep_plan(LjSource *source, const LjAsk *ask, Expr *filter)
{
	LjLeaf *leaf = ask->leaf;
	LjPlan *kept = &leaf->prepared[lj_filter_form(ask)];

	if (kept->statement == NULL)
	{
		LjPlan plan = lj_prepare_query(filtered_query(leaf, filter), leaf->trusted);
		MemoryContext context = AllocSetContextCreate(
			CurrentMemoryContext, "lookupjoin plan", ALLOCSET_SMALL_SIZES);
		MemoryContext old = MemoryContextSwitchTo(context);

		plan.statement = copyObject(plan.statement);
		plan.fetch_sizes =
			find_fetch_sizes(plan.statement->planTree, plan.statement->rtable, NIL);
		MemoryContextSwitchTo(old);
		MemoryContextSetParent(context, source->context);
		*kept = plan;
	}
	return *kept;
}

/* Makes one plan for some LjAsks, and the parameters to run it with. */
LjPlan
lj_prepare_asks(LjSource *source, List *asks, ParamListInfo *params)
{
	const LjAsk *first = linitial(asks);
	List *constants = NIL;
	List *queries = NIL;
	ListCell *cell;

	if (list_length(asks) == 1 && lj_filter_is_reusable(source, first))
	{
		Expr *filter = lj_filter_build(source, first, &constants);

		*params = make_params(source, constants);
		return keep_plan(source, first, filter);
	}

	foreach(cell, asks)
	{
		const LjAsk *ask = lfirst(cell);

		queries = lappend(
			queries, filtered_query(ask->leaf, lj_filter_build(source, ask, &constants)));
	}
	*params = make_params(source, constants);
	return lj_prepare_query(list_length(asks) == 1 ? linitial(queries)
												   : make_union(queries),
							first->leaf->trusted);
}

bool
lj_row_width_is_known(const LjSource *source)
{
	return source->layout->bounded || source->measured_rows > 0;
}

/* The memory that postgres_fdw takes for a fetched row: its text, and a tuple. */
static Size
fetched_row_bytes(const LjSource *source)
{
	Size bytes = GUESSED_ROW_BYTES;

	if (source->measured_rows > 0)
		bytes = source->measured_bytes / source->measured_rows;
	else if (source->layout->bounded)
		bytes = source->layout->fixed_size + source->layout->ncolumns * sizeof(Datum);
	return 3 * bytes + 16 * (Size) source->layout->ncolumns + 64;
}

/*
 * How many rows each of some scans may fetch at a time.  No estimate is trusted for it.
 */
int
lj_fetch_size(const LjSource *source, int nscans)
{
	Size rows = source->buffer_limit / nscans / fetched_row_bytes(source);

	return (int) Max(
		Min(rows, lj_row_width_is_known(source) ? MAX_FETCH_SIZE : DEFAULT_FETCH_SIZE),
		1);
}

/* Must precede the start of the plan's executor. */
void
lj_set_fetch_size(LjSource *source, LjPlan plan)
{
	int nscans = list_length(plan.fetch_sizes);
	ListCell *cell;

	foreach(cell, plan.fetch_sizes)
		lfirst_node(Integer, cell)->ival = lj_fetch_size(source, nscans);
}

/* The memory that a plan's scans have held, given the rows that they returned. */
Size
lj_fetch_buffer_bytes(const LjSource *source, LjPlan plan, uint64 rows)
{
	uint64 most = 0;
	ListCell *cell;

	foreach(cell, plan.fetch_sizes)
		most += intVal(lfirst(cell));
	return Min(rows, most) * fetched_row_bytes(source);
}

/*
 * arrange.c
 *		Works out what the servers can do of a total, given the dimensions that they may
 *		get.
 *
 * Whatever they cannot do is done here, and they group by the columns that this needs.
 * A row of theirs then stands for rows that the rest of the query cannot tell apart.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"

#include "compat.h"
#include "pgfdw/pgfdw.h"
#include "source/relabel.h"
#include "totals/aggregates.h"
#include "totals/run.h"

static LjInquiry
connection_of(const LjFactPart *part)
{
	const LjFactTable *table = linitial(part->tables);

	return (LjInquiry){table->relid, table->user};
}

static List *
add_to_server(List *servers, LjFactPart *part)
{
	LjInquiry own = connection_of(part);
	ListCell *cell;

	foreach(cell, servers)
	{
		LjInquiry other = connection_of(linitial(lfirst(cell)));

		if (lj_share_connection(&own, &other))
		{
			lfirst(cell) = lappend(lfirst(cell), part);
			return servers;
		}
	}
	return lappend(servers, list_make1(part));
}

/* The distinct columns that an expression has of the fact or of a dimension. */
List *
lj_columns_of(int varno, void *expr)
{
	List *columns = NIL;

	foreach_ptr(Var, column, lj_columns_in(expr))
		if (column->varno == varno)
			columns = list_append_unique(columns, column);
	return columns;
}

static bool
is_only_of(int varno, Node *expr)
{
	List *own = lj_columns_of(varno, expr);

	return own != NIL && list_difference(lj_columns_in(expr), own) == NIL;
}

/* A hashable equality of the fact, on its left, and a dimension's column; or NULL. */
static OpExpr *
as_key(OpExpr *op, int varno)
{
	if (!IsA(op, OpExpr) || list_length(op->args) != 2 ||
		!op_hashjoinable(op->opno, exprType(linitial(op->args))) || !lj_can_send(op))
		return NULL;
	if (is_only_of(varno, linitial(op->args)))
		CommuteOpExpr(op = copyObject(op));
	return is_only_of(LJ_FACT, linitial(op->args)) &&
				   is_only_of(varno, lsecond(op->args)) &&
				   lj_column_of(lsecond(op->args)) != NULL && op_strict(op->opno)
			   ? op
			   : NULL;
}

/* Also lets each step be sent, for a start. */
void
lj_find_step_keys(LjTotalsRun *run)
{
	foreach_ptr(LjStep, step, run->plan.steps)
	{
		step->most = LJ_ROLE_SENT;
		step->distinct_keys = step->count;
		step->keys = NIL;
		foreach_ptr(OpExpr, condition, step->conditions)
		{
			OpExpr *key = as_key(condition, lj_varno_of(&run->plan, step));

			if (key != NULL)
				step->keys = lappend(step->keys, key);
		}
	}
}

LjTotalsRun *
lj_create_run(LjTotalsPlan plan)
{
	LjTotalsRun *run = palloc0(sizeof(LjTotalsRun));

	run->plan = plan;
	foreach_ptr(LjFactPart, part, plan.parts)
		run->servers = add_to_server(run->servers, part);
	lj_find_step_keys(run);
	return run;
}

/* Have the servers every column of an expression, with those of one more step? */
static bool
have_columns(const LjTotalsRun *run, void *expr, const LjStep *more)
{
	foreach_ptr(const Var, column, lj_columns_in(expr))
	{
		const LjStep *step = column->varno == LJ_FACT
								 ? more
								 : list_nth(run->plan.steps, column->varno - LJ_FACT - 1);

		if (step != more && (step->role != LJ_ROLE_SENT || step->type == JOIN_ANTI))
			return false;
	}
	return true;
}

static bool
is_on_one_server(const LjTotalsRun *run)
{
	return list_length(run->servers) == 1 && run->plan.local_parts == NIL;
}

/*
 * The joins that are sent run before the others.  That changes nothing, except around a
 * right join, which has to see all rows that come before it, and in one place.
 */
static void
give_roles(LjTotalsRun *run)
{
	bool all_is_sent = is_on_one_server(run);
	bool follows_local_right_join = false;

	foreach_ptr(LjStep, step, run->plan.steps)
	{
		bool can_be_hashed =
			step->type == JOIN_SEMI
				? list_length(step->keys) == list_length(step->conditions)
				: step->keys != NIL || step->conditions == NIL;

		if (step->most == LJ_ROLE_SENT && !follows_local_right_join &&
			(step->type != JOIN_RIGHT || all_is_sent) && can_be_hashed &&
			have_columns(run, step->conditions, step) && lj_can_send(step->conditions))
			step->role = LJ_ROLE_SENT;
		else if (step->most >= LJ_ROLE_FILTER && !follows_local_right_join &&
				 lj_step_drops_rows(step))
			step->role = LJ_ROLE_FILTER;
		else
			step->role = LJ_ROLE_LOCAL;
		all_is_sent &= step->role == LJ_ROLE_SENT && step->filters == NIL;
		follows_local_right_join |=
			step->type == JOIN_RIGHT && step->role != LJ_ROLE_SENT;
	}
	run->has_raw_rows = follows_local_right_join || run->plan.local_parts != NIL;
}

typedef struct Division
{
	LjTotalsRun *run;
	bool sends_distinct;
} Division;

static bool
divide_work(Node *node, Division *division)
{
	LjTotalsRun *run = division->run;
	Aggref *aggregate = (Aggref *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		run->kept = list_append_unique(run->kept, node);
	else if (IsA(node, Aggref) && lj_can_send_aggregate(aggregate) &&
			 have_columns(run, node, NULL) &&
			 (division->sends_distinct || !lj_is_counted_once(aggregate)))
		run->aggregates = list_append_unique(run->aggregates, aggregate);
	else
		expression_tree_walker(node, divide_work, division);
	return false;
}

static void
divide_all_work(LjTotalsRun *run, bool sends_distinct)
{
	Division division = {run, sends_distinct};

	run->aggregates = list_make1(lj_count_rows());
	run->kept = NIL;
	divide_work((Node *) run->plan.grouping->targetList, &division);
	foreach_ptr(LjStep, step, run->plan.steps)
		divide_work((Node *) list_make2(step->filters, step->role != LJ_ROLE_SENT
														   ? step->conditions
														   : NIL),
					&division);
}

/* Does just one remote row come for each group of the answer? */
static bool
groups_are_final(const LjTotalsRun *run)
{
	foreach_ptr(const LjStep, step, run->plan.steps)
		if (step->role != LJ_ROLE_SENT)
			return false;
	foreach_ptr(Expr, column, run->kept)
	{
		bool is_key = false;

		foreach_ptr(TargetEntry, output, run->plan.grouping->targetList)
			is_key |= equal(lj_column_of(output->expr), column);
		if (!is_key)
			return false;
	}
	return is_on_one_server(run) && run->plan.grouping->groupingSets == NIL;
}

/* Goes by each step's "most".  Returns whether the servers can group by what is kept. */
bool
lj_arrange_totals(LjTotalsRun *run)
{
	foreach_ptr(LjStep, step, run->plan.steps)
		step->role = LJ_ROLE_LOCAL;
	give_roles(run);
	divide_all_work(run, true);
	if (!groups_are_final(run))
		divide_all_work(run, false);
	return list_difference(lj_columns_of(LJ_FACT, run->kept), run->plan.groupable) == NIL;
}

/*
 * verdict.c
 *		Holds the plan of a restated statement against the plan that it would replace.
 *
 * The side's tables must all be asked by key now, by keys that their servers are known to
 * take, and at a part of the cost of reading them.  Nothing else may have got worse.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "join/plan/plan.h"
#include "join/plan/restate/restate.h"
#include "join/plan/side/side.h"
#include "safety/plan_tree.h"
#include "source/source.h"

/* postgres_fdw takes a table that was never analyzed to have these. */
#define GUESSED_PAGES 10

#define GUESSED_ROWS_PER_KEY 10

/* Below this, the probes and the requests would cost as much as the load. */
#define LEAST_ROWS (10 * LJ_REQUEST_PRICE)

/* Without an index each request is a scan, which pays if the load brings this much. */
#define LEAST_SHARE_IF_SCANNED 0.25

typedef enum Reading
{
	READ_WHOLE,
	READ_IN_LOOP, /* once for each outer row */
	READ_JOINED,  /* in a join or an aggregate that its server runs */
	READ_BY_KEY,
	READINGS
} Reading;

/* A foreign table of a scan. */
typedef struct Read
{
	Oid relid;
	Oid user;
	Reading reading;
	const ForeignScan *scan;
} Read;

typedef struct Asker
{
	CustomScan *node;
	bool is_late; /* might it start after the statement's first row? */
} Asker;

typedef struct Tally
{
	List *rtable;
	Bitmapset *subplans; /* the numbers of those that are called */
	List *reads;
	List *joins;	 /* that ask by key */
	int blind_loops; /* nested loops that read all of their inner side for each row */
} Tally;

typedef struct Place
{
	bool is_asked;
	bool is_late;
	bool is_read_first; /* all of it, before the statement's first row? */
} Place;

bool
lj_is_probe_scan(const ForeignScan *scan, List *rtable)
{
	return strcmp(lj_first_table_of(scan, rtable)->eref->aliasname, LJ_PROBE_ALIAS) == 0;
}

static void
add_scan(Tally *tally, const ForeignScan *scan, bool is_asked)
{
	RangeTblEntry *first = lj_first_table_of(scan, tally->rtable);
	Reading reading = scan->scan.scanrelid == 0 ? READ_JOINED : READ_WHOLE;

	if (lj_is_probe_scan(scan, tally->rtable))
		return;
	if (pull_paramids((Expr *) scan->fdw_exprs) != NULL)
		reading = READ_IN_LOOP;
	foreach_oid(relid, lj_tables_of(scan, tally->rtable))
	{
		Read *read = palloc(sizeof(Read));

		*read = (Read){relid, lj_scan_user(scan, first), is_asked ? READ_BY_KEY : reading,
					   scan};
		tally->reads = lappend(tally->reads, read);
	}
}

static bool
asks_by_key(Plan *plan)
{
	return lj_plan_is(plan, LJ_NODE_NAME) &&
		   lj_plan_read((CustomScan *) plan).start_mode != LJ_MODE_ONCE;
}

static void
add_plan(Tally *tally, Plan *plan, Place place)
{
	bool asks = asks_by_key(plan);
	ListCell *cell;

	check_stack_depth();
	foreach_ptr(SubPlan, subplan, lj_plan_subplans(plan))
		tally->subplans = bms_add_member(tally->subplans, subplan->plan_id);
	if (IsA(plan, ForeignScan))
	{
		add_scan(tally, (ForeignScan *) plan, place.is_asked);
		return;
	}
	if (asks && !place.is_asked)
	{
		Asker *join = palloc(sizeof(Asker));

		*join = (Asker){(CustomScan *) plan, place.is_late};
		tally->joins = lappend(tally->joins, join);
	}
	tally->blind_loops +=
		!place.is_asked && IsA(plan, NestLoop) && ((NestLoop *) plan)->nestParams == NIL;
	place.is_read_first |= !place.is_late && lj_plan_reads_all_first(plan);
	foreach(cell, lj_plan_children(plan))
	{
		bool is_first = foreach_current_index(cell) == 0;
		Place below = place;

		below.is_asked |= asks && !is_first;
		below.is_late |= IsA(plan, Append) && !is_first && !place.is_read_first;
		add_plan(tally, *(Plan **) lfirst(cell), below);
	}
}

/* A subplan has a lower number than those that call it. */
static Tally
tally_statement(PlannedStmt *statement)
{
	Tally tally = {statement->rtable};

	add_plan(&tally, statement->planTree, (Place){0});
	for (int id = list_length(statement->subplans); id > 0; id--)
		if (bms_is_member(id, tally.subplans))
			add_plan(&tally, *lj_subplan_slot(statement, id), (Place){.is_late = true});
	return tally;
}

/* Does a plan read any of these foreign tables, or with NIL any, other than by key? */
bool
lj_reads_unasked(PlannedStmt *plan, const List *tables)
{
	foreach_ptr(Read, read, tally_statement(plan).reads)
		if (read->reading != READ_BY_KEY &&
			(tables == NIL || list_member_oid(tables, read->relid)))
			return true;
	return false;
}

/* Does a probe's plan return every row that it fetches? */
bool
lj_is_run_remotely(Plan *plan)
{
	ListCell *cell;

	check_stack_depth();
	if (plan->qual != NIL)
		return false;
	if (IsA(plan, ForeignScan))
		return true;
	foreach(cell, lj_plan_children(plan))
		if (!lj_is_run_remotely(*(Plan **) lfirst(cell)))
			return false;
	return IsA(plan, Append) || IsA(plan, Limit) || IsA(plan, Result) ||
		   IsA(plan, SubqueryScan);
}

static double
rows_of(const LjRemoteTable *table)
{
	return Max(table->rows >= 0 ? table->rows : table->stored_rows, 1);
}

static bool
is_sized(Oid relid)
{
	return !lj_size_of_table_is_a_guess(relid, lj_wrapper_of(relid));
}

/* The rows that a scan brings.  Of the planner's guess at them, only the share counts. */
static double
count_rows(const Read *read)
{
	const Plan *plan = &read->scan->scan.plan;
	const LjRemoteTable *table =
		is_sized(read->relid) ? NULL : lj_learn_table(read->relid, read->user);
	double guess =
		GUESSED_PAGES * BLCKSZ / (double) (plan->plan_width + SizeofHeapTupleHeader);

	if (table == NULL)
		return is_sized(read->relid) ? plan->plan_rows : INFINITY;
	if (read->scan->scan.scanrelid != 0 && read->scan->fdw_recheck_quals == NIL)
		return rows_of(table);
	return rows_of(table) * Min(plan->plan_rows / guess, 1);
}

static double
count_unasked_rows(const Tally *tally, const List *tables)
{
	double rows = 0;

	foreach_ptr(Read, read, tally->reads)
		if (read->reading != READ_BY_KEY && list_member_oid(tables, read->relid))
			rows += count_rows(read);
	return rows;
}

/* What the requests of a join would come to. */
typedef struct Asking
{
	const char *obstacle;
	double rows_per_key;
	double scanned_rows; /* of the tables that have no index for the key */
} Asking;

static Asking
examine_column(const LjKeyTest *test, bool is_derived, bool must_be_sure)
{
	Asking asking = {0};

	if (is_derived && test->trace.stop != NULL)
		return (Asking){test->trace.stop};

	/* Whether the wrapper sends any other function shows only when it is asked to. */
	if (test->form == LJ_FORM_NONE || (must_be_sure && test->trace.can_fail))
		return (Asking){LJ_NO_KEY_FILTER};
	foreach_ptr(const LjBaseColumn, base, test->trace.bases)
	{
		const LjRemoteTable *table = lj_learn_table(base->relid, base->user);
		const LjRemoteColumn *column;
		double rows = GUESSED_ROWS_PER_KEY;

		if (table == NULL || base->attnum > table->ncolumns)
			return (Asking){"the remote catalog could not be asked what the table is"};
		if ((asking.obstacle = lj_why_not_sent(base, table, false)) != NULL)
			return asking;
		column = &table->columns[base->attnum - 1];
		if (column->unique)
			rows = 1;
		else if (column->distinct != 0)
			rows = column->distinct > 0 ? rows_of(table) / column->distinct
										: -1 / column->distinct;
		asking.rows_per_key = Max(asking.rows_per_key, rows);
		if (base->computed || !column->indexed)
			asking.scanned_rows += Max(rows_of(table), table->stored_rows);
	}
	return asking;
}

/* A leaf is as good as its best key column; with alternative keys, as its worst. */
static Asking
examine_leaf(const LjPlan *plan, Query *leaf, const LjSurvey *survey, bool must_be_sure)
{
	Asking best = {LJ_NO_KEY_FILTER};

	foreach_oid(op, plan->operators)
	{
		int i = foreach_current_index(op);
		LjKeyTest test = {list_nth_node(TargetEntry, leaf->targetList, i)->expr, op,
						  list_nth_oid(plan->collations, i)};
		Asking asking;

		lj_choose_key_test(&test, leaf, survey);
		asking = examine_column(&test, plan->derived, must_be_sure);
		if (asking.obstacle != NULL && plan->arms != NIL)
			return asking;
		if (best.obstacle != NULL)
			best = asking;
		else if (asking.obstacle == NULL && plan->arms != NIL)
			best = (Asking){NULL, best.rows_per_key + asking.rows_per_key,
							Max(best.scanned_rows, asking.scanned_rows)};
		else if (asking.obstacle == NULL)
			best = (Asking){NULL, Min(best.rows_per_key, asking.rows_per_key),
							Min(best.scanned_rows, asking.scanned_rows)};
	}
	return best;
}

/* For all the leaves of a join. */
static Asking
examine_join(const LjPlan *plan, bool must_be_sure)
{
	Asking all = {plan->leaves == NIL ? LJ_NO_KEY_FILTER : NULL};

	foreach_ptr(Query, leaf, plan->leaves)
	{
		LjSurvey survey = lj_survey_query(leaf);
		Asking asking = examine_leaf(plan, leaf, &survey, must_be_sure);

		if (asking.obstacle != NULL)
			return asking;
		all.scanned_rows = Max(all.scanned_rows, asking.scanned_rows);
		all.rows_per_key = Max(all.rows_per_key, asking.rows_per_key);
	}
	return all;
}

static bool
asks_for_any(const LjPlan *plan, const List *tables)
{
	foreach_ptr(Query, leaf, plan->leaves)
		foreach_oid(relid, lj_survey_query(leaf).foreign_tables)
			if (list_member_oid(tables, relid))
				return true;
	return false;
}

/*
 * The rows of a main side.  Without statistics, the planner's estimate may be far out for
 * a join to the side, for the values of a CTE, and for a table that it takes for tiny.
 */
static double
count_keys(const LjRestatement *change, Plan *main, List *rtable)
{
	Tally tally = {rtable};
	double keys = main->plan_rows;

	check_stack_depth();
	if (asks_by_key(main))
	{
		LjPlan plan = lj_plan_read((CustomScan *) main);
		Asking asking = asks_for_any(&plan, change->tables) ? examine_join(&plan, false)
															: (Asking){0};

		if (asking.rows_per_key > 0)
			return asking.rows_per_key *
				   count_keys(change, linitial(((CustomScan *) main)->custom_plans),
							  rtable);
	}
	if (change->is_shared)
		keys = fmax(keys, lj_rows_if_misjudged(main, rtable));
	add_plan(&tally, main, (Place){0});
	foreach_ptr(Read, read, tally.reads)
		if (read->reading != READ_BY_KEY && !is_sized(read->relid))
			keys = Max(keys, count_rows(read));
	for (Plan *plan = main; plan != NULL; plan = outerPlan(plan))
		if (IsA(plan, CteScan))
			keys = Max(keys, plan->plan_rows);
	return keys;
}

/* What the joins to a side's tables are expected to cost. */
typedef struct Bill
{
	const char *obstacle;
	double cost;
	double scanned_rows;
	int late_joins;
} Bill;

static void
bill_join(const LjRestatement *change, const Asker *join, List *rtable, Bill *bill)
{
	LjPlan plan = lj_plan_read(join->node);
	LjReading main = plan.main_reading;
	Asking asking;
	double keys;

	if (!asks_for_any(&plan, change->tables))
		return;
	asking = examine_join(&plan, change->is_shared);
	if (change->is_shared && plan.correlated)
		asking.obstacle = "the CTE is used several times, and in a correlated subquery";

	/* The planner has passed an outer row's value on to the side, by an equality. */
	if (plan.correlated &&
		((Plan *) list_nth(join->node->custom_plans, LJ_LOOKUP))->extParam != NULL)
		asking.obstacle = "a join in its place would ask anew for each outer row";
	bill->obstacle = asking.obstacle != NULL ? asking.obstacle : bill->obstacle;
	bill->scanned_rows = Max(bill->scanned_rows, asking.scanned_rows);
	bill->late_joins += join->is_late;
	if (isinf(change->most_share))
		return;
	keys = plan.correlated
			   ? INFINITY
			   : count_keys(change, linitial(join->node->custom_plans), rtable);
	bill->cost += LJ_REQUEST_PRICE + keys * (1 + asking.rows_per_key);
	if (lj_early_reading_shows(main.hazards, main.between, main.demand == LJ_DEMAND_SOME))
		bill->cost += keys * LJ_REQUEST_PRICE;
}

static Bill
bill_joins(const LjRestatement *change, const Tally *tally)
{
	Bill bill = {0};

	foreach_ptr(Asker, join, tally->joins)
		bill_join(change, join, tally->rtable, &bill);
	return bill;
}

static void
count_reads(const Tally *tally, Oid relid, int sign, int *counts)
{
	foreach_ptr(Read, read, tally->reads)
		counts[read->reading] += read->relid == relid ? sign : 0;
}

static const char *
compare_reads(const LjRestatement *change, const Tally *before, const Tally *after)
{
	foreach_ptr(Read, read, list_concat_copy(before->reads, after->reads))
	{
		bool is_of_side = list_member_oid(change->tables, read->relid);
		int more[READINGS] = {0};

		count_reads(after, read->relid, 1, more);
		count_reads(before, read->relid, -1, more);
		if (is_of_side && read->reading != READ_BY_KEY &&
			more[READ_WHOLE] + more[READ_IN_LOOP] + more[READ_JOINED] >= 0)
			return change->is_shared
					   ? "the CTE is used several times, and not every use would ask by key"
					   : "a join in its place would not ask by key";
		if (more[READ_WHOLE] > 0 || more[READ_IN_LOOP] > 0 ||
			(is_of_side ? more[READ_JOINED] > 0 : more[READ_JOINED] != 0))
			return "asking by key would change how another table is read";
	}
	return after->blind_loops > before->blind_loops
			   ? "asking by key would bring a nested loop into the plan"
			   : NULL;
}

static bool
column_is_alike(Oid relid, AttrNumber attnum, const LjRemoteTable *table)
{
	Oid type = attnum > 0 ? get_atttype(relid, attnum) : InvalidOid;
	const LjRemoteColumn *column;

	if (!OidIsValid(type) || attnum > table->ncolumns)
		return attnum > 0 && !OidIsValid(type);
	column = &table->columns[attnum - 1];
	return column->comparable && column->computable && !column->can_fail &&
		   (column->same_locale || !type_is_collatable(type));
}

/* A condition on a CTE was tested here.  Does any that has moved mean the same there? */
static bool
conditions_are_alike(const Read *read, const LjRemoteTable *table, const Tally *before)
{
	List *sent = read->scan->fdw_recheck_quals;

	if (read->scan->scan.scanrelid == 0)
	{
		for (int attnum = 1; attnum <= table->ncolumns; attnum++)
			if (!column_is_alike(read->relid, (AttrNumber) attnum, table))
				return false;
		return true;
	}
	foreach_ptr(Read, old, before->reads)
		if (old->relid == read->relid &&
			list_length(old->scan->fdw_recheck_quals) != list_length(sent))
			foreach_ptr(Var, column, pull_var_clause((Node *) sent, 0))
				if (!column_is_alike(read->relid, column->varattno, table))
					return false;
	return true;
}

static const char *
examine_tables(const LjRestatement *change, const Tally *before, const Tally *after)
{
	foreach_ptr(Read, read, after->reads)
	{
		const LjRemoteTable *table;

		if (!list_member_oid(change->tables, read->relid))
			continue;
		if ((table = lj_learn_table(read->relid, read->user)) == NULL)
			return "the remote catalog could not be asked what the table is";
		if (table->why_unrepeatable != NULL)
			return table->why_unrepeatable;
		if (change->is_shared && !conditions_are_alike(read, table, before))
			return "a condition on the CTE might mean something else on the remote server";
	}
	return NULL;
}

/* A remote view tests a probe's condition along with its own, in any order. */
static const char *
examine_probes(const LjRestatement *change)
{
	foreach_ptr(Query, probe, change->probes)
		foreach_ptr(TargetEntry, column, probe->targetList)
			foreach_ptr(
				const LjBaseColumn, base,
				lj_trace_key(probe, column->expr, BooleanEqualOperator, InvalidOid, false)
					.bases)
			{
				const LjRemoteTable *table = lj_learn_table(base->relid, base->user);

				if (table != NULL && !table->is_table &&
					(base->can_fail || base->attnum <= 0 ||
					 base->attnum > table->ncolumns ||
					 table->columns[base->attnum - 1].can_fail))
					return "a column could fail on a row that the remote view hides";
			}
	return NULL;
}

/* The rows that a load could bring at most, where the planner does not know. */
static double
count_most_rows(const Tally *tally, const List *tables)
{
	double rows = 0;

	foreach_ptr(Read, read, tally->reads)
	{
		const LjRemoteTable *table;

		if (read->reading == READ_BY_KEY || !list_member_oid(tables, read->relid))
			continue;
		table = is_sized(read->relid) ? NULL : lj_learn_table(read->relid, read->user);
		rows += table != NULL ? rows_of(table) : count_rows(read);
	}
	return rows;
}

/* Why the plan before a change is to stay, or NULL. */
const char *
lj_why_not_restate(const LjRestatement *change, PlannedStmt *old_plan,
				   PlannedStmt *new_plan)
{
	Tally before = tally_statement(old_plan);
	Tally after = tally_statement(new_plan);
	const char *obstacle;
	Bill old_bill;
	Bill bill;
	double saved;

	if ((obstacle = compare_reads(change, &before, &after)) != NULL ||
		(obstacle = examine_tables(change, &before, &after)) != NULL ||
		(obstacle = examine_probes(change)) != NULL)
		return obstacle;
	old_bill = bill_joins(change, &before);
	bill = bill_joins(change, &after);
	if (bill.obstacle != NULL)
		return bill.obstacle;
	if (change->is_shared && !change->statement.is_quiet && bill.late_joins > 0)
		return "the CTE is used several times, and its table might be written in between";
	if (lj_mode != LJ_MODE_AUTO)
		return NULL;

	saved = count_unasked_rows(&before, change->tables) -
			count_unasked_rows(&after, change->tables);
	if (saved < LEAST_SHARE_IF_SCANNED * bill.scanned_rows)
		return "each request would scan the remote table, for few rows saved";
	if (isinf(change->most_share) ? count_most_rows(&before, change->tables) -
											count_most_rows(&after, change->tables) >=
										LEAST_ROWS
								  : saved >= LEAST_ROWS && bill.cost - old_bill.cost <=
															   change->most_share * saved)
		return NULL;
	return "loading it is expected to cost less than asking for the keys";
}

/*
 * choice.c
 *		Decides whether totals are exact and worth it, and which dimensions to send.
 *
 * It goes by the remote catalog and statistics, and by the dimensions' real rows.  What
 * is not known counts against totals.  The unit of cost is a fetched row: see prices.h.
 */
#include "postgres.h"

#include <math.h>

#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/selfuncs.h"
#include "utils/typcache.h"

#include "compat.h"
#include "pgfdw/pgfdw.h"
#include "source/comparison.h"
#include "source/narrow/narrow.h"
#include "source/relabel.h"
#include "totals/run.h"

#define SAVES_TOO_LITTLE "totals would save too little"

/* The first with all that sendable.c admits, such as extract(). */
#define LEAST_VERSION 140000

/* A row of totals has to be made there, and combined here. */
#define GROUP_PRICE 2

/* Totals may cost at most this part of the rows that they save. */
#define MOST_COST_SHARE 0.5

/* What may be spent where the other plan might fetch next to nothing. */
#define FREE_COST 1000

/* A list of more than this part of the fact's rows is too long to save anything. */
#define MOST_LISTED_SHARE 0.5

/* So many keys are sent although the fact's filters might leave no row. */
#define FREE_KEYS 1000

/* A longer list needs so many rows for each key that it is expected to have. */
#define ROWS_PER_LISTED_KEY 4

/* With fewer rows for a key, asking for the keys costs about as much. */
#define LEAST_ROWS_PER_KEY 3

/* Keys that less than this part of the fact's rows have are worth an index. */
#define FEW_ROWS_SHARE 0.5

/* A guess at the values of a remote column that one search by a range or a list finds. */
#define VALUES_PER_SEARCH 10

static const LjFactTable *
table_of(const LjFactPart *part, const Var *column)
{
	foreach_ptr(const LjFactTable, table, part->tables)
		if (table->varno == column->varno)
			return table;
	elog(ERROR, "column not found in the tables of a total");
}

static const LjRemoteColumn *
remote_column(const LjFactPart *part, const Var *column)
{
	return &table_of(part, column)->remote->columns[column->varattno - 1];
}

static bool
is_exact(const LjRemoteColumn *remote, Oid type)
{
	return remote->computable && (remote->exact || type_is_enum(type)) &&
		   (remote->bounded || getBaseType(type) != BPCHAROID);
}

static bool
has_text(Node *node, void *unused)
{
	return node != NULL && ((lj_is_operand(node) && OidIsValid(exprCollation(node))) ||
							expression_tree_walker(node, has_text, NULL));
}

/* A server could not take every text, or tell its length as we do. */
static bool
computes_text(const LjTotalsRun *run, const LjFactPart *part)
{
	List *exprs = list_make3(part->outputs, part->from, run->aggregates);

	foreach_ptr(const LjStep, step, run->plan.steps)
		exprs = lappend(exprs, step->role != LJ_ROLE_LOCAL ? step->conditions : NIL);
	return has_text((Node *) exprs, NULL);
}

static const char *
why_inexact(const LjTotalsRun *run, const LjFactPart *part)
{
	foreach_ptr(const LjFactTable, table, part->tables)
	{
		const LjRemoteTable *remote = table->remote;

		if (remote->why_unrepeatable != NULL || remote->why_unfiltered != NULL)
			return remote->why_unrepeatable ? remote->why_unrepeatable
											: remote->why_unfiltered;
		if (remote->server.version < LEAST_VERSION || remote->prunes_wrongly)
			return "the remote server might not find the same rows";
		if (lj_may_time_out(remote) ||
			(remote->server.timeout > 0 && list_length(part->tables) > 1))
			return "a total might meet the remote statement_timeout";
		if (remote->server.encoding != GetDatabaseEncoding() && computes_text(run, part))
			return "the remote database has another encoding";
	}
	foreach_ptr(const Var, column, lj_columns_in(list_make2(part->outputs, part->from)))
	{
		if (!is_exact(remote_column(part, column), column->vartype))
			return "a column has another type or collation on the remote server";
		if (DomainHasConstraints(column->vartype))
			return "each value of a column has to be checked by its domain";
	}
	return NULL;
}

/* A join is taken to have the rows of its largest table. */
static void
count_rows(LjTotalsRun *run, const LjFactPart *part)
{
	double most = 0;

	foreach_ptr(const LjFactTable, table, part->tables)
	{
		double rows = table->remote->stored_rows;

		foreach_ptr(OpExpr, filter, table->filters)
			rows *= lj_share_sent(table->remote, filter);
		most = Max(most, rows);
		run->is_sure &= table->remote->is_table && table->filters == NIL &&
						table->remote->least_rows > 0 && list_length(part->tables) == 1;
	}
	run->rows += most;
}

/* Does extract() or date_trunc() of this unit leave few values? */
static bool
is_coarse_unit(const Const *unit, bool truncates)
{
	const char *name;

	if (!IsA(unit, Const) || unit->constisnull)
		return false;
	name = TextDatumGetCString(unit->constvalue);
	return strstr(
			   truncates
				   ? " year quarter month week day "
				   : " year isoyear quarter month week day dow isodow doy hour minute ",
			   psprintf(" %s ", asc_tolower(name, strlen(name)))) != NULL;
}

static double
bound_call(const FuncExpr *call)
{
	switch (call->funcid)
	{
		case F_DATE_TIMESTAMP:
			return DEFAULT_NUM_DISTINCT;
		case F_DATE_TRUNC_TEXT_TIMESTAMP:
		case F_EXTRACT_TEXT_DATE:
		case F_EXTRACT_TEXT_TIMESTAMP:
		case F_DATE_PART_TEXT_TIMESTAMP:
			return is_coarse_unit(linitial(call->args),
								  call->funcresulttype == TIMESTAMPOID)
					   ? DEFAULT_NUM_DISTINCT
					   : INFINITY;
		default:
			return INFINITY;
	}
}

/* About how many values an expression has at most, however many its columns have. */
static double
bound_values(Node *expr)
{
	const Const *divisor = IsA(expr, OpExpr) ? llast(((OpExpr *) expr)->args) : NULL;
	double count = 0;

	if (lj_is_value(expr) || exprType(expr) == BOOLOID)
		return lj_is_value(expr) ? 1 : 2;
	if (IsA(expr, FuncExpr))
		return bound_call((FuncExpr *) expr);
	if (divisor != NULL && IsA(divisor, Const) &&
		lj_is_integer_type(divisor->consttype) &&
		strcmp(get_opname(((OpExpr *) expr)->opno), "%") == 0)
		return fabs((double) lj_read_integer(divisor->consttype, divisor->constvalue));
	if (!IsA(expr, CaseExpr))
		return INFINITY;
	foreach_ptr(CaseWhen, arm, ((CaseExpr *) expr)->args)
		count += bound_values((Node *) arm->result);
	return count + bound_values((Node *) ((CaseExpr *) expr)->defresult);
}

/* Infinity if it is not known. */
static double
count_values_in(const LjFactPart *part, Node *expr)
{
	double count = 1;

	foreach_ptr(Var, column, list_concat_unique(NIL, lj_columns_in(expr)))
	{
		const LjRemoteColumn *remote = remote_column(part, column);

		count *= remote->unique || remote->distinct != 0
					 ? lj_count_distinct(table_of(part, column)->remote, (Expr *) column)
					 : INFINITY;
	}
	return fmin(count, bound_values(expr));
}

/* The values of some of the fact's columns together, or infinity. */
static double
count_values(const LjTotalsRun *run, const List *columns)
{
	double product = 1;

	foreach_ptr(const Var, column, columns)
	{
		int analyzed = list_nth_int(run->plan.distincts, column->varattno - 1);
		double most = 1;

		foreach_ptr(const LjFactPart, part, run->plan.parts)
			most = fmax(most, count_values_in(
								  part, list_nth(part->outputs, column->varattno - 1)));
		product *= isinf(most) && analyzed > 0 ? analyzed : most;
	}
	return product;
}

static double
count_fact_keys(const LjTotalsRun *run, const LjStep *step)
{
	return count_values(run, lj_columns_of(LJ_FACT, step->keys));
}

/* The part of the fact's rows that have one of a dimension's keys; 1 if unknown. */
static double
share_matched(const LjTotalsRun *run, const LjStep *step)
{
	double keys = count_fact_keys(run, step);

	return isinf(keys) ? 1
					   : fmin(step->distinct_keys / fmax(fmin(keys, run->rows), 1), 1);
}

/* Might a step keep so few of the fact's rows that they are best found by an index? */
bool
lj_may_match_few(const LjTotalsRun *run, const LjStep *step)
{
	return lj_step_drops_rows(step) && (isinf(count_fact_keys(run, step)) ||
										share_matched(run, step) < FEW_ROWS_SHARE);
}

/* The part of the fact's rows that the other plan would fetch, by one step. */
static double
share_fetched(const LjTotalsRun *run, const LjStep *step)
{
	List *compared = lj_columns_of(LJ_FACT, list_make2(step->conditions, step->filters));

	if (step->type == JOIN_LEFT || step->type == JOIN_ANTI)
		return 1;
	if (step->keys != NIL || step->count == 0)
		return step->count > 0 ? share_matched(run, step) : 0;
	if (compared == NIL || !run->other_plan_searches)
		return 1;
	return fmin((double) VALUES_PER_SEARCH * step->count / count_values(run, compared),
				1);
}

static bool
has_rare_keys(const LjTotalsRun *run)
{
	double rows = 0;

	foreach_ptr(const LjFactTable, table, lj_tables_of_fact(&run->plan))
		rows += table->remote->stored_rows;
	foreach_ptr(const LjStep, step, run->plan.steps)
	{
		double keys = lj_step_drops_rows(step) ? count_fact_keys(run, step) : 0;

		if (!isinf(keys) && keys * LEAST_ROWS_PER_KEY > rows)
			return true;
	}
	return false;
}

static const char *
judge_fact(LjTotalsRun *run)
{
	run->rows = 0;
	run->is_sure = true;
	foreach_ptr(const LjFactPart, part, run->plan.parts)
	{
		const char *reason = why_inexact(run, part);

		if (reason != NULL)
			return reason;
		count_rows(run, part);
	}
	return run->plan.is_forced ||
				   (run->rows >= LJ_LEAST_TOTALLED_ROWS && !has_rare_keys(run))
			   ? NULL
			   : SAVES_TOO_LITTLE;
}

/*
 * Learns what the fact's tables are.  Returns why that alone rules totals out, or NULL.
 * Whatever is remembered of them is enough for that, but not for sending any.
 */
const char *
lj_examine_fact(LjTotalsRun *run, bool must_be_fresh)
{
	List *tables = lj_tables_of_fact(&run->plan);
	List *questions = NIL;
	bool is_known = true;
	const char *reason;

	foreach_ptr(LjFactTable, table, tables)
	{
		LjInquiry *question = lj_make_inquiry(table->relid, table->user);

		table->remote = lj_recall_remote_table(*question);
		is_known &= table->remote != NULL;
		question->must_be_fresh = must_be_fresh;
		question->wants_statistics = true;
		questions = lappend(questions, question);
	}
	if (is_known && (reason = judge_fact(run)) != NULL)
		return reason;
	lj_learn_remote_tables(questions, run->estate->es_snapshot);
	foreach_ptr(LjFactTable, table, tables)
		table->remote =
			((LjInquiry *) list_nth(questions, foreach_current_index(table)))->answer;
	return judge_fact(run);
}

/* The reading may be in vain, so it must cost little beside the fact's rows. */
bool
lj_is_worth_reading(const LjTotalsRun *run, const LjStep *step)
{
	double share = run->is_sure ? 0.1 : 0.01;

	return run->plan.is_forced ||
		   step->work <= LJ_LOCAL_ROWS_PER_REMOTE *
							 (FREE_COST + (run->plan.may_stop ? 0 : share * run->rows));
}

/* The column that a filter confines to some values or to a range, or NULL. */
static const Var *
confined_column(OpExpr *filter)
{
	bool is_list =
		IsA(filter, ScalarArrayOpExpr) && ((ScalarArrayOpExpr *) filter)->useOr;
	List *operands = is_list			   ? ((ScalarArrayOpExpr *) filter)->args
					 : IsA(filter, OpExpr) ? filter->args
										   : NIL;

	if (list_length(operands) != 2 || list_length(lj_columns_in(operands)) != 1)
		return NULL;
	foreach_ptr(Expr, operand, operands)
	{
		const Var *column = lj_plain_column_of(operand);
		Oid op = is_list ? ((ScalarArrayOpExpr *) filter)->opno : filter->opno;

		if (column != NULL && lj_strategy_of(op, column->vartype) != InvalidStrategy)
			return column;
	}
	return NULL;
}

/* Does one index lead a server to just those rows of a part that pass its filters? */
static bool
is_found_directly(const LjFactPart *part)
{
	const LjFactTable *table = linitial(part->tables);
	AttrNumber searched = InvalidAttrNumber;

	foreach_ptr(OpExpr, filter, table->filters)
	{
		const Var *column = confined_column(filter);

		if (column == NULL || column->varattno <= 0 ||
			!table->remote->columns[column->varattno - 1].indexed ||
			(searched != InvalidAttrNumber && searched != column->varattno))
			return false;
		searched = column->varattno;
	}
	return list_length(part->tables) == 1 && table->remote->is_table;
}

/* How many rows the lists may have together, if the fact is known to have these. */
double
lj_room_for_lists(const LjTotalsRun *run, double rows)
{
	double keys = fmax(MOST_LISTED_SHARE * rows,
					   run->plan.is_in_request ? LJ_REQUEST_PRICE : FREE_KEYS);

	if (run->plan.is_forced)
		return INT_MAX;
	return fmin(run->is_sure ? INFINITY : keys / list_length(run->servers),
				MOST_LISTED_SHARE * run->rows);
}

/*
 * The rows that the fact must be shown to have, for the lists that the planner expects.
 * Returns 0 if there is no need to ask, or if a "no" might cost a scan of the table.
 */
double
lj_rows_to_look_for(const LjTotalsRun *run)
{
	double rows_per_key = ROWS_PER_LISTED_KEY * list_length(run->servers);
	double keys = 0;

	foreach_ptr(const LjFactPart, part, run->plan.parts)
		if (!is_found_directly(part))
			return 0;
	foreach_ptr(const LjStep, step, run->plan.steps)
		if (step->role != LJ_ROLE_LOCAL && lj_is_worth_reading(run, step) &&
			rows_per_key * (keys + step->count) <= run->rows)
			keys += step->count;
	return run->is_sure || keys <= lj_room_for_lists(run, 0) ? 0 : rows_per_key * keys;
}

/* The rows that the other plan would fetch: those that have each dimension's keys. */
static double
count_matching(const LjTotalsRun *run, LjRole least)
{
	double rows = run->rows;

	foreach_ptr(const LjStep, step, run->plan.steps)
		if (step->role >= least)
			rows *= share_fetched(run, step);
	return rows;
}

/* A dimension's rows for each of its keys. */
static double
fan_out(const LjStep *step)
{
	return step->count / fmax(step->distinct_keys, 1);
}

static double
count_groups(const LjTotalsRun *run)
{
	List *columns = lj_columns_of(LJ_FACT, run->kept);
	double groups = 1;

	foreach_ptr(const LjStep, step, run->plan.steps)
	{
		List *keys = lj_columns_of(LJ_FACT, step->keys);
		List *payload = lj_columns_of(lj_varno_of(&run->plan, step), run->kept);

		if (step->role == LJ_ROLE_SENT && payload != NIL)
			groups *= fmin(lj_number_listed(step, payload),
						   step->type == JOIN_RIGHT
							   ? INFINITY
							   : count_fact_keys(run, step) * fan_out(step));
		if (step->role == LJ_ROLE_LOCAL || !lj_step_drops_rows(step) ||
			list_difference(keys, columns) != NIL)
			continue;
		groups *= fmin(count_fact_keys(run, step), step->distinct_keys);
		columns = list_difference(columns, keys);
	}
	return fmax(groups, 1) * count_values(run, columns);
}

/* The rows of the servers' joins, beyond one for each of the fact's that they read. */
static double
count_repeats(const LjTotalsRun *run)
{
	double times = 1;

	foreach_ptr(const LjStep, step, run->plan.steps)
		if (step->role == LJ_ROLE_SENT && step->type != JOIN_SEMI &&
			step->type != JOIN_ANTI)
			times *= fmax(fmax(fan_out(step), step->repeats), 1);
	return (times - 1) * count_matching(run, LJ_ROLE_FILTER);
}

/* Arranges the run, and sets what it is expected to move. */
static double
price(LjTotalsRun *run)
{
	int nservers = list_length(run->servers);
	double read;

	if (!lj_arrange_totals(run))
		return INFINITY;
	read = count_matching(run, LJ_ROLE_FILTER);
	run->keys = 0;
	foreach_ptr(const LjStep, step, run->plan.steps)
		run->keys += step->role != LJ_ROLE_LOCAL ? step->count : 0;
	run->groups = fmin(count_groups(run), (read + count_repeats(run)) / nservers);
	return nservers * (run->keys + GROUP_PRICE * run->groups) +
		   LJ_SCANNED_ROW_PRICE *
			   (read - count_matching(run, LJ_ROLE_LOCAL) + run->plan.local_rows);
}

/* The other plan would make those repeats too, but totals by key need not. */
static double
price_with_repeats(LjTotalsRun *run)
{
	double cost = price(run);

	return cost + LJ_SCANNED_ROW_PRICE * count_repeats(run);
}

/* A list keeps the groups few, and so stays unless totals cost far less without it. */
static double
drop_dear_lists(LjTotalsRun *run)
{
	double best = price_with_repeats(run);

	foreach_ptr(LjStep, step, run->plan.is_forced ? NIL : run->plan.steps)
	{
		LjRole most = step->most;
		double cost;

		step->most = LJ_ROLE_LOCAL;
		cost = price_with_repeats(run);
		if (2 * cost + FREE_COST < best)
			best = cost;
		else
			step->most = most;
	}
	return price(run);
}

/* Settles the steps' roles.  Returns why there are to be no totals, or NULL. */
const char *
lj_choose_roles(LjTotalsRun *run)
{
	double cost = drop_dear_lists(run);
	double saved = count_matching(run, LJ_ROLE_LOCAL) - LJ_LEAST_TOTALLED_ROWS;
	double scans = LJ_SCANNED_ROW_PRICE * count_matching(run, LJ_ROLE_FILTER);

	if (isinf(cost))
		return "the rows would have to be grouped by values that may be equal and yet differ";
	if (run->plan.is_forced)
		return NULL;
	return cost > MOST_COST_SHARE * saved ||
				   (run->plan.may_stop && cost + scans > FREE_COST)
			   ? SAVES_TOO_LITTLE
			   : NULL;
}

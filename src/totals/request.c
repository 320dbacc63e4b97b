/*
 * request.c
 *		Asks all of a fact's servers for their partials, at the same time.
 *
 * A server may compute an expression for a row that the query drops later.  So a request
 * that can fail runs in a subtransaction, and its error is nobody's business.
 */
#include "postgres.h"

#include <math.h>

#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "lookup/totals.h"
#include "pgfdw/compose.h"
#include "pgfdw/pgfdw.h"
#include "safety/expression.h"
#include "shorthand.h"
#include "source/attempt.h"
#include "source/relabel.h"
#include "totals/aggregates.h"
#include "totals/run.h"

#define QUERY_TEXT "lookupjoin request for totals"

#define MOST_PARAMS PG_UINT16_MAX

/* What a number or a time is taken to have, as text. */
#define NUMBER_BYTES 16

/* What all servers get, but for the fact. */
typedef struct Request
{
	LjTotalsRun *run;
	List *keys; /* Vars: the fact's columns that are kept, and the dimensions' numbers */
	List *grouped;	/* the remote expression for each of those */
	List *required; /* the places, from 1, of those that are to have a number */
	List *lookups;	/* those numbers, as further columns of the fact */
	List *items;
	List *filters; /* on the fact, for its indexes */
	Node *from;
	bool is_foreseeable; /* can a server tell how many rows those joins have? */
	List *queries;		 /* an LjSqlItem for each server */

	Tuplestorestate *partials;
	TupleTableSlot *slot; /* of those */
} Request;

static List *
attnums_of(const List *columns)
{
	List *attnums = NIL;

	foreach_ptr(const Var, column, columns)
		attnums = lappend_int(attnums, column->varattno);
	return attnums;
}

/* The query for a server's rows of the fact. */
static LjSql
write_fact(const List *parts)
{
	List *arms = NIL;

	foreach_ptr(const LjFactPart, part, parts)
	{
		List *items = NIL;

		foreach_ptr(const LjFactTable, table, part->tables)
			items = lappend(items, lj_sql_item(table->varno,
											   (LjSql){strVal(table->sql), table->params},
											   table->attnums));
		arms = lappend(
			arms, lj_sql_item(0, lj_sql_select(part->outputs, part->from, items), NIL));
	}
	return lj_sql_union_all(arms);
}

static Node *
hide_columns(Node *node, void *unused)
{
	CoalesceExpr *hidden;

	if (node == NULL || !IsA(node, Var) || ((Var *) node)->varno != LJ_FACT)
		return expression_tree_mutator(node, hide_columns, NULL);
	hidden = makeNode(CoalesceExpr);
	hidden->coalescetype = exprType(node);
	hidden->args = list_make1(node);
	return (Node *) hidden;
}

/* "column = ANY (keys)" for a step's keys, which lets a server combine its indexes. */
static List *
match_keys(const LjStep *step)
{
	List *tests = NIL;

	foreach_ptr(const OpExpr, key, step->keys)
	{
		const Var *column = lj_column_of(lsecond(key->args));
		Oid type = exprType(linitial(key->args));
		ScalarArrayOpExpr *any = makeNode(ScalarArrayOpExpr);
		Const *values = lj_column_of(linitial(key->args)) != NULL
							? lj_listed_values(step, column, type)
							: NULL;

		if (values == NULL)
			continue;
		any->opno = key->opno;
		any->useOr = true;
		any->args = list_make2(linitial(key->args), values);
		tests = lappend(tests, any);
	}
	return tests;
}

/*
 * A server that expects few rows would go through the whole list for each.  A full join
 * rules that out, but also its workers.  So a plain one is used while it expects all
 * rows. That is kept from the fact's statistics, and its list is padded with NULLs, so
 * that it goes on expecting them.
 */
static void
join_list(Request *request, const LjStep *step, List *columns, bool with_numbers)
{
	int varno = lj_varno_of(&request->run->plan, step);
	JoinExpr *join = makeNode(JoinExpr);
	List *attnums = attnums_of(columns);
	LjSqlItem *item;

	join->jointype = step->role == LJ_ROLE_SENT ? step->type : JOIN_SEMI;
	join->larg = request->from;
	join->rarg = (Node *) lj_make_reference(varno);
	join->quals = hide_columns(
		(Node *) (join->jointype == JOIN_SEMI ? step->keys : step->conditions), NULL);
	request->from = (Node *) join;
	request->is_foreseeable &=
		list_length(step->conditions) == 1 && step->keys != NIL &&
		(join->jointype == JOIN_INNER || join->jointype == JOIN_LEFT);
	if (with_numbers)
		attnums = lappend_int(attnums, list_length(step->columns) + 1);
	item = lj_sql_item(varno,
					   lj_write_listed(step, columns, with_numbers,
									   request->is_foreseeable
										   ? LJ_MOST_SHOWN_ROWS
										   : Min(step->count, LJ_MOST_SHOWN_ROWS)),
					   attnums);
	item->must_be_hashed = !request->is_foreseeable && step->keys != NIL;
	request->items = lappend(request->items, item);
}

static bool
aggregates_can_fail(const LjTotalsRun *run)
{
	foreach_ptr(const Aggref, aggregate, run->aggregates)
		if (lj_aggregate_can_fail(aggregate))
			return true;
	return false;
}

/* A subscript is an integer.  No array has a place at either end of its range. */
static Expr *
make_subscript(Expr *key)
{
	for (int i = 0; exprType((Node *) key) == INT8OID && i < 2; i++)
	{
		MinMaxExpr *clamp = makeNode(MinMaxExpr);

		clamp->minmaxtype = INT8OID;
		clamp->op = i == 0 ? IS_GREATEST : IS_LEAST;
		clamp->args =
			list_make2(key, lj_make_bigint(i == 0 ? PG_INT32_MIN : PG_INT32_MAX));
		key = (Expr *) clamp;
	}
	return key;
}

/*
 * The number of the fact's row, from an array by its key, which takes the server half as
 * long as a join.  The rows without a match are grouped too.  NULL if that will not do.
 */
static Expr *
look_up_number(const LjTotalsRun *run, const LjStep *step, const List *columns)
{
	SubscriptingRef *element = makeNode(SubscriptingRef);
	const OpExpr *key = step->keys != NIL ? linitial(step->keys) : NULL;

	if (step->listed == NULL || step->type != JOIN_INNER || key == NULL ||
		list_length(step->conditions) > 1 || list_length(columns) > 1 ||
		lj_may_match_few(run, step) || aggregates_can_fail(run))
		return NULL;
	if (!equal(lsecond(key->args), linitial(columns)) ||
		!lj_is_integer_type(exprType(linitial(key->args))) ||
		!lj_is_integer_type(exprType(lsecond(key->args))))
		return NULL;
	element->refrestype = INT4OID;
	element->refupperindexpr = list_make1(make_subscript(linitial(key->args)));
	element->refexpr = (Expr *) lj_numbers_by_key(step, linitial(columns));
	return element->refexpr != NULL ? (Expr *) element : NULL;
}

/* Is a step's key needed for nothing but its own join, and no row made up after it? */
static bool
stands_alone(const LjTotalsRun *run, const LjStep *step)
{
	int varno = lj_varno_of(&run->plan, step);

	foreach_ptr(const LjStep, other, run->plan.steps)
		if (other != step && other->role == LJ_ROLE_SENT &&
			(other->type == JOIN_RIGHT || lj_columns_of(varno, other->conditions) != NIL))
			return false;
	return lj_columns_of(varno, run->aggregates) == NIL;
}

static void
add_list(Request *request, const LjStep *step, List *used)
{
	const LjTotalsRun *run = request->run;
	int varno = lj_varno_of(&run->plan, step);
	bool is_sent = step->role == LJ_ROLE_SENT;
	List *columns = lj_columns_of(varno, is_sent ? used : step->keys);
	List *payload =
		is_sent && step->type != JOIN_ANTI ? lj_columns_of(varno, run->kept) : NIL;
	bool with_numbers = payload != NIL || columns == NIL;
	Var *number = makeVar(varno, (AttrNumber) (list_length(step->columns) + 1), INT4OID,
						  -1, InvalidOid, 0);
	Expr *looked_up = NULL;

	if (with_numbers)
		lj_number_listed(step, payload);
	if (payload != NIL)
	{
		looked_up = stands_alone(run, step) ? look_up_number(run, step, columns) : NULL;
		if (looked_up != NULL)
		{
			request->lookups = lappend(request->lookups, looked_up);
			looked_up = (Expr *) makeVar(LJ_FACT,
										 (AttrNumber) (list_length(run->plan.columns) +
													   list_length(request->lookups)),
										 INT4OID, -1, InvalidOid, 0);
		}
		request->keys = lappend(request->keys, number);
		request->grouped =
			lappend(request->grouped, looked_up != NULL ? looked_up : (Expr *) number);
	}
	if (looked_up != NULL)
		request->required = lappend_int(request->required, list_length(request->keys));
	else
		join_list(request, step, columns, with_numbers);
}

/*
 * A server that saw where the numbers come from would expect a group for each combination
 * of keys, and so do without its workers.
 */
static LjSqlItem *
make_fact_item(const Request *request, const List *parts)
{
	List *columns = request->run->plan.columns;
	LjSqlItem *item = lj_sql_item(LJ_FACT, write_fact(parts), attnums_of(columns));
	FromExpr *from =
		makeFromExpr(list_make1(lj_make_reference(LJ_FACT)), (Node *) request->filters);

	if (request->filters != NIL || request->lookups != NIL)
		item->sql = lj_sql_select(list_concat_copy(columns, request->lookups),
								  (Node *) from, list_make1(item));
	if (request->lookups != NIL)
		item->sql = lj_sql_fenced(item->sql);
	for (int i = 1; i <= list_length(request->lookups); i++)
		item->attnums = lappend_int(item->attnums, list_length(columns) + i);
	return item;
}

static Request
write_request(LjTotalsRun *run)
{
	Request request = {run, lj_columns_of(LJ_FACT, run->kept),
					   lj_columns_of(LJ_FACT, run->kept),
					   .from = (Node *) lj_make_reference(LJ_FACT)};
	List *used = list_copy(run->aggregates);

	foreach_ptr(const LjStep, step, run->plan.steps)
	{
		used = lappend(used, step->role == LJ_ROLE_SENT ? step->conditions : NIL);
		if (step->role != LJ_ROLE_LOCAL && step->listed != NULL &&
			lj_may_match_few(run, step))
			request.filters = list_concat(request.filters, match_keys(step));
	}
	request.is_foreseeable = run->is_sure && request.filters == NIL;
	foreach_ptr(const LjStep, step, run->plan.steps)
		if (step->role != LJ_ROLE_LOCAL)
			add_list(&request, step, used);
	foreach_ptr(const List, parts, run->servers)
	{
		LjSqlItem *fact = make_fact_item(&request, parts);
		LjSql sql = lj_sql_select(list_concat_copy(request.grouped, run->aggregates),
								  request.from, lcons(fact, list_copy(request.items)));

		sql = lj_sql_numbered(lj_sql_grouped(sql, list_length(request.keys)),
							  list_length(request.keys), request.required);
		request.queries = lappend(request.queries, lj_sql_item(0, sql, NIL));
		run->sent = lappend(run->sent, unconstify(char *, sql.text));
	}
	return request;
}

/* The text of each server's query, for a run that has been arranged. */
List *
lj_write_totals_sql(LjTotalsRun *run)
{
	write_request(run);
	return run->sent;
}

static PlannedStmt *
plan_query(const List *parts, LjSql sql, List *columns, int fetch_size)
{
	const LjFactTable *table = linitial(((const LjFactPart *) linitial(parts))->tables);
	LjRemoteQuery query = {sql.text, .params = sql.params, .fetch_size = fetch_size};
	PlannedStmt *plan;

	foreach_ptr(Node, column, columns)
		query.columns = lappend(
			query.columns, makeNullConst(exprType(column), -1, exprCollation(column)));
	plan = lj_plan_remote_query(table->relid, table->user, query);
	plan->queryId = lj_query_id(QUERY_TEXT);
	return plan;
}

static bool
can_fail(const LjTotalsRun *run)
{
	bool fails = false;

	foreach_ptr(const Aggref, aggregate, run->aggregates)
		fails |= lj_partial_can_fail(aggregate);
	foreach_ptr(const LjStep, step, run->plan.steps)
	{
		fails |= step->role != LJ_ROLE_LOCAL && lj_can_fail(step->conditions);

		/* A server refuses a full join whose key it has folded into a constant. */
		foreach_ptr(const OpExpr, key, step->role != LJ_ROLE_LOCAL ? step->keys : NIL)
			fails |= lj_column_of(linitial(key->args)) == NULL;
	}
	foreach_ptr(const LjFactPart, part, run->plan.parts)
	{
		fails |= lj_can_fail(part->outputs) || lj_query_can_fail(part->from);
		foreach_ptr(const LjFactTable, table, part->tables)
			fails |= !table->remote->is_table || table->remote->server.limits_files ||
					 lj_can_fail(table->filters);
	}
	return fails;
}

static bool
stop(void *arg, Datum *values, bool *nulls)
{
	return false;
}

typedef struct Look
{
	LjTotalsRun *run;
	double rows;
	bool has_found;
} Look;

static void
look_for_rows(void *arg)
{
	Look *look = arg;

	foreach_ptr(const List, parts, look->run->servers)
	{
		LjSql sql = write_fact(parts);
		PlannedStmt *plan;

		sql.text = lj_sql_exceeding(sql.text, look->rows);
		plan = plan_query(parts, sql, list_make1(makeNullConst(INT4OID, -1, InvalidOid)),
						  LJ_STOCK_FETCH_SIZE);
		look->run->stats->requests++;
		look->has_found =
			lj_plan_run_each(plan, QUERY_TEXT, look->run->estate->es_snapshot, 1, stop,
							 NULL) > 0;
		if (look->has_found)
			return;
	}
}

/* PostgreSQL's scan would begin by computing these, too. */
static void
bind_filters(LjTotalsRun *run)
{
	foreach_ptr(LjFactTable, table, lj_tables_of_fact(&run->plan))
		table->params = (List *) lj_bind_params(table->params, run);
}

/* Asks whether more rows than these pass the fact's filters, on any one server. */
bool
lj_fact_has_rows(LjTotalsRun *run, double rows)
{
	Look look = {run, rows};
	LjWait wait;

	bind_filters(run);
	lj_wait_begin(&wait);
	lj_try_ahead(look_for_rows, &look, can_fail(run));
	lj_wait_end(&wait);
	return look.has_found;
}

/* Where the columns of the fact, a dimension or the partials begin, in a partial row. */
static int
offset_of(const LjTotalsPlan *plan, int varno)
{
	int offset = varno > LJ_FACT ? list_length(plan->columns) : 0;

	for (int i = 0; i < varno - LJ_FACT - 1; i++)
		offset += list_length(((const LjStep *) list_nth(plan->steps, i))->columns);
	return offset;
}

static bool
store_partials(void *arg, Datum *values, bool *nulls)
{
	const Request *request = arg;
	const LjTotalsPlan *plan = &request->run->plan;
	TupleTableSlot *slot = request->slot;
	int nkeys = list_length(request->keys);
	int first = offset_of(plan, LJ_PARTIALS(plan));

	memset(slot->tts_isnull, true, first);
	foreach_ptr(const Var, key, request->keys)
	{
		int i = foreach_current_index(key);
		int offset = offset_of(plan, key->varno);

		if (key->varno == LJ_FACT)
		{
			slot->tts_values[key->varattno - 1] = values[i];
			slot->tts_isnull[key->varattno - 1] = nulls[i];
		}
		else if (!nulls[i] && DatumGetInt32(values[i]) != 0)
			lj_fill_in_listed(list_nth(plan->steps, key->varno - LJ_FACT - 1),
							  DatumGetInt32(values[i]), &slot->tts_values[offset],
							  &slot->tts_isnull[offset]);
	}
	for (int i = first; i < slot->tts_tupleDescriptor->natts; i++)
	{
		slot->tts_values[i] = values[nkeys + i - first];
		slot->tts_isnull[i] = nulls[nkeys + i - first];
	}
	tuplestore_putvalues(request->partials, slot->tts_tupleDescriptor, slot->tts_values,
						 slot->tts_isnull);
	request->run->stats->rows_fetched++;
	return true;
}

/* As in fetch_size.c, a fetch is larger than stock's only if its rows are bounded. */
static int
choose_fetch_size(const LjTotalsRun *run, const List *columns)
{
	double room = LJ_FETCH_SHARE * (double) run->memory_limit / list_length(run->servers);
	int most = LJ_MAX_FETCH_SIZE;
	Size bytes = 0;

	foreach_ptr(const Var, column, columns)
	{
		int32 size = lj_greatest_size(column->vartype, column->vartypmod);

		if (size < 0 && type_is_collatable(column->vartype))
			most = LJ_STOCK_FETCH_SIZE;
		bytes += Max(size, NUMBER_BYTES);
	}
	return (int) fmax(
		fmin(room / (double) lj_fetched_row_bytes(bytes, list_length(columns)), most),
		LJ_STOCK_FETCH_SIZE / 4.0);
}

/* Only a query without a cursor can have parallel workers there. */
static LjPlanRun *
start_query(const Request *request, const List *parts, LjSql sql)
{
	const LjTotalsRun *run = request->run;
	List *columns = list_concat_copy(
		request->keys, lj_columns_of(LJ_PARTIALS(&run->plan), lj_partial_columns(run)));
	int fetch_size = choose_fetch_size(run, columns);
	LjPlanRun *query =
		lj_plan_run_start(plan_query(parts, sql, columns, fetch_size), QUERY_TEXT,
						  run->estate->es_snapshot, NULL, false);

	query->direct.reads_all = true;
	if (run->groups <= fetch_size)
		query->direct.expected_rows =
			(uint64) fmin(2 * run->groups + LJ_LEAST_TOTALLED_ROWS / 2.0, fetch_size);
	lj_direct_attach(&query->direct, query->query->planstate);
	return query;
}

static bool
goes_along(const List *parts)
{
	const LjFactTable *table = linitial(((const LjFactPart *) linitial(parts))->tables);

	return enable_async_append &&
		   lj_wrapper_is_async(lj_wrapper_of(table->relid), table->relid);
}

static void
ask_servers(void *arg)
{
	Request *request = arg;
	LjTotalsRun *run = request->run;
	List *queries = NIL;

	foreach_ptr(const LjSqlItem, item, request->queries)
		queries = lappend(
			queries, start_query(request, list_nth(run->servers, list_length(queries)),
								 item->sql));
	foreach_ptr(LjPlanRun, query, queries)
		if (goes_along(list_nth(run->servers, foreach_current_index(query))))
			lj_plan_run_send(query);
	foreach_ptr(LjPlanRun, query, queries)
	{
		run->stats->requests++;
		run->stats->keys_sent += (uint64) run->keys;
		lj_plan_run_fetch(query, 0, store_partials, request);
		run->stats->requests += query->direct.wasted_queries;
		run->stats->rows_in_vain += query->direct.wasted_rows;
	}
	foreach_ptr(LjPlanRun, query, queries)
		lj_plan_run_end(query);
}

/* Stores rows of lj_partial_columns().  Returns false after a setback. */
bool
lj_fetch_partials(LjTotalsRun *run, Tuplestorestate *partials)
{
	Request request;
	LjWait wait;

	bind_filters(run);
	request = write_request(run);
	foreach_ptr(const LjSqlItem, query, request.queries)
		if (list_length(query->sql.params) > MOST_PARAMS)
		{
			run->setback = "the remote query would have too many parameters";
			return false;
		}
	request.partials = partials;
	request.slot = MakeSingleTupleTableSlot(ExecTypeFromExprList(lj_partial_columns(run)),
											&TTSOpsVirtual);
	lj_wait_begin(&wait);
	if (!lj_try_ahead(ask_servers, &request, can_fail(run)))
		run->setback = "the totals could not be computed without the risk of an error";
	lj_wait_end(&wait);
	return run->setback == NULL;
}

/*
 * mysql_batch.c
 *		Runs the remote query of a mysql_fdw scan for many sets of parameters at once.
 *
 * The query is repeated for each key in one UNION ALL, so the server compares each just
 * as it would alone, under its own collation.  The wrapper is handed that text in a plan
 * of ours: it has no other way to send it.  Its plans start as those of postgres_fdw do.
 *
 * A row's last column is the place of its key.  The wrapper takes some failures for the
 * end of the rows, so a last row with a place of its own shows that all have come.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "correlated/mysql_batch.h"
#include "source/plan_run.h"

typedef struct Run
{
	LjBatchQuery *query;
	const Datum *keys;
	int nkeys;
	uint64 most_rows;
	LjPlacedConsumer consume;
	void *arg;

	int ncolumns; /* of the scan */
	int place;	  /* of the last row */
	Datum *values;
	bool *nulls;
} Run;

/* The first place outside quotes that has some words, which may be none; or NULL. */
static const char *
find_words(const char *sql, const char *words)
{
	for (char quote = '\0'; *sql != '\0'; sql++)
		if (quote != '\0')
			quote = *sql == quote ? '\0' : quote;
		else if (*sql == '\'' || *sql == '`')
			quote = *sql;
		else if (strncmp(sql, words, strlen(words)) == 0)
			return sql;
	return NULL;
}

/* The first comma outside quotes and parentheses, or else the end. */
static const char *
find_comma(const char *sql, const char *end)
{
	int depth = 0;

	for (; (sql = find_words(sql, "")) != NULL && sql < end && (*sql != ',' || depth > 0);
		 sql++)
		depth += (*sql == '(') - (*sql == ')');
	return sql != NULL ? Min(sql, end) : end;
}

/*
 * A scan that builds whole rows of a join has more in its plan.  One that names a
 * parameter twice lists it only once, which the wrapper itself cannot run.
 */
bool
lj_mysql_can_batch(const ForeignScan *scan)
{
	const char *sql = lj_remote_sql_of(scan);
	int marks = 0;

	/* Not even CONCAT() keeps the zeros of a ZEROFILL number in an aggregate. */
	foreach_ptr(TargetEntry, entry, scan->fdw_scan_tlist)
		if (!IsA(entry->expr, Var) && type_is_collatable(exprType((Node *) entry->expr)))
			return false;
	for (const char *at = sql; (at = find_words(at, "?")) != NULL; at++)
		marks++;
	return list_length(scan->fdw_private) <= 3 && marks == list_length(scan->fdw_exprs) &&
		   marks <= PG_UINT16_MAX / LJ_MYSQL_BATCH_KEYS &&
		   find_words(sql, " FROM ") != NULL;
}

/*
 * The select list, with each column that is read as text made a string.  A union would
 * drop the zeros of a ZEROFILL number.
 */
static char *
list_columns(const ForeignScan *scan, const char *at, const char *end)
{
	StringInfo text = makeStringInfo();

	foreach_ptr(TargetEntry, entry, scan->scan.plan.targetlist)
	{
		bool is_last =
			foreach_current_index(entry) + 1 == list_length(scan->scan.plan.targetlist);
		const char *stop = is_last ? end : find_comma(at, end);

		appendStringInfo(text,
						 type_is_collatable(exprType((Node *) entry->expr))
							 ? "CONCAT(%.*s), "
							 : "%.*s, ",
						 (int) (stop - at), at);
		at = Min(stop + 1, end);
	}
	return text->len > 0 ? text->data : "NULL, ";
}

/* Without a LIMIT, a part of a union loses its order. */
static char *
compose(const Run *run, int width)
{
	const char *sql = lj_remote_sql_of(run->query->scan);
	const char *from = find_words(sql, " FROM ");
	const char *columns = list_columns(run->query->scan, sql + strlen("SELECT "), from);
	int64 most = run->query->rows_per_key;
	const char *limit =
		find_words(sql, " LIMIT ") || (most == 0 && !find_words(sql, " ORDER BY "))
			? ""
			: psprintf(" LIMIT " INT64_FORMAT, most > 0 ? most : PG_INT64_MAX);
	StringInfo text = makeStringInfo();

	for (int place = 0; place < run->nkeys; place++)
		appendStringInfo(text, "(SELECT %s%d%s%s) UNION ALL ", columns, place, from,
						 limit);
	appendStringInfoString(text, "(SELECT ");
	for (int i = 0; i < width; i++)
		appendStringInfoString(text, "NULL, ");
	appendStringInfo(
		text, "%d) LIMIT " UINT64_FORMAT, run->nkeys,
		Min(run->most_rows, run->query->buffer_limit / run->query->narrow_bytes) + 1);
	return text->data;
}

static List *
list_params(const Run *run)
{
	TupleDesc types = run->query->params;
	List *params = NIL;

	for (int place = 0; place < run->nkeys; place++)
		for (int i = 0; i < types->natts; i++)
		{
			Form_pg_attribute type = TupleDescAttr(types, i);
			bool isnull;
			Datum value = lj_batch_key_value(run->query, run->keys[place], i, &isnull);

			Assert(!isnull);
			params = lappend(params, makeConst(type->atttypid, type->atttypmod,
											   type->attcollation, type->attlen, value,
											   false, type->attbyval));
		}
	return params;
}

static bool
take_row(void *arg, Datum *values, bool *nulls)
{
	Run *run = arg;
	int place = DatumGetInt32(values[Max(run->ncolumns, 1)]);

	if (place < run->place || place > run->nkeys)
		elog(ERROR, "the remote server returned the rows of a batch out of order");
	run->place = place;
	if (place == run->nkeys)
		return false;
	run->query->rows++;
	run->values[0] = run->keys[place];
	memcpy(run->values + 1, values, run->ncolumns * sizeof(Datum));
	memcpy(run->nulls + 1, nulls, run->ncolumns * sizeof(bool));
	return run->consume(run->arg, place, run->values, run->nulls);
}

/* A query that needs no column has a NULL for one. */
static ErrorData *
fetch_rows(Run *run)
{
	const LjBatchQuery *query = run->query;
	LjRemoteQuery remote = {compose(run, Max(run->ncolumns, 1)),
							.params = list_params(run)};

	foreach_ptr(TargetEntry, entry, query->scan->scan.plan.targetlist)
		remote.columns = lappend(
			remote.columns, makeNullConst(exprType((Node *) entry->expr),
										  exprTypmod((Node *) entry->expr), InvalidOid));
	do
		remote.columns = lappend(remote.columns, makeNullConst(INT4OID, -1, InvalidOid));
	while (list_length(remote.columns) < 2);
	return lj_plan_run_try(lj_plan_remote_query(query->relid, query->user, remote),
						   "lookupjoin: a batch of a subquery",
						   query->state->ss.ps.state->es_snapshot, take_row, run);
}

/*
 * Is an error about a key or a row, which the statement may never reach?  After a lost
 * connection, the wrapper has freed what its other scans point to.
 */
static bool
is_about_batch(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	if (error->sqlerrcode != ERRCODE_FDW_UNABLE_TO_CREATE_EXECUTION)
		return category == ERRCODE_DATA_EXCEPTION ||
			   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION;
	return !strstr(error->message, "Lost connection") &&
		   !strstr(error->message, "gone away") &&
		   !strstr(error->message, "out of memory") &&
		   !strstr(error->message, "Unknown M") &&
		   !strstr(error->message, "Unknown error");
}

/* As lj_batch_query_run(), for keys without NULLs.  It takes a subtransaction. */
int
lj_mysql_batch_run(LjBatchQuery *query, const Datum *keys, int nkeys, uint64 most_rows,
				   LjPlacedConsumer consume, void *arg)
{
	int ncolumns = list_length(query->scan->scan.plan.targetlist);
	Run run = {query,
			   keys,
			   nkeys,
			   most_rows,
			   consume,
			   arg,
			   ncolumns,
			   .values = palloc0((1 + 2 * ncolumns) * sizeof(Datum)),
			   .nulls = palloc0(1 + 2 * ncolumns)};
	ErrorData *error;

	memset(run.nulls + 1, true, 2 * (Size) ncolumns);
	query->rows = 0;
	error = fetch_rows(&run);
	if (error != NULL && !is_about_batch(error))
		ReThrowError(error);
	if (error != NULL)
		ereport(DEBUG1, (errmsg_internal("lookup batch failed: %s", error->message)));
	query->failed = error != NULL;
	return run.place;
}

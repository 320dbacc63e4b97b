/*
 * catalog.c
 *		Asks a postgres_fdw server's catalog what its relations are.
 *
 * An error would end the remote transaction, so no query here may raise one.  The first
 * reads no table, and tells which tables the others may read.  The second describes
 * relations and their columns.  The third is only for a relation that is more than one
 * table, and goes through its views, policies and partitions.  Each brings a row for a
 * relation, and names travel as parameters.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_database.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "pgfdw/pgfdw.h"
#include "reasons.h"
#include "safety/expression.h"
#include "source/plan_run.h"

#define QUERY_TEXT "lookupjoin request for the description of remote relations"

/* The rows on a page of a table that has no statistics: as a guess, and at most. */
#define USUAL_ROWS_PER_PAGE 100
#define MOST_ROWS_PER_PAGE 291

#define MAY_READ(table) "has_table_privilege(to_regclass('" table "'), 'SELECT')"

/* clang-format off */
/* Without array_nulls a server would misread our lists, so it counts as showing nothing. */
#define SERVER_QUERY \
	"SELECT current_setting('server_version_num'), getdatabaseencoding(), " \
	"ceil(1000 * extract(epoch FROM current_setting('statement_timeout')::interval)), " \
	MAY_READ("pg_class") " AND " MAY_READ("pg_namespace") " AND " \
	MAY_READ("pg_attribute") " AND " MAY_READ("pg_type") " AND " MAY_READ("pg_index") \
	" AND has_function_privilege('pg_relation_size(regclass, text)', 'EXECUTE') " \
	"AND current_setting('array_nulls')::boolean, " \
	MAY_READ("pg_rewrite") " AND " MAY_READ("pg_proc") " AND " MAY_READ("pg_policy") \
	" AND " MAY_READ("pg_inherits") " AND " MAY_READ("pg_partitioned_table") \
	" AND " MAY_READ("pg_trigger") ", " \
	MAY_READ("pg_database") ", " MAY_READ("pg_stats") ", " \
	"current_setting('temp_file_limit') <> '-1'"

/* Of the pg_class row "c".  This waits for a lock, as reading the table would. */
#define PAGES "pg_relation_size(c.oid, 'main') / 8192"

/* The bounds of its rows, by statistics that are as old as its last VACUUM or ANALYZE. */
#define COUNTED_ROWS \
	"CASE WHEN c.reltuples > 0 AND c.relpages > 0 THEN c.reltuples END"
#define SCALED_ROWS "(" COUNTED_ROWS ") / nullif(c.relpages, 0) * " PAGES

/* Of a pg_index row. */
#define METHOD "(SELECT relam FROM pg_class WHERE oid = indexrelid)"

/* Does the pg_index row find any value of its first column, in all of a table? */
#define FINDS_KEYS(table) \
	"indisvalid AND indpred IS NULL " \
	"AND (" table ".relkind = 'p' OR NOT " table ".relhassubclass) " \
	"AND " METHOD " IN (" CppAsString2(BTREE_AM_OID) ", " CppAsString2(HASH_AM_OID) ")"

#define LOCALE_QUERY \
	"(SELECT concat_ws(' ', datctype, coalesce(j->>'datlocprovider', 'c'), " \
	"j->>'daticulocale', j->>'datlocale') FROM pg_database d, row_to_json(d) j " \
	"WHERE datname = current_database())"

#define DISTINCT_QUERY \
	"(SELECT n_distinct FROM pg_stats WHERE schemaname = s.nspname " \
	"AND tablename = c.relname AND attname = a.attname ORDER BY inherited DESC LIMIT 1)"

/* Has the relation a trigger that does more than check a constraint? */
#define TRIGGER_QUERY \
	"EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid " \
	"AND NOT (tgisinternal AND tgfoid::regproc::text !~ 'cascade|_set'))"

/*
 * $1 to $3 have the schema, the name and the array of column names of each relation.
 * The %s are LOCALE_QUERY, TRIGGER_QUERY and DISTINCT_QUERY, or NULL.
 */
#define TABLE_QUERY \
	"SELECT k.n, c.oid, " \
	"c.relkind IN ('r', 'm') AND NOT c.relhassubclass AND NOT c.relrowsecurity, " \
	COUNTED_ROWS ", " SCALED_ROWS ", " PAGES ", %s, " \
	"c.relhasrules OR c.relhastriggers AND coalesce(%s, true), " \
	"ARRAY(SELECT ARRAY[w.n::text, a.attnum::text, " \
	"coalesce((SELECT typname FROM pg_type WHERE oid = t.typbasetype), t.typname)::text, " \
	"CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END::text, " \
	"CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE a.atttypmod END::text, " \
	"a.attcollation::text, " \
	"(SELECT max(CASE WHEN indkey[0] = a.attnum " \
	"AND indpred::text ~ (':varattno ' || a.attnum || ' ') THEN 2 " \
	"WHEN indkey[0] <> a.attnum OR indcollation[0] <> a.attcollation " \
	"OR c.relrowsecurity OR NOT (" FINDS_KEYS("c") ") THEN 1 " \
	"WHEN indisunique AND indnatts = 1 THEN 4 ELSE 3 END) FROM pg_index " \
	"WHERE indrelid = c.oid AND a.attnum = ANY (indkey) " \
	"AND " METHOD " <> " CppAsString2(BRIN_AM_OID) ")::text, %s::text, " \
	"(SELECT min(indkey[0]) FROM pg_index WHERE indrelid = c.oid " \
	"AND a.attnum IN (indkey[1], indkey[2]) AND " FINDS_KEYS("c") ")::text] " \
	"FROM unnest(k.columns::text[]) WITH ORDINALITY w (name, n) " \
	"JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = w.name::name " \
	"JOIN pg_type t ON t.oid = a.atttypid) " \
	"FROM unnest($1::text[], $2::text[], $3::text[]) " \
	"WITH ORDINALITY k (schema, name, columns, n) " \
	"JOIN pg_namespace s ON s.nspname = k.schema::name " \
	"JOIN pg_class c ON c.relnamespace = s.oid AND c.relname = k.name::name"

/*
 * The trees of a view's query and of a table's policies, as text, and without the escaped
 * characters of names.  No catalog lists the built-in functions that a view calls.
 */
#define TREES_OF(relid) \
	"(SELECT regexp_replace(tree, E'\\\\\\\\.', '', 'g') AS tree, is_view FROM (" \
	"SELECT ev_action::text, true FROM pg_rewrite JOIN pg_class v ON v.oid = ev_class " \
	"WHERE ev_class = " relid " AND ev_type = '1' AND v.relkind = 'v' UNION ALL " \
	"SELECT polqual::text, false FROM pg_policy WHERE polrelid = " relid \
	") t (tree, is_view))"

/* Whether some trees have a node that can fail, other than a call. */
#define HAS_CASTS(tree) \
	tree " ~ ':resulttype (?!25 |1043 )[0-9]+ :resultcollid [0-9]+ :coerceformat' OR " \
	tree " ~ 'COERCETODOMAIN|:subLinkType 4|JSONEXPR|XMLEXPR'"

#define FUNCTIONS_IN(tree, fields) \
	"ARRAY(SELECT m[1]::oid FROM regexp_matches(" tree ", ':(?:" fields ") ([0-9]+)', 'g') m)"

/*
 * For the relation $1.  "part" has all that reading it reads.  "piece" has the views among
 * those, cut at each target entry, with the depth of braces there.  Their columns are the
 * entries two deep, or four in the arms of a set operation.  "origin" follows each of the
 * relation's own columns to those of tables, or to relation 0 if it is computed.  "body" is
 * all but those own columns, if it has a join.  No part is locked, not even for its size.
 */
#define DEFINITION_QUERY \
	"WITH RECURSIVE part (rel) AS (SELECT $1::oid UNION SELECT next.rel FROM part, " \
	"LATERAL unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = part.rel " \
	"UNION SELECT m[1]::oid FROM " TREES_OF("part.rel") " t, " \
	"regexp_matches(tree, ':relid ([0-9]+)', 'g') m LIMIT 100000)) next (rel) " \
	"WHERE next.rel <> 0), " \
	"c AS (SELECT oid, relkind, reltuples, relpages FROM pg_class " \
	"WHERE oid = ANY (ARRAY(TABLE part))), " \
	"tree AS (SELECT c.oid AS rel, t.* FROM c, LATERAL " TREES_OF("c.oid") " t), " \
	"whole AS (SELECT string_agg(tree, ' ') AS tree FROM tree), " \
	"called AS (SELECT p.oid, proleakproof, provolatile, proname FROM pg_proc p " \
	"WHERE p.oid = ANY ((SELECT " \
	FUNCTIONS_IN("tree", "funcid|opfuncid|aggfnoid|winfnoid") " FROM whole)::oid[])), " \
	"piece AS (SELECT rel, n, piece, wanted, lag(piece) OVER w AS before, " \
	"sum(length(replace(piece, '}', '')) - length(replace(piece, '{', ''))) " \
	"OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS depth " \
	"FROM (SELECT *, CASE WHEN tree ~ ':setOperations <> [^{}]*[}][)]$' THEN 2 ELSE 4 " \
	"END AS wanted FROM tree WHERE is_view OFFSET 0) t, " \
	"unnest(string_to_array(tree, ' :resno ')) WITH ORDINALITY p (piece, n) " \
	"WINDOW w AS (PARTITION BY rel ORDER BY n)), " \
	"output AS (SELECT rel, regexp_match(piece, " \
	"'^([0-9]+) [^{}]* :resorigtbl ([0-9]+) :resorigcol (-?[0-9]+)') AS m FROM piece " \
	"WHERE depth = wanted AND before !~ ':expr [{]CONST [^{}]*[}]$'), " \
	"origin (own, rel, attnum) AS (SELECT attnum, attrelid, attnum FROM pg_attribute " \
	"WHERE attrelid = $1::oid AND attnum > 0 UNION " \
	"SELECT own, m[2]::oid, m[3]::int2 FROM origin JOIN output USING (rel) " \
	"WHERE m[1]::int2 = attnum), " \
	"body AS (SELECT string_agg(piece, ' ') AS inside FROM piece WHERE rel <> $1::oid " \
	"OR n < ALL (SELECT n FROM piece WHERE rel = $1::oid AND depth = 2) " \
	"HAVING bool_or(piece ~ 'JOINEXPR|:subLinkType [02]|[}] [{]RANGETBLREF')) " \
	"SELECT EXISTS (TABLE tree), " \
	"EXISTS (SELECT FROM c WHERE relkind NOT IN ('r', 'm', 'p', 'v')), " \
	"EXISTS (SELECT FROM called WHERE provolatile = 'v' " \
	"AND NOT (proname = 'pg_sleep' AND oid < 16384)) OR " \
	"tree ~ ':limit(Count|Offset) [{]|TABLESAMPLECLAUSE|ROWMARKCLAUSE', " \
	"EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (ARRAY(TABLE part)) " \
	"AND partstrat = 'r' AND partnatts > 1 AND partdefid <> 0), " \
	HAS_CASTS("tree") ", ARRAY(SELECT oid FROM called WHERE NOT proleakproof), " \
	"(SELECT " HAS_CASTS("inside") " FROM body), " \
	"ARRAY(SELECT oid FROM called WHERE NOT proleakproof AND oid = ANY ((SELECT " \
	FUNCTIONS_IN("inside", "funcid|opfuncid") " FROM body)::oid[])), " \
	"ARRAY(SELECT own FROM origin JOIN c ON c.oid = rel WHERE relkind <> 'v' " \
	"EXCEPT SELECT own FROM origin WHERE rel = 0), " \
	"ARRAY(SELECT own FROM origin LEFT JOIN pg_class t ON t.oid = rel " \
	"WHERE relkind IS DISTINCT FROM 'v' GROUP BY own HAVING bool_and(EXISTS (" \
	"SELECT FROM pg_index WHERE indrelid = rel AND indkey[0] = attnum " \
	"AND " FINDS_KEYS("t") "))), " \
	"counted, live FROM whole, (SELECT sum(" COUNTED_ROWS "), sum(greatest(reltuples, " \
	"pg_stat_get_live_tuples(oid))) FROM c WHERE relkind IN ('r', 'm')) size (counted, live)"
/* clang-format on */

enum
{
	SERVER_VERSION,
	SERVER_ENCODING,
	SERVER_TIMEOUT,
	SERVER_SHOWS_TABLES,
	SERVER_SHOWS_DEFINITIONS,
	SERVER_SHOWS_DATABASE,
	SERVER_SHOWS_STATISTICS,
	SERVER_LIMITS_FILES,
	SERVER_FIELDS
};

enum
{
	TABLE_NUMBER,
	TABLE_OID,
	TABLE_IS_ONE,
	TABLE_COUNTED_ROWS,
	TABLE_SCALED_ROWS,
	TABLE_PAGES,
	TABLE_LOCALE,
	TABLE_WRITES_OTHERS,
	TABLE_COLUMNS,
	TABLE_FIELDS
};

enum
{
	COLUMN_NUMBER,
	COLUMN_ATTNUM,
	COLUMN_TYPE_NAME,
	COLUMN_TYPE,
	COLUMN_TYPMOD,
	COLUMN_COLLATION,
	COLUMN_INDEX,
	COLUMN_DISTINCT,
	COLUMN_LEADER,
	COLUMN_FIELDS
};

/* The values of COLUMN_INDEX. */
enum
{
	INDEX_NONE,
	INDEX_OTHER,
	INDEX_PARTIAL,
	INDEX_LEADING,
	INDEX_UNIQUE
};

enum
{
	DEFINITION_HAS_TREES,
	DEFINITION_HAS_FOREIGN_PART,
	DEFINITION_MAY_DIFFER,
	DEFINITION_PRUNES_WRONGLY,
	DEFINITION_HAS_CASTS,
	DEFINITION_FUNCTIONS,
	DEFINITION_BODY_HAS_CASTS,
	DEFINITION_BODY_FUNCTIONS,
	DEFINITION_STORED_COLUMNS,
	DEFINITION_INDEXED_COLUMNS,
	DEFINITION_COUNTED_ROWS,
	DEFINITION_LIVE_ROWS,
	DEFINITION_FIELDS
};

typedef struct Answer
{
	int nfields;
	List *rows; /* each an array of strings, with "" for NULL */
	MemoryContext context;
} Answer;

static bool
take_row(void *arg, Datum *values, bool *nulls)
{
	Answer *answer = arg;
	MemoryContext old = MemoryContextSwitchTo(answer->context);
	const char **row = palloc(answer->nfields * sizeof(char *));

	for (int i = 0; i < answer->nfields; i++)
		row[i] = nulls[i] ? "" : TextDatumGetCString(values[i]);
	answer->rows = lappend(answer->rows, row);
	MemoryContextSwitchTo(old);
	return true;
}

static List *
ask(Oid relid, Oid user, LjRemoteQuery query, int nfields, int most_rows,
	Snapshot snapshot)
{
	Answer answer = {nfields, NIL, CurrentMemoryContext};

	query.fetch_size = LJ_MAX_FETCH_SIZE;
	for (int i = 0; i < nfields; i++)
		query.columns = lappend(query.columns, makeNullConst(TEXTOID, -1, InvalidOid));
	lj_plan_run_each(lj_plan_remote_query(relid, user, query), QUERY_TEXT, snapshot,
					 most_rows, take_row, &answer);
	return answer.rows;
}

static bool
is_true(const char *field)
{
	return *field == 't';
}

static double
number_in(const char *field)
{
	return strtod(field, NULL);
}

/* The elements of an array of any shape, as strings. */
static const char **
elements_of(const char *field, int *count)
{
	Datum array =
		OidInputFunctionCall(F_ARRAY_IN, unconstify(char *, field), TEXTOID, -1);
	const char **strings;
	Datum *values;
	bool *nulls;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT,
					  &values, &nulls, count);
	strings = palloc(*count * sizeof(char *));
	for (int i = 0; i < *count; i++)
		strings[i] = nulls[i] ? "" : TextDatumGetCString(values[i]);
	return strings;
}

static List *
oids_in(const char *field)
{
	int count;
	const char **elements = elements_of(field, &count);
	List *oids = NIL;

	for (int i = 0; i < count; i++)
		oids = lappend_oid(oids, atooid(elements[i]));
	return oids;
}

/* Through the connection that a user has for a foreign table. */
LjRemoteServer
lj_ask_about_server(Oid relid, Oid user, Snapshot snapshot)
{
	const char **row = linitial(
		ask(relid, user, (LjRemoteQuery){SERVER_QUERY}, SERVER_FIELDS, 1, snapshot));
	int version = (int) number_in(row[SERVER_VERSION]);

	return (LjRemoteServer){version,
							pg_char_to_encoding(row[SERVER_ENCODING]),
							(int) number_in(row[SERVER_TIMEOUT]),
							is_true(row[SERVER_SHOWS_TABLES]) && version >= 90500,
							is_true(row[SERVER_SHOWS_DEFINITIONS]) && version >= 120000,
							is_true(row[SERVER_SHOWS_DATABASE]),
							is_true(row[SERVER_SHOWS_STATISTICS]),
							is_true(row[SERVER_LIMITS_FILES])};
}

/* This database's, as LOCALE_QUERY describes a remote one's. */
static char *
describe_locale(void)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	StringInfoData name;
	Datum value;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for database %u", MyDatabaseId);
	initStringInfo(&name);
	value = SysCacheGetAttr(DATABASEOID, tuple, Anum_pg_database_datctype, &isnull);
	appendStringInfo(&name, "%s %c", TextDatumGetCString(value),
					 ((Form_pg_database) GETSTRUCT(tuple))->datlocprovider);
	value = SysCacheGetAttr(DATABASEOID, tuple, LJ_ANUM_DATABASE_LOCALE, &isnull);
	if (!isnull)
		appendStringInfo(&name, " %s", TextDatumGetCString(value));
	ReleaseSysCache(tuple);
	return name.data;
}

static void
take_size(LjRemoteTable *table, const char **row)
{
	double scaled = number_in(row[TABLE_SCALED_ROWS]);
	double pages = number_in(row[TABLE_PAGES]);

	table->least_rows = Min(number_in(row[TABLE_COUNTED_ROWS]), scaled);
	table->rows = table->stored_rows = scaled > 0 ? scaled : pages * USUAL_ROWS_PER_PAGE;
	table->most_rows = pages * MOST_ROWS_PER_PAGE;
}

static void
take_column(LjRemoteTable *table, const char **fields, bool same_locale)
{
	AttrNumber attnum = (AttrNumber) number_in(fields[COLUMN_NUMBER]);
	LjRemoteColumn *column = &table->columns[attnum - 1];
	int index = (int) number_in(fields[COLUMN_INDEX]);

	*column = lj_judge_remote_column(
		table->relid, attnum,
		(LjRealType){fields[COLUMN_TYPE_NAME], atooid(fields[COLUMN_TYPE]),
					 (int32) number_in(fields[COLUMN_TYPMOD]),
					 atooid(fields[COLUMN_COLLATION]), table->server.encoding,
					 same_locale});
	column->attnum = (AttrNumber) number_in(fields[COLUMN_ATTNUM]);
	column->indexed = index >= INDEX_LEADING;
	column->partly_indexed = index == INDEX_PARTIAL;
	column->unique = index == INDEX_UNIQUE;
	column->reach = column->indexed							 ? LJ_REACH_INDEX
					: index == INDEX_NONE && table->is_table ? LJ_REACH_SCAN
															 : LJ_REACH_UNKNOWN;
	column->distinct = number_in(fields[COLUMN_DISTINCT]);
	column->leader = (AttrNumber) number_in(fields[COLUMN_LEADER]);
}

static bool
may_fail(const char *has_casts, const char *functions)
{
	foreach_oid(function, oids_in(functions))
		if (lj_builtin_can_fail(function))
			return true;
	return is_true(has_casts);
}

/* For a remote function.  table_to_xml() and its kin read any view. */
static bool
may_run_user_code(Oid function)
{
	const char *name = function < FirstNormalObjectId ? get_func_name(function) : NULL;

	return name == NULL || strstr(name, "_to_xml") != NULL;
}

static void
take_definition(LjRemoteTable *table, const char **row)
{
	List *stored = oids_in(row[DEFINITION_STORED_COLUMNS]);
	List *indexed = oids_in(row[DEFINITION_INDEXED_COLUMNS]);
	bool fails = may_fail(row[DEFINITION_HAS_CASTS], row[DEFINITION_FUNCTIONS]);

	table->why_unrepeatable = NULL;
	if (is_true(row[DEFINITION_HAS_FOREIGN_PART]))
		table->why_unrepeatable = table->why_unfiltered =
			"the remote relation reads a foreign table of its own";
	else if (is_true(row[DEFINITION_MAY_DIFFER]))
		table->why_unrepeatable = LJ_MAY_DIFFER;
	if (table->why_unfiltered == NULL &&
		may_fail(row[DEFINITION_BODY_HAS_CASTS], row[DEFINITION_BODY_FUNCTIONS]))
		table->why_unfiltered =
			"a filter could reorder the joins of the remote view, one of which may guard an error";
	foreach_oid(function, oids_in(row[DEFINITION_FUNCTIONS]))
		table->runs_user_code |= may_run_user_code(function);
	table->runs_user_code |= is_true(row[DEFINITION_HAS_CASTS]);
	table->prunes_wrongly = is_true(row[DEFINITION_PRUNES_WRONGLY]);
	table->is_table =
		table->why_unrepeatable == NULL && !is_true(row[DEFINITION_HAS_TREES]);
	table->stored_rows = number_in(row[DEFINITION_LIVE_ROWS]);
	if (table->is_table && table->stored_rows > 0)
	{
		table->least_rows = number_in(row[DEFINITION_COUNTED_ROWS]);
		table->rows = table->stored_rows;
	}

	for (LjRemoteColumn *column = table->columns;
		 column < table->columns + table->ncolumns; column++)
	{
		column->can_fail = fails && !list_member_oid(stored, column->attnum);
		column->indexed |= list_member_oid(indexed, column->attnum);
		if (table->prunes_wrongly)
		{
			column->indexed = false;
			column->reach = LJ_REACH_SCAN;
		}
	}
}

static Const *
make_text(const char *string)
{
	return makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, CStringGetTextDatum(string),
					 false, false);
}

/* Returns how many more queries it took. */
static int
take_table(LjRemoteTable *table, const char **row, Snapshot snapshot)
{
	bool same_locale = strcmp(row[TABLE_LOCALE], describe_locale()) == 0;
	int count;
	const char **fields = elements_of(row[TABLE_COLUMNS], &count);
	LjRemoteQuery query = {DEFINITION_QUERY,
						   .params = list_make1(make_text(row[TABLE_OID]))};

	table->is_table = is_true(row[TABLE_IS_ONE]);
	table->writes_stay_apart = !is_true(row[TABLE_WRITES_OTHERS]);
	if (!table->is_table && !table->server.shows_definitions)
		return 0;
	for (int i = 0; i < count; i += COLUMN_FIELDS)
		take_column(table, &fields[i], same_locale);
	if (table->is_table)
	{
		table->why_unrepeatable = NULL;
		take_size(table, row);
		return 0;
	}
	take_definition(table, linitial(ask(table->relid, table->user, query,
										DEFINITION_FIELDS, 1, snapshot)));
	return 1;
}

/* The name that an option gives, or else the local one. */
static Datum
remote_name(List *options, const char *option, const char *local_name)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, option) == 0)
			return CStringGetTextDatum(defGetString(lfirst(cell)));
	return CStringGetTextDatum(local_name);
}

static Datum
make_texts(Datum *values, int count)
{
	return PointerGetDatum(
		construct_array(values, count, TEXTOID, -1, false, TYPALIGN_INT));
}

/* A dropped column has a name that no other has. */
static Datum
name_column(Oid relid, AttrNumber attnum)
{
	if (!OidIsValid(get_atttype(relid, attnum)))
		return CStringGetTextDatum("");
	return remote_name(GetForeignColumnOptions(relid, attnum), "column_name",
					   get_attname(relid, attnum, false));
}

char *
lj_remote_column_name(Oid relid, AttrNumber attnum)
{
	return TextDatumGetCString(name_column(relid, attnum));
}

/* As the text of an array. */
static Datum
name_columns(const LjRemoteTable *table)
{
	Datum *names = palloc(table->ncolumns * sizeof(Datum));

	for (AttrNumber attnum = 1; attnum <= table->ncolumns; attnum++)
		names[attnum - 1] = name_column(table->relid, attnum);
	return CStringGetTextDatum(
		OidOutputFunctionCall(F_ARRAY_OUT, make_texts(names, table->ncolumns)));
}

/* The parameters of TABLE_QUERY. */
static List *
name_tables(const List *tables)
{
	int count = list_length(tables);
	Datum *names = palloc(3 * count * sizeof(Datum));
	List *params = NIL;

	for (int i = 0; i < count; i++)
	{
		const LjRemoteTable *table = list_nth(tables, i);

		names[i] = CStringGetTextDatum(lj_remote_schema_name(table->relid));
		names[count + i] = CStringGetTextDatum(lj_remote_table_name(table->relid));
		names[2 * count + i] = name_columns(table);
	}
	for (int i = 0; i < 3; i++)
		params = lappend(params,
						 makeConst(TEXTARRAYOID, -1, InvalidOid, -1,
								   make_texts(&names[i * count], count), false, false));
	return params;
}

/*
 * Fills in what can be learnt of some LjRemoteTables that share a connection.  Returns
 * how many queries that took.
 */
int
lj_ask_about_tables(List *tables, Snapshot snapshot)
{
	const LjRemoteTable *first = linitial(tables);
	bool wants_statistics = false;
	LjRemoteQuery query = {0};
	List *absent = list_copy(tables);
	int queries = 1;
	ListCell *cell;

	if (!first->server.shows_tables)
		return 0;
	foreach_ptr(LjRemoteTable, table, tables)
		wants_statistics |= table->has_statistics;
	query.sql = psprintf(
		TABLE_QUERY, first->server.shows_database ? LOCALE_QUERY : "NULL",
		first->server.shows_definitions ? TRIGGER_QUERY : "NULL",
		wants_statistics && first->server.shows_statistics ? DISTINCT_QUERY : "NULL");
	query.params = name_tables(tables);
	foreach(cell, ask(first->relid, first->user, query, TABLE_FIELDS, list_length(tables),
					  snapshot))
	{
		const char **row = lfirst(cell);
		LjRemoteTable *table = list_nth(tables, (int) number_in(row[TABLE_NUMBER]) - 1);

		queries += take_table(table, row, snapshot);
		absent = list_delete_ptr(absent, table);
	}
	foreach_ptr(LjRemoteTable, table, absent)
		table->why_unrepeatable = LJ_NO_REMOTE_TABLE;
	return queries;
}

/*
 * remote_column.c
 *		Asks a postgres_fdw server what a key column really is.
 *
 * A foreign table's declared types need not be the real ones: postgres_fdw reads each
 * value from its text.  So a date may stand for a timestamp, and a filter on that date
 * would lose the rows that are not at midnight.
 *
 * The answers are kept for the connection.  The remote table may be altered meanwhile, so
 * one is used in a later transaction only for keys that no other type could lose in
 * silence.  Those would fail the request, and a failed request drops all the answers.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_database.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "common/string.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "source/remote_column.h"
#include "source/remote_scan.h"
#include "source/subquery.h"
#include "source/wrapper.h"

#define QUERY_TEXT "lookupjoin request for the types of remote key columns"

/*
 * The %s lists the columns.  One that does not exist gets no row, and fails its request.
 */
#define CATALOG_QUERY                                                                    \
	"SELECT k.n, t.typname::text, "                                                      \
	"CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END, "                        \
	"CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE a.atttypmod END, "                    \
	"coalesce((SELECT max(CASE WHEN indkey[0] = a.attnum AND indpred IS NULL "           \
	"THEN %d ELSE %d END) FROM pg_index "                                                \
	"WHERE indrelid = a.attrelid AND a.attnum = ANY (indkey)), "                         \
	"(SELECT CASE WHEN relkind IN ('r', 'm') AND NOT relhassubclass "                    \
	"THEN %d ELSE %d END FROM pg_class WHERE oid = a.attrelid)), "                       \
	"getdatabaseencoding()::text, "                                                      \
	"(SELECT concat_ws(' ', datctype, coalesce(j->>'datlocprovider', 'c'), "             \
	"j->>'daticulocale', j->>'datlocale') FROM pg_database d, row_to_json(d) j "         \
	"WHERE datname = current_database() AND a.attcollation = %d), "                      \
	"EXISTS (SELECT 1 FROM pg_index WHERE indrelid = a.attrelid AND indisunique "        \
	"AND indnatts = 1 AND indkey[0] = a.attnum AND indpred IS NULL) "                    \
	"FROM (VALUES %s) k (n, rel, col) "                                                  \
	"JOIN pg_attribute a ON a.attrelid = k.rel AND a.attname = k.col "                   \
	"JOIN pg_type t ON t.oid = a.atttypid"

enum
{
	RESULT_NUMBER,
	RESULT_TYPE_NAME,
	RESULT_TYPE,
	RESULT_TYPMOD,
	RESULT_REACH,
	RESULT_ENCODING,
	RESULT_LOCALE,
	RESULT_UNIQUE
};

typedef struct Column
{
	Oid relid;
	Oid user;
	int attnum;
} Column;

typedef struct Answer
{
	Column column;
	uint64 transaction;
	bool comparable;
	bool computable;  /* does a function of it give the same there? */
	bool same_locale; /* even one such as lower()? */
	LjReach reach;
	bool unique;
	int encoding;
} Answer;

static HTAB *answers;
static bool answers_are_void;
static uint64 transaction;

void
lj_forget_remote_columns(void)
{
	answers_are_void = true;
}

static void
catalog_changed(Datum unused, int cache, uint32 hash)
{
	lj_forget_remote_columns();
}

static void
count_transaction(XactEvent event, void *unused)
{
	transaction++;
}

void
lj_remote_column_init(void)
{
	const int caches[] = {ATTNUM, FOREIGNTABLEREL, FOREIGNSERVEROID, USERMAPPINGOID};

	for (int i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], catalog_changed, (Datum) 0);
	RegisterXactCallback(count_transaction, NULL);
}

static Oid
reading_user(const LjFeed *feed)
{
	return OidIsValid(feed->user) ? feed->user : GetUserId();
}

static Answer *
find_answer(const LjFeed *feed, HASHACTION action)
{
	Column column = {feed->relid, reading_user(feed), feed->attnum};

	if (answers == NULL || answers_are_void)
	{
		HASHCTL control = {.keysize = sizeof(Column), .entrysize = sizeof(Answer)};

		hash_destroy(answers);
		answers = NULL;
		answers_are_void = false;
		answers = hash_create("lookupjoin remote columns", 16, &control,
							  HASH_ELEM | HASH_BLOBS);
	}
	return hash_search(answers, &column, action, NULL);
}

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/*
 * Could a filter for these values lose rows without an error, if the column's real type
 * were no longer the one that we know?  Strings differ only in their trailing spaces.
 */
bool
lj_key_needs_fresh_check(const LjFeed *feed, Oid type, const List *values)
{
	Oid declared;
	int32 typmod;
	Oid collation;
	ListCell *cell;

	get_atttypetypmodcoll(feed->relid, feed->attnum, &declared, &typmod, &collation);
	if (feed->computed || !is_string(declared) || !is_string(type))
		return feed->computed || !(lj_is_integer_type(declared) || declared == UUIDOID);
	foreach(cell, values)
	{
		text *string = DatumGetTextPP(PointerGetDatum(lfirst(cell)));
		int length = VARSIZE_ANY_EXHDR(string);

		if ((length > 0 && VARDATA_ANY(string)[length - 1] == ' ') ||
			(typmod >= 0 && length + VARHDRSZ >= typmod))
			return true;
	}
	return false;
}

/* A server refuses a value with a character that its encoding lacks. */
bool
lj_is_encodable(int encoding, Oid type, Datum value)
{
	int ours = GetDatabaseEncoding();
	Oid output;
	bool varlena;
	char *string;
	int length;
	Size room;
	Oid conversion;

	if (encoding == ours || encoding == PG_SQL_ASCII || lj_is_integer_type(type))
		return true;
	getTypeOutputInfo(type, &output, &varlena);
	string = OidOutputFunctionCall(output, value);
	length = (int) strlen(string);
	if (pg_is_ascii(string))
		return true;
	if (!PG_VALID_BE_ENCODING(encoding))
		return false;
	if (ours == PG_SQL_ASCII)
		return pg_verify_mbstr(encoding, string, length, true);

	room = (Size) length * MAX_CONVERSION_GROWTH + 1;
	conversion = FindDefaultConversionProc(ours, encoding);
	return OidIsValid(conversion) && AllocSizeIsValid(room) &&
		   pg_do_encoding_conversion_buf(conversion, ours, encoding,
										 (unsigned char *) string, length, palloc(room),
										 (int) room, true) == length;
}

static bool
has_name(Oid type, const char *name)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	bool same;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	same = namestrcmp(&((Form_pg_type) GETSTRUCT(tuple))->typname, name) == 0;
	ReleaseSysCache(tuple);
	return same;
}

/* Are two real values equal there whenever they are equal as we read them? */
static bool
is_comparable(const LjFeed *feed, Oid real, int32 real_typmod, const char *real_name)
{
	Oid type;
	int32 typmod;
	Oid collation;

	get_atttypetypmodcoll(feed->relid, feed->attnum, &type, &typmod, &collation);
	if (lj_is_integer_type(type))
		return lj_is_integer_type(real) || real == NUMERICOID;

	/* Only built-in types have the same OID on every server. */
	if (type >= FirstGenbkiObjectId)
		return has_name(type, real_name) && (typmod < 0 || typmod == real_typmod);

	/* Reading a value may round it, or cut spaces off, to fit the declared size. */
	if (is_string(type) && is_string(real))
		return typmod < 0 || (real_typmod >= 0 && real_typmod <= typmod);
	return type == real && (typmod < 0 || typmod == real_typmod || type == BPCHAROID);
}

/* This database's, as the catalog query describes a remote one's. */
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
apply_answer(LjColumnCheck *check, const Answer *answer)
{
	const LjFeed *feed = check->feed;

	check->comparable = answer->comparable && (!feed->computed || answer->computable) &&
						(!feed->by_locale || answer->same_locale);
	check->same_type = answer->computable;
	check->encoding = answer->encoding;

	/* An expression may have an index of its own. */
	check->reach = feed->computed ? LJ_REACH_UNKNOWN : answer->reach;
	check->unique = answer->unique && !feed->computed;
}

static bool
take_answer(void *checks, Datum *values, bool *nulls)
{
	LjColumnCheck *check = list_nth(checks, DatumGetInt32(values[RESULT_NUMBER]));
	Oid declared = get_atttype(check->feed->relid, check->feed->attnum);
	Oid real = DatumGetObjectId(values[RESULT_TYPE]);
	Answer answer = {.transaction = transaction,
					 .reach = DatumGetInt32(values[RESULT_REACH]),
					 .unique = DatumGetBool(values[RESULT_UNIQUE])};
	Answer *kept;

	answer.encoding = pg_char_to_encoding(TextDatumGetCString(values[RESULT_ENCODING]));
	answer.comparable =
		is_comparable(check->feed, real, DatumGetInt32(values[RESULT_TYPMOD]),
					  TextDatumGetCString(values[RESULT_TYPE_NAME]));
	answer.computable =
		lj_is_integer_type(declared)
			? real == declared
			: !type_is_collatable(declared) || answer.encoding == GetDatabaseEncoding();
	answer.same_locale =
		!nulls[RESULT_LOCALE] &&
		strcmp(TextDatumGetCString(values[RESULT_LOCALE]), describe_locale()) == 0;
	apply_answer(check, &answer);

	kept = find_answer(check->feed, HASH_ENTER);
	answer.column = kept->column;
	*kept = answer;
	return true;
}

/* The name that an option gives, or else the local one. */
static const char *
remote_name(List *options, const char *option, const char *local_name)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, option) == 0)
			return defGetString(lfirst(cell));
	return local_name;
}

static void
append_column(StringInfo list, int number, const LjFeed *feed)
{
	Oid relid = feed->relid;
	List *options = GetForeignTable(relid)->options;
	const char *table = quote_qualified_identifier(
		remote_name(options, "schema_name", get_namespace_name(get_rel_namespace(relid))),
		remote_name(options, "table_name", get_rel_name(relid)));
	const char *column =
		remote_name(GetForeignColumnOptions(relid, feed->attnum), "column_name",
					get_attname(relid, feed->attnum, false));

	appendStringInfo(list, "%s(%d, to_regclass(%s)::oid, %s::name)",
					 number > 0 ? ", " : "", number, quote_literal_cstr(table),
					 quote_literal_cstr(column));
}

/* Asks about columns that share a connection. */
static void
ask_server(List *checks, Snapshot snapshot)
{
	const LjFeed *first = ((LjColumnCheck *) linitial(checks))->feed;
	List *types = list_concat(list_make5_oid(INT4OID, TEXTOID, OIDOID, INT4OID, INT4OID),
							  list_make3_oid(TEXTOID, TEXTOID, BOOLOID));
	StringInfoData list;
	PlannedStmt *plan;
	ListCell *cell;

	initStringInfo(&list);
	foreach(cell, checks)
		append_column(&list, foreach_current_index(cell),
					  ((LjColumnCheck *) lfirst(cell))->feed);
	plan = lj_plan_remote_sql(first->relid, reading_user(first),
							  psprintf(CATALOG_QUERY, LJ_REACH_INDEX, LJ_REACH_UNKNOWN,
									   LJ_REACH_SCAN, LJ_REACH_UNKNOWN,
									   DEFAULT_COLLATION_OID, list.data),
							  types);
	lj_subquery_each(plan, QUERY_TEXT, snapshot, list_length(checks), take_answer,
					 checks);
}

/*
 * Answers a check from memory, if that will do.  If not, its answer is going to be fresh.
 */
static bool
recall(LjColumnCheck *check)
{
	Answer *answer = find_answer(check->feed, HASH_FIND);

	check->comparable = true;
	check->reach = LJ_REACH_UNKNOWN;
	check->unique = check->same_type = false;
	check->encoding = PG_SQL_ASCII;
	if (answer != NULL)
		apply_answer(check, answer);
	check->fresh = answer == NULL || answer->transaction == transaction ||
				   !check->comparable || check->must_be_fresh;
	return answer != NULL && (answer->transaction == transaction || !check->fresh);
}

static bool
share_connection(const LjFeed *a, const LjFeed *b)
{
	return reading_user(a) == reading_user(b) &&
		   GetForeignServerIdByRelId(a->relid) == GetForeignServerIdByRelId(b->relid);
}

/* Answers some LjColumnChecks, and returns how many remote queries that took. */
int
lj_check_remote_columns(List *checks, Snapshot snapshot)
{
	List *open = NIL;
	int queries = 0;
	ListCell *cell;

	foreach(cell, checks)
		if (!recall(lfirst(cell)))
			open = lappend(open, lfirst(cell));
	for (; open != NIL; queries++)
	{
		const LjFeed *first = ((LjColumnCheck *) linitial(open))->feed;
		List *together = list_make1(linitial(open));
		List *others = NIL;

		for_each_from(cell, open, 1)
			if (share_connection(first, ((LjColumnCheck *) lfirst(cell))->feed))
				together = lappend(together, lfirst(cell));
			else
				others = lappend(others, lfirst(cell));
		ask_server(together, snapshot);
		open = others;
	}
	return queries;
}

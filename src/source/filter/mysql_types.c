/*
 * mysql_types.c
 *		Tells whether MySQL compares a column as its declared type does.
 *
 * mysql_fdw reads any column as any type whose input takes the text.  So a VARCHAR with
 * '007' may be declared as an integer, or an ENUM, which MySQL compares with a number by
 * its position.  A filter on those would lose rows, and no error would show it.  Hence
 * the real types are asked for in each transaction.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "source/filter/mysql_text.h"

/* Text is taken for a uuid if it is as wide as one, and its letter case does not count.
 */
#define TYPES_QUERY                                                                      \
	"SELECT COLUMN_NAME, CONCAT(' ', DATA_TYPE, ' '), "                                  \
	"IF(CHARACTER_MAXIMUM_LENGTH = 36 AND RIGHT(COLLATION_NAME, 3) = '_ci', 'y', 'n') "  \
	"FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?"

/* A YEAR is none, since it takes a bound of 25 for 2025. */
#define INTEGERS " tinyint smallint mediumint int bigint decimal "
#define TIMES " date datetime timestamp "
#define BYTES " varbinary tinyblob blob mediumblob longblob "
#define TEXTS " char varchar tinytext text mediumtext longtext enum set uuid "

typedef struct RealColumn
{
	char *name;
	char *type; /* between spaces */
	bool spells_uuid;
} RealColumn;

typedef struct RealTable
{
	List *identity; /* its server, user, database and name */
	List *columns;
} RealTable;

static List *known_tables; /* in this transaction */

static void
forget_tables(void *unused)
{
	known_tables = NIL;
}

static bool
keep_column(void *table, Datum *values, bool *nulls)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	RealColumn *column = palloc(sizeof(RealColumn));

	if (!nulls[0] && !nulls[1])
	{
		*column =
			(RealColumn){TextDatumGetCString(values[0]), TextDatumGetCString(values[1]),
						 *TextDatumGetCString(values[2]) == 'y'};
		((RealTable *) table)->columns = lappend(((RealTable *) table)->columns, column);
	}
	MemoryContextSwitchTo(old);
	return true;
}

static Const *
make_name(const char *name)
{
	return makeConst(TEXTOID, -1, InvalidOid, -1, CStringGetTextDatum(name), false,
					 false);
}

static void
remember_table(RealTable table)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	MemoryContextCallback *callback = palloc0(sizeof(MemoryContextCallback));

	callback->func = forget_tables;
	MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	table.identity = copyObject(table.identity);
	known_tables =
		lappend(known_tables, memcpy(palloc(sizeof(table)), &table, sizeof(table)));
	MemoryContextSwitchTo(old);
}

static List *
real_columns(LjSource *source, const LjBaseColumn *base, Snapshot snapshot)
{
	Oid relid = base->relid;
	Const *field = makeNullConst(TEXTOID, -1, InvalidOid);
	LjRemoteQuery query = {TYPES_QUERY, list_make3(field, field, field),
						   list_make2(make_name(lj_remote_schema_name(relid)),
									  make_name(lj_remote_table_name(relid)))};
	RealTable table = {
		list_make2(list_make2_oid(GetForeignServerIdByRelId(relid),
								  OidIsValid(base->user) ? base->user : GetUserId()),
				   query.params)};

	foreach_ptr(const RealTable, known, known_tables)
		if (equal(known->identity, table.identity))
			return known->columns;
	lj_plan_run_each(lj_remote->plan_query(relid, base->user, query),
					 "lookupjoin: the types of a MySQL table", snapshot, 0, keep_column,
					 &table);
	source->traffic.requests++;
	remember_table(table);
	return table.columns;
}

/* A BINARY(n) is padded with zero bytes, at which the wrapper cuts a text off. */
static const char *
types_like(Oid declared)
{
	switch (declared)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return INTEGERS;
		case NUMERICOID:
			return INTEGERS "double ";
		case DATEOID:
		case TIMESTAMPOID:
			return TIMES;
		case BYTEAOID:
			return BYTES "binary ";
		case UUIDOID:
			return " uuid ";
		default:
			return TEXTS BYTES;
	}
}

/* Does a filter on this column keep every row there that it would here? */
bool
lj_mysql_compares_alike(LjSource *source, const LjBaseColumn *base, Snapshot snapshot)
{
	Oid declared = getBaseType(get_atttype(base->relid, base->attnum));
	const char *name = get_attname(base->relid, base->attnum, false);

	foreach_ptr(const RealColumn, column, real_columns(source, base, snapshot))
		if (pg_strcasecmp(column->name, name) == 0)
			return strstr(types_like(declared), column->type) != NULL ||
				   (declared == UUIDOID && column->spells_uuid);
	return false;
}

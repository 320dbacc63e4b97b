/*
 * wrapper.c
 *		What each foreign-data wrapper can be asked.
 *
 * A wrapper turns our filter into its own query language, and not all of them do that
 * faithfully for every type.  A surplus row is harmless, since keys are checked again
 * here; a lost one is not.  So a column is left out of the filter unless its type is
 * known to survive the trip.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "common/string.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "engine/settings.h"
#include "engine/wrapper.h"

#define KB ((Size) 1024)

/* Where postgres_fdw keeps the fetch size in a ForeignScan's fdw_private. */
#define FETCH_SIZE_ITEM 2

static const Oid text_types[] = {TEXTOID, VARCHAROID, InvalidOid};
static const Oid ogr_types[] = {TEXTOID, VARCHAROID, DATEOID, InvalidOid};
static const Oid mysql_types[] = {TEXTOID,	  VARCHAROID, DATEOID,
								  NUMERICOID, UUIDOID,	  InvalidOid};

static const LjWrapper wrappers[] = {
	{"(local)", LJ_FORM_ARRAY, LJ_FORM_ARRAY, NULL, LJ_MAX_BATCH_SIZE, 16384 * KB},
	{"(unknown)", LJ_FORM_ORS, LJ_FORM_ORS, text_types, 200, 32 * KB},
	{"postgres_fdw_handler", LJ_FORM_ARRAY, LJ_FORM_ARRAY, NULL, LJ_MAX_BATCH_SIZE,
	 16384 * KB},
	{"file_fdw_handler", LJ_FORM_NONE, LJ_FORM_NONE, NULL, 0, 0},

	/* It does not escape the quotes in an array of text. */
	{"mysql_fdw_handler", LJ_FORM_ARRAY, LJ_FORM_ORS, mysql_types, 10000, 512 * KB},

	/* It rounds numerics; SQLite takes 1000 ORs. */
	{"ogr_fdw_handler", LJ_FORM_ORS, LJ_FORM_ORS, ogr_types, 500, 64 * KB},

	/* Oracle takes 1000 items in a list. */
	{"oracle_fdw_handler", LJ_FORM_ARRAY, LJ_FORM_ARRAY, text_types, 1000, 32 * KB},

	/* It writes a backslash in PostgreSQL's syntax, and no string as Unicode. */
	{"tds_fdw_handler", LJ_FORM_ORS, LJ_FORM_ORS, text_types, 500, 32 * KB,
	 .unsafe_bytes = "\\", .ascii_only = true},

	/* In a pipeline, MongoDB reads "$name" as a field. */
	{"mongo_fdw_handler", LJ_FORM_ORS, LJ_FORM_ORS, text_types, 500, 64 * KB,
	 .unsafe_bytes = "$"},
};

const LjWrapper *const lj_local_table = &wrappers[0];
const LjWrapper *const lj_unknown_wrapper = &wrappers[1];
const LjWrapper *const lj_postgres_fdw = &wrappers[2];

/* Goes by the handler's C name, which no ALTER ... RENAME changes. */
const LjWrapper *
lj_wrapper_of(Oid relid)
{
	const LjWrapper *wrapper = lj_unknown_wrapper;
	ForeignServer *server;
	HeapTuple tuple;
	bool isnull;
	char *name;

	if (get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE)
		return lj_local_table;

	server = GetForeignServer(GetForeignTable(relid)->serverid);
	tuple = SearchSysCache1(
		PROCOID, ObjectIdGetDatum(GetForeignDataWrapper(server->fdwid)->fdwhandler));
	if (!HeapTupleIsValid(tuple))
		return wrapper;
	name = TextDatumGetCString(
		SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &isnull));
	ReleaseSysCache(tuple);

	for (int i = 0; i < lengthof(wrappers); i++)
		if (strcmp(name, wrappers[i].handler) == 0)
			wrapper = &wrappers[i];
	return wrapper;
}

/* An option of a foreign table or else of its server, or NULL. */
static DefElem *
find_option(Oid relid, const char *name)
{
	ForeignTable *table = GetForeignTable(relid);
	ListCell *cell;

	foreach(cell, list_concat(table->options, GetForeignServer(table->serverid)->options))
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

/*
 * Would postgres_fdw send a comparison of this column, and does it mean the same there?
 */
static bool
postgres_fdw_sends(Oid relid, Oid column_type, Oid op)
{
	Oid left;
	Oid right;

	/* The reg* types are compared as OIDs, which differ between servers. */
	op_input_types(op, &left, &right);
	if (left == OIDOID && column_type != OIDOID)
		return false;
	return (column_type < FirstGenbkiObjectId && op < FirstGenbkiObjectId) ||
		   find_option(relid, "extensions") != NULL;
}

/* The best form in which a relation can be asked for "column op value". */
LjForm
lj_wrapper_form(const LjWrapper *wrapper, Oid relid, Expr *column, Oid op, Oid collation)
{
	Oid left;
	Oid right;
	Oid type;

	if (wrapper == lj_local_table)
		return LJ_FORM_ARRAY;

	while (IsA(column, RelabelType))
		column = ((RelabelType *) column)->arg;
	type = exprType((Node *) column);

	/* The remote side would compare more strictly than we do, and lose rows. */
	if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
		return LJ_FORM_NONE;
	if (!IsA(column, Var) || ((Var *) column)->varattno <= 0)
		return LJ_FORM_NONE;
	if (wrapper == lj_postgres_fdw)
		return postgres_fdw_sends(relid, type, op) ? LJ_FORM_ARRAY : LJ_FORM_NONE;

	op_input_types(op, &left, &right);
	if (type == INT2OID || type == INT4OID || type == INT8OID)
		return wrapper->integer_form;
	for (const Oid *known = wrapper->types; known && OidIsValid(*known); known++)
		if (type == *known && left == right)
			return wrapper->other_form;
	return LJ_FORM_NONE;
}

/* Does this value, of a type that the wrapper can be asked for, survive the trip? */
bool
lj_wrapper_sends_value(const LjWrapper *wrapper, Oid type, Datum value)
{
	char *string;
	bool safe;

	if (wrapper->types == NULL)
		return true;

	/* Other wrappers write a date in our DateStyle, and other servers read only ISO. */
	if (type == DATEOID)
		return DateStyle == USE_ISO_DATES;
	if (wrapper->unsafe_bytes == NULL || (type != TEXTOID && type != VARCHAROID))
		return true;

	string = TextDatumGetCString(value);
	safe = strpbrk(string, wrapper->unsafe_bytes) == NULL &&
		   (!wrapper->ascii_only || pg_is_ascii(string));
	pfree(string);
	return safe;
}

/* Is this a postgres_fdw table that may be asked at the same time as others? */
bool
lj_wrapper_is_async(Oid relid)
{
	DefElem *option;

	if (lj_wrapper_of(relid) != lj_postgres_fdw)
		return false;
	option = find_option(relid, "async_capable");
	return option != NULL && defGetBoolean(option);
}

/*
 * The node of a plan that says how many rows postgres_fdw fetches in a round trip, if
 * that is ours to change: NULL for other wrappers, and where the user has chosen.
 */
Integer *
lj_wrapper_fetch_size(ForeignScan *scan, List *rtable)
{
	List *items = scan->fdw_private;
	Oid relid;

	if (scan->scan.scanrelid == 0)
		return NULL;
	relid = rt_fetch(scan->scan.scanrelid, rtable)->relid;
	if (lj_wrapper_of(relid) != lj_postgres_fdw || find_option(relid, "fetch_size"))
		return NULL;
	if (list_length(items) != FETCH_SIZE_ITEM + 1 || !IsA(linitial(items), String) ||
		!IsA(llast(items), Integer))
		return NULL;
	return llast(items);
}

/* How postgres_fdw's notes on a relation begin.  Its header is not installed. */
typedef struct RemoteRelation
{
	bool can_be_sent;
	List *remote_filters;
	List *local_filters;
} RemoteRelation;

/* Would postgres_fdw send a join, and keep some of its conditions to check here? */
bool
lj_wrapper_filters_here(const void *fdw_private)
{
	const RemoteRelation *relation = fdw_private;

	return relation->can_be_sent && relation->local_filters != NIL;
}

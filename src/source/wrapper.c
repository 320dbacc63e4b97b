/*
 * wrapper.c
 *		What each foreign-data wrapper can be asked.
 *
 * A wrapper turns our filter into its own query language, and not all of them do that
 * faithfully for every type and value.  A surplus row is harmless, since keys are checked
 * again here; a lost one is not.  So a key stays out of the filter unless it is known to
 * survive the trip.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_foreign_data_wrapper.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "common/string.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "settings.h"
#include "shorthand.h"
#include "source/wrapper.h"

#define KB ((Size) 1024)

/* Inside quotes, these mean nothing in any query language. */
#define PLAIN_CHARACTERS                                                                 \
	"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz -_.:@"

static const Oid text_types[] = {TEXTOID, VARCHAROID, InvalidOid};
static const Oid ogr_types[] = {TEXTOID, VARCHAROID, DATEOID, InvalidOid};
static const Oid mysql_types[] = {TEXTOID,	  VARCHAROID, DATEOID,	TIMESTAMPOID,
								  NUMERICOID, UUIDOID,	  BYTEAOID, InvalidOid};
static const Oid oracle_types[] = {TEXTOID, VARCHAROID,	  BPCHAROID, NUMERICOID,
								   DATEOID, TIMESTAMPOID, InvalidOid};
static const Oid tds_types[] = {TEXTOID, VARCHAROID, UUIDOID, InvalidOid};
static const Oid mongo_types[] = {TEXTOID, VARCHAROID, NAMEOID, InvalidOid};

static const LjWrapper wrappers[] = {
	{"(local)", LJ_FORM_ARRAY, LJ_FORM_ARRAY, NULL, LJ_MAX_BATCH_SIZE, 16384 * KB,
	 .takes_params = true, .takes_offset = true, .takes_exprs = true, .isolated = true},
	{"(unknown)", LJ_FORM_ORS, LJ_FORM_ORS, text_types, 200, 32 * KB, .untried = true},
	{"postgres_fdw_handler", LJ_FORM_ARRAY, LJ_FORM_ARRAY, NULL, LJ_MAX_BATCH_SIZE,
	 16384 * KB, .takes_params = true, .takes_offset = true, .takes_exprs = true,
	 .isolated = true, .open_plans = true, .joins_unsoundly = LJ_SENDS_UNSOUND_JOINS,
	 .async_option = "async_capable", .estimate_option = "use_remote_estimate"},
	{"file_fdw_handler", LJ_FORM_NONE, LJ_FORM_NONE, text_types},

	/* A named lookup, in the query of another. */
	{"lj_handler", LJ_FORM_SINGLE, LJ_FORM_SINGLE, text_types, 200, 32 * KB,
	 .takes_params = true, .writes_here = true},

	/* For a join of its tables.  The text keys of one alone go by mysql_text.c. */
	{"mysql_fdw_handler", LJ_FORM_ARRAY, LJ_FORM_ORS, mysql_types, 10000, 512 * KB,
	 .ascii_only = true, .is_mysql = true, .takes_offset = true},

	/* It rounds numerics; SQLite takes 1000 ORs. */
	{"ogr_fdw_handler", LJ_FORM_ORS, LJ_FORM_ORS, ogr_types, 500, 64 * KB,
	 .encoding_option = "character_encoding"},

	/* It doubles a backslash, which to SQLite is two. */
	{"sqlite_fdw_handler", LJ_FORM_ORS, LJ_FORM_ORS, text_types, 500, 64 * KB,
	 .unsafe_bytes = "\\", .takes_offset = true},

	/* Oracle takes 1000 items in a list.  No string is written as national characters. */
	{"oracle_fdw_handler", LJ_FORM_ARRAY, LJ_FORM_ARRAY, oracle_types, 1000, 32 * KB,
	 .never_empty = true, .finite_only = true, .encoding_option = "nchar"},

	/* It writes a backslash in PostgreSQL's syntax, and no string as Unicode. */
	{"tds_fdw_handler", LJ_FORM_ORS, LJ_FORM_ORS, tds_types, 500, 32 * KB,
	 .unsafe_bytes = "\\", .ascii_only = true, .estimate_option = "use_remote_estimate",
	 .estimates_by_default = true},

	/* It reads 1.5 as the integer 1.  In a pipeline, MongoDB reads "$name" as a field. */
	{"mongo_fdw_handler", LJ_FORM_NONE, LJ_FORM_ORS, mongo_types, 500, 64 * KB,
	 .unsafe_bytes = "$", .names_are_ids = true},
};

const LjWrapper *const lj_local_table = &wrappers[0];
static const LjWrapper *const unknown_wrapper = &wrappers[1];

/* Goes by the handler's C name, which no ALTER ... RENAME changes. */
static const LjWrapper *
wrapper_of_handler(Oid handler)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(handler));
	bool isnull;
	char *name;

	if (!HeapTupleIsValid(tuple))
		return unknown_wrapper;
	name = TextDatumGetCString(
		SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &isnull));
	ReleaseSysCache(tuple);

	for (int i = 0; i < lengthof(wrappers); i++)
		if (strcmp(name, wrappers[i].handler) == 0)
			return &wrappers[i];
	return unknown_wrapper;
}

const LjWrapper *
lj_wrapper_of(Oid relid)
{
	Oid fdw;

	if (get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE)
		return lj_local_table;
	fdw = GetSysCacheOid1(FOREIGNSERVEROID, Anum_pg_foreign_server_srvfdw,
						  ObjectIdGetDatum(GetForeignServerIdByRelId(relid)));
	return wrapper_of_handler(GetSysCacheOid1(FOREIGNDATAWRAPPEROID,
											  Anum_pg_foreign_data_wrapper_fdwhandler,
											  ObjectIdGetDatum(fdw)));
}

/* An option of a foreign table or else of its server, or NULL. */
DefElem *
lj_table_option(Oid relid, const char *name)
{
	ForeignTable *table = GetForeignTable(relid);

	foreach_ptr(DefElem, option,
				list_concat(table->options, GetForeignServer(table->serverid)->options))
		if (strcmp(option->defname, name) == 0)
			return option;
	return NULL;
}

/* For postgres_fdw and mysql_fdw. */
const char *
lj_remote_schema_name(Oid relid)
{
	DefElem *option =
		lj_table_option(relid, lj_wrapper_of(relid)->is_mysql ? "dbname" : "schema_name");

	return option != NULL ? defGetString(option)
						  : get_namespace_name(get_rel_namespace(relid));
}

const char *
lj_remote_table_name(Oid relid)
{
	DefElem *option = lj_table_option(relid, "table_name");

	return option != NULL ? defGetString(option) : get_rel_name(relid);
}

static bool
is_on(Oid relid, const char *name, bool by_default)
{
	DefElem *option = lj_table_option(relid, name);
	bool value;

	return option != NULL && parse_bool(defGetString(option), &value) ? value
																	  : by_default;
}

/* Does the planner's estimate of a foreign table come from its server? */
bool
lj_wrapper_estimates(const LjWrapper *wrapper, Oid relid)
{
	return wrapper->estimate_option != NULL &&
		   is_on(relid, wrapper->estimate_option, wrapper->estimates_by_default);
}

/* May this table be asked at the same time as others? */
bool
lj_wrapper_is_async(const LjWrapper *wrapper, Oid relid)
{
	return wrapper->async_option != NULL &&
		   is_on(relid, wrapper->async_option, lj_direct_remote_read);
}

/*
 * The foreign server whose writes in this transaction a later request to this one would
 * see.  InvalidOid stands for all.
 */
Oid
lj_wrapper_exposure(const LjWrapper *wrapper, Oid server)
{
	return wrapper->isolated ? server : InvalidOid;
}

/* The reg* types are compared as OIDs, which differ between servers. */
static bool
names_objects(Oid type)
{
	if (type_is_array(type))
		type = get_element_type(type);
	return type != OIDOID && type != INT4OID && IsBinaryCoercible(type, OIDOID);
}

/* Would postgres_fdw send a comparison of this column, with the same meaning there? */
static bool
postgres_fdw_sends(Oid relid, Oid column_type, Oid op)
{
	return !names_objects(column_type) &&
		   ((column_type < FirstGenbkiObjectId && op < FirstGenbkiObjectId) ||
			lj_table_option(relid, "extensions") != NULL);
}

static bool
takes_type(const LjWrapper *wrapper, Oid type)
{
	for (const Oid *known = wrapper->types; OidIsValid(*known); known++)
		if (type == *known)
			return true;
	return false;
}

/* The best form in which to ask a foreign column of a type for "column op value". */
LjForm
lj_wrapper_form(const LjWrapper *wrapper, Oid relid, Oid type, Oid op, Oid collation)
{
	Oid left;
	Oid right;

	/* The remote side would compare more strictly than we do, and lose rows. */
	if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
		return LJ_FORM_NONE;
	if (wrapper->takes_exprs)
		return postgres_fdw_sends(relid, getBaseType(type), op) ? LJ_FORM_ARRAY
																: LJ_FORM_NONE;

	/* No cast gets through to other servers, and one may change what is equal. */
	op_input_types(op, &left, &right);
	if (left != (type == VARCHAROID ? TEXTOID : type))
		return LJ_FORM_NONE;
	if (lj_is_integer_type(type))
		return wrapper->integer_form;
	if (left != right || !takes_type(wrapper, type))
		return LJ_FORM_NONE;

	/* A number or a time may go as a span, which an array cannot hold. */
	return OidIsValid(collation) ? wrapper->other_form
								 : Min(wrapper->other_form, LJ_FORM_ORS);
}

/* Does the sql_mode that mysql_fdw sets give this literal another value? */
bool
lj_mysql_misreads(Oid relid, const char *string)
{
	DefElem *option = *string == '\0' || strchr(string, '\\')
						  ? lj_table_option(relid, "sql_mode")
						  : NULL;
	char *modes;

	if (option == NULL)
		return false;
	modes = psprintf("%s,", defGetString(option));
	modes = asc_toupper(modes, strlen(modes));
	return strstr(modes, "ALL,") || strstr(modes, "ALL ") ||
		   strstr(modes,
				  *string == '\0' ? "EMPTY_STRING_IS_NULL" : "NO_BACKSLASH_ESCAPES");
}

/* Might a question mark stand for a character that the connection cannot carry? */
bool
lj_mysql_may_garble(Oid relid, const char *string)
{
	DefElem *option;

	return strchr(string, '?') &&
		   ((option = lj_table_option(relid, "character_set")) == NULL ||
			pg_strcasecmp(defGetString(option), "utf8mb4") != 0);
}

/* Is it a number of up to 38 digits, or a time in the years 1 to 9999? */
bool
lj_is_ordinary_value(Oid type, Datum value)
{
	const char *string = lj_print_value(type, value);

	return string[strspn(string, "0123456789-.: ")] == '\0' &&
		   (type == NUMERICOID ? strlen(string) <= 38 : string[4] == '-');
}

static bool
sends_string(const LjWrapper *wrapper, Oid relid, const char *string)
{
	if (wrapper->untried)
		return string[strspn(string, PLAIN_CHARACTERS)] == '\0';
	if (wrapper->unsafe_bytes && strpbrk(string, wrapper->unsafe_bytes))
		return false;
	if (wrapper->is_mysql &&
		(lj_mysql_misreads(relid, string) || lj_mysql_may_garble(relid, string)))
		return false;
	if (pg_is_ascii(string))
		return true;
	if (wrapper->encoding_option)
		return GetDatabaseEncoding() == PG_UTF8 &&
			   lj_table_option(relid, wrapper->encoding_option) == NULL;
	return !wrapper->ascii_only;
}

/* Does this value survive the trip to a table's server, as a constant in a filter? */
bool
lj_wrapper_sends_value(const LjWrapper *wrapper, Oid relid, Oid type, Datum value)
{
	if (wrapper->takes_params || wrapper->max_keys == 0)
		return true;
	type = getBaseType(type);
	if (lj_is_integer_type(type))
		return wrapper->integer_form != LJ_FORM_NONE;
	if (!takes_type(wrapper, type))
		return false;

	/* They write a date in our DateStyle, and other servers read only ISO. */
	if ((type == DATEOID || type == TIMESTAMPOID) && DateStyle != USE_ISO_DATES)
		return false;
	/* They take the digits of a bytea from its text. */
	if (type == BYTEAOID)
		return bytea_output == BYTEA_OUTPUT_HEX;
	if (wrapper->finite_only && !type_is_collatable(type))
		return lj_is_ordinary_value(type, value);
	return sends_string(wrapper, relid, lj_print_value(type, value));
}

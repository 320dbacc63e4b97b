/*
 * connector.c
 *		What the connectors share: their foreign servers, their keys and their rows.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_type.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "common/int.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "connector.h"

#define DEFAULT_TIMEOUT 30000

/* Beyond this many, the oldest is closed: a server's options may change many times. */
#define MAX_KEPT 16

typedef struct Kept
{
	List *options;
	void *state;
	MemoryContextCallback closer;
} Kept;

PG_MODULE_MAGIC;

static List *kept_states = NIL;

static void
check_name(const char *name, const char *const *names)
{
	StringInfo valid = makeStringInfo();

	for (int i = 0; names[i] != NULL; i++)
	{
		if (strcmp(names[i], name) == 0)
			return;
		appendStringInfo(valid, "%s%s", i > 0 ? ", " : "", names[i]);
	}
	ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			errmsg("invalid option \"%s\"", name),
			valid->len > 0 ? errhint("Valid options here are: %s.", valid->data) : 0);
}

/*
 * For a wrapper's validator.  "names" are a server's options, of which the first is
 * required, and "login" a user mapping's.  Returns the options that were given.
 */
List *
lj_validate_options(FunctionCallInfo fcinfo, const char *const *names,
					const char *const *login)
{
	const char *const none[] = {NULL};
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	Oid catalog = PG_GETARG_OID(1);
	ListCell *cell;

	foreach(cell, options)
		check_name(lfirst_node(DefElem, cell)->defname,
				   catalog == ForeignServerRelationId ? names
				   : catalog == UserMappingRelationId ? login
													  : none);
	if (catalog == ForeignServerRelationId && lj_find_option(options, names[0]) == NULL)
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("the server needs the option \"%s\"", names[0]));
	lj_integer_option(options, "timeout", GUC_UNIT_MS, 0);
	return options;
}

/* NULL if it is not given. */
const char *
lj_find_option(const List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return defGetString(lfirst(cell));
	return NULL;
}

/* NULL if it is not given. */
const char *
lj_utf8_option(const LjServer *server, const char *name)
{
	const char *value = lj_find_option(server->options, name);

	return value != NULL ? lj_to_utf8(value) : NULL;
}

/* For a validator that has found an option which reaches into this machine. */
void
lj_require_superuser(const char *option)
{
	if (!superuser())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("only a superuser may give option \"%s\" this value", option),
			errdetail(
				"It uses the files or credentials of the account that runs PostgreSQL."));
}

int
lj_integer_option(const List *options, const char *name, int unit, int fallback)
{
	const char *value = lj_find_option(options, name);
	const char *hint = NULL;
	int number = fallback;

	if (value != NULL && (!parse_int(value, &number, unit, &hint) || number <= 0))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for option \"%s\": \"%s\"", name, value),
				errhint("%s", hint != NULL ? hint : "Give a positive number."));
	return number;
}

LjServer
lj_open_server(const char *name, const char *wrapper)
{
	ForeignServer *server = GetForeignServerByName(name, false);
	List *options = server->options;

	if (strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, wrapper) != 0)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("server \"%s\" does not belong to the wrapper \"%s\"", name, wrapper));
	if (!DatumGetBool(DirectFunctionCall2(has_server_privilege_id,
										  ObjectIdGetDatum(server->serverid),
										  CStringGetTextDatum("USAGE"))))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_SERVER, name);
	options =
		list_concat(options, GetUserMapping(GetUserId(), server->serverid)->options);
	return (LjServer){
		name, options,
		lj_integer_option(options, "timeout", GUC_UNIT_MS, DEFAULT_TIMEOUT)};
}

/* Closes what lj_keep() has returned. */
void
lj_drop_kept(void *state)
{
	ListCell *cell;

	foreach(cell, kept_states)
		if (((Kept *) lfirst(cell))->state == state)
			kept_states = foreach_delete_current(kept_states, cell);
	MemoryContextDelete(GetMemoryChunkContext(state));
}

/*
 * What the session keeps for a server and a login, such as connections.  It starts as
 * zeros, and is good until the next call.  Two logins never share one.
 */
void *
lj_keep(const LjServer *server, Size size, MemoryContextCallbackFunction close)
{
	MemoryContext old;
	Kept *kept;
	ListCell *cell;

	foreach(cell, kept_states)
		if (equal(((Kept *) lfirst(cell))->options, server->options))
			return ((Kept *) lfirst(cell))->state;
	if (list_length(kept_states) == MAX_KEPT)
		lj_drop_kept(((Kept *) linitial(kept_states))->state);
	old = MemoryContextSwitchTo(AllocSetContextCreate(
		TopMemoryContext, "lookupjoin connections", ALLOCSET_SMALL_SIZES));
	kept = palloc(sizeof(Kept));
	*kept = (Kept){copyObject(server->options), palloc0(size)};
	kept->closer = (MemoryContextCallback){close, kept->state};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &kept->closer);
	MemoryContextSwitchTo(TopMemoryContext);
	kept_states = lappend(kept_states, kept);
	MemoryContextSwitchTo(old);
	return kept->state;
}

LjKeyArray
lj_key_array(FunctionCallInfo fcinfo, int argument)
{
	Oid given = get_fn_expr_argtype(fcinfo->flinfo, argument);
	Oid element = get_base_element_type(given);
	LjKeyArray keys;
	int16 length;
	bool by_value;
	char align;

	if (!OidIsValid(element))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("keys must be given as an array, not as type %s",
					   format_type_be(given)),
				errhint("In a lookup, set the option \"batched\"."));
	keys.type = getBaseType(element);
	get_typlenbyvalalign(element, &length, &by_value, &align);
	deconstruct_array(PG_GETARG_ARRAYTYPE_P(argument), element, length, by_value, align,
					  &keys.values, &keys.nulls, &keys.count);
	return keys;
}

void
lj_refuse_type(const char *role, Oid type)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a %s of type %s is not supported", role, format_type_be(type)),
			errhint("Declare it as text, and cast it in the query."));
}

char *
lj_to_utf8(const char *string)
{
	return pg_server_to_any(string, (int) strlen(string), PG_UTF8);
}

char *
lj_from_utf8(const char *bytes, int length)
{
	char *converted = pg_any_to_server(bytes, length, PG_UTF8);

	return converted != bytes ? converted : pnstrdup(bytes, length);
}

/* The start of another program's text, fit for a message in any encoding. */
char *
lj_printable(const char *bytes, int most)
{
	char *text = pnstrdup(bytes, most);

	for (char *c = text; *c != '\0'; c++)
		if (IS_HIGHBIT_SET(*c) || *c < ' ')
			*c = IS_HIGHBIT_SET(*c) ? '?' : ' ';
	return text;
}

char *
lj_hex(const char *prefix, const void *bytes, int length)
{
	char *digits = palloc0(2 * (Size) length + 1);

	hex_encode(bytes, length, digits);
	return psprintf("%s%s", prefix, digits);
}

/* A count from 1970 in UTC, as a value of a date or time type.  Nothing is rounded. */
char *
lj_time_text(int64 milliseconds, Oid type)
{
	int64 epochs = (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY;
	int utc = 0;
	int64 time;

	if (pg_mul_s64_overflow(milliseconds, 1000, &time) ||
		pg_sub_s64_overflow(time, epochs, &time) || !IS_VALID_TIMESTAMP(time))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	if (type == DATEOID && time % USECS_PER_DAY != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				errmsg("a time of day does not fit a column of type date"),
				errhint("Declare it as timestamptz, and cast it in the query."));
	return JsonEncodeDateTime(NULL, TimestampTzGetDatum(time), TIMESTAMPTZOID, &utc);
}

LjResult
lj_result_begin(FunctionCallInfo fcinfo)
{
	LjResult result = {(ReturnSetInfo *) fcinfo->resultinfo};
	TupleDesc columns;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	columns = result.set->setDesc;
	result.inputs = TupleDescGetAttInMetadata(CreateTupleDescCopy(columns));
	result.ncolumns = columns->natts;
	result.types = palloc(columns->natts * sizeof(Oid));
	result.texts = palloc0(columns->natts * sizeof(char *));
	result.row_context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin connector row", ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < columns->natts; i++)
		result.types[i] = getBaseType(TupleDescAttr(columns, i)->atttypid);
	return result;
}

const char *
lj_column_name(const LjResult *result, int column)
{
	return NameStr(TupleDescAttr(result->set->setDesc, column)->attname);
}

/* Adds the row whose values are in texts. */
void
lj_result_add(LjResult *result)
{
	CHECK_FOR_INTERRUPTS();
	tuplestore_puttuple(result->set->setResult,
						BuildTupleFromCStrings(result->inputs, result->texts));
}

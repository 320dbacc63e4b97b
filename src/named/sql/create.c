/*
 * create.c
 *		lookupjoin.create_lookup(): works out a named lookup's options and columns.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "named/catalog/options.h"
#include "named/catalog/rights.h"
#include "named/catalog/source_query.h"
#include "named/rows/registry.h"
#include "named/rows/source_checks.h"
#include "named/sql/ddl.h"
#include "named/write/write.h"
#include "shorthand.h"

/* The arguments are the name and the options.  These two keep their places among them. */
#define COLUMNS_ARGUMENT (1 + LJ_OPTION_RANGE_END)
#define REPLACE_ARGUMENT (2 + LJ_OPTION_RANGE_END)
#define OPTION_ARGUMENT(id) ((id) + ((id) < LJ_OPTION_RANGE_END ? 1 : 3))

/* What the source offers. */
typedef struct SourceColumns
{
	Query *query;
	Oid *parameter_types;
	int nparameters;
} SourceColumns;

static char *
qualified_name(Oid relid)
{
	if (get_rel_name(relid) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	return quote_qualified_identifier(
		get_namespace_name_or_temp(get_rel_namespace(relid)), get_rel_name(relid));
}

/* With "$user" resolved, so that a new owner does not change its meaning. */
static char *
current_search_path(void)
{
	StringInfo path = makeStringInfo();

	foreach_oid(schema_oid, fetch_search_path(false))
		appendStringInfo(path, "%s%s", path->len > 0 ? ", " : "",
						 quote_identifier(get_namespace_name_or_temp(schema_oid)));
	return path->data;
}

/* Whatever its type, which depends on the call and on the extension's version. */
static char *
argument_text(FunctionCallInfo fcinfo, int argument)
{
	Oid type = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, argument));

	if (type == BOOLOID)
		return PG_GETARG_BOOL(argument) ? "true" : "false";
	return lj_print_value(type == REGCLASSOID ? OIDOID : type, PG_GETARG_DATUM(argument));
}

static char *
option_argument(FunctionCallInfo fcinfo, LjOptionId id)
{
	char *value;

	if (OPTION_ARGUMENT((int) id) >= PG_NARGS() || PG_ARGISNULL(OPTION_ARGUMENT(id)))
		return id == LJ_OPTION_SEARCH_PATH ? current_search_path() : NULL;
	value = argument_text(fcinfo, OPTION_ARGUMENT(id));
	if (id == LJ_OPTION_SOURCE)
		return qualified_name(lj_find_source(value));
	if (id == LJ_OPTION_TTL)
		return lj_spell_ttl(value);
	return value;
}

static List *
option_arguments(FunctionCallInfo fcinfo)
{
	List *defelems = NIL;

	for (int id = 0; id < LJ_OPTION_COUNT; id++)
	{
		char *value = option_argument(fcinfo, id);

		if (value != NULL)
			defelems = lappend(defelems, makeDefElem(pstrdup(lj_option_names[id]),
													 (Node *) makeString(value), -1));
	}
	return defelems;
}

static int
name_position(List *names, const char *name)
{
	for (int i = 0; i < list_length(names); i++)
	{
		if (strcmp(list_nth(names, i), name) == 0)
			return i;
	}
	return -1;
}

/* The chosen columns, or all; led by those that an option names and they omit. */
static List *
column_names(const LjOptions *options, List *chosen, Query *query)
{
	List *named = list_concat_copy(options->key, options->range);
	List *omitted = NIL;
	ListCell *cell;

	named = list_concat(named, options->current_flag);
	named = list_concat(named, options->overwrite);
	named = list_concat(named, options->changed_at);
	named = list_concat(named, options->confirmed_at);
	named = list_concat(named, options->inferred_flag);
	named = list_concat(named, options->surrogate);
	named = list_concat(named, options->audit);
	if (chosen == NIL)
	{
		foreach_ptr(TargetEntry, entry, query->targetList)
			if (!entry->resjunk)
				chosen = lappend(chosen, entry->resname);
	}
	foreach(cell, named)
	{
		if (name_position(chosen, lfirst(cell)) < 0 &&
			name_position(omitted, lfirst(cell)) < 0)
			omitted = lappend(omitted, lfirst(cell));
	}
	return list_concat(omitted, chosen);
}

/* A key that a query takes as a parameter but does not return has that one's type. */
static ColumnDef *
define_column(const LjOptions *options, SourceColumns *source, const char *name,
			  const char *lookup)
{
	int key = name_position(options->key, name);
	Node *value;

	if (key >= 0 && key < source->nparameters && !options->batched &&
		OidIsValid(source->parameter_types[key]) &&
		lj_find_source_column(source->query, name) == NULL)
		return makeColumnDef(name, source->parameter_types[key], -1, InvalidOid);

	value = (Node *) lj_require_source_column(source->query, name, lookup)->expr;
	return makeColumnDef(name, exprType(value), exprTypmod(value), exprCollation(value));
}

static void
define_columns(LjDeclaration *declaration, const LjOptions *options, List *chosen,
			   const char *lookup)
{
	SourceColumns source = {0};
	int guc_level = lj_set_search_path(options->search_path);
	ListCell *cell;

	source.query =
		lj_analyze_source(options, &source.parameter_types, &source.nparameters);
	AtEOXact_GUC(false, guc_level);

	foreach(cell, column_names(options, chosen, source.query))
		declaration->columns = lappend(
			declaration->columns, define_column(options, &source, lfirst(cell), lookup));
	declaration->source = source.query;
}

/* Rewrites a date or a time so that no session's DateStyle or TimeZone changes it. */
static void
fix_open_end(const LjDeclaration *declaration, const LjOptions *options)
{
	Oid type = InvalidOid;

	foreach_ptr(ColumnDef, column_def, declaration->columns)
		if (strcmp(column_def->colname, lsecond(options->range)) == 0)
			type = getBaseType(column_def->typeName->typeOid);
	if (type != DATEOID && type != TIMESTAMPOID && type != TIMESTAMPTZOID)
		return;
	foreach_ptr(DefElem, option, declaration->options)
		if (strcmp(option->defname, "open_end") == 0)
			strVal(option->arg) = JsonEncodeDateTime(
				NULL, lj_read_open_end(options->open_end, type, -1), type, NULL);
}

/* NIL for all. */
static List *
chosen_columns(FunctionCallInfo fcinfo)
{
	char *value = PG_ARGISNULL(COLUMNS_ARGUMENT)
					  ? "*"
					  : lj_trim(argument_text(fcinfo, COLUMNS_ARGUMENT));

	return strcmp(value, "*") == 0 ? NIL : lj_parse_names("columns", value);
}

/* Locks the lookup that is to be replaced, if there is one. */
static Oid
find_replaced(RangeVar *name)
{
	Oid relid = RangeVarGetRelidExtended(name, AccessExclusiveLock, RVR_MISSING_OK,
										 RangeVarCallbackOwnsRelation, NULL);

	if (OidIsValid(relid) && !lj_is_lookup(relid))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot replace \"%s\", which is not a named lookup", name->relname));
	return relid;
}

/*
 * A lookup that comes to be such later, or by DDL, is kept by each connection for itself.
 * One that follows its table needs no copy.
 */
static void
check_lifetime(const LjNamed *lookup)
{
	const LjOptions *options = lj_options(lookup);
	const LjSessionNeeds *needs = &lookup->origin.fingerprint.needs;
	const char *name = lookup->shape.definition.name;

	if (options->shared && !lookup->follows && lj_needs_are_personal(needs))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("lookup \"%s\" cannot be shared", name),
			errdetail(
				"Its rows depend on the session's user, or on a setting that its source reads."),
			needs->flags & LJ_NEEDS_USER
				? errhint(
					  "Set its option \"lifetime\" to session, or \"read_as\" to owner to show the owner's rows to all.")
				: errhint("Set its option \"lifetime\" to session."));
	if (options->session_lifetime && !lookup->lasts)
		ereport(
			NOTICE,
			errmsg("lookup \"%s\" keeps its rows only until the transaction ends", name),
			errdetail("Its source runs code whose tables and settings cannot be known."),
			errhint("Give it a \"ttl\" to keep them longer."));
}

static bool
check_row(void *lookup, Datum *values, bool *nulls)
{
	lj_check_constraints(lookup, (LjValues){values, nulls});
	return true;
}

static void
check_rows(LjSource *source, Snapshot snapshot, void *lookup)
{
	LjRequest *request = lj_request_all(source, snapshot);

	lj_request_each(request, check_row, lookup);
	lj_request_close(request);
}

/* The planner trusts the constraints that were declared for the old source. */
static void
check_constraints(LjNamed *lookup)
{
	if (lj_has_constraints(lookup) && !lj_options(lookup)->per_key)
		lj_origin_read(lookup, GetActiveSnapshot(), false, check_rows, lookup);
}

static bool
has_another_source(Oid relid, const LjOptions *options)
{
	LjOptions old;

	lj_parse_options(GetForeignTable(relid)->options, &old);
	if (old.query != NULL && options->query != NULL)
		return strcmp(old.query, options->query) != 0;
	return old.source == NULL || options->source == NULL ||
		   RangeVarGetRelid(old.source, NoLock, true) !=
			   RangeVarGetRelid(options->source, NoLock, true);
}

PG_FUNCTION_INFO_V1(lj_create_lookup);

Datum
lj_create_lookup(PG_FUNCTION_ARGS)
{
	LjDeclaration declaration = {.options = option_arguments(fcinfo)};
	Oid relid = InvalidOid;
	bool new_source = false;
	LjOptions options;
	LjNamed *lookup;
	RangeVar *name;
	Oid schema;

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the name of a lookup cannot be null"));
	name = lj_parse_relation("name", argument_text(fcinfo, 0));
	schema = RangeVarGetCreationNamespace(name);
	name->schemaname = get_namespace_name_or_temp(schema);

	lj_parse_options(declaration.options, &options);
	if (options.simple)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("create_lookup needs a source or a query to take the columns from"),
			errhint(
				"Declare a simple lookup with CREATE FOREIGN TABLE ... SERVER lookupjoin."));
	declaration.name = quote_qualified_identifier(name->schemaname, name->relname);
	define_columns(&declaration, &options, chosen_columns(fcinfo), name->relname);
	if (options.open_end != NULL)
		fix_open_end(&declaration, &options);

	if (!PG_ARGISNULL(REPLACE_ARGUMENT) && PG_GETARG_BOOL(REPLACE_ARGUMENT))
		relid = find_replaced(name);
	if (OidIsValid(relid))
	{
		new_source = has_another_source(relid, &options);
		lj_ddl_alter(relid, &declaration, new_source);
	}
	else
		lj_ddl_create(&declaration);

	relid = get_relname_relid(name->relname, schema);
	lookup = lj_registry_try(relid);
	check_lifetime(lookup);
	if (options.writable && lookup->shape.definition.cleaned != NULL)
		lj_suggest_cleaned_index(&lookup->shape.definition, lookup->origin.relid);
	else if (options.writable && !options.simple && lookup->shape.definition.nkeys > 0 &&
			 lookup->shape.definition.end >= 0)
		lj_suggest_key_index(&lookup->shape.definition, lookup->origin.relid);
	if (new_source)
		check_constraints(lookup);
	MemoryContextDelete(lookup->context);
	PG_RETURN_OID(relid);
}

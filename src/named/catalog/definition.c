/*
 * definition.c
 *		Ties a named lookup's options to its columns, and tells when either changed.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/reloptions.h"
#include "catalog/pg_class.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_type.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "named/catalog/definition.h"
#include "named/catalog/rights.h"
#include "shorthand.h"
#include "source/remote.h"

#define MAX_KEY_BYTES_SHOWN 200

bool
lj_is_lookup(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE &&
		   GetForeignServer(GetForeignServerIdByRelId(relid))->fdwid ==
			   get_foreign_data_wrapper_oid("lookupjoin", true);
}

/* It needs no lock: a lookup that has been dropped is none. */
bool
lj_is_shared_lookup(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(FOREIGNTABLEREL, ObjectIdGetDatum(relid));
	ForeignServer *server;
	Datum options;
	bool isnull;
	bool shared;

	if (!HeapTupleIsValid(tuple))
		return false;
	server = GetForeignServerExtended(
		((Form_pg_foreign_table) GETSTRUCT(tuple))->ftserver, FSV_MISSING_OK);
	options =
		SysCacheGetAttr(FOREIGNTABLEREL, tuple, Anum_pg_foreign_table_ftoptions, &isnull);
	shared = server != NULL && !isnull &&
			 server->fdwid == get_foreign_data_wrapper_oid("lookupjoin", true) &&
			 lj_options_are_shared(untransformRelOptions(options));
	ReleaseSysCache(tuple);
	return shared;
}

static char *
list_attributes(TupleDesc desc)
{
	StringInfo list = makeStringInfo();

	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "",
							 quote_identifier(NameStr(TupleDescAttr(desc, i)->attname)));
	}
	return list->data;
}

void
lj_report_no_column(const LjDefinition *definition, const char *option, const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("%s column \"%s\" of lookup \"%s\" does not exist", option, name,
				   definition->name),
			errhint("The lookup's columns are: %s.",
					list_attributes(definition->attributes)));
}

static void
add_column(LjDefinition *definition, int *ncolumns, AttrNumber attnum)
{
	definition->attribute_of[*ncolumns] = attnum;
	definition->column_of[attnum - 1] = (*ncolumns)++;
}

static void
add_named_columns(LjDefinition *definition, int *ncolumns, Relation relation,
				  const char *option, List *names)
{
	foreach_ptr(const char, name, names)
	{
		AttrNumber attnum = attnameAttNum(relation, name, false);

		if (attnum == InvalidAttrNumber)
			lj_report_no_column(definition, option, name);
		if (definition->column_of[attnum - 1] >= 0)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("column \"%s\" of lookup \"%s\" is in both its key and its range",
					   name, definition->name));
		add_column(definition, ncolumns, attnum);
	}
}

static void
arrange_columns(Relation relation, LjDefinition *definition)
{
	const LjOptions *options = &definition->options;
	TupleDesc attributes = definition->attributes;
	int nkeys = list_length(options->key);
	int ncolumns = 0;

	definition->nkeys = nkeys;
	definition->start = list_length(options->range) > 0 ? nkeys : -1;
	definition->end = list_length(options->range) > 1 ? nkeys + 1 : -1;
	definition->nidentity = nkeys + (definition->start >= 0);
	definition->attribute_of = palloc((attributes->natts + nkeys) * sizeof(AttrNumber));
	definition->column_of = palloc(attributes->natts * sizeof(int));
	for (int i = 0; i < attributes->natts; i++)
		definition->column_of[i] = -1;

	add_named_columns(definition, &ncolumns, relation, "key", options->key);
	add_named_columns(definition, &ncolumns, relation, "range", options->range);
	for (int i = 0; i < attributes->natts; i++)
	{
		int column = definition->column_of[i];

		if (!TupleDescAttr(attributes, i)->attisdropped &&
			(column < 0 || (lj_options_trust_rows(options) && column < nkeys)))
			add_column(definition, &ncolumns, i + 1);
	}

	definition->columns = CreateTemplateTupleDesc(ncolumns);
	for (int i = 0; i < ncolumns; i++)
		TupleDescCopyEntry(definition->columns, i + 1, attributes,
						   definition->attribute_of[i]);
}

/* The stored columns that an option names.  "duties" has the option of each so far. */
static Bitmapset *
assign_duty(Relation relation, const LjDefinition *definition, const char **duties,
			const char *option, List *names)
{
	Bitmapset *columns = NULL;

	foreach_ptr(const char, name, names)
	{
		AttrNumber attnum = attnameAttNum(relation, name, false);
		int column;

		if (attnum == InvalidAttrNumber)
			lj_report_no_column(definition, option, name);
		column = definition->column_of[attnum - 1];
		if (duties[column] != NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
					errmsg("column \"%s\" of lookup \"%s\" is in both \"%s\" and \"%s\"",
						   name, definition->name, option, duties[column]));
		duties[column] = option;
		columns = bms_add_member(columns, column);
	}
	return columns;
}

/* The same, for an option that names one column, which must have this type. */
static int
assign_typed_duty(Relation relation, const LjDefinition *definition, const char **duties,
				  const char *option, List *names, Oid type)
{
	int column =
		bms_singleton_member(assign_duty(relation, definition, duties, option, names));

	if (getBaseType(lj_column(definition, column)->atttypid) != type)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("option \"%s\" of lookup \"%s\" needs a %s column", option,
					   definition->name, format_type_be(type)));
	return column;
}

static void
find_write_columns(Relation relation, LjDefinition *definition)
{
	const LjOptions *options = &definition->options;
	const char **duties = palloc0(definition->columns->natts * sizeof(char *));

	assign_duty(relation, definition, duties, "key", options->key);
	assign_duty(relation, definition, duties, "range", options->range);
	definition->flag = definition->confirmed = definition->inferred = -1;
	if (options->current_flag != NIL)
		definition->flag = assign_typed_duty(relation, definition, duties, "current_flag",
											 options->current_flag, BOOLOID);
	if (options->confirmed_at != NIL)
		definition->confirmed =
			assign_typed_duty(relation, definition, duties, "confirmed_at",
							  options->confirmed_at, lj_start_type(definition));
	if (options->inferred_flag != NIL)
		definition->inferred =
			assign_typed_duty(relation, definition, duties, "inferred_flag",
							  options->inferred_flag, BOOLOID);
	definition->overwritten =
		assign_duty(relation, definition, duties, "overwrite", options->overwrite);
	definition->surrogate =
		assign_duty(relation, definition, duties, "surrogate", options->surrogate);
	definition->audit =
		assign_duty(relation, definition, duties, "audit", options->audit);
	pfree(duties);
}

static void
name_changed_lag(void *unused)
{
	errcontext("option \"changed_lag\" of a named lookup");
}

static Const *
read_lag(const char *text, Oid type)
{
	ErrorContextCallback context = {error_context_stack, name_changed_lag};
	FmgrInfo *compare =
		&lookup_type_cache(type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo;
	Oid input;
	Oid parameter;
	Datum lag;

	getTypeInputInfo(type, &input, &parameter);
	error_context_stack = &context;
	lag = OidInputFunctionCall(input, pstrdup(text), parameter, -1);
	error_context_stack = context.previous;
	if (DatumGetInt32(FunctionCall2(compare, lag,
									OidInputFunctionCall(input, "0", parameter, -1))) < 0)
		lj_report_bad_value("changed_lag", text, "Give zero or more.");
	return makeConst(type, -1, InvalidOid, get_typlen(type), lag, false,
					 get_typbyval(type));
}

static void
find_changed_column(Relation relation, LjDefinition *definition)
{
	const LjOptions *options = &definition->options;
	AttrNumber attnum;
	Oid type;
	bool is_time;

	definition->changed = -1;
	if (options->changed_at == NIL)
		return;
	attnum = attnameAttNum(relation, linitial(options->changed_at), false);
	if (attnum == InvalidAttrNumber)
		lj_report_no_column(definition, "changed_at", linitial(options->changed_at));
	definition->changed = definition->column_of[attnum - 1];
	type = getBaseType(lj_column(definition, definition->changed)->atttypid);
	is_time = type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
	if (!is_time && type != INT2OID && type != INT4OID && type != INT8OID &&
		type != NUMERICOID && type != FLOAT4OID && type != FLOAT8OID)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg(
				"option \"changed_at\" of lookup \"%s\" needs a column of dates, timestamps or numbers",
				definition->name));
	definition->changed_lag = read_lag(options->changed_lag != NULL ? options->changed_lag
									   : is_time					? "1 minute"
																	: "0",
									   is_time ? INTERVALOID : type);
}

/* The base type of the range's first column. */
Oid
lj_start_type(const LjDefinition *definition)
{
	return getBaseType(lj_column(definition, definition->start)->atttypid);
}

static void
check_column_types(const LjDefinition *definition)
{
	for (int i = 0; i < definition->nidentity; i++)
	{
		Form_pg_attribute column = lj_column(definition, i);
		TypeCacheEntry *type =
			lookup_type_cache(column->atttypid, TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC |
													TYPECACHE_CMP_PROC);

		if (!OidIsValid(type->eq_opr) || !OidIsValid(type->hash_proc) ||
			(i == definition->start && !OidIsValid(type->cmp_proc)))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
					errmsg("column \"%s\" of lookup \"%s\" cannot be a %s column",
						   NameStr(column->attname), definition->name,
						   i == definition->start ? "range" : "key"),
					errdetail("Values of type %s cannot be both compared and hashed.",
							  format_type_be(column->atttypid)),
					errhint("Declare the column with another type, such as text."));
	}
	if (definition->end >= 0 &&
		lj_start_type(definition) !=
			getBaseType(lj_column(definition, definition->end)->atttypid))
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("the range columns of lookup \"%s\" have different types",
				   definition->name),
			errhint("Declare both with one type; the source's values are converted."));
}

static bool
is_prefix_type(Oid type)
{
	return OidIsValid(type) && lj_is_string_type(getBaseType(type));
}

/* Those of a lookup that exists.  The type of a prefix decides how it can be asked for.
 */
void
lj_read_options(Oid relid, LjOptions *options)
{
	lj_parse_options(GetForeignTable(relid)->options, options);
	if (options->by_prefix && options->key == NIL &&
		is_prefix_type(get_atttype(relid, get_attnum(relid, linitial(options->range)))))
		lj_options_ask_prefixes(options);
}

static void
find_prefix_kind(LjDefinition *definition)
{
	Oid type = definition->options.by_prefix ? lj_start_type(definition) : InvalidOid;

	definition->text_prefix = is_prefix_type(type);
	if (OidIsValid(type) && !definition->text_prefix && type != INETOID &&
		type != CIDROID)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg(
				"option \"range_match\" of lookup \"%s\" needs a \"range\" column of type text, varchar, inet or cidr",
				definition->name));
	if (definition->text_prefix &&
		!get_collation_isdeterministic(
			lj_column(definition, definition->start)->attcollation))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"option \"range_match\" of lookup \"%s\" needs a \"range\" column with a deterministic collation",
				definition->name),
			errhint("To ignore letter case, use the option \"clean_key\"."));
}

/* Are its values laid out as text is?  Those of citext are. */
static bool
is_text_type(Oid type)
{
	type = getBaseType(type);
	return type == BPCHAROID ||
		   (TypeCategory(type) == TYPCATEGORY_STRING && IsBinaryCoercible(type, TEXTOID));
}

/* The text columns of the key and of a prefix.  A per-key query has its key twice. */
static void
find_cleaned_columns(LjDefinition *definition)
{
	const LjOptions *options = &definition->options;

	definition->cleaned = NULL;
	definition->cleaners = NULL;
	if (!options->trims && options->letter_case == LJ_CASE_KEPT)
		return;
	for (int i = 0; i < definition->nkeys + definition->text_prefix; i++)
		if (is_text_type(lj_column(definition, i)->atttypid))
			definition->cleaned =
				bms_add_member(bms_add_member(definition->cleaned, i),
							   definition->column_of[definition->attribute_of[i] - 1]);
	if (definition->cleaned == NULL)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("option \"clean_key\" of lookup \"%s\" needs a text column in \"key\"",
				   definition->name));
}

/* A new name changes nothing else. */
void
lj_definition_take_name(LjDefinition *definition, Relation relation)
{
	strlcpy(definition->name, RelationGetRelationName(relation), NAMEDATALEN);
}

/* Allocates in the current memory context, and keeps nothing of the relation's. */
void
lj_define(Relation relation, LjDefinition *definition)
{
	LjOptions *options = &definition->options;

	definition->relid = RelationGetRelid(relation);
	definition->name = palloc(NAMEDATALEN);
	lj_definition_take_name(definition, relation);
	definition->owner = relation->rd_rel->relowner;
	definition->by_caller = false;
	definition->attributes = CreateTupleDescCopy(RelationGetDescr(relation));

	lj_read_options(definition->relid, options);
	if (options->search_path == NULL)
		options->search_path =
			quote_identifier(get_namespace_name_or_temp(RelationGetNamespace(relation)));

	arrange_columns(relation, definition);
	find_write_columns(relation, definition);
	find_changed_column(relation, definition);
	check_column_types(definition);
	find_prefix_kind(definition);
	find_cleaned_columns(definition);
}

static void sign_type(StringInfo signature, Oid type);

/*
 * Some releases stamp a row value with its type's version, which even an ALTER to the
 * same type advances, and refuse values with an older one.  The stamp is in the header.
 */
static void
sign_header(StringInfo signature, TupleDesc desc)
{
	bool *nulls = memset(palloc(desc->natts), true, desc->natts);
	HeapTuple row = heap_form_tuple(desc, palloc0(desc->natts * sizeof(Datum)), nulls);

	for (Size i = 0; i < SizeofHeapTupleHeader; i++)
		appendStringInfo(signature, "%02x", ((uint8 *) row->t_data)[i]);
}

static void
sign_attributes(StringInfo signature, TupleDesc desc)
{
	sign_header(signature, desc);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		appendStringInfo(signature, "(%s %d %u ",
						 quote_identifier(NameStr(attribute->attname)),
						 attribute->atttypmod, attribute->attcollation);
		if (!attribute->attisdropped)
			sign_type(signature, attribute->atttypid);
		appendStringInfoChar(signature, ')');
	}
}

/*
 * ALTER TYPE may change a composite type that only foreign tables use, since it believes
 * that they store nothing.  So look inside.
 */
static void
sign_type(StringInfo signature, Oid type)
{
	char kind = get_typtype(type);

	check_stack_depth();
	appendStringInfo(signature, "%u ", type);
	if (kind == TYPTYPE_DOMAIN)
		sign_type(signature, getBaseType(type));
	else if (kind == TYPTYPE_RANGE)
		sign_type(signature, get_range_subtype(type));
	else if (kind == TYPTYPE_MULTIRANGE)
		sign_type(signature, get_multirange_range(type));
	else if (type_is_array(type))
		sign_type(signature, get_element_type(type));
	else if (kind == TYPTYPE_COMPOSITE)
	{
		TupleDesc desc = lookup_rowtype_tupdesc(type, -1);

		sign_attributes(signature, desc);
		ReleaseTupleDesc(desc);
	}
}

/*
 * A text that changes with the lookup's owner, schema, options or columns.  Invalidation
 * messages cannot tell: GRANT sends one too, and so does a busy server, and neither may
 * cost a simple lookup its rows.
 */
char *
lj_definition_signature(Relation relation)
{
	StringInfo signature = makeStringInfo();

	appendStringInfo(signature, "%u %u %s", relation->rd_rel->relowner,
					 RelationGetNamespace(relation),
					 nodeToString(GetForeignTable(RelationGetRelid(relation))->options));
	sign_attributes(signature, RelationGetDescr(relation));
	return signature->data;
}

/* A value's text, cut short if it is long. */
char *
lj_describe_value(Oid type, NullableDatum value)
{
	char *text;
	int length;

	if (value.isnull)
		return "null";
	text = lj_print_value(type, value.value);
	length = pg_mbcliplen(text, strlen(text), MAX_KEY_BYTES_SHOWN);
	return psprintf("%.*s%s", length, text, text[length] != '\0' ? "..." : "");
}

/* "(a, b)=(1, x)" for the first stored columns; with no texts, "(a, b)". */
char *
lj_describe_columns(const LjDefinition *definition, char **texts, int count)
{
	StringInfo names = makeStringInfo();
	StringInfo values = makeStringInfo();

	for (int i = 0; i < count; i++)
	{
		const char *comma = i > 0 ? ", " : "";

		appendStringInfo(names, "%s%s", comma,
						 NameStr(lj_column(definition, i)->attname));
		if (texts != NULL)
			appendStringInfo(values, "%s%s", comma, texts[i]);
	}
	return texts != NULL ? psprintf("(%s)=(%s)", names->data, values->data)
						 : psprintf("(%s)", names->data);
}

/* Names a stored row's key and start in an error: by value, if the user may read them. */
char *
lj_describe_identity(const LjDefinition *definition, const Datum *values,
					 const bool *nulls)
{
	int count = definition->nidentity;
	char *texts[INDEX_MAX_KEYS];

	if (!lj_has_right(definition, GetUserId(), ACL_SELECT, 0, count))
		return lj_describe_columns(definition, NULL, count);
	for (int i = 0; i < count; i++)
		texts[i] = lj_describe_value(lj_column(definition, i)->atttypid,
									 (NullableDatum){values[i], nulls[i]});
	return lj_describe_columns(definition, texts, count);
}

/*
 * upsert.c
 *		Writes and runs the statements that write a named lookup's source table.
 *
 * Values are always parameters: $1 to $n are a stored row, and those that follow are the
 * key and range of the row to find.  A statement's text depends on which values are NULL,
 * so a lookup keeps a few of them prepared.
 *
 * A statement for many rows reads them from a named tuplestore instead, whose columns are
 * numbered like those parameters.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "named/catalog/clean.h"
#include "named/catalog/conversion.h"
#include "named/catalog/rights.h"
#include "named/rows/named.h"
#include "named/write/upsert.h"

#define MAX_PREPARED 32

#define ROWS_NAME "lookupjoin_rows"

/*
 * The most rows that the planner is told of.  They come in the order of the index, whose
 * pages it would price as random reads, and so scan a large table for each statement.
 */
#define MOST_DECLARED_ROWS 100

typedef struct Prepared
{
	char *sql;
	SPIPlanPtr plan;
	MemoryContextCallback release;
} Prepared;

/* A statement that is being written. */
typedef struct Statement
{
	LjNamed *lookup;
	const LjDefinition *definition;
	MemoryContext context; /* the caller's */
	Relation table;
	const char *table_name;
	StringInfoData sql;
	bool has_many_rows;
	int identity_at; /* the parameter with which the key to find begins */
	int nparams;
	Oid *types;
	Datum *params;
	char *nulls;
} Statement;

/*
 * Never a domain, and always without a type modifier.  The parser would trust either, and
 * store unchecked what we have computed, such as an end.
 */
static Oid
param_type(const Statement *statement, int param)
{
	int column = param % statement->lookup->shape.ncolumns;

	return getBaseType(lj_column(statement->definition, column)->atttypid);
}

/* All are NULL.  A legacy's values come in the place of a key to find. */
static void
declare_params(Statement *statement, const LjLegacy *legacy)
{
	int ncolumns = statement->lookup->shape.ncolumns;
	int nfound = Max(statement->definition->nidentity, statement->definition->end + 1);
	int count = ncolumns + (legacy != NULL ? legacy->desc->natts : nfound);

	statement->nparams = count;
	statement->types = palloc(count * sizeof(Oid));
	statement->params = palloc0(count * sizeof(Datum));
	statement->nulls = memset(palloc(count), 'n', count);
	for (int i = 0; i < count; i++)
		statement->types[i] = i >= ncolumns && legacy != NULL
								  ? TupleDescAttr(legacy->desc, i - ncolumns)->atttypid
								  : param_type(statement, i);
}

static void
begin_statement(Statement *statement, LjNamed *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	lj_origin_resolve(lookup);
	statement->context = CurrentMemoryContext;
	SPI_connect();
	statement->lookup = lookup;
	statement->definition = definition;
	statement->table = table_open(lookup->origin.relid, NoLock);
	statement->table_name = quote_qualified_identifier(
		get_namespace_name_or_temp(RelationGetNamespace(statement->table)),
		RelationGetRelationName(statement->table));
	initStringInfo(&statement->sql);
	statement->has_many_rows = false;
	statement->identity_at = lookup->shape.ncolumns;
	declare_params(statement, NULL);
}

static const char *
column_name(const Statement *statement, int column)
{
	return quote_identifier(NameStr(lj_column(statement->definition, column)->attname));
}

static const char *
qualified_name(const Statement *statement, int column)
{
	return psprintf("t.%s", column_name(statement, column));
}

static const char *
attribute_name(const Statement *statement, int attnum)
{
	return quote_identifier(NameStr(*attnumAttName(statement->table, attnum)));
}

/* Resolving the origin has shown that it exists. */
static Form_pg_attribute
source_column(const Statement *statement, int column)
{
	int attnum =
		attnameAttNum(statement->table,
					  NameStr(lj_column(statement->definition, column)->attname), false);

	return TupleDescAttr(RelationGetDescr(statement->table), attnum - 1);
}

/* A source's column, in the lookup's type. */
static const char *
column_value(const Statement *statement, int column)
{
	Oid type = lj_column(statement->definition, column)->atttypid;
	const char *value = qualified_name(statement, column);

	if (source_column(statement, column)->atttypid == type)
		return value;
	return psprintf("%s::%s", value,
					format_type_extended(
						type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

static const char *
bind_value(Statement *statement, int param, LjValues row, int column)
{
	if (statement->has_many_rows)
		return psprintf("r.c%d", param + 1);
	statement->params[param] = row.values[column];
	statement->nulls[param] = row.nulls[column] ? 'n' : ' ';
	return psprintf("$%d", param + 1);
}

static void
append_condition(Statement *statement, LjValues identity, int column)
{
	const LjShape *shape = &statement->lookup->shape;
	Form_pg_attribute attribute = lj_column(statement->definition, column);
	bool is_cleaned = lj_is_cleaned(statement->definition, column);

	if (identity.nulls[column])
	{
		appendStringInfo(&statement->sql, "%s IS NULL",
						 qualified_name(statement, column));
		return;
	}
	generate_operator_clause(
		&statement->sql,
		is_cleaned ? lj_clean_sql(statement->definition, column,
								  qualified_name(statement, column))
				   : column_value(statement, column),
		is_cleaned ? TEXTOID : attribute->atttypid, lj_shape_equality(shape, column),
		bind_value(statement, statement->identity_at + column, identity, column),
		attribute->atttypid);
	if (OidIsValid(attribute->attcollation) &&
		attribute->attcollation != source_column(statement, column)->attcollation &&
		!(get_collation_isdeterministic(attribute->attcollation) &&
		  (!OidIsValid(source_column(statement, column)->attcollation) ||
		   get_collation_isdeterministic(
			   source_column(statement, column)->attcollation))))
		appendStringInfo(&statement->sql, " COLLATE %s",
						 generate_collation_name(attribute->attcollation));
}

static void
append_where(Statement *statement, LjValues identity)
{
	for (int i = 0; i < statement->definition->nidentity; i++)
	{
		appendStringInfoString(&statement->sql, i == 0 ? " WHERE " : " AND ");
		append_condition(statement, identity, i);
	}
}

/* Adds that a column is not distinct from a parameter. */
static void
append_sameness(Statement *statement, int column, const char *param)
{
	Oid type = lj_column(statement->definition, column)->atttypid;

	appendStringInfo(&statement->sql, " AND (%s IS NULL AND %s IS NULL OR ",
					 qualified_name(statement, column), param);
	generate_operator_clause(&statement->sql, column_value(statement, column), type,
							 lj_shape_equality(&statement->lookup->shape, column), param,
							 type);
	appendStringInfoChar(&statement->sql, ')');
}

/* Plain SQL takes no lock of ours, and may have ended a version since it was read. */
static void
append_end_check(Statement *statement, NullableDatum old)
{
	int end = statement->definition->end;

	append_sameness(statement, end,
					bind_value(statement, statement->lookup->shape.ncolumns + end,
							   (LjValues){&old.value, &old.isnull}, 0));
}

/* Appends a keyword, and something for each of the first columns. */
static void
append_list(Statement *statement, const char *keyword, int ncolumns,
			const char *(*item)(const Statement *, int) )
{
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(&statement->sql, "%s%s", i == 0 ? keyword : ", ",
						 item(statement, i));
}

static void
append_returning(Statement *statement)
{
	append_list(statement, " RETURNING ", statement->lookup->shape.ncolumns, column_name);
}

static void
release_plan(void *arg)
{
	SPI_freeplan(((Prepared *) arg)->plan);
}

static void
keep_plan(LjNamed *lookup, const char *sql, SPIPlanPtr plan)
{
	MemoryContext old = MemoryContextSwitchTo(lookup->context);
	Prepared *prepared = palloc(sizeof(Prepared));

	*prepared = (Prepared){pstrdup(sql), plan, {release_plan, prepared}};
	lookup->statements = lappend(lookup->statements, prepared);
	SPI_keepplan(plan);
	MemoryContextRegisterResetCallback(lookup->context, &prepared->release);
	MemoryContextSwitchTo(old);
}

/* The memory of the statements that a lookup keeps, which is not in its own context. */
Size
lj_upsert_statement_bytes(const LjNamed *lookup)
{
	Size bytes = 0;

	foreach_ptr(Prepared, prepared, lookup->statements)
	{
		CachedPlanSource *source = linitial(SPI_plan_get_plan_sources(prepared->plan));

		bytes += MemoryContextMemAllocated(source->context, true);
		if (source->gplan != NULL)
			bytes += MemoryContextMemAllocated(source->gplan->context, true);
	}
	return bytes;
}

/* The types of a legacy may change while the lookup stays the same. */
static bool
is_prepared_for(const Prepared *prepared, const Statement *statement)
{
	if (strcmp(prepared->sql, statement->sql.data) != 0)
		return false;
	for (int i = 0; i < statement->nparams; i++)
		if (SPI_getargtypeid(prepared->plan, i) != statement->types[i])
			return false;
	return true;
}

static SPIPlanPtr
get_plan(const Statement *statement)
{
	LjNamed *lookup = statement->lookup;
	SPIPlanPtr plan;

	foreach_ptr(Prepared, prepared, lookup->statements)
		if (is_prepared_for(prepared, statement))
			return prepared->plan;
	plan = SPI_prepare(statement->sql.data, statement->nparams, statement->types);
	if (list_length(lookup->statements) < MAX_PREPARED)
		keep_plan(lookup, statement->sql.data, plan);
	return plan;
}

static void
end_statement(Statement *statement)
{
	table_close(statement->table, NoLock);
	SPI_finish();
}

/* Puts in a column what an expression makes of its value. */
static void
evaluate_into(ExprState *expression, LjValues row, int column)
{
	NullableDatum value = {row.values[column], row.nulls[column]};

	value = lj_operand_evaluate(expression, lj_operand_context(), value);
	row.values[column] = value.value;
	row.nulls[column] = value.isnull;
}

/* Compiles, for each stored column whose type is not the source's, its conversion. */
static ExprState **
get_conversions(LjNamed *lookup, TupleDesc returned)
{
	const LjDefinition *definition = &lookup->shape.definition;
	ExprState **conversions;
	MemoryContext old;

	if (lookup->origin.conversions != NULL)
		return lookup->origin.conversions;
	lj_origin_resolve(lookup);
	old = MemoryContextSwitchTo(lookup->origin.context);
	conversions = palloc0(returned->natts * sizeof(ExprState *));
	for (int i = 0; i < returned->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(returned, i);
		Node *value = lj_operand(attribute->atttypid, attribute->atttypmod);
		Node *converted = lj_convert_column(definition, i, value);

		if (converted != value)
			conversions[i] = lj_operand_compile(converted);
	}
	MemoryContextSwitchTo(old);
	return lookup->origin.conversions = conversions;
}

/* Takes the row that the statement returned, as reading the source would give it. */
static void
take_result(const Statement *statement, LjValues *result)
{
	MemoryContext old = MemoryContextSwitchTo(statement->context);
	ExprState **conversions = get_conversions(statement->lookup, SPI_tuptable->tupdesc);
	int natts = SPI_tuptable->tupdesc->natts;

	heap_deform_tuple(heap_copytuple(SPI_tuptable->vals[0]), SPI_tuptable->tupdesc,
					  result->values, result->nulls);
	for (int i = 0; i < natts; i++)
	{
		if (conversions[i] != NULL)
			evaluate_into(conversions[i], *result, i);
	}
	lj_row_detoast(statement->lookup->shape.layout, result->values, result->nulls);
	MemoryContextSwitchTo(old);
}

static bool
run_statement(Statement *statement, LjValues *result)
{
	LjReaderScope scope;
	uint64 processed;

	lj_become_writer(statement->definition, &scope);
	if (lj_deferred_execute(statement->lookup->serial, get_plan(statement),
							statement->params, statement->nulls) < 0)
		elog(ERROR, "could not run \"%s\"", statement->sql.data);
	processed = SPI_processed;
	if (processed == 1)
		take_result(statement, result);
	lj_become_caller(&scope);
	if (processed > 1 && statement->definition->cleaners != NULL)
		ereport(
			ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg(
				"lookup \"%s\" cannot tell apart rows of its source whose cleaned keys are the same",
				statement->definition->name),
			errhint("Write the source itself, to leave one row for the key."));
	if (processed > 1)
		ereport(
			ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg(
				"lookup \"%s\" cannot tell apart rows of its source whose keys are null",
				statement->definition->name),
			errhint(
				"Write the source itself, or declare its unique index NULLS NOT DISTINCT."));
	end_statement(statement);
	return processed > 0;
}

bool
lj_upsert_select(LjNamed *lookup, LjValues identity, LjValues *result)
{
	Statement statement;

	begin_statement(&statement, lookup);
	append_list(&statement, "SELECT ", lookup->shape.ncolumns, column_name);
	appendStringInfo(&statement.sql, " FROM %s t", statement.table_name);
	append_where(&statement, identity);
	return run_statement(&statement, result);
}

/* As the writer, who may have been granted only the lookup's columns. */
static void
check_legacy_rights(const Statement *statement, const List *attributes, AclMode right)
{
	Oid relid = RelationGetRelid(statement->table);

	if (pg_class_aclcheck(relid, GetUserId(), right) == ACLCHECK_OK)
		return;
	foreach_int(attnum, attributes)
		if (pg_attribute_aclcheck(relid, (AttrNumber) attnum, GetUserId(), right) !=
			ACLCHECK_OK)
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg(
					"permission denied to keep column \"%s\" of table \"%s\" in a new version",
					NameStr(*attnumAttName(statement->table, attnum)),
					RelationGetRelationName(statement->table)),
				errhint("Grant SELECT and INSERT on that column to role \"%s\".",
						GetUserNameFromId(GetUserId(), false)));
}

static void
become_heir(const Statement *statement, const List *attributes, LjReaderScope *scope)
{
	lj_become_writer(statement->definition, scope);
	check_legacy_rights(statement, attributes, ACL_SELECT);
	check_legacy_rights(statement, attributes, ACL_INSERT);
}

static void
append_attributes(Statement *statement, const char *before, const char *alias,
				  const List *attributes)
{
	foreach_int(attnum, attributes)
		appendStringInfo(&statement->sql, "%s%s%s",
						 foreach_current_index(attnum) == 0 ? before : ", ", alias,
						 attribute_name(statement, attnum));
}

/* Returns NULL if the table has no such version. */
LjLegacy *
lj_upsert_read_legacy(LjNamed *lookup, const List *attributes, LjValues version)
{
	int count = list_length(attributes);
	LjLegacy *legacy = NULL;
	Statement statement;
	LjReaderScope scope;

	begin_statement(&statement, lookup);
	append_attributes(&statement, "SELECT ", "t.", attributes);
	appendStringInfo(&statement.sql, " FROM %s t", statement.table_name);
	append_where(&statement, version);
	become_heir(&statement, attributes, &scope);
	if (SPI_execute_plan(get_plan(&statement), statement.params, statement.nulls, false,
						 1) < 0)
		elog(ERROR, "could not run \"%s\"", statement.sql.data);
	lj_become_caller(&scope);
	if (SPI_processed > 0)
	{
		MemoryContext old = MemoryContextSwitchTo(statement.context);

		legacy = palloc(sizeof(LjLegacy));
		*legacy = (LjLegacy){attributes,
							 CreateTupleDescCopy(SPI_tuptable->tupdesc),
							 {palloc(count * sizeof(Datum)), palloc(count)}};
		heap_deform_tuple(heap_copytuple(SPI_tuptable->vals[0]), legacy->desc,
						  legacy->values.values, legacy->values.nulls);
		MemoryContextSwitchTo(old);
	}
	end_statement(&statement);
	return legacy;
}

/* A NULL that the source would refuse, and any generated column, takes the default. */
static const char *
new_value(Statement *statement, LjValues row, int column)
{
	Form_pg_attribute attribute = source_column(statement, column);

	if (attribute->attgenerated || (row.nulls[column] && attribute->attnotnull))
		return "DEFAULT";
	return bind_value(statement, column, row, column);
}

/* The table's default for a column, in the lookup's type; NULL if it has none. */
static Node *
column_default(const Statement *statement, int column)
{
	Form_pg_attribute attribute = source_column(statement, column);
	Node *value = attribute->attgenerated
					  ? NULL
					  : build_column_default(statement->table, attribute->attnum);

	return value != NULL ? lj_convert_column(statement->definition, column, value) : NULL;
}

/* Gives the key and start, where left out, the table's defaults: they name the row. */
void
lj_upsert_default_identity(LjNamed *lookup, LjValues row, const Bitmapset *omitted)
{
	Statement statement;
	LjReaderScope scope;
	MemoryContext old;

	begin_statement(&statement, lookup);
	old = MemoryContextSwitchTo(statement.context);
	lj_become_reader(statement.definition, &scope);
	for (int i = 0; i < statement.definition->nidentity; i++)
	{
		Node *value = row.nulls[i] && bms_is_member(i, omitted)
						  ? column_default(&statement, i)
						  : NULL;

		if (value != NULL)
			evaluate_into(lj_operand_compile(value), row, i);
	}
	lj_become_caller(&scope);
	MemoryContextSwitchTo(old);
	end_statement(&statement);
}

/*
 * Inserts a row, unless its key is taken.  An omitted column is left to the table, unless
 * it has been given a default already.
 */
bool
lj_upsert_insert(LjNamed *lookup, LjValues row, const Bitmapset *omitted,
				 const LjLegacy *legacy, LjValues *result)
{
	Statement statement;
	StringInfoData values;
	bool drawn = false;

	begin_statement(&statement, lookup);
	if (legacy != NULL)
		declare_params(&statement, legacy);
	initStringInfo(&values);
	appendStringInfo(&statement.sql, "INSERT INTO %s (", statement.table_name);
	for (int i = 0; i < lookup->shape.ncolumns; i++)
	{
		const char *comma = i > 0 ? ", " : "";

		if (i < statement.definition->nidentity)
			drawn |=
				bms_is_member(i, omitted) && source_column(&statement, i)->attidentity;
		else if (row.nulls[i] && (bms_is_member(i, omitted) ||
								  bms_is_member(i, statement.definition->surrogate)))
			continue;
		appendStringInfo(&statement.sql, "%s%s", comma, column_name(&statement, i));
		appendStringInfo(&values, "%s%s", comma, new_value(&statement, row, i));
	}
	if (legacy != NULL)
		append_attributes(&statement, ", ", "", legacy->attributes);
	for (int i = 0; legacy != NULL && i < legacy->desc->natts; i++)
		appendStringInfo(
			&values, ", %s",
			bind_value(&statement, lookup->shape.ncolumns + i, legacy->values, i));
	appendStringInfo(&statement.sql, ") %sVALUES (%s",
					 drawn ? "OVERRIDING SYSTEM VALUE " : "", values.data);
	append_list(&statement, ") ON CONFLICT (", statement.definition->nidentity,
				column_name);
	appendStringInfoString(&statement.sql, ") DO NOTHING");
	append_returning(&statement);
	return run_statement(&statement, result);
}

static bool
keeps_value(const Statement *statement, LjValues row, int column)
{
	Form_pg_attribute attribute = source_column(statement, column);

	return attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS ||
		   (row.nulls[column] && attribute->attnotnull);
}

static bool
run_update(Statement *statement, LjValues identity, LjValues row,
		   const Bitmapset *columns, const NullableDatum *old_end, LjValues *result)
{
	const char *separator = " SET ";

	if (bms_is_empty(columns))
	{
		end_statement(statement);
		return lj_upsert_select(statement->lookup, identity, result);
	}
	appendStringInfo(&statement->sql, "UPDATE %s t", statement->table_name);
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0; separator = ", ")
		appendStringInfo(&statement->sql, "%s%s = %s", separator,
						 column_name(statement, i), new_value(statement, row, i));
	append_where(statement, identity);
	if (old_end != NULL)
		append_end_check(statement, *old_end);
	append_returning(statement);
	return run_statement(statement, result);
}

/* Sets these columns.  If an end is given, the row must still have that. */
bool
lj_upsert_update(LjNamed *lookup, LjValues identity, LjValues row,
				 const Bitmapset *columns, const NullableDatum *old_end, LjValues *result)
{
	Statement statement;

	begin_statement(&statement, lookup);
	return run_update(&statement, identity, row, columns, old_end, result);
}

/* Sets all but the key, the start and the omitted columns, and none to a refused NULL. */
bool
lj_upsert_replace(LjNamed *lookup, LjValues row, const Bitmapset *omitted,
				  LjValues *result)
{
	Statement statement;
	Bitmapset *columns = NULL;

	begin_statement(&statement, lookup);
	for (int i = statement.definition->nidentity; i < lookup->shape.ncolumns; i++)
	{
		if (!bms_is_member(i, omitted) && !keeps_value(&statement, row, i))
			columns = bms_add_member(columns, i);
	}
	return run_update(&statement, row, row, columns, NULL, result);
}

bool
lj_upsert_delete(LjNamed *lookup, LjValues identity, LjValues *result)
{
	Statement statement;

	begin_statement(&statement, lookup);
	appendStringInfo(&statement.sql, "DELETE FROM %s t", statement.table_name);
	append_where(&statement, identity);
	append_returning(&statement);
	return run_statement(&statement, result);
}

/* Of many rows: so many of the parameters, and then these attributes of the table. */
static TupleDesc
describe_rows(const Statement *statement, int nparams, const List *attributes)
{
	TupleDesc desc = CreateTemplateTupleDesc(nparams + list_length(attributes));

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column =
			i < nparams ? NULL
						: TupleDescAttr(RelationGetDescr(statement->table),
										list_nth_int(attributes, i - nparams) - 1);

		TupleDescInitEntry(desc, i + 1, psprintf("c%d", i + 1),
						   column != NULL ? column->atttypid : param_type(statement, i),
						   column != NULL ? column->atttypmod : -1, 0);
	}
	return desc;
}

/* Lets the statement read them. */
static void
register_store(Statement *statement, TupleDesc desc, Tuplestorestate *store,
			   int64 most_declared)
{
	EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));
	int64 count = Min(tuplestore_tuple_count(store), most_declared);

	*relation = (EphemeralNamedRelationData){
		{ROWS_NAME, InvalidOid, desc, ENR_NAMED_TUPLESTORE, (double) count}, store};
	SPI_register_relation(relation);
	statement->has_many_rows = true;
}

static Tuplestorestate *
register_rows(Statement *statement, const List *rows, int nparams)
{
	TupleDesc desc = describe_rows(statement, nparams, NIL);
	Tuplestorestate *store = tuplestore_begin_heap(false, false, MAX_KILOBYTES);

	foreach_ptr(LjValues, row, rows)
		tuplestore_putvalues(store, desc, row->values, row->nulls);
	register_store(statement, desc, store, MOST_DECLARED_ROWS);
	return store;
}

/* Of many rows, so many columns from the first on. */
static void
append_params(Statement *statement, const char *before, int first, int count)
{
	for (int i = first; i < first + count; i++, before = ", ")
		appendStringInfo(&statement->sql, "%sr.c%d", before, i + 1);
}

static void
append_names(Statement *statement, const char *before, const Bitmapset *columns)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0; before = ", ")
		appendStringInfo(&statement->sql, "%s%s", before, column_name(statement, i));
}

static void
append_assignments(Statement *statement, const Bitmapset *columns,
				   const Bitmapset *kept_if_null)
{
	const char *before = " SET ";

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0; before = ", ")
	{
		const char *name = column_name(statement, i);

		if (bms_is_member(i, kept_if_null))
			appendStringInfo(&statement->sql, "%s%s = COALESCE(r.c%d, %s)", before, name,
							 i + 1, column_value(statement, i));
		else
			appendStringInfo(&statement->sql, "%s%s = r.c%d", before, name, i + 1);
	}
}

static void
write_insert(Statement *statement, const LjRowSet *set)
{
	const List *attributes = set->legacy != NULL ? set->legacy->attributes : NIL;
	const char *before = ") SELECT ";

	appendStringInfo(&statement->sql, "INSERT INTO %s", statement->table_name);
	append_names(statement, " (", set->columns);
	append_attributes(statement, ", ", "", attributes);
	for (int i = -1; (i = bms_next_member(set->columns, i)) >= 0; before = ", ")
		append_params(statement, before, i, 1);
	append_params(statement, ", ", statement->lookup->shape.ncolumns,
				  list_length(attributes));
	appendStringInfoString(&statement->sql, " FROM " ROWS_NAME " r");
}

static void
write_for_rows(Statement *statement, CmdType command, const LjRowSet *set)
{
	StringInfo sql = &statement->sql;

	if (command == CMD_INSERT)
	{
		write_insert(statement, set);
		return;
	}
	if (command == CMD_UPDATE)
	{
		appendStringInfo(sql, "UPDATE %s t", statement->table_name);
		append_assignments(statement, set->columns, set->kept_if_null);
		appendStringInfoString(sql, " FROM " ROWS_NAME " r");
	}
	else if (command == CMD_SELECT)
		appendStringInfo(sql, "SELECT FROM %s t, " ROWS_NAME " r", statement->table_name);
	else
		appendStringInfo(sql, "DELETE FROM %s t USING " ROWS_NAME " r",
						 statement->table_name);
	statement->identity_at = 0;
	append_where(statement, *(LjValues *) linitial(set->rows));
	if (set->checks_end)
		append_end_check(statement, (NullableDatum){0});
	for (int i = -1;
		 command == CMD_SELECT && (i = bms_next_member(set->columns, i)) >= 0;)
		append_sameness(statement, i, psprintf("r.c%d", i + 1));
}

/* Without a lookup join, whose progress would be shown in the place of the caller's. */
static SPIPlanPtr
plan_for_rows(const Statement *statement)
{
	SPIPlanPtr plan = SPI_prepare(statement->sql.data, 0, NULL);
	int level = NewGUCNestLevel();

	set_config_option("lookupjoin.enabled", "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	ReleaseCachedPlan(SPI_plan_get_cached_plan(plan), NULL);
	AtEOXact_GUC(false, level);
	return plan;
}

/*
 * For new versions, each an LjValues that goes on with the key and start of an old one.
 * Those have their NULLs in the same columns.  The result has them in order, without any
 * whose old one is missing.  lj_upsert_rows() ends its tuplestore.
 */
LjLegacy *
lj_upsert_read_legacies(LjNamed *lookup, const List *attributes, const List *heirs,
						Size memory)
{
	int ncolumns = lookup->shape.ncolumns;
	LjValues *first = linitial(heirs);
	LjLegacy *legacy = palloc(sizeof(LjLegacy));
	SPIExecuteOptions options = {.dest = CreateDestReceiver(DestTuplestore)};
	Statement statement;
	Tuplestorestate *store;
	LjReaderScope scope;
	MemoryContext old;

	begin_statement(&statement, lookup);
	old = MemoryContextSwitchTo(statement.context);
	*legacy =
		(LjLegacy){attributes, describe_rows(&statement, ncolumns, attributes),
				   .heirs = tuplestore_begin_heap(false, false, (int) (memory / 1024))};
	MemoryContextSwitchTo(old);
	SetTuplestoreDestReceiverParams(options.dest, legacy->heirs, statement.context, false,
									NULL, NULL);
	store = register_rows(&statement, heirs, statement.nparams);
	append_params(&statement, "SELECT ", 0, ncolumns);
	append_attributes(&statement, ", ", "t.", attributes);
	appendStringInfo(&statement.sql, " FROM %s t, " ROWS_NAME " r", statement.table_name);
	append_where(&statement,
				 (LjValues){first->values + ncolumns, first->nulls + ncolumns});
	append_params(&statement, " ORDER BY ", 0, statement.definition->nidentity);
	become_heir(&statement, attributes, &scope);
	if (SPI_execute_plan_extended(plan_for_rows(&statement), &options) < 0)
		elog(ERROR, "could not run \"%s\"", statement.sql.data);
	lj_become_caller(&scope);
	tuplestore_end(store);
	end_statement(&statement);
	return legacy;
}

/* Also ends it, and the store of its rows. */
static uint64
run_for_rows(Statement *statement, Tuplestorestate *store)
{
	LjReaderScope scope;
	uint64 processed;

	lj_become_writer(statement->definition, &scope);
	if (lj_deferred_execute(0, plan_for_rows(statement), NULL, NULL) < 0)
		elog(ERROR, "could not run \"%s\"", statement->sql.data);
	processed = SPI_processed;
	lj_become_caller(&scope);
	tuplestore_end(store);
	end_statement(statement);
	return processed;
}

/*
 * One statement for lj_write_rows(), or one that only finds the rows.  It gives no column
 * a default.
 */
uint64
lj_upsert_rows(LjNamed *lookup, CmdType command, const LjRowSet *set)
{
	Statement statement;
	Tuplestorestate *store;

	begin_statement(&statement, lookup);
	if (set->legacy != NULL)
		register_store(&statement, set->legacy->desc, store = set->legacy->heirs,
					   MOST_DECLARED_ROWS);
	else
		store = register_rows(&statement, set->rows,
							  lookup->shape.ncolumns +
								  (set->checks_end ? statement.definition->end + 1 : 0));
	write_for_rows(&statement, command, set);
	return run_for_rows(&statement, store);
}

typedef struct Kept
{
	TupleDesc desc;
	Tuplestorestate *store;
} Kept;

static bool
keep_identity(void *arg, Datum *values, bool *nulls)
{
	const Kept *kept = arg;

	tuplestore_putvalues(kept->store, kept->desc, values, nulls);
	return true;
}

/*
 * Deletes the rows whose key and start are not among those produced.  It leaves inferred
 * ones, and those with a NULL there.
 */
uint64
lj_upsert_delete_others(LjNamed *lookup, LjProducer produce, void *arg, Size memory)
{
	const LjDefinition *definition = &lookup->shape.definition;
	LjValues present = lj_values_create(&lookup->shape);
	Statement statement;
	Kept kept;

	begin_statement(&statement, lookup);
	kept = (Kept){describe_rows(&statement, definition->nidentity, NIL),
				  tuplestore_begin_heap(false, false, (int) (memory / 1024))};
	produce(arg, keep_identity, &kept);
	register_store(&statement, kept.desc, kept.store, PG_INT64_MAX);
	statement.identity_at = 0;
	memset(present.nulls, false, definition->nidentity);
	appendStringInfo(&statement.sql,
					 "DELETE FROM %s t WHERE NOT EXISTS (SELECT FROM " ROWS_NAME " r",
					 statement.table_name);
	append_where(&statement, present);
	appendStringInfoChar(&statement.sql, ')');
	for (int i = 0; i < definition->nidentity; i++)
		appendStringInfo(&statement.sql, " AND %s IS NOT NULL",
						 qualified_name(&statement, i));
	if (definition->inferred >= 0)
		appendStringInfo(&statement.sql, " AND %s IS NOT TRUE",
						 column_value(&statement, definition->inferred));
	return run_for_rows(&statement, kept.store);
}

/*
 * upsert.c
 *		Writes and runs the statements that write a named lookup's source table.
 *
 * Values are always parameters: $1 to $n are a stored row, and those that follow are the
 * key and start of the row to find.  A statement's text depends on which values are NULL,
 * so a lookup keeps a few of them prepared.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "executor/spi.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "named/origin.h"
#include "named/rights.h"
#include "named/upsert.h"

#define MAX_PREPARED 32

typedef struct Prepared
{
	char *sql;
	SPIPlanPtr plan;
	MemoryContextCallback release;
} Prepared;

/* A statement that is being written. */
typedef struct Statement
{
	LjLookup *lookup;
	const LjDefinition *definition;
	Relation table;
	const char *table_name;
	StringInfoData sql;
	int nparams;
	Datum *params;
	char *nulls;
} Statement;

static void
begin_statement(Statement *statement, LjLookup *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	lj_origin_resolve(lookup);
	SPI_connect();
	statement->lookup = lookup;
	statement->definition = definition;
	statement->table = table_open(lookup->origin.relid, NoLock);
	statement->table_name = quote_qualified_identifier(
		get_namespace_name_or_temp(RelationGetNamespace(statement->table)),
		RelationGetRelationName(statement->table));
	initStringInfo(&statement->sql);
	statement->nparams = lookup->shape.ncolumns + definition->nidentity;
	statement->params = palloc0(statement->nparams * sizeof(Datum));
	statement->nulls = memset(palloc(statement->nparams), 'n', statement->nparams);
}

static const char *
column_name(const Statement *statement, int column)
{
	return quote_identifier(NameStr(lj_column(statement->definition, column)->attname));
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

	if (source_column(statement, column)->atttypid == type)
		return column_name(statement, column);
	return psprintf("%s::%s", column_name(statement, column),
					format_type_extended(
						type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

static const char *
bind_value(Statement *statement, int param, LjValues row, int column)
{
	statement->params[param] = row.values[column];
	statement->nulls[param] = row.nulls[column] ? 'n' : ' ';
	return psprintf("$%d", param + 1);
}

static void
append_condition(Statement *statement, LjValues identity, int column)
{
	const LjShape *shape = &statement->lookup->shape;
	Form_pg_attribute attribute = lj_column(statement->definition, column);

	if (identity.nulls[column])
	{
		appendStringInfo(&statement->sql, "%s IS NULL", column_name(statement, column));
		return;
	}
	generate_operator_clause(
		&statement->sql, column_value(statement, column), attribute->atttypid,
		lj_shape_equality(shape, column),
		bind_value(statement, shape->ncolumns + column, identity, column),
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
	append_list(statement, " RETURNING ", statement->lookup->shape.ncolumns,
				column_value);
}

static void
release_plan(void *arg)
{
	SPI_freeplan(((Prepared *) arg)->plan);
}

static void
keep_plan(LjLookup *lookup, const char *sql, SPIPlanPtr plan)
{
	MemoryContext old = MemoryContextSwitchTo(lookup->context);
	Prepared *prepared = palloc(sizeof(Prepared));

	*prepared = (Prepared){pstrdup(sql), plan, {release_plan, prepared}};
	lookup->statements = lappend(lookup->statements, prepared);
	SPI_keepplan(plan);
	MemoryContextRegisterResetCallback(lookup->context, &prepared->release);
	MemoryContextSwitchTo(old);
}

static SPIPlanPtr
get_plan(const Statement *statement)
{
	LjLookup *lookup = statement->lookup;
	Oid *types;
	SPIPlanPtr plan;
	ListCell *cell;

	foreach(cell, lookup->statements)
	{
		if (strcmp(((Prepared *) lfirst(cell))->sql, statement->sql.data) == 0)
			return ((Prepared *) lfirst(cell))->plan;
	}
	types = palloc(statement->nparams * sizeof(Oid));
	for (int i = 0; i < statement->nparams; i++)
		types[i] = lj_column(statement->definition, i % lookup->shape.ncolumns)->atttypid;
	plan = SPI_prepare(statement->sql.data, statement->nparams, types);
	if (list_length(lookup->statements) < MAX_PREPARED)
		keep_plan(lookup, statement->sql.data, plan);
	return plan;
}

static bool
run_statement(Statement *statement, LjValues *result)
{
	const LjShape *shape = &statement->lookup->shape;
	HeapTuple tuple = NULL;
	LjOwnerScope scope;

	table_close(statement->table, NoLock);
	lj_become_owner(statement->definition, &scope);
	if (SPI_execute_plan(get_plan(statement), statement->params, statement->nulls, false,
						 0) < 0)
		elog(ERROR, "could not run \"%s\"", statement->sql.data);
	lj_become_caller(&scope);
	if (SPI_processed > 1)
		ereport(
			ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg(
				"lookup \"%s\" cannot tell apart rows of its source whose keys are null",
				statement->definition->name),
			errhint(
				"Write the source itself, or declare its unique index NULLS NOT DISTINCT."));
	if (SPI_processed > 0)
		tuple = SPI_copytuple(SPI_tuptable->vals[0]);
	SPI_finish();

	if (tuple == NULL)
		return false;
	heap_deform_tuple(tuple, shape->definition.columns, result->values, result->nulls);
	lj_shape_detoast(shape, result->values, result->nulls);
	return true;
}

bool
lj_source_select_row(LjLookup *lookup, LjValues identity, LjValues *result)
{
	Statement statement;

	begin_statement(&statement, lookup);
	append_list(&statement, "SELECT ", lookup->shape.ncolumns, column_value);
	appendStringInfo(&statement.sql, " FROM %s", statement.table_name);
	append_where(&statement, identity);
	return run_statement(&statement, result);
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

/* Inserts the first columns of a row, unless its key is taken. */
bool
lj_source_insert_row(LjLookup *lookup, LjValues row, int ncolumns, LjValues *result)
{
	Statement statement;

	begin_statement(&statement, lookup);
	appendStringInfo(&statement.sql, "INSERT INTO %s", statement.table_name);
	append_list(&statement, " (", ncolumns, column_name);
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(&statement.sql, "%s%s", i == 0 ? ") VALUES (" : ", ",
						 new_value(&statement, row, i));
	append_list(&statement, ") ON CONFLICT (", statement.definition->nidentity,
				column_name);
	appendStringInfoString(&statement.sql, ") DO NOTHING");
	append_returning(&statement);
	return run_statement(&statement, result);
}

/* Other tables refer to a surrogate key, so replacing its row must not draw a new one. */
static bool
keeps_value(const Statement *statement, LjValues row, int column)
{
	Form_pg_attribute attribute = source_column(statement, column);
	Node *fallback;

	if (attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS)
		return true;
	if (!row.nulls[column] || !attribute->attnotnull)
		return false;
	fallback = build_column_default(statement->table, attribute->attnum);
	return attribute->attidentity || (contain_volatile_functions(fallback) &&
									  !contain_volatile_functions_not_nextval(fallback));
}

/* Sets these columns; or, given none, replaces all but the key and start. */
bool
lj_source_update_row(LjLookup *lookup, LjValues identity, LjValues row,
					 const Bitmapset *columns, LjValues *result)
{
	Statement statement;
	int nset = 0;

	begin_statement(&statement, lookup);
	appendStringInfo(&statement.sql, "UPDATE %s", statement.table_name);
	for (int i = 0; i < lookup->shape.ncolumns; i++)
	{
		if (columns != NULL ? bms_is_member(i, columns)
							: i >= statement.definition->nidentity &&
								  !keeps_value(&statement, row, i))
			appendStringInfo(&statement.sql, "%s%s = %s", nset++ == 0 ? " SET " : ", ",
							 column_name(&statement, i), new_value(&statement, row, i));
	}
	if (nset == 0)
	{
		table_close(statement.table, NoLock);
		SPI_finish();
		return lj_source_select_row(lookup, identity, result);
	}
	append_where(&statement, identity);
	append_returning(&statement);
	return run_statement(&statement, result);
}

bool
lj_source_delete_row(LjLookup *lookup, LjValues identity, LjValues *result)
{
	Statement statement;

	begin_statement(&statement, lookup);
	appendStringInfo(&statement.sql, "DELETE FROM %s", statement.table_name);
	append_where(&statement, identity);
	append_returning(&statement);
	return run_statement(&statement, result);
}

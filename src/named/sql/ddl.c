/*
 * ddl.c
 *		Writes and runs the DDL of create_lookup().
 *
 * A lookup is replaced in place, because its row type is in its callers' plans, and views
 * and grants hang on it.  For the same reason a column that stays is never moved.  It
 * keeps its default and constraints, and its type too unless the source has changed that.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/catalog/source_query.h"
#include "named/sql/ddl.h"

static char *
type_text(Oid type, int32 typmod, Oid collation)
{
	char *name = format_type_with_typemod(type, typmod);

	if (!OidIsValid(collation) || collation == get_typcollation(type))
		return name;
	return psprintf("%s COLLATE %s", name, generate_collation_name(collation));
}

static char *
declared_type(const ColumnDef *column)
{
	return type_text(column->typeName->typeOid, column->typeName->typemod,
					 column->collOid);
}

/* The old options are dropped first. */
static void
append_options(StringInfo ddl, List *old, List *options)
{
	appendStringInfoString(ddl, "OPTIONS (");
	foreach_ptr(DefElem, option, old)
		appendStringInfo(ddl, "DROP %s, ", quote_identifier(option->defname));
	foreach_ptr(DefElem, option, options)
		appendStringInfo(ddl, "%s%s %s", foreach_current_index(option) > 0 ? ", " : "",
						 quote_identifier(option->defname),
						 quote_literal_cstr(strVal(option->arg)));
	appendStringInfoChar(ddl, ')');
}

static void
run_ddl(const char *ddl)
{
	SPI_connect();
	if (SPI_execute(ddl, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run \"%s\"", ddl);
	SPI_finish();
}

static char *
qualified_name(Oid relid)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
									  get_rel_name(relid));
}

/*
 * Writes the lookup's row of pg_class anew, and changes nothing: PUBLIC can hold no grant
 * option.  Unlike an ALTER, this waits for no reader.
 */
void
lj_ddl_touch(Oid relid)
{
	run_ddl(psprintf("REVOKE GRANT OPTION FOR SELECT ON %s FROM PUBLIC",
					 qualified_name(relid)));
}

/* The lookup may have the option already, in any letter case. */
void
lj_ddl_set_option(Oid relid, const char *name, const char *value)
{
	const char *action = "ADD";

	foreach_ptr(DefElem, option, GetForeignTable(relid)->options)
		if (pg_strcasecmp(option->defname, name) == 0)
		{
			name = option->defname;
			action = "SET";
		}
	run_ddl(psprintf("ALTER FOREIGN TABLE %s OPTIONS (%s %s %s)", qualified_name(relid),
					 action, quote_identifier(name), quote_literal_cstr(value)));
}

void
lj_ddl_create(const LjDeclaration *declaration)
{
	StringInfo ddl = makeStringInfo();

	appendStringInfo(ddl, "CREATE FOREIGN TABLE %s (", declaration->name);
	foreach_ptr(ColumnDef, column_def, declaration->columns)
		appendStringInfo(
			ddl, "%s%s %s", foreach_current_index(column_def) > 0 ? ", " : "",
			quote_identifier(column_def->colname), declared_type(column_def));
	appendStringInfoString(ddl, ") SERVER lookupjoin ");
	append_options(ddl, NIL, declaration->options);
	run_ddl(ddl->data);
}

/* The transaction that last wrote a column's definition. */
static TransactionId
defined_by(Oid relid, AttrNumber attnum, CommandId *command)
{
	HeapTuple tuple = SearchSysCacheAttNum(relid, attnum);
	TransactionId writer;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for attribute %d of relation %u", attnum, relid);
	writer = HeapTupleHeaderGetXmin(tuple->t_data);
	*command = TransactionIdIsCurrentTransactionId(writer)
				   ? HeapTupleHeaderGetCmin(tuple->t_data)
				   : FirstCommandId;
	ReleaseSysCache(tuple);
	return writer;
}

/*
 * A column that differs from an unchanged source's was declared so on purpose.  A
 * query's expression is as it was while the query's text is.
 */
static bool
is_declared_apart(Form_pg_attribute present, Query *source)
{
	TargetEntry *entry = lj_find_source_column(source, NameStr(present->attname));
	CommandId own_command;
	CommandId source_command;
	TransactionId own_writer;
	TransactionId source_writer;

	if (entry == NULL || entry->resorigcol <= 0)
		return true;
	own_writer = defined_by(present->attrelid, present->attnum, &own_command);
	source_writer = defined_by(entry->resorigtbl, entry->resorigcol, &source_command);
	if (TransactionIdIsCurrentTransactionId(own_writer) ||
		TransactionIdIsCurrentTransactionId(source_writer))
		return TransactionIdIsCurrentTransactionId(own_writer) &&
			   source_command <= own_command;
	return TransactionIdPrecedesOrEquals(source_writer, own_writer);
}

static bool
default_converts(Relation relation, AttrNumber attnum, const TypeName *type)
{
	Node *value = strip_implicit_coercions(build_column_default(relation, attnum));

	return coerce_to_target_type(NULL, value, exprType(value), type->typeOid,
								 type->typemod, COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST,
								 -1) != NULL;
}

static void
append_retype(StringInfo ddl, Relation relation, Form_pg_attribute present,
			  const ColumnDef *column)
{
	const char *name = quote_identifier(column->colname);
	const char *type = declared_type(column);

	if (strcmp(type, type_text(present->atttypid, present->atttypmod,
							   present->attcollation)) == 0)
		return;
	if (present->atthasdef &&
		!default_converts(relation, present->attnum, column->typeName))
		appendStringInfo(ddl, "ALTER %s DROP DEFAULT, ", name);
	appendStringInfo(ddl, "ALTER %s TYPE %s, ", name, type);
}

/* Adds and retypes columns.  Returns the numbers that the declared ones will have. */
static List *
append_columns(StringInfo ddl, Relation relation, const LjDeclaration *declaration,
			   bool new_source)
{
	AttrNumber last = RelationGetNumberOfAttributes(relation);
	List *attnums = NIL;

	foreach_ptr(ColumnDef, column, declaration->columns)
	{
		int attnum = attnameAttNum(relation, column->colname, false);
		TupleDesc desc = RelationGetDescr(relation);

		if (attnum == InvalidAttrNumber)
			appendStringInfo(ddl, "ADD %s %s, ", quote_identifier(column->colname),
							 declared_type(column));
		else if (new_source ||
				 !is_declared_apart(TupleDescAttr(desc, attnum - 1), declaration->source))
			append_retype(ddl, relation, TupleDescAttr(desc, attnum - 1), column);
		attnums = lappend_int(attnums, attnum != InvalidAttrNumber ? attnum : ++last);
	}
	return attnums;
}

static void
append_drops(StringInfo ddl, TupleDesc desc, List *kept)
{
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped && !list_member_int(kept, i + 1))
			appendStringInfo(ddl, "DROP %s, ",
							 quote_identifier(NameStr(TupleDescAttr(desc, i)->attname)));
	}
}

static void
note_order(const LjDeclaration *declaration, List *attnums)
{
	List *sorted = list_copy(attnums);

	list_sort(sorted, list_int_cmp);
	if (!equal(sorted, attnums))
		ereport(NOTICE,
				errmsg("lookup %s keeps the order of its columns, and new ones come last",
					   declaration->name),
				errhint("Drop it first to have them in the order of its source."));
}

/* The caller has locked the lookup. */
void
lj_ddl_alter(Oid relid, const LjDeclaration *declaration, bool new_source)
{
	Relation relation = table_open(relid, NoLock);
	StringInfo ddl = makeStringInfo();
	List *attnums;

	appendStringInfo(ddl, "ALTER FOREIGN TABLE %s ", declaration->name);
	attnums = append_columns(ddl, relation, declaration, new_source);
	append_drops(ddl, RelationGetDescr(relation), attnums);
	append_options(ddl, GetForeignTable(relid)->options, declaration->options);
	table_close(relation, NoLock);

	run_ddl(ddl->data);
	note_order(declaration, attnums);
}

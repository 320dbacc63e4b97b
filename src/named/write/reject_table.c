/*
 * reject_table.c
 *		Inserts rows into a table of rejects, by column name and with the caller's rights.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "named/write/reject_table.h"

#define REASON_COLUMN "reject_reason"

static void
release_plan(void *arg)
{
	LjRejectTable *table = arg;

	if (table->plan != NULL)
		SPI_freeplan(table->plan);
	table->plan = NULL;
}

/* It lasts as long as the memory context. */
LjRejectTable *
lj_rejects_create(MemoryContext context)
{
	LjRejectTable *table = MemoryContextAllocZero(context, sizeof(LjRejectTable));

	table->release = (MemoryContextCallback){release_plan, table};
	MemoryContextRegisterResetCallback(context, &table->release);
	return table;
}

/* The fields that have a name, in the same letters or in any case. */
static List *
fields_named(TupleDesc row, const char *name, int (*compare)(const char *, const char *))
{
	List *fields = NIL;

	for (int i = 0; i < row->natts; i++)
		if (!TupleDescAttr(row, i)->attisdropped &&
			compare(NameStr(TupleDescAttr(row, i)->attname), name) == 0)
			fields = lappend_int(fields, i);
	return fields;
}

/*
 * The fields of a row, from 0, that are meant for a column of the target.  Failing any of
 * just that name, those are the ones in another case that are for no other column.
 */
List *
lj_match_fields(TupleDesc row, TupleDesc target, const char *name)
{
	List *fields = fields_named(row, name, strcmp);

	if (fields != NIL)
		return fields;
	foreach_int(i, fields_named(row, name, pg_strcasecmp))
		if (fields_named(target, NameStr(TupleDescAttr(row, i)->attname), strcmp) == NIL)
			fields = lappend_int(fields, i);
	return fields;
}

/* The server's own error would be about a statement that nobody has written. */
static void
check_type(Relation target, Form_pg_attribute column, Oid given)
{
	if (!can_coerce_type(1, &given, &column->atttypid, COERCION_ASSIGNMENT))
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg(
				"column \"%s\" of table \"%s\" is of type %s, but a rejected row has type %s",
				NameStr(column->attname), RelationGetRelationName(target),
				format_type_be(column->atttypid), format_type_be(given)),
			errhint(
				"Give that column of the table of rejects the type text, so that it can keep any value."));
}

/* What to insert into a column of the target, or NULL to leave its default. */
static char *
column_value(Relation target, Form_pg_attribute column, TupleDesc row, Bitmapset **used)
{
	List *fields =
		lj_match_fields(row, RelationGetDescr(target), NameStr(column->attname));
	int field = fields != NIL ? linitial_int(fields) : -1;

	if (column->attisdropped || column->attgenerated)
		return NULL;
	if (field >= 0)
		*used = bms_add_member(*used, field);
	if (namestrcmp(&column->attname, REASON_COLUMN) == 0)
		return field < 0 ? psprintf("$%d", row->natts + 1)
						 : psprintf("COALESCE($%d, $%d::pg_catalog.text)", row->natts + 1,
									field + 1);
	if (field < 0)
		return NULL;
	check_type(target, column, TupleDescAttr(row, field)->atttypid);
	return psprintf("$%d", field + 1);
}

static char *
insert_statement(Relation target, TupleDesc row, Bitmapset **used)
{
	TupleDesc desc = RelationGetDescr(target);
	StringInfo names = makeStringInfo();
	StringInfo values = makeStringInfo();

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		const char *value = column_value(target, column, row, used);
		const char *comma = names->len > 0 ? ", " : "";

		if (value == NULL)
			continue;
		appendStringInfo(names, "%s%s", comma,
						 quote_identifier(NameStr(column->attname)));
		appendStringInfo(values, "%s%s", comma, value);
	}
	if (*used == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("the rejected row has no column in common with \"%s\"",
				   RelationGetRelationName(target)),
			errhint(
				"Columns are matched by name. To reject(), pass a table's or subquery's alias."));

	return psprintf(
		"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)",
		quote_qualified_identifier(get_namespace_name(RelationGetNamespace(target)),
								   RelationGetRelationName(target)),
		names->data, values->data);
}

/* For rows of this kind.  Returns those of their fields that the table has. */
Bitmapset *
lj_rejects_prepare(LjRejectTable *table, Oid relid, TupleDesc row)
{
	Relation target = table_open(relid, RowExclusiveLock);
	List *reason = fields_named(RelationGetDescr(target), REASON_COLUMN, strcmp);
	Oid *types = palloc((row->natts + 1) * sizeof(Oid));
	Bitmapset *used = NULL;
	const char *sql = insert_statement(target, row, &used);
	SPIPlanPtr plan;

	for (int i = 0; i < row->natts; i++)
		types[i] = TupleDescAttr(row, i)->attisdropped ? TEXTOID
													   : TupleDescAttr(row, i)->atttypid;
	types[row->natts] = TEXTOID;

	release_plan(table);
	SPI_connect();
	plan = SPI_prepare_cursor(sql, row->natts + 1, types, CURSOR_OPT_GENERIC_PLAN);
	SPI_keepplan(plan);
	SPI_finish();
	table->plan = plan;
	table->nfields = row->natts;
	table->keeps_reason =
		reason != NIL &&
		!TupleDescAttr(RelationGetDescr(target), linitial_int(reason))->attgenerated;
	table->warned &= table->target == relid;
	table->target = relid;
	table_close(target, NoLock);
	return used;
}

/* A loop may have a new call site for each row, so remember the statement too. */
static void
warn_of_lost_reason(LjRejectTable *table)
{
	static Oid last_target = InvalidOid;
	static TimestampTz last_statement = 0;

	table->warned = true;
	if (last_target == table->target &&
		last_statement == GetCurrentStatementStartTimestamp())
		return;
	last_target = table->target;
	last_statement = GetCurrentStatementStartTimestamp();
	ereport(
		WARNING, errcode(ERRCODE_WARNING),
		errmsg(
			"the reason for rejecting a row is not stored, because \"%s\" has no column \"%s\"",
			get_rel_name(table->target), REASON_COLUMN),
		errhint("Add the column %s, of type text.", REASON_COLUMN));
}

/* The reason is text, and follows the row's fields. */
void
lj_rejects_insert(LjRejectTable *table, Datum *values, const bool *isnull)
{
	char *nulls;

	SPI_connect();
	nulls = palloc(table->nfields + 1);
	for (int i = 0; i <= table->nfields; i++)
		nulls[i] = isnull[i] ? 'n' : ' ';
	if (SPI_execute_plan(table->plan, values, nulls, false, 0) != SPI_OK_INSERT)
		elog(ERROR, "could not insert a rejected row");
	SPI_finish();
	if (!isnull[table->nfields] && !table->keeps_reason && !table->warned)
		warn_of_lost_reason(table);
}

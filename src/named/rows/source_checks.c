/*
 * source_checks.c
 *		Checks that a lookup's source can be written, shared or followed.
 *
 * The caller has locked the source.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "named/catalog/clean.h"
#include "named/catalog/conversion.h"
#include "named/rows/source_checks.h"
#include "safety/expression.h"
#include "shorthand.h"

static bool
is_unique_on_identity(const LjDefinition *definition, Relation table, Relation index)
{
	Form_pg_index form = index->rd_index;
	Bitmapset *covered = NULL;

	if (!form->indisunique || !form->indimmediate || !form->indisvalid ||
		RelationGetIndexPredicate(index) != NIL ||
		form->indnkeyatts != definition->nidentity)
		return false;
	for (int i = 0; i < form->indnkeyatts; i++)
		covered = bms_add_member(covered, form->indkey.values[i]);
	for (int i = 0; i < definition->nidentity; i++)
	{
		if (!bms_is_member(
				attnameAttNum(table, NameStr(lj_column(definition, i)->attname), false),
				covered))
			return false;
	}
	return true;
}

/* NULL if the table has none. */
static Form_pg_attribute
source_column(const LjDefinition *definition, Relation table, int column)
{
	int attnum =
		attnameAttNum(table, NameStr(lj_column(definition, column)->attname), false);

	return attnum > 0 ? TupleDescAttr(RelationGetDescr(table), attnum - 1) : NULL;
}

/* A version's end and "confirmed_at" are given the start of another. */
static void
check_holds_starts(const LjDefinition *definition, Relation table, int column)
{
	Form_pg_attribute start = lj_column(definition, definition->start);
	Form_pg_attribute stored = source_column(definition, table, definition->start);
	const Form_pg_attribute targets[] = {lj_column(definition, column),
										 source_column(definition, table, column)};

	for (int i = 0; i < lengthof(targets); i++)
		if (targets[i] != NULL && lj_may_round(start, targets[i]) &&
			lj_may_round(stored, targets[i]))
			ereport(
				ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg(
					"column \"%s\" of writable lookup \"%s\" cannot hold every start of a version",
					NameStr(targets[i]->attname), definition->name),
				errdetail(
					"It is of type %s, and \"%s\" is of type %s.",
					format_type_with_typemod(targets[i]->atttypid, targets[i]->atttypmod),
					NameStr(start->attname),
					format_type_with_typemod(stored->atttypid, stored->atttypmod)),
				errhint("Give both columns the same type."));
}

/* Only for those who write versions.  Such a lookup can still be read. */
void
lj_check_source_of_versions(const LjDefinition *definition, Oid relid)
{
	Relation table = table_open(relid, NoLock);

	check_holds_starts(definition, table, definition->end);
	if (definition->confirmed >= 0)
		check_holds_starts(definition, table, definition->confirmed);
	table_close(table, NoLock);
}

void
lj_check_writable_source(const LjDefinition *definition, Oid relid)
{
	Relation table = table_open(relid, NoLock);
	bool unique = false;

	if (table->rd_rel->relkind != RELKIND_RELATION &&
		table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("source \"%s\" of a writable lookup is not a local table",
					   RelationGetRelationName(table)));
	foreach_oid(index_oid, RelationGetIndexList(table))
	{
		Relation index = index_open(index_oid, AccessShareLock);

		unique |= is_unique_on_identity(definition, table, index);
		index_close(index, AccessShareLock);
	}
	if (!unique)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
			errmsg("source \"%s\" of a writable lookup has no unique index on its key",
				   RelationGetRelationName(table)),
			errhint("Create a unique index on %s that is neither partial nor deferrable.",
					lj_describe_columns(definition, NULL, definition->nidentity)));
	table_close(table, NoLock);
}

/* The unique index may begin with the start, and then does not find a key's versions. */
void
lj_suggest_key_index(const LjDefinition *definition, Oid relid)
{
	Relation table = table_open(relid, NoLock);
	bool found = false;

	foreach_oid(index_oid, RelationGetIndexList(table))
	{
		Relation index = index_open(index_oid, AccessShareLock);

		for (int i = 0; i < definition->nkeys; i++)
			found |= index->rd_index->indkey.values[0] ==
						 source_column(definition, table, i)->attnum &&
					 RelationGetIndexPredicate(index) == NIL;
		index_close(index, AccessShareLock);
	}
	if (!found)
		ereport(NOTICE,
				errmsg("lookup \"%s\" has no index that begins with its key in \"%s\"",
					   definition->name, RelationGetRelationName(table)),
				errdetail("Each write of a version may have to read a whole index."),
				errhint("Create an index on %s.",
						lj_describe_columns(definition, NULL, definition->nkeys)));
	table_close(table, NoLock);
}

static bool
has_index_on(Relation table, Node *expression)
{
	bool found = false;

	foreach_oid(index_oid, RelationGetIndexList(table))
	{
		Relation index = index_open(index_oid, AccessShareLock);

		found |= list_member(RelationGetIndexExpressions(index), expression);
		index_close(index, AccessShareLock);
	}
	return found;
}

/* A write looks for the table's rows by their cleaned key, which no plain index finds. */
void
lj_suggest_cleaned_index(const LjDefinition *definition, Oid relid)
{
	Relation table = table_open(relid, NoLock);
	List *dialect = deparse_context_for(RelationGetRelationName(table), relid);
	StringInfo columns = makeStringInfo();
	bool found = false;

	for (int i = 0; i < definition->nidentity; i++)
	{
		int attnum =
			attnameAttNum(table, NameStr(lj_column(definition, i)->attname), false);
		Form_pg_attribute source = TupleDescAttr(RelationGetDescr(table), attnum - 1);
		Node *value = (Node *) makeVar(1, attnum, source->atttypid, source->atttypmod,
									   source->attcollation, 0);

		if (lj_is_cleaned(definition, i))
		{
			value = lj_clean_expression(definition, i, value);
			found |= has_index_on(table, eval_const_expressions(NULL, value));
		}
		appendStringInfo(columns, "%s%s", i > 0 ? ", " : "",
						 deparse_expression(value, dialect, false, false));
	}
	if (table->rd_rel->relrowsecurity &&
		definition->options.read_as != LJ_READ_AS_OWNER &&
		definition->options.letter_case != LJ_CASE_KEPT)
		ereport(
			NOTICE,
			errmsg(
				"under row security, lookup \"%s\" can use no index to find a cleaned key in \"%s\"",
				definition->name, RelationGetRelationName(table)),
			errdetail(
				"Each write may have to read the whole table, since upper() and lower() are not leakproof."),
			errhint(
				"Keep the table's keys in one letter case, and have \"clean_key\" only trim."));
	else if (!found)
		ereport(NOTICE,
				errmsg("lookup \"%s\" has no index to find a cleaned key in \"%s\"",
					   definition->name, RelationGetRelationName(table)),
				errdetail("Each write may have to read the whole table."),
				errhint("Use CREATE INDEX ON %s (%s).",
						lj_print_value(REGCLASSOID, ObjectIdGetDatum(relid)),
						columns->data));
	table_close(table, NoLock);
}

void
lj_check_shared_source(const LjDefinition *definition, const LjFingerprint *fingerprint)
{
	if (fingerprint->is_private ||
		get_rel_persistence(definition->relid) == RELPERSISTENCE_TEMP)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("lookup \"%s\" cannot be shared", definition->name),
			errdetail(
				"It is temporary, or reads a temporary table or a simple lookup, and those belong to one connection."),
			errhint("Set its option \"lifetime\" to session."));
}

/* The first of a relation and its partitions that is not a local table, if any. */
Oid
lj_find_unfollowable(Oid relid)
{
	foreach_oid(member, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		char kind = get_rel_relkind(member);

		if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
			return member;
	}
	return InvalidOid;
}

void
lj_check_followed_source(const LjDefinition *definition, Oid relid)
{
	Oid obstacle = lj_find_unfollowable(relid);

	if (OidIsValid(obstacle))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("lookup \"%s\" cannot follow \"%s\", which is not a local table",
					   definition->name, get_rel_name(obstacle)),
				errhint("Use the option \"ttl\" instead of \"follow\"."));
}

/* Could a query of a local table give other rows while its heap tuples are the same? */
bool
lj_source_is_opaque(Oid relid, Query *query)
{
	List *members = find_all_inheritors(relid, AccessShareLock, NULL);
	bool opaque = list_length(members) > PG_UINT16_MAX || query->hasSubLinks ||
				  linitial_node(RangeTblEntry, query->rtable)->securityQuals != NIL ||
				  !lj_is_immutable(query->targetList);

	foreach_oid(member, members)
	{
		Relation table = table_open(member, NoLock);

		opaque |=
			table->rd_tableam != NULL && table->rd_tableam != GetHeapamTableAmRoutine();
		table_close(table, NoLock);
	}
	return opaque;
}

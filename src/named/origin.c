/*
 * origin.c
 *		Resolves a named lookup's source, and reads it as the lookup's owner.
 *
 * The source is parsed afresh in each epoch in which it is read.  That takes its locks,
 * and leaves no plan that could be stale, for the price of one unprepared query in a
 * transaction.  Whether what was read before is still good is a separate question, which
 * the source's fingerprint answers.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_attribute.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/origin.h"
#include "named/query.h"
#include "named/rights.h"

/*
 * The part of the memory limit that a wrapper may use for the rows that it has fetched.
 */
#define BUFFER_SHARE 16

uint64 lj_catalog_epoch = 1;
uint64 lj_epoch = 1;

static void
report_recursion(const LjLookup *lookup)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		errmsg("lookup \"%s\" is defined over itself", lookup->shape.definition.name),
		errhint(
			"Its source cannot use it, even through a view, a function or another lookup."));
}

void
lj_origin_check_idle(const LjLookup *lookup)
{
	if (lookup->reading)
		report_recursion(lookup);
}

static void
append_acl(StringInfo fingerprint, int cache, HeapTuple tuple, AttrNumber column)
{
	bool isnull;
	Datum acl = SysCacheGetAttr(cache, tuple, column, &isnull);

	appendStringInfo(fingerprint, "%s ",
					 isnull ? "" : OidOutputFunctionCall(F_ARRAY_OUT, acl));
	ReleaseSysCache(tuple);
}

static void
append_options(StringInfo fingerprint, List *options)
{
	appendStringInfoString(fingerprint, nodeToString(options));
}

/* What decides, besides the rewritten query, which rows and values the owner gets. */
static void
append_relation(StringInfo fingerprint, Relation relation)
{
	Oid relid = RelationGetRelid(relation);
	bool foreign = relation->rd_rel->relkind == RELKIND_FOREIGN_TABLE;

	appendStringInfo(fingerprint, "%u %d ", relation->rd_rel->relowner,
					 pg_class_aclcheck(relid, GetUserId(), ACL_SELECT));
	append_acl(fingerprint, RELOID, SearchSysCache1(RELOID, ObjectIdGetDatum(relid)),
			   Anum_pg_class_relacl);
	for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(relation);
		 attnum++)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(relation), attnum - 1);

		if (attribute->attisdropped)
			continue;
		appendStringInfo(fingerprint, "%u %d %d ", attribute->atttypid,
						 attribute->atttypmod,
						 pg_attribute_aclcheck(relid, attnum, GetUserId(), ACL_SELECT));
		append_acl(fingerprint, ATTNUM, SearchSysCacheAttNum(relid, attnum),
				   Anum_pg_attribute_attacl);
		if (foreign)
			append_options(fingerprint, GetForeignColumnOptions(relid, attnum));
	}
	if (foreign)
	{
		append_options(fingerprint, GetForeignTable(relid)->options);
		append_options(fingerprint,
					   GetForeignServer(GetForeignTable(relid)->serverid)->options);
	}
}

/*
 * A text that changes with the source's definition, policies and grants, and not with
 * ANALYZE, VACUUM or TRUNCATE, which send the same invalidation messages.
 */
static char *
take_fingerprint(Query *query, List *relids)
{
	StringInfo fingerprint = makeStringInfo();
	ListCell *cell;

	appendStringInfoString(fingerprint, nodeToString(query));
	foreach(cell, relids)
	{
		/*
		 * One that is named only by a regclass constant need not exist, nor be a table.
		 */
		Relation relation = try_relation_open(lfirst_oid(cell), AccessShareLock);

		if (relation == NULL)
			continue;
		append_relation(fingerprint, relation);
		relation_close(relation, NoLock);
	}
	return fingerprint->data;
}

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

static void
check_writable(const LjDefinition *definition, Oid relid)
{
	Relation table = table_open(relid, NoLock);
	bool unique = false;
	ListCell *cell;

	if (table->rd_rel->relkind != RELKIND_RELATION &&
		table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("source \"%s\" of a writable lookup is not a local table",
					   RelationGetRelationName(table)));
	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		unique |= is_unique_on_identity(definition, table, index);
		index_close(index, AccessShareLock);
	}
	if (!unique)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
			errmsg("source \"%s\" of a writable lookup has no unique index on its key",
				   RelationGetRelationName(table)),
			errhint("Create a unique index on %s.",
					lj_describe_columns(definition, NULL, definition->nidentity)));
	table_close(table, NoLock);
}

static LjSource *
make_source(LjLookup *lookup, LjKey *key, Query *query)
{
	LjSource *source =
		lj_source_create(key, lookup->shape.layout, &lookup->counters->engine);

	lj_source_add_query(source, query, lj_options(lookup)->per_key);
	source->advice = "set the lookup's option \"mode\" to once";
	return source;
}

/* As the owner, in a context that becomes the origin's. */
static void
resolve(LjLookup *lookup, LjOrigin *origin)
{
	const LjDefinition *definition = &lookup->shape.definition;
	Query *query = lj_build_source_query(definition, false);
	List *functions;
	bool row_security;
	char *fingerprint;

	extract_query_dependencies((Node *) query, &origin->relids, &functions,
							   &row_security);
	if (list_member_oid(origin->relids, definition->relid))
		report_recursion(lookup);
	if (definition->options.source != NULL)
		origin->relid =
			RangeVarGetRelid(definition->options.source, AccessShareLock, false);
	if (definition->options.writable)
		check_writable(definition, origin->relid);

	fingerprint = take_fingerprint(query, origin->relids);
	if (origin->fingerprint == NULL)
		origin->fingerprint = MemoryContextStrdup(lookup->context, fingerprint);
	else if (strcmp(origin->fingerprint, fingerprint) != 0 && !lookup->obsolete)
	{
		lookup->obsolete = true;
		lj_epoch++;
	}
	origin->source = make_source(lookup, lookup->shape.key, query);
}

/*
 * Resolves the source for this epoch, and marks the lookup obsolete if that has changed.
 */
void
lj_origin_resolve(LjLookup *lookup)
{
	LjOrigin origin = {.epoch = lj_epoch, .fingerprint = lookup->origin.fingerprint};
	uint64 catalog_epoch = lj_catalog_epoch;
	LjOwnerScope scope;
	MemoryContext old;

	if (lookup->origin.epoch == lj_epoch)
		return;
	lj_origin_check_idle(lookup);
	origin.context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin origin",
										   ALLOCSET_DEFAULT_SIZES);
	old = MemoryContextSwitchTo(origin.context);
	lj_become_owner(&lookup->shape.definition, &scope);
	resolve(lookup, &origin);
	lj_become_caller(&scope);
	MemoryContextSwitchTo(old);

	MemoryContextSetParent(origin.context, lookup->context);
	if (lookup->origin.context != NULL)
		MemoryContextDelete(lookup->origin.context);
	origin.suspect = catalog_epoch != lj_catalog_epoch;
	lookup->origin = origin;
}

static LjSource *
choose_source(LjLookup *lookup, bool lock_rows)
{
	LjOrigin *origin = &lookup->origin;
	LjSource *source;

	if (lock_rows && origin->locking_source == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(origin->context);

		origin->locking_source =
			make_source(lookup, lookup->shape.identity,
						lj_build_source_query(&lookup->shape.definition, true));
		MemoryContextSwitchTo(old);
	}
	source = lock_rows ? origin->locking_source : origin->source;
	source->batch_size = lj_shape_batch_size(&lookup->shape);
	source->buffer_limit = lj_shape_memory_limit(&lookup->shape) / BUFFER_SHARE;
	return source;
}

/* Only to ask how many keys a request takes. */
LjSource *
lj_origin_source(LjLookup *lookup)
{
	lj_origin_resolve(lookup);
	return choose_source(lookup, false);
}

/*
 * Calls a function that reads the source, as the owner, in a memory context that ends
 * with the call.  The function must close its requests: the caller's code is never to run
 * while one is open.
 */
void
lj_origin_read(LjLookup *lookup, Snapshot snapshot, bool lock_rows, LjReadFunction read,
			   void *arg)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin read",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjOwnerScope scope;

	check_stack_depth();
	lj_origin_check_idle(lookup);
	PushCopiedSnapshot(snapshot);
	lj_origin_resolve(lookup);
	lj_become_owner(&lookup->shape.definition, &scope);
	lookup->reading = true;
	PG_TRY();
	{
		read(choose_source(lookup, lock_rows), GetActiveSnapshot(), arg);
	}
	PG_FINALLY();
	{
		lookup->reading = false;
	}
	PG_END_TRY();
	lj_become_caller(&scope);
	PopActiveSnapshot();

	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
}

/* The source's rows when it was last analyzed, or a negative number. */
double
lj_origin_rows(LjLookup *lookup)
{
	Relation relation;
	double rows;

	lj_origin_resolve(lookup);
	if (!OidIsValid(lookup->origin.relid))
		return -1;
	relation = table_open(lookup->origin.relid, NoLock);
	rows = relation->rd_rel->reltuples;
	table_close(relation, NoLock);
	return rows;
}

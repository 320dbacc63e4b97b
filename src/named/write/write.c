/*
 * write.c
 *		Writes a named lookup: its source if it has one, and what it holds.
 *
 * With a source, the table decides whether a key exists, and the row that it returns is
 * then put in the store, or its key forgotten by the cache.  Nothing here needs undoing
 * after an error: the rollback that follows does that.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "named/catalog/rights.h"
#include "named/freshness/own_writes.h"
#include "named/rows/holding.h"
#include "named/rows/values.h"
#include "named/write/column_rules.h"
#include "named/write/write.h"

/* Each failure means that another connection inserted the key and then deleted it. */
#define MAX_ATTEMPTS 100

void
lj_check_writable(const LjNamed *lookup)
{
	if (!lj_options(lookup)->writable)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("lookup \"%s\" is not writable", lookup->shape.definition.name),
				errhint("Set its option \"writable\" to true."));
}

void
lj_check_not_scanned(const LjNamed *lookup, const char *action)
{
	if (lookup->nsnapshots > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot %s lookup \"%s\" while it is being scanned", action,
					   lookup->shape.definition.name),
				errhint("Close the cursor that reads it, or use a separate statement."));
}

void
lj_check_key(const LjNamed *lookup, LjValues row)
{
	const LjDefinition *definition = &lookup->shape.definition;

	for (int i = 0; i < definition->nkeys; i++)
	{
		if (row.nulls[i] && !definition->options.match_nulls)
			ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
					errmsg("null value in key column \"%s\" of lookup \"%s\"",
						   NameStr(lj_column(definition, i)->attname), definition->name),
					errhint("Set the option \"match_nulls\" to allow NULL keys."));
	}
}

bool
lj_has_constraints(const LjNamed *lookup)
{
	Relation relation = table_open(lookup->shape.definition.relid, NoLock);
	TupleConstr *constraints = RelationGetDescr(relation)->constr;
	bool has =
		constraints != NULL && (constraints->has_not_null || constraints->num_check > 0);

	table_close(relation, NoLock);
	return has;
}

/* The planner trusts a foreign table's constraints, and only we can enforce them. */
void
lj_check_constraints(const LjNamed *lookup, LjValues row)
{
	const LjDefinition *definition = &lookup->shape.definition;
	Relation relation = table_open(definition->relid, NoLock);

	if (RelationGetDescr(relation)->constr != NULL)
	{
		EState *estate = CreateExecutorState();
		MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
		TupleTableSlot *slot =
			MakeSingleTupleTableSlot(definition->attributes, &TTSOpsHeapTuple);
		ResultRelInfo *info = makeNode(ResultRelInfo);

		ExecStoreHeapTuple(lj_values_to_tuple(&lookup->shape, row), slot, false);
		InitResultRelInfo(info, relation, 0, NULL, 0);
		ExecConstraints(info, slot, estate);
		MemoryContextSwitchTo(old);
		FreeExecutorState(estate);
	}
	table_close(relation, NoLock);
}

static void
report_taken(const LjNamed *lookup, LjValues row)
{
	const LjDefinition *definition = &lookup->shape.definition;

	ereport(
		ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
		errmsg("lookup \"%s\" already has a row for key %s", definition->name,
			   lj_describe_identity(definition, row.values, row.nulls)),
		errhint(
			"Set the option \"on_duplicate\" to first or last to keep or replace it."));
}

void
lj_report_skipped_write(const LjNamed *lookup)
{
	ereport(ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
			errmsg("a trigger or policy keeps lookup \"%s\" from writing the row",
				   lookup->shape.definition.name));
}

void
lj_report_changed_identity(const LjNamed *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	ereport(
		ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
		errmsg("a trigger changes %s in a new row of lookup \"%s\"",
			   lj_describe_columns(definition, NULL, definition->nidentity),
			   definition->name),
		errhint(
			"Give the values that the trigger would make, or set the option \"clean_key\"."));
}

/* The same row would start another version each time that it came. */
void
lj_report_changed_value(const LjNamed *lookup, int column)
{
	const LjDefinition *definition = &lookup->shape.definition;

	ereport(
		ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
		errmsg("a trigger changes column \"%s\" in a new version of lookup \"%s\"",
			   NameStr(lj_column(definition, column)->attname), definition->name),
		errdetail("The row would start another version each time that it is loaded."),
		errhint(
			"Give the value that the trigger would make, or name the column in \"audit\"."));
}

static void
require_right_to_replace(const LjNamed *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	if (lookup->shape.ncolumns > definition->nidentity)
		lj_require_right(definition, ACL_UPDATE, definition->nidentity,
						 lookup->shape.ncolumns);
}

static bool
same_identity(LjNamed *lookup, LjValues a, LjValues b)
{
	return lj_key_equal(lookup->shape.identity, LJ_LOOKUP, a.values, a.nulls, LJ_LOOKUP,
						b.values, b.nulls);
}

/* The store of a simple lookup, to be written. */
static LjStore **
own_store(LjNamed *lookup)
{
	LjAccess access = lj_latest_access(lookup);

	if (lj_simple_lookups_are_sources)
		lj_note_write(lookup->shape.definition.relid);

	lj_access_store(&access);
	return &lookup->holding.store;
}

/* Makes what is held agree with the source, which now has this row, or has lost it. */
static void
follow_source(LjNamed *lookup, LjValues row, bool exists)
{
	LjHolding *holding = &lookup->holding;

	lookup->written = true;
	lookup->write_command = GetCurrentCommandId(false);
	lj_named_forget(lookup, row.values, row.nulls);
	if (holding->store != NULL && !lookup->follows)
	{
		lj_store_delete_identity(holding->store, row.values, row.nulls);
		if (exists)
			lj_store_append(&holding->store, row.values, row.nulls);
	}
}

/* With order_by, a key keeps whichever row is first or last in that order. */
static LjOnDuplicate
policy_by_order(LjNamed *lookup, LjValues row)
{
	LjOnDuplicate policy = lj_options(lookup)->on_duplicate;
	LjStore *store;
	LjRef present;
	bool precedes;

	if (lookup->shape.row_order == NIL ||
		(policy != LJ_DUPLICATE_FIRST && policy != LJ_DUPLICATE_LAST))
		return policy;
	store = *own_store(lookup);
	present = lj_store_find_duplicate(store, row.values, row.nulls);
	precedes = present != LJ_NO_ROW &&
			   lj_order_compare(
				   lookup->shape.row_order, row,
				   lj_values_from_table(&lookup->shape, store->rows.table, present)) < 0;
	return precedes == (policy == LJ_DUPLICATE_FIRST) ? LJ_DUPLICATE_LAST
													  : LJ_DUPLICATE_FIRST;
}

/*
 * Adds to a set the columns that keep their values when one row replaces another: the
 * surrogate ones, and the audit ones too unless another changes.
 */
static Bitmapset *
kept_columns(LjNamed *lookup, LjValues row, const LjValues *present,
			 const Bitmapset *omitted)
{
	const LjDefinition *definition = &lookup->shape.definition;
	const LjColumnRules *rules = lj_source_rules(lookup);
	Bitmapset *kept = bms_union(omitted, rules->surrogate);

	if (present == NULL)
		return kept;
	lj_rules_fit_given(rules, row, lookup->shape.ncolumns);
	return lj_rules_replace(rules, kept, row, *present)
			   ? kept
			   : bms_add_members(kept, definition->audit);
}

static void
keep_simple_values(LjNamed *lookup, LjValues row)
{
	const LjDefinition *definition = &lookup->shape.definition;
	LjStore *store;
	LjValues present;
	Bitmapset *kept;
	LjRef ref;

	if (definition->surrogate == NULL && definition->audit == NULL)
		return;
	store = *own_store(lookup);
	if ((ref = lj_store_find_duplicate(store, row.values, row.nulls)) == LJ_NO_ROW)
		return;
	present = lj_values_from_table(&lookup->shape, store->rows.table, ref);
	kept = kept_columns(lookup, row, &present, NULL);
	lj_copy_columns(row, present, kept);
}

static LjWritten
put_simple(LjNamed *lookup, LjValues *row, LjOnDuplicate policy)
{
	LjStore **store = own_store(lookup);
	LjRef present = lj_store_find_duplicate(*store, row->values, row->nulls);

	if (present != LJ_NO_ROW && policy == LJ_DUPLICATE_ERROR)
		report_taken(lookup, *row);
	if (present != LJ_NO_ROW && policy == LJ_DUPLICATE_FIRST)
	{
		*row = lj_values_from_table(&lookup->shape, (*store)->rows.table, present);
		return LJ_WROTE_NOTHING;
	}
	if (present != LJ_NO_ROW && policy == LJ_DUPLICATE_LAST)
		require_right_to_replace(lookup);

	/* For a key that has no row, this unlinks the versions that it had. */
	if (present != LJ_NO_ROW
			? policy == LJ_DUPLICATE_LAST
			: !lj_shape_is_empty(&lookup->shape, row->values, row->nulls))
		lj_store_delete_identity(*store, row->values, row->nulls);
	lj_row_detoast(lookup->shape.layout, row->values, row->nulls);
	lj_store_append(store, row->values, row->nulls);
	return present == LJ_NO_ROW ? LJ_WROTE_NEW : LJ_WROTE_ANOTHER;
}

/* Returns false if the source has no such row.  Only "audit" needs the old one read. */
static bool
replace_source_row(LjNamed *lookup, LjValues *row, const Bitmapset *omitted)
{
	bool audited = lookup->shape.definition.audit != NULL;
	LjValues present = lj_values_create(&lookup->shape);

	if (audited && !lj_upsert_select(lookup, *row, &present))
		return false;
	return lj_upsert_replace(
		lookup, *row, kept_columns(lookup, *row, audited ? &present : NULL, omitted),
		row);
}

/* Applies the policy to the source's row for a key.  Returns false if there is none. */
static bool
meet_source_row(LjNamed *lookup, LjValues *row, const Bitmapset *omitted,
				LjOnDuplicate policy)
{
	const LjDefinition *definition = &lookup->shape.definition;
	LjValues present;

	if (policy == LJ_DUPLICATE_FIRST)
		return lj_upsert_select(lookup, *row, row);
	if (policy == LJ_DUPLICATE_LAST &&
		lj_has_right(definition, GetUserId(), ACL_UPDATE, definition->nidentity,
					 lookup->shape.ncolumns))
		return replace_source_row(lookup, row, omitted);

	present = lj_values_create(&lookup->shape);
	if (!lj_upsert_select(lookup, *row, &present))
		return false;
	if (policy != LJ_DUPLICATE_LAST)
		report_taken(lookup, *row);
	require_right_to_replace(lookup);
	return true;
}

/* The source, or the root of its partition tree, through which it can be written too. */
Oid
lj_writers_table(const LjNamed *lookup)
{
	Oid source = lookup->origin.relid;
	List *ancestors =
		get_rel_relispartition(source) ? get_partition_ancestors(source) : NIL;

	return ancestors != NIL ? llast_oid(ancestors) : source;
}

/* Has one transaction at a time make the writes that no unique index keeps apart. */
void
lj_lock_writers(LjNamed *lookup, const char *command)
{
	PreventCommandIfReadOnly(command);
	lj_origin_resolve(lookup);
	LockDatabaseObject(RelationRelationId, lj_writers_table(lookup), 0, ExclusiveLock);
}

/* The lock that that takes. */
LOCKTAG
lj_writers_lock(Oid table)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, table, 0);
	return tag;
}

static bool
has_null_identity(const LjNamed *lookup, LjValues row)
{
	return memchr(row.nulls, true, lookup->shape.definition.nidentity) != NULL;
}

/*
 * A unique index lets NULLs repeat.  So wait for other writers of them, and return
 * whether the source has the row by now.  Above READ COMMITTED the snapshot may not show
 * that row.
 */
static bool
claim_null_identity(LjNamed *lookup, LjValues row)
{
	LjAccess access = lj_latest_access(lookup);
	LjProbe probe = lj_values_to_probe(&lookup->shape, row, LJ_ASK_VERSIONS);
	LjValues present = lj_values_create(&lookup->shape);
	LjMatches matches;

	lj_lock_writers(lookup, "INSERT");
	if (lj_upsert_select(lookup, row, &present))
		return true;
	if (!IsolationUsesXactSnapshot())
		return false;
	access.snapshot = GetLatestSnapshot();
	access.to_modify = true;
	lj_matches_init(&matches, CurrentMemoryContext);
	lj_access_reload(&access, &probe, &matches);
	for (int64 i = 0; i < matches.count; i++)
		if (same_identity(
				lookup, row,
				lj_values_from_table(&lookup->shape, matches.table, matches.refs[i])))
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not serialize access due to concurrent update"));
	return false;
}

/* An insert that meets another connection's waits for it, and then finds its row. */
static LjWritten
put_sourced(LjNamed *lookup, LjValues *row, const Bitmapset *omitted,
			LjOnDuplicate policy)
{
	lj_rules_fit_given(lj_source_rules(lookup), *row, lookup->shape.definition.nidentity);
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
	{
		if (meet_source_row(lookup, row, omitted, policy))
			return policy == LJ_DUPLICATE_FIRST ? LJ_WROTE_NOTHING : LJ_WROTE_ANOTHER;
		if (has_null_identity(lookup, *row) && claim_null_identity(lookup, *row))
			continue;
		if (lj_upsert_insert(lookup, *row, omitted, NULL, row))
			return LJ_WROTE_NEW;
	}
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("lookup \"%s\" can neither find nor insert key %s in its source",
			   lookup->shape.definition.name,
			   lj_describe_identity(&lookup->shape.definition, row->values, row->nulls)),
		errhint(
			"A policy or trigger of the source may hide the row, or change the key."));
	pg_unreachable();
}

/*
 * Writes a row.  With a source, the stored columns that the caller has omitted take its
 * defaults, or keep their values.  A row is not an inferred one unless it says so.
 */
LjWritten
lj_write_put(LjNamed *lookup, LjValues *row, const Bitmapset *omitted, bool only_if_new)
{
	LjOnDuplicate policy =
		only_if_new ? LJ_DUPLICATE_FIRST : policy_by_order(lookup, *row);
	int inferred = lookup->shape.definition.inferred;
	LjWritten written;

	lj_origin_check_idle(lookup);
	if (!lj_options(lookup)->simple && !bms_is_empty(omitted) &&
		bms_next_member(omitted, -1) < lookup->shape.definition.nidentity)
		lj_upsert_default_identity(lookup, *row, omitted);
	lj_check_key(lookup, *row);
	if (inferred >= 0 && row->nulls[inferred])
	{
		lj_set_flag(*row, inferred, false);
		omitted = bms_del_member(bms_copy(omitted), inferred);
	}
	if (lj_options(lookup)->simple)
	{
		if (policy == LJ_DUPLICATE_LAST)
			keep_simple_values(lookup, *row);
		return put_simple(lookup, row, policy);
	}
	written = put_sourced(lookup, row, omitted, policy);
	follow_source(lookup, *row, true);
	return written;
}

/* A simple lookup has no table to check the points that we have computed. */
static void
check_simple_row(const LjNamed *lookup, LjValues row)
{
	const LjDefinition *definition = &lookup->shape.definition;
	const int points[] = {definition->start, definition->end, definition->confirmed};

	for (int i = 0; i < lengthof(points) && points[i] >= 0; i++)
	{
		Oid type = lj_column(definition, points[i])->atttypid;

		if (getBaseType(type) != type)
			domain_check(row.values[points[i]], row.nulls[points[i]], type, NULL, NULL);
	}
	lj_check_constraints(lookup, row);
}

/* Adds a row whose key and start are expected to be new.  False if they are not. */
bool
lj_write_insert(LjNamed *lookup, LjValues *row, const Bitmapset *omitted,
				const LjLegacy *legacy)
{
	LjValues stored;

	if (lj_options(lookup)->simple)
	{
		check_simple_row(lookup, *row);
		return put_simple(lookup, row, LJ_DUPLICATE_ERROR) == LJ_WROTE_NEW;
	}
	stored = lj_values_create(&lookup->shape);
	if (!lj_upsert_insert(lookup, *row, omitted, legacy, &stored))
		return false;
	if (!has_null_identity(lookup, *row) && !same_identity(lookup, *row, stored))
		lj_report_changed_identity(lookup);
	*row = stored;
	follow_source(lookup, *row, true);
	return true;
}

static int64
remove_simple(LjNamed *lookup, LjValues row)
{
	LjStore **store = own_store(lookup);
	int64 count = lj_store_delete_identity(*store, row.values, row.nulls);

	lj_store_collect(store);
	return count;
}

/*
 * Gives the row of that key and start these columns.  Returns false if there is none, or
 * if it has not the old end that is given.  A simple lookup drops a version that becomes
 * empty, since no write could find it again.
 */
bool
lj_write_change(LjNamed *lookup, LjValues *row, const Bitmapset *columns,
				const NullableDatum *old_end)
{
	if (lj_options(lookup)->simple)
	{
		if (lj_shape_is_empty(&lookup->shape, row->values, row->nulls))
			return remove_simple(lookup, *row) > 0;
		check_simple_row(lookup, *row);
		return put_simple(lookup, row, LJ_DUPLICATE_LAST) == LJ_WROTE_ANOTHER;
	}
	if (!lj_upsert_update(lookup, *row, *row, columns, old_end, row))
		return false;
	follow_source(lookup, *row, true);
	return true;
}

/* Deletes the version that a scan returned, unless it is gone already. */
static bool
delete_version(LjNamed *lookup, uint64 born)
{
	LjStore *store = *own_store(lookup);
	LjRef ref = lj_store_find_born(store, born);

	return ref != LJ_NO_ROW && lj_store_delete(store, ref);
}

static bool
update_simple(LjNamed *lookup, uint64 row_id, LjValues old, LjValues *row)
{
	LjOnDuplicate policy = policy_by_order(lookup, *row);
	bool moves = !same_identity(lookup, old, *row) ||
				 lj_shape_is_empty(&lookup->shape, old.values, old.nulls);

	if (moves && policy == LJ_DUPLICATE_FIRST &&
		lj_store_find_duplicate(*own_store(lookup), row->values, row->nulls) != LJ_NO_ROW)
		return false;
	delete_version(lookup, row_id);
	if (policy != LJ_DUPLICATE_ALL)
		return put_simple(lookup, row, policy) != LJ_WROTE_NOTHING;
	lj_row_detoast(lookup->shape.layout, row->values, row->nulls);
	lj_store_append(own_store(lookup), row->values, row->nulls);
	return true;
}

/* Changes the given stored columns of the row that a scan returned. */
bool
lj_write_update(LjNamed *lookup, uint64 row_id, LjValues old, LjValues *row,
				const Bitmapset *columns)
{
	lj_check_key(lookup, *row);
	if (lj_options(lookup)->simple)
		return update_simple(lookup, row_id, old, row);
	if (has_null_identity(lookup, *row) && !same_identity(lookup, old, *row) &&
		claim_null_identity(lookup, *row))
		report_taken(lookup, *row);

	/* No unique index sees that an untidy key of the table is the same. */
	if (lookup->shape.definition.cleaned != NULL && !same_identity(lookup, old, *row) &&
		lj_upsert_select(lookup, *row, row))
		report_taken(lookup, *row);
	if (!lj_upsert_update(lookup, old, *row, columns, NULL, row))
		return false;
	if (!same_identity(lookup, old, *row))
		follow_source(lookup, old, false);
	follow_source(lookup, *row, true);
	return true;
}

static bool
delete_sourced(LjNamed *lookup, LjValues *row)
{
	bool deleted = lj_upsert_delete(lookup, *row, row);

	follow_source(lookup, *row, false);
	return deleted;
}

/* Deletes the row that a scan returned. */
bool
lj_write_delete(LjNamed *lookup, uint64 row_id, LjValues *row)
{
	return lj_options(lookup)->simple ? delete_version(lookup, row_id)
									  : delete_sourced(lookup, row);
}

/* Removes every version whose range holds the point, as the source has them now. */
static int64
remove_versions(LjNamed *lookup, const LjProbe *probe)
{
	LjAccess access = lj_latest_access(lookup);
	LjProbe versions = *probe;
	LjMatches matches;
	LjValues *rows;
	int64 count = 0;

	versions.ask = LJ_ASK_VERSIONS;
	lj_matches_init(&matches, CurrentMemoryContext);
	if (lj_options(lookup)->simple)
	{
		LjStore **store = own_store(lookup);

		lj_store_find(*store, LJ_LATEST, &versions, &matches);
		for (int64 i = 0; i < matches.count; i++)
			lj_store_delete(*store, matches.refs[i]);
		lj_store_collect(store);
		return matches.count;
	}

	lj_access_reload(&access, &versions, &matches);
	rows = palloc(matches.count * sizeof(LjValues));
	for (int64 i = 0; i < matches.count; i++)
		rows[i] = lj_values_from_table(&lookup->shape, matches.table, matches.refs[i]);
	for (int64 i = 0; i < matches.count; i++)
		count += delete_sourced(lookup, &rows[i]);
	return count;
}

/* Returns how many rows the key had.  It is not void. */
int64
lj_write_remove(LjNamed *lookup, const LjProbe *probe)
{
	LjValues key;

	lj_origin_check_idle(lookup);
	if (probe->point != NULL)
		return remove_versions(lookup, probe);
	key = lj_values_from_probe(&lookup->shape, probe);
	return lj_options(lookup)->simple ? remove_simple(lookup, key)
									  : delete_sourced(lookup, &key);
}

static uint64
write_simple_rows(LjNamed *lookup, CmdType command, const List *rows)
{
	uint64 count = 0;

	foreach_ptr(LjValues, row, rows)
	{
		CHECK_FOR_INTERRUPTS();
		if (command == CMD_INSERT)
			count += lj_write_insert(lookup, row, NULL, NULL);
		else if (command == CMD_UPDATE)
			count += lj_write_change(lookup, row, NULL, NULL);
		else
			count += remove_simple(lookup, *row);
	}
	return count;
}

static uint64
note_statement(LjNamed *lookup, uint64 count)
{
	lookup->written = true;
	lookup->write_command = lj_command_after_writes();
	return count;
}

/*
 * Inserts, updates or deletes many rows, and returns how many it did.
 * Those to be found have their NULLs in the same columns of the key and start.  What the
 * lookup holds of its source is then void, as after any statement that writes that.
 */
uint64
lj_write_rows(LjNamed *lookup, CmdType command, const LjRowSet *set)
{
	if (lj_options(lookup)->simple)
		return write_simple_rows(lookup, command, set->rows);
	return note_statement(lookup, lj_upsert_rows(lookup, command, set));
}

/* Likewise, for a lookup with a source.  See lj_upsert_delete_others(). */
uint64
lj_write_delete_others(LjNamed *lookup, LjProducer produce, void *arg, Size memory)
{
	return note_statement(lookup, lj_upsert_delete_others(lookup, produce, arg, memory));
}

void
lj_write_truncate(LjNamed *lookup)
{
	if (!lj_options(lookup)->simple)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot truncate lookup \"%s\", which has a source",
				   lookup->shape.definition.name),
			errhint(
				"Use lookupjoin.free() to drop what it holds, or truncate its source."));
	lj_check_writable(lookup);
	lj_check_not_scanned(lookup, "truncate");
	lj_store_delete_all(*own_store(lookup));
}

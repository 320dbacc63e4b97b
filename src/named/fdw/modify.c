/*
 * modify.c
 *		INSERT, COPY, UPDATE, DELETE and TRUNCATE of named lookups.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "utils/hsearch.h"
#include "utils/rel.h"

#include "named/fdw/fdw.h"
#include "named/rows/registry.h"
#include "named/write/write.h"

typedef struct Modify
{
	Oid relid;
	LjNamed *lookup;
	uint64 epoch;		  /* in which that was opened */
	bool do_nothing;	  /* ON CONFLICT DO NOTHING */
	AttrNumber id_column; /* in the subplan's output */
	AttrNumber old_column;
	Bitmapset *omitted; /* stored columns */
	Bitmapset *updated;
	HTAB *done; /* row ids, where a join may bring a row twice */
} Modify;

static int
is_updatable(Relation relation)
{
	LjOptions options;

	lj_parse_options(GetForeignTable(RelationGetRelid(relation))->options, &options);
	return options.writable ? 1 << CMD_INSERT | 1 << CMD_UPDATE | 1 << CMD_DELETE : 0;
}

/* For UPDATE, PostgreSQL adds the old row itself. */
static void
add_update_targets(PlannerInfo *root, Index index, RangeTblEntry *rte, Relation relation)
{
	add_row_identity_var(
		root, makeVar(index, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0),
		index, "ctid");
	if (root->parse->commandType == CMD_DELETE)
		add_row_identity_var(
			root, makeVar(index, InvalidAttrNumber, RECORDOID, -1, InvalidOid, 0), index,
			"wholerow");
}

static LjNamed *
open_lookup(Modify *modify)
{
	if (modify->epoch != lj_epoch)
	{
		uint64 epoch = lj_epoch;

		modify->lookup = lj_registry_open(modify->relid);
		modify->epoch = epoch;
	}
	return modify->lookup;
}

/*
 * The attributes for which an INSERT has an expression.  Unlike the columns that it
 * names, these lack one that is DEFAULT, if the lookup has no default to put there.
 */
static List *
plan_modify(PlannerInfo *root, ModifyTable *plan, Index index, int subplan)
{
	List *assigned = NIL;

	foreach_ptr(TargetEntry, entry,
				plan->operation == CMD_INSERT ? root->parse->targetList : NIL)
		assigned = lappend_int(assigned, entry->resno);
	return assigned;
}

static bool
has_attribute(const Bitmapset *attributes, const LjShape *shape, int column)
{
	return bms_is_member(shape->definition.attribute_of[column] -
							 FirstLowInvalidHeapAttributeNumber,
						 attributes);
}

static void
begin_insert(ModifyTableState *state, ResultRelInfo *target)
{
	ModifyTable *plan = (ModifyTable *) state->ps.plan;
	Modify *modify = palloc0(sizeof(Modify));
	Bitmapset *named = ExecGetInsertedCols(target, state->ps.state);
	const LjShape *shape;

	modify->relid = RelationGetRelid(target->ri_RelationDesc);
	modify->do_nothing = plan != NULL && plan->onConflictAction == ONCONFLICT_NOTHING;
	target->ri_FdwState = modify;
	lj_check_writable(open_lookup(modify));

	shape = &modify->lookup->shape;
	for (int i = 0; i < shape->ncolumns; i++)
	{
		if (!has_attribute(named, shape, i))
			modify->omitted = bms_add_member(modify->omitted, i);
	}
}

/* A trigger may change any column. */
static Bitmapset *
updated_columns(const LjShape *shape, ResultRelInfo *target, EState *estate)
{
	Bitmapset *attributes = ExecGetAllUpdatedCols(target, estate);
	bool all = target->ri_TrigDesc != NULL && target->ri_TrigDesc->trig_update_before_row;
	Bitmapset *columns = NULL;

	for (int i = 0; i < shape->ncolumns; i++)
	{
		if (all || has_attribute(attributes, shape, i))
			columns = bms_add_member(columns, i);
	}
	return columns;
}

static void
begin_modify(ModifyTableState *state, ResultRelInfo *target, List *assigned, int index,
			 int flags)
{
	Plan *subplan = outerPlan(state->ps.plan);
	HASHCTL control = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(uint64),
					   .hcxt = CurrentMemoryContext};
	Modify *modify;

	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	begin_insert(state, target);
	modify = target->ri_FdwState;
	for (int i = 0; i < modify->lookup->shape.ncolumns; i++)
	{
		if (!list_member_int(assigned, modify->lookup->shape.definition.attribute_of[i]))
			modify->omitted = bms_add_member(modify->omitted, i);
	}
	modify->id_column = ExecFindJunkAttributeInTlist(subplan->targetlist, "ctid");
	modify->old_column = ExecFindJunkAttributeInTlist(subplan->targetlist, "wholerow");
	if (state->operation != CMD_UPDATE)
		return;
	modify->updated = updated_columns(&modify->lookup->shape, target, state->ps.state);
	if (!IsA(subplan, ForeignScan))
		modify->done = hash_create("updated rows of a lookup", 256, &control,
								   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static LjValues
read_slot(const LjNamed *lookup, TupleTableSlot *slot)
{
	slot_getallattrs(slot);
	return lj_values_from_attributes(&lookup->shape, slot->tts_values, slot->tts_isnull);
}

static TupleTableSlot *
fill_slot(const LjNamed *lookup, LjValues row, TupleTableSlot *slot)
{
	ExecForceStoreHeapTuple(lj_values_to_tuple(&lookup->shape, row), slot, false);
	ExecMaterializeSlot(slot);
	return slot;
}

/*
 * The planner trusts a foreign table's constraints, and for a simple lookup only we can
 * enforce them.  They are to hold for the cleaned key.
 */
static LjValues
new_row(LjNamed *lookup, ResultRelInfo *target, TupleTableSlot *slot, EState *estate)
{
	if (lj_options(lookup)->simple && lookup->shape.definition.cleaned != NULL)
		fill_slot(lookup, read_slot(lookup, slot), slot);
	if (lj_options(lookup)->simple &&
		RelationGetDescr(target->ri_RelationDesc)->constr != NULL)
		ExecConstraints(target, slot, estate);
	return read_slot(lookup, slot);
}

static LjValues
old_row(const Modify *modify, TupleTableSlot *plan_slot)
{
	bool isnull;

	return lj_values_from_datum(
		&modify->lookup->shape,
		ExecGetJunkAttribute(plan_slot, modify->old_column, &isnull));
}

static uint64
row_id(const Modify *modify, TupleTableSlot *plan_slot)
{
	bool isnull;

	return lj_tid_to_id((ItemPointer) DatumGetPointer(
		ExecGetJunkAttribute(plan_slot, modify->id_column, &isnull)));
}

/* For RETURNING and triggers: the source may have filled in or changed columns. */
static TupleTableSlot *
return_row(const LjNamed *lookup, LjValues row, TupleTableSlot *slot)
{
	if (lj_options(lookup)->simple && !TTS_EMPTY(slot))
		return slot;
	return fill_slot(lookup, row, slot);
}

/* Those that are NULL or hold the lookup's default, and no value from elsewhere. */
static Bitmapset *
omitted_columns(const Modify *modify, ResultRelInfo *target, LjValues row)
{
	TupleDesc desc = RelationGetDescr(target->ri_RelationDesc);
	bool triggered =
		target->ri_TrigDesc != NULL && target->ri_TrigDesc->trig_insert_before_row;
	Bitmapset *omitted = NULL;

	for (int i = -1; (i = bms_next_member(modify->omitted, i)) >= 0;)
	{
		AttrNumber attnum = modify->lookup->shape.definition.attribute_of[i];

		if (row.nulls[i] || (!triggered && target->ri_RootResultRelInfo == NULL &&
							 TupleDescAttr(desc, attnum - 1)->atthasdef))
			omitted = bms_add_member(omitted, i);
	}
	return omitted;
}

static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *target, TupleTableSlot *slot,
		   TupleTableSlot *plan_slot)
{
	MemoryContext old = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	Modify *modify = target->ri_FdwState;
	LjNamed *lookup = open_lookup(modify);
	LjValues row = new_row(lookup, target, slot, estate);
	bool written = lj_write_put(lookup, &row, omitted_columns(modify, target, row),
								modify->do_nothing) != LJ_WROTE_NOTHING;

	slot = written ? return_row(lookup, row, slot) : NULL;
	MemoryContextSwitchTo(old);
	return slot;
}

static TupleTableSlot *
update_row(EState *estate, ResultRelInfo *target, TupleTableSlot *slot,
		   TupleTableSlot *plan_slot)
{
	Modify *modify = target->ri_FdwState;
	uint64 id = row_id(modify, plan_slot);
	bool done = false;
	MemoryContext old;
	LjNamed *lookup;
	LjValues row;

	if (modify->done != NULL)
		hash_search(modify->done, &id, HASH_ENTER, &done);
	if (done)
		return NULL;

	old = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	lookup = open_lookup(modify);
	row = new_row(lookup, target, slot, estate);
	done = lj_write_update(lookup, id, old_row(modify, plan_slot), &row, modify->updated);
	slot = done ? return_row(lookup, row, slot) : NULL;
	MemoryContextSwitchTo(old);
	return slot;
}

static TupleTableSlot *
delete_row(EState *estate, ResultRelInfo *target, TupleTableSlot *slot,
		   TupleTableSlot *plan_slot)
{
	MemoryContext old = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	Modify *modify = target->ri_FdwState;
	LjNamed *lookup = open_lookup(modify);
	LjValues row = old_row(modify, plan_slot);
	bool deleted = lj_write_delete(lookup, row_id(modify, plan_slot), &row);

	slot = deleted ? return_row(lookup, row, ExecClearTuple(slot)) : NULL;
	MemoryContextSwitchTo(old);
	return slot;
}

static void
truncate_lookups(List *relations, DropBehavior behavior, bool restart_sequences)
{
	ListCell *cell;

	foreach(cell, relations)
		lj_write_truncate(lj_registry_open(RelationGetRelid((Relation) lfirst(cell))));
}

void
lj_set_modify_callbacks(FdwRoutine *routine)
{
	routine->IsForeignRelUpdatable = is_updatable;
	routine->AddForeignUpdateTargets = add_update_targets;
	routine->PlanForeignModify = plan_modify;
	routine->BeginForeignModify = begin_modify;
	routine->BeginForeignInsert = begin_insert;
	routine->ExecForeignInsert = insert_row;
	routine->ExecForeignUpdate = update_row;
	routine->ExecForeignDelete = delete_row;
	routine->ExecForeignTruncate = truncate_lookups;
}

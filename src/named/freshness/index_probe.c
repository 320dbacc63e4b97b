/*
 * index_probe.c
 *		Finds a key's rows in a followed table through its index, without a query.
 *
 * On a busy server nearly every transaction sees other commits than the last, and asks
 * the table. A request is parsed and planned, and so would be slower than the query that
 * the lookup replaces.  This stands in for it where the source's query only picks
 * columns.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "named/freshness/index_probe.h"

static bool
find_attributes(LjIndexProbe *plan, const LjShape *shape, const Query *query)
{
	for (int i = 0; i < shape->ncolumns; i++)
	{
		const Var *var = (Var *) list_nth_node(TargetEntry, query->targetList, i)->expr;

		if (!IsA(var, Var) || var->varattno <= 0)
			return false;
		plan->attributes[i] = var->varattno;
	}
	return true;
}

/* The key column that an index's column finds as the lookup compares it, or -1. */
static int
find_key_column(const LjIndexProbe *plan, const LjShape *shape, Relation index,
				int position)
{
	Oid collation = index->rd_indcollation[position];

	for (int i = 0; i < shape->definition.nkeys; i++)
		if (plan->attributes[i] == index->rd_index->indkey.values[position] &&
			collation == lj_column(&shape->definition, i)->attcollation &&
			get_op_opfamily_strategy(lj_shape_equality(shape, i),
									 index->rd_opfamily[position]) ==
				BTEqualStrategyNumber)
			return i;
	return -1;
}

static bool
starts_with_key(LjIndexProbe *plan, const LjShape *shape, Relation index)
{
	int nkeys = shape->definition.nkeys;
	uint32 found = 0;

	if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
		index->rd_index->indcheckxmin || index->rd_index->indnkeyatts < nkeys ||
		RelationGetIndexPredicate(index) != NIL)
		return false;
	for (int i = 0; i < nkeys; i++)
	{
		int column = plan->columns[i] = find_key_column(plan, shape, index, i);

		if (column < 0 || (found >> column & 1))
			return false;
		found |= (uint32) 1 << column;
	}
	return nkeys > 0;
}

static Oid
find_index(LjIndexProbe *plan, const LjShape *shape)
{
	Relation table = table_open(plan->table, NoLock);
	Oid found = InvalidOid;

	foreach_oid(index_oid, RelationGetIndexList(table))
	{
		Relation index = index_open(index_oid, AccessShareLock);

		if (!OidIsValid(found) && starts_with_key(plan, shape, index))
			found = index_oid;
		index_close(index, AccessShareLock);
	}
	table_close(table, NoLock);
	return found;
}

/* For the query of a source that is not opaque.  NULL if only that query will do. */
LjIndexProbe *
lj_index_probe_plan(const LjShape *shape, Query *query, MemoryContext context)
{
	const RangeTblEntry *rte = linitial(query->rtable);
	Size size = offsetof(LjIndexProbe, attributes) + shape->ncolumns * sizeof(AttrNumber);
	LjIndexProbe *plan = palloc(size);

	plan->table = rte->relid;
	if (rte->relkind != RELKIND_RELATION || has_subclass(rte->relid) ||
		query->sortClause != NIL || shape->definition.options.match_nulls ||
		!find_attributes(plan, shape, query))
		return NULL;
	plan->index = find_index(plan, shape);
	return OidIsValid(plan->index) ? memcpy(MemoryContextAlloc(context, size), plan, size)
								   : NULL;
}

static void
add_rows(SysScanDesc scan, const LjIndexProbe *plan, const LjShape *shape,
		 LjStash *answer)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin row",
												  ALLOCSET_SMALL_SIZES);
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);
		Datum *values = palloc(shape->ncolumns * sizeof(Datum));
		bool *nulls = palloc(shape->ncolumns * sizeof(bool));

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < shape->ncolumns; i++)
			values[i] = heap_getattr(tuple, plan->attributes[i],
									 RelationGetDescr(scan->heap_rel), &nulls[i]);
		lj_row_detoast(shape->layout, values, nulls);
		lj_stash_add(answer, values, nulls);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}

/* The caller has locked the table, and knows that the lookup's owner may read it. */
void
lj_index_probe_run(const LjIndexProbe *plan, const LjShape *shape, const LjProbe *probe,
				   Snapshot snapshot, LjStash *answer)
{
	Relation table = table_open(plan->table, NoLock);
	ScanKeyData keys[LJ_MAX_KEY_COLUMNS];
	SysScanDesc scan;

	for (int i = 0; i < shape->definition.nkeys; i++)
	{
		int column = plan->columns[i];

		ScanKeyEntryInitialize(
			&keys[i], 0, plan->attributes[column], BTEqualStrategyNumber, InvalidOid,
			lj_column(&shape->definition, column)->attcollation,
			get_opcode(lj_shape_equality(shape, column)), probe->values[column]);
	}
	scan = systable_beginscan(table, plan->index, true, snapshot, shape->definition.nkeys,
							  keys);
	add_rows(scan, plan, shape, answer);
	systable_endscan(scan);
	table_close(table, NoLock);
}

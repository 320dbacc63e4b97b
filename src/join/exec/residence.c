/*
 * residence.c
 *		Which keys of a spilled join stay in memory.
 *
 * Main rows with those keys are joined as they come, and never written.  They are as many
 * keys as fit, the most frequent of the main side among them.  The set can only shrink.
 */
#include "postgres.h"

#include "catalog/pg_statistic.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "join/exec/hidden_rows.h"
#include "join/exec/residence.h"

/* So few buckets save less than it costs to keep them. */
#define LEAST_BUCKETS (LJ_BUCKETS / 32)

/* Frequent keys get a place if they have this share of the main rows together. */
#define LEAST_HOT_SHARE 0.02

static HeapTuple
find_statistics(const LjNode *node)
{
	Oid table = node->plan.main_table;
	AttrNumber column;
	HeapTuple tuple = NULL;

	if (list_length(node->plan.main_key_names) != 1 ||
		lj_may_hide_rows(lj_node_estate(node)))
		return NULL;
	column = get_attnum(table, strVal(linitial(node->plan.main_key_names)));
	for (int inherited = true; tuple == NULL && inherited >= false; inherited--)
		tuple = SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(table),
								Int16GetDatum(column), BoolGetDatum(inherited));
	return tuple;
}

static uint8 *
mark_hot_buckets(LjNode *node, const AttStatsSlot *frequent)
{
	double share = 0;
	uint8 *hot;

	for (int i = 0; i < frequent->nnumbers; i++)
		share += frequent->numbers[i];
	if (share < LEAST_HOT_SHARE)
		return NULL;
	hot = MemoryContextAllocZero(node->memory.context, LJ_BUCKETS / BITS_PER_BYTE);
	for (int i = 0; i < frequent->nvalues; i++)
	{
		uint64 bucket =
			lj_key_hash(node->key, LJ_MAIN, &frequent->values[i], &(bool){false}) >>
			(64 - LJ_BUCKET_BITS);

		hot[bucket / 8] |= 1 << bucket % 8;
	}
	return hot;
}

/* The share is that of the lookup side which is expected to fit. */
LjResidence
lj_residence_choose(LjNode *node, double share)
{
	LjResidence residence = {(uint32) (share * LJ_BUCKETS)};
	HeapTuple statistics = find_statistics(node);
	AttStatsSlot frequent;

	if (residence.buckets < LEAST_BUCKETS)
		residence.buckets = 0;
	if (statistics == NULL)
		return residence;
	if (get_attstatsslot(&frequent, statistics, STATISTIC_KIND_MCV, InvalidOid,
						 ATTSTATSSLOT_VALUES | ATTSTATSSLOT_NUMBERS))
		residence.hot = mark_hot_buckets(node, &frequent);
	free_attstatsslot(&frequent);
	ReleaseSysCache(statistics);
	return residence;
}

/* Gives up some keys.  A few calls give up all. */
void
lj_residence_narrow(LjResidence *residence)
{
	if (residence->buckets == 0)
		lj_residence_end(residence);
	residence->buckets = residence->buckets / 4 * 3;
	if (residence->buckets < LEAST_BUCKETS)
		residence->buckets = 0;
}

void
lj_residence_end(LjResidence *residence)
{
	if (residence->hot != NULL)
		pfree(residence->hot);
	*residence = (LjResidence){0};
}

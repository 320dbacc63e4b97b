/*
 * sift_load.c
 *		Has the lookup side's scan drop the rows that no main row needs.
 *
 * That takes all of the main side in the queue.  It is also how a join that starts by key
 * learns, before its first request, whether its keys are so many that a scan is faster.
 */
#include "postgres.h"

#include "join/exec/node.h"

/* The sieve takes this part of the memory at most. */
#define SIEVE_SHARE 8

static bool
can_sift(LjNode *node)
{
	return node->plan.sifts_load && !node->run.rescans && !node->run.may_stop &&
		   node->queue.backlog == NULL && lj_input_can_sift(&node->sides[LJ_LOOKUP]);
}

typedef struct Sifting
{
	LjSieve *sieve;
	uint64 keys; /* about how many differ */
} Sifting;

static bool
add_to_sieve(void *arg, Datum *values, bool *nulls)
{
	Sifting *sifting = arg;

	if (sifting->sieve->bits != NULL && !nulls[0])
		sifting->keys += lj_sieve_add(sifting->sieve, values[0]);
	return sifting->sieve->bits != NULL;
}

static uint64
make_sieve(LjNode *node, LjSieve *sieve)
{
	const LjQueue *queue = &node->queue;
	Sifting sifting = {sieve};

	lj_sieve_start(
		sieve, &node->memory, node->memory_limit / SIEVE_SHARE, node->key, LJ_MAIN,
		Min((double) (queue->rows_read - queue->rows_done), LJ_SIEVE_MOST_KEYS));
	lj_queue_each_row(node, add_to_sieve, &sifting);
	return sifting.keys;
}

/* Reads ahead as far as it can, and counts. */
bool
lj_has_keys_worth_a_scan(LjNode *node)
{
	LjSieve sieve = {0};
	uint64 keys;

	if (!can_sift(node))
		return false;
	lj_queue_fill(node);
	keys = make_sieve(node, &sieve);
	lj_sieve_end(&sieve);
	return keys >= node->plan.keys_worth_a_scan;
}

/*
 * Before a load.  If this returns true, the table will suit only this scan.  Either way,
 * end the sieve when the load is over.
 */
bool
lj_sift_lookup_side(LjNode *node, LjSieve *sieve)
{
	if (!can_sift(node))
		return false;
	lj_queue_fill(node);
	if (node->queue.ended)
		make_sieve(node, sieve);
	if (sieve->bits == NULL)
		return false;
	lj_input_sift(&node->sides[LJ_LOOKUP], sieve, 0,
				  &node->report.rows_sifted[LJ_LOOKUP]);
	node->side.for_one_scan = true;
	return true;
}

typedef struct Keeping
{
	LjTable *table;
	Size most_bytes;
} Keeping;

static bool
add_to_table(void *arg, Datum *values, bool *nulls)
{
	Keeping *keeping = arg;

	return keeping->table->bytes <= keeping->most_bytes &&
		   lj_table_append(keeping->table, values, nulls) != LJ_NO_ROW;
}

/*
 * Before a load that is foreign, or too large.  Returns a table of all main rows if they
 * are few, or NULL.  The load will then suit only this scan.
 */
LjTable *
lj_few_main_rows(LjNode *node, bool may_read)
{
	Size row_bytes = node->sides[LJ_LOOKUP].layout->fixed_size + LJ_INDEX_BYTES_PER_ROW;
	bool is_large = lj_stock_may_hash_main(
		&node->plan, &node->state, (double) node->memory_limit / (double) row_bytes);
	LjTable *table;

	if (node->run.rescans || node->queue.backlog != NULL || node->key->ncolumns == 0)
		return NULL;
	if (is_large && may_read && !node->run.may_stop &&
		!(node->plan.main_reading.hazards & (LJ_HAZARD_FAILS | LJ_HAZARD_EFFECTS)))
		lj_queue_fill(node);
	if (!node->queue.ended ||
		!(is_large || (node->source != NULL && node->source->foreign)))
		return NULL;
	table =
		lj_table_create(&node->memory, node->key, LJ_MAIN, node->sides[LJ_MAIN].layout);
	if (!lj_queue_each_row(node, add_to_table,
						   &(Keeping){table, node->memory_limit / SIEVE_SHARE / 2}))
	{
		lj_table_destroy(table);
		return NULL;
	}
	lj_table_index(table);
	node->side.for_one_scan = true;
	return table;
}

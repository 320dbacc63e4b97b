/*
 * report.c
 *		Keeps the figures for EXPLAIN ANALYZE, and gathers those of parallel workers.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "storage/dsm.h"
#include "storage/spin.h"

#include "join/exec/node.h"

typedef struct LjSharedReport
{
	slock_t mutex;
	LjReport report;
} LjSharedReport;

/* Counts add up; sizes are those of the process that needed most, as for a Hash node. */
static void
add_report(LjReport *total, const LjReport *part)
{
	total->stats.requests += part->stats.requests;
	total->stats.keys_sent += part->stats.keys_sent;
	total->stats.rows_fetched += part->stats.rows_fetched;
	total->stats.rows_in_vain += part->stats.rows_in_vain;
	total->stats.evictions += part->stats.evictions;
	total->stats.hits += part->stats.hits;
	total->stats.misses += part->stats.misses;
	total->rows_sifted[LJ_MAIN] += part->rows_sifted[LJ_MAIN];
	total->rows_sifted[LJ_LOOKUP] += part->rows_sifted[LJ_LOOKUP];
	total->ranges_indexed += part->ranges_indexed;
	total->rows_added += part->rows_added;
	total->peak_memory = Max(total->peak_memory, part->peak_memory);
	total->peak_disk = Max(total->peak_disk, part->peak_disk);
	total->turned |= part->turned;
	total->joint_bytes = Max(total->joint_bytes, part->joint_bytes);
}

/* Every main row counts as a hit when it is read, until its key has to be asked for. */
void
lj_report_misses(LjNode *node, uint64 keys)
{
	node->report.stats.hits -= Min(node->report.stats.hits, keys);
	node->report.stats.misses += keys;
}

void
lj_report_disk(LjNode *node, uint64 bytes)
{
	node->report.peak_disk = Max(node->report.peak_disk, bytes);
}

/* Charges the statement with what is new. */
void
lj_report_count(LjReport *report)
{
	LjStats stats = report->stats;

	stats.hits += report->rows_sifted[LJ_MAIN];
	lj_counted_update(&report->counted, &stats, report->loads, report->peak_disk);
}

/* The figures of this process and of the workers that have finished. */
LjReport
lj_report_total(LjNode *node)
{
	LjReport total = node->report;

	total.stats.hits += total.rows_sifted[LJ_MAIN];
	total.peak_memory += node->memory.peak + node->queue.memory.peak +
						 (node->source ? node->source->buffer_peak : 0);
	add_report(&total, &node->workers.report);
	return total;
}

Size
lj_report_size(void)
{
	return sizeof(LjSharedReport);
}

/* Runs in the leader when the workers are gone, just before their shared memory is. */
static void
collect_report(dsm_segment *segment, Datum arg)
{
	LjNode *node = (LjNode *) DatumGetPointer(arg);

	add_report(&node->workers.report, &node->workers.shared->report);
	node->workers.segment = NULL;
}

/* After an error, the node's memory may go before the segment does. */
static void
cancel_collection(void *arg)
{
	LjNode *node = arg;

	if (node->workers.segment)
		cancel_on_dsm_detach(node->workers.segment, collect_report,
							 PointerGetDatum(node));
	node->workers.segment = NULL;
}

void
lj_report_share(LjNode *node, dsm_segment *segment, void *space)
{
	MemoryContext memory = lj_node_estate(node)->es_query_cxt;
	MemoryContextCallback *callback;

	node->workers.shared = memset(space, 0, sizeof(LjSharedReport));
	SpinLockInit(&node->workers.shared->mutex);
	if (segment == NULL)
		return;

	callback = MemoryContextAlloc(memory, sizeof(MemoryContextCallback));
	*callback = (MemoryContextCallback){cancel_collection, node};
	MemoryContextRegisterResetCallback(memory, callback);
	on_dsm_detach(segment, collect_report, PointerGetDatum(node));
	node->workers.segment = segment;
}

/* In a worker, hands its figures to the leader. */
void
lj_report_submit(LjNode *node)
{
	LjReport own;

	if (!IsParallelWorker() || node->workers.shared == NULL)
		return;
	own = lj_report_total(node);
	SpinLockAcquire(&node->workers.shared->mutex);
	add_report(&node->workers.shared->report, &own);
	SpinLockRelease(&node->workers.shared->mutex);
}

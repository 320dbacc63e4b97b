/*
 * stats.c
 *		The rows of lookupjoin.stats, and reset_stats().
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "named/catalog/rights.h"
#include "named/rows/holding.h"
#include "named/rows/registry.h"
#include "named/write/upsert.h"

#define STATS_COLUMNS 13

PG_FUNCTION_INFO_V1(lj_reset_stats);

Datum
lj_reset_stats(PG_FUNCTION_ARGS)
{
	foreach_ptr(LjEntry, entry, lj_registry_entries())
	{
		LjCounters *counters = &entry->counters;

		*counters = (LjCounters){.loaded_at = counters->loaded_at,
								 .wasted_loads = counters->wasted_loads};
	}
	PG_RETURN_VOID();
}

/* With its definition and its plans; but nothing, for a lookup that holds nothing. */
static uint64
memory_bytes(const LjNamed *lookup)
{
	if (lookup->holding.store == NULL && lookup->holding.base == NULL &&
		lookup->holding.engine.cache == NULL)
		return 0;
	return MemoryContextMemAllocated(lookup->context, true) +
		   lj_upsert_statement_bytes(lookup);
}

static void
add_stats_row(ReturnSetInfo *result, const LjEntry *entry)
{
	const LjOptions *options = lj_options(entry->lookup);
	const LjCounters *counters = &entry->counters;
	LjUsage usage = lj_holding_usage(&entry->lookup->holding);
	Datum values[STATS_COLUMNS] = {ObjectIdGetDatum(entry->relid),
								   CStringGetTextDatum(lj_options_mode_name(options)),
								   UInt64GetDatum(usage.rows),
								   UInt64GetDatum(memory_bytes(entry->lookup)),
								   UInt64GetDatum(usage.disk_bytes),
								   UInt64GetDatum(counters->engine.hits),
								   UInt64GetDatum(counters->engine.misses),
								   UInt64GetDatum(counters->not_found),
								   UInt64GetDatum(counters->engine.requests),
								   UInt64GetDatum(counters->engine.rows_fetched),
								   UInt64GetDatum(counters->engine.evictions),
								   UInt64GetDatum(counters->loads),
								   TimestampTzGetDatum(counters->loaded_at)};
	bool nulls[STATS_COLUMNS] = {[STATS_COLUMNS - 1] = counters->loaded_at == 0};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lj_read_stats);

Datum
lj_read_stats(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(LjEntry, entry, lj_registry_entries())
		if (entry->lookup != NULL && lj_is_lookup(entry->relid) &&
			lj_may_read_some(entry->relid))
			add_stats_row((ReturnSetInfo *) fcinfo->resultinfo, entry);
	return (Datum) 0;
}

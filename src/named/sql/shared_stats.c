/*
 * shared_stats.c
 *		The rows of lookupjoin.shared_stats.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "named/catalog/rights.h"
#include "named/rows/registry.h"
#include "named/shared/copy.h"

#define STATS_COLUMNS 11
#define LOADED_AT_COLUMN 8

static const char *
state_of(const LjCopyStats *copy)
{
	if (copy->history.loading)
		return copy->has_image ? "refreshing" : "loading";
	if (copy->has_image)
		return "ready";
	return copy->history.last_error[0] != '\0' ? "failed" : NULL;
}

/* An error may quote any column. */
static const char *
error_of(const LjCopyHistory *history, bool sees_all)
{
	if (sees_all ||
		pg_class_aclcheck(history->relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return history->last_error;
	return "<insufficient privilege>";
}

static void
add_row(ReturnSetInfo *result, const LjCopyStats *copy, bool sees_all)
{
	const LjCopyHistory *history = &copy->history;
	Interval duration = {.time = history->load_duration};
	Datum values[STATS_COLUMNS] = {ObjectIdGetDatum(history->relid),
								   CStringGetTextDatum(state_of(copy)),
								   UInt64GetDatum(copy->rows),
								   UInt64GetDatum(copy->memory_bytes),
								   UInt64GetDatum(copy->disk_bytes),
								   UInt64GetDatum(copy->probes),
								   UInt64GetDatum(copy->not_found),
								   UInt64GetDatum(history->loads),
								   TimestampTzGetDatum(history->loaded_at),
								   IntervalPGetDatum(&duration),
								   CStringGetTextDatum(error_of(history, sees_all))};
	bool nulls[STATS_COLUMNS] = {[LOADED_AT_COLUMN] = history->loads == 0,
								 history->loads == 0,
								 history->last_error[0] == '\0'};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

PG_FUNCTION_INFO_V1(lj_read_shared_stats);

Datum
lj_read_shared_stats(PG_FUNCTION_ARGS)
{
	bool sees_all = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(LjEntry, entry, lj_registry_entries())
		if (entry->lookup != NULL)
			lj_copy_report_probes(entry->lookup);
	foreach_ptr(const LjCopyStats, copy, lj_directory_list())
	{
		if (!lj_copy_has_lookup(&copy->history))
			lj_copies_sweep_at_commit();
		else if (copy->history.database == MyDatabaseId && state_of(copy) != NULL &&
				 (sees_all || lj_may_read_some(copy->history.relid)))
			add_row((ReturnSetInfo *) fcinfo->resultinfo, copy, sees_all);
	}
	return (Datum) 0;
}

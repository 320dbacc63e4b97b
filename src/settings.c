/*
 * settings.c
 *		Defines the lookupjoin.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "miscadmin.h"
#include "utils/guc.h"

#include "settings.h"

int lj_enabled = LJ_ENABLED_ON;
int lj_mode = LJ_MODE_AUTO;
int lj_totals_mode = LJ_TOTALS_AUTO;
int lj_named_memory_limit = 256 * 1024;
int lj_shared_memory_limit = 1024 * 1024;
bool lj_spill = true;
bool lj_direct_heap_read = true;
bool lj_direct_remote_read = true;
int lj_batch_size = 10000;
int lj_progress_interval = 0;

static int memory_limit = -1;

/* In the order of LjMode. */
static const struct config_enum_entry mode_options[] = {
	{"auto", LJ_MODE_AUTO, false},
	{"once", LJ_MODE_ONCE, false},
	{"reload", LJ_MODE_RELOAD, false},
	{"cached", LJ_MODE_CACHED, false},
	{NULL, 0, false},
};

static const struct config_enum_entry enabled_options[] = {
	{"on", LJ_ENABLED_ON, false},	 {"foreign", LJ_ENABLED_FOREIGN, false},
	{"off", LJ_ENABLED_OFF, false},	 {"true", LJ_ENABLED_ON, true},
	{"false", LJ_ENABLED_OFF, true}, {"yes", LJ_ENABLED_ON, true},
	{"no", LJ_ENABLED_OFF, true},	 {"1", LJ_ENABLED_ON, true},
	{"0", LJ_ENABLED_OFF, true},	 {NULL, 0, false},
};

static const struct config_enum_entry totals_options[] = {
	{"auto", LJ_TOTALS_AUTO, false},
	{"always", LJ_TOTALS_ALWAYS, false},
	{"off", LJ_TOTALS_OFF, false},
	{NULL, 0, false},
};

static bool
check_memory_limit(int *value, void **extra, GucSource source)
{
	if (*value == -1 || *value >= LJ_MIN_MEMORY_KB)
		return true;
	GUC_check_errdetail("The limit must be -1 or at least %dkB.", LJ_MIN_MEMORY_KB);
	return false;
}

void
lj_settings_init(void)
{
	DefineCustomEnumVariable(
		"lookupjoin.enabled", "Lets the planner use lookup joins for plain SQL joins.",
		"\"foreign\" allows them only for a foreign lookup side.", &lj_enabled,
		LJ_ENABLED_ON, enabled_options, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomEnumVariable(
		"lookupjoin.mode", "Sets how a lookup join reads its lookup side.",
		"\"auto\" competes on cost; any other mode is used wherever it is legal.",
		&lj_mode, LJ_MODE_AUTO, mode_options, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomEnumVariable(
		"lookupjoin.totals",
		"Lets remote servers and lookup joins add up the rows of an aggregate.",
		"\"auto\" does so where that pays, and \"always\" wherever it is exact.",
		&lj_totals_mode, LJ_TOTALS_AUTO, totals_options, PGC_USERSET, GUC_EXPLAIN, NULL,
		NULL, NULL);
	DefineCustomIntVariable("lookupjoin.memory_limit",
							"Sets the most memory that one lookup join holds.",
							"-1 means work_mem times hash_mem_multiplier.", &memory_limit,
							-1, -1, MAX_KILOBYTES, PGC_USERSET, GUC_UNIT_KB | GUC_EXPLAIN,
							check_memory_limit, NULL, NULL);
	DefineCustomIntVariable("lookupjoin.named_memory_limit",
							"Sets the most memory that one named lookup holds.",
							"A lookup's own memory_limit option overrides it.",
							&lj_named_memory_limit, 256 * 1024, LJ_MIN_MEMORY_KB,
							MAX_KILOBYTES, PGC_USERSET, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable("lookupjoin.shared_memory_limit",
							"Sets the most memory that all shared lookups hold together.",
							"A copy that does not fit lives on disk.",
							&lj_shared_memory_limit, 1024 * 1024, 0, MAX_KILOBYTES,
							PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomBoolVariable("lookupjoin.spill",
							 "Lets a lookup that is read once spill to disk.",
							 "When off, passing the memory limit is an error.", &lj_spill,
							 true, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomIntVariable("lookupjoin.batch_size", "Sets the most keys in one request.",
							"A wrapper's own lower limit wins.", &lj_batch_size, 10000, 1,
							LJ_MAX_BATCH_SIZE, PGC_USERSET, GUC_EXPLAIN, NULL, NULL,
							NULL);
	DefineCustomIntVariable("lookupjoin.progress_interval",
							"Sets the time between progress notices during long work.",
							"0 turns them off.", &lj_progress_interval, 0, 0, INT_MAX,
							PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomBoolVariable(
		"lookupjoin.direct_heap_read",
		"Lets a lookup join take rows straight from the pages of a sequential scan.",
		"When off, each row goes through the scan's own code.", &lj_direct_heap_read,
		true, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	DefineCustomBoolVariable(
		"lookupjoin.direct_remote_read",
		"Lets requests use the connections of postgres_fdw directly, and overlap.",
		"When off, each row goes through postgres_fdw's own code.",
		&lj_direct_remote_read, true, PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
	MarkGUCPrefixReserved("lookupjoin");
}

const char *
lj_mode_name(LjMode mode)
{
	return mode_options[mode].name;
}

/* The memory limit of one join node, in bytes. */
Size
lj_join_memory_limit(void)
{
	return memory_limit < 0 ? get_hash_memory_limit() : (Size) memory_limit * 1024;
}

/*
 * lookupjoin.c
 *		Loads the module: defines the settings and installs the hooks.
 */
#include "postgres.h"

#include "fmgr.h"

#include "correlated/batch.h"
#include "join/exec/node.h"
#include "join/plan/planner.h"
#include "named/fdw/fdw.h"
#include "neighbours/neighbours.h"
#include "settings.h"
#include "source/remote_table.h"
#include "source/write_guard.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	lj_settings_init();
	lj_named_init();
	RegisterCustomScanMethods(&lj_scan_methods);
	lj_path_init();
	lj_demand_init();
	lj_batch_init();
	lj_gate_init();
	lj_guard_init();
	lj_remote_table_init();
	lj_request_plan_init();
	lj_spool_init();
	lj_citus_init();
}

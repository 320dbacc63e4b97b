/*
 * lookupjoin.c
 *		Loads the module: defines the settings and installs the hooks.
 */
#include "postgres.h"

#include "fmgr.h"

#include "correlated/batch.h"
#include "correlated/loops/loops.h"
#include "hooks.h"
#include "join/exec/node.h"
#include "monitor/statements.h"
#include "named/catalog/citus.h"
#include "named/catalog/own_scan.h"
#include "named/freshness/own_writes.h"
#include "named/rows/registry.h"
#include "named/shared/copy.h"
#include "pgfdw/pgfdw.h"
#include "settings.h"
#include "shared/stamp.h"
#include "source/write_guard.h"
#include "totals/totals.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	lj_settings_init();
	lj_stamp_init();
	RegisterCustomScanMethods(&lj_scan_methods);
	RegisterCustomScanMethods(&lj_narrowed_scan_methods);
	RegisterCustomScanMethods(&lj_read_ahead_methods);
	RegisterCustomScanMethods(&lj_batch_methods);
	RegisterCustomScanMethods(&lj_totals_methods);

	/* These register callbacks, for invalidations and the ends of transactions. */
	lj_citus_init();
	lj_own_scan_init();
	lj_registry_init();
	lj_own_writes_init();
	lj_copies_init();
	lj_guard_init();
	lj_pgfdw_init();
	lj_loops_init();
	lj_statements_init();

	lj_install_hooks();
}

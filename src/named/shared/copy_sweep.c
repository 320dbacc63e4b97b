/*
 * copy_sweep.c
 *		Withdraws the copies of lookups that have been dropped, or are no longer shared.
 *
 * A connection that has not loaded the library can drop a lookup or a database unnoticed.
 * So each load sweeps too, and so does reading lookupjoin.shared_stats.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/syscache.h"

#include "named/shared/copy.h"

static bool sweep_is_due = false;

/* Of another database, only that it exists can be known. */
bool
lj_copy_has_lookup(const LjCopyHistory *copy)
{
	if (copy->database != MyDatabaseId)
		return SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(copy->database));
	return lj_is_shared_lookup(copy->relid);
}

void
lj_copies_sweep(void)
{
	foreach_ptr(LjCopyStats, copy_stats, lj_directory_list())
	{
		const LjCopyHistory *copy = &copy_stats->history;

		if (!lj_copy_has_lookup(copy))
			lj_image_withdraw(copy->database, copy->relid);
	}
}

/* Not sooner, since a rollback could bring a lookup back. */
void
lj_copies_sweep_at_commit(void)
{
	sweep_is_due = lj_directory_exists();
}

static void
transaction_event(XactEvent event, void *unused)
{
	bool sweeps = sweep_is_due && event == XACT_EVENT_PRE_COMMIT;

	sweep_is_due = false;
	if (sweeps)
		lj_copies_sweep();
}

void
lj_copies_init(void)
{
	RegisterXactCallback(transaction_event, NULL);
}

/*
 * load.h
 *		Reads a named lookup's source for what is to be kept, in this process.
 */
#ifndef LJ_ROWS_LOAD_H
#define LJ_ROWS_LOAD_H

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "named/rows/holding.h"

typedef enum LjLoadPurpose
{
	LJ_TO_PROBE,
	LJ_TO_FOLLOW, /* the store gets a manifest */
	LJ_TO_PATCH /* it is only to be flattened, and may lean on the previous one's image */
} LjLoadPurpose;

/* load.c */
extern void lj_access_read(void *arg, LjReadFunction read, void *read_arg);
extern LjStore *lj_load_store(const LjAccess *access, LjStore *previous,
							  LjLoadPurpose purpose);

/* The highest value of "changed_at" so far, also in rows that a duplicate displaces. */
typedef struct LjHighest
{
	SortSupportData order;
	int16 length;
	bool by_value;
	NullableDatum value;
	NullableDatum before; /* as an earlier store had it */
	NullableDatum now; /* if it is a time: a later one says nothing of what is to come */
	uint64 newer;	   /* how many values were past "before" */
} LjHighest;

/* changes.c */
extern void lj_highest_init(LjHighest *highest, const LjDefinition *definition,
							const LjStore *previous);
extern void lj_highest_see(LjHighest *highest, Datum value);
extern void lj_highest_save(const LjHighest *highest, LjStore *store);
extern LjTable *lj_load_changes(LjNamed *lookup, LjStore *previous, LjStore *store,
								LjSource *source, Snapshot snapshot, LjLoad *load);
extern bool lj_count_agrees(LjStore *store, const LjStore *previous,
							const LjHighest *highest, Snapshot snapshot);
extern void lj_add_unchanged(LjStore **store, LjStore *previous, LjTable *changes,
							 bool may_borrow);

static inline Snapshot
lj_latest_snapshot(void)
{
	return IsInParallelMode() ? GetActiveSnapshot() : GetTransactionSnapshot();
}

/* The last command whose writes a caller of a lookup that follows its table sees. */
static inline CommandId
lj_followed_command(const LjAccess *access)
{
	return access->snapshot != NULL
			   ? access->snapshot->curcid
			   : Max(GetActiveSnapshot()->curcid, access->lookup->write_command);
}

static inline void
lj_push_followed_snapshot(const LjAccess *access)
{
	CommandId command = lj_followed_command(access);

	PushCopiedSnapshot(access->snapshot != NULL ? access->snapshot : GetActiveSnapshot());
	GetActiveSnapshot()->curcid = command;
}

#endif

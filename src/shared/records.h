/*
 * records.h
 *		What the directory keeps in shared memory.  Only this folder looks at it.
 */
#ifndef LJ_SHARED_RECORDS_H
#define LJ_SHARED_RECORDS_H

#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "utils/dsa.h"

#include "shared/directory.h"

typedef enum LjPlacement
{
	LJ_IN_AREA, /* the directory's own */
	LJ_IN_SEGMENT,
	LJ_IN_FILE
} LjPlacement;

typedef enum LjHold
{
	LJ_NOT_HELD,
	LJ_HELD,
	LJ_OFFERED /* held, and the one that the holder's parallel workers are to use */
} LjHold;

/* An image.  It is garbage once it is neither kept nor held. */
typedef struct LjImageRecord
{
	dsa_pointer next; /* of the same lookup */
	dsa_pointer self;
	dsa_pointer base; /* of a patch; good while that is not garbage */
	uint64 id;
	LjImageFacts facts;
	LjPlacement placement;
	dsa_pointer data;
	dsm_handle segment;
	pg_atomic_uint32 is_current;
	bool is_kept; /* is it the current one, or the base of that? */
	pg_atomic_uint64 retry_at;
	int nholders;
	uint8 holds[FLEXIBLE_ARRAY_MEMBER]; /* an LjHold for each process */
} LjImageRecord;

/* A lookup.  It lasts while it has an image, a loader or an error. */
typedef struct LjCopyRecord
{
	dsa_pointer next;
	dsa_pointer images;
	LjCopyHistory history;
	pg_atomic_uint64 probes;
	pg_atomic_uint64 not_found;
} LjCopyRecord;

typedef struct LjDirectory
{
	LWLock lock; /* for all but the atomic fields */
	dsa_handle area;
	dsm_handle board; /* see board.c */
	dsa_pointer copies;
	uint64 last_id;
} LjDirectory;

extern LjDirectory *lj_directory;
extern dsa_area *lj_directory_area;

extern void lj_directory_locate(void);
extern void lj_directory_lock(LWLockMode mode);
extern LjCopyRecord *lj_directory_find(Oid database, Oid relid, bool create);
extern LjImageRecord *lj_directory_current(const LjCopyRecord *copy);
extern void lj_directory_collect(void);

static inline void
lj_directory_unlock(void)
{
	LWLockRelease(&lj_directory->lock);
}

/* NULL for an invalid pointer. */
static inline void *
lj_record_at(dsa_pointer pointer)
{
	return dsa_get_address(lj_directory_area, pointer);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot have them */
#define lj_foreach_record(type, record, first)                                           \
	for (type * (record) = lj_record_at(first); (record) != NULL;                        \
		 (record) = lj_record_at((record)->next))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool
lj_record_is_current(LjImageRecord *record)
{
	return pg_atomic_read_u32(&record->is_current) != 0;
}

static inline bool
lj_record_is_garbage(LjImageRecord *record)
{
	return record->nholders == 0 && !record->is_kept;
}

#endif

/*
 * stash.h
 *		Rows that are put aside: in a little memory, and beyond that in a file.
 */
#ifndef LJ_STORE_STASH_H
#define LJ_STORE_STASH_H

#include "utils/resowner.h"

#include "store/hash_index.h"

typedef struct LjStash
{
	LjMemory memory;
	LjTable *table;
	ResourceOwner owner; /* of its files; NULL if they last as long as its memory */
	uint64 *peak_disk;	 /* if set, is raised to their size before they go */
	uint64 skipped;		 /* rows that the first reading passes over */
	LjRef position;
	LjRef key_position;
	Datum *values;
	bool *nulls;
} LjStash;

extern LjStash *lj_stash_create(MemoryContext parent, Size limit, ResourceOwner owner,
								LjKey *key, LjSide side, const LjLayout *layout);
extern void lj_stash_reset(LjStash *stash);
extern void lj_stash_destroy(LjStash **stash);
extern void lj_stash_add(LjStash *stash, const Datum *values, const bool *nulls);
extern void lj_stash_add_row(LjStash *stash, const LjRow *row);
extern bool lj_stash_step(LjStash *stash, LjRef *position, Datum **values, bool **nulls);
extern bool lj_stash_next(LjStash *stash, Datum **values, bool **nulls);
extern bool lj_stash_next_key(LjStash *stash, Datum **values, bool **nulls);
extern uint64 lj_stash_count_keys(LjStash *stash);

#endif

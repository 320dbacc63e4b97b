/*
 * residence.h
 *		Which keys of a spilled join stay in memory.
 */
#ifndef LJ_RESIDENCE_H
#define LJ_RESIDENCE_H

#include "join/exec/node.h"

/* Keys fall into so many buckets, by the top of their hash. */
#define LJ_BUCKET_BITS 16
#define LJ_BUCKETS (1 << LJ_BUCKET_BITS)

/* All zero is no key. */
typedef struct LjResidence
{
	uint32 buckets; /* those below this */
	uint8 *hot;		/* and a bit for each that has a frequent key of the main side */
} LjResidence;

extern LjResidence lj_residence_choose(LjNode *node, double share);
extern void lj_residence_narrow(LjResidence *residence);
extern void lj_residence_end(LjResidence *residence);

static inline bool
lj_is_resident(const LjResidence *residence, uint64 hash)
{
	uint64 bucket = hash >> (64 - LJ_BUCKET_BITS);

	return bucket < residence->buckets ||
		   (residence->hot != NULL && residence->hot[bucket / 8] >> bucket % 8 & 1);
}

#endif

/*
 * sieve.h
 *		A bit for each of a few keys, to show quickly that others are absent.
 */
#ifndef LJ_SIEVE_H
#define LJ_SIEVE_H

#include "store/key.h"

/* All zero is a sieve that is not in use. */
typedef struct LjSieve
{
	uint8 *bits;
	LjKey *key;
	int shift;		/* leaves of a hash the number of its bit */
	uint64 room;	/* for more keys, before it lets too many others pass */
	uint64 tested;	/* lately */
	uint64 dropped; /* since its owner last took the count */
	uint64 passed;
} LjSieve;

extern void lj_sieve_start(LjSieve *sieve, MemoryContext context, Size limit, LjKey *key,
						   double keys);
extern void lj_sieve_end(LjSieve *sieve);
extern void lj_sieve_add(LjSieve *sieve, Datum key);
extern int lj_sieve_sift(LjSieve *sieve, const Datum *keys, const bool *nulls, int count,
						 uint16 *passed);

#endif

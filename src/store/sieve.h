/*
 * sieve.h
 *		A bit for each of a few keys, to show quickly that others are absent.
 */
#ifndef LJ_STORE_SIEVE_H
#define LJ_STORE_SIEVE_H

#include "store/key.h"
#include "store/memory.h"

/* It is of use only while it stays in the processor's cache. */
#define LJ_SIEVE_MOST_KEYS ((Size) 256 * 1024)

/* Fewer rows are not worth a sieve. */
#define LJ_SIEVE_LEAST_ROWS 10000

/* The sieves that some rows go through, the finest first. */
typedef struct LjSieves
{
	struct LjSieve *first;
	uint64 dropped; /* since their reader last took the count */
} LjSieves;

/* All zero is a sieve that is not in use. */
typedef struct LjSieve
{
	uint8 *bits;
	LjKey *key;
	LjSide side;	   /* whose keys it has; it tests those of the other */
	int shift;		   /* leaves of a hash the number of its bit */
	uint64 room;	   /* for more keys, before it lets too many others pass */
	double most_share; /* that may pass, for it to be worth its time */

	/* Once it has all its keys. */
	LjSieves *stack;
	struct LjSieve *next;
	int column;		 /* of the rows, that has the key */
	uint64 *dropped; /* its owner's count */
	uint64 tested;	 /* in this trial */
	uint64 passed;
	double share; /* that passed in the last */
	int64 rest;	  /* rows that are still to pass untested; its user counts them off */
	int64 last_rest;
} LjSieve;

extern void lj_sieve_start(LjSieve *sieve, LjMemory *memory, Size limit, LjKey *key,
						   LjSide side, double keys);
extern void lj_sieve_end(LjSieve *sieve);
extern bool lj_sieve_add(LjSieve *sieve, Datum key);
extern void lj_sieve_stack(LjSieve *sieve, LjSieves *stack, int column, uint64 *dropped);
extern void lj_sieves_review(LjSieves *stack);
extern int lj_sieve_sift(LjSieve *sieve, const Datum *keys, const bool *nulls, int count,
						 uint16 *passed);

static inline bool
lj_sieves_are_at_work(const LjSieves *stack)
{
	return stack->first != NULL && stack->first->rest <= 0;
}

#endif

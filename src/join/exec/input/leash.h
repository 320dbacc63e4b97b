/*
 * leash.h
 *		Bounds the work of reading a plan ahead, where its rows may never be wanted.
 *
 * Around each read of the plan:
 *
 *		if (wanted || lj_leash_tighten(...))
 *		{
 *			read;
 *			if (lj_leash_release(...))
 *				use what was read, a row or the end;
 *		}
 */
#ifndef LJ_INPUT_LEASH_H
#define LJ_INPUT_LEASH_H

#include "nodes/execnodes.h"

#include "join/exec/input/input.h"
#include "safety/plan/reading.h"

typedef struct LjLeash
{
	PlanState *plan;
	bool holds;	  /* can the plan be stopped between any two rows that it scans? */
	bool fetches; /* from postgres_fdw? */
	Cost credit;  /* if it cannot be stopped: what reading all of it may cost */

	/* Counts of the rows that it has scanned. */
	uint64 scanned;
	const uint64 *sifted; /* and has dropped by a sieve, besides; may be NULL */
	uint64 needed;		  /* for the last row that was wanted */

	/* While a row is read ahead. */
	uint64 limit;	 /* otherwise 0 */
	bool for_keys;	 /* to fill a request? */
	bool has_pulled; /* has the plan been stopped? */
} LjLeash;

extern LjLeash *lj_leash_create(PlanState *plan, LjReading reading, const LjInput *input);
extern void lj_leash_rescan(LjLeash *leash);
extern bool lj_leash_is_usable(const LjLeash *leash);
extern bool lj_leash_tighten(LjLeash *leash, bool for_keys);
extern bool lj_leash_release(LjLeash *leash, int rows);

static inline bool
lj_leash_is_tight(const LjLeash *leash)
{
	return leash != NULL && leash->limit > 0;
}

#endif

/*
 * guess.h
 *		Guesses the keys that a place in a function or a loop is going to ask for.
 */
#ifndef LJ_LOOPS_GUESS_H
#define LJ_LOOPS_GUESS_H

#include "correlated/loops/match.h"

typedef struct LjGuess LjGuess;

/* A call whose key is missing. */
typedef struct LjMiss
{
	const Datum *values; /* of its inputs */
	const bool *nulls;
	uint64 calls;	   /* that the place has had, with this one and the hits */
	Size memory_limit; /* for the coming keys */

	/* Makes a key, one varlena, of any inputs, which it may change.  It may fail. */
	Datum (*make_key)(void *arg, Datum *values, bool *nulls);
	List *(*add_sights)(void *arg, List *sights); /* may be NULL */
	void *arg;
} LjMiss;

extern LjGuess *lj_guess_create(const Oid *types, int ninputs);
extern void lj_guess_note(LjGuess *guess, const Datum *values, const bool *nulls);
extern uint64 lj_guess_passed(const LjGuess *guess, const Datum *values,
							  const bool *nulls);
extern bool lj_guess_ahead(LjGuess *guess, const LjMiss *miss);
extern void lj_guess_each_key(void *arg, LjConsumer consume, void *consume_arg);
extern void lj_guess_forget(LjGuess *guess);

#endif

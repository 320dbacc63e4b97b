/*
 * guessed_probes.h
 *		Has get() and its kin, in a function or a loop, ask for the keys that may come
 *		next.
 */
#ifndef LJ_LOOPS_GUESSED_PROBES_H
#define LJ_LOOPS_GUESSED_PROBES_H

#include "executor/execdesc.h"

extern void lj_forget_guesses_before(const PlannedStmt *statement);
extern void lj_forget_guesses_at_open(const QueryDesc *query);
extern void lj_end_guesses_level(int level, bool commit);
extern void lj_guessed_probes_init(void);
extern void lj_forget_probed(void);

#endif

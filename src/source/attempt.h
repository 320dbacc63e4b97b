/*
 * attempt.h
 *		Runs work that may fail without failing the statement.
 */
#ifndef LJ_SOURCE_ATTEMPT_H
#define LJ_SOURCE_ATTEMPT_H

extern bool lj_may_attempt(void);
extern ErrorData *lj_attempt(void (*work)(void *arg), void *arg);
extern bool lj_try_ahead(void (*work)(void *arg), void *arg, bool can_fail);
extern bool lj_query_can_fail(void *tree);

#endif

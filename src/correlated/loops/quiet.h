/*
 * quiet.h
 *		Keeps guesses from running anybody's code, and from raising errors or notices.
 */
#ifndef LJ_LOOPS_QUIET_H
#define LJ_LOOPS_QUIET_H

extern bool lj_is_quiet;

extern void lj_run_quietly(void (*work)(void *arg), void *arg);
extern void lj_refuse_user_code(Oid function);
extern void lj_refuse_effects(Oid function);
extern bool lj_try_remotely(void (*work)(void *arg), void *arg);
extern bool lj_run_without_notices(void (*work)(void *arg), void *arg);
extern void lj_hold_notice(ErrorData *message);

#endif

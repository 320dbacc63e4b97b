/*
 * quiet.h
 *		Keeps a look at the coming rows from running anybody's code.
 */
#ifndef LJ_LOOPS_QUIET_H
#define LJ_LOOPS_QUIET_H

extern bool lj_is_quiet;

extern void lj_run_quietly(void (*work)(void *arg), void *arg);
extern void lj_refuse_user_code(Oid function);
extern void lj_refuse_effects(Oid function);

#endif

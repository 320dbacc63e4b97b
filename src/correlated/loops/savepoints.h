/*
 * savepoints.h
 *		Tells whether a remote savepoint that is left out, or added, could show.
 */
#ifndef LJ_LOOPS_SAVEPOINTS_H
#define LJ_LOOPS_SAVEPOINTS_H

extern bool lj_has_foreign_cursor(void);

#endif

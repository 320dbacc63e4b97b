/*
 * late_writes.h
 *		Lets a statement's remote writes wait for each other, where nobody could tell.
 */
#ifndef LJ_EXEC_LATE_WRITES_H
#define LJ_EXEC_LATE_WRITES_H

#include "executor/execdesc.h"

extern void lj_delay_remote_writes(QueryDesc *query);

#endif

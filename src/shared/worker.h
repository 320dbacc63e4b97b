/*
 * worker.h
 *		Has a background worker do a job in this database, and waits for it.
 */
#ifndef LJ_SHARED_WORKER_H
#define LJ_SHARED_WORKER_H

typedef enum LjWorkerState
{
	LJ_WORKER_NOT_FREE,
	LJ_WORKER_REFUSED, /* it runs another version of the library */
	LJ_WORKER_RUNNING,
	LJ_WORKER_ENDED
} LjWorkerState;

extern LjWorkerState lj_worker_run(const char *function, void *job, Size size,
								   int patience_ms);
extern void lj_worker_assume(Oid session_user, Oid role);
extern void *lj_worker_start(Datum argument);

#endif

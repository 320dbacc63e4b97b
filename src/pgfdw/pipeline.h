/*
 * pipeline.h
 *		Runs many prepared statements on a connection, without waiting for each.
 */
#ifndef LJ_PGFDW_PIPELINE_H
#define LJ_PGFDW_PIPELINE_H

#include "pgfdw/connection.h"

/* One run of a statement that postgres_fdw has prepared for a write. */
typedef struct LjRemoteWrite
{
	const LjFdwModify *statement;
	int nparams;
	const char *params[FLEXIBLE_ARRAY_MEMBER];
} LjRemoteWrite;

extern int lj_run_writes(const LjConnection *connection, const List *writes);

#endif

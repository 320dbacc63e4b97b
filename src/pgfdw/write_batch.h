/*
 * write_batch.h
 *		Sends the rows of an UPDATE or DELETE to postgres_fdw's servers many at a time.
 */
#ifndef LJ_PGFDW_WRITE_BATCH_H
#define LJ_PGFDW_WRITE_BATCH_H

#include "nodes/execnodes.h"

extern bool lj_can_batch_writes(const ModifyTableState *node);
extern void lj_batch_writes(ModifyTableState *node);

#endif

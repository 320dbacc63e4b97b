/*
 * remote_reader.h
 *		Runs the postgres_fdw scans of a request, with less waiting than it would itself.
 */
#ifndef LJ_REMOTE_READER_H
#define LJ_REMOTE_READER_H

#include "nodes/execnodes.h"

/* The readers of one plan.  The first fields are its owner's to set. */
typedef struct LjReaders
{
	uint64 expected_rows; /* that no scan is likely to exceed; 0 if there is no telling */
	bool reads_all;		  /* is every row going to be needed? */

	List *list;
	int wasted_queries; /* that had more rows than were expected */
	uint64 wasted_rows;
} LjReaders;

extern void lj_readers_attach(LjReaders *readers, PlanState *top);
extern void lj_readers_send(const LjReaders *readers);
extern void lj_readers_settle(const LjReaders *readers);
extern void lj_readers_close(const LjReaders *readers);

#endif

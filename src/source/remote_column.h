/*
 * remote_column.h
 *		Asks a postgres_fdw server what a key column really is.
 */
#ifndef LJ_REMOTE_COLUMN_H
#define LJ_REMOTE_COLUMN_H

#include "utils/snapshot.h"

#include "source/key_trace.h"

/* How a source finds the rows of a key. */
typedef enum LjReach
{
	LJ_REACH_UNKNOWN,
	LJ_REACH_INDEX,
	LJ_REACH_SCAN
} LjReach;

/* A question about a column, and its answer. */
typedef struct LjColumnCheck
{
	const LjFeed *feed;
	bool must_be_fresh; /* will an answer from an earlier transaction not do? */
	bool fresh;
	bool comparable; /* does a filter there keep every row that it would here? */
	bool same_type;	 /* for an integer: is it the declared one? */
	LjReach reach;
	bool unique;  /* a hint, which may be out of date */
	int encoding; /* of its database */
} LjColumnCheck;

extern void lj_remote_column_init(void);
extern bool lj_key_needs_fresh_check(const LjFeed *feed, Oid type, const List *values);
extern bool lj_is_encodable(int encoding, Oid type, Datum value);
extern int lj_check_remote_columns(List *checks, Snapshot snapshot);
extern void lj_forget_remote_columns(void);

#endif

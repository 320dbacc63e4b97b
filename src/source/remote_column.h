/*
 * remote_column.h
 *		Tells what may be done with a remote column, given its real and its declared type.
 */
#ifndef LJ_REMOTE_COLUMN_H
#define LJ_REMOTE_COLUMN_H

#include "source/key_trace.h"

/* How a source finds the rows of a key. */
typedef enum LjReach
{
	LJ_REACH_UNKNOWN,
	LJ_REACH_INDEX,
	LJ_REACH_SCAN
} LjReach;

typedef struct LjRealType
{
	const char *name;
	Oid type; /* of a domain, its base type */
	int32 typmod;
	Oid collation;
	int encoding;	  /* of its database */
	bool same_locale; /* as ours, in that database? */
} LjRealType;

/* All false is a column of which nothing is known. */
typedef struct LjRemoteColumn
{
	AttrNumber attnum; /* there */
	bool comparable;   /* does a filter there keep every row that it would here? */
	bool exact;		   /* and no other? */
	bool computable;   /* does a function of it give the same there? */
	bool same_locale;  /* even one such as lower()? */
	bool same_type;
	bool bounded;  /* do its values have no more bytes than the declared type allows? */
	bool can_fail; /* might computing it raise an error, on a row that a view hides? */

	/* Hints, which may be out of date. */
	LjReach reach;
	bool indexed;		 /* also behind a view, which may have more to do for a key */
	bool partly_indexed; /* does it lead only an index with a predicate on it? */
	bool unique;
	double distinct; /* as pg_stats.n_distinct; 0 if unknown */
} LjRemoteColumn;

extern LjRemoteColumn lj_judge_remote_column(Oid relid, AttrNumber attnum,
											 LjRealType real);
extern bool lj_key_needs_fresh_check(const LjFeed *feed, Oid type, const List *values);
extern bool lj_is_encodable(int encoding, Oid type, Datum value);

#endif

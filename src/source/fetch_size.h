/*
 * fetch_size.h
 *		Chooses how many rows the postgres_fdw scans of a request fetch at a time.
 */
#ifndef LJ_FETCH_SIZE_H
#define LJ_FETCH_SIZE_H

#include "source/remote_scan.h"

/* Which of a plan's rows a run of it brings. */
typedef enum LjPass
{
	LJ_PASS_ALL,
	LJ_PASS_NARROW, /* in place of any other, a row of NULLs */
	LJ_PASS_WIDE	/* those others */
} LjPass;

typedef struct LjFetching
{
	Size buffer_limit;
	int most_rows;	   /* in a fetch */
	Size row_bytes;	   /* on average; 0 if no row has been seen */
	Size narrow_bytes; /* a row is narrow if its text is shorter */
	bool by_key;
	LjLocking locking;
	LjPass pass;  /* set to LJ_PASS_ALL if the rows cannot be split, or need not be */
	List *tables; /* set to what is known of them, so that a second pass agrees */
	uint64 buffered_rows; /* set to how many its scans hold at most */
} LjFetching;

extern PlannedStmt *lj_size_fetches(PlannedStmt *plan, LjFetching *fetching);
extern Size lj_fetched_row_bytes(Size row_bytes, int ncolumns);
extern void lj_append_width(StringInfo sql, int column, bool may_be_padded);
extern int32 lj_greatest_size(Oid type, int32 typmod);

#endif

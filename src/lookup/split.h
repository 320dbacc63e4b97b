/*
 * split.h
 *		Joins a lookup side that is larger than memory, a part at a time.
 *
 * Add all lookup rows and end that side; then the same for the main rows.  After that,
 * each lj_split_has_main_rows() leaves the table with the matches of the rows that are
 * read next.
 */
#ifndef LJ_LOOKUP_SPLIT_H
#define LJ_LOOKUP_SPLIT_H

#include "lookup/progress.h"
#include "store/dense.h"
#include "store/spill_file.h"

/* Keys fall into so many buckets, by the top of their hash. */
#define LJ_BUCKETS (1 << 16)
#define lj_bucket_of(hash) ((hash) >> 48)

/* What a split has to know, beside its table. */
typedef struct LjSplitting
{
	Size memory_limit; /* for the table and the files' buffers */
	const LjLayout *main_layout;
	double expected_rows; /* of the lookup side */
	bool keeps_unmatched; /* is a main row needed although its part has no lookup row? */
	LjDense *dense;		  /* if set, an empty array into which the rows may be packed */
	uint8 *hot; /* if set, a bit for each bucket with frequent main keys; is freed */
	uint64 other_disk; /* bytes that the caller has there besides */
	uint64 *peak_disk;
	LjSubject subject;
} LjSplitting;

typedef struct LjSplit LjSplit;

extern LjSplit *lj_split_create(LjTable *table, LjSplitting how);
extern void lj_split_add_lookup_row(LjSplit *split, Datum *values, bool *nulls);
extern LjDense *lj_split_end_lookup_side(LjSplit *split);
extern int lj_split_add_main_rows(LjSplit *split, LjRows rows, void (*between)(void));
extern void lj_split_end_main_side(LjSplit *split);
extern bool lj_split_takes_main_rows(const LjSplit *split);
extern bool lj_split_has_main_rows(LjSplit *split);
extern int lj_split_read_main_rows(void *arg, LjRows rows);
extern void lj_split_destroy(LjSplit *split);

#endif

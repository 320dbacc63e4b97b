/*
 * row_store.h
 *		All the rows of a named lookup: a simple one, or one that was read whole.
 */
#ifndef LJ_ROWS_ROW_STORE_H
#define LJ_ROWS_ROW_STORE_H

#include "lookup/once.h"
#include "named/freshness/visibility.h"
#include "named/rows/row_history.h"
#include "named/rows/tally.h"
#include "shared/image.h"

/* Every so many rows' refs.  Rows lie in order of birth, so these can be bisected. */
typedef struct LjMilestones
{
	LjMatches rows;
	LjRef covered;
	uint64 ncovered;
} LjMilestones;

/* The last bit of prefix_lengths stands for so many bytes, and any more. */
#define LJ_LONG_PREFIX 63

typedef struct LjStore
{
	LjShape *shape;
	MemoryContext context;
	LjMemory memory;
	LjOnce rows; /* its table is grouped by the shape's identity */
	LjHistory history;
	bool versioned;			  /* do its rows have stamps? */
	bool retired;			  /* does it live on only for its readers? */
	bool has_duplicates;	  /* was one loaded under on_duplicate 'error'? */
	uint64 kept_bytes;		  /* dead versions that the last copy could not leave out */
	LjRanges *ranges;		  /* made when first needed */
	LjMilestones *milestones; /* likewise */
	uint64 prefix_lengths;	  /* a bit for each that a text prefix may have */
	LjTallies tallies;
	LjTable *results; /* see ready_results.c */
	uint64 gets;	  /* answered without that */
	LjImage *image;	  /* if its rows lie there */
	char *highest;	  /* value of "changed_at", serialized */
	Size highest_bytes;
	uint64 source_rows;	  /* with those that a duplicate has displaced */
	TimestampTz whole_at; /* when the whole source was last read for it */

	/* Of a table that is followed: see manifest.c. */
	LjTable *manifest;
	LjVisibility visibility;
} LjStore;

/* row_store.c */
extern LjStore *lj_store_create(LjShape *shape, MemoryContext parent, bool versioned);
extern void lj_store_load_row(LjStore *store, Datum *values, bool *nulls);
extern LjTable *lj_store_add_manifest(LjStore *store);
extern void lj_store_finish_load(LjStore **store);
extern LjRef lj_store_next(LjStore *store, LjStamp as_of, LjRef previous);
extern void lj_store_check_listing(LjStore *store, LjStamp as_of);
extern void lj_store_retire(LjStore *store);
extern void lj_store_pin(LjStore *store, LjStorePin *pin);
extern void lj_store_unpin(LjStore *store, LjStorePin *pin);
extern uint64 lj_store_disk_bytes(const LjStore *store);

/* A write may put a new store in the old one's place. */
extern void lj_store_append(LjStore **store, Datum *values, bool *nulls);
extern bool lj_store_delete(LjStore *store, LjRef ref);
extern int64 lj_store_delete_identity(LjStore *store, const Datum *values,
									  const bool *nulls);
extern void lj_store_delete_all(LjStore *store);
extern void lj_store_collect(LjStore **store);
extern void lj_store_tidy(LjStore **store);
extern void lj_store_end_level(LjStore *store, int level, bool commit);
extern void lj_store_report_full(const LjStore *store);

/* flat_store.c */
extern void lj_store_flatten(LjSink *sink, void *arg);
extern void lj_store_map(LjStore *store, LjImage *image);

/* row_search.c */
extern LjRanges *lj_store_ranges(LjStore *store);
extern void lj_store_find(LjStore *store, LjStamp as_of, const LjProbe *probe,
						  LjMatches *matches);
extern void lj_store_visit(LjStore *store, const LjProbe *probe, bool backward,
						   LjRangeVisitor visit, void *arg);
extern LjRef lj_store_find_duplicate(LjStore *store, const Datum *values,
									 const bool *nulls);
extern LjRef lj_store_find_born(LjStore *store, LjStamp born);
extern LjRef lj_store_next_of_key(LjStore *store, LjStamp as_of, LjRef previous);

/* The stamps follow the stored columns. */
#define LJ_BORN_COLUMN(store) ((store)->shape->ncolumns)
#define LJ_DIED_COLUMN(store) ((store)->shape->ncolumns + 1)

static inline bool
lj_store_sees(const LjStore *store, const LjRow *row, LjStamp as_of)
{
	return !store->versioned ||
		   lj_history_sees(&store->history, lj_row_life(store->rows.table->layout, row),
						   as_of);
}

#endif

/*
 * match.h
 *		A question to a named lookup, and the rows that answer it.
 */
#ifndef LJ_ROWS_MATCH_H
#define LJ_ROWS_MATCH_H

#include "named/catalog/shape.h"

typedef enum LjQuestion
{
	LJ_ASK_ONE,		/* the row; a duplicate may be an error */
	LJ_ASK_ALL,		/* the rows; likewise */
	LJ_ASK_ANY,		/* is there a row? */
	LJ_ASK_COUNT,	/* how many?  The matches may have no refs. */
	LJ_ASK_VERSIONS /* as a table: ranges that overlap are no duplicates */
} LjQuestion;

typedef struct LjProbe
{
	LjQuestion ask;
	Datum values[LJ_MAX_KEY_COLUMNS]; /* the key, in its columns' types */
	bool nulls[LJ_MAX_KEY_COLUMNS];
	const LjPoint *point; /* NULL: every version */
} LjProbe;

#define LJ_FEW_MATCHES 4

/* Rows of one table.  They are good until the lookup is next used. */
typedef struct LjMatches
{
	LjTable *table;
	int64 count;
	int64 capacity;
	LjRef *refs;
	MemoryContext context; /* for refs, once there are more than a few */
	LjRef few[LJ_FEW_MATCHES];
} LjMatches;

static inline void
lj_matches_init(LjMatches *matches, MemoryContext context)
{
	matches->count = 0;
	matches->capacity = LJ_FEW_MATCHES;
	matches->refs = matches->few;
	matches->context = context;
}

extern void lj_matches_grow(LjMatches *matches);

static inline void
lj_matches_add(LjMatches *matches, LjRef ref)
{
	if (unlikely(matches->count == matches->capacity))
		lj_matches_grow(matches);
	matches->refs[matches->count++] = ref;
}

/* Does a probe ask only for the versions that start last? */
static inline bool
lj_asks_latest(const LjPoint *point)
{
	return point != NULL && point->passes == NULL;
}

/* How many rows it takes to answer.  A second one proves a duplicate. */
static inline int64
lj_rows_needed(const LjShape *shape, LjQuestion ask)
{
	LjOnDuplicate policy = shape->definition.options.on_duplicate;

	/* Prefixes nest by design, and only equal ones are duplicates. */
	if (ask == LJ_ASK_VERSIONS || (shape->definition.options.by_prefix &&
								   (ask == LJ_ASK_ALL || ask == LJ_ASK_COUNT)))
		return PG_INT64_MAX;
	if (ask == LJ_ASK_ANY || policy == LJ_DUPLICATE_FIRST || policy == LJ_DUPLICATE_LAST)
		return 1;
	if (ask == LJ_ASK_ONE)
		return policy == LJ_DUPLICATE_ALL ? 1 : 2;
	return PG_INT64_MAX;
}

/* Is the answer the number of rows that the key has? */
static inline bool
lj_counts_group(const LjShape *shape, const LjProbe *probe)
{
	return probe->ask == LJ_ASK_COUNT && shape->definition.start < 0 &&
		   lj_rows_needed(shape, probe->ask) > 1;
}

extern bool lj_holds_nothing(LjShape *shape, LjTable *table, LjRef ref);
extern void lj_keep_at_point(const LjShape *shape, const LjPoint *point,
							 LjMatches *matches);
extern bool lj_has_duplicates(LjShape *shape, const LjProbe *probe,
							  const LjMatches *matches);
extern void lj_match_group(LjShape *shape, LjTable *table, LjRef group,
						   const LjProbe *probe, LjMatches *matches);
extern void lj_check_duplicates(LjShape *shape, const LjProbe *probe,
								const LjMatches *matches);
extern void lj_report_duplicate(const LjShape *shape, LjTable *table, LjRef ref);

#endif

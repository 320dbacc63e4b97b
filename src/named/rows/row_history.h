/*
 * row_history.h
 *		Decides who sees which version of a row, and which versions nobody can.
 */
#ifndef LJ_ROWS_ROW_HISTORY_H
#define LJ_ROWS_ROW_HISTORY_H

#include "lib/ilist.h"

#include "store/row.h"

/* A point between writes: each takes the next number.  No write is number 0. */
typedef uint64 LjStamp;

#define LJ_LATEST PG_UINT64_MAX

/* The writes that made a version of a row and ended it; "died" is 0 until then. */
typedef struct LjLife
{
	LjStamp born;
	LjStamp died;
} LjLife;

typedef struct LjCensus
{
	uint64 rows;
	uint64 bytes;
} LjCensus;

/* A scan, which sees the rows as of a stamp. */
typedef struct LjStorePin
{
	dlist_node link;
	LjStamp stamp;
} LjStorePin;

typedef struct LjHistory
{
	MemoryContext context;
	LjStamp clock;
	LjCensus live; /* as of the last write */
	dlist_head pins;
	struct LjSavepoint *savepoints; /* innermost first */
	struct LjUndone *undone;		/* oldest first */
	int nundone;
	int undone_capacity;
} LjHistory;

extern void lj_history_init(LjHistory *history, MemoryContext context);
extern void lj_history_inherit(LjHistory *history, const LjHistory *from);
extern LjStamp lj_history_write(LjHistory *history);
extern void lj_history_end_level(LjHistory *history, int level, bool commit);
extern bool lj_history_is_undone(const LjHistory *history, LjStamp write);
extern LjStamp lj_history_last_write(const LjHistory *history);
extern bool lj_history_needs(const LjHistory *history, LjLife life, bool for_readers);

/* The stamps are a row's last two columns. */
static inline LjLife
lj_row_life(const LjLayout *layout, const LjRow *row)
{
	return (LjLife){DatumGetUInt64(lj_row_value(layout, row, layout->ncolumns - 2)),
					DatumGetUInt64(lj_row_value(layout, row, layout->ncolumns - 1))};
}

static inline bool
lj_history_happened(const LjHistory *history, LjStamp write, LjStamp by)
{
	return write != 0 && write <= by &&
		   (history->nundone == 0 || !lj_history_is_undone(history, write));
}

static inline bool
lj_history_sees(const LjHistory *history, LjLife life, LjStamp as_of)
{
	return lj_history_happened(history, life.born, as_of) &&
		   !lj_history_happened(history, life.died, as_of);
}

#endif

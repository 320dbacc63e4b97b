/*
 * row_history.c
 *		Scans, savepoints and rollback, for rows that live in a backend's memory.
 *
 * Writes never overwrite a row: they stamp the old version dead and add a new one.  A
 * rollback only notes the span of writes that it undid.  So it touches no row, allocates
 * nothing and cannot fail, however much was written and wherever that lies.
 *
 * A version is needed while some stamp that can still be seen falls within its life: the
 * latest, that of an open scan, or that of a savepoint, to which a rollback would return.
 */
#include "postgres.h"

#include "access/xact.h"

#include "named/rows/row_history.h"

/* How things stood before the first write of a transaction or subtransaction. */
typedef struct LjSavepoint
{
	struct LjSavepoint *outer;
	int level;
	LjStamp stamp;
	LjCensus live;
} LjSavepoint;

/* The writes after one stamp, up to and including another. */
typedef struct LjUndone
{
	LjStamp after;
	LjStamp through;
} LjUndone;

void
lj_history_init(LjHistory *history, MemoryContext context)
{
	*history = (LjHistory){.context = context};
	dlist_init(&history->pins);
}

/* Each savepoint may add a span, and there is at most one for each level. */
static void
reserve_undone(LjHistory *history)
{
	int needed = history->nundone + GetCurrentTransactionNestLevel();
	Size size = 2 * needed * sizeof(LjUndone);

	if (needed <= history->undone_capacity)
		return;
	history->undone = history->undone != NULL
						  ? repalloc(history->undone, size)
						  : MemoryContextAlloc(history->context, size);
	history->undone_capacity = 2 * needed;
}

/* Continues a history in a copy of its rows that has no trace of undone writes. */
void
lj_history_inherit(LjHistory *history, const LjHistory *from)
{
	LjSavepoint **link = &history->savepoints;

	history->clock = from->clock;
	history->live = from->live;
	reserve_undone(history);
	for (LjSavepoint *savepoint = from->savepoints; savepoint != NULL;
		 savepoint = savepoint->outer)
	{
		*link = MemoryContextAlloc(history->context, sizeof(LjSavepoint));
		**link = *savepoint;
		link = &(*link)->outer;
	}
}

/* Returns the stamp of a new write.  Call it before changing any row. */
LjStamp
lj_history_write(LjHistory *history)
{
	int level = GetCurrentTransactionNestLevel();

	if (history->savepoints == NULL || history->savepoints->level < level)
	{
		LjSavepoint *savepoint;

		reserve_undone(history);
		savepoint = MemoryContextAlloc(history->context, sizeof(LjSavepoint));
		*savepoint =
			(LjSavepoint){history->savepoints, level, history->clock, history->live};
		history->savepoints = savepoint;
	}
	return ++history->clock;
}

static void
undo_since(LjHistory *history, const LjSavepoint *savepoint)
{
	LjUndone span = {savepoint->stamp, history->clock};

	while (history->nundone > 0 &&
		   history->undone[history->nundone - 1].through >= span.after)
	{
		history->nundone--;
		span.after = Min(span.after, history->undone[history->nundone].after);
	}
	Assert(history->nundone < history->undone_capacity);
	history->undone[history->nundone++] = span;
	history->live = savepoint->live;
}

/* Level 1 is the transaction itself. */
void
lj_history_end_level(LjHistory *history, int level, bool commit)
{
	LjSavepoint *savepoint;

	while ((savepoint = history->savepoints) != NULL && savepoint->level >= level)
	{
		int outer_level = savepoint->outer != NULL ? savepoint->outer->level : 0;

		if (commit && outer_level < level - 1)
		{
			savepoint->level = level - 1;
			return;
		}
		if (!commit)
			undo_since(history, savepoint);
		history->savepoints = savepoint->outer;
		pfree(savepoint);
	}
}

bool
lj_history_is_undone(const LjHistory *history, LjStamp write)
{
	int low = 0;
	int high = history->nundone;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (history->undone[middle].through < write)
			low = middle + 1;
		else
			high = middle;
	}
	return low < history->nundone && history->undone[low].after < write;
}

/* The latest that has not been undone. */
LjStamp
lj_history_last_write(const LjHistory *history)
{
	if (history->nundone > 0 &&
		history->undone[history->nundone - 1].through == history->clock)
		return history->undone[history->nundone - 1].after;
	return history->clock;
}

bool
lj_history_needs(const LjHistory *history, LjLife life, bool for_readers)
{
	dlist_iter iter;

	if (lj_history_sees(history, life, LJ_LATEST))
		return true;
	for (LjSavepoint *savepoint = history->savepoints; savepoint != NULL;
		 savepoint = savepoint->outer)
	{
		if (lj_history_sees(history, life, savepoint->stamp))
			return true;
	}
	dlist_foreach(iter, unconstify(dlist_head *, &history->pins))
	{
		if (for_readers &&
			lj_history_sees(history, life,
							dlist_container(LjStorePin, link, iter.cur)->stamp))
			return true;
	}
	return false;
}

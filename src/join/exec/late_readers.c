/*
 * late_readers.c
 *		Keeps the scans and joins of a restated side from seeing different rows.
 *
 * As it was written, the side is read by one remote cursor, which sees no write that
 * comes after its first row.  Once restated it has several readers.  One that has begun
 * looks after itself.  One that has not is made to read before such a write.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "join/exec/node.h"
#include "join/plan/restate/restate.h"
#include "source/write_guard.h"

typedef struct Reader
{
	PlanState *state; /* a LookupJoin or a foreign scan */
	Bitmapset *sides;
	ExecProcNodeMtd first_call; /* which the executor replaces as it makes that call */
	List *all;					/* of the statement */
} Reader;

static bool
add_sides(PlanState *state, Bitmapset **sides)
{
	ForeignScan *scan = (ForeignScan *) state->plan;
	int side = IsA(scan, ForeignScan)
				   ? lj_side_number(lj_first_table_of(scan, state->state->es_range_table))
				   : 0;

	if (side != 0)
		*sides = bms_add_member(*sides, side);
	return planstate_tree_walker(state, add_sides, sides);
}

/* Or NULL, if it is no join that makes requests to a foreign table. */
static LjNode *
asking_join(PlanState *state)
{
	LjNode *node = (LjNode *) state;

	return lj_plan_is(state->plan, LJ_NODE_NAME) && node->source != NULL &&
				   node->source->foreign
			   ? node
			   : NULL;
}

typedef struct Search
{
	List *readers;
	List *lookup_sides; /* that are read by their joins */
} Search;

static bool
find_readers(PlanState *state, Search *search)
{
	LjNode *join = asking_join(state);
	Reader reader = {state, .first_call = state->ExecProcNode};

	if (list_member_ptr(search->lookup_sides, state))
		return false;
	if (join != NULL)
	{
		add_sides(join->sides[LJ_LOOKUP].child, &reader.sides);
		search->lookup_sides =
			lappend(search->lookup_sides, join->sides[LJ_LOOKUP].child);
	}
	else if (IsA(state, ForeignScanState))
		add_sides(state, &reader.sides);
	if (reader.sides != NULL)
		search->readers = lappend(
			search->readers, memcpy(palloc(sizeof(Reader)), &reader, sizeof(Reader)));
	return planstate_tree_walker(state, find_readers, search);
}

static bool
has_begun(const Reader *reader)
{
	const LjNode *join = asking_join(reader->state);

	return join != NULL ? join->phase != LJ_NODE_NEW
						: reader->state->ExecProcNode != reader->first_call;
}

static bool
is_late(const Reader *reader)
{
	foreach_ptr(Reader, other, has_begun(reader) ? NIL : reader->all)
		if (bms_overlap(other->sides, reader->sides) && has_begun(other))
			return true;
	return false;
}

/* postgres_fdw keeps its cursor through a rescan, until it has fetched a second time. */
static void
open_cursor(ForeignScanState *scan)
{
	MemoryContext old =
		MemoryContextSwitchTo(scan->ss.ps.ps_ExprContext->ecxt_per_tuple_memory);

	scan->fdwroutine->IterateForeignScan(scan);
	scan->fdwroutine->ReScanForeignScan(scan);
	MemoryContextSwitchTo(old);
}

static void
preserve(void *arg, const List *written)
{
	Reader *reader = arg;
	MemoryContext old;

	if (!is_late(reader))
		return;
	old = MemoryContextSwitchTo(reader->state->state->es_query_cxt);
	if (IsA(reader->state, ForeignScanState))
		open_cursor((ForeignScanState *) reader->state);
	else
		lj_node_preserve(reader->state, written);
	MemoryContextSwitchTo(old);
}

static List *
exposure_of(const Reader *reader)
{
	LjNode *join = asking_join(reader->state);

	return join != NULL
			   ? lj_source_exposure(join->source)
			   : list_make1_oid(((ForeignScan *) reader->state->plan)->fs_server);
}

static void
unwatch(void *estate)
{
	lj_guard_unwatch(estate);
}

static void
watch_readers(QueryDesc *query)
{
	EState *estate = query->estate;
	MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
	MemoryContextCallback *at_end = palloc(sizeof(MemoryContextCallback));
	Search search = {0};

	*at_end = (MemoryContextCallback){unwatch, estate};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, at_end);
	find_readers(query->planstate, &search);
	foreach_ptr(Reader, reader, search.readers)
	{
		reader->all = search.readers;
		lj_guard_watch((LjGuarded){estate, CurrentResourceOwner, exposure_of(reader),
								   preserve, reader});
	}
	MemoryContextSwitchTo(old);
}

/* For a statement whose executor has just been started. */
void
lj_watch_late_readers(QueryDesc *query)
{
	foreach_ptr(RangeTblEntry, rte, query->plannedstmt->rtable)
		if (lj_side_number(rte) != 0 &&
			!(query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY))
		{
			watch_readers(query);
			return;
		}
}

/*
 * node.h
 *		The run-time state of a LookupJoin, in parts that the files of its folders own.
 *
 * input/ reads main rows in chunks.  A "prober" in probe/ finds the lookup rows for a
 * chunk's keys.  output/ pairs them up, filters and projects, in the same way for every
 * mode.
 *
 * The node goes from NEW to PAIRING at its first call, and to PROBING and back whenever
 * it has no ready row left.  Other code may start a remote write at any of those times,
 * even from inside the main side.  Unless it is PROBING, the node may then be DRAINING
 * for a while.
 *
 * Where chunks would cost more than they save, the once mode lets main rows "pass": each
 * is joined straight from the child's slot, without a copy.
 */
#ifndef LJ_EXEC_NODE_H
#define LJ_EXEC_NODE_H

#include "executor/executor.h"
#include "utils/portal.h"
#include "utils/resowner.h"

#include "join/exec/input/lookup_side.h"
#include "join/exec/output/pair.h"
#include "join/exec/probe/prober.h"
#include "join/exec/report.h"
#include "join/plan/plan.h"

typedef enum LjNodePhase
{
	LJ_NODE_NEW,	  /* it has not been asked for a row */
	LJ_NODE_PAIRING,  /* it is returning rows, or is between two calls */
	LJ_NODE_PROBING,  /* its prober is reading main rows, or getting their matches */
	LJ_NODE_DRAINING, /* the rest of its main side is being read, before a remote write */
	LJ_NODE_BROKEN	  /* it has failed to get its rows before such a write */
} LjNodePhase;

/* How the node is being run: see start.c. */
typedef struct LjConditions
{
	bool suspendable; /* is the statement being run a few rows at a time? */
	bool may_stop;	  /* might the plan above want only some rows? */
	bool read_ahead;  /* may main rows be read before they are needed? */
	bool rescans;	  /* are rescans expected, or has there been one? */
	bool rereads;	  /* must each rescan reread the lookup side? */
	uint64 rescanned; /* how many there have been */
	bool spill;

	/* Of the statement, as it was first run. */
	ResourceOwner owner;
	Portal portal; /* NULL if it has none of its own */
	SubTransactionId subtransaction;
} LjConditions;

struct LjNode
{
	CustomScanState state;
	LjOutput output;
	LjPairing pair;
	LjPlan plan; /* with the modes that it turned out to be asked for, and to start in */
	LjNodePhase phase;
	LjConditions run;
	LjMode mode;
	const char *note; /* why it does not run in the mode that was asked for */
	LjKey *key;

	Size memory_limit;
	LjMemory memory;   /* for tables and spill buffers */
	Size spare_memory; /* what a table that will not grow has left of that */

	/* input/ */
	LjInput sides[2]; /* by LjSide */
	LjQueue queue;
	LjChain chain;
	LjSkipper *skipper;
	LjSieve sieve;	  /* if main rows without a match are of no use */
	LjSource *source; /* NULL if the lookup side cannot be read by requests */
	LjLookupInput side;

	/* probe/ */
	const LjProber *prober;
	LjProbed probed;
	LjByKey by_key;
	LjOnceProber *once;
	LjNamedSide *named;
	LjStream stream;
	struct LjRangeSide *ranges;

	LjReport report;
	LjWorkers workers;
};

/* begin.c */
extern const CustomScanMethods lj_scan_methods;
extern const CustomScanMethods lj_narrowed_scan_methods;

/* start.c */
extern void lj_node_choose_mode(LjNode *node);
extern void lj_node_start(LjNode *node);
extern void lj_node_preserve(void *arg, const List *written);
extern void lj_nodes_before_parallel_run(QueryDesc *query);

/* late_readers.c */
extern void lj_watch_late_readers(QueryDesc *query);

static inline EState *
lj_node_estate(const LjNode *node)
{
	return node->state.ss.ps.state;
}

/* Code that the node has called may have broken it, and it stays broken. */
static inline void
lj_node_enter(LjNode *node, LjNodePhase phase)
{
	if (node->phase != LJ_NODE_BROKEN)
		node->phase = phase;
}

/* Is the node at work further up the stack, or was it when an error ended that? */
static inline bool
lj_node_is_busy(const LjNode *node)
{
	return node->phase != LJ_NODE_NEW && node->phase != LJ_NODE_PAIRING;
}

/* May it load the lookup side if that is cheaper?  Not to lock more than stock would. */
static inline bool
lj_node_may_load(const LjNode *node)
{
	return node->plan.asked_mode == LJ_MODE_AUTO && node->run.spill &&
		   !node->plan.locking.forbids_load;
}

/* Is it all the same which match a main row has, and how many? */
static inline bool
lj_needs_any_match(const LjNode *node)
{
	return node->plan.join_type == JOIN_SEMI || node->plan.join_type == JOIN_ANTI;
}

/* Reads the next main row into a queue that is passing, or returns false. */
static inline bool
lj_queue_pass(LjNode *node)
{
	LjQueue *queue = &node->queue;

	Assert(queue->passing && queue->head == NULL);
	if (!lj_input_next(&node->sides[LJ_MAIN], queue->values, queue->nulls))
	{
		queue->ended = true;
		queue->passing = false;
		return false;
	}
	node->report.stats.hits++;
	lj_progress_advance(&queue->progress, 1);
	return true;
}

/* Has the prober of a started node get more main rows.  Returns false after the last. */
static inline bool
lj_node_advance(LjNode *node)
{
	MemoryContext old = MemoryContextSwitchTo(lj_node_estate(node)->es_query_cxt);
	bool more;

	Assert(node->phase != LJ_NODE_NEW);

	/* Our read before a remote write has failed, and someone caught the error. */
	if (unlikely(node->phase == LJ_NODE_BROKEN))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("lookup join cannot go on after an earlier error"),
			errdetail(
				"It failed to read its remaining rows before a foreign table was written."));
	node->phase = LJ_NODE_PROBING;
	more = node->prober->advance(node);
	if (!more)
		lj_progress_end(&node->queue.progress);
	lj_node_enter(node, LJ_NODE_PAIRING);
	MemoryContextSwitchTo(old);
	return more;
}

/* Does a main row without a match appear in the result? */
static inline bool
lj_keeps_unmatched(const LjNode *node)
{
	return node->plan.join_type == JOIN_LEFT || node->plan.join_type == JOIN_ANTI;
}

#endif

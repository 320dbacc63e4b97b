/*
 * node.h
 *		The run-time state of a LookupJoin.
 *
 * The node reads main rows in chunks.  A "prober" finds the lookup
 * rows for a chunk's keys; then pair.c pairs them up, filters and projects, in the same
 * way for every mode.
 *
 * Where chunks would cost more than they save, the once mode lets main rows "pass": each
 * is joined straight from the child's slot, without a copy.
 */
#ifndef LJ_EXEC_NODE_H
#define LJ_EXEC_NODE_H

#include "commands/explain.h"
#include "executor/executor.h"
#include "utils/portal.h"
#include "utils/resowner.h"

#include "join/exec/input/input.h"
#include "join/exec/input/leash.h"
#include "join/plan/plan.h"
#include "lookup/lookup.h"
#include "store/dense.h"
#include "store/joint_table.h"

typedef struct LjNode LjNode;

#define LJ_MAX_BORROWED 64

/* Main rows that have been read, and copied. */
typedef struct LjChunk
{
	struct LjChunk *next;
	int count;
	int ready;	  /* the rows before this one have their groups */
	int position; /* of the next row to join */
	Datum *values;
	bool *nulls;
	const LjDense *dense; /* if set, the groups are its entries, and must be gathered */
	bool is_mixed;		  /* with rows that cannot be gathered? */
	LjRef *groups; /* of node->table, or LJ_NO_ROW, or LJ_ALONE to ask the prober */

	/* For the prober: zero in a new chunk. */
	uint64 epoch;
	uint64 generation;

	uint64 borrowed; /* a bit for each column that points into a table which lasts */
	uint64 partly_borrowed; /* the same, in any of the rows */
	char *data;				/* other by-reference values */
	Size data_size;
	Size data_used;
	List *overflow; /* those of the last rows that did not fit */
} LjChunk;

/* The chunks that are waiting to be joined. */
typedef struct LjQueue
{
	LjMemory memory;
	LjChunk *head;
	LjChunk *tail;
	LjChunk *spare;
	int capacity;	/* rows in a chunk */
	Size data_size; /* for the next chunk */
	Size chunk_limit;
	uint64 rows_read; /* in this scan */
	uint64 rows_done; /* in the chunks that have left */
	bool ended;
	bool wide; /* did the last chunk cost more than it saved? */
	LjProgress progress;

	/* Where the plan may stop early. */
	LjLeash *leash;	  /* on the main side */
	LjLeash *held_by; /* that of the node above, if it reads this one ahead */

	LjStash *backlog; /* main rows that come before the child's next: see drain.c */
	bool drained;	  /* has the child none left? */

	/* If set, the queue stays empty for the rest of the scan, and this is the one row. */
	bool passing;
	Datum *values;
	bool *nulls;
} LjQueue;

/* Gets some rows, good until the next call.  Returns how many, or 0 at the end. */
typedef int (*LjReader)(void *arg, LjRows rows);

/* Is the lookup side known to have no more than this many rows? */
typedef bool (*LjSizeTest)(LjNode *node, double rows);

/* How the node finds the lookup rows for main rows. */
typedef struct LjProber
{
	/*
	 * Makes the next rows of the queue's head ready, or sets the queue to passing.
	 * Returns false after the last row.
	 */
	bool (*advance)(LjNode *node);

	/*
	 * Streams the matches of a row marked LJ_ALONE, deformed in the lookup side's layout.
	 */
	void (*open)(LjNode *node, const Datum *keys, const bool *nulls);
	bool (*next)(LjNode *node, Datum **values, bool **nulls);
	void (*close)(LjNode *node);

	/* Prepares for another scan; what it holds is void if the lookup side has changed. */
	void (*rescan)(LjNode *node, bool changed);
	void (*end)(LjNode *node);
} LjProber;

/* What EXPLAIN ANALYZE shows. */
typedef struct LjReport
{
	LjStats stats;
	uint64 peak_memory;
	uint64 peak_disk;
	uint64 ranges_indexed;
	uint64 rows_sifted[2]; /* by LjSide: dropped on their page */
	uint64 joint_bytes;	   /* of a table that all processes share */
	bool turned;		   /* to once, from another mode */
} LjReport;

/* How far a load is from having a match for every main row. */
typedef struct LjEarlyEnd
{
	LjRef last_matched; /* in the queue's backlog; so are all before it */
	uint64 rows;		/* that have been loaded */
	uint64 next_look;	/* at so many */
	int64 credit;		/* the pairs that may still be tried */
} LjEarlyEnd;

/* Where a column of a node's output comes from. */
typedef struct LjLink
{
	LjSide side;
	const LjMove *move; /* which changes when a named lookup is first read in place */
} LjLink;

/* Rows of the join that have been made, and wait to be returned. */
typedef struct LjOutput
{
	LjRows left;
	int ncolumns;
	LjRows room; /* none until it is first needed */
	LjLink *links;
} LjOutput;

typedef struct LjNarrowCopy
{
	LjDense *dense;
	uint64 probes; /* of its table */
	bool was_tried;
} LjNarrowCopy;

typedef struct LjLoader LjLoader;
typedef struct LjSkipper LjSkipper;
typedef struct LjRangeSide LjRangeSide;
typedef struct LjNamedSide LjNamedSide;
typedef struct LjSharedReport LjSharedReport;

struct LjNode
{
	CustomScanState state;
	LjPlan plan; /* with the modes that it turned out to be asked for, and to start in */

	LjOutput output;

	/* The main row that is being joined. */
	const Datum *main_values;
	const bool *main_nulls;
	LjRef next_match; /* in "table" */
	bool streaming;	  /* or are its matches coming from the prober? */
	bool searching;	  /* or from an interval tree? */
	uint64 rejected;  /* by the join filter, as ranges.c counts them */
	uint64 accepted;
	bool joining;
	bool matched;
	bool last_probe; /* of its row, which has several only with arms */

	bool single_match;
	ExprState *join_filter;
	bool tests_arms_first;	/* before that, which then runs once for each pair? */
	bool direct;			/* are rows built in the result slot, without projection? */
	TupleTableSlot *target; /* where they are built */
	LjInput sides[2];		/* by LjSide */
	LjLink *links;			/* by main column, if that side is a join in a chain */
	LjNode *follower;		/* whose links lead here */
	LjQueue queue;
	LjKey *key;

	const LjProber *prober;
	LjTable *table;	   /* that the chunks' groups belong to */
	bool table_lasts;  /* do its rows stay where they are, to the end of the scan? */
	LjNarrowCopy copy; /* of that table */
	LjLoader *once;
	LjSkipper *skipper;
	LjSieve sieve; /* if main rows without a match are of no use */
	LjNamedSide *named;
	LjRangeSide *ranges;
	LjLookup lookup;	  /* for the prober that asks by key */
	uint64 rows_seen;	  /* by that prober, in all scans */
	uint64 rows_at_fetch; /* when it last had all their keys */
	bool sends_ahead;	  /* is it time to make the batch after that? */

	LjMode mode;
	const char *note; /* why it does not run in the mode that was asked for */
	bool started;
	bool busy;		  /* reading main rows, or getting their matches */
	bool freezing;	  /* before a remote write; stays set if that fails */
	bool suspendable; /* is the statement being run a few rows at a time? */
	bool may_stop;	  /* might the plan above want only some rows? */
	bool read_ahead;  /* may main rows be read before they are needed? */
	bool rescans;	  /* are they expected, or have there been any? */
	bool rereads;	  /* must each read the lookup side anew? */
	uint64 rescanned; /* how many there have been */
	bool spill;

	Size memory_limit;
	LjMemory memory;   /* for tables and spill buffers */
	Size spare_memory; /* what a table that will not grow has left of that */

	LjSource *source;
	List *param_exprs;
	ExprState *held_filter; /* for the rows of requests */
	ExprContext *held_context;
	LjMove *held_inputs; /* from such a row to that scan tuple */
	int nheld_inputs;
	bool loads_by_request;
	bool child_was_read;
	bool share_was_read;
	LjStash *frozen;	/* the lookup side, as it was before a remote write */
	bool frozen_by_key; /* only the rows of the main side's keys? */
	bool for_one_scan;	/* does what is held or pruned suit only this scan's main rows? */
	bool loads_first;	/* since the lookup side seems to be empty? */

	/* Of the statement, as it was first run. */
	ResourceOwner owner;
	Portal portal; /* NULL if it has none of its own */
	SubTransactionId subtransaction;

	LjReport report;
	LjSharedReport *shared; /* with parallel workers */
	LjJoint *joint;			/* likewise, if they are to build one table */
	dsm_segment *segment;	/* in the leader, while that is attached */
	LjReport workers;
};

static inline EState *
lj_node_estate(const LjNode *node)
{
	return node->state.ss.ps.state;
}

/* May it load the lookup side if that is cheaper?  Not to lock more than stock would. */
static inline bool
lj_node_may_load(const LjNode *node)
{
	return node->plan.asked_mode == LJ_MODE_AUTO && node->spill &&
		   !node->plan.locking.forbids_load;
}

/* Is it all the same which match a main row has, and how many? */
static inline bool
lj_needs_any_match(const LjNode *node)
{
	return node->plan.join_type == JOIN_SEMI || node->plan.join_type == JOIN_ANTI;
}

/* The table that one of the plan's leaves reads. */
static inline Oid
lj_leaf_table(const Query *leaf)
{
	return linitial_node(RangeTblEntry, leaf->rtable)->relid;
}

/* begin.c */
extern const CustomScanMethods lj_scan_methods;

/* start.c */
extern void lj_node_choose_mode(LjNode *node);
extern void lj_node_start(LjNode *node);

/* pair.c */
extern TupleTableSlot *lj_node_exec(CustomScanState *state);
extern void lj_node_end_row(LjNode *node);

/* early_end.c */
extern bool lj_early_end_start(LjNode *node, LjEarlyEnd *end);
extern bool lj_early_end_make_room(LjNode *node, LjEarlyEnd *end, LjTable *table);
extern bool lj_early_end_reached(LjNode *node, LjEarlyEnd *end, LjTable *table);

/* probe.c */
extern LjDense *lj_probe_create_dense(LjNode *node, const LjTable *table);
extern void lj_probe_chunk(LjNode *node, LjTable *table, LjChunk *chunk);
extern void lj_probe_forget(LjNode *node);

/* gather.c */
extern bool lj_find_link(const LjNode *node, int attno, LjLink *link);
extern int lj_gather(LjNode *node, const LjLink *links, int ncolumns, LjRows rows);

/* chain.c */
extern void lj_chain_init(LjNode *node);
extern int lj_chain_origin(const LjNode *node, int column, const LjNode *lower);
extern bool lj_chain_has_keys_in(const LjNode *node, const LjNode *lower);
extern LjInput *lj_chain_key_input(LjNode *node, int *first_column);
extern int lj_chain_read(LjNode *node, LjRows rows, uint64 *borrowed);

/* columns.c */
extern void lj_inputs_init(LjNode *node);
extern ExprContext *lj_create_scan_context(LjNode *node);

/* arm_probes.c */
extern void lj_arms_init(LjNode *node);
extern void lj_arms_rescan(LjArms *arms);
extern bool lj_arms_is_last(const LjArms *arms, const Datum *values);
extern bool lj_arms_start_row(LjArms *arms, const Datum *values, bool *is_last);
extern bool lj_arms_claim_pair(LjArms *arms, const Datum *values, ExprContext *econtext);

/* queue.c */
extern void lj_queue_init(LjNode *node, Size limit);
extern void lj_queue_yield_memory(LjNode *node);
extern LjStash *lj_node_stash(LjNode *node, LjSide side);
extern void lj_queue_reset(LjQueue *queue);
extern LjChunk *lj_queue_current(LjQueue *queue);
extern LjChunk *lj_queue_head(LjNode *node);
extern bool lj_queue_has_row(LjNode *node);
extern bool lj_queue_can_go_on(LjNode *node);
extern LjChunk *lj_queue_read(LjNode *node);
extern void lj_queue_fill(LjNode *node);
extern bool lj_queue_each_row(const LjNode *node, LjConsumer consume, void *arg);
extern LjChunk *lj_queue_read_from(LjNode *node, LjReader reader, void *arg);

/* drain.c */
extern bool lj_can_drain(const LjNode *node);
extern bool lj_drain_ahead(LjNode *node, double rows);
extern LjStash *lj_drain_main_side(LjNode *node, LjSizeTest lookup_is_within);

/* lookup_side.c */
extern int lj_side_child_flags(LjNode *node, int eflags);
extern void lj_side_init(LjNode *node);
extern void lj_side_freeze(void *arg, const List *written);
extern void lj_side_thaw(LjNode *node);
extern void lj_side_load(LjNode *node, LjLoad *load);
extern void lj_side_read_share(void *arg, LjConsumer consume, void *consume_arg);

/* params.c */
extern void lj_params_bind(LjNode *node);
extern void lj_params_unbind(LjNode *node);
extern bool lj_params_may_dangle(const LjNode *node);

/* prune.c */
extern Oid lj_only_table_of(PlanState *state);
extern List *lj_surviving_leaves(const LjNode *node);
extern void lj_prune_leaves(LjNode *node);
extern void lj_prune_unowned(LjNode *node, LjStash *keys);
extern void lj_prune_undo(LjNode *node);

/* scan_filter.c */
extern bool lj_input_can_sift(LjInput *input);
extern void lj_input_sift(LjInput *input, LjSieve *sieve, int column, uint64 *dropped);

/* sift_load.c */
extern bool lj_has_keys_worth_a_scan(LjNode *node);
extern LjTable *lj_few_main_rows(LjNode *node, bool may_read);
extern bool lj_sift_lookup_side(LjNode *node, LjSieve *sieve);

/* sift_main.c */
extern void lj_sift_prepare(LjNode *node);
extern void lj_sift_main_side(LjNode *node, LjTable *table);

/* skip.c */
extern void lj_skip_partitions(LjNode *node, LjTable *table);
extern void lj_skip_nothing(LjNode *node);

/* loaded.c */
extern const LjProber lj_once_prober;
extern bool lj_node_can_split(const LjNode *node);
extern void lj_node_leave_joint(LjNode *node);

/* by_key.c */
extern const LjProber lj_by_key_prober;
extern const char *lj_why_not_by_key(const LjNode *node);
extern void lj_turn_to_once(LjNode *node, const char *note);

/* caller.c */
extern LjCaller lj_node_caller(LjNode *node);
extern void lj_node_start_cache(LjNode *node);
extern void lj_refresh_chunk(LjNode *node, LjChunk *chunk);

/* overlap.c */
extern void lj_overlap_prepare(LjNode *node, LjCaller *caller);
extern void lj_overlap_next_batch(LjNode *node);
extern void lj_overlap_end(LjNode *node);

/* next_runs.c */
extern void lj_keys_of_next_runs(LjNode *node, LjConsumer consume, void *arg);

/* named_side.c */
extern bool lj_named_begin(LjNode *node);

/* report.c */
extern void lj_report_misses(LjNode *node, uint64 keys);
extern void lj_report_disk(LjNode *node, uint64 bytes);
extern LjReport lj_report_total(LjNode *node);
extern Size lj_report_size(void);
extern void lj_report_share(LjNode *node, dsm_segment *segment, void *space);
extern void lj_report_submit(LjNode *node);

/* workers.c */
extern Size lj_workers_estimate(CustomScanState *state, ParallelContext *context);
extern void lj_workers_prepare(CustomScanState *state, ParallelContext *context,
							   void *space);
extern void lj_workers_prepare_again(CustomScanState *state, ParallelContext *context,
									 void *space);
extern void lj_workers_attach(CustomScanState *state, shm_toc *toc, void *space);

/* explain.c */
extern void lj_explain_report(const LjReport *report, ExplainState *es);
extern void lj_node_explain(CustomScanState *state, List *ancestors, ExplainState *es);

/* Has the head a row left whose group is known? */
static inline bool
lj_queue_is_ready(const LjQueue *queue)
{
	return queue->head != NULL && queue->head->position < queue->head->ready;
}

/* Reads the next main row into a queue that is passing, or returns false. */
static inline bool
lj_queue_pass(LjNode *node)
{
	LjQueue *queue = &node->queue;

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

	/* Whoever caught that error has lost a write, for no fault of theirs. */
	if (unlikely(node->freezing))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("lookup join cannot go on after an earlier error"),
			errdetail(
				"It failed to read its remaining rows before a foreign table was written."));
	node->busy = true;
	more = node->prober->advance(node);
	node->busy = false;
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

/*
 * prober.h
 *		The probers: one for each way in which a join finds the matches of main rows.
 */
#ifndef LJ_PROBE_PROBER_H
#define LJ_PROBE_PROBER_H

#include "join/exec/input/main_side.h"
#include "lookup/lookup.h"

/* How the node finds the lookup rows for main rows. */
typedef struct LjProber
{
	/*
	 * Makes the next rows of the queue's head ready, or sets the queue to passing.
	 * Returns false after the last row.
	 */
	bool (*advance)(LjNode *node);

	/* Streams the matches of a row marked LJ_ALONE, in the lookup side's layout. */
	void (*open)(LjNode *node, const Datum *keys, const bool *nulls);
	bool (*next)(LjNode *node, Datum **values, bool **nulls);
	void (*close)(LjNode *node);

	/* Prepares for another scan; what it holds is void if the lookup side has changed. */
	void (*rescan)(LjNode *node, bool changed);
	void (*end)(LjNode *node);
} LjProber;

/* The table in which a prober has found the matches of the rows that are ready. */
typedef struct LjProbed
{
	LjTable *table;
	bool lasts; /* do its rows stay where they are, to the end of the scan? */
	uint64 probes;
	LjDense *dense; /* the columns that the join needs of it, as an array; or NULL */
	bool tried_dense;
} LjProbed;

/* The state of the prober that asks by key. */
typedef struct LjByKey
{
	LjLookup lookup;
	uint64 rows_seen;	  /* in all scans */
	uint64 rows_at_fetch; /* when it last had all their keys */
	bool sends_ahead;	  /* is it time to make the batch after that? */
	bool loads_first; /* has it given way at once, since the lookup side seems empty? */
	bool awaits_row;  /* of a key that is asked for alone, the first? */
} LjByKey;

/* How far a load is from having a match for every main row. */
typedef struct LjEarlyEnd
{
	LjRef last_matched; /* in the queue's backlog; so are all before it */
	uint64 rows;		/* that have been loaded */
	uint64 next_look;	/* at so many */
	int64 credit;		/* the pairs that may still be tried */
} LjEarlyEnd;

/* The state of the prober that streams. */
typedef struct LjStream
{
	LjRequest *request; /* NULL while the child gives the rows */
	LjRows row;
	SubTransactionId begun_in;
} LjStream;

typedef struct LjOnceProber LjOnceProber;
typedef struct LjNamedSide LjNamedSide;

/* loaded.c */
extern const LjProber lj_once_prober;
extern bool lj_node_can_split(const LjNode *node);
extern void lj_node_leave_joint(LjNode *node);

/* early_end.c */
extern bool lj_early_end_start(LjNode *node, LjEarlyEnd *end);
extern bool lj_early_end_make_room(LjNode *node, LjEarlyEnd *end, LjTable *table);
extern bool lj_early_end_reached(LjNode *node, LjEarlyEnd *end, LjTable *table);

/* probe.c */
extern LjDense *lj_probe_create_dense(LjNode *node, const LjTable *table);
extern void lj_probe_chunk(LjNode *node, LjTable *table, LjChunk *chunk);
extern void lj_probe_forget(LjNode *node);

/* by_key.c */
extern const LjProber lj_by_key_prober;
extern const char *lj_why_not_by_key(const LjNode *node);
extern void lj_turn_to_once(LjNode *node, const char *note);

/* streamed.c */
extern const LjProber lj_stream_prober;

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

#endif

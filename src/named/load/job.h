/*
 * job.h
 *		One call of load(), as its steps share it.
 *
 * A "member" is what has one history: a key, or without versions one row of the table.
 *
 *	input.c		runs the query, and converts and checks its rows
 *	compare.c	drops the members that are plainly unchanged
 *	sort.c		sorts the rest, with their versions
 *	gather.c	makes chunks of those
 *	late.c		judges what has arrived after a later load
 *	screen.c	rejects the rows that are sure to fail a constraint
 *	chunk.c		writes a chunk, and finds the other rows that the table refuses
 *	parents.c	finds the members that wait only for each other
 *	member.c	works out a member's writes, by the rules that put_version() follows
 *	writes.c	makes them, in one statement for all that are alike
 *
 * The order of the query's rows has no bearing on the result.  That holds for surrogate
 * keys too, which a failed chunk uses up: so what fits in memory, and what makes a chunk,
 * is decided by sums of sizes, and not by what the allocator has taken.
 */
#ifndef LJ_LOAD_JOB_H
#define LJ_LOAD_JOB_H

#include "utils/tuplesort.h"

#include "named/catalog/rights.h"
#include "named/write/reject_table.h"
#include "named/write/version_rules.h"

/* The parts of the memory limit.  A chunk takes thrice its own while it is written. */
#define LJ_INPUT_SHARE 2
#define LJ_SORT_SHARE 4
#define LJ_HISTORY_SHARE 8
#define LJ_CHUNK_SHARE 16
#define LJ_TWINS_SHARE 32
#define LJ_POSTPONED_SHARE 16

#define LJ_REJECTS_HINT "To put such rows aside, give load a table in \"rejects\"."

typedef enum LjRowKind
{
	LJ_ROW_INCOMING,
	LJ_ROW_REJECTED, /* only its key counts, as present, and any start for its twins */
	LJ_ROW_STORED	 /* in the lookup */
} LjRowKind;

/* Those of a chunk.  They are read mostly in order, so a place in them is kept. */
typedef struct LjTwins
{
	LjStash *stash;
	LjRef position;
	uint64 passed;	   /* rows up to there */
	uint64 generation; /* of the stash's table, in which that ref is good */
} LjTwins;

typedef struct LjScreen LjScreen;

typedef struct LjLoadJob
{
	LjNamed *lookup;
	LjShape *shape;
	const LjDefinition *definition;
	Oid source; /* InvalidOid for a simple lookup */
	MemoryContext context;
	MemoryContext scratch;
	LjColumnRules rules;
	Bitmapset *own_flag; /* the column of inferred_flag, if any */
	bool versioned;
	bool has_triggers;	 /* or rules, that could change a row on its way? */
	bool deletes_freely; /* can no trigger, rule or foreign key tell in what order? */
	bool has_starts;	 /* has the query a column for them? */
	bool complete;
	bool closes; /* absent members?  Not if a row's key cannot be read. */
	NullableDatum as_of;
	LjKey *member_key;

	/*
	 * A row of the job has the stored columns, then its LjRowKind, and then those values
	 * of the query that only the table of rejects needs.
	 */
	TupleDesc desc;
	LjLayout *layout;

	Oid rejects_relid;
	LjRejectTable *rejects; /* NULL if a bad row is an error */
	int *kept_in;			/* for each field of the query, a row's column; or -1 */

	/* See compare.c. */
	LjMemory memory;
	LjTable *incoming;

	/* See sort.c and gather.c. */
	Tuplesortstate *sort;
	Tuplesortstate *postponed; /* for the next round; or NULL */
	bool deletes_last;		   /* are absent rows left to the second round? */
	bool may_postpone;
	bool has_written; /* in this round? */
	LjTwins twins;
	TupleTableSlot *unsorted;
	TupleTableSlot *sorted;

	/* See late.c. */
	int64 open_since; /* open versions that were seen after as_of */
	int64 open_unseen;
	NullableDatum now; /* as a start, if as_of is a time that has passed */
	bool has_later;	   /* was any version, and after its own start? */
	LjValues blank;	   /* a new member's values; or none */
	bool has_warned;
	bool has_warned_of_blank;

	/* See chunk.c.  Both count members. */
	int64 run_length;
	int64 since_fault;

	LjScreen *screen;			 /* or NULL */
	struct ExprState **defaults; /* by stored column */
	struct ExprContext *econtext;
	LjProgress progress;
	uint64 nsorted; /* incoming rows */
	int64 counts[LJ_OUTCOME_COUNT];
} LjLoadJob;

/* Copies of some rows, to be dealt with together. */
typedef struct LjRowBlock
{
	MemoryContext context;
	const LjLayout *layout;
	Size room; /* bytes of values that make it full */
	Size bytes;
	int count;
	Datum *values;
	bool *nulls;
} LjRowBlock;

/* A row of the query, which stands for the others with its key and start. */
typedef struct LjIncoming
{
	LjValues row;
	int64 ntwins;
	uint64 first_twin; /* how many rows come before them in the job's LjTwins */
	int disputed;	   /* the first column in which they differ, or -1 */
	LjOutcome outcome;
	const char *reason; /* if it is rejected */
} LjIncoming;

/* Both lists are in order of start. */
typedef struct LjMember
{
	LjValues key;
	List *versions; /* each an LjValues */
	List *rows;		/* each an LjIncoming */
	bool is_absent;
	bool is_trial; /* has it only some of its rows and versions? */
	bool is_written;
	bool is_postponed;
	const char *awaited; /* the foreign key for whose parent it waits; or NULL */
} LjMember;

/* In the order in which they are made, so that no two versions ever overlap. */
typedef enum LjWriteStep
{
	LJ_WRITE_DELETE,
	LJ_WRITE_UPDATE,
	LJ_WRITE_REFILL, /* an update of an empty version */
	LJ_WRITE_INSERT,
	LJ_WRITE_INHERIT, /* an insert with the legacy of a version: see lj_writes_add() */
	LJ_WRITE_STEP_COUNT
} LjWriteStep;

typedef struct LjWrites
{
	List *groups[LJ_WRITE_STEP_COUNT];
} LjWrites;

static inline Size
lj_job_share(const LjLoadJob *job, int share)
{
	return lj_shape_memory_limit(job->shape) / share;
}

static inline int
lj_kind_column(const LjLoadJob *job)
{
	return job->shape->ncolumns;
}

static inline bool
lj_have_one_key(const LjLoadJob *job, LjValues a, LjValues b)
{
	return lj_key_equal(job->member_key, LJ_LOOKUP, a.values, a.nulls, LJ_LOOKUP,
						b.values, b.nulls);
}

static inline int
lj_order_by_start(const LjLoadJob *job, LjValues a, LjValues b)
{
	int start = job->definition->start;

	return lj_compare_starts(&job->shape->bounds, lj_value_of(a, start),
							 lj_value_of(b, start));
}

/* No write finds an empty version of a simple lookup, nor is hindered by it. */
static inline bool
lj_is_reachable(const LjLoadJob *job, LjValues stored)
{
	return !job->definition->options.simple ||
		   !lj_shape_is_empty(job->shape, stored.values, stored.nulls);
}

/* Does the load record in "confirmed_at" that it has seen its members at as_of? */
static inline bool
lj_confirms_as_of(const LjLoadJob *job)
{
	return job->complete && job->versioned && job->definition->confirmed >= 0;
}

/* To compute defaults.  A simple lookup is written as the caller. */
static inline void
lj_job_become_writer(const LjLoadJob *job, LjReaderScope *scope)
{
	if (!job->definition->options.simple)
		lj_become_writer(job->definition, scope);
}

static inline void
lj_job_become_caller(const LjLoadJob *job, LjReaderScope *scope)
{
	if (!job->definition->options.simple)
		lj_become_caller(scope);
}

static inline LjValues
lj_block_row(const LjRowBlock *block, int i)
{
	Size first = (Size) i * block->layout->ncolumns;

	return (LjValues){block->values + first, block->nulls + first};
}

/* job.c */
extern bool lj_overwrites(const LjLoadJob *job, LjValues row, LjValues present);
extern LjValues lj_job_create_row(const LjLoadJob *job);
extern void lj_block_init(LjRowBlock *block, const LjLoadJob *job,
						  const LjLayout *layout);
extern bool lj_block_add(LjRowBlock *block, const Datum *values, const bool *nulls);
extern void lj_block_reset(LjRowBlock *block);
extern void lj_job_report_full(const LjLoadJob *job);
extern LjStash *lj_job_create_stash(const LjLoadJob *job, int share);
extern void lj_job_stash(const LjLoadJob *job, LjStash *stash, LjValues row);
extern void lj_with_twins(LjLoadJob *job, const LjIncoming *incoming, LjConsumer consume,
						  void *arg);

/* rejects.c */
extern bool lj_may_depend_on_others(const LjLoadJob *job, const ErrorData *error);
extern bool lj_is_fault_of_row(const LjLoadJob *job, const ErrorData *error,
							   bool in_conversion);
extern const char *lj_reason_of(const LjLoadJob *job, ErrorData *error, int column);
extern void lj_reject_row(LjLoadJob *job, LjValues row, const char *reason);
extern void lj_name_member(const LjLoadJob *job, const LjMember *member,
						   ErrorData *error);
extern void lj_count_incoming(LjLoadJob *job, const LjIncoming *incoming);

/* late.c */
extern void lj_note_sighting(LjLoadJob *job, LjValues version);
extern void lj_count_new_members(LjLoadJob *job);
extern bool lj_is_overtaken(const LjLoadJob *job, const LjMember *member);
extern bool lj_is_superseded(const LjLoadJob *job, const LjMember *member, LjValues row);
extern void lj_reject_doubtful(LjLoadJob *job, LjMember *member);

/* screen.c */
extern LjScreen *lj_screen_create(LjLoadJob *job, Relation table);
extern void lj_screen_members(LjScreen *screen, const List *members);

/* input.c */
extern void lj_read_input(LjLoadJob *job, const char *query);

/* compare.c */
extern void lj_compare_begin(LjLoadJob *job);
extern void lj_compare_add(LjLoadJob *job, LjValues row, LjRowKind kind);
extern void lj_compare_finish(LjLoadJob *job);

/* sort.c */
extern Tuplesortstate *lj_sort_begin(LjLoadJob *job, int share);
extern void lj_sort_put(LjLoadJob *job, Tuplesortstate *sort, LjValues row,
						LjRowKind kind);
extern void lj_sort_perform(LjLoadJob *job);
extern bool lj_sort_next(LjLoadJob *job, LjValues *row, LjRowKind *kind);

/* gather.c */
extern void lj_write_sorted(LjLoadJob *job);

/* chunk.c */
extern void lj_postpone(LjLoadJob *job, LjMember *member);
extern void lj_write_chunk(LjLoadJob *job, const List *members);

/* parents.c */
extern List *lj_find_mutual(const LjLoadJob *job, const List *members);

/* member.c */
extern void lj_plan_member(LjLoadJob *job, LjMember *member, LjWrites *writes);

/* writes.c */
extern void lj_writes_add(const LjLoadJob *job, LjWrites *writes, LjWriteStep step,
						  LjValues *row, Bitmapset *columns);
extern void lj_report_several_rows(const LjLoadJob *job);
extern void lj_writes_make(const LjLoadJob *job, const LjWrites *writes);

#endif

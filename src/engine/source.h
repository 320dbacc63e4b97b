/*
 * source.h
 *		Where a lookup's rows come from, and how they are asked for.
 *
 * A source is a list of "leaves": a table, each partition of a table, or the query of a
 * named lookup.  A leaf is an analyzed and rewritten SELECT whose output has the lookup's
 * layout, keys first.  A request adds a key filter to some leaves, plans them and runs
 * them in executors of their own.
 *
 * A source keeps plans and knows nothing of invalidation.  Its owner must hold the locks
 * on the leaves' relations while it is used, and make a new source when they change.
 */
#ifndef LJ_SOURCE_H
#define LJ_SOURCE_H

#include "executor/tuptable.h"
#include "nodes/params.h"
#include "nodes/parsenodes.h"
#include "utils/snapshot.h"

#include "engine/key.h"
#include "engine/stats.h"
#include "engine/wrapper.h"

/* A leaf's plan, and the fetch sizes in it that may be changed. */
typedef struct LjPlan
{
	PlannedStmt *statement;
	List *fetch_sizes; /* of Integer */
} LjPlan;

typedef struct LjLeaf
{
	Query *query;
	Oid relid;	 /* the table that it reads; of several, a foreign one if any */
	char *label; /* that table, for an error's context */
	const LjWrapper *wrapper;
	bool plain;		/* is the query a scan of that table alone? */
	bool trusted;	/* its rights were checked by the statement that we are part of */
	bool takes_key; /* the key is its $1..$n, and it gets no filter */
	bool async;
	LjForm form;
	bool sent[LJ_MAX_KEY_COLUMNS];		/* which key columns the filter tests */
	LjPlan prepared[LJ_FORM_ARRAY + 1]; /* by form */

	/* What its requests have brought, since it got its present form. */
	uint64 keys;
	uint64 rows;
	uint64 surplus;
} LjLeaf;

typedef struct LjRouter LjRouter;

typedef struct LjSource
{
	MemoryContext context;
	LjKey *key;
	const LjLayout *layout;
	LjStats *stats;
	List *leaves;
	LjRouter *router; /* set if keys can be sorted out by partition */
	int nshards;	  /* foreign leaves that the router tells apart */
	bool foreign;	  /* is any leaf? */

	/* The owner may change these at any time. */
	int batch_size;
	Size buffer_limit;	/* for the rows that a wrapper has fetched and not yet returned */
	const char *advice; /* for an error's context: how to avoid requests by key */
	ParamListInfo params; /* the leaves' own $1..$n; always the same number of them */

	uint64 measured_rows;
	uint64 measured_bytes;
	Size buffer_peak;
} LjSource;

/* Keys to ask for: "count" times key->ncolumns values, of the main side's types. */
typedef struct LjKeys
{
	const Datum *values;
	const bool *nulls;
	int count;
} LjKeys;

typedef struct LjRequest LjRequest;

/* source.c */
extern LjSource *lj_source_create(LjKey *key, const LjLayout *layout, LjStats *stats);
extern void lj_source_add_table(LjSource *source, Query *query);
extern void lj_source_add_query(LjSource *source, Query *query, bool takes_key);
extern bool lj_source_filters(const LjSource *source);
extern bool lj_source_sees_writes(const LjSource *source, Oid server);
extern int lj_source_batch_keys(const LjSource *source);
extern char *lj_source_describe(const LjSource *source, List *key_names, bool one_key);
extern int lj_leaf_max_keys(const LjSource *source, const LjLeaf *leaf);
extern void lj_leaf_check_key(const LjSource *source, LjLeaf *leaf, const Datum *values,
							  const bool *nulls);
extern bool lj_leaf_note_surplus(const LjSource *source, LjLeaf *leaf, int nkeys);

/*
 * request.c
 *
 * A request lives in a child of the current memory context.  After an error it must be
 * left alone: it goes with that context and the resource owner.
 */
extern LjRequest *lj_request_keys(LjSource *source, Snapshot snapshot, LjKeys keys,
								  int *taken);
extern LjRequest *lj_request_all(LjSource *source, Snapshot snapshot, bool may_sample);
extern TupleTableSlot *lj_request_next(LjRequest *request);
extern TupleTableSlot *lj_request_next_match(LjRequest *request);
extern void lj_request_may_give_up(LjRequest *request);
extern void lj_request_note_surplus(LjRequest *request);
extern bool lj_request_gave_up(const LjRequest *request);
extern void lj_request_close(LjRequest *request);
extern bool lj_source_has_more_rows(LjSource *source, Snapshot snapshot, double rows);

#endif

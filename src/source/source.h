/*
 * source.h
 *		Where a lookup's rows come from, and how they are asked for.
 *
 * A source is a list of "leaves": a table, each partition of a table, or a query.
 * A leaf is an analyzed and rewritten SELECT whose output has the lookup's
 * layout, keys first.  A request adds a key filter to some leaves, plans them and runs
 * them in executors of their own.
 *
 * A source keeps plans and knows nothing of invalidation.  Its owner must hold the locks
 * on the leaves' relations while it is used, and make a new source when they change.
 */
#ifndef LJ_SOURCE_SOURCE_H
#define LJ_SOURCE_SOURCE_H

#include "nodes/execnodes.h"
#include "nodes/params.h"
#include "nodes/parsenodes.h"
#include "nodes/pathnodes.h"
#include "utils/snapshot.h"

#include "prices.h"
#include "source/plan_run.h"
#include "source/remote.h"
#include "source/shard_route.h"
#include "source/wrapper.h"
#include "store/key.h"
#include "store/stats.h"

/* A foreign table, standing for all of a leaf's that are on its server. */
typedef struct LjLeafServer
{
	Oid relid;
	Oid server;
	const LjWrapper *wrapper;
} LjLeafServer;

/* A postgres_fdw column that a key filter reaches, whose real type must be checked. */
typedef struct LjRemoteKey
{
	const LjBaseColumn *base;
	int column;	  /* of the key */
	bool waits;	  /* until a started plan shows that it reads the table? */
	bool settled; /* has its type been checked in this transaction? */
	LjRemoteColumn remote;
	bool suits_array; /* can its server search an index for "= ANY", or hash that? */
	int encoding; /* of its database; SQL_ASCII, which takes any key, until it is known */
} LjRemoteKey;

/* What a key has around the expression that is tested: see key_expr.c. */
typedef struct LjKeyWrapping
{
	Const *fallback; /* if set, the key of the rows where the expression is NULL */
	Oid equality;	 /* the function that compares that with a key */
	Oid collation;
	char *prefix; /* if set, a key is the expression's text between these two */
	char *suffix;
} LjKeyWrapping;

/* How a filter tests one key column. */
typedef struct LjKeyTest
{
	Expr *expr;
	Oid op;
	Oid collation;
	Oid read_as; /* if set, the type whose text a key is */
	LjForm form; /* the best that is safe */
	LjTrace trace;
	LjKeyWrapping wrapping;
	List *ends;							 /* LjKeyEnds, which are tested as well */
	bool never_empty;					 /* can no row have the empty string? */
	bool is_object_id;					 /* can rows have nothing but one of MongoDB's? */
	const struct LjCleanedKey *cleaning; /* or NULL; see cleaned_key.c for these three */
	bool sends_cleaning;
	const char *outline;	   /* if set, only these characters of a key are tested */
	struct LjMysqlText *mysql; /* if set, mysql_text.c makes the test */
} LjKeyTest;

/* The values from one, up to another. */
typedef struct LjKeySpan
{
	Datum from;
	Datum to;
	int16 strategy; /* by which they compare with "to"; InvalidStrategy for no end */
} LjKeySpan;

typedef struct LjLeaf
{
	Query *query;
	Oid relid;	 /* the table that it reads; of several, a foreign one if any */
	char *label; /* that table, for an error's context */
	const LjWrapper *wrapper; /* the least capable of its targets' */
	List *targets;
	int ntables;		/* foreign ones */
	int local_searches; /* the other tables that get each key */
	bool derived;		/* is it a lookup side that is a join or a subquery? */
	bool plain;			/* is the query a scan of that table alone? */
	bool filtered;		/* does it reject rows itself? */
	bool unordered;		/* are its rows those of its tables, in no promised order? */
	bool trusted;		/* its rights were checked by the statement that we are part of */
	bool takes_key;		/* the key is its $1..$n, and it gets no filter */
	bool batched;		/* are those arrays, of many keys? */
	bool takes_params;
	bool needs_values; /* of its parameters, to be planned? */
	bool takes_list;   /* can keys go as a list that the server hashes? */
	bool must_narrow;  /* is a key filter of no use unless it gets to the tables? */
	bool prunes;	   /* may a request skip partitions? */
	bool hides_filter; /* from the remote planner, so that it prunes nothing? */
	bool has_timeout;  /* has a server of its tables a statement_timeout? */
	int most_keys;	   /* in a request, for the sake of that */
	bool key_can_fail; /* on a row that its own filters reject */
	bool async;		   /* may it be asked at the same time as others? */
	bool pruned;	   /* for the present parameters: the owner's to set */
	bool asked;		   /* has any key belonged to it? */
	bool surprised;	   /* has a request brought more rows than were expected? */
	int64 least_rows;  /* that a view was found to have; -1 if that look was in vain */
	LjForm form;
	LjKeyTest *tests; /* by key column */
	uint32 sent;	  /* a bit for each column that the filter tests */
	List *remote_keys;
	PlannedStmt *prepared[LJ_FORM_ARRAY + 1]; /* by form */

	/* For narrow/. */
	List *tested; /* the expressions that the dimensions' conditions are on */
	Expr *stable_values;
	bool knows_stable_values;
	double narrowing_cost;

	/* What its requests have brought, since it got its present form. */
	uint64 keys;
	uint64 rows;
	uint64 surplus;
} LjLeaf;

/* What requests have cost, whether or not they were for rows. */
typedef struct LjTraffic
{
	double requests;
	double rows;
	double scanned;			/* rows of local tables that were read to find keys */
	double catalog_seconds; /* spent on learning what the remote relations are */
} LjTraffic;

static inline double
lj_seconds_since(instr_time start)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	INSTR_TIME_SUBTRACT(now, start);
	return INSTR_TIME_GET_DOUBLE(now);
}

/* Planners take long over a chain of ORs. */
#define LJ_MAX_ORS 1000

/* A PostgreSQL server may take seconds to compile a longer one. */
#define LJ_MAX_REMOTE_ORS 32

/* The first version that hashes the array of "key = ANY". */
#define LJ_HASHES_ARRAYS 140000

#define LJ_NO_KEY_FILTER "the source does not filter on this key"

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

	/* If the owner sets it before it adds a query: by key column, NULL for any other. */
	struct LjCleanedKey **cleaned_keys;

	/* The owner may change these at any time. */
	int batch_size;
	Size buffer_limit;	/* for the rows that a wrapper has fetched and not yet returned */
	bool detoast;		/* must rows outlive the statement? */
	const char *advice; /* for an error's context: how to avoid requests by key */
	bool any_order;		/* may a key's rows come in another order than the source's? */
	bool never_loaded;	/* is it asked key by key, whatever that costs? */
	ParamListInfo params; /* the leaves' own $1..$n, always as many, given by its hook */

	/* For a join's source.  All may be zero. */
	bool hides_rows; /* must the stats omit what a derived leaf has read and left out? */
	Oid user;		 /* who reads the tables that name no other */
	List *tables;	 /* the statement's: a request reads no other partition */
	PlanState *load_plan; /* the child plan that loads it; NULL if a request does */
	bool may_load;		  /* as soon as that is seen to be cheaper? */
	bool first_rows;	  /* is any one row of a key as good as all? */
	LjLocking locking;
	LjConsumer accepts; /* a filter that the leaves lack */
	void *accepts_arg;
	struct LjNarrowing *narrowing;

	const char *why_loaded; /* if a request has found a reason of its own */
	double load_rows;		/* that one of load_plan's scans is known to exceed */
	LjTraffic traffic;		/* since the owner last zeroed it */
	Size narrow_bytes;		/* no row below this counts as wide */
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

static inline bool
lj_leaf_sends(const LjLeaf *leaf, int column)
{
	return leaf->sent >> column & 1;
}

/* key_form.c */
extern void lj_choose_key_test(LjKeyTest *test, Query *query, const LjSurvey *survey);
extern bool lj_key_test_value(const LjKeyTest *test, Datum *value);
extern bool lj_key_is_fallback(const LjKeyTest *test, Datum key);
extern Datum *lj_key_end_values(const LjKeyTest *whole, int end, LjKeyTest *test,
								const Datum *values, int *count);
extern bool lj_key_span(const LjKeyTest *test, Datum key, LjKeySpan *span);

/* key_verify.c */
extern bool lj_suits_array(const LjBaseColumn *base, const LjRemoteTable *table, Oid op);
extern const char *lj_why_not_sent(const LjBaseColumn *base, const LjRemoteTable *table,
								   bool never_loaded);

/* source.c */
extern LjSource *lj_source_create(LjKey *key, const LjLayout *layout, LjStats *stats);
extern LjLeaf *lj_source_add_table(LjSource *source, Query *query, bool derived);
extern void lj_source_add_query(LjSource *source, Query *query, bool takes_key,
								bool batched);
extern void lj_source_route(LjSource *source, Oid table, List *key_columns);
extern bool lj_prunes_soundly(const List *tables);
extern bool lj_source_filters(const LjSource *source);
extern bool lj_source_works_alone(const LjSource *source);
extern bool lj_source_can_exclude(const LjSource *source);
extern double lj_local_rows(Oid relid);
extern double lj_source_scanned_rows(const LjSource *source);
extern double lj_source_least_rows(const LjSource *source);
extern bool lj_has_unasked_shard(const LjSource *source);
extern List *lj_source_exposure(const LjSource *source);
extern LjReach lj_source_reach(const LjSource *source);
extern int lj_source_batch_keys(const LjSource *source);
extern char *lj_source_describe(const LjSource *source, List *key_names, bool one_key);
extern int lj_leaf_max_keys(const LjSource *source, const LjLeaf *leaf);
extern List *lj_leaf_filters(const LjLeaf *leaf);
extern LjRemoteTable *lj_leaf_remote_table(const LjLeaf *leaf);
extern bool lj_leaf_can_exclude(const LjSource *source, const LjLeaf *leaf);
extern bool lj_leaf_is_unique(const LjSource *source, const LjLeaf *leaf);
extern uint64 lj_leaf_expected_rows(const LjSource *source, const LjLeaf *leaf,
									int nkeys);
extern bool lj_leaf_sends_value(const LjLeaf *leaf, Oid type, Datum value);
extern void lj_leaf_withhold(const LjSource *source, LjLeaf *leaf, int column);
extern bool lj_leaf_note_surplus(const LjSource *source, LjLeaf *leaf, int nkeys);

/*
 * request.c
 *
 * A request lives in a child of the current memory context.  After an error it must be
 * left alone: it goes with that context and the resource owner.
 */
extern void lj_source_check(LjSource *source, Snapshot snapshot, LjKeys keys);
extern LjRequest *lj_request_keys(LjSource *source, Snapshot snapshot, LjKeys keys,
								  bool may_give_up, int *taken);
extern LjRequest *lj_request_all(LjSource *source, Snapshot snapshot);
extern LjRequest *lj_request_narrowed(LjSource *source, Snapshot snapshot);
extern LjRequest *lj_request_others(LjSource *source, Snapshot snapshot, LjKeys keys);
extern void lj_request_limit_fetches(LjRequest *request, int rows);
extern void lj_request_need_filter(LjRequest *request);
extern void lj_request_send(LjRequest *request);
extern void lj_request_each(LjRequest *request, LjConsumer consume, void *arg);
extern bool lj_request_next(LjRequest *request, Datum **values, bool **nulls);
extern bool lj_request_next_match(LjRequest *request, Datum **values, bool **nulls);
extern void lj_request_note_surplus(LjRequest *request);
extern bool lj_request_gave_up(const LjRequest *request);
extern void lj_request_settle(LjRequest *request);
extern void lj_request_close(LjRequest *request);

/* size_query.c */
extern bool lj_source_has_more_rows(LjSource *source, Snapshot snapshot, double rows);

/* request_plan.c */
extern void lj_adjust_request_relation(PlannerInfo *root, Oid relid, bool inherits,
									   RelOptInfo *rel);
extern bool lj_is_request(const Query *query);
extern bool lj_plans_request(const PlannerInfo *root);

/* deal_keys.c */
extern void lj_note_owners(LjSource *source, const Datum *values, const bool *nulls);

#endif

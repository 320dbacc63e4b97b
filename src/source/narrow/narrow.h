/*
 * narrow.h
 *		Narrows a request by more than its keys.
 *
 * A statement often says more about the remote rows that it needs than a wrapper sends.
 * A filter may have a stable value, such as current_date.  And a local table that the
 * source is joined to, a "dimension", may have few keys, or bounds that few rows lie in.
 * Such values are computed once, and go with each request.
 *
 * The statement still tests all of that itself.  So a condition has only to keep a
 * superset of the rows, and may be left out at any time: if a value cannot be computed,
 * is not known to mean the same on the server, or would cost more than it saves.
 */
#ifndef LJ_NARROW_NARROW_H
#define LJ_NARROW_NARROW_H

#include "source/ask.h"
#include "store/table.h"

/*
 * A local relation.  The statement needs a row of the source only if some row of this
 * passes each condition "source's column op its value" with it.
 */
typedef struct LjDimension
{
	String *name;
	List *leaves;	  /* Queries that return a value for each condition */
	List *operators;  /* OIDs */
	List *collations; /* likewise */
	int first_column; /* of its conditions, in a leaf's "tested" */
	int nkeys;		  /* the first conditions, which are equalities */
	int nbounds;	  /* the next, which are the bounds of one column */
	bool is_main;	  /* are those keys the source's own? */
	bool needs_one;	  /* is any one row that passes them all as good as all such? */
	int work;		  /* to read it, in local rows */
	int unfiltered;	  /* the rows that it has without its filter; INT_MAX if unknown */

	/* At run time. */
	bool was_read;
	bool was_sent;
	LjTable *rows; /* NULL if they could not be had */
} LjDimension;

typedef struct LjNarrowing
{
	/* The owner sets these before the first request. */
	List *dimensions;
	List *tables;		  /* the statement's */
	bool is_forced;		  /* must all be sent that is safe, whatever it saves? */
	bool stock_reads_all; /* would PostgreSQL's plan fetch every row? */
	bool is_unsteady;	  /* may settings change while the source is read? */
	bool is_suspendable;  /* or at least while the statement, with its dimensions, is? */
	bool params_vary;	  /* from one scan to the next? */
	bool is_scan; /* then a filter with a parameter may be one that is kept back */
	bool runs_init_plans; /* may it, for their values? */
	bool hides_rows;	  /* has the statement a policy or a barrier? */
	int peers;			  /* the sources that share the statement's allowance */
	double scanned_rows;  /* by the planner's estimate, or else a guess */
	double passing_rows;  /* of those, that pass the filters; 0 if it is not known */

	LjMemory memory; /* for the dimensions' rows */
	List *values;	 /* the stable ones so far */
	List *sent;		 /* Strings: the shapes of the conditions so far */
} LjNarrowing;

/* A column of a leaf, or an expression, that conditions may test. */
typedef struct LjTested
{
	const LjLeaf *leaf;
	LjKeyTest test; /* for equality */
	Oid type;
	char *name;
	LjRemoteColumn remote; /* what holds for all of its postgres_fdw columns */
	List *encodings;	   /* of their servers */
	bool is_ordered;	   /* does its server order its values as we do? */
	bool hashes_arrays;	   /* for "= ANY"? */
} LjTested;

/* The values from one to another, both included. */
typedef struct LjInterval
{
	NullableDatum ends[2]; /* the lower and the upper; NULL for none */
} LjInterval;

/* One column of the rows that a request is joined to. */
typedef struct LjListColumn
{
	const LjTested *tested;
	Oid op; /* tested op value */
	Oid type;
	Datum *values;
	bool is_searched; /* is it in the index of the list's leader? */
	bool is_upper;	  /* for an end of intervals: which? */
} LjListColumn;

typedef struct LjJoinedList
{
	List *columns;
	const LjTested *leader; /* the one whose index is searched */
	int count;
	int most_per_key;
	bool needs_one; /* is just one row to come for each of them? */
} LjJoinedList;

/* The parse location of a value in a condition. */
#define LJ_VALUE_LOCATION (-200)

/* The making of one ask's conditions. */
typedef struct LjNarrower
{
	LjSource *source;
	LjAsk *ask;
	LjKeys keys; /* of the request, as its caller gave them */
	Snapshot snapshot;
} LjNarrower;

/* narrow.c */
extern double lj_count_distinct(const LjRemoteTable *table, Expr *expr);
extern double lj_share_sent(const LjRemoteTable *table, OpExpr *op);
extern bool lj_narrow_asks(LjSource *source, List *asks, LjKeys keys, Snapshot snapshot);

/* stable.c */
extern void lj_compute_stable_values(LjSource *source);
extern Expr *lj_match_stable_values(const LjNarrower *narrower);

/* zone.c */
#define LJ_ZONE_SPREAD 26 /* hours, between the clocks of UTC-12 and UTC+14 */
#define LJ_NO_LEEWAY (-1)

extern bool lj_follows_settings(Node *node);
extern int lj_zone_leeway(Node *expr);

/* dimension.c */
extern void lj_read_dimension(const LjNarrower *narrower, LjDimension *dimension);
extern Datum *lj_dimension_keys(const LjDimension *dimension, int column, Oid type,
								int *count);
extern LjInterval *lj_dimension_bounds(const LjDimension *dimension,
									   const LjTested *tested, int *count);
extern LjJoinedList *lj_dimension_list(const LjNarrower *narrower,
									   const LjDimension *dimension, List *columns,
									   const LjTested *leader, bool needs_one);

/* tested.c */
extern LjRemoteTable *lj_learn_for_narrowing(const LjNarrower *narrower,
											 LjInquiry question);
extern LjTested *lj_find_tested(const LjNarrower *narrower, Expr *expr, Oid collation);
extern bool lj_tested_takes(const LjTested *tested, Oid type, Datum value);
extern Expr *lj_match_values(const LjNarrower *narrower, const LjTested *tested,
							 Datum *values, int count);
extern Expr *lj_match_intervals(const LjNarrower *narrower, const LjTested *tested,
								const LjInterval *intervals, int count);
extern bool lj_is_searched(const LjJoinedList *list, const LjTested *tested);
extern void lj_note_sent(const LjNarrower *narrower, const char *shape);

/* interval.c */
extern bool lj_type_has_plain_order(Oid type);
extern bool lj_is_point_in_time(Oid type);
extern int64 lj_read_integer(Oid type, Datum value);
extern bool lj_convert_value(Oid from, Oid to, Datum *value);
extern void lj_restrict_interval(LjInterval *interval, Oid type, int strategy,
								 Oid value_type, Datum value);
extern LjInterval lj_instants_of_days(LjInterval days);
extern void lj_widen_interval(LjInterval *interval, Oid type, int hours);
extern int lj_merge_intervals(Oid type, LjInterval *intervals, int count);
extern int lj_coarsen_intervals(LjInterval *intervals, int count, int most);

#define LJ_WHOLE_INTERVAL ((LjInterval){{{.isnull = true}, {.isnull = true}}})

#endif

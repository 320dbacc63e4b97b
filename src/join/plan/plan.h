/*
 * plan.h
 *		What the planner's half of the node tells the executor's.
 *
 * The scan tuple of a LookupJoin is the main side's columns followed by the lookup
 * side's.  Its two children are the main side and the ordinary plan of the lookup side.
 * Where parallel workers build one table, a third gives each its share of that side.
 */
#ifndef LJ_PLAN_PLAN_H
#define LJ_PLAN_PLAN_H

#include "nodes/extensible.h"
#include "optimizer/optimizer.h"

#include "prices.h"
#include "safety/plan/reading.h"
#include "safety/plan_tree.h"
#include "settings.h"
#include "source/narrow/narrow.h"
#include "store/range/range_tree.h"

#define LJ_TOTALS_NAME "LookupTotals"

#define LJ_PARTIAL_CHILD 2

#define LJ_MAX_ARMS 32

/* One arm of a key such as "id = a OR code = b". */
typedef struct LjArm
{
	Expr *test;	   /* all of it */
	Expr *value;   /* of the main side */
	int column;	   /* of the key */
	bool is_list;  /* is the value an array of keys? */
	bool is_exact; /* does the test hold wherever the key matches? */
} LjArm;

/* "bound <= point" for a start, "bound >= point" for an end. */
typedef struct LjLimit
{
	Expr *bound; /* of the lookup side */
	Expr *point; /* of the main side */
	Oid less;	 /* the operator that orders bounds */
	Oid compare; /* the B-tree function for a bound and a point */
	Oid collation;
	bool open_bound; /* may a pair match although its bound is NULL? */
	bool open_point; /* or its point? */
} LjLimit;

/* What the join filter implies of every match.  All zero if there is no such range. */
typedef struct LjRangeKey
{
	LjLimit limits[2]; /* by LjBound */
	Expr *presence;	   /* true of a lookup row whose range is not empty; may be NULL */
	int most_rows; /* if not 0, only so many matches are wanted, by start, and their ties
					*/
} LjRangeKey;

typedef struct LjPlan
{
	JoinType join_type;
	LjMode asked_mode;
	LjMode start_mode;
	LjReading main_reading; /* the planner's guess, until the finished plan has told */
	LjReading lookup_reading;
	bool single_match;	 /* can a main row have at most one match? */
	bool correlated;	 /* is it in a subquery that runs many times? */
	bool keeps_main;	 /* in a Material, for those runs? */
	bool stock_may_loop; /* could a nested loop ask the foreign lookup side by key? */
	bool ordered;		 /* does the plan rely on the main side's order? */
	bool main_is_page;	 /* is it cut off at the end of the query's LIMIT?  See page.c. */
	bool main_is_sorted; /* if so: have all rows been read before the first comes? */
	bool main_has_effects; /* does reading the main side lock or change anything? */
	bool main_writes;	   /* a foreign table, which the lookup side must not show? */
	bool drains;		   /* may all of it be read before the statement's first write? */
	bool size_known;	   /* is the lookup side's row estimate more than a guess? */
	bool sifts_load;	   /* are the main rows few enough for that?  See sift_load.c. */
	int keys_worth_a_scan; /* if so */
	int peers;			   /* the statement's nodes that start by key, with this one */
	int page_rows; /* the main rows that may be read before any has been joined, or 0 */
	int main_columns;
	List *attnos;	   /* for each scan column, its number in the child's output, or 0 */
	List *join_filter; /* the join's conditions other than the keys */
	LjRangeKey range;

	/* For each key column. */
	List *keys[2];	   /* its expression, by LjSide */
	List *operators;   /* the OID of lookup = main */
	List *collations;  /* OIDs */
	List *match_nulls; /* is it IS NOT DISTINCT FROM? */

	/* A table of the main side that has key columns, and their names, as in key_names. */
	Oid main_table;
	List *main_key_names;

	/* If there are any, they give the main side's keys, which are otherwise NULL. */
	List *arms;

	/* The source. */
	String *obstacle; /* why there are no leaves, or NULL */
	List *leaves;	  /* Queries that return the keys, then the lookup columns */
	bool derived;	  /* is there one, for a join or a subquery? */
	LjLocking locking;
	List *held_filter; /* that they lack */
	List *params;	   /* the values of their $1..$n */
	Oid parent;		   /* their partitioned table, if any */
	List *key_names;   /* its column for each key column, as Strings */

	/* What narrows its requests besides: see source/narrow/narrow.h. */
	bool narrows;
	bool is_scan;		  /* has it no join to do, but only this? */
	bool runs_init_plans; /* may it, for their values? */
	List *dimensions;	  /* their tested expressions are the last outputs of each leaf */
	LjReading narrowing;  /* of values that depend on settings */

	/* In a correlated subquery: see next_runs.c. */
	List *forecasts;
	List *forecast_params; /* their numbers */
} LjPlan;

static inline bool
lj_has_range(const LjRangeKey *range)
{
	return range->limits[LJ_START].bound != NULL;
}

/* About how many rows a local plan of this cost reads, however few it returns. */
static inline double
lj_rows_for_cost(Cost cost)
{
	return cost / (2 * cpu_tuple_cost);
}

/* What main rows may take of a join's memory, where it needs the keys of many. */
static inline Size
lj_read_ahead_memory(Size limit)
{
	const Size megabyte = (Size) 1024 * 1024;

	return Min(limit / (limit < megabyte ? 8 : 4), 32 * megabyte);
}

/* A count, by which a planner hook can tell whether a plan has any. */
extern uint64 lj_joins_planned;

extern void lj_plan_write(LjPlan plan, CustomScan *scan);
extern LjPlan lj_plan_read(const CustomScan *scan);

/* create_plan.c */
extern SortGroupClause *
lj_make_sort_clause(const PathKey *key, const EquivalenceMember *member, Index column);

/* scroll.c */
typedef PlannedStmt *(*LjPlanQuery)(Query *query, const char *text, int options,
									ParamListInfo params);

extern bool lj_scrolls_by_plan(int options);
extern PlannedStmt *lj_plan_scrollable(LjPlanQuery plan, Query *query, const char *text,
									   int options, ParamListInfo params);

/* stock_plan.c */
extern bool lj_stock_may_rescan_lookup(const LjPlan *plan, const CustomScanState *join);
extern bool lj_stock_may_hash_main(const LjPlan *plan, const CustomScanState *join,
								   double fitting_rows);
extern bool lj_stock_reads_lookup_first(const CustomScanState *join, bool rescanned);
extern bool lj_stock_may_skip_main(const CustomScanState *join);

#endif

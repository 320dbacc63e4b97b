/*
 * totals.h
 *		Has remote servers add up the rows of an aggregate, so that only totals travel.
 *
 * The query level is seen as a "fact", which is all of its foreign tables, joined in
 * "steps" to one local dimension after another.  The node LookupTotals stands above the
 * plan that would run otherwise.  When it starts, it finds out whether totals are exact
 * and worth it.  If so, it
 *
 * 1. reads the dimensions, and numbers the rows that the query cannot tell apart;
 * 2. has each server join the fact to those lists, group it, and return "partials";
 * 3. runs a local query that joins the partials to the dimensions that were not sent, and
 *    combines them with ordinary aggregates.
 *
 * If not, or if any of that raises an error, the plan below it gives the answer or the
 * error.  No row is returned before this is settled.
 *
 * In a finished LjTotalsPlan, a Var is a column of the fact or of a step's dimension.
 */
#ifndef LJ_TOTALS_TOTALS_H
#define LJ_TOTALS_TOTALS_H

#include "join/plan/notes.h"
#include "join/plan/plan.h"

/* The varno of the fact's columns.  Those of the steps follow. */
#define LJ_FACT 1

/* Fewer rows than these are fetched in the time that it takes to ask for totals. */
#define LJ_LEAST_TOTALLED_ROWS 1000

/* A foreign table of the fact. */
typedef struct LjFactTable
{
	int varno;
	Oid relid;
	Oid user;
	String *sql;   /* postgres_fdw's, with the filters that it sends */
	List *attnums; /* of the columns of that */
	List *params;
	List *filters; /* all of them, for estimates */

	struct LjRemoteTable *remote; /* at run time */
} LjFactTable;

/* A table or a join of tables that has some of the fact's rows.  Its Vars are theirs. */
typedef struct LjFactPart
{
	List *tables;
	Node *from;	   /* as for lj_sql_select() */
	List *outputs; /* for each column of the fact */
} LjFactPart;

/* What the remote servers get of a dimension. */
typedef enum LjRole
{
	LJ_ROLE_LOCAL,	/* nothing: they group by the columns that it is joined on */
	LJ_ROLE_FILTER, /* the same, but only for its keys */
	LJ_ROLE_SENT	/* the whole join */
} LjRole;

typedef struct LjStep
{
	JoinType type; /* with the dimension on the right */
	Query *query;
	List *columns; /* a Var for each output of that */
	List *conditions;
	List *filters; /* on the join's rows */
	int count;	   /* its rows: the planner's guess, until they have been read */
	int work;	   /* to read them, in local rows */

	/* At run time. */
	LjRole most; /* that it may be given */
	LjRole role;
	List *keys; /* those conditions that are equalities, with the fact on the left */
	double distinct_keys;
	double repeats;			 /* rows with the key of a row, on average; 0 if unread */
	struct LjListed *listed; /* its rows, if they have been read */
} LjStep;

typedef struct LjTotalsPlan
{
	List *columns;	 /* a Var for each of the fact's */
	List *groupable; /* those of them whose equal values are identical */
	List *distincts; /* for each, how many values the local statistics show, or 0 */
	List *parts;
	List *local_parts; /* Queries for the fact's other rows */
	int local_rows;
	List *steps;
	Query *grouping; /* of group keys and aggregates, without a FROM */
	List *outputs;	 /* the node's, from the rows of that as OUTER_VAR */
	List *having;	 /* likewise */
	List *params;	 /* for the $n of the dimensions and the local parts */
	bool may_stop;	 /* might the other plan read only the first groups? */
	bool is_forced;
	bool is_in_request; /* of a lookup join, which may make many? */

	/* Of the remote parts, for the planner alone. */
	double most_rows;
	int nodes; /* in their expressions */
} LjTotalsPlan;

static inline List *
lj_columns_in(void *expr)
{
	return pull_var_clause(expr, PVC_RECURSE_AGGREGATES | PVC_INCLUDE_PLACEHOLDERS);
}

/* star.c */
extern void lj_note_star_join(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer,
							  RelOptInfo *inner, JoinType type, List *clauses);
extern LjTotalsPlan *lj_describe_totals(PlannerInfo *root, RelOptInfo *input,
										const PathTarget *target, bool is_distinct);

/* fact.c */
extern Node *lj_plain_expr(void *expr);
extern void lj_split_join_clauses(const RelOptInfo *rel, const LjJoined *joined,
								  List **conditions, List **filters);
extern bool lj_describe_fact(PlannerInfo *root, RelOptInfo *rel, List *exprs,
							 LjTotalsPlan *plan);

/* path.c */
extern void lj_add_totals_paths(PlannerInfo *root, UpperRelationKind stage,
								RelOptInfo *input, RelOptInfo *output);

/* plan.c */
extern List *lj_tables_of_fact(const LjTotalsPlan *plan);
extern List *lj_make_outputs(List *exprs);
extern List *lj_totals_plan_write(LjTotalsPlan plan);
extern LjTotalsPlan lj_totals_plan_read(const CustomScan *scan);

/* node.c */
extern const CustomScanMethods lj_totals_methods;
extern bool lj_totals_are_likely(PlanState *state);

#endif

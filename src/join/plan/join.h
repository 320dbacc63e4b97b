/*
 * join.h
 *		A join that the planner is considering as a LookupJoin.
 */
#ifndef LJ_PLAN_JOIN_H
#define LJ_PLAN_JOIN_H

#include "optimizer/cost.h"

#include "join/plan/clauses/clauses.h"

#define LJ_OTHER_PLAN_IS_CHEAPER "another plan is cheaper"

/* Whether and how the lookup side can be asked by key. */
typedef struct LjLookupSide
{
	const char *obstacle; /* why it cannot be read by requests at all, or NULL */
	bool filters;		  /* would every leaf take a key filter? */
	bool foreign;
	bool sharded; /* might a load reach shards that no key needs? */
	bool size_known;
	bool derived;		 /* is it a join or a subquery, to be asked as one query? */
	bool holds_back;	 /* has it a filter that cannot go into a request? */
	bool written;		 /* would its requests see the statement's own writes? */
	bool locked;		 /* is it the level's locked table? */
	double rows_per_key; /* that an index finds inside a local subquery, or 0 */
} LjLookupSide;

/* What holds for all the joins of a query level. */
typedef struct LjLevel
{
	bool surveyed;
	bool foreign;		/* does it read a foreign table? */
	bool locks_foreign; /* or lock the rows of one? */
	RelOptInfo *locked; /* that one, if it is the only one and requests can lock it */
	bool unsound;		/* might postgres_fdw send one of its joins wrongly? */
	bool
		writes_in_turn; /* must each part of its target be read just before its writes? */
	bool has_records;	/* might a relation have a column of type record? */
	int unsized_tables; /* foreign ones that could be asked by key */
	double largest_table; /* its rows */
	List *written_servers;
} LjLevel;

/* The first rows of a main side that is in the query's order: see page.c. */
typedef struct LjPage
{
	List *order;	/* NIL if the join has no page */
	double rows;	/* that the query is expected to need */
	int first_rows; /* that it needs at the least, as far as a request is to have them */
	bool is_cut;	/* are there no others? */
	bool is_sorted; /* have all been read before the first is joined? */
} LjPage;

/* A join that is being considered, in one direction. */
typedef struct LjJoin
{
	PlannerInfo *root;
	RelOptInfo *rel;
	RelOptInfo *main;
	RelOptInfo *lookup;
	JoinType type;
	JoinPathExtraData *extra;
	bool unique_main; /* is it a semi join, turned round? */
	const LjLevel *level;
	LjClauses clauses;
	bool by_range; /* do its filters hold a point between two bounds? */
	LjLookupSide side;
	Path *probe; /* of a named lookup that takes its key from the node */
	LjPage page;
} LjJoin;

/* The one item of a path's custom_private.  The planner never copies it. */
typedef struct LjPathInfo
{
	JoinType type;
	LjMode asked_mode;
	LjMode start_mode;
	bool single_match;
	bool by_range;
	LjLookupSide side;
	LjLocking locking;
	LjPage page;
	bool correlated;
	bool sifts_load;

	bool sieve_repays_load; /* even if the main rows are far fewer than expected? */
	bool stock_may_loop;	/* could a nested loop ask the foreign lookup side by key? */
	bool fetches_much;		/* is a load likely, or requests for much of that side? */
	List *clauses;
	List *outputs; /* the join's columns, before any projection is added to it */
	double credit; /* see discount.c */
	Cost discount;
} LjPathInfo;

/* With all of PostgreSQL's joins turned off, there is no plan of its own to defer to. */
static inline bool
lj_competes(void)
{
	return lj_mode == LJ_MODE_AUTO &&
		   (enable_hashjoin || enable_mergejoin || enable_nestloop);
}

#endif

/*
 * clauses.h
 *		Sorts a join's clauses into keys, alternative keys, ranges and filters.
 */
#ifndef LJ_CLAUSES_CLAUSES_H
#define LJ_CLAUSES_CLAUSES_H

#include "nodes/pathnodes.h"

#include "join/plan/plan.h"

/* One column of the join's key. */
typedef struct LjJoinKey
{
	RestrictInfo *clause;
	Expr *main;
	Relids main_relids;
	Expr *lookup;
	Oid op; /* lookup op main */
	Oid collation;
	bool match_nulls;
	bool alternative; /* is it one of several, of which any may match? */
} LjJoinKey;

/* A join's clauses, sorted out. */
typedef struct LjClauses
{
	List *keys;		   /* of LjJoinKey */
	List *arms;		   /* of LjArm, if the keys come from those */
	List *join_filter; /* RestrictInfos that decide whether two rows match */
	List *filter;	   /* and those that apply to an outer join's result */
} LjClauses;

typedef struct LjSides
{
	PlannerInfo *root;
	RelOptInfo *main;
	RelOptInfo *lookup;
} LjSides;

/* clauses.c */
extern bool lj_orient_key(const LjSides *sides, Oid op, List *args, bool takes_constants,
						  LjJoinKey *key);
extern bool lj_same_column(const Node *a, const Node *b);
extern LjClauses lj_sort_out_clauses(const LjSides *sides, List *clauses, JoinType type,
									 RelOptInfo *rel);
extern void lj_free_clauses(LjClauses clauses);
extern List *lj_order_clauses(PlannerInfo *root, List *clauses);

/* arms.c */
extern void lj_find_arms(const LjSides *sides, LjClauses *clauses);

/* range_clauses.c */
extern void lj_read_comparison(OpExpr *op, int arg, LjLimit *limits);
extern LjRangeKey lj_find_range_key(const LjSides *sides, List *filters);

/* safe_sum.c */
extern Expr *lj_make_safe_sum(Expr *expr);

/* one_time_filter.c */
extern bool lj_may_hide_gates(PlannerInfo *root);
extern List *lj_gate_clauses(List *clauses);
extern Plan *lj_gate_main_side(PlannerInfo *root, Plan *main, List *clauses);

#endif

/*
 * planner.h
 *		Shared by the files that plan a LookupJoin.
 */
#ifndef LJ_PLANNER_H
#define LJ_PLANNER_H

#include "nodes/pathnodes.h"

#include "engine/settings.h"
#include "join/plan.h"

/* One column of the join's key. */
typedef struct LjJoinKey
{
	RestrictInfo *clause;
	Expr *main;
	Expr *lookup;
	Oid op; /* lookup op main */
	Oid collation;
	bool match_nulls;
} LjJoinKey;

/* A join's clauses, sorted out. */
typedef struct LjClauses
{
	List *keys;		   /* of LjJoinKey */
	List *join_filter; /* RestrictInfos that decide whether two rows match */
	List *filter;	   /* and those that apply to an outer join's result */
} LjClauses;

/* Whether and how the lookup side can be asked by key. */
typedef struct LjLookupSide
{
	const char *obstacle; /* why it cannot be read by requests at all, or NULL */
	bool filters;		  /* would every leaf take a key filter? */
	bool foreign;
	bool size_known;
} LjLookupSide;

/* A join that is being considered, in one direction. */
typedef struct LjJoin
{
	PlannerInfo *root;
	RelOptInfo *rel;
	RelOptInfo *main;
	RelOptInfo *lookup;
	JoinType type;
	JoinPathExtraData *extra;
	LjClauses clauses;
	LjLookupSide side;
	Path *probe; /* of a named lookup that takes its key from the node */
} LjJoin;

/* Positions in a path's custom_private. */
typedef enum LjPathPrivate
{
	LJ_PATH_FIELDS, /* integers, by LjField, up to LJ_FIELD_CORRELATED */
	LJ_PATH_CLAUSES,
	LJ_PATH_OUTPUTS /* the join's columns, before any projection is added to it */
} LjPathPrivate;

/* path.c */
extern void lj_path_init(void);
extern void lj_add_path(PlannerInfo *root, CustomPath *custom, bool partial);

/* clauses.c */
extern LjClauses lj_sort_out_clauses(PlannerInfo *root, List *clauses, JoinType type,
									 RelOptInfo *rel, RelOptInfo *main,
									 RelOptInfo *lookup);
extern List *lj_order_clauses(PlannerInfo *root, List *clauses);

/* leaves.c */
extern bool lj_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_size_is_a_guess(RelOptInfo *rel, RangeTblEntry *rte);
extern LjLookupSide lj_examine_lookup_side(PlannerInfo *root, RelOptInfo *rel,
										   List *keys);
extern List *lj_make_leaves(PlannerInfo *root, RelOptInfo *rel, List *outputs,
							List **params);

/* cost.c */
extern Cost lj_least_cost(const LjJoin *join);
extern bool lj_index_loop_is_near(const LjJoin *join);
extern double lj_largest_table(PlannerInfo *root, Relids relids);
extern LjMode lj_cost_path(const LjJoin *join, Path *path, Path *main, Path *lookup);

/* surcharge.c */
extern void lj_surcharge_init(void);

/* pushdown.c */
extern bool lj_remote_join_is_unsound(const LjJoin *join);
extern void lj_keep_join_local(const LjJoin *join);

/* probe.c */
extern bool lj_is_probed_from(RelOptInfo *rel, RelOptInfo *other);
extern Path *lj_make_probe_path(const LjJoin *join);
extern void lj_narrow_to_probe(Path *lookup, LjClauses *clauses);
extern void lj_cost_probe(Path *path, Path *main);

/* force.c */
extern void lj_force_path(const LjJoin *join, CustomPath *path, bool partial);
extern void lj_force_restore(PlannerInfo *root, RelOptInfo *rel);

/* demand.c */
extern LjDemand lj_find_demand(PlannerInfo *root);
extern bool lj_is_correlated(PlannerInfo *root);
extern bool lj_follows_outer_row(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_has_effects(PlannerInfo *root, RelOptInfo *rel);

/* plan.c */
extern const CustomPathMethods lj_path_methods;
extern Node *lj_hide_row_identity(PlannerInfo *root, Node *column);

#endif

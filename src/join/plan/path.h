/*
 * path.h
 *		Makes the paths of a LookupJoin, and a plan of the one that wins.
 */
#ifndef LJ_PLAN_PATH_H
#define LJ_PLAN_PATH_H

#include "join/plan/join.h"

/* Why a join would not ask a foreign table by key. */
typedef struct LjDecline
{
	Oid relid;
	const char *reason;
	int weight;	 /* the more, the more it says about that table */
	Oid culprit; /* the other member of its side that the reason is about, if any */
} LjDecline;

typedef struct LjDeclines
{
	MemoryContext context;
	List *list;
} LjDeclines;

/* path.c */
extern LjDeclines *lj_declines; /* if set, the planner adds to it */
extern void lj_add_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer,
							  RelOptInfo *inner, JoinType type, JoinPathExtraData *extra);

/* custom_path.c */
extern LjPathInfo *lj_path_info(Path *path);
extern List *lj_path_inputs(Path *path);
extern void lj_add_path(PlannerInfo *root, CustomPath *custom, bool partial);
extern Node *lj_hide_row_identity(PlannerInfo *root, Node *column);
extern bool lj_has_row_identity(PlannerInfo *root, RelOptInfo *rel);

/* named_path.c */
extern bool lj_is_probed_from(RelOptInfo *rel, RelOptInfo *other);
extern Path *lj_make_probe_path(const LjJoin *join);
extern void lj_narrow_to_probe(Path *lookup, LjClauses *clauses);
extern void lj_cost_probe(Path *path, Path *main);

/* page.c */
extern bool lj_has_page(const LjJoin *join);
extern Path *lj_make_page_path(LjJoin *join);
extern Path *lj_cost_page(const LjJoin *join, Path *path, Path *main, Path *lookup,
						  LjPathInfo *info);

/* forced_mode.c */
extern bool lj_force_admits(const LjJoin *join);
extern List **lj_forced_paths(RelOptInfo *rel, bool partial);
extern void lj_force_restore(PlannerInfo *root, RelOptInfo *rel);

/* create_plan.c */
extern const CustomPathMethods lj_path_methods;

/* query_level.c */
extern bool lj_may_total(PlannerInfo *root);

#endif

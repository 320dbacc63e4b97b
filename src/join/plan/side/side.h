/*
 * side.h
 *		Finds out whether a relation can be asked by key, and makes its queries.
 */
#ifndef LJ_SIDE_SIDE_H
#define LJ_SIDE_SIDE_H

#include "join/plan/notes.h"
#include "source/wrapper.h"

/* A relation that is really scanned: a base relation, a partition or a UNION ALL arm. */
typedef struct LjMember
{
	RelOptInfo *rel;
	RangeTblEntry *rte;
	const LjWrapper *wrapper;
} LjMember;

/* side.c */
extern LjLookupSide lj_examine_lookup_side(PlannerInfo *root, RelOptInfo *rel,
										   List *keys);
extern LjLookupSide lj_examine_side_of(const LjJoin *join);
extern List *lj_members_at_fault(const LjJoin *join);
extern bool lj_server_may_refuse_keys(const LjJoin *join);

/* members.c */
extern List *lj_members_of(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_size_of_table_is_a_guess(Oid relid, const LjWrapper *wrapper);
extern bool lj_size_is_a_guess(const LjMember *member);
extern bool lj_has_sorted_path(const RelOptInfo *rel);
extern bool lj_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel);
extern int lj_count_unsized(PlannerInfo *root, RelOptInfo *rel);
extern double lj_largest_part(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_has_key_filter(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_has_subplan_filter(RelOptInfo *rel);
extern List *lj_translate(PlannerInfo *root, List *exprs, RelOptInfo *rel, Index member);

/* sizes.c */
extern const LjRemoteTable *lj_learn_member(const LjMember *member);
extern const LjRemoteTable *lj_learn_table(Oid relid, Oid user);
extern bool lj_writes_may_move_rows(PlannerInfo *root);
extern void lj_learn_sizes(PlannerInfo *root);
extern double lj_share_asked_for(const LjJoin *join, Path *main);
extern double lj_likely_rows(const LjJoin *join);
extern double lj_weight_of(PlannerInfo *root, RelOptInfo *lookup);

/* obstacles.c */
extern bool lj_is_repeatable(PlannerInfo *root, Node *expr);
extern bool lj_waits_for_subplans(const RestrictInfo *clause);
extern const char *lj_obstacle_in_base(PlannerInfo *root, RelOptInfo *rel,
									   bool holds_back);
extern const char *lj_obstacle_in_scan(PlannerInfo *root, RelOptInfo *rel);
extern const char *lj_obstacle_of_locks(PlannerInfo *root, RelOptInfo *rel);
extern Expr *lj_outer_twin(PlannerInfo *root, const LjJoined *joined, Node *column);
extern const char *lj_obstacle_in_whole(PlannerInfo *root, RelOptInfo *rel);

/* opaque.c */
extern bool lj_is_scanned_by_stock(RelOptInfo *rel);
extern bool lj_reads_own_scan(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_joins_opaque_target(PlannerInfo *root, const RelOptInfo *join);

/* pushed_filters.c */
extern bool lj_find_pushed_filters(PlannerInfo *root, RelOptInfo *rel, List **filters);

/* dimensions.c */
extern List *lj_plan_narrowing(const LjSides *sides, const LjClauses *clauses,
							   LjPlan *plan);

/* second_reading.c */
extern bool lj_can_read_again(PlannerInfo *root, RelOptInfo *rel);
extern Expr *lj_make_in(Expr *value, Oid op, Oid collation, Query *query);
extern List *lj_queries_to_read_again(PlannerInfo *root, RelOptInfo *rel, List *values,
									  List *tests, List **params);

/* leaves.c */
extern List *lj_make_leaves(PlannerInfo *root, RelOptInfo *rel, const LjLookupSide *side,
							List *outputs, List **params);

#endif

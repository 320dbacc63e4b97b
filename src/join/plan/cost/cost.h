/*
 * cost.h
 *		Prices a LookupJoin, and holds it against PostgreSQL's own plan.
 */
#ifndef LJ_COST_COST_H
#define LJ_COST_COST_H

#include "optimizer/paths.h"
#include "utils/selfuncs.h"

#include "join/plan/join.h"

/* Our share of what the planner charges a Hash Join for the same work. */
#define LJ_HASH_JOIN_SHARE 0.75

/* How the join search is shared with other extensions. */
typedef struct LjJoinSearch
{
	join_search_hook_type next_hook;
	bool sees_joins_first; /* is our hook for join paths called before any other? */
} LjJoinSearch;

/* floor.c */
extern RelOptInfo *lj_search_joins(const LjJoinSearch *how, PlannerInfo *root,
								   List *initial_rels);

/* stock.c */
extern Path *lj_stock_loop_path(RelOptInfo *outer, RelOptInfo *inner);
extern bool lj_stock_loop_is_near(RelOptInfo *outer, RelOptInfo *inner);
extern bool lj_stock_may_loop(const LjJoin *join);
extern bool lj_index_may_beat_range(const LjJoin *join);
extern bool lj_stock_loop_asks_less(const LjJoin *join);
extern double lj_keys_worth_a_scan(const RelOptInfo *table);
extern bool lj_displaces_loop(const LjJoin *join, Path *main, Path *lookup, Cost *cost);
extern bool lj_stock_loop_is_doubtful(const LjJoin *join, const JoinPath *loop);
extern bool lj_stock_is_undercharged(const LjJoin *join);
extern bool lj_stock_may_read_a_part(const LjJoin *join);
extern bool lj_lookup_may_be_empty(const LjJoin *join, Path *main, Path *lookup);
extern bool lj_stock_may_join_right(const LjJoin *join, Path *path, Path *lookup);
extern bool lj_stock_may_narrow_locks(const LjJoin *join);
extern bool lj_stock_may_lock_a_part(const LjJoin *join);
extern bool lj_stock_keeps_main(PlannerInfo *root, const Path *main, const LjPlan *plan);

/* yield.c */
extern const char *lj_why_stock_is_better(const LjJoin *join);
extern const char *lj_why_yield(const LjJoin *join, Path *path, Path *main, Path *lookup,
								const LjPathInfo *info);

/* traffic.c */
extern bool lj_stock_may_fetch_a_part(PlannerInfo *root, const List *rels);
extern void lj_note_stocks_loops(PlannerInfo *root, Path *stock);
extern bool lj_fetches_more_than_stock(PlannerInfo *root, Path *ours, Path *stock);

/* rescans.c */
extern void lj_avoid_rescans(PlannerInfo *root, RelOptInfo *rel);

/* cost.c */
extern double lj_count_misses(const LjJoin *join, Path *main, Path *lookup);
extern bool lj_join_may_be_asked(const LjJoin *join);
extern Cost lj_least_cost(const LjJoin *join);
extern Path *lj_joint_part(const LjJoin *join, Path *path, Path *lookup);
extern void lj_cost_path(const LjJoin *join, Path *path, Path *main, Path *lookup,
						 LjPathInfo *info);

/* discount.c */
extern double lj_greatest_discount(const LjJoin *join);
extern void lj_discount_path(const LjJoin *join, Path *path, Path *main, Path *lookup,
							 LjPathInfo *info);

/* sifting.c */
extern bool lj_may_sift_load(const LjJoin *join);
extern bool lj_can_sift_load(const LjJoin *join, const Path *main, const Path *lookup);
extern Cost lj_most_sifting_credit(const LjJoin *join, const Path *main);
extern Cost lj_sifting_credit(const LjJoin *join, const Path *main);

/* paging.c */
extern double lj_likely_bytes(double rows, const Path *path);
extern double lj_most_rows(PlannerInfo *root, Relids relids);
extern bool lj_is_sure_to_split(const LjJoin *join, const Path *path);
extern double lj_likely_room(const LjJoin *join);
extern double lj_split_passes(const LjJoin *join, double bytes);
extern double lj_rows_if_paged(const LjJoin *join, const Path *path, const Path *lookup);

/* key_counts.c */
extern double lj_count_keys(const LjJoin *join, Path *main, EstimationInfo *info);
extern double lj_count_duplicates(const LjJoin *join);
extern bool lj_keys_are_scattered(const LjJoin *join, const Path *main);

#endif

/*
 * planner.h
 *		Shared by the files that plan a LookupJoin.
 */
#ifndef LJ_PLAN_PLANNER_H
#define LJ_PLAN_PLANNER_H

#include "nodes/pathnodes.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "utils/selfuncs.h"

#include "join/plan/plan.h"
#include "pgfdw/pgfdw.h"
#include "settings.h"
#include "source/wrapper.h"
#include "store/key.h"

/* Our share of what the planner charges a Hash Join for the same work. */
#define LJ_HASH_JOIN_SHARE 0.75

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

/* One way in which the planner has made a join. */
typedef struct LjJoined
{
	RelOptInfo *outer; /* NULL if there has been none that we can describe */
	RelOptInfo *inner;
	JoinType type;
	List *clauses;
} LjJoined;

/* A relation that is really scanned: a base relation, a partition or a UNION ALL arm. */
typedef struct LjMember
{
	RelOptInfo *rel;
	RangeTblEntry *rte;
	const LjWrapper *wrapper;
} LjMember;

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
	bool foreign;		  /* does it read a foreign table? */
	bool locks_foreign;	  /* or lock the rows of one? */
	RelOptInfo *locked;	  /* that one, if it is the only one and requests can lock it */
	bool unsound;		  /* might postgres_fdw send one of its joins wrongly? */
	bool has_records;	  /* might a relation have a column of type record? */
	int unsized_tables;	  /* foreign ones that could be asked by key */
	double largest_table; /* its rows */
	List *written_servers;
} LjLevel;

/* The paths that a forced mode keeps for a join. */
typedef struct LjForced
{
	int rank;
	double peak;	/* the least among the paths */
	List *paths[2]; /* whole, and partial */
} LjForced;

typedef struct LjNotes
{
	/* Of a query level. */
	LjLevel level;
	bool finds_floor; /* is it being searched without our paths?  See floor.c. */
	bool has_floor;
	int join_settings; /* see steering.c */

	/* Of a join. */
	LjForced forced;
	LjJoined joined;
	bool is_sent; /* to its server, by PostgreSQL's own plan? */

	/* Of a base relation. */
	List *members;
	bool has_stock_plan; /* is its planning over, and its scan PostgreSQL's own? */
	const LjRemoteTable *remote; /* if its size has been learnt: see sizes.c */
	bool was_inquired;
	const LjRemoteTable *record; /* the answer, if there was one */

	/* Of either kind of relation. */
	List *sides; /* what it is as a lookup side, for each key that it was tried with */
	bool searched;
	const char *obstacle; /* to its being a part of a request */
} LjNotes;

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
	bool correlated;
	bool sifts_load;

	bool sieve_repays_load; /* even if the main rows are far fewer than expected? */
	bool stock_may_loop;	/* could a nested loop ask the foreign lookup side by key? */
	List *clauses;
	List *outputs; /* the join's columns, before any projection is added to it */
	double credit; /* see discount.c */
	Cost discount;
} LjPathInfo;

/* The memory that so many of a path's rows take in a table. */
static inline double
lj_table_bytes(double rows, const Path *path)
{
	return rows * (MAXALIGN(sizeof(LjRow) + path->pathtarget->width + 1) +
				   LJ_INDEX_BYTES_PER_ROW);
}

/* With all of PostgreSQL's joins turned off, there is no plan of its own to defer to. */
static inline bool
lj_competes(void)
{
	return lj_mode == LJ_MODE_AUTO &&
		   (enable_hashjoin || enable_mergejoin || enable_nestloop);
}

/* How the join search is shared with other extensions. */
typedef struct LjJoinSearch
{
	join_search_hook_type next_hook;
	bool sees_joins_first; /* is our hook for join paths called before any other? */
} LjJoinSearch;

/* floor.c */
extern RelOptInfo *lj_search_joins(const LjJoinSearch *how, PlannerInfo *root,
								   List *initial_rels);

/* steering.c */
extern void lj_note_join_settings(PlannerInfo *root);
extern bool lj_join_is_steered(PlannerInfo *root);

/* sizes.c */
extern const LjRemoteTable *lj_learn_member(const LjMember *member);
extern void lj_learn_sizes(PlannerInfo *root);
extern double lj_share_asked_for(const LjJoin *join, Path *main);
extern double lj_likely_rows(const LjJoin *join);
extern double lj_weight_of(PlannerInfo *root, RelOptInfo *lookup);

/* path.c */
extern void lj_add_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer,
							  RelOptInfo *inner, JoinType type, JoinPathExtraData *extra);

/* custom_path.c */
extern LjPathInfo *lj_path_info(Path *path);
extern List *lj_path_inputs(Path *path);
extern void lj_add_path(PlannerInfo *root, CustomPath *custom, bool partial);
extern Node *lj_hide_row_identity(PlannerInfo *root, Node *column);
extern bool lj_has_row_identity(PlannerInfo *root, RelOptInfo *rel);

/* notes.c */
extern LjNotes *lj_notes_on(void *subject);

/* query_level.c */
extern Relids lj_base_relids(const RelOptInfo *rel);
extern LockClauseStrength lj_lock_strength(PlannerInfo *root, Index relid);
extern Relids lj_locked_relids(PlannerInfo *root);
extern bool lj_is_locked(PlannerInfo *root, const RelOptInfo *rel);
extern bool lj_has_record_column(RelOptInfo *rel);
extern bool lj_may_stay_local(Node *node, void *context);
extern const LjLevel *lj_survey_level(PlannerInfo *root);
extern bool lj_has_unsound_level(PlannerInfo *root);

/* locks.c */
extern const char *lj_why_locks_forbid(const LjJoin *join);
extern const char *lj_why_not_lock_by_key(const LjJoin *join);
extern bool lj_locks_by_scan(const LjJoin *join, Path *main);
extern LjLocking lj_choose_locking(const LjJoin *join);

/* arms.c */
extern void lj_find_arms(const LjSides *sides, LjClauses *clauses);

/* clauses.c */
extern bool lj_orient_key(const LjSides *sides, Oid op, List *args, bool takes_constants,
						  LjJoinKey *key);
extern bool lj_same_column(const Node *a, const Node *b);
extern LjClauses lj_sort_out_clauses(const LjSides *sides, List *clauses, JoinType type,
									 RelOptInfo *rel);
extern void lj_free_clauses(LjClauses clauses);
extern List *lj_order_clauses(PlannerInfo *root, List *clauses);

/* safe_sum.c */
extern Expr *lj_make_safe_sum(Expr *expr);

/* range_clauses.c */
extern void lj_read_comparison(OpExpr *op, int arg, LjLimit *limits);
extern LjRangeKey lj_find_range_key(const LjSides *sides, List *filters);

/* members.c */
extern List *lj_members_of(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_size_is_a_guess(const LjMember *member);
extern bool lj_has_sorted_path(const RelOptInfo *rel);
extern bool lj_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel);
extern int lj_count_unsized(PlannerInfo *root, RelOptInfo *rel);
extern double lj_largest_part(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_has_key_filter(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_has_subplan_filter(RelOptInfo *rel);
extern List *lj_translate(PlannerInfo *root, List *exprs, RelOptInfo *rel, Index member);

/* opaque.c */
extern bool lj_is_scanned_by_stock(RelOptInfo *rel);
extern bool lj_reads_own_scan(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_joins_opaque_target(PlannerInfo *root, const RelOptInfo *join);

/* pushed_filters.c */
extern bool lj_find_pushed_filters(PlannerInfo *root, RelOptInfo *rel, List **filters);

/* obstacles.c */
extern bool lj_is_repeatable(PlannerInfo *root, Node *expr);
extern bool lj_waits_for_subplans(const RestrictInfo *clause);
extern const char *lj_obstacle_in_base(PlannerInfo *root, RelOptInfo *rel,
									   bool holds_back);
extern const char *lj_obstacle_of_locks(PlannerInfo *root, RelOptInfo *rel);
extern Expr *lj_outer_twin(PlannerInfo *root, const LjJoined *joined, Node *column);
extern const char *lj_obstacle_in_whole(PlannerInfo *root, RelOptInfo *rel);

/* side.c */
extern LjLookupSide lj_examine_lookup_side(PlannerInfo *root, RelOptInfo *rel,
										   List *keys);
extern LjLookupSide lj_examine_side_of(const LjJoin *join);
extern bool lj_server_may_refuse_keys(const LjJoin *join);

/* leaves.c */
extern List *lj_make_leaves(PlannerInfo *root, RelOptInfo *rel, const LjLookupSide *side,
							List *outputs, List **params);

/* key_counts.c */
extern double lj_count_keys(const LjJoin *join, Path *main, EstimationInfo *info);
extern double lj_count_duplicates(const LjJoin *join);
extern bool lj_keys_are_scattered(const LjJoin *join, const Path *main);

/* stock.c */
extern Path *lj_loop_path(RelOptInfo *outer, RelOptInfo *inner);
extern bool lj_loop_is_near(RelOptInfo *outer, RelOptInfo *inner);
extern bool lj_stock_may_loop(const LjJoin *join);
extern bool lj_index_may_beat_range(const LjJoin *join);
extern bool lj_loop_asks_for_less(const LjJoin *join);
extern double lj_keys_worth_a_scan(const RelOptInfo *table);
extern bool lj_displaces_loop(const LjJoin *join, Path *main, Path *lookup, Cost *cost);
extern bool lj_loop_is_doubtful(const LjJoin *join, const JoinPath *loop);
extern bool lj_stock_is_undercharged(const LjJoin *join);
extern bool lj_stock_may_read_a_part(const LjJoin *join);
extern bool lj_stock_may_spare_main(const LjJoin *join, Path *main, Path *lookup);
extern bool lj_stock_may_join_right(const LjJoin *join, Path *path, Path *lookup);
extern bool lj_stock_may_narrow_locks(const LjJoin *join);
extern bool lj_stock_may_lock_a_part(const LjJoin *join);
extern bool lj_stock_keeps_main(PlannerInfo *root, const Path *main, const LjPlan *plan);

/* yield.c */
extern const char *lj_why_stock_is_better(const LjJoin *join);
extern bool lj_should_yield(const LjJoin *join, Path *path, Path *main, Path *lookup,
							const LjPathInfo *info);

/* sifting.c */
extern bool lj_may_sift_load(const LjJoin *join);
extern bool lj_can_sift_load(const LjJoin *join, const Path *main, const Path *lookup);
extern Cost lj_most_sifting_credit(const LjJoin *join, const Path *main);
extern Cost lj_sifting_credit(const LjJoin *join, const Path *main);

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

/* one_time_filter.c */
extern bool lj_may_hide_gates(PlannerInfo *root);
extern List *lj_gate_clauses(List *clauses);
extern Plan *lj_gate_main_side(PlannerInfo *root, Plan *main, List *clauses);

/* named_path.c */
extern bool lj_is_probed_from(RelOptInfo *rel, RelOptInfo *other);
extern Path *lj_make_probe_path(const LjJoin *join);
extern void lj_narrow_to_probe(Path *lookup, LjClauses *clauses);
extern void lj_cost_probe(Path *path, Path *main);

/* forced_mode.c */
extern bool lj_force_admits(const LjJoin *join);
extern List **lj_forced_paths(RelOptInfo *rel, bool partial);
extern void lj_force_restore(PlannerInfo *root, RelOptInfo *rel);

/* demand.c */
extern int lj_cursor_options; /* of the statement that is being planned */
extern LjDemand lj_find_demand(PlannerInfo *root);
extern bool lj_is_likely_to_stop(const LjJoin *join);
extern bool lj_is_correlated(PlannerInfo *root);
extern bool lj_follows_outer_row(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_expr_has_effects(PlannerInfo *root, Node *expr);
extern bool lj_has_effects(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_writes_when_read(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_settings_force_load(const LjJoin *join);
extern bool lj_may_read_ahead(const LjJoin *join);
extern bool lj_write_may_force_load(const LjJoin *join);
extern bool lj_may_drain(const LjJoin *join);

/* create_plan.c */
extern const CustomPathMethods lj_path_methods;

#endif

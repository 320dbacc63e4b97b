/*
 * level.h
 *		What the query around a join asks of it: its locks, and how its rows will be read.
 */
#ifndef LJ_PLAN_LEVEL_H
#define LJ_PLAN_LEVEL_H

#include "join/plan/join.h"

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
extern bool lj_locks_remote_view(const LjJoin *join);
extern bool lj_locks_by_scan(const LjJoin *join, Path *main);
extern LjLocking lj_choose_locking(const LjJoin *join);

/* demand.c */
extern int lj_cursor_options; /* of the statement that is being planned */
extern LjDemand lj_find_demand(PlannerInfo *root);
extern bool lj_is_likely_to_stop(const LjJoin *join);
extern bool lj_is_correlated(PlannerInfo *root);
extern bool lj_follows_outer_row(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_expr_has_effects(PlannerInfo *root, Node *expr);
extern int lj_hazards_of(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_has_effects(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_writes_when_read(PlannerInfo *root, RelOptInfo *rel);
extern bool lj_settings_force_load(const LjJoin *join);
extern bool lj_may_read_ahead(const LjJoin *join);
extern bool lj_write_may_force_load(const LjJoin *join);
extern bool lj_may_drain(const LjJoin *join);

/* steering.c */
extern void lj_note_join_settings(PlannerInfo *root);
extern bool lj_join_is_steered(PlannerInfo *root);

#endif

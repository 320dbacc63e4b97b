/*
 * rewrite.h
 *		Shared by the files that put the batching nodes into a finished plan.
 */
#ifndef LJ_CORRELATED_REWRITE_H
#define LJ_CORRELATED_REWRITE_H

#include "correlated/batch.h"
#include "safety/plan_tree.h"

typedef struct LjRewrite
{
	LjPlanSettings settings;
	PlannedStmt *statement;
	List *subroots; /* the planner's own view of the subplans; may be NIL */
	int plan_id;	/* of the subplan that is being rewritten; 0 for the main plan */
	bool batches_allowed;
	bool probes_allowed; /* may get() and its kin ask for keys early? */
	bool is_cursor;
	bool is_request;
	bool hides_rows; /* by a policy or a barrier?  Then their values must go nowhere. */
	LjHazards hazards;
	List *written_servers;
	LjPlace *tops;	 /* the place of each of those subplans */
	List *joins;	 /* the LookupJoins so far that start by key */
	List *batches;	 /* the LookupBatch nodes so far */
	Cost saved_cost; /* that the planner has charged for scans that we replace */
} LjRewrite;

/* A place that sets parameters from a row and runs a plan, or that probes a lookup. */
typedef struct LjRowCall
{
	List *params; /* their numbers */
	List *args;	  /* their values, from a LookupReadAhead's scan tuple */
	Plan **plan;
	int most_rows; /* that it reads of that plan; 0 if there is no such bound */
	List *guards;  /* conditions on the same tuple, without which it is not reached */
	Oid lookup;	   /* for a probe, which has only arguments and guards besides */
} LjRowCall;

/* row_join.c */
extern bool lj_is_fixed(Expr *expr);
extern int lj_find_row_side(const OpExpr *op, const Bitmapset *params);
extern List *lj_list_columns(const Plan *child, int varno);
extern Node *lj_lift_columns(Node *node, List **tlist);
extern void *lj_at_own_level(const Scan *scan, const RelOptInfo *rel, const void *expr);
extern void lj_drop_unfetched(Plan *scan, const RelOptInfo *rel);
extern void lj_add_join_key(LjPlan *plan, Expr *lookup, Expr *main, Oid op,
							Oid collation);
extern Plan *lj_make_row_join(LjPlan plan, Scan *scan, Bitmapset *params);

/* as_of.c */
extern void lj_rewrite_as_of(LjRewrite *rewrite, Plan *plan, const List *params,
							 double calls);

/* hashed.c */
extern bool lj_can_unhash(LjRewrite *rewrite, Node *expr, double calls);
extern void lj_unhash_subplans(LjRewrite *rewrite, Node *expr, double calls);

/* unsent.c */
extern void lj_rewrite_unsent(LjRewrite *rewrite, const SubPlan *subplan);

/* narrowed_scan.c */
extern LjReading lj_narrowing_reading(LjRewrite *rewrite, LjDemand demand);
extern void lj_narrow_scans(LjRewrite *rewrite, List *scans);

/* calls.c */
extern int lj_new_param(LjRewrite *rewrite, Oid type);
extern int lj_rows_read_by(const SubPlan *subplan);
extern List *lj_calls_in(const LjRewrite *rewrite, Node *expr);
extern List *lj_sure_probes_in(const LjRewrite *rewrite, Node *expr);
extern LjRowCall *lj_call_of_loop(NestLoop *loop, List *args);
extern List *lj_plan_open_children(Plan *plan);

/* probes.c */
extern List *lj_probes_in(const LjRewrite *rewrite, Node *expr);
extern List *lj_probes_of_loop(const LjRewrite *rewrite, const LjRowCall *loop);
extern void lj_serve_probes(List *probes, CustomScan *ahead, List *neighbours);

/* targets.c */
extern bool lj_is_plain_remote_scan(const PlannedStmt *statement,
									const ForeignScan *scan);
extern CustomScan *lj_cover_scan(const PlannedStmt *statement, ForeignScan *scan,
								 const CustomScanMethods *methods);
extern List *lj_find_targets(LjRewrite *rewrite, const LjRowCall *call);
extern bool lj_serve_call(LjRewrite *rewrite, const LjRowCall *call, CustomScan *ahead,
						  bool may_read_ahead);

/* placement.c */
extern bool lj_can_split(const Plan *plan, bool is_cursor);
extern void lj_read_ahead_above(LjRewrite *rewrite, Plan **slot, LjPlace place);
extern void lj_read_ahead_below(LjRewrite *rewrite, Plan *plan, LjPlace place);

#endif

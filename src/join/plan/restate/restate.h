/*
 * restate.h
 *		Restates NOT IN, EXCEPT, INTERSECT and a shared CTE as joins that can ask by key.
 */
#ifndef LJ_RESTATE_RESTATE_H
#define LJ_RESTATE_RESTATE_H

#include "nodes/params.h"
#include "nodes/parsenodes.h"
#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"
#include "parser/parse_node.h"

#include "join/plan/plan.h"

/* The alias of a table in a probe. */
#define LJ_PROBE_ALIAS "lookupjoin_nulls"

/* What holds for the whole statement. */
typedef struct LjStatementTraits
{
	bool rechecks; /* may it check a row again, after a concurrent update? */
	bool is_quiet; /* can nothing write to a server before its last row? */
	bool writes_foreign;
} LjStatementTraits;

/* A query, and those around it. */
typedef struct LjScope
{
	Query *query;
	const struct LjScope *outer;
} LjScope;

/*
 * One change to a statement.  Its "side" is the subquery that is to be asked by key.  A
 * "probe" is a query for the few rows of that side on which the rules for NULL depend.
 */
typedef struct LjRestatement
{
	int skip;		 /* the places to pass over, before the one that is changed */
	bool only_finds; /* is the statement to be left as it is? */
	int number;		 /* from 1, and unlike that of any other change to the statement */
	LjStatementTraits statement;
	Query *top;
	const LjScope *scope; /* of the query that is being searched */

	const char *obstacle; /* why nothing has been changed, or NULL */
	List *tables;		  /* the side's foreign ones, by OID */
	List *probes;
	double most_share; /* of a load that its requests may be expected to cost */
	bool is_shared;	   /* did one reading of the side serve several uses? */
} LjRestatement;

/* search.c */
extern PlannedStmt *lj_plan_restated(LjPlanQuery plan, Query *query, const char *text,
									 int options, ParamListInfo params);
extern void lj_drop_loops_on_trial(RelOptInfo *rel, const RangeTblEntry *rte);

/* not_in.c, set_operation.c and cte.c.  Each returns whether it has found the place. */
extern bool lj_restate_not_in(LjRestatement *change, Query *query);
extern bool lj_restate_set_operation(LjRestatement *change, Query *query);
extern bool lj_restate_cte(LjRestatement *change, Query *query);

/* side.c */
extern bool lj_may_read_remote(Query *side, const LjScope *outer);
extern bool lj_is_the_place(LjRestatement *change);
extern bool lj_accept_side(LjRestatement *change, Query *side);
extern bool lj_refers_out(Query *query);
extern bool lj_has_column_that_can_fail(Query *query);
extern void lj_number_side(const LjRestatement *change, Query *side);

/*
 * The change whose side a table belongs to, or 0.  A plan has no room for notes, so this
 * lies in a field that a table's entry has no use for, and that its partitions inherit.
 */
static inline int
lj_side_number(const RangeTblEntry *rte)
{
	return rte->rtekind == RTE_RELATION ? (int) rte->ctelevelsup : 0;
}

/* build.c */
extern Query *lj_select_from_item(const ParseNamespaceItem *item);
extern Query *lj_select_from(Query *subquery);
extern Query *lj_set_query(SetOperationStmt *operation, List *rtable);
extern Query *lj_union_all(Query *first, Query *second);
extern void lj_drop_duplicates_and_order(Query *query);
extern Node *lj_make_exists(Query *query, Node *condition);
extern Node *lj_any_is_null(List *values);
extern Node *lj_any_is_really_null(List *values);
extern Query *lj_make_probe(Query *side, Node *condition, bool one_row);

/* early.c */
extern bool lj_relies_on_cte(const LjRestatement *change, const Query *cte);
extern bool lj_relies_on_not_in(const LjRestatement *change, const SubLink *link,
								Node *filter);

/* doubt.c */
extern double lj_rows_if_misjudged(Plan *plan, List *rtable);

/* verdict.c */
extern bool lj_is_probe_scan(const ForeignScan *scan, List *rtable);
extern bool lj_reads_unasked(PlannedStmt *plan, const List *tables);
extern bool lj_is_run_remotely(Plan *plan);
extern const char *lj_why_not_restate(const LjRestatement *change, PlannedStmt *old_plan,
									  PlannedStmt *new_plan);

#endif

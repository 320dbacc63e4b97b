/*
 * advise_scan.c
 *		How a foreign scan would read its table, if no node of ours reads it instead.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "utils/lsyscache.h"

#include "correlated/batch.h"
#include "join/plan/path.h"
#include "monitor/advice.h"
#include "named/catalog/definition.h"
#include "named/fdw/fdw.h"
#include "pgfdw/pgfdw.h"

#define ONE_BY_ONE "PostgreSQL makes a request for each value of a parameter"

static LjAdvice
advise_on_named(PlanState *state)
{
	LjDefinition definition;
	const LjOptions *options = &definition.options;
	bool is_probed =
		lj_scan_is_driven(state) || ((ForeignScan *) state->plan)->fdw_exprs != NIL;

	lj_define(((ScanState *) state)->ss_currentRelation, &definition);
	if (options->simple)
		return (LjAdvice){is_probed ? LJ_READ_BY_KEY : LJ_READ_WHOLE,
						  "it is a named lookup that has no source"};
	if (options->shared)
		return (LjAdvice){
			LJ_READ_WHOLE,
			"it is a shared named lookup, whose one copy is loaded from all of its source"};
	if (options->mode == LJ_MODE_ONCE)
		return (LjAdvice){
			LJ_READ_WHOLE,
			"it is a named lookup in mode once, which loads all of its source",
			"To have its source asked by key, give it mode cached."};
	if (!is_probed || options->key == NIL)
		return (LjAdvice){LJ_READ_WHOLE, "it is a named lookup that is not given a key",
						  "Compare each column of its key for equality."};
	return (LjAdvice){LJ_READ_BY_KEY,
					  "it is a named lookup, which reads its source as its options say"};
}

static bool
uses_outer_row(void *exprs, const LjAdvicePlace *place)
{
	return bms_overlap(pull_paramids(exprs), place->changing);
}

/* Is one of these conditions an equality with a value of the outer row? */
static bool
has_key(const List *conditions, const LjAdvicePlace *place)
{
	foreach_ptr(Node, condition, conditions)
	{
		Oid op = IsA(condition, OpExpr) ? ((OpExpr *) condition)->opno
				 : IsA(condition, ScalarArrayOpExpr)
					 ? ((ScalarArrayOpExpr *) condition)->opno
					 : InvalidOid;

		if (OidIsValid(op) && get_mergejoin_opfamilies(op) != NIL &&
			uses_outer_row(condition, place))
			return true;
	}
	return false;
}

/* For a scan that depends on an outer row.  A LookupBatch has taken over its filter. */
static LjAdvice
advise_on_correlated(const ForeignScan *scan, const LjAdvicePlace *place, bool is_open)
{
	bool is_batch =
		place->parent != NULL && lj_plan_is(place->parent->plan, LJ_BATCH_NAME);
	List *filter = is_batch ? place->parent->plan->qual : scan->scan.plan.qual;
	const char *obstacle = is_batch ? lj_why_no_batches(place->parent) : NULL;
	bool sends = uses_outer_row(scan->fdw_exprs, place);

	if (obstacle != NULL && strcmp(obstacle, LJ_NO_REMOTE_TABLE) == 0)
		return (LjAdvice){LJ_READ_WHOLE, obstacle};
	if (sends ? is_open && has_key(filter, place) &&
					!has_key(scan->fdw_recheck_quals, place)
			  : uses_outer_row(filter, place))
		return (LjAdvice){LJ_READ_WHOLE, LJ_KEY_STAYS_HERE,
						  .repeats = sends || !is_batch || obstacle != NULL};
	if (!sends)
		return (LjAdvice){LJ_READ_UNSAID};
	if (obstacle != NULL)
		return (LjAdvice){LJ_READ_BY_KEY, psprintf(ONE_BY_ONE ", since %s", obstacle),
						  lj_hint_for((LjAdvice){.reason = obstacle}, InvalidOid)};
	return (LjAdvice){LJ_READ_BY_KEY,
					  is_batch ? "a subquery asks for its keys in batches" : ONE_BY_ONE};
}

/* In a string or a name, the word would have a closing quote after it. */
static bool
sends_limit(const ForeignScan *scan)
{
	for (const char *rest = lj_remote_sql_of(scan);
		 (rest = strstr(rest, " LIMIT ")) != NULL; rest++)
		if (strpbrk(rest, "'\"") == NULL)
			return true;
	return false;
}

static LjAdvice
explain_whole_scan(const ForeignScan *scan, Oid relid, const LjAdvicePlace *place,
				   const List *declines)
{
	const LjDecline *best = NULL;

	if (lj_enabled == LJ_ENABLED_OFF)
		return (LjAdvice){LJ_READ_WHOLE, "lookupjoin.enabled is off",
						  "SET lookupjoin.enabled = on."};
	foreach_ptr(const LjDecline, decline, declines)
		if (decline->relid == relid && (best == NULL || decline->weight > best->weight))
			best = decline;
	if (best != NULL)
		return (LjAdvice){LJ_READ_WHOLE, best->reason, .culprit = best->culprit};
	if (scan->scan.plan.plan_rows == 1 ||
		(place->parent != NULL && IsA(place->parent, LimitState)))
		return (LjAdvice){LJ_READ_WHOLE,
						  "no join gives it keys, but few rows are expected to travel"};
	return (LjAdvice){LJ_READ_WHOLE,
					  "no join gives it keys, so only its own conditions narrow it"};
}

/* For one of a scan's tables.  "declines" are the planner's LjDeclines. */
LjAdvice
lj_advise_on_scan(PlanState *state, Oid relid, const LjAdvicePlace *place,
				  const List *declines)
{
	const ForeignScan *scan = (const ForeignScan *) state->plan;
	bool is_open = lj_wrapper_of(relid)->open_plans;
	LjAdvice advice;

	if (lj_is_lookup(relid))
		return advise_on_named(state);
	if (scan->operation != CMD_SELECT && state->state->es_plannedstmt->hasReturning)
		return (LjAdvice){LJ_READ_WHOLE,
						  "the remote server runs the write, and returns its rows"};
	if (scan->operation != CMD_SELECT)
		return (LjAdvice){LJ_READ_TOTALS, "the remote server runs the write"};
	advice = advise_on_correlated(scan, place, is_open);
	if (advice.read == LJ_READ_BY_KEY)
		return advice;
	foreach_ptr(TargetEntry, column, scan->fdw_scan_tlist)
		if (contain_agg_clause((Node *) column->expr) && advice.read == LJ_READ_UNSAID)
			return (LjAdvice){LJ_READ_TOTALS,
							  "the remote server computes the aggregates"};
	if (advice.read != LJ_READ_UNSAID)
		return advice;
	if (is_open && sends_limit(scan))
		return (LjAdvice){LJ_READ_LIMITED, "the remote server applies the LIMIT"};
	advice = explain_whole_scan(scan, relid, place, declines);
	advice.repeats = place->repeats;
	return advice;
}

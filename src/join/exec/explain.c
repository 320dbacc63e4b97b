/*
 * explain.c
 *		Shows a LookupJoin in EXPLAIN.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/ruleutils.h"

#include "join/exec/node.h"

static const char *
join_type_name(JoinType type)
{
	switch (type)
	{
		case JOIN_LEFT:
			return "Left";
		case JOIN_SEMI:
			return "Semi";
		case JOIN_ANTI:
			return "Anti";
		default:
			return "Inner";
	}
}

static char *
deparse_clauses(List *clauses, List *context)
{
	return deparse_expression((Node *) make_ands_explicit(clauses), context, true, false);
}

/* The key, as the clauses that it came from. */
static List *
make_key_clauses(LjNode *node)
{
	List *clauses = NIL;

	foreach_ptr(LjArm, arm, node->plan.arms)
		clauses = lappend(clauses, arm->test);
	if (clauses != NIL)
		return list_length(clauses) > 1 ? list_make1(make_orclause(clauses)) : clauses;
	for (int i = 0; i < node->key->ncolumns; i++)
	{
		Expr *clause =
			make_opclause(list_nth_oid(node->plan.operators, i), BOOLOID, false,
						  list_nth(node->plan.keys[LJ_LOOKUP], i),
						  list_nth(node->plan.keys[LJ_MAIN], i), InvalidOid, InvalidOid);

		if (node->key->columns[i].match_nulls)
		{
			NodeSetTag(clause, T_DistinctExpr);
			clause = make_notclause(clause);
		}
		clauses = lappend(clauses, clause);
	}
	return clauses;
}

static void
explain_mode(LjNode *node, ExplainState *es)
{
	bool is_auto = node->plan.asked_mode == LJ_MODE_AUTO &&
				   (node->note == NULL || node->plan.start_mode != LJ_MODE_ONCE);

	ExplainPropertyText("Lookup Mode",
						lj_mode_name(is_auto ? LJ_MODE_AUTO : node->plan.start_mode), es);
	if (is_auto)
		ExplainPropertyText("Initial Lookup Mode", lj_mode_name(node->plan.start_mode),
							es);
	if (node->note)
		ExplainPropertyText("Lookup Note", node->note, es);
}

static void
explain_request(LjNode *node, List *context, ExplainState *es)
{
	List *names = NIL;
	char *shape;
	ListCell *cell;

	if (node->source == NULL || node->plan.start_mode == LJ_MODE_ONCE)
		return;
	foreach(cell, node->plan.keys[LJ_LOOKUP])
		names = lappend(names, deparse_expression(lfirst(cell), context, true, false));
	shape =
		lj_source_describe(node->source, names, node->plan.start_mode == LJ_MODE_RELOAD);
	if (shape[0] != '\0')
		ExplainPropertyText("Lookup Request", shape, es);
}

static void
explain_range(LjNode *node, List *context, ExplainState *es)
{
	List *bounds = NIL;

	for (LjBound bound = LJ_START; bound <= LJ_END; bound++)
		bounds = lappend(bounds,
						 deparse_expression((Node *) node->plan.range.limits[bound].bound,
											context, true, false));
	ExplainPropertyList("Lookup Range", bounds, es);
}

static void
explain_join_filter(LjNode *node, List *context, ExplainState *es)
{
	List *clauses = node->plan.join_filter;
	Instrumentation *instrument = node->state.ss.ps.instrument;

	if (clauses == NIL)
		return;
	ExplainPropertyText("Join Filter", deparse_clauses(clauses, context), es);
	if (es->analyze && instrument &&
		(instrument->nfiltered2 > 0 || es->format != EXPLAIN_FORMAT_TEXT))
		ExplainPropertyFloat("Rows Removed by Join Filter", NULL,
							 instrument->nfiltered2 / Max(instrument->nloops, 1), 0, es);
}

typedef struct Figure
{
	const char *label;
	uint64 value;
	const char *unit;
} Figure;

/* In text format, the figures share a line. */
static void
explain_figures(const Figure *figures, int count, ExplainState *es)
{
	if (es->format != EXPLAIN_FORMAT_TEXT)
	{
		for (int i = 0; i < count; i++)
			ExplainPropertyUInteger(figures[i].label, figures[i].unit, figures[i].value,
									es);
		return;
	}
	appendStringInfoSpaces(es->str, es->indent * 2);
	for (int i = 0; i < count; i++)
		appendStringInfo(es->str, "%s: " UINT64_FORMAT "%s%s", figures[i].label,
						 figures[i].value, figures[i].unit ? figures[i].unit : "",
						 i + 1 < count ? "  " : "\n");
}

void
lj_explain_traffic(const LjReport *report, ExplainState *es)
{
	Figure source[] = {{"Lookup Requests", report->stats.requests},
					   {"Lookup Keys Sent", report->stats.keys_sent},
					   {"Lookup Rows Fetched", report->stats.rows_fetched},
					   {"Lookup Rows Sampled", report->stats.rows_in_vain}};
	bool hide_sample =
		report->stats.rows_in_vain == 0 && es->format == EXPLAIN_FORMAT_TEXT;

	explain_figures(source, (int) lengthof(source) - hide_sample, es);
}

void
lj_explain_report(const LjReport *report, ExplainState *es)
{
	Figure cache[] = {{"Cache Hits", report->stats.hits},
					  {"Cache Misses", report->stats.misses},
					  {"Cache Evictions", report->stats.evictions}};
	Figure space[] = {{"Peak Memory Usage", (report->peak_memory + 1023) / 1024, "kB"},
					  {"Disk Usage", (report->peak_disk + 1023) / 1024, "kB"}};

	lj_explain_traffic(report, es);
	explain_figures(cache, lengthof(cache), es);
	explain_figures(space, lengthof(space), es);
	if (report->joint_bytes > 0)
		ExplainPropertyUInteger("Shared Table Size", "kB",
								(report->joint_bytes + 1023) / 1024, es);
}

/* What a request may be narrowed by shows only for a scan, which is there for that. */
static void
explain_narrowing(LjNode *node, ExplainState *es)
{
	const LjNarrowing *narrowing = node->source != NULL ? node->source->narrowing : NULL;
	List *names = NIL;
	List *sent = NIL;

	foreach_ptr(const LjDimension, dimension,
				node->plan.is_scan || es->verbose ? node->plan.dimensions : NIL)
		names = lappend(names, strVal(dimension->name));
	if (names != NIL)
		ExplainPropertyList("Lookup Narrowed By", names, es);
	foreach_ptr(String, shape, narrowing != NULL ? narrowing->sent : NIL)
		sent = lappend(sent, strVal(shape));
	if (sent != NIL)
		ExplainPropertyList("Lookup Conditions Sent", sent, es);
}

static void
explain_run(LjNode *node, ExplainState *es)
{
	LjReport report = lj_report_total(node);

	ExplainPropertyText("Final Lookup Mode",
						lj_mode_name(report.turned ? LJ_MODE_ONCE : node->mode), es);
	if (node->ranges != NULL)
		ExplainPropertyUInteger("Ranges Indexed", NULL, report.ranges_indexed, es);
	for (LjSide side = LJ_MAIN; side <= LJ_LOOKUP; side++)
		if (report.rows_sifted[side] > 0)
			ExplainPropertyUInteger(side == LJ_MAIN ? "Main Rows Removed in Scan"
													: "Lookup Rows Removed in Scan",
									NULL, report.rows_sifted[side], es);
	if (report.rows_added > 0)
		ExplainPropertyUInteger("Rows Added Up", NULL, report.rows_added, es);
	lj_explain_report(&report, es);
}

void
lj_node_explain(CustomScanState *state, List *ancestors, ExplainState *es)
{
	LjNode *node = (LjNode *) state;
	List *context =
		set_deparse_context_plan(es->deparse_cxt, state->ss.ps.plan, ancestors);

	if (node->plan.is_scan)
	{
		explain_narrowing(node, es);
		if (es->analyze)
			lj_explain_traffic(&node->report, es);
		return;
	}
	ExplainPropertyText("Join Type", join_type_name(node->plan.join_type), es);
	explain_mode(node, es);
	if (node->key->ncolumns > 0)
		ExplainPropertyText("Lookup Key",
							deparse_clauses(make_key_clauses(node), context), es);
	if (node->ranges != NULL)
		explain_range(node, context, es);
	explain_join_filter(node, context, es);
	if (es->verbose)
		explain_request(node, context, es);
	explain_narrowing(node, es);
	if (es->analyze)
		explain_run(node, es);
}

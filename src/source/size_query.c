/*
 * size_query.c
 *		Finds out whether a source has more than some number of rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"

#include "source/ask.h"

/* The first query of a view's size tests for up to so many times the rows in question. */
#define FAR_LOOK 8

/* Has one leaf more than so many rows? */
typedef struct Question
{
	LjSource *source;
	LjRequest *request;
	LjAsk *ask;
	int64 rows;
} Question;

static Node *
make_count(int64 value)
{
	return (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
							  Int64GetDatum(value), false, FLOAT8PASSBYVAL);
}

/* Plans a query that returns an empty row if so. */
static PlannedStmt *
plan_query(const Question *question, const char *text, bool filtered)
{
	Query *query = copyObject(question->ask->leaf->query);

	if (!filtered)
		query->jointree->quals = NULL;
	query->targetList = NIL;
	query->sortClause = NIL;
	query->limitOffset = make_count(question->rows);
	query->limitCount = make_count(1);
	query->limitOption = LIMIT_OPTION_COUNT;
	return lj_prepare_query(question->source, question->ask->leaf, query, text, NULL);
}

/* A filter that runs here keeps the OFFSET here too, and saves no fetching. */
static PlannedStmt *
plan_question(void *question, const char *text)
{
	const LjLeaf *leaf = ((Question *) question)->ask->leaf;
	PlannedStmt *plan = plan_query(question, text, true);

	return leaf->plain && leaf->targets != NIL && IsA(plan->planTree, Limit)
			   ? plan_query(question, text, false)
			   : plan;
}

static bool
ask_for_size(Question *question, int64 rows)
{
	question->rows = rows;
	return lj_request_finds_row(question->request, question->ask, plan_question,
								question);
}

/* Each look at a view may compute all of it, so the first tries to settle later ones. */
static bool
leaf_has_more_rows(Question *question, int64 rows)
{
	LjLeaf *leaf = question->ask->leaf;
	const LjRemoteTable *table = lj_leaf_remote_table(leaf);
	bool more;

	if (question->source->foreign && leaf->targets == NIL && leaf->plain)
		return lj_local_rows(leaf->relid) > (double) rows * LJ_LOCAL_ROWS_PER_REMOTE;
	if (table != NULL && lj_size_is_evident(table, leaf->filtered, (double) rows, &more))
		return more;
	if (table != NULL && !table->is_table && !leaf->filtered && leaf->least_rows == 0)
	{
		int64 far = (int64) Min(FAR_LOOK * (double) rows, 0.9 * table->stored_rows);

		leaf->least_rows = far > rows && ask_for_size(question, far) ? far : -1;
	}
	return rows < leaf->least_rows || ask_for_size(question, rows);
}

/* For comparing the leaves of a source: the rows that one has, or else has given. */
static double
weight_of(const LjAsk *ask)
{
	const LjRemoteTable *table = lj_leaf_remote_table(ask->leaf);

	return Max(table != NULL ? table->stored_rows : 0, (double) ask->leaf->rows);
}

/*
 * Has any leaf more than its share of this many rows?  That is an equal one, or its share
 * by weight if that is more.  A wrapper that passes OFFSET on answers far faster
 * than it could fetch them.
 */
bool
lj_source_has_more_rows(LjSource *source, Snapshot snapshot, double rows)
{
	Question question = {source};
	MemoryContext old = CurrentMemoryContext;
	List *asks;
	double given = 0;
	bool more = false;

	if (source->load_plan != NULL && source->foreign)
		return lj_remote->load_has_more_rows(source, snapshot, rows, false);
	question.request = lj_request_for_size(source, snapshot, &asks);
	MemoryContextSwitchTo(GetMemoryChunkContext(question.request));
	foreach_ptr(const LjAsk, ask, asks)
		given += weight_of(ask);
	for (int i = 0; !more && i < list_length(asks); i++)
	{
		double share;

		question.ask = list_nth(asks, i);
		share = Max(1.0 / list_length(asks), weight_of(question.ask) / Max(given, 1));
		more = leaf_has_more_rows(&question, (int64) (rows * share));
	}
	MemoryContextSwitchTo(old);
	lj_request_close(question.request);
	return more;
}

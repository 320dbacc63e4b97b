/*
 * streamed.c
 *		The prober of a LookupScan, which passes a narrowed request's rows on.
 *
 * The request takes the place of a foreign scan, and starts when that would have.  So it
 * sees the same rows, whatever is written later.  If no condition can be sent after all,
 * the scan itself runs.
 */
#include "postgres.h"

#include "access/xact.h"

#include "join/exec/node.h"
#include "source/write_guard.h"

static bool
advance(LjNode *node)
{
	LjChunk *chunk = lj_queue_head(node);

	if (chunk != NULL)
		chunk->groups[chunk->ready++] = LJ_ALONE;
	return chunk != NULL;
}

/*
 * Will the request be read to its end, with no remote write and no user's code between
 * its rows?  Then it may take two passes, and have a fetch under way between two rows.  A
 * plan that can run backward is not shut down, which is when that fetch is waited for.
 */
static bool
runs_undisturbed(const LjNode *node)
{
	return !node->run.may_stop && !node->source->narrowing->is_unsteady &&
		   !(lj_node_estate(node)->es_top_eflags & EXEC_FLAG_BACKWARD) &&
		   lj_servers_of(lj_tables_written_by(lj_node_estate(node)->es_plannedstmt)) ==
			   NIL;
}

/*
 * A scan that ends early would lock other rows than a request does.  And a request that
 * is made under a savepoint would lose its remote cursor at a rollback, unlike the scan.
 */
static LjRequest *
open_request(LjNode *node)
{
	LjRequest *request;

	if (node->source == NULL || (node->plan.locking.always && node->run.may_stop) ||
		(node->run.suspendable && node->stream.begun_in != GetCurrentSubTransactionId()))
		return NULL;
	lj_params_bind(node);
	node->source->any_order = runs_undisturbed(node);
	request = lj_request_narrowed(node->source, lj_node_estate(node)->es_snapshot);
	if (request != NULL && !node->source->any_order)
		lj_request_limit_fetches(request, node->run.may_stop ? LJ_STOCK_FETCH_SIZE
															 : LJ_CAUTIOUS_FETCH_SIZE);
	return request;
}

static void
open_stream(LjNode *node, const Datum *keys, const bool *nulls)
{
	LjStream *stream = &node->stream;
	LjInput *input = &node->sides[LJ_LOOKUP];
	MemoryContext old = MemoryContextSwitchTo(lj_node_estate(node)->es_query_cxt);

	if (stream->row.count == 0)
		stream->row =
			(LjRows){palloc(input->ncolumns * sizeof(Datum)), palloc(input->ncolumns), 1};
	if (!node->side.child_was_read)
		stream->request = open_request(node);
	else if (input->child->chgParam == NULL)
		ExecReScan(input->child);
	node->side.child_was_read = stream->request == NULL;
	MemoryContextSwitchTo(old);
}

static bool
next_row(LjNode *node, Datum **values, bool **nulls)
{
	LjStream *stream = &node->stream;

	if (stream->request != NULL)
		return lj_request_next(stream->request, values, nulls);
	*values = stream->row.values;
	*nulls = stream->row.nulls;
	return lj_input_read(&node->sides[LJ_LOOKUP], *values, *nulls);
}

static void
close_stream(LjNode *node)
{
	if (node->stream.request != NULL)
		lj_request_close(node->stream.request);
	node->stream.request = NULL;
}

/* It holds no rows. */
static void
rescan(LjNode *node, bool changed)
{
}

const LjProber lj_stream_prober = {advance,		 open_stream, next_row,
								   close_stream, rescan,	  close_stream};

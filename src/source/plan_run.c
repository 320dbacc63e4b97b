/*
 * plan_run.c
 *		Runs one plan of a request, in an executor of its own.
 *
 * It passes through the executor's hooks like any nested statement, so that monitoring
 * and auditing extensions see it.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "source/attempt.h"
#include "source/plan_run.h"

static QueryEnvironment *environment; /* an empty one, which marks our executors */

static bool
receive_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	LjPlanRun *run = (LjPlanRun *) receiver;

	run->rows++;
	slot_getallattrs(slot);
	run->stopped = !run->consume(run->arg, slot->tts_values, slot->tts_isnull);
	return !run->stopped;
}

/* Is this executor one of ours?  Its receiver cannot tell, since that may be freed. */
bool
lj_is_plan_run(const QueryDesc *query)
{
	return query->queryEnv != NULL && query->queryEnv == environment;
}

static QueryEnvironment *
get_environment(void)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

	if (environment == NULL)
		environment = create_queryEnv();
	MemoryContextSwitchTo(old);
	return environment;
}

/* Requests that are described alike count as one statement. */
uint64
lj_query_id(const char *text)
{
	if (!IsQueryIdEnabled())
		return 0;
	return hash_bytes_extended((const unsigned char *) text, (int) strlen(text), 0) | 1;
}

/* Allocates in the current memory context.  The text stands for the statement's own. */
LjPlanRun *
lj_plan_run_start(PlannedStmt *plan, const char *text, Snapshot snapshot,
				  ParamListInfo params, bool counts_rows)
{
	LjPlanRun *run = palloc0(sizeof(LjPlanRun));

	run->receiver = *None_Receiver;
	run->receiver.receiveSlot = receive_row;
	PushActiveSnapshot(snapshot);
	run->query =
		CreateQueryDesc(plan, text, snapshot, InvalidSnapshot, &run->receiver, params,
						get_environment(), counts_rows ? INSTRUMENT_ROWS : 0);
	ExecutorStart(run->query, 0);
	PopActiveSnapshot();
	return run;
}

/* The same, for a plan that may read some stored rows.  It finds them as it starts. */
LjPlanRun *
lj_plan_run_start_over(PlannedStmt *plan, const char *text, Snapshot snapshot,
					   ParamListInfo params, EphemeralNamedRelation rows)
{
	LjPlanRun *volatile run = NULL;

	if (rows == NULL)
		return lj_plan_run_start(plan, text, snapshot, params, false);
	register_ENR(get_environment(), rows);
	PG_TRY();
	{
		run = lj_plan_run_start(plan, text, snapshot, params, false);
	}
	PG_FINALLY();
	{
		unregister_ENR(environment, rows->md.name);
	}
	PG_END_TRY();
	return run;
}

/* Has the remote servers start.  Run it or end it before the statement pauses. */
void
lj_plan_run_send(LjPlanRun *run)
{
	if (run->direct.list == NIL)
		return;
	PushActiveSnapshot(run->query->snapshot);
	lj_remote->send(&run->direct);
	PopActiveSnapshot();
}

/*
 * Passes on rows until the consumer wants no more, or run->ended.  "count" is 0, or 1 if
 * it will take one row, which stays good until the next call.
 */
void
lj_plan_run_fetch(LjPlanRun *run, uint64 count, LjConsumer consume, void *arg)
{
	uint64 before = run->rows;

	Assert(count <= 1);
	run->consume = consume;
	run->arg = arg;
	run->stopped = false;

	/* Stable functions take the active snapshot. */
	PushActiveSnapshot(run->query->snapshot);
	lj_executor_run(run->query, count);
	PopActiveSnapshot();
	lj_remote->settle(&run->direct);
	run->ended = !run->stopped && (count == 0 || run->rows - before < count);
}

/*
 * Passes on one row, as a subplan would: a run of the executor for each would take half
 * as long again.  A direct scan may keep its claim, so call the routine "settle" before
 * the caller's own ExecutorRun returns.
 */
void
lj_plan_run_pull(LjPlanRun *run, LjConsumer consume, void *arg)
{
	EState *estate = run->query->estate;
	MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
	TupleTableSlot *slot;

	run->consume = consume;
	run->arg = arg;
	ResetPerTupleExprContext(estate);
	slot = ExecProcNode(run->query->planstate);
	run->ended = TupIsNull(slot);
	if (!run->ended)
		receive_row(slot, &run->receiver);
	MemoryContextSwitchTo(old);
}

void
lj_plan_run_end(LjPlanRun *run)
{
	lj_remote->close(&run->direct);
	lj_set_processed(run->query->estate, run->rows);
	PushActiveSnapshot(run->query->snapshot);
	ExecutorFinish(run->query);
	ExecutorEnd(run->query);
	PopActiveSnapshot();
	FreeQueryDesc(run->query);
}

/* Runs a plan without parameters, of at most so many rows.  Returns how many. */
uint64
lj_plan_run_each(PlannedStmt *plan, const char *text, Snapshot snapshot, uint64 most_rows,
				 LjConsumer consume, void *arg)
{
	LjPlanRun *run;

	plan->queryId = lj_query_id(text);
	run = lj_plan_run_start(plan, text, snapshot, NULL, false);
	run->direct.expected_rows = most_rows;
	lj_remote->attach(&run->direct, run->query->planstate);
	lj_plan_run_fetch(run, 0, consume, arg);
	lj_plan_run_end(run);
	return run->rows;
}

typedef struct Trial
{
	PlannedStmt *plan;
	const char *text;
	Snapshot snapshot;
	LjConsumer consume;
	void *arg;
	LjPlanRun *running;
} Trial;

static void
run_trial(void *arg)
{
	Trial *trial = arg;
	LjPlanRun *run =
		lj_plan_run_start(trial->plan, trial->text, trial->snapshot, NULL, false);

	trial->running = run;
	lj_plan_run_fetch(run, 0, trial->consume, trial->arg);
	trial->running = NULL;
	lj_plan_run_end(run);
}

/*
 * Runs a plan of one foreign scan in a subtransaction, and returns its error or NULL.  A
 * scan that has failed is ended too: mysql_fdw frees its remote statement nowhere else.
 */
ErrorData *
lj_plan_run_try(PlannedStmt *plan, const char *text, Snapshot snapshot,
				LjConsumer consume, void *arg)
{
	Trial trial = {plan, text, snapshot, consume, arg};
	ErrorData *error;
	ForeignScanState *scan;

	plan->queryId = lj_query_id(text);
	error = lj_attempt(run_trial, &trial);
	scan = trial.running ? (ForeignScanState *) trial.running->query->planstate : NULL;
	if (scan != NULL && IsA(scan, ForeignScanState))
		scan->fdwroutine->EndForeignScan(scan);
	return error;
}

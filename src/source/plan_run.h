/*
 * plan_run.h
 *		Runs one plan of a request, in an executor of its own.
 */
#ifndef LJ_SOURCE_PLAN_RUN_H
#define LJ_SOURCE_PLAN_RUN_H

#include "executor/execdesc.h"

#include "source/remote.h"
#include "store/row.h"

typedef struct LjPlanRun
{
	DestReceiver receiver;
	QueryDesc *query;
	LjDirectScans direct; /* none, until they are attached */
	uint64 rows;
	bool stopped; /* by the consumer */
	bool ended;
	LjConsumer consume;
	void *arg;
} LjPlanRun;

extern LjPlanRun *lj_plan_run_start(PlannedStmt *plan, const char *text,
									Snapshot snapshot, ParamListInfo params,
									bool counts_rows);
extern LjPlanRun *lj_plan_run_start_over(PlannedStmt *plan, const char *text,
										 Snapshot snapshot, ParamListInfo params,
										 EphemeralNamedRelation rows);
extern void lj_plan_run_send(LjPlanRun *run);
extern void lj_plan_run_fetch(LjPlanRun *run, uint64 count, LjConsumer consume,
							  void *arg);
extern void lj_plan_run_pull(LjPlanRun *run, LjConsumer consume, void *arg);
extern void lj_plan_run_end(LjPlanRun *run);
extern uint64 lj_plan_run_each(PlannedStmt *plan, const char *text, Snapshot snapshot,
							   uint64 most_rows, LjConsumer consume, void *arg);
extern ErrorData *lj_plan_run_try(PlannedStmt *plan, const char *text, Snapshot snapshot,
								  LjConsumer consume, void *arg);
extern bool lj_is_plan_run(const QueryDesc *query);
extern uint64 lj_query_id(const char *text);

#endif

/*
 * ask.h
 *		What one leaf is asked in a request, and the stages that it goes through.
 */
#ifndef LJ_SOURCE_ASK_H
#define LJ_SOURCE_ASK_H

#include "nodes/execnodes.h"

#include "source/source.h"

/* Some of a request's keys, for one leaf. */
typedef struct LjAsk
{
	LjLeaf *leaf;
	LjKeys keys;	/* of the whole request, in the request types */
	List *chosen;	/* positions in keys; NIL asks for every row */
	List *excluded; /* likewise: keys whose rows are not wanted in that case */
	Size bytes;
	bool unfiltered; /* must it read every row, for a key that cannot be sent? */
	bool judged;	 /* has its surplus cost the leaf its form? */
	bool is_listed;	 /* does its plan join a list?  See pgfdw/compose.c. */
	bool is_replanned;
	Expr *conditions;			 /* besides its keys: see narrow/ */
	struct LjJoinedList *joined; /* if set, takes the place of its key filter */
} LjAsk;

/* request.c, for size_query.c */
typedef PlannedStmt *(*LjPlanMaker)(void *arg, const char *text);

extern LjRequest *lj_request_for_size(LjSource *source, Snapshot snapshot, List **asks);
extern bool lj_request_finds_row(LjRequest *request, LjAsk *ask, LjPlanMaker make_plan,
								 void *arg);

/* steps.c */
extern void lj_count_requests(LjSource *source, List *asks);
extern List *lj_make_steps(List *asks);
extern void lj_begin_first_step(const List *steps, Snapshot snapshot);
extern bool lj_step_sends_whole_key(const LjSource *source, const List *asks);
extern LjDirectScans lj_foresee_step(const LjSource *source, const List *asks);

/* column_test.c */
extern Expr *lj_column_to_send(const LjLeaf *leaf, const LjKeyTest *test);
extern Expr *lj_compare_column(const LjLeaf *leaf, const LjKeyTest *test, Oid op,
							   Expr *value);
extern Expr *lj_find_column_in(const LjLeaf *leaf, const LjKeyTest *test, Expr *array);
extern Expr *lj_make_null_test(Expr *expr, int location);

/* key_filter.c */
extern LjForm lj_filter_form(const LjAsk *ask);
extern Expr *lj_filter_build(const LjSource *source, LjAsk *ask, List **params,
							 bool *reusable);
extern uint32 lj_filter_columns(Node *clause);

/* inline_key.c */
extern Query *lj_filter_inline_key(const LjLeaf *leaf, List *constants);

/* key_groups.c */
extern List *lj_group_keys(const LjSource *source, LjKeys keys, const List *chosen,
						   uint32 columns, int *free_column);

/* key_runs.c */
typedef struct LjKeyRun
{
	Datum first;
	Datum last;
} LjKeyRun;

extern void lj_sort_integer_keys(Datum *values, int count);
extern List *lj_take_key_runs(Datum *values, int *count);

/* traffic.c */
extern LjTraffic lj_all_traffic; /* of this connection's requests to foreign servers */
extern bool lj_count_local_scans(PlanState *state, LjTraffic *traffic);
extern bool lj_count_foreign_scans(PlanState *state, LjTraffic *traffic);

/* deal_keys.c */
extern Size lj_sent_bytes(int16 length, Datum value);
extern void lj_ask_withhold(const LjSource *source, LjAsk *ask, int column);
extern int lj_deal_keys(LjSource *source, LjKeys keys, LjAsk *asks, uint64 *sent);

/* request_plan.c */
extern PlannedStmt *lj_prepare_asks(LjSource *source, List *asks, const char *text,
									ParamListInfo *params);
extern PlannedStmt *lj_prepare_query(const LjSource *source, const LjLeaf *leaf,
									 Query *query, const char *text,
									 ParamListInfo values);

/* key_verify.c */
extern int lj_ask_catalog(LjSource *source, List *inquiries, Snapshot snapshot);
extern bool lj_verify_asks(LjSource *source, List *asks, Snapshot snapshot,
						   PlanState *started);

/* filter_watch.c */
/* Hears of a row that the key filter dropped, and returns whether to read on. */
typedef bool (*LjDropped)(void *arg);

extern uint32 lj_find_stuck_columns(PlanState *top);
extern void lj_put_key_filter_last(PlanState *top);
extern void lj_watch_key_filter(PlanState *top, LjDropped dropped, void *arg);
extern void lj_end_watch(PlanState *top);

#endif

/*
 * run.h
 *		One try at getting an aggregate's answer by totals, and its stages.
 */
#ifndef LJ_TOTALS_RUN_H
#define LJ_TOTALS_RUN_H

#include "utils/tuplestore.h"

#include "pgfdw/deparse.h"
#include "source/source.h"
#include "totals/totals.h"

/* The varno of the partials.  Their first column is the number of rows in the group. */
#define LJ_PARTIALS(plan) (LJ_FACT + list_length((plan)->steps) + 1)

/* The parts of the memory limit for lists, fetches, and each of two stores of rows. */
#define LJ_LIST_SHARE 0.6
#define LJ_FETCH_SHARE 0.2
#define LJ_STORE_SHARE 0.1

typedef struct LjTotalsRun
{
	LjTotalsPlan plan;
	List *servers; /* for each connection, a list of its parts */

	/* What follows from the steps' roles. */
	List *aggregates; /* that the servers compute: Aggrefs, the first a count(*) */
	List *kept;		  /* the Vars that are needed here */
	bool has_raw_rows;

	/* What is expected. */
	double rows;			  /* in the remote parts, that pass their filters */
	bool is_sure;			  /* of those? */
	double groups;			  /* from each server */
	double keys;			  /* to each server */
	bool other_plan_searches; /* for local rows, by something else than one key? */

	/* For running it. */
	EState *estate;
	ExprContext *econtext;
	ParamListInfo params;
	LjStats *stats;
	Size memory_limit;
	double list_bytes;
	List *sent;			 /* the text of each server's query */
	const char *setback; /* why it was given up, or NULL */
} LjTotalsRun;

static inline int
lj_varno_of(const LjTotalsPlan *plan, const LjStep *step)
{
	int place = 0;

	while (list_nth(plan->steps, place) != step)
		place++;
	return LJ_FACT + 1 + place;
}

/* Is a row of the fact of no use without one of the dimension's keys? */
static inline bool
lj_step_drops_rows(const LjStep *step)
{
	return step->type != JOIN_LEFT && step->type != JOIN_ANTI && step->keys != NIL;
}

/* arrange.c */
extern LjTotalsRun *lj_create_run(LjTotalsPlan plan);
extern void lj_find_step_keys(LjTotalsRun *run);
extern List *lj_columns_of(int varno, void *expr);
extern bool lj_arrange_totals(LjTotalsRun *run);

/* choice.c */
extern const char *lj_examine_fact(LjTotalsRun *run, bool must_be_fresh);
extern bool lj_is_worth_reading(const LjTotalsRun *run, const LjStep *step);
extern double lj_room_for_lists(const LjTotalsRun *run, double rows);
extern double lj_rows_to_look_for(const LjTotalsRun *run);
extern bool lj_may_match_few(const LjTotalsRun *run, const LjStep *step);
extern const char *lj_choose_roles(LjTotalsRun *run);

/* values.c */
extern Node *lj_bind_params(void *expr, LjTotalsRun *run);
extern bool lj_compute_values(LjTotalsRun *run);

/* listed.c */
extern LjPlanRun *lj_start_local_query(LjTotalsRun *run, Query *query, const char *text,
									   EphemeralNamedRelation rows);
extern bool lj_read_listed(LjTotalsRun *run, LjStep *step, double most_rows);
extern int lj_number_listed(const LjStep *step, List *columns);
extern LjSql lj_write_listed(const LjStep *step, List *columns, bool with_numbers,
							 int shown_rows);
extern Const *lj_listed_values(const LjStep *step, const Var *column, Oid type);
extern Const *lj_numbers_by_key(const LjStep *step, const Var *key);
extern void lj_fill_in_listed(const LjStep *step, int number, Datum *values, bool *nulls);

/* request.c */
extern List *lj_write_totals_sql(LjTotalsRun *run);
extern bool lj_fact_has_rows(LjTotalsRun *run, double rows);
extern bool lj_fetch_partials(LjTotalsRun *run, Tuplestorestate *partials);

/* combine.c */
extern List *lj_partial_columns(const LjTotalsRun *run);

extern bool lj_combine_partials(LjTotalsRun *run, Tuplestorestate *partials,
								Tuplestorestate *groups);

#endif

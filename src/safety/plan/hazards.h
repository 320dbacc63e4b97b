/*
 * hazards.h
 *		What would show if a piece of a statement ran early, again, or without need.
 */
#ifndef LJ_PLAN_HAZARDS_H
#define LJ_PLAN_HAZARDS_H

#include "nodes/plannodes.h"

/* What it does. */
#define LJ_HAZARD_FAILS 0x0001	   /* it may raise an error */
#define LJ_HAZARD_EFFECTS 0x0002   /* it locks, writes, or calls a volatile function */
#define LJ_HAZARD_USER_CODE 0x0004 /* one that may read, write or set anything */
#define LJ_HAZARD_LOCKS 0x0008	   /* rows */
#define LJ_HAZARD_WRITES 0x0010	   /* a table */
#define LJ_HAZARD_REMOTE_WRITES 0x0020 /* a foreign one; known only at run time */
#define LJ_HAZARD_SCANS 0x0040		   /* it may work long for a row, as any plan may */
#define LJ_HAZARD_FETCHES 0x0080	   /* from postgres_fdw, and a fetch may fail */
#define LJ_HAZARD_LATE_REMOTE 0x0100   /* it starts a foreign scan after its first row */

/* What it depends on. */
#define LJ_HAZARD_SETTINGS 0x0200 /* or the role: it calls a stable function */
#define LJ_HAZARD_REREADS 0x0400  /* a foreign table, read anew for each row */
#define LJ_HAZARD_PROBES 0x0800	  /* a named lookup, by get() or its kin */

/* The sequences that it uses.  Each has one of these bits, which others may share. */
#define LJ_HAZARD_SEQUENCES 0x0FFFF000

/* Effects that outlast the row.  Those of random() and clock_timestamp() do not. */
#define LJ_HAZARD_LASTING                                                                \
	(LJ_HAZARD_USER_CODE | LJ_HAZARD_LOCKS | LJ_HAZARD_WRITES | LJ_HAZARD_SEQUENCES)

/* For the searches in one finished plan. */
typedef struct LjHazards
{
	const PlannedStmt *statement;
	List *init_plans; /* of the nodes seen so far */
	List *known;	  /* two for each subplan, or -1 */
	List *lookups;	  /* that the probes seen so far are of */
} LjHazards;

extern int lj_operation_hazards(Node *node);
extern int lj_expr_hazards(LjHazards *context, Node *expr);
extern int lj_node_hazards(LjHazards *context, Plan *plan, bool from_second_row);
extern int lj_plan_hazards(LjHazards *context, Plan *plan, bool from_second_row);
extern int lj_statement_hazards(LjHazards *context);
extern bool lj_may_run_init_plans(LjHazards *context, List *params);

#endif

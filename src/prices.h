/*
 * prices.h
 *		The prices by which asking by key is weighed against loading.
 *
 * The unit is the loading of one remote row.  The planner, the join node, batched
 * subqueries and named lookups all go by these; lookup/auto.c and lookup/credit.c decide.
 */
#ifndef LJ_PRICES_H
#define LJ_PRICES_H

#define LJ_REQUEST_PRICE 100

/* To have a remote server find a key; to send one in a list; to leave out its rows. */
#define LJ_KEY_PRICE 5
#define LJ_LISTED_KEY_PRICE 2
#define LJ_EXCLUSION_PRICE 2

/* To find a key in a local table, where other leaves of the source are remote. */
#define LJ_LOCAL_KEY_PRICE 3

/* So many local rows are read in the time of one remote row. */
#define LJ_LOCAL_ROWS_PER_REMOTE 10

/* A row of a followed table: that a request scans, and that is compared with its copy. */
#define LJ_SCANNED_ROW_PRICE 0.15
#define LJ_COMPARED_ROW_PRICE 0.05

/* A source is small if loading it costs no more than 20 requests. */
#define LJ_SMALL_SOURCE_ROWS (20 * LJ_REQUEST_PRICE)

/* What a table is taken to hold, if it can be neither asked nor looked up. */
#define LJ_UNKNOWN_ROWS 250000

/* In the planner's units: a request, as postgres_fdw prices it, and a loaded row. */
#define LJ_REQUEST_PLAN_COST 100
#define LJ_LOADED_ROW_PLAN_COST 0.05

#endif

/*
 * snapshot.h
 *		A named lookup as one scan or join sees it: as it was when the statement began.
 */
#ifndef LJ_SCAN_SNAPSHOT_H
#define LJ_SCAN_SNAPSHOT_H

#include "nodes/execnodes.h"
#include "utils/resowner.h"

#include "named/rows/cache_cursor.h"
#include "named/rows/holding.h"
#include "named/rows/key_list.h"

/* Where the rows of a key come from after the matches. */
typedef enum LjRest
{
	LJ_REST_NONE,
	LJ_REST_CURSOR,
	LJ_REST_STORE,
	LJ_REST_SORTED /* the store, in the order of a simple lookup's order_by */
} LjRest;

/* Gives the point at which a join will look at the rows of a key, or NULL. */
typedef const LjPoint *(*LjFindPoint)(void *arg);

/* Lists the present key and all that will follow, or returns false if it cannot. */
typedef bool (*LjListKeys)(void *arg, LjKeyList *keys);

typedef struct LjSnapshot
{
	LjAccess access;
	LjHolding own;	/* for what it cannot share */
	uint64 writes;	/* of the lookup, when the statement began */
	uint64 checked; /* the catalog epoch in which the lookup was last found unchanged */
	bool open;
	MemoryContextCallback release;

	LjStore *store; /* once set, it answers everything */
	LjStorePin pin;

	/* Against writes to a foreign source: see snapshot_guard.c. */
	EState *estate;
	ResourceOwner owner;
	LjListKeys list_keys; /* or NULL */
	void *list_keys_arg;
	bool guarded;
	bool spoiled;	  /* has one come that it could not prepare for? */
	LjStore *partial; /* with the rows of the listed keys alone */

	LjFindPoint find_point; /* if set, only a duplicate at that point is an error */
	void *find_point_arg;
	bool probes_at_point; /* may that be computed for every key, and searched for? */

	/* The rows that are being returned. */
	bool listing;
	LjMatches matches;
	int64 position;
	LjRef ref;
	LjRest rest;
	LjCacheCursor cursor;
	const LjProbe *probe;
	const LjLayout *layout;
	const LjRow *single; /* the one match, already copied */
	LjRowBuffer copy;
	LjRowBuffer locked;
	uint64 row_id; /* of the latest, for UPDATE and DELETE */
} LjSnapshot;

extern LjSnapshot *lj_snapshot_open(Oid relid, EState *estate, bool to_modify);
extern void lj_snapshot_drop_preserved(LjSnapshot *snap);
extern void lj_snapshot_drop_partial(LjSnapshot *snap);
extern void lj_snapshot_close(LjSnapshot *snap);
extern void lj_snapshot_attach(LjSnapshot *snap, LjStore *store);
extern void lj_snapshot_load(LjSnapshot *snap);
extern LjMode lj_snapshot_mode(LjSnapshot *snap);
extern LjQuestion lj_snapshot_question(const LjSnapshot *snap);
extern void lj_snapshot_clear(LjSnapshot *snap);
extern void lj_snapshot_list(LjSnapshot *snap);
extern void lj_snapshot_find(LjSnapshot *snap, const LjProbe *probe);
extern void lj_snapshot_find_nothing(LjSnapshot *snap);
extern const LjRow *lj_snapshot_next(LjSnapshot *snap);
extern const LjRow *lj_snapshot_lock(LjSnapshot *snap, const LjRow *row,
									 const LjLayout **layout);
extern LjTable *lj_snapshot_plain_table(LjSnapshot *snap);
extern void lj_snapshot_check(LjSnapshot *snap);
extern void lj_snapshot_count_probes(LjSnapshot *snap, const LjRef *groups, int count);
extern LjUsage lj_snapshot_usage(const LjSnapshot *snap);

/* snapshot_sample.c */
extern bool lj_snapshot_can_sample(LjSnapshot *snap);
extern bool lj_snapshot_sample(LjSnapshot *snap, int rows, LjKeyList *keys);

/* snapshot_guard.c */
extern void lj_snapshot_guard(LjSnapshot *snap);

#endif

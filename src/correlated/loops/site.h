/*
 * site.h
 *		What is kept of a remote query that a function or a loop runs again and again.
 *
 * A "site" is one form of query, as one user sends it.  It outlasts the statements that
 * run it, none of which holds a pointer to it, or into its cache, from one call to the
 * next.
 */
#ifndef LJ_LOOPS_SITE_H
#define LJ_LOOPS_SITE_H

#include "lib/ilist.h"

#include "correlated/loops/guess.h"
#include "lookup/credit.h"
#include "lookup/lookup.h"

/* One run of a scan. */
typedef struct LjCall
{
	ForeignScan *scan; /* its target list is the columns that it retrieves */
	LjQueryForm form;
	List *relids;
	Oid user;
	Snapshot snapshot;
	Datum values[LJ_MAX_INPUTS];
	bool nulls[LJ_MAX_INPUTS];
	uint64 most_rows; /* that will be read; 0 for all */

	/* See order.c. */
	bool ignores_order;
	List *sorted_by;

	/* Returns the scan's own state, which it starts if need be. */
	ForeignScanState *(*start_scan)(void *arg);
	void *arg;
} LjCall;

typedef struct LjMoment
{
	instr_time time;
	TimestampTz statement; /* the start of the client's */
} LjMoment;

/* The rows of a site, and what is true only of those. */
typedef struct LjKept
{
	uint64 stamp; /* of the remote session; 0 if there are no rows */
	int level; /* of the subtransaction whose rollback voids them; 0 before a request */
	LjMoment since;
	LjMemory memory;
	LjLookup lookup;
	LjStats stats;
	double spent;	   /* on requests for one key */
	double load_price; /* at least, after a load that has failed */

	/*
	 * After a load, and until an eviction, any key that is missing has this one's rows.
	 */
	Datum absent_key;
	Bitmapset *loaded; /* the parts of a key that may differ from that one's */
	uint64 evictions;
} LjKept;

typedef struct LjSite
{
	dlist_node link;
	MemoryContext context;

	/* By these it is found. */
	char *sql;
	ForeignScan *scan;
	List *relids;
	Oid user;

	int ninputs;
	Oid types[LJ_MAX_INPUTS];
	LjGuess *guess;
	uint64 calls;
	uint64 calls_in_transaction;
	uint64 calls_before; /* in the previous one, or 0 */

	/* These are set when it has been called often enough. */
	bool is_active;
	LjKeyedQuery keyed;
	List *key_states;
	bool key_can_fail;
	ExprContext *econtext;
	LjBatchQuery query;
	LjCredit credit;
	Datum first_key;
	Bitmapset *varying; /* the parts in which other keys have differed from that */
	bool has_parts;		/* has a remote table of its query partitions or children? */
	bool has_limit;
	bool computes_with_keys;
	int doubts; /* keys that batches have fetched in vain, less those that were of use */
	bool has_served;

	/* See check.c. */
	LjMoment checked;
	int check_level; /* of the subtransaction whose rollback undoes that; 0 if it has */
	bool is_outdated;

	LjKept kept;
} LjSite;

/* A site has half of its share of memory for rows, and a quarter each for these. */
#define LJ_SHARE_FOR_KEYS 4
#define LJ_SHARE_FOR_FETCH 4

/* Is a call being answered?  Then no site may be made, dropped or called. */
extern bool lj_site_is_busy;

/* site.c */
extern LjSite *lj_find_site(const LjCall *call);
extern bool lj_has_one_meaning(Oid type);
extern bool lj_activate_site(LjSite *site);
extern Size lj_site_share(void);
extern void lj_renew_rows(LjSite *site, uint64 stamp);
extern Datum lj_make_site_key(void *arg, Datum *values, bool *nulls);
extern List *lj_add_site_sights(void *arg, List *sights);
extern void lj_end_sites_level(int level, bool commit);
extern void lj_end_sites_transaction(bool commit, bool goes_on);

/* requests.c */
extern bool lj_site_connect(LjSite *site, const LjCall *call);
extern void lj_fetch_alone(LjSite *site, const LjCall *call, Datum key);
extern int lj_run_site_batch(LjSite *site, LjBatchQuery *query, const Datum *keys,
							 int nkeys, uint64 most_rows, LjPlacedConsumer consume,
							 void *arg);
extern void lj_fetch_wanted(LjSite *site);
extern bool lj_fetch_guessed(LjSite *site, const LjCall *call, Datum key);

/* check.c */
extern LjMoment lj_this_moment(void);
extern bool lj_rows_have_expired(const LjSite *site);
extern bool lj_check_is_due(const LjSite *site);
extern bool lj_check_site(LjSite *site);

/* order.c */
extern bool lj_aggregates_in_order(Node *node, void *unused);
extern bool lj_ignores_order(const Plan *parent, const ForeignScan *scan);
extern List *lj_fields_sorted_by(const Plan *parent, const ForeignScan *scan);
extern bool lj_has_ties(LjTable *table, LjRef group, uint64 most_rows);
extern bool lj_sort_settles(LjTable *table, LjRef group, const List *fields);

/* load.c */
extern void lj_note_site_key(LjSite *site, Datum key);
extern bool lj_load_if_cheaper(LjSite *site, const LjCall *call, Datum key,
							   const LjRemoteTable *table);
extern LjRef lj_find_kept(LjSite *site, Datum key, bool is_use);

/* answer.c */
extern bool lj_answer_call(const LjCall *call, MemoryContext context, LjRows *rows);

#endif

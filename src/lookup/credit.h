/*
 * credit.h
 *		Keeps batches from costing much more than a request for each key would.
 */
#ifndef LJ_LOOKUP_CREDIT_H
#define LJ_LOOKUP_CREDIT_H

/* Amounts are in the unit of prices.h. */
typedef struct LjCredit
{
	double balance;
	double rows_per_key;  /* that a batch should expect */
	double alone_seconds; /* the least that a key's own request has taken; 0 if unknown */
	double spare_seconds; /* that batches may yet overrun for free */
	double most_seconds;  /* the remote statement_timeout, or 0 */
	int most_keys;
	uint64 served; /* calls, from the cache, since the last batch */
	uint64 pause;  /* misses to let pass after a batch that served nothing else */
	uint64 paused; /* of those, the ones still to come */

	/* For a cache that is emptied now and then: the calls since, and in the span before.
	 */
	uint64 calls;
	uint64 last_span;
} LjCredit;

/* What became of a batch. */
typedef struct LjOutcome
{
	int keys;
	int answered;
	uint64 rows;
	double seconds;
} LjOutcome;

extern void lj_credit_init(LjCredit *credit, int peers);
extern void lj_credit_note_call(LjCredit *credit, bool cached, uint64 rows);
extern void lj_credit_note_calls(LjCredit *credit, bool cached, uint64 calls);
extern void lj_credit_note_waste(LjCredit *credit, int requests, uint64 rows);
extern void lj_credit_note_request(LjCredit *credit, double seconds);
extern void lj_credit_note_batch(LjCredit *credit, LjOutcome outcome);
extern void lj_credit_note_void(LjCredit *credit);
extern void lj_credit_pause(LjCredit *credit);
extern int lj_credit_keys(LjCredit *credit);
extern int lj_credit_covers(const LjCredit *credit, double price);
extern uint64 lj_credit_rows(const LjCredit *credit, int keys);
extern int lj_credit_patience(const LjCredit *credit, int keys);

#endif

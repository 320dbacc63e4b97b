/*
 * ledger.h
 *		Keeps batches from costing much more than a request for each key would.
 */
#ifndef LJ_LEDGER_H
#define LJ_LEDGER_H

/* Amounts are in fetched rows. */
typedef struct LjLedger
{
	double credit;
	double rows_per_key;  /* that a batch should expect */
	double alone_seconds; /* the least that a key's own request has taken; 0 if unknown */
	double spare_seconds; /* that batches may yet overrun for free */
	double most_seconds;  /* the remote statement_timeout, or 0 */
	int most_keys;
	uint64 served; /* calls, from the cache, since the last batch */
	uint64 pause;  /* misses to let pass after a batch that served nothing else */
	uint64 paused; /* of those, the ones still to come */
} LjLedger;

/* What became of a batch. */
typedef struct LjOutcome
{
	int keys;
	int answered;
	uint64 rows;
	double seconds;
} LjOutcome;

extern void lj_ledger_init(LjLedger *ledger, int peers);
extern void lj_ledger_note_call(LjLedger *ledger, bool cached, uint64 rows);
extern void lj_ledger_note_request(LjLedger *ledger, double seconds);
extern void lj_ledger_note_batch(LjLedger *ledger, LjOutcome outcome);
extern void lj_ledger_pause(LjLedger *ledger);
extern int lj_ledger_keys(LjLedger *ledger);
extern uint64 lj_ledger_rows(const LjLedger *ledger, int keys);

#endif

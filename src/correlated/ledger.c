/*
 * ledger.c
 *		Keeps batches from costing much more than a request for each key would.
 *
 * A batch can be waste: its keys may never be reached, or have far more rows than the
 * subquery reads.  So it is paid from a credit, and cut off where that ends.  A call that
 * the cache answers earns what its own request would have cost, and every call a quarter
 * of that on top.  Whatever happens, the total stays within that quarter, and the credit
 * that there was at the start.
 */
#include "postgres.h"

#include "correlated/ledger.h"
#include "settings.h"

#define REQUEST_COST 100
#define BATCH_COST 200 /* with its savepoint */
#define KEY_COST 2
#define STATEMENT_CREDIT 1500
#define ALLOWANCE 0.25

#define FIRST_KEYS 32
#define GROWTH 4

/* Time tells of a bad remote plan, but only if it is more than a hiccup. */
#define SPARE_SECONDS 0.5

void
lj_ledger_init(LjLedger *ledger, int peers)
{
	*ledger = (LjLedger){.credit = (double) STATEMENT_CREDIT / peers,
						 .spare_seconds = SPARE_SECONDS,
						 .most_keys = FIRST_KEYS,
						 .served = 2};
}

/* A run of the subquery has ended, having read so many rows. */
void
lj_ledger_note_call(LjLedger *ledger, bool cached, uint64 rows)
{
	ledger->credit += (REQUEST_COST + (double) rows) * (ALLOWANCE + cached);
	ledger->served += cached;
	if (!cached && (double) rows > ledger->rows_per_key)
		ledger->rows_per_key = (ledger->rows_per_key + (double) rows) / 2;
}

/* A request for one key has taken so long to its first row. */
void
lj_ledger_note_request(LjLedger *ledger, double seconds)
{
	if (ledger->alone_seconds == 0 || seconds < ledger->alone_seconds)
		ledger->alone_seconds = seconds;
}

void
lj_ledger_note_batch(LjLedger *ledger, LjOutcome outcome)
{
	double cost = BATCH_COST + KEY_COST * (double) outcome.keys + (double) outcome.rows;
	double seconds_per_row = ledger->alone_seconds / REQUEST_COST;

	ledger->credit -= cost;
	ledger->spare_seconds -= Max(outcome.seconds - cost * seconds_per_row, 0);
	if (ledger->spare_seconds < 0 && seconds_per_row > 0)
		ledger->credit += ledger->spare_seconds / seconds_per_row;
	ledger->spare_seconds = Max(ledger->spare_seconds, 0);

	ledger->rows_per_key = (double) outcome.rows / Max(outcome.answered, 0.5);
	ledger->most_keys =
		Min(Max(GROWTH * outcome.answered, Max(ledger->most_keys, FIRST_KEYS)),
			LJ_MAX_BATCH_SIZE);
	if (ledger->most_seconds > 0 && GROWTH * outcome.seconds > ledger->most_seconds / 2)
		ledger->most_keys =
			(int) (outcome.keys * ledger->most_seconds / GROWTH / outcome.seconds) + 1;
	ledger->served = 0;
}

/* Looking ahead has been in vain. */
void
lj_ledger_pause(LjLedger *ledger)
{
	ledger->paused = ledger->pause;
	ledger->pause = 2 * ledger->pause + 1;
}

/* At a miss: how many keys a batch may have.  Below 2, there is to be none. */
int
lj_ledger_keys(LjLedger *ledger)
{
	double keys =
		(ledger->credit - BATCH_COST) / (KEY_COST + 2 * ledger->rows_per_key + 1);

	if (ledger->served < 2)
		lj_ledger_pause(ledger);
	else if (ledger->served > 2)
		ledger->pause = 0;
	ledger->served = 2;
	if (ledger->paused > 0)
	{
		ledger->paused--;
		return 0;
	}
	return ledger->alone_seconds == 0 ? 0 : (int) Max(Min(keys, ledger->most_keys), 0);
}

/* How many rows a batch of so many keys may fetch. */
uint64
lj_ledger_rows(const LjLedger *ledger, int keys)
{
	return (uint64) (ledger->credit - BATCH_COST - KEY_COST * (double) keys);
}

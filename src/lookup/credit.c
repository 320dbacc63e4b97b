/*
 * credit.c
 *		Keeps batches from costing much more than a request for each key would.
 *
 * A batch can be waste: its keys may never be reached, or have far more rows than the
 * subquery reads.  So it is paid from a credit, and cut off where that ends.  A call that
 * the cache answers earns what its own request would have cost, and every call a quarter
 * of that on top.  Whatever happens, the total stays within that quarter, and the credit
 * that there was at the start.
 */
#include "postgres.h"

#include "lookup/credit.h"
#include "prices.h"
#include "settings.h"

#define BATCH_PRICE (2 * LJ_REQUEST_PRICE) /* with its savepoint */
#define STATEMENT_CREDIT 1500
#define ALLOWANCE 0.25

#define FIRST_KEYS 32
#define GROWTH 4

/* Time tells of a bad remote plan, but only if it is more than a hiccup. */
#define SPARE_SECONDS 0.5

/* A batch of guesses is given up after this, and twice the time of its keys' requests. */
#define LEAST_PATIENCE_SECONDS 0.25

void
lj_credit_init(LjCredit *credit, int peers)
{
	*credit = (LjCredit){.balance = (double) STATEMENT_CREDIT / peers,
						 .spare_seconds = SPARE_SECONDS,
						 .most_keys = FIRST_KEYS,
						 .served = 2};
}

/* A run of the subquery has ended, having read so many rows. */
void
lj_credit_note_call(LjCredit *credit, bool cached, uint64 rows)
{
	credit->balance += (LJ_REQUEST_PRICE + (double) rows) * (ALLOWANCE + cached);
	credit->served += cached;
	credit->calls++;
	if (!cached && (double) rows > credit->rows_per_key)
		credit->rows_per_key = (credit->rows_per_key + (double) rows) / 2;
}

/* The same for some whose rows have not been counted. */
void
lj_credit_note_calls(LjCredit *credit, bool cached, uint64 calls)
{
	credit->balance += LJ_REQUEST_PRICE * (ALLOWANCE + cached) * (double) calls;
	credit->served += cached ? calls : 0;
	credit->calls += calls;
}

/* For requests other than batches, which have answered no call. */
void
lj_credit_note_waste(LjCredit *credit, int requests, uint64 rows)
{
	credit->balance -= LJ_REQUEST_PRICE * requests + (double) rows;
}

/* A request for one key has taken so long to its first row. */
void
lj_credit_note_request(LjCredit *credit, double seconds)
{
	if (credit->alone_seconds == 0 || seconds < credit->alone_seconds)
		credit->alone_seconds = seconds;
}

void
lj_credit_note_batch(LjCredit *credit, LjOutcome outcome)
{
	double cost =
		BATCH_PRICE + LJ_LISTED_KEY_PRICE * (double) outcome.keys + (double) outcome.rows;
	double seconds_per_row = credit->alone_seconds / LJ_REQUEST_PRICE;

	credit->balance -= cost;
	credit->spare_seconds -= Max(outcome.seconds - cost * seconds_per_row, 0);
	if (credit->spare_seconds < 0 && seconds_per_row > 0)
		credit->balance += credit->spare_seconds / seconds_per_row;
	credit->spare_seconds = Max(credit->spare_seconds, 0);

	credit->rows_per_key = (double) outcome.rows / Max(outcome.answered, 0.5);
	credit->most_keys =
		Min(Max(GROWTH * outcome.answered, Max(credit->most_keys, FIRST_KEYS)),
			LJ_MAX_BATCH_SIZE);
	if (credit->most_seconds > 0 && GROWTH * outcome.seconds > credit->most_seconds / 2)
		credit->most_keys =
			(int) (outcome.keys * credit->most_seconds / GROWTH / outcome.seconds) + 1;
	credit->served = 0;
}

/* The cache has been emptied, as when a loop writes or commits. */
void
lj_credit_note_void(LjCredit *credit)
{
	credit->last_span = Max(credit->calls, 1);
	credit->calls = 0;
}

/* Such a loop is expected to keep to its pace. */
static int
count_useful_keys(const LjCredit *credit)
{
	uint64 keys = credit->calls < credit->last_span ? credit->last_span - credit->calls
													: GROWTH * credit->calls;

	return credit->last_span == 0 ? credit->most_keys
								  : (int) Min(keys, credit->most_keys);
}

/* Looking ahead has been in vain. */
void
lj_credit_pause(LjCredit *credit)
{
	credit->paused = credit->pause;
	credit->pause = 2 * credit->pause + 1;
}

/* How many keys at a price the credit covers in one batch. */
int
lj_credit_covers(const LjCredit *credit, double price)
{
	return (int) Max(Min((credit->balance - BATCH_PRICE) / price, LJ_MAX_BATCH_SIZE), 0);
}

/* At a miss: how many keys a batch may have.  Below 2, there is to be none. */
int
lj_credit_keys(LjCredit *credit)
{
	int keys =
		lj_credit_covers(credit, LJ_LISTED_KEY_PRICE + 2 * credit->rows_per_key + 1);

	if (credit->served < 2)
		lj_credit_pause(credit);
	else if (credit->served > 2)
		credit->pause = 0;
	credit->served = 2;
	if (credit->paused > 0)
	{
		credit->paused--;
		return 0;
	}
	return credit->alone_seconds == 0 ? 0 : Min(keys, count_useful_keys(credit));
}

/* How many rows a batch of so many keys may fetch. */
uint64
lj_credit_rows(const LjCredit *credit, int keys)
{
	Assert(credit->balance >= BATCH_PRICE + LJ_LISTED_KEY_PRICE * (double) keys);
	return (uint64) (credit->balance - BATCH_PRICE - LJ_LISTED_KEY_PRICE * (double) keys);
}

/* The milliseconds that a batch of so many guessed keys may take. */
int
lj_credit_patience(const LjCredit *credit, int keys)
{
	double seconds = LEAST_PATIENCE_SECONDS + 2 * keys * credit->alone_seconds;

	if (credit->most_seconds > 0)
		seconds = Min(seconds, credit->most_seconds);
	return (int) Min(1000 * seconds + 0.5, PG_INT32_MAX);
}

/*
 * auto.c
 *		Decides when the auto mode turns from cached to once.
 *
 * It goes by counts, so that the same query does the same on a busy server.  The unit of
 * cost is the loading of one row.  There are two reasons to load:
 *
 * - Gain: the requests that are expected would cost more than the whole source.
 * - Waste: more has been paid than the source is known to have rows.  If it has no more
 *   than twice that, it is loaded, so that we never pay much over twice what one scan
 *   would have.  Near the end it is cheaper to go on.
 *
 * Either gives a number of rows that we can afford.  A foreign table's statistics are
 * often missing or stale, so whether it has more is settled by asking it.
 */
#include "postgres.h"

#include <math.h>

#include "lookup/lookup.h"

typedef struct Prices
{
	double request;
	double key;
	double spilled_row; /* to write it to a file and read it back */
	double paged_probe;
	double least_gain; /* that is worth a change of mode */
} Prices;

static const Prices local_prices = {600, 12, 1, 25, 100000};
static const Prices foreign_prices = {100, 5, 0.2, 4, 10000};

/* How many requests may be wasted before the first look at the source's size. */
#define FREE_REQUESTS 4

/* A look at the size and a load are two requests, so they must save more than two. */
#define LEAST_SAVED_REQUESTS 3

/* We decide anew whenever the requests have grown by this part. */
#define DECISION_STEP 4

/* How many times the cost so far we are willing to bet on a forecast. */
#define HORIZON 8

/* A remote server scans this many rows in the time that we load one. */
#define SCANS_PER_LOAD 8

/* No B-tree holds a key of this many bytes, and sending it costs as much as its row. */
#define LONG_KEY_BYTES 8192

/* Reading this many rows costs about as much as a few dozen requests. */
#define SMALL_SOURCE_ROWS 2000

/* What a table is taken to hold, if it can be neither asked nor looked up. */
#define UNKNOWN_ROWS 250000

/*
 * The time of the unit; a request is slow if it takes this long beyond ten times its own.
 */
#define FOREIGN_ROW_SECONDS 0.7e-6
#define SLOW_SECONDS 0.01

/* The state of affairs before a fetch. */
typedef struct Position
{
	const LjCache *cache;
	const LjSource *source;
	const LjBill *bill;
	LjOutlook outlook;
	bool alone; /* is the next request for a key with too many rows? */
	const Prices *prices;
	double paid;		  /* for rows and requests */
	double request_price; /* of one for keys, with all its leaves */
	double keys_per_request;
} Position;

static void
add_traffic(LjBill *bill, LjSource *source)
{
	bill->traffic.requests += source->traffic.requests;
	bill->traffic.rows += source->traffic.rows;
	bill->traffic.scanned += source->traffic.scanned;
	source->traffic = (LjTraffic){0};
}

/* The seconds are negative if they are not known. */
void
lj_bill_fetch(LjLookup *lookup, LjSource *source, int keys, int requests, double seconds)
{
	LjBill *bill = &lookup->bill;
	double cost = source->traffic.rows + keys * foreign_prices.key +
				  source->traffic.requests * foreign_prices.request;
	double delay = (seconds - 10 * cost * FOREIGN_ROW_SECONDS) / Max(requests, 1);

	add_traffic(bill, source);
	if (seconds >= 0)
		bill->least_delay =
			bill->timed_fetches++ == 0 ? delay : Min(bill->least_delay, delay);
	bill->keys += keys;
	bill->key_requests += requests;
	bill->least_rows = Max(bill->least_rows, (double) lookup->cache->rows->nrows);
}

/* What has been paid beyond a single scan of the rows that a foreign source has shown. */
double
lj_bill_waste(const LjBill *bill)
{
	return bill->traffic.rows - bill->least_rows +
		   Max(bill->traffic.requests - 1, 0) * foreign_prices.request;
}

/* Starts a new bill, and carries the old one's waste over. */
void
lj_bill_reset(LjBill *bill)
{
	*bill = (LjBill){.debt = Max(bill->debt + lj_bill_waste(bill), 0)};
}

/* How many requests one for keys comes to. */
static int
count_foreign_leaves(const LjSource *source)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, source->leaves)
	{
		const LjLeaf *leaf = lfirst(cell);

		count += leaf->targets != NIL && !leaf->pruned;
	}
	return Max(count, 1);
}

static double
requests_for(const Position *position, double keys)
{
	return ceil(keys / position->keys_per_request);
}

/*
 * What a request costs because its source is searched without an index.  Of a remote view
 * or of another wrapper's table no count tells that, and the clock has to confirm it.
 */
static double
search_price(const Position *position)
{
	const LjBill *bill = position->bill;

	if (position->source->foreign && !position->outlook.has_loop_rival &&
		bill->least_delay > SLOW_SECONDS &&
		lj_source_reach(position->source) != LJ_REACH_INDEX)
		return bill->least_delay / FOREIGN_ROW_SECONDS;
	return bill->traffic.scanned / bill->key_requests;
}

/* A request that overlaps other work cannot be timed.  Must the next be? */
bool
lj_auto_needs_clock(const LjLookup *lookup, const LjSource *source)
{
	return lookup->is_auto && lj_source_reach(source) != LJ_REACH_INDEX &&
		   (lookup->bill.timed_fetches == 0 || lookup->bill.least_delay > SLOW_SECONDS);
}

/* How many rows could be loaded at this cost, spilling if need be? */
static double
rows_for(const Position *position, double cost)
{
	const LjTable *table = position->cache->rows;
	double width = table->nrows > 0 ? (double) table->bytes / (double) table->nrows
									: table->layout->fixed_size;
	double fitting =
		(double) position->cache->memory->limit / (width + LJ_INDEX_BYTES_PER_ROW);
	double paging = position->outlook.paged_rows * position->prices->paged_probe;

	return Max(Min(cost, fitting), (cost - paging) / (1 + position->prices->spilled_row));
}

static double
rows_for_gain(const Position *position)
{
	const LjBill *bill = position->bill;
	bool sure = position->outlook.keys >= 0 && !position->outlook.may_stop;
	double key_price = sure || !position->source->foreign ? position->prices->key : 0;
	double search = search_price(position);
	double spent = position->paid + bill->keys * key_price + bill->key_requests * search;
	double requests = bill->key_requests;
	double cost = spent;

	/* If the caller may stop at any moment, expect no more than there has been. */
	if (position->outlook.keys >= 0)
	{
		double keys = position->outlook.keys;

		requests = Min(requests_for(position, keys), requests * (sure ? HORIZON : 1));
		cost = Min(keys * (key_price + bill->traffic.rows / Max(bill->keys, 1)) +
					   requests * (position->request_price + search),
				   spent * (sure ? HORIZON : 1));
	}
	if (requests + bill->key_requests >= SCANS_PER_LOAD &&
		lj_source_reach(position->source) == LJ_REACH_SCAN)
		return INFINITY;
	if (requests < LEAST_SAVED_REQUESTS || cost < position->prices->least_gain)
		return 0;
	return rows_for(position, cost);
}

static double
rows_for_waste(const Position *position)
{
	const LjBill *bill = position->bill;
	double keys = (double) position->cache->wanted->nrows;
	double due = position->paid + position->request_price;

	if (position->outlook.near_end && !position->alone)
		return 0;

	/* New rows add as much to the source's known size as they cost. */
	if (position->alone)
		due += bill->least_rows;
	else if (position->cache->lost_rows)
		due += Min(keys * bill->traffic.rows / Max(bill->keys, 1), bill->least_rows);
	if (due + bill->debt <= bill->least_rows + position->request_price +
								FREE_REQUESTS * position->prices->request)
		return 0;
	return Max(2 * due, 2 * bill->least_rows);
}

static bool
can_be_sized(const LjSource *source)
{
	ListCell *cell;

	foreach(cell, source->leaves)
		if (!((LjLeaf *) lfirst(cell))->wrapper->takes_offset)
			return false;
	return true;
}

/* Can a source be shown, cheaply and without a needless shard, to have no more rows? */
bool
lj_auto_is_within(LjSource *source, Snapshot snapshot, double rows)
{
	return can_be_sized(source) && !lj_source_spares_a_shard(source) &&
		   !lj_source_has_more_rows(source, snapshot, rows);
}

/* For a caller that knows how many keys it has yet to ask a foreign source for. */
bool
lj_auto_loads_rest(LjSource *source, Snapshot snapshot, double keys,
				   double keys_per_request)
{
	double requests = ceil(keys / keys_per_request);

	if (requests < LEAST_SAVED_REQUESTS || lj_source_spares_a_shard(source))
		return false;
	return (requests >= SCANS_PER_LOAD && lj_source_reach(source) == LJ_REACH_SCAN) ||
		   lj_auto_is_within(source, snapshot,
							 keys * foreign_prices.key +
								 requests * foreign_prices.request);
}

static bool
has_at_most(LjBill *bill, LjSource *source, Snapshot snapshot, LjOutlook outlook,
			double rows)
{
	double *least = &bill->least_rows;
	bool expected =
		outlook.size_known && *least < outlook.source_rows && outlook.source_rows <= rows;

	if (isinf(rows))
		return true;
	if (!source->foreign && outlook.source_rows >= 0)
		return Max(outlook.source_rows, *least) <= rows;
	if (!can_be_sized(source))
		return Max(outlook.source_rows, outlook.size_known ? *least : UNKNOWN_ROWS) <=
			   rows;

	/*
	 * Ask again only when the bound has doubled, so all the asking costs twice the last.
	 */
	if (rows < 2 * *least && !expected)
		return false;
	if (!lj_source_has_more_rows(source, snapshot, rows))
		return true;
	*least = rows;
	return false;
}

/* For a caller that had no planner to choose its first mode. */
bool
lj_auto_loads_first(LjOutlook outlook)
{
	return outlook.source_rows >= 0 &&
		   outlook.source_rows <= Max(SMALL_SOURCE_ROWS, outlook.keys);
}

/* Call this before each request: should the whole source be loaded instead? */
bool
lj_auto_should_load(LjLookup *lookup, LjSource *source, Snapshot snapshot,
					LjOutlook outlook, bool alone)
{
	LjBill *bill = &lookup->bill;
	const LjTable *wanted = lookup->cache->wanted;
	Position position = {
		lookup->cache, source, bill,
		outlook,	   alone,  source->foreign ? &foreign_prices : &local_prices};
	double rows;

	lookup->max_requests =
		(int) Min(1 + bill->key_requests / DECISION_STEP, PG_INT32_MAX);
	add_traffic(bill, source);
	if (lj_source_spares_a_shard(source))
		return false;
	if (source->foreign && !outlook.has_loop_rival && wanted->nrows > 1 &&
		wanted->bytes / wanted->nrows > LONG_KEY_BYTES)
		return true;
	if (bill->key_requests == 0)
		return false;

	position.paid =
		bill->traffic.rows + bill->traffic.requests * position.prices->request;
	position.request_price = position.prices->request * count_foreign_leaves(source);
	position.keys_per_request =
		Max(Min(bill->keys_sent / bill->key_requests, lookup->max_keys), 1);
	rows = Max(rows_for_gain(&position), rows_for_waste(&position));

	/* Nor may a load cost more than asking for each key alone would have. */
	if (outlook.has_loop_rival)
		rows =
			Min(rows, bill->traffic.rows + (bill->keys + (double) wanted->nrows) *
											   (source->router ? position.prices->request
															   : position.request_price));
	return rows > 0 && has_at_most(bill, source, snapshot, outlook, rows);
}

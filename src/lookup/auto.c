/*
 * auto.c
 *		Decides when the auto mode turns from cached to once.
 *
 * It goes by counts, so a busy server changes little: only search_price() uses the
 * clock.  The unit of cost is the loading of one row.  There are three reasons to load:
 *
 * - Floor: stock PostgreSQL would read a foreign source once.  No row need travel twice,
 *   so our "excess" over that is keys, requests and the rows that we lose.  We load if
 *   the next batch would take the excess past a fifth of the source.
 * - Gain: the requests that are expected would cost more than the whole source.
 * - Waste: requests have cost more than the rows that the source is known to have.  We
 *   load if that costs at most twice what has been paid, unless the end is near.
 *
 * Each gives a number of rows that we can afford.  A foreign table's statistics are
 * often missing or stale, so whether it has more is settled by asking it.
 */
#include "postgres.h"

#include <math.h>

#include "lookup/lookup.h"
#include "source/shard_route.h"

typedef struct Prices
{
	double request;
	double key;
	double spilled_row; /* to write it to a file and read it back */
	double paged_probe;
	double least_gain; /* that is worth a change of mode */
} Prices;

/* Those of a local source are in local rows. */
static const Prices local_prices = {600, 12, 1, 25, 100000};
static const Prices foreign_prices = {LJ_REQUEST_PRICE, LJ_KEY_PRICE, 0.2, 4, 10000};

/* The excess may be this part of the source, and this much in a whole statement. */
#define EXCESS_SHARE 0.2
#define FREE_EXCESS 1000

/* How many requests may be wasted before the first look at the source's size. */
#define FREE_REQUESTS 4

/* A look at the size and a load are two requests, so they must save more than two. */
#define LEAST_SAVED_REQUESTS 3

/* Rows that were good once are not loaded again before so many requests. */
#define REQUESTS_BEFORE_REFRESH 16

/* Requests may waste this much before we look for the shards that no key needs. */
#define TOLERATED_WASTE 500

/* We decide anew whenever the requests have grown by this part. */
#define DECISION_STEP 4

/* How many times the cost so far we are willing to bet on a forecast. */
#define HORIZON 8

/* A remote server scans this many rows in the time that we load one. */
#define REMOTE_SCANS_PER_LOAD 8

/* No B-tree holds a key of this many bytes, and sending it costs as much as its row. */
#define LONG_KEY_BYTES 8192

/* The time that loading one remote row takes. */
#define FOREIGN_ROW_SECONDS 0.7e-6

/* A request is slow if it takes this much longer than ten times what is expected. */
#define SLOW_SECONDS 0.01

/* A single slow request may have met a busy machine, unless it took this long. */
#define SURELY_SLOW_SECONDS 0.1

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
	double cost = source->traffic.rows + keys * LJ_KEY_PRICE +
				  source->traffic.requests * LJ_REQUEST_PRICE;
	double waited = seconds - source->traffic.catalog_seconds;
	double delay = (waited - 10 * cost * FOREIGN_ROW_SECONDS) / Max(requests, 1);

	add_traffic(bill, source);
	if (seconds >= 0)
		bill->least_delay =
			bill->timed_fetches++ == 0 ? delay : Min(bill->least_delay, delay);
	bill->keys += keys;
	bill->key_requests += requests;
	bill->least_rows = Max(bill->least_rows, (double) lookup->cache->rows->nrows);
}

/* What has been paid beyond a single scan of the rows that a foreign source has shown. */
static double
waste_of(const LjBill *bill)
{
	return bill->traffic.rows - bill->least_rows +
		   Max(bill->traffic.requests - 1, 0) * LJ_REQUEST_PRICE;
}

/* The same, with the keys, and with what earlier bills have left. */
static double
excess_of(const LjBill *bill)
{
	return bill->excess + bill->keys_sent + waste_of(bill);
}

/* Starts a new bill, and carries the old one's waste over. */
void
lj_bill_reset(LjBill *bill)
{
	double earned = EXCESS_SHARE * (LJ_REQUEST_PRICE + bill->counted_rows);

	*bill = (LjBill){.debt = Max(bill->debt + waste_of(bill), 0),
					 .excess = Max(excess_of(bill) - earned, 0)};
}

/* A join inside a lookup side must not spend again what the side's requests have. */
void
lj_bill_inherit(LjBill *inner, const LjBill *outer)
{
	inner->excess += excess_of(outer) + outer->least_rows;
}

/* A request by key may query each of these. */
static int
count_foreign_leaves(const LjSource *source)
{
	int count = 0;

	foreach_ptr(const LjLeaf, leaf, source->leaves)
		count += leaf->targets != NIL && !leaf->pruned;
	return Max(count, 1);
}

/* What a key costs, with all the leaves that get it. */
static double
price_of_key(const LjSource *source)
{
	double price = 0;
	int leaves = 0;

	foreach_ptr(const LjLeaf, leaf, source->leaves)
	{
		if (leaf->pruned)
			continue;
		price += leaf->targets != NIL ? 1 + leaf->local_searches * LJ_LOCAL_KEY_PRICE
									  : LJ_LOCAL_KEY_PRICE;
		leaves++;
	}
	if (source->router == NULL || leaves == 0)
		return price;
	return price * Min(lj_router_spread(source->router), leaves) / leaves;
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

	if (position->source->foreign && !position->outlook.stock_may_loop &&
		bill->least_delay >
			(bill->timed_fetches > 1 ? SLOW_SECONDS : SURELY_SLOW_SECONDS) &&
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
	if (requests + bill->key_requests >= REMOTE_SCANS_PER_LOAD &&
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
	foreach_ptr(LjLeaf, leaf, source->leaves)
		if (!leaf->wrapper->takes_offset)
			return false;
	return true;
}

/* Can a source be shown, cheaply and without a needless shard, to have no more rows? */
bool
lj_auto_is_within(LjSource *source, Snapshot snapshot, double rows)
{
	return can_be_sized(source) && !lj_has_unasked_shard(source) &&
		   !lj_source_has_more_rows(source, snapshot, rows);
}

/* For a caller that knows how many keys it has yet to ask a foreign source for. */
bool
lj_auto_loads_rest(LjSource *source, Snapshot snapshot, double keys)
{
	double requests = ceil(keys / lj_source_batch_keys(source));
	double cost = requests * LJ_REQUEST_PRICE + (requests - 1) *
													lj_source_scanned_rows(source) /
													LJ_LOCAL_ROWS_PER_REMOTE;
	double rows = (keys * price_of_key(source) + cost - FREE_EXCESS) / EXCESS_SHARE;

	if (requests >= LEAST_SAVED_REQUESTS)
		rows = Max(rows, keys * LJ_KEY_PRICE + cost);
	if (rows <= 0 || lj_has_unasked_shard(source))
		return false;
	return lj_auto_is_within(source, snapshot, rows) ||
		   (requests >= REMOTE_SCANS_PER_LOAD &&
			lj_source_reach(source) == LJ_REACH_SCAN);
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
		return Max(outlook.source_rows, outlook.size_known ? *least : LJ_UNKNOWN_ROWS) <=
			   rows;

	/* Ask again only when the bound has doubled, so all asking costs twice the last. */
	if (rows < 2 * *least && !expected)
		return false;
	if (!lj_source_has_more_rows(source, snapshot, rows))
		return true;
	*least = rows;
	return false;
}

/*
 * What we will have paid beyond one scan, once the batch has been answered.  Unless that
 * is the last, a load may follow, for which the keys or the rows that we hold travel
 * again.
 */
static double
excess_after_batch(const LjLookup *lookup, const LjSource *source)
{
	const LjBill *bill = &lookup->bill;
	double wanted = (double) lookup->cache->wanted->nrows;
	double held = (double) lookup->cache->rows->nrows;
	double keys = (bill->keys_sent + wanted) * price_of_key(source);
	double requests = bill->traffic.requests + ceil(wanted / source->batch_size) - 1;
	double next_scan = Max(lj_source_scanned_rows(source),
						   bill->traffic.scanned / Max(bill->key_requests, 1));
	double scanned = bill->traffic.scanned + (lookup->batch_is_last ? 0 : next_scan);
	double excess = bill->excess + keys + requests * LJ_REQUEST_PRICE +
					scanned / LJ_LOCAL_ROWS_PER_REMOTE +
					Max(bill->traffic.rows - held, 0);
	double expected = lookup->outlook.may_stop ? 0 : lookup->outlook.keys - wanted;

	if (lookup->batch_is_last)
		return excess;
	if (held > 0 && lj_source_can_exclude(source))
		held = Min(held, LJ_EXCLUSION_PRICE * bill->keys_sent);
	return excess + Max(held + wanted, Min(expected, keys / EXCESS_SHARE));
}

/*
 * A load may not cost more than asking for each key alone would have, nor, with our own
 * requests, much more.  The rows that we hold count against it, unless it can leave them
 * out.
 */
static double
within_loop(const LjLookup *lookup, const LjSource *source, double rows)
{
	const LjBill *bill = &lookup->bill;
	double keys = bill->keys + (double) lookup->cache->wanted->nrows;
	double requests = keys * (source->router ? 1 : count_foreign_leaves(source));
	const Prices *prices = source->foreign ? &foreign_prices : &local_prices;
	double again;

	if (!lookup->outlook.stock_may_loop)
		return rows;
	again = lj_source_can_exclude(source) ? 0 : (double) lookup->cache->rows->nrows;
	requests =
		Min(requests, (1 + EXCESS_SHARE) * requests + FREE_EXCESS / prices->request -
						  Min(bill->traffic.requests, requests));
	return Min(rows, Max(bill->traffic.rows - again, 0) + requests * prices->request);
}

/* Marks the shards that the batch is for as asked. */
static void
note_owners(const LjLookup *lookup, LjSource *source)
{
	LjTable *wanted = lookup->cache->wanted;
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];

	for (LjRef ref = LJ_NO_ROW;
		 lj_has_unasked_shard(source) && (ref = lj_table_scan(wanted, ref)) != LJ_NO_ROW;)
	{
		lj_row_deform(wanted->layout, lj_table_resident(wanted, ref),
					  source->key->ncolumns, values, nulls);
		lj_note_owners(source, values, nulls);
	}
}

/* Is the source too small for the batch, and the loss of so many rows, to be worth it? */
static bool
breaks_floor(LjLookup *lookup, LjSource *source, Snapshot snapshot, double lost)
{
	LjBill *bill = &lookup->bill;
	double allowed = (double) FREE_EXCESS / Max(lookup->outlook.peers, 1);
	double rows;

	if (!source->foreign || !lookup->outlook.stock_may_scan)
		return false;
	rows = (excess_after_batch(lookup, source) + lost - allowed) / EXCESS_SHARE;
	bill->counted_rows = Max(bill->counted_rows, bill->least_rows);
	if (rows <= bill->counted_rows)
		return false;
	note_owners(lookup, source);
	if (lj_has_unasked_shard(source))
		return false;

	/* Ask for twice as many each time, so that all the asking costs twice the last. */
	rows = within_loop(lookup, source, Max(rows, 2 * bill->asked_rows));
	if (!can_be_sized(source))
		return has_at_most(bill, source, snapshot, lookup->outlook, rows);
	if (rows <= bill->counted_rows)
		return false;
	if (!lj_source_has_more_rows(source, snapshot, rows))
		return true;
	bill->asked_rows = rows;
	bill->counted_rows = Max(rows, lj_source_least_rows(source));
	return false;
}

/* In a fetch that has filled the cache: must its rows be put aside, and none be lost? */
bool
lj_auto_must_keep(LjLookup *lookup, LjSource *source, Snapshot snapshot)
{
	if (lookup->batch_is_last)
		return true;
	add_traffic(&lookup->bill, source);
	return breaks_floor(lookup, source, snapshot, (double) lookup->cache->rows->nrows);
}

/*
 * auto does not load while a shard has had no key, since a load would contact it.  When
 * requests have wasted enough, as much may be spent on reading all the keys, to rule that
 * shard out.  Returns how many main rows that pays for, or 0.
 */
double
lj_auto_rows_to_drain(LjLookup *lookup, const LjSource *source)
{
	const LjBill *bill = &lookup->bill;
	double waste = waste_of(bill) + bill->keys_sent +
				   bill->traffic.scanned / LJ_LOCAL_ROWS_PER_REMOTE;

	if (!lookup->is_auto || waste < Max(2 * lookup->waste_at_drain, TOLERATED_WASTE) ||
		!lj_has_unasked_shard(source))
		return 0;
	lookup->waste_at_drain = waste;
	return LJ_LOCAL_ROWS_PER_REMOTE * waste;
}

/* For a caller that keeps its own bill: has it paid for a load of so many rows? */
bool
lj_auto_load_pays(double spent, double rows)
{
	return spent >= rows;
}

/* The same, if it has such rows already and asks only because it cannot trust them. */
bool
lj_auto_refresh_pays(double spent, double rows)
{
	return spent > Max(rows, REQUESTS_BEFORE_REFRESH * LJ_REQUEST_PRICE);
}

/* For a caller that had no planner to choose its first mode. */
bool
lj_auto_loads_first(LjOutlook outlook)
{
	return outlook.source_rows >= 0 &&
		   outlook.source_rows <= Max(LJ_SMALL_SOURCE_ROWS, outlook.keys);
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
	lookup->outlook = outlook;
	add_traffic(bill, source);
	if (breaks_floor(lookup, source, snapshot, alone ? bill->least_rows : 0))
		return true;
	if (lj_has_unasked_shard(source))
		return false;
	if (source->foreign && !outlook.stock_may_loop && wanted->nrows > 1 &&
		wanted->bytes / wanted->nrows > LONG_KEY_BYTES)
		return true;
	if (bill->key_requests == 0)
		return false;

	position.paid =
		bill->traffic.rows + bill->traffic.requests * position.prices->request;
	position.request_price = position.prices->request * count_foreign_leaves(source);
	position.keys_per_request =
		Max(Min(bill->keys_sent / bill->key_requests, lookup->max_keys), 1);
	rows = within_loop(lookup, source,
					   Max(rows_for_gain(&position), rows_for_waste(&position)));
	return rows > 0 && has_at_most(bill, source, snapshot, outlook, rows);
}

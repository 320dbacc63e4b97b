/*
 * load.c
 *		Gets a site the answers for a whole table, once that has become cheaper than
 *		asking.
 *
 * The server lists the table's keys, and those are asked for in batches like any others.
 * So it still applies the query's aggregates, order and limit to each.  That takes a
 * query in which every part of the key that varies is tested for equality with a column.
 *
 * Any other key then has no row, and the same answer as a NULL, such as a count of zero.
 * That holds only where keys are equal on the server just if their bytes are, and where
 * it has an encoding for every key, since it would refuse any other.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "correlated/loops/site.h"
#include "lookup/totals.h"
#include "settings.h"

#define QUERY_TEXT "lookupjoin request for the keys of a table"

/* A key is listed and sent back, and its row comes. */
#define ROW_PRICE (2 + LJ_LISTED_KEY_PRICE)
#define LEAST_PRICE (4 * LJ_REQUEST_PRICE)

/* The rows must fit in this part of the cache, with their index and a batch of keys. */
#define CACHE_SHARE 0.6

typedef struct Load
{
	LjSite *site;
	Datum present;	/* key */
	List *columns;	/* for each part that varies: as the query writes it */
	List *types;	/* in which its values are read */
	bool is_exact;	/* are values equal there only if their bytes are? */
	bool has_index; /* on any of those? */

	LjMemory memory;
	LjTable *keys;
} Load;

static Datum
part_of(const LjSite *site, Datum key, int part, bool *isnull)
{
	return lj_batch_key_value(&site->query, key, part, isnull);
}

static bool
differs_in(const LjSite *site, Datum a, Datum b, int part)
{
	Form_pg_attribute type = TupleDescAttr(site->query.params, part);
	bool a_is_null;
	bool b_is_null;

	a = part_of(site, a, part, &a_is_null);
	b = part_of(site, b, part, &b_is_null);
	if (a_is_null || b_is_null)
		return a_is_null != b_is_null;
	return !datum_image_eq(a, b, type->attbyval, type->attlen);
}

/* Call it for each miss. */
void
lj_note_site_key(LjSite *site, Datum key)
{
	MemoryContext old = MemoryContextSwitchTo(site->context);

	if (site->first_key == 0)
		site->first_key = datumCopy(key, false, -1);
	for (int part = 0; part < site->query.params->natts; part++)
		if (differs_in(site, key, site->first_key, part))
			site->varying = bms_add_member(site->varying, part);
	MemoryContextSwitchTo(old);
}

/* As lj_cache_find(). */
LjRef
lj_find_kept(LjSite *site, Datum key, bool is_use)
{
	LjKept *kept = &site->kept;
	LjRef group = lj_cache_find(kept->lookup.cache, &key, (bool[]){false}, is_use);

	if (group == LJ_WANTED)
		return LJ_UNKNOWN;
	if (group != LJ_UNKNOWN || kept->absent_key == 0 ||
		kept->stats.evictions != kept->evictions)
		return group;
	for (int part = 0; part < site->query.params->natts; part++)
		if (!bms_is_member(part, kept->loaded) &&
			differs_in(site, key, kept->absent_key, part))
			return LJ_UNKNOWN;
	return lj_cache_find(kept->lookup.cache, &kept->absent_key, (bool[]){false}, is_use);
}

static bool
is_equal_by_bytes(Oid key, Oid column)
{
	if (lj_is_integer_type(key) || lj_is_string_type(key))
		return lj_is_integer_type(key) ? lj_is_integer_type(column)
									   : lj_is_string_type(column);
	return key == column &&
		   (key == DATEOID || key == TIMESTAMPOID || key == TIMESTAMPTZOID ||
			key == UUIDOID || key == BOOLOID || key == BYTEAOID);
}

/* Returns false if a part that varies is not one of the table's columns. */
static bool
find_columns(Load *load, const LjRemoteTable *table)
{
	const LjSite *site = load->site;

	for (int part = -1; (part = bms_next_member(site->varying, part)) >= 0;)
	{
		char *name = list_nth(site->keyed.columns, part);
		AttrNumber attnum = name != NULL ? lj_column_written_as(table->relid, name) : 0;
		Oid type = TupleDescAttr(site->query.params, part)->atttypid;
		const LjRemoteColumn *column;

		if (attnum == 0 || attnum > table->ncolumns)
			return false;
		column = &table->columns[attnum - 1];
		load->columns = lappend(load->columns, name);
		load->types = lappend_oid(load->types, lj_is_integer_type(type) ? INT8OID : type);
		load->has_index |= column->indexed;
		load->is_exact &=
			!lj_is_string_type(type) || table->server.encoding == GetDatabaseEncoding();
		load->is_exact &=
			column->exact &&
			is_equal_by_bytes(type, getBaseType(get_atttype(table->relid, attnum)));
	}
	return load->columns != NIL;
}

/* Adds the present key, with other values in the parts that vary.  Returns if it fits. */
static bool
add_key(Load *load, const Datum *values, const bool *nulls)
{
	const LjSite *site = load->site;
	TupleDesc desc = site->query.params;
	Datum *parts = palloc(desc->natts * sizeof(Datum));
	bool *null_parts = palloc(desc->natts);
	int column = 0;
	Datum key;

	for (int part = 0; part < desc->natts; part++)
	{
		parts[part] = part_of(site, load->present, part, &null_parts[part]);
		if (!bms_is_member(part, site->varying))
			continue;
		null_parts[part] = values == NULL || nulls[column];
		parts[part] = null_parts[part] ? 0 : values[column];
		if (!null_parts[part] &&
			!lj_can_hold(TupleDescAttr(desc, part)->atttypid,
						 list_nth_oid(load->types, column), &parts[part]))
			return true;
		column++;
	}
	key = lj_batch_key(&site->query, parts, null_parts);
	return lj_table_append(load->keys, &key, (bool[]){false}) != LJ_NO_ROW;
}

/* A value that is still text is of another type than the key's. */
static bool
take_listed_key(void *arg, int place, Datum *values, bool *nulls)
{
	Load *load = arg;
	int count = list_length(load->columns);
	MemoryContext old =
		MemoryContextSwitchTo(load->site->econtext->ecxt_per_tuple_memory);
	bool is_taken = memchr(&nulls[1 + count], false, count) == NULL &&
					add_key(load, values + 1, nulls + 1);

	MemoryContextSwitchTo(old);
	ResetExprContext(load->site->econtext);
	return is_taken;
}

/*
 * As a batch of one key, for the sake of its savepoint.  Returns whether all have come.
 */
static bool
list_keys(Load *load, Snapshot snapshot, uint64 most_keys)
{
	LjSite *site = load->site;
	LjRemoteQuery remote = {lj_sql_for_values(site->keyed.sql, load->columns),
							.params = list_make1(makeNullConst(INT4OID, -1, InvalidOid)),
							.fetch_size = LJ_STOCK_FETCH_SIZE};
	LjBatchQuery query = site->query;
	LjPlanRun *run;
	Datum key;
	bool is_whole;
	LjWait wait;

	foreach_oid(type, load->types)
		remote.columns = lappend(remote.columns, makeNullConst(type, -1, InvalidOid));
	run = lj_plan_run_start(lj_plan_remote_query(query.relid, query.user, remote),
							QUERY_TEXT, snapshot, NULL, false);
	query.state = castNode(ForeignScanState, run->query->planstate);
	query.scan = (ForeignScan *) query.state->ss.ps.plan;
	query.rows_per_key = 0;
	query.shows_ties = false;
	lj_batch_query_init(&query);
	key = lj_batch_key(&query, (Datum[]){0}, (bool[]){true});
	lj_wait_begin(&wait);
	is_whole =
		lj_run_site_batch(site, &query, &key, 1, most_keys, take_listed_key, load) == 1;
	lj_wait_end(&wait);
	lj_plan_run_end(run);
	lj_credit_note_waste(&site->credit, 2, query.rows);
	lj_count(LJ_REQUESTS, 1);
	lj_count(LJ_ROWS_FETCHED, query.rows);
	return is_whole;
}

static void
each_listed_key(void *arg, LjConsumer consume, void *consume_arg)
{
	LjTable *keys = arg;

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(keys, ref)) != LJ_NO_ROW;)
		if (!consume(
				consume_arg,
				(Datum[]){lj_row_value(keys->layout, lj_table_resident(keys, ref), 0)},
				(bool[]){false}))
			return;
}

/* Returns whether the cache knows every key, and has lost none meanwhile. */
static bool
fetch_listed_keys(Load *load)
{
	LjSite *site = load->site;
	LjLookup *lookup = &site->kept.lookup;
	uint64 evictions = site->kept.stats.evictions;

	for (uint64 batches = 0; batches <= load->keys->nrows; batches++)
	{
		int affordable = lj_credit_covers(&site->credit, ROW_PRICE - 1);
		LjCaller caller = {
			site, Min(affordable, lj_batch_size), {each_listed_key, load->keys}};

		lj_cache_end_batch(lookup->cache);
		if (site->kept.stats.evictions != evictions)
			return false;
		if (lj_want_coming(lookup, &caller) == 0)
			return true;
		if (affordable < 1 || lookup->cache->wanted->nrows == 0)
			return false;
		lj_fetch_wanted(site);
		if (site->query.failed)
			return false;
	}
	return false;
}

static bool
run_load(Load *load, Snapshot snapshot, double rows)
{
	LjSite *site = load->site;
	LjKept *kept = &site->kept;
	const LjRow *absent;
	MemoryContext old;

	lj_guess_forget(site->guess);
	lj_memory_init(&load->memory, CurrentMemoryContext,
				   lj_site_share() / LJ_SHARE_FOR_KEYS, false);
	load->keys = lj_table_create(&load->memory, lj_key_create(0), LJ_MAIN,
								 lj_layout_create(1, (Oid[]){BYTEAOID}));
	load->keys->unindexed = true;
	if (!add_key(load, NULL, NULL) ||
		!list_keys(load, snapshot, (uint64) (2 * rows) + LJ_REQUEST_PRICE) ||
		!fetch_listed_keys(load))
		return false;
	ereport(DEBUG2, (errmsg_internal("lookup table was loaded")));
	lj_count(LJ_LOADS, 1);
	if (!load->is_exact)
		return true;
	absent = lj_table_resident(load->keys, lj_table_scan(load->keys, LJ_NO_ROW));
	old = MemoryContextSwitchTo(kept->memory.context);
	kept->loaded = bms_copy(site->varying);
	kept->absent_key = datumCopy(lj_row_value(load->keys->layout, absent, 0), false, -1);
	kept->evictions = kept->stats.evictions;
	MemoryContextSwitchTo(old);
	return true;
}

static bool
would_fit(const LjKept *kept, double rows)
{
	const LjCache *cache = kept->lookup.cache;
	const LjTable *sample = cache->rows->nrows > 0 ? cache->rows : cache->marked;
	double width = (double) sample->bytes / (double) Max(sample->nrows, 1);

	return rows * (width + LJ_INDEX_BYTES_PER_ROW) + (double) cache->marked->bytes <=
		   CACHE_SHARE * (double) kept->memory.limit;
}

/*
 * For a site of one table, at a miss.  Returns whether it has tried.  Without an index
 * the server scans the table for each key, whether that comes alone or in a batch.
 */
bool
lj_load_if_cheaper(LjSite *site, const LjCall *call, Datum key,
				   const LjRemoteTable *table)
{
	LjKept *kept = &site->kept;
	double price = Max(LEAST_PRICE + ROW_PRICE * table->rows, kept->load_price);
	double requests = kept->spent / LJ_REQUEST_PRICE;
	double scan = table->rows / LJ_LOCAL_ROWS_PER_REMOTE;
	Load load = {site, key, .is_exact = true};

	if (lj_mode != LJ_MODE_AUTO || IsolationIsSerializable() || table->rows < 0 ||
		!lj_auto_load_pays(Min(kept->spent, site->credit.balance), price) ||
		!would_fit(kept, table->rows) || !find_columns(&load, table) ||
		(!load.has_index &&
		 !lj_auto_load_pays(kept->spent + requests * scan, price + table->rows * scan)))
		return false;
	kept->load_price = 2 * price;
	kept->spent = 0;
	run_load(&load, call->snapshot, table->rows);
	return true;
}

/*
 * guessed_probes.c
 *		Has get() and its kin, in a function or a loop, ask for the keys that may come
 *		next.
 *
 * The rows go into the lookup's own cache, and last as its declaration says.  A guessed
 * key may never be reached.  So the source must have no effects, and the request is made
 * in a subtransaction.  If that fails, takes too long or raises a notice, the lookup is
 * asked for one key at a time from then on.
 *
 * A lookup hears of the transaction's writes, but not of those that a remote view makes
 * when it is read.  A key that is probed for the first time must show these too.  So the
 * keys that have not been used are dropped before such a read.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "correlated/loops/guessed_probes.h"
#include "correlated/loops/quiet.h"
#include "correlated/loops/remote_session.h"
#include "correlated/loops/savepoints.h"
#include "correlated/loops/site.h"
#include "named/rows/cache_cursor.h"
#include "named/rows/load.h"
#include "named/rows/registry.h"
#include "named/sql/prefetch.h"
#include "pgfdw/connection.h"
#include "safety/expression.h"
#include "source/attempt.h"

/* The part of a lookup's memory limit that the coming keys may take besides. */
#define KEYS_SHARE 8

/* Fewer probes are not worth a look at the source. */
#define LEAST_CALLS 8

typedef enum Verdict
{
	UNJUDGED,
	MAY_GUESS,
	MAY_NOT_GUESS
} Verdict;

/* A lookup that has been probed in this transaction, or in this call of a procedure. */
typedef struct Probed
{
	uint64 serial;
	Oid relid;
	Verdict verdict;
	TupleDesc key;
	List *servers; /* those of postgres_fdw that its source reads */
	List *tables;  /* one of each of those */
	Oid reader;
	LjGuess *guess;
	LjCredit credit;
	uint64 calls;
	uint64 probes;	   /* by the lookup's counters, at the last miss */
	TimestampTz since; /* of its cache then */
	instr_time answered;
	uint64 ahead; /* keys that have been fetched so, and are not yet taken for used */
	bool has_unused;
} Probed;

typedef struct Fetch
{
	Probed *probed;
	LjAccess access;
	const LjProbe *probe;
	LjMatches *matches;
	int most_keys;
	bool is_found;
	bool has_notices;

	LjConsumer consume; /* of the coming keys */
	void *consume_arg;
} Fetch;

static MemoryContext context;
static List *all_probed;

static Probed *
find_probed(const LjNamed *lookup)
{
	const LjKey *key = lookup->shape.key;
	Oid types[LJ_MAX_INPUTS];
	MemoryContext old;
	Probed *probed;

	foreach_ptr(Probed, known, all_probed)
		if (known->serial == lookup->serial)
			return known;
	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "lookupjoin probes",
										ALLOCSET_SMALL_SIZES);
	old = MemoryContextSwitchTo(context);
	probed = palloc(sizeof(Probed));
	*probed = (Probed){lookup->serial, lookup->shape.definition.relid, UNJUDGED,
					   CreateTemplateTupleDesc(key->ncolumns), .probes = PG_UINT64_MAX};
	for (int i = 0; i < key->ncolumns; i++)
	{
		types[i] = key->columns[i].types[LJ_MAIN];
		TupleDescInitEntry(probed->key, (AttrNumber) (i + 1), NULL, types[i], -1, 0);
	}
	probed->guess = lj_guess_create(types, key->ncolumns);
	lj_credit_init(&probed->credit, 1 + list_length(all_probed));
	all_probed = lappend(all_probed, probed);
	MemoryContextSwitchTo(old);
	return probed;
}

void
lj_forget_probed(void)
{
	if (all_probed != NIL)
		MemoryContextReset(context);
	all_probed = NIL;
}

/* The connectors' functions are volatile only because other servers' rows may change. */
static bool
only_reads(Oid function)
{
	const char *name = get_func_name(function);

	return lj_function_may_repeat(function) ||
		   (get_func_namespace(function) == get_namespace_oid("lookupjoin", true) &&
			(strcmp(name, "mongodb_find") == 0 || strcmp(name, "hbase_get") == 0));
}

/*
 * Is a column's text read as the same value under any settings, and without running any
 * code?  "remote" is NULL if the real type is unknown.
 */
static bool
is_read_alike(Oid type, const LjRemoteColumn *remote)
{
	Oid element = OidIsValid(get_element_type(type)) ? get_element_type(type) : type;

	if (get_typtype(element) == TYPTYPE_DOMAIN ||
		!(lj_has_one_meaning(element) || type_is_enum(element)))
		return false;
	return (remote != NULL && remote->same_type) ||
		   (element != TIMESTAMPTZOID && element != TIMETZOID &&
			(remote == NULL || remote->comparable || lj_is_string_type(type)));
}

/* Could nobody tell that rows of a foreign table were read early, or in vain? */
static bool
may_read_early(Probed *probed, Oid relid, Snapshot snapshot)
{
	LjInquiry inquiry = {relid, .must_be_fresh = true};
	Relation table = table_open(relid, AccessShareLock);
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(table));

	table_close(table, NoLock);
	if (lj_wrapper_of(relid)->open_plans)
		lj_learn_remote_tables(list_make1(&inquiry), snapshot);
	if (lj_wrapper_of(relid)->writes_here ||
		(inquiry.answer != NULL && !inquiry.answer->is_table))
		return false;
	if (inquiry.answer != NULL && inquiry.answer->server.timeout > 0)
		probed->credit.most_seconds = inquiry.answer->server.timeout / 1000.0;
	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped &&
			!is_read_alike(TupleDescAttr(desc, i)->atttypid,
						   inquiry.answer != NULL ? &inquiry.answer->columns[i] : NULL))
			return false;
	return true;
}

static void
note_table(Probed *probed, Oid relid)
{
	Oid server = GetForeignServerIdByRelId(relid);
	MemoryContext old;

	if (list_member_oid(probed->servers, server))
		return;
	old = MemoryContextSwitchTo(context);
	probed->servers = lappend_oid(probed->servers, server);
	probed->tables = lappend_oid(probed->tables, relid);
	probed->reader = GetUserId();
	MemoryContextSwitchTo(old);
}

/* A local table is searched in less time than a guess would take. */
static void
judge_source(LjSource *source, Snapshot snapshot, void *arg)
{
	Probed *probed = arg;
	LjLeaf *leaf = linitial(source->leaves);
	LjDependencies found = lj_survey_dependencies((Node *) leaf->query);

	if (!(source->foreign || leaf->batched) || !lj_takes_batches(source) ||
		(found.needs.flags & LJ_NEEDS_UNKNOWN))
		return;
	foreach_oid(function, found.functions)
		if (!only_reads(function))
			return;
	foreach_oid(relid, found.relations)
		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE &&
			!may_read_early(probed, relid, snapshot))
			return;
	foreach_oid(relid, found.relations)
		if (lj_wrapper_of(relid)->open_plans)
			note_table(probed, relid);
	probed->verdict = MAY_GUESS;
}

static void
judge(void *arg)
{
	Fetch *fetch = arg;

	lj_access_read(&fetch->access, judge_source, fetch->probed);
}

static Datum
make_key(void *arg, Datum *values, bool *nulls)
{
	TupleDesc key = arg;

	for (int i = 0; i < key->natts; i++)
		if (!nulls[i] && TupleDescAttr(key, i)->attlen == -1)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM(values[i]));
	return PointerGetDatum(heap_form_tuple(key, values, nulls)->t_data);
}

static List *
add_sights(void *unused, List *sights)
{
	return lj_add_site_sights(NULL, sights);
}

static bool
unpack_key(void *arg, Datum *packed, bool *unused)
{
	Fetch *fetch = arg;
	HeapTupleData tuple = {.t_len = VARSIZE(DatumGetPointer(*packed)),
						   .t_data = (HeapTupleHeader) DatumGetPointer(*packed)};
	LjProbe coming;

	heap_deform_tuple(&tuple, fetch->probed->key, coming.values, coming.nulls);
	return fetch->consume(fetch->consume_arg, coming.values, coming.nulls) &&
		   fetch->access.holding->engine.cache->wanted->nrows < fetch->most_keys;
}

static void
each_coming_key(void *arg, LjConsumer consume, void *consume_arg)
{
	Fetch *fetch = arg;

	fetch->consume = consume;
	fetch->consume_arg = consume_arg;
	lj_guess_each_key(fetch->probed->guess, unpack_key, fetch);
}

static void
run_fetch(void *arg)
{
	Fetch *fetch = arg;
	bool missed;

	fetch->is_found =
		lj_access_find_cached(&fetch->access, fetch->probe, fetch->matches, &missed);
}

/* Could a statement change a lookup's source by reading?  It is not known of every table.
 */
static bool
may_change_source(const Probed *probed, const PlannedStmt *statement)
{
	foreach_ptr(const RangeTblEntry, rte, statement->rtable)
	{
		LjRemoteTable *table;

		if (rte->rtekind != RTE_RELATION || rte->relkind != RELKIND_FOREIGN_TABLE ||
			!list_member_oid(probed->servers, GetForeignServerIdByRelId(rte->relid)))
			continue;
		table = lj_remote->recall_table((LjInquiry){rte->relid, probed->reader});
		if (table == NULL || lj_may_have_effects(table))
			return true;
		pfree(table);
	}
	return false;
}

static void
remove_unused(LjTable *table)
{
	lj_table_index(table);
	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(table, ref)) != LJ_NO_ROW;)
		if (lj_table_resident(table, ref)->last &&
			lj_table_resident(table, ref)->uses == 0)
			lj_table_remove(table, ref, NULL, NULL);
}

static void
forget_unused(Probed *probed, LjNamed *lookup)
{
	LjCache *cache = lookup->holding.engine.cache;

	probed->has_unused = false;
	lj_credit_note_void(&probed->credit);
	if (cache == NULL || cache->changing)
		return;
	lj_named_end_batch(lookup);
	lj_cached_ranges_drop(&lookup->holding);
	lj_cursors_copy_out(&lookup->holding);
	cache->changing = true;
	remove_unused(cache->rows);
	remove_unused(cache->marked);
	cache->changing = false;
}

/* For a statement that is about to be run. */
void
lj_forget_guesses_before(const PlannedStmt *statement)
{
	foreach_ptr(Probed, probed, all_probed)
	{
		LjNamed *lookup = probed->has_unused && may_change_source(probed, statement)
							  ? lj_registry_peek(probed->relid)
							  : NULL;

		if (lookup != NULL && lookup->serial == probed->serial && !lookup->reading)
			forget_unused(probed, lookup);
	}
}

/* Returns whether there are keys to fetch with the present one. */
static bool
has_guessed(Fetch *fetch)
{
	Probed *probed = fetch->probed;
	LjMiss miss = {fetch->probe->values,
				   fetch->probe->nulls,
				   probed->calls,
				   lj_shape_memory_limit(&fetch->access.lookup->shape) / KEYS_SHARE,
				   make_key,
				   add_sights,
				   probed->key};
	int affordable;

	if (probed->verdict == MAY_NOT_GUESS || probed->calls < LEAST_CALLS)
		return false;
	affordable = lj_credit_keys(&probed->credit);
	if ((fetch->most_keys = Min(affordable, fetch->most_keys)) < 2)
		return false;
	if (probed->verdict == UNJUDGED)
	{
		probed->verdict = MAY_NOT_GUESS;
		lj_try_remotely(judge, fetch);
	}
	if (probed->verdict != MAY_GUESS || !lj_guess_ahead(probed->guess, &miss))
		return false;
	for (const LjRunning *run = lj_running; run != NULL; run = run->outer)
		if (may_change_source(probed, run->query->plannedstmt))
			return false;
	return true;
}

/* On those servers of postgres_fdw whose connections we know. */
static void
set_timeouts(const Probed *probed, int milliseconds)
{
	foreach_oid(relid, probed->tables)
	{
		const LjConnection *connection;

		lj_use_connection(relid, probed->reader, GetActiveSnapshot());
		connection = lj_connection_for(
			GetUserMapping(probed->reader, GetForeignServerIdByRelId(relid))->umid);
		if (connection != NULL)
			lj_set_remote_timeout(connection, milliseconds);
	}
}

static void
run_batch(void *arg)
{
	Fetch *fetch = arg;

	set_timeouts(fetch->probed,
				 lj_credit_patience(&fetch->probed->credit, fetch->most_keys));
	fetch->has_notices = lj_run_without_notices(run_fetch, fetch);
	set_timeouts(fetch->probed, 0);
}

/* A notice belongs to some key's own request, so that key must not stay known. */
static bool
try_fetch(Fetch *fetch)
{
	LjNamed *lookup = fetch->access.lookup;
	bool has_run = lj_try_remotely(run_batch, fetch);

	fetch->probed->has_unused = true;
	if (fetch->has_notices && lookup->holding.store != NULL)
		lj_holding_drop(&lookup->holding);
	else if (fetch->has_notices)
		forget_unused(fetch->probed, lookup);
	return has_run && !fetch->has_notices;
}

/* Returns false if the batch has failed. */
static bool
fetch_with_guesses(Fetch *fetch)
{
	const LjStats *stats = &fetch->access.lookup->counters->engine;
	LjStats before = *stats;
	instr_time started;
	int keys;

	ereport(DEBUG2, (errmsg_internal("lookup keys were guessed")));
	INSTR_TIME_SET_CURRENT(started);
	foreach_oid(server, fetch->probed->servers)
		lj_owe_all_savepoints(server, fetch->probed->reader);
	fetch->access.coming = (LjKeyStream){each_coming_key, fetch};
	if (!try_fetch(fetch))
	{
		fetch->probed->verdict = MAY_NOT_GUESS;
		fetch->access = lj_latest_access(fetch->access.lookup);
		fetch->matches->count = 0;
		return false;
	}
	keys = (int) fetch->access.prepaid + 1;
	fetch->probed->ahead += fetch->access.prepaid;
	lj_credit_note_batch(&fetch->probed->credit,
						 (LjOutcome){keys, keys,
									 stats->rows_fetched - before.rows_fetched,
									 lj_seconds_since(started)});
	lj_credit_note_call(&fetch->probed->credit, true, fetch->matches->count);
	return true;
}

/*
 * A hit does not come here, so a batch must be used up before the source is kept waiting.
 */
static int
count_timely_keys(const Probed *probed, uint64 calls)
{
	double seconds = Max(lj_seconds_since(probed->answered), 1e-6);

	return (int) Min((double) calls * LJ_MOST_SILENT_SECONDS / seconds,
					 LJ_MAX_BATCH_SIZE);
}

/* As lj_access_find_cached(), for a key that is missing. */
static bool
find_missing(LjAccess *access, const LjProbe *probe, LjMatches *matches)
{
	LjNamed *lookup = access->lookup;
	Fetch fetch = {find_probed(lookup), lj_latest_access(lookup), probe, matches};
	Probed *probed = fetch.probed;
	uint64 probes = lookup->counters->engine.hits + lookup->counters->engine.misses;
	uint64 hits = probes > probed->probes ? probes - probed->probes - 1 : 0;
	uint64 saved = Min(Min(hits, probed->ahead),
					   lj_guess_passed(probed->guess, probe->values, probe->nulls));
	instr_time started;

	/* A repeated key would have been a hit without any guess, and earns nothing. */
	probed->ahead -= saved;
	probed->probes = probes;
	probed->calls += hits + 1;
	lj_credit_note_calls(&probed->credit, true, saved);
	if (probed->since != 0 && probed->since != lookup->holding.since)
		lj_credit_note_void(&probed->credit);
	probed->since = lookup->holding.since;
	lj_guess_note(probed->guess, probe->values, probe->nulls);
	fetch.most_keys = count_timely_keys(probed, hits + 1);
	if (has_guessed(&fetch) && fetch_with_guesses(&fetch))
		access->prepaid += fetch.access.prepaid;
	else
	{
		INSTR_TIME_SET_CURRENT(started);
		run_fetch(&fetch);
		lj_credit_note_request(&probed->credit, lj_seconds_since(started));
		lj_credit_note_call(&probed->credit, false, matches->count);
	}
	if (lookup->holding.engine.cache != NULL) /* the key counts as used */
		lj_cache_find(lookup->holding.engine.cache, probe->values, probe->nulls, true);
	INSTR_TIME_SET_CURRENT(probed->answered);
	return fetch.is_found;
}

static bool
guess_or_find(LjAccess *access, const LjProbe *probe, LjMatches *matches)
{
	LjAccess plain = lj_latest_access(access->lookup);
	bool missed;

	if (lj_enabled == LJ_ENABLED_OFF || access->lookup->follows ||
		access->lookup->shape.key->ncolumns > LJ_MAX_INPUTS || !lj_may_attempt())
		return lj_access_find_cached(&plain, probe, matches, &missed);
	return find_missing(access, probe, matches);
}

void
lj_guessed_probes_init(void)
{
	lj_find_by_guessing = guess_or_find;
}

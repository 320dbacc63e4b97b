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
 * keys that have not been used are dropped before such a read, when the transaction ends,
 * and when the subtransaction that has fetched them is rolled back.
 *
 * A hit does not come here.  So it can neither keep a remote transaction from being idle,
 * nor make a savepoint for a foreign cursor, and there are no guesses where those matter.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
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

/* It takes so many to pay for that.  A transaction is taken to be like the last. */
#define WORTHWHILE_CALLS 32

/* To judge a source, with its savepoint. */
#define JUDGING_REQUESTS 4

#define QUERY_TEXT "lookupjoin request for the idle timeout"
#define IDLE_QUERY                                                                       \
	"SELECT NULL WHERE current_setting('idle_in_transaction_session_timeout') <> '0'"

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
	bool is_timed; /* might a slow batch tell of a bad remote plan? */
	LjGuess *guess;
	LjCredit credit;
	uint64 calls;
	uint64 probes;	   /* by the lookup's counters, at the last miss */
	TimestampTz since; /* of its cache then */
	uint64 ahead;	  /* keys that have been fetched so, and are not yet taken for used */
	int unused_level; /* the deepest subtransaction that has fetched such keys; or 0 */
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

/* By the lookup's OID: had it only a few calls in the last transaction that had any? */
static bool was_brief[64];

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

/* With the hits since the last miss. */
static uint64
count_calls(const Probed *probed)
{
	const LjNamed *lookup = lj_registry_peek(probed->relid);
	uint64 probes = lookup != NULL
						? lookup->counters->engine.hits + lookup->counters->engine.misses
						: 0;

	return probed->calls + (probes > probed->probes ? probes - probed->probes - 1 : 0);
}

void
lj_forget_probed(void)
{
	foreach_ptr(const Probed, probed, all_probed)
		was_brief[probed->relid % lengthof(was_brief)] =
			count_calls(probed) < WORTHWHILE_CALLS;
	if (all_probed != NIL)
		MemoryContextReset(context);
	all_probed = NIL;
}

/*
 * The connectors' functions are volatile only because other servers' rows may change. How
 * a name is quoted depends on a setting that a lookup does not watch.  A stable function
 * of the user's may read a view that writes, and is trusted only as a batched source.
 */
static bool
only_reads(Oid function, bool is_batched)
{
	const char *name = get_func_name(function);

	if (function == F_QUOTE_IDENT || function == F_FORMAT_TEXT_ANY)
		return false;
	return lj_function_is_immutable(function) ||
		   ((is_batched || function < FirstNormalObjectId) &&
			lj_function_may_repeat(function)) ||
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
	if (type_is_array(type) || type == XMLOID || get_typtype(type) == TYPTYPE_DOMAIN ||
		!(lj_has_one_meaning(type) || type_is_enum(type)))
		return false;
	return (remote != NULL && remote->same_type) ||
		   (type != TIMESTAMPTZOID && type != TIMETZOID &&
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

static bool
note_row(void *has_row, Datum *values, bool *nulls)
{
	*(bool *) has_row = true;
	return true;
}

static bool
has_idle_timeout(Oid relid, Snapshot snapshot)
{
	bool has_row = false;

	lj_plan_run_each(lj_plan_remote_sql(relid, GetUserId(), IDLE_QUERY, NIL), QUERY_TEXT,
					 snapshot, 1, note_row, &has_row);
	return has_row;
}

static bool
checks_domain(Node *node, void *unused)
{
	if (node != NULL && IsA(node, Query))
		return query_tree_walker((Query *) node, checks_domain, NULL, 0);
	return node != NULL && (IsA(node, CoerceToDomain) ||
							expression_tree_walker(node, checks_domain, NULL));
}

/*
 * A local table may change from one statement to the next, and its partitions or children
 * may be anything, on any server.
 */
static void
judge_source(LjSource *source, Snapshot snapshot, void *arg)
{
	Probed *probed = arg;
	LjLeaf *leaf = linitial(source->leaves);
	LjDependencies found = lj_survey_dependencies((Node *) leaf->query);

	if (list_length(source->leaves) > 1 || checks_domain((Node *) leaf->query, NULL) ||
		!(source->foreign || leaf->batched) || !lj_takes_batches(source) ||
		(found.needs.flags & LJ_NEEDS_UNKNOWN))
		return;
	foreach_oid(function, found.functions)
		if (!only_reads(function, leaf->batched))
			return;
	found.relations = list_concat_unique_oid(found.relations, found.guessed);
	foreach_oid(relid, found.relations)
		if (get_rel_relkind(relid) != RELKIND_VIEW &&
			(get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE || has_subclass(relid) ||
			 !may_read_early(probed, relid, snapshot)))
			return;
	foreach_oid(relid, found.relations)
		if (lj_wrapper_of(relid)->open_plans)
			note_table(probed, relid);
	foreach_oid(relid, probed->tables)
		if (has_idle_timeout(relid, snapshot))
			return;
	probed->is_timed = !leaf->batched || found.relations != NIL;
	probed->verdict = MAY_GUESS;
}

/* A batch may bring a key's rows in another order than its own request. */
static void
judge(void *arg)
{
	Fetch *fetch = arg;
	const LjOptions *options = lj_options(fetch->access.lookup);

	if (options->on_duplicate == LJ_DUPLICATE_ERROR || options->order_by != NULL)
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

static bool
reads_server_of(const Probed *probed, const RangeTblEntry *rte)
{
	return rte->rtekind == RTE_RELATION && rte->relkind == RELKIND_FOREIGN_TABLE &&
		   list_member_oid(probed->servers, GetForeignServerIdByRelId(rte->relid));
}

/* Could a statement change a lookup's source by reading?  Not every table is known. */
static bool
may_change_source(const Probed *probed, const PlannedStmt *statement)
{
	if (statement->commandType == CMD_UTILITY)
		return probed->servers != NIL && IsA(statement->utilityStmt, VacuumStmt);
	foreach_ptr(const RangeTblEntry, rte, statement->rtable)
	{
		LjRemoteTable *table;

		if (!reads_server_of(probed, rte))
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

/* NULL if it has been defined anew, or is in the middle of a request. */
static LjNamed *
lookup_of(const Probed *probed)
{
	LjNamed *lookup = lj_registry_peek(probed->relid);

	return lookup != NULL && lookup->serial == probed->serial && !lookup->reading ? lookup
																				  : NULL;
}

/* Batches are made to last as long as guessed keys have been seen to. */
static void
end_span(Probed *probed)
{
	probed->since = 0;
	lj_credit_note_void(&probed->credit);
}

static void
forget_unused(Probed *probed)
{
	LjNamed *lookup = lookup_of(probed);
	LjCache *cache;

	if (lookup == NULL)
		return;
	cache = lookup->holding.engine.cache;
	probed->unused_level = 0;
	end_span(probed);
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
		if (probed->unused_level > 0 && may_change_source(probed, statement))
			forget_unused(probed);
}

/* For one that is about to start.  A cursor's has no receiver yet. */
void
lj_forget_guesses_at_open(const QueryDesc *query)
{
	if (all_probed == NIL || query->dest != None_Receiver || lj_is_quiet ||
		lj_is_plan_run(query))
		return;
	foreach_ptr(Probed, probed, all_probed)
		foreach_ptr(const RangeTblEntry, rte, query->plannedstmt->rtable)
			if (probed->unused_level > 0 && reads_server_of(probed, rte))
				forget_unused(probed);
}

/*
 * A subtransaction has ended or, at level 1, the transaction is about to.  A rollback is
 * no time to copy the rows of the lookup's open scans, so those inherit the whole cache.
 * In a procedure's next transaction, the remote tables may be others.
 */
void
lj_end_guesses_level(int level, bool commit)
{
	foreach_ptr(Probed, probed, all_probed)
	{
		LjNamed *lookup = probed->unused_level >= level ? lookup_of(probed) : NULL;

		if (level == 1 && probed->verdict == MAY_GUESS && probed->servers != NIL)
		{
			probed->verdict = UNJUDGED;
			lj_credit_note_waste(&probed->credit, JUDGING_REQUESTS, 0);
		}
		probed->unused_level = Min(probed->unused_level, level - 1);
		if (lookup == NULL && level == 1)
			end_span(probed);
		if (lookup == NULL || (commit && level > 1))
			continue;
		if (!commit && !dlist_is_empty(&lookup->holding.cursors))
			lj_holding_drop(&lookup->holding);
		forget_unused(probed);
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

	if (probed->verdict == MAY_NOT_GUESS ||
		probed->calls < (was_brief[probed->relid % lengthof(was_brief)] ? WORTHWHILE_CALLS
																		: LEAST_CALLS))
		return false;
	fetch->most_keys = lj_credit_keys(&probed->credit);
	if (fetch->most_keys < 2 ||
		(probed->verdict == UNJUDGED && fetch->most_keys <= 2 * JUDGING_REQUESTS))
		return false;
	if (probed->verdict == UNJUDGED)
	{
		probed->verdict = MAY_NOT_GUESS;
		lj_try_remotely(judge, fetch);
	}
	if (probed->verdict != MAY_GUESS ||
		(probed->servers != NIL && lj_has_foreign_cursor()) ||
		!lj_guess_ahead(probed->guess, &miss))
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

	fetch->probed->unused_level = GetCurrentTransactionNestLevel();
	if (fetch->has_notices && lookup->holding.store != NULL)
		lj_holding_drop(&lookup->holding);
	else if (fetch->has_notices)
		forget_unused(fetch->probed);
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
	lj_credit_note_batch(
		&fetch->probed->credit,
		(LjOutcome){keys, keys, stats->rows_fetched - before.rows_fetched,
					fetch->probed->is_timed ? lj_seconds_since(started) : 0});
	lj_credit_note_call(&fetch->probed->credit, true, fetch->matches->count);
	return true;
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

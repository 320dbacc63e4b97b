/*
 * source.c
 *		Sets up a source's leaves, and keeps track of what each can be asked.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_partitioned_table.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "port/pg_bitutils.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "settings.h"
#include "source/source.h"

/* A request is expected to bring up to twice the usual rows, and these. */
#define SPARE_ROWS 50

/* Makes a source without leaves, in a child of the current memory context. */
LjSource *
lj_source_create(LjKey *key, const LjLayout *layout, LjStats *stats)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin source", ALLOCSET_START_SMALL_SIZES);
	LjSource *source = MemoryContextAllocZero(context, sizeof(LjSource));

	source->context = context;
	source->key = key;
	source->layout = layout;
	source->user = GetUserId();
	source->stats = stats;
	source->batch_size = lj_batch_size;
	source->buffer_limit = lj_join_memory_limit() / 4;
	source->advice = "SET lookupjoin.mode = once";
	return source;
}

static bool
has_array_type(const LjKeyColumn *column)
{
	return column->request_type != RECORDOID &&
		   OidIsValid(get_array_type(column->request_type));
}

static void
add_remote_keys(LjLeaf *leaf, int column, List *bases)
{
	foreach_ptr(const LjBaseColumn, base, bases)
	{
		const LjWrapper *wrapper = lj_wrapper_of(base->relid);
		LjRemoteKey *remote_key;

		if (!wrapper->open_plans)
			continue;

		/* Only an array of constants prunes partitions. */
		leaf->takes_list &= !base->inherited;
		remote_key = palloc(sizeof(LjRemoteKey));
		*remote_key = (LjRemoteKey){
			base, column, base->inherited && !lj_wrapper_estimates(wrapper, base->relid)};
		leaf->remote_keys = lappend(leaf->remote_keys, remote_key);
	}
}

/* The best form in which a leaf can be asked for one key column. */
static LjForm
choose_column_form(const LjSource *source, LjLeaf *leaf, int i, const LjSurvey *survey)
{
	const LjKeyColumn *column = &source->key->columns[i];
	LjKeyTest *test = &leaf->tests[i];

	*test = (LjKeyTest){list_nth_node(TargetEntry, leaf->query->targetList, i)->expr,
						column->request_op, column->collation};
	if (source->cleaned_keys != NULL)
		test->cleaning = source->cleaned_keys[i];
	lj_choose_key_test(test, leaf->query, survey);
	if (test->form == LJ_FORM_NONE || (leaf->derived && test->trace.stop != NULL))
		return LJ_FORM_NONE;
	leaf->key_can_fail |= test->trace.can_fail;
	leaf->local_searches =
		Max(leaf->local_searches, list_length(test->trace.local_bases));
	leaf->takes_list &= leaf->local_searches == 0;
	add_remote_keys(leaf, i, test->trace.bases);
	return has_array_type(column) ? test->form : Min(test->form, LJ_FORM_ORS);
}

/*
 * Some releases prune the default partition wrongly under a range key of several columns.
 * The statement has no key filter to lead it there, and so a request must not prune.
 */
bool
lj_prunes_soundly(const List *tables)
{
	bool sound = true;

	foreach_oid(relid, tables)
	{
		HeapTuple tuple = SearchSysCache1(PARTRELID, ObjectIdGetDatum(relid));
		Form_pg_partitioned_table key;

		if (!HeapTupleIsValid(tuple))
			continue;
		key = (Form_pg_partitioned_table) GETSTRUCT(tuple);
		sound &= key->partnatts == 1 || !OidIsValid(key->partdefid);
		ReleaseSysCache(tuple);
	}
	return sound;
}

static bool
reads_shard(const LjSurvey *survey)
{
	foreach_oid(relid, survey->foreign_tables)
		if (get_rel_relispartition(relid))
			return true;
	return false;
}

static void
choose_form(LjSource *source, LjLeaf *leaf, const LjSurvey *survey)
{
	int ncolumns = source->key->ncolumns;

	leaf->tests = palloc(ncolumns * sizeof(LjKeyTest));
	leaf->form = LJ_FORM_ARRAY;
	leaf->takes_list =
		leaf->wrapper->open_plans && leaf->takes_params && !source->key->alternatives;
	leaf->must_narrow = leaf->derived || (leaf->plain && leaf->wrapper->open_plans);
	leaf->prunes = lj_prunes_soundly(leaf->derived ? source->tables : survey->partitions);
	for (int i = 0; i < ncolumns; i++)
	{
		LjForm form = choose_column_form(source, leaf, i, survey);

		leaf->sent |= (uint32) (form != LJ_FORM_NONE) << i;
		if (form != LJ_FORM_NONE || source->key->alternatives)
			leaf->form = Min(leaf->form, form);
	}
	if (leaf->sent == 0)
		leaf->form = LJ_FORM_NONE;
	if (leaf->derived && reads_shard(survey) && !leaf->prunes)
	{
		leaf->form = LJ_FORM_NONE;
		source->why_loaded = "a request could not skip the shards that the plan skips";
	}
}

static void
add_target(LjLeaf *leaf, Oid relid)
{
	Oid server = GetForeignServerIdByRelId(relid);
	LjLeafServer *target;
	ListCell *cell;

	foreach(cell, leaf->targets)
		if (((LjLeafServer *) lfirst(cell))->server == server)
			return;
	target = palloc(sizeof(LjLeafServer));
	*target = (LjLeafServer){relid, server, lj_wrapper_of(relid)};
	if (leaf->targets == NIL || target->wrapper->max_keys < leaf->wrapper->max_keys)
	{
		leaf->wrapper = target->wrapper;
		leaf->relid = relid;
		leaf->label = psprintf("\"%s\" on server \"%s\"", get_rel_name(relid),
							   GetForeignServer(server)->servername);
	}
	leaf->takes_params &= target->wrapper->takes_params;
	leaf->targets = lappend(leaf->targets, target);
}

static LjLeaf *
add_leaf(LjSource *source, Query *query, bool takes_key, bool derived)
{
	MemoryContext old = MemoryContextSwitchTo(source->context);
	LjLeaf *leaf = palloc(sizeof(LjLeaf));
	LjSurvey survey;

	*leaf = (LjLeaf){.query = copyObject(query),
					 .label = "its query",
					 .wrapper = lj_local_table,
					 .derived = derived,
					 .takes_key = takes_key,
					 .takes_params = true,
					 .prunes = true,
					 .most_keys = LJ_MAX_BATCH_SIZE,
					 .form = LJ_FORM_SINGLE};
	AcquireRewriteLocks(leaf->query, true, false);
	if (list_length(query->rtable) == 1)
	{
		RangeTblEntry *rte = linitial(query->rtable);

		if (rte->rtekind == RTE_RELATION)
		{
			leaf->relid = rte->relid;
			leaf->label = psprintf("\"%s\"", get_rel_name(leaf->relid));
			leaf->plain = !query->hasSubLinks && !(rte->inh && has_subclass(rte->relid));
		}
	}
	survey = lj_survey_query(leaf->query);
	leaf->ntables = list_length(survey.foreign_tables);
	leaf->filtered = survey.filters;
	leaf->unordered = !survey.combines && !survey.sorts;
	foreach_oid(relid, survey.foreign_tables)
		add_target(leaf, relid);
	if (!takes_key)
		choose_form(source, leaf, &survey);

	source->foreign |= leaf->targets != NIL;
	source->leaves = lappend(source->leaves, leaf);
	MemoryContextSwitchTo(old);
	return leaf;
}

/* Adds a table's scan or a derived query, whose rights the statement has checked. */
LjLeaf *
lj_source_add_table(LjSource *source, Query *query, bool derived)
{
	LjLeaf *leaf = add_leaf(source, query, false, derived);

	leaf->trusted = true;
	leaf->async = !derived && lj_wrapper_is_async(leaf->wrapper, leaf->relid);
	return leaf;
}

/*
 * Adds any SELECT; each request checks its rights.  With takes_key it is run for one key
 * at a time, which it gets as $1..$n in the key's request types; or, if batched, for
 * arrays of keys.
 */
void
lj_source_add_query(LjSource *source, Query *query, bool takes_key, bool batched)
{
	LjLeaf *leaf = add_leaf(source, query, takes_key, false);

	leaf->batched = batched;
	if (batched)
		leaf->form = LJ_FORM_ARRAY;
}

/* Says that the source's leaves are partitions of a table: see lj_router_create(). */
void
lj_source_route(LjSource *source, Oid table, List *key_columns)
{
	MemoryContext old = MemoryContextSwitchTo(source->context);
	List *tables = NIL;
	int nforeign = 0;

	foreach_ptr(const LjLeaf, leaf, source->leaves)
	{
		tables = lappend_oid(tables, leaf->relid);
		nforeign += leaf->targets != NIL;
	}
	source->router = lj_router_create(source->key, table, key_columns, tables);
	if (source->router != NULL && lj_router_splits_top(source->router))
		source->nshards = nforeign;
	MemoryContextSwitchTo(old);
}

/* Can every leaf be asked by key?  That may change with any request. */
bool
lj_source_filters(const LjSource *source)
{
	foreach_ptr(LjLeaf, leaf, source->leaves)
		if (leaf->form == LJ_FORM_NONE && !leaf->pruned)
			return false;
	return true;
}

/* Could a request be under way while we do other things? */
bool
lj_source_works_alone(const LjSource *source)
{
	foreach_ptr(LjLeaf, leaf, lj_direct_remote_read ? source->leaves : NIL)
		if (leaf->wrapper->open_plans)
			return true;
	return false;
}

/* The conditions at the top of a leaf's query, with those of its policies. */
List *
lj_leaf_filters(const LjLeaf *leaf)
{
	List *filters = NIL;

	foreach_ptr(Expr, policy,
				linitial_node(RangeTblEntry, leaf->query->rtable)->securityQuals)
		filters = list_concat(filters, make_ands_implicit(policy));
	return list_concat(filters,
					   make_ands_implicit((Expr *) leaf->query->jointree->quals));
}

/* What is known of the relation behind a leaf that is one postgres_fdw table, or NULL. */
LjRemoteTable *
lj_leaf_remote_table(const LjLeaf *leaf)
{
	if (!leaf->plain || !leaf->wrapper->open_plans)
		return NULL;
	return lj_remote->last_known_table(
		leaf->relid, lj_reading_user(leaf->query, linitial(leaf->query->rtable)));
}

/* The rows of a local table, as the planner would reckon them. */
double
lj_local_rows(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	BlockNumber pages;
	double rows;
	double visible;

	estimate_rel_size(table, NULL, &pages, &rows, &visible);
	table_close(table, NoLock);
	return rows;
}

static bool
has_local_index(const LjSource *source, const LjLeaf *leaf)
{
	Relation table = table_open(leaf->relid, AccessShareLock);
	bool found = false;
	ListCell *cell;

	for (int i = 0; i < source->key->ncolumns; i++)
		foreach(cell, leaf->tests[i].trace.local_bases)
			found |= lj_base_has_index(lfirst(cell), table);
	table_close(table, NoLock);
	return found;
}

/* The rows of its local tables that each request is likely to go through. */
double
lj_source_scanned_rows(const LjSource *source)
{
	double rows = 0;

	foreach_ptr(const LjLeaf, leaf, source->leaves)
		if (leaf->plain && leaf->targets == NIL && leaf->tests != NULL && !leaf->pruned &&
			!has_local_index(source, leaf))
			rows += lj_local_rows(leaf->relid);
	return rows;
}

/* The rows that it is known to have, without asking anyone. */
double
lj_source_least_rows(const LjSource *source)
{
	double rows = 0;

	foreach_ptr(const LjLeaf, leaf, source->leaves)
	{
		LjRemoteTable *table =
			leaf->filtered || leaf->pruned ? NULL : lj_leaf_remote_table(leaf);

		if (table == NULL)
			continue;
		rows += table->least_rows;
		pfree(table);
	}
	return rows;
}

/*
 * May a leaf be told to leave out the rows of some keys?  No row that it leaves out can
 * be checked here, so its server must be known to compare just as we do.
 */
bool
lj_leaf_can_exclude(const LjSource *source, const LjLeaf *leaf)
{
	if (!leaf->plain || !leaf->takes_list || leaf->form == LJ_FORM_NONE ||
		pg_popcount32(leaf->sent) < source->key->ncolumns ||
		list_length(leaf->remote_keys) != source->key->ncolumns)
		return false;
	foreach_ptr(const LjRemoteKey, remote_key, leaf->remote_keys)
	{
		const LjKeyColumn *column = &source->key->columns[remote_key->column];

		if (!remote_key->remote.exact ||
			OidIsValid(leaf->tests[remote_key->column].read_as) ||
			leaf->tests[remote_key->column].wrapping.fallback != NULL ||
			leaf->tests[remote_key->column].wrapping.prefix != NULL ||
			(column->kind != LJ_KEY_INTEGER &&
			 column->types[LJ_LOOKUP] != column->types[LJ_MAIN]))
			return false;
	}
	return true;
}

bool
lj_source_can_exclude(const LjSource *source)
{
	foreach_ptr(LjLeaf, leaf, source->load_plan == NULL ? source->leaves : NIL)
		if (lj_leaf_can_exclude(source, leaf))
			return true;
	return false;
}

/* A shard that owns none of the keys is not to be contacted. */
bool
lj_has_unasked_shard(const LjSource *source)
{
	foreach_ptr(const LjLeaf, leaf, source->router ? source->leaves : NIL)
		if (leaf->targets != NIL && !leaf->pruned && !leaf->asked)
			return true;
	return false;
}

/* The servers whose writes a later request would see: see write_guard.h. */
List *
lj_source_exposure(const LjSource *source)
{
	List *servers = NIL;

	foreach_ptr(LjLeaf, leaf, source->leaves)
		foreach_ptr(LjLeafServer, target, leaf->targets)
			servers = list_append_unique_oid(
				servers, lj_wrapper_exposure(target->wrapper, target->server));
	return servers;
}

/* Without a filter for its first column, a server goes through all of an index. */
static bool
is_scanned_for(const LjRemoteKey *key)
{
	return key->remote.reach == LJ_REACH_SCAN ||
		   (key->remote.leader != 0 && !key->remote.indexed &&
			!key->remote.partly_indexed && !key->base->computed);
}

static LjReach
reach_of(const LjLeaf *leaf)
{
	bool scans = leaf->plain && !leaf->filtered && leaf->remote_keys != NIL;

	foreach_ptr(LjRemoteKey, remote_key, leaf->remote_keys)
	{
		if (remote_key->remote.reach == LJ_REACH_INDEX &&
			lj_leaf_sends(leaf, remote_key->column) &&
			leaf->ntables <= list_length(leaf->remote_keys))
			return LJ_REACH_INDEX;
		scans &= is_scanned_for(remote_key);
	}
	return scans ? LJ_REACH_SCAN : LJ_REACH_UNKNOWN;
}

/* How the foreign leaves that were asked find a key, if all are known to be alike. */
LjReach
lj_source_reach(const LjSource *source)
{
	List *reaches = NIL;
	LjReach reach;

	foreach_ptr(LjLeaf, leaf, source->leaves)
		if (leaf->asked && leaf->targets != NIL)
			reaches = list_append_unique_int(reaches, reach_of(leaf));
	reach = list_length(reaches) == 1 ? linitial_int(reaches) : LJ_REACH_UNKNOWN;
	list_free(reaches);
	return reach;
}

/* How many keys are worth collecting: a full request for each shard. */
int
lj_source_batch_keys(const LjSource *source)
{
	return (int) Min((int64) source->batch_size * Max(source->nshards, 1),
					 LJ_MAX_BATCH_SIZE);
}

/* The most keys that a leaf takes in its next request. */
int
lj_leaf_max_keys(const LjSource *source, const LjLeaf *leaf)
{
	uint64 most = Min(Min(source->batch_size, leaf->most_keys), leaf->wrapper->max_keys);

	if (leaf->form == LJ_FORM_NONE || leaf->batched)
		return source->batch_size;
	if (leaf->form == LJ_FORM_SINGLE)
		return 1;
	if (leaf->form == LJ_FORM_ORS)
		most =
			Min(most, leaf->wrapper->open_plans && !leaf->takes_list ? LJ_MAX_REMOTE_ORS
																	 : LJ_MAX_ORS);

	/* With few keys, it shows soon and cheaply if a wrapper ignores them. */
	if (leaf->wrapper->untried)
		most = Min(most, 1 + 4 * leaf->keys);
	return (int) most;
}

/* Is a leaf known to have one row at most for a key? */
bool
lj_leaf_is_unique(const LjSource *source, const LjLeaf *leaf)
{
	foreach_ptr(const LjRemoteKey, remote_key,
				leaf->plain && !source->key->alternatives ? leaf->remote_keys : NIL)
		if (remote_key->remote.unique && lj_leaf_sends(leaf, remote_key->column) &&
			leaf->tests[remote_key->column].wrapping.fallback == NULL)
			return true;
	return false;
}

/*
 * The rows that a leaf is unlikely to exceed for its latest keys, or 0.  A wrong guess
 * wastes that many, and so it is made once at most.
 */
uint64
lj_leaf_expected_rows(const LjSource *source, const LjLeaf *leaf, int nkeys)
{
	if (leaf->surprised)
		return 0;
	if (lj_leaf_is_unique(source, leaf))
		return nkeys;
	if (leaf->keys <= nkeys || source->first_rows)
		return 0;
	return SPARE_ROWS +
		   (uint64) (2.0 * nkeys * (double) leaf->rows / (double) (leaf->keys - nkeys));
}

/* Would every wrapper of a leaf pass this value on faithfully? */
bool
lj_leaf_sends_value(const LjLeaf *leaf, Oid type, Datum value)
{
	foreach_ptr(LjLeafServer, target, leaf->takes_params ? NIL : leaf->targets)
		if (!lj_wrapper_sends_value(target->wrapper, target->relid, type, value))
			return false;
	return true;
}

/* Takes a key column out of a leaf's filter for good. */
void
lj_leaf_withhold(const LjSource *source, LjLeaf *leaf, int column)
{
	leaf->sent &= ~(1U << column);
	memset(leaf->prepared, 0, sizeof(leaf->prepared));
	if (leaf->sent == 0 || source->key->alternatives)
		leaf->form = LJ_FORM_NONE;
}

/*
 * Counts a row that a request for "nkeys" keys did not ask for.  When such rows have cost
 * more than a weaker form would have, the leaf gets that form and the result is true.
 */
bool
lj_leaf_note_surplus(const LjSource *source, LjLeaf *leaf, int nkeys)
{
	bool reliable = leaf->wrapper->takes_exprs || leaf->wrapper->is_mysql;
	uint64 useful;

	leaf->surplus++;
	useful = leaf->keys + leaf->rows - Min(leaf->rows, leaf->surplus);
	if (leaf->takes_key || leaf->form == LJ_FORM_NONE ||
		leaf->surplus <= (reliable ? 16 * useful + 100 : 2 * useful + 16))
		return false;

	/* An array for each column asks for all their combinations, and ORs do not. */
	if (nkeys > 1 &&
		(!reliable || (leaf->form == LJ_FORM_ARRAY && pg_popcount32(leaf->sent) > 1)))
		leaf->form--;
	else
		leaf->form = LJ_FORM_NONE;
	leaf->takes_list = false;
	leaf->keys = leaf->rows = leaf->surplus = 0;
	return true;
}

static char *
describe_leaf(const LjSource *source, const LjLeaf *leaf, List *key_names, bool one_key)
{
	int most = one_key || leaf->form == LJ_FORM_SINGLE ? 1 : source->batch_size;
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < source->key->ncolumns; i++)
		if (lj_leaf_sends(leaf, i))
			appendStringInfo(&text,
							 leaf->form == LJ_FORM_ARRAY && most > 1 ? "%s%s = ANY (?)"
																	 : "%s%s = ?",
							 text.len == 0				 ? ""
							 : source->key->alternatives ? " OR "
														 : " AND ",
							 (char *) list_nth(key_names, i));
	if (leaf->form == LJ_FORM_ORS && most > 1)
		appendStringInfoString(&text, " OR ...");
	return text.data;
}

/* The shapes of the key filters, given the key columns' names as C strings. */
char *
lj_source_describe(const LjSource *source, List *key_names, bool one_key)
{
	List *shapes = NIL;
	StringInfoData text;
	ListCell *cell;

	foreach_ptr(LjLeaf, leaf, source->leaves)
		shapes = list_append_unique(
			shapes, makeString(describe_leaf(source, leaf, key_names, one_key)));
	initStringInfo(&text);
	foreach(cell, shapes)
		appendStringInfo(&text, "%s%s", text.len > 0 ? "; " : "", strVal(lfirst(cell)));
	return text.data;
}

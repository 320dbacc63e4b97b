/*
 * site.c
 *		Keeps the sites of a transaction, within one memory limit for them all.
 *
 * Rows never outlast the transaction.  When a procedure commits, its sites stay, with
 * what they have learnt of the loop's keys.
 *
 * The first request for a site's rows has a lock on the remote table, and sees the
 * writes that have been made by then.  A rollback of its subtransaction may undo both,
 * and so voids the rows.  Any other leaves them as they are.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "correlated/batch.h"
#include "correlated/loops/sight.h"
#include "correlated/loops/site.h"
#include "pgfdw/batch_row.h"
#include "safety/expression.h"
#include "settings.h"

/* There is one site at most for so much of the memory limit. */
#define BYTES_PER_SITE (64 * 1024)
#define FEWEST_SITES 2
#define MOST_SITES 64

#define MOST_KEYS 100

/* Each site that becomes active starts with half the credit of the one before. */
#define MOST_HALVINGS 20

bool lj_site_is_busy;

static dlist_head sites = DLIST_STATIC_INIT(sites); /* the latest to be called first */
static int nsites;
static int nactive;
static int halvings;

/* By the hash of a site's SQL: its calls in the last transaction that has committed. */
static uint8 last_calls[256];

static uint8 *
last_calls_of(const char *sql)
{
	return &last_calls[string_hash(sql, PG_INT32_MAX) % lengthof(last_calls)];
}

static bool
is_site_of(const LjSite *site, const LjCall *call)
{
	return site->user == call->user && strcmp(site->sql, call->form.sql) == 0 &&
		   equal(site->relids, call->relids) &&
		   lj_fetch_size_of(site->scan) == lj_fetch_size_of(call->scan) &&
		   equal(site->scan->scan.plan.targetlist, call->scan->scan.plan.targetlist);
}

static void
drop_site(LjSite *site)
{
	dlist_delete(&site->link);
	nsites--;
	nactive -= site->is_active;
	MemoryContextDelete(site->context);
}

static LjSite *
create_site(const LjCall *call)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin site",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	LjSite *site = palloc(sizeof(LjSite));
	Size most_sites = Min(lj_join_memory_limit() / BYTES_PER_SITE, MOST_SITES);

	*site = (LjSite){.context = context,
					 pstrdup(call->form.sql),
					 copyObject(call->scan),
					 list_copy(call->relids),
					 call->user};
	foreach_ptr(Node, input, call->form.inputs)
		site->types[site->ninputs++] = exprType(input);
	site->calls_before = *last_calls_of(site->sql);
	site->guess = lj_guess_create(site->types, site->ninputs);
	MemoryContextSwitchTo(old);

	while (nsites >= Max(most_sites, FEWEST_SITES))
		drop_site(dlist_tail_element(LjSite, link, &sites));
	MemoryContextSetParent(context, TopMemoryContext);
	dlist_push_head(&sites, &site->link);
	nsites++;
	return site;
}

/* Makes it, if there is none. */
LjSite *
lj_find_site(const LjCall *call)
{
	dlist_iter iter;

	dlist_foreach(iter, &sites)
	{
		LjSite *site = dlist_container(LjSite, link, iter.cur);

		if (!is_site_of(site, call))
			continue;
		dlist_move_head(&sites, &site->link);
		return site;
	}
	return create_site(call);
}

/* Of the memory limit, for each active site. */
Size
lj_site_share(void)
{
	return lj_join_memory_limit() / Max(nactive, 1);
}

static void
void_rows(LjSite *site)
{
	if (site->kept.stamp != 0)
		lj_credit_note_void(&site->credit);
	if (site->kept.memory.context != NULL)
		MemoryContextDelete(site->kept.memory.context);
	site->kept = (LjKept){0};
}

/* Leaves a site with an empty cache, for rows that have this stamp. */
void
lj_renew_rows(LjSite *site, uint64 stamp)
{
	LjKept *kept = &site->kept;
	MemoryContext old;
	LjKey *key;

	void_rows(site);
	lj_memory_init(&kept->memory, site->context, lj_site_share() / 2, false);
	old = MemoryContextSwitchTo(kept->memory.context);
	key = lj_batch_cache_key();
	lj_lookup_start_cache(&kept->lookup,
						  lj_cache_create(&kept->memory, key,
										  lj_batch_layout(site->scan, true),
										  &kept->stats),
						  false);
	MemoryContextSwitchTo(old);
	kept->stamp = stamp;
	kept->since = lj_this_moment();
}

/* A site that has more than its new share starts again. */
static void
share_memory(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &sites)
	{
		LjSite *site = dlist_container(LjSite, link, iter.cur);
		LjMemory *memory = &site->kept.memory;

		memory->limit = lj_site_share() / 2;
		if (MemoryContextMemAllocated(site->context, true) <= lj_site_share())
			continue;
		lj_guess_forget(site->guess);
		if (site->kept.stamp != 0 && lj_memory_used(memory) > memory->limit)
			void_rows(site);
	}
}

/*
 * Is a value sent as the same thing, whatever the settings?  An amount of money is not.
 */
bool
lj_has_one_meaning(Oid type)
{
	Oid element = get_base_element_type(type);
	char category;
	bool is_preferred;
	Oid output;
	bool is_varlena;

	type = getBaseType(OidIsValid(element) ? element : type);
	get_type_category_preferred(type, &category, &is_preferred);
	getTypeOutputInfo(type, &output, &is_varlena);
	return category == TYPCATEGORY_DATETIME || category == TYPCATEGORY_TIMESPAN ||
		   lj_function_is_immutable(output);
}

static void
prepare_keys(LjSite *site)
{
	ForeignScan *scan =
		lj_scan_by_keys(site->scan, linitial_oid(site->relids), site->keyed);
	ParamListInfo inputs = makeParamList(site->ninputs);

	for (int i = 0; i < site->ninputs; i++)
		inputs->params[i] = (ParamExternData){.ptype = site->types[i]};
	site->econtext = CreateStandaloneExprContext();
	site->econtext->ecxt_param_list_info = inputs;
	site->key_states = ExecInitExprList(site->keyed.keys, NULL);
	site->has_limit = lj_sql_has_limit(site->sql);
	site->computes_with_keys = lj_computes_with_keys(site->keyed);
	site->key_can_fail = lj_can_fail(site->keyed.keys);
	site->query = (LjBatchQuery){scan, NULL, linitial_oid(site->relids), site->user,
								 lj_fetch_size_of(site->scan)};
	lj_batch_query_init(&site->query);
}

/* Makes a site ready to keep rows.  Returns false if it never can. */
bool
lj_activate_site(LjSite *site)
{
	MemoryContext old;
	bool can_keep;

	if (site->keyed.sql != NULL)
		return site->is_active;
	old = MemoryContextSwitchTo(site->context);
	site->keyed = lj_find_keys(site->sql, site->types, site->ninputs);
	can_keep = list_length(site->keyed.keys) <= MOST_KEYS;
	foreach_ptr(Node, key, site->keyed.keys)
		can_keep &= lj_has_one_meaning(exprType(key));
	if (can_keep)
		prepare_keys(site);
	MemoryContextSwitchTo(old);
	if (!can_keep)
		return false;

	halvings = Min(halvings + 1, MOST_HALVINGS);
	lj_credit_init(&site->credit, 1 << halvings);
	lj_credit_note_calls(&site->credit, false, site->calls - 1);
	site->is_active = true;
	nactive++;
	share_memory();
	return true;
}

/* The key in a site's cache for some inputs, in the current memory context. */
Datum
lj_make_site_key(void *arg, Datum *values, bool *nulls)
{
	LjSite *site = arg;
	ParamExternData *inputs = site->econtext->ecxt_param_list_info->params;
	Datum parts[MOST_KEYS];
	bool null_parts[MOST_KEYS];

	for (int i = 0; i < site->ninputs; i++)
	{
		inputs[i].value = values[i];
		inputs[i].isnull = nulls[i];
	}
	for (int i = 0; i < list_length(site->key_states); i++)
		parts[i] =
			ExecEvalExpr(list_nth(site->key_states, i), site->econtext, &null_parts[i]);
	return lj_batch_key(&site->query, parts, null_parts);
}

static void
read_kept_rows(void *arg, const LjPreview *preview)
{
	const LjSite *site = arg;
	LjTable *rows = site->kept.lookup.cache->rows;
	TupleDesc desc = ExecTypeFromTL(site->scan->scan.plan.targetlist);
	TupleTableSlot *row =
		ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));

	for (LjRef ref = LJ_NO_ROW; (ref = lj_table_scan(rows, ref)) != LJ_NO_ROW;)
	{
		const LjRow *kept = lj_table_resident(rows, ref);

		for (int i = 0; i < desc->natts; i++)
		{
			row->tts_values[i] = lj_row_value(rows->layout, kept, 1 + i);
			row->tts_isnull[i] = lj_row_is_null(rows->layout, kept, 1 + i);
		}
		if (!lj_preview_row(preview, row))
			break;
	}
}

/*
 * One lookup often finds the key of the next.  The argument is the site that asks, or
 * NULL.
 */
List *
lj_add_site_sights(void *arg, List *sights)
{
	dlist_iter iter;

	dlist_foreach(iter, &sites)
	{
		LjSite *site = dlist_container(LjSite, link, iter.cur);

		if (site != arg && site->user == GetUserId() && site->kept.stamp != 0 &&
			!site->kept.lookup.cache->changing)
			sights = lj_add_sight(sights, (LjSight){site, 0, read_kept_rows, site});
	}
	return sights;
}

/* A subtransaction has ended. */
void
lj_end_sites_level(int level, bool commit)
{
	dlist_iter iter;

	dlist_foreach(iter, &sites)
	{
		LjSite *site = dlist_container(LjSite, link, iter.cur);

		if (site->check_level >= level)
			site->check_level = commit ? level - 1 : 0;
		if (site->kept.level < level)
			continue;
		site->kept.level = level - 1;
		if (!commit)
			void_rows(site);
	}
}

/* With "goes_on", a procedure is about to begin another. */
void
lj_end_sites_transaction(bool commit, bool goes_on)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &sites)
	{
		LjSite *site = dlist_container(LjSite, link, iter.cur);

		void_rows(site);
		if (commit)
			*last_calls_of(site->sql) =
				(uint8) Min(site->calls_in_transaction, PG_UINT8_MAX);
		site->calls_before = site->calls_in_transaction;
		site->calls_in_transaction = 0;
		site->check_level = 0;
		site->is_outdated = false;
		if (!goes_on)
			drop_site(site);
	}
	if (!goes_on)
		halvings = 0;
}

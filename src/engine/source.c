/*
 * source.c
 *		Sets up a source's leaves, and keeps track of what each can be asked.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "engine/filter.h"
#include "engine/settings.h"
#include "engine/source.h"

/* Planners take long over a chain of ORs. */
#define MAX_ORED_KEYS 1000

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
	source->stats = stats;
	source->batch_size = lj_batch_size;
	source->buffer_limit = lj_join_memory_limit() / 4;
	source->advice = "SET lookupjoin.mode = once";
	return source;
}

/* Lists the foreign tables that a query reads. */
static bool
find_foreign_tables(Node *node, List **relids)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		RangeTblEntry *rte = (RangeTblEntry *) node;
		ListCell *cell;

		if (rte->rtekind != RTE_RELATION)
			return false;
		foreach(cell, rte->inh ? find_all_inheritors(rte->relid, AccessShareLock, NULL)
							   : list_make1_oid(rte->relid))
			if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
				*relids = lappend_oid(*relids, lfirst_oid(cell));
		return false;
	}
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_foreign_tables, relids,
								 QTW_EXAMINE_RTES_BEFORE);
	return expression_tree_walker(node, find_foreign_tables, relids);
}

/* The best form in which one key column can go to all of these foreign tables. */
static LjForm
choose_column_form(const LjSource *source, const LjLeaf *leaf, int i, List *relids)
{
	const LjKeyColumn *column = &source->key->columns[i];
	Expr *expr = list_nth_node(TargetEntry, leaf->query->targetList, i)->expr;
	LjForm form = lj_filter_has_array(column) ? LJ_FORM_ARRAY : LJ_FORM_ORS;
	ListCell *cell;

	foreach(cell, relids)
	{
		LjForm best = lj_wrapper_form(lj_wrapper_of(lfirst_oid(cell)), lfirst_oid(cell),
									  expr, column->request_op, column->collation);

		form = Min(form, best);
	}
	return form;
}

static void
choose_form(const LjSource *source, LjLeaf *leaf, List *relids)
{
	leaf->form = LJ_FORM_NONE;
	for (int i = 0; i < source->key->ncolumns; i++)
	{
		LjForm form = choose_column_form(source, leaf, i, relids);

		leaf->sent[i] = form != LJ_FORM_NONE;
		if (leaf->sent[i])
			leaf->form = leaf->form == LJ_FORM_NONE ? form : Min(leaf->form, form);
	}
}

/* Goes by the least capable wrapper among these foreign tables. */
static void
choose_wrapper(LjLeaf *leaf, List *relids)
{
	ListCell *cell;

	leaf->wrapper = lj_local_table;
	foreach(cell, relids)
	{
		const LjWrapper *wrapper = lj_wrapper_of(lfirst_oid(cell));

		if (leaf->wrapper != lj_local_table &&
			wrapper->max_keys >= leaf->wrapper->max_keys)
			continue;
		leaf->wrapper = wrapper;
		leaf->relid = lfirst_oid(cell);
	}
	if (leaf->wrapper != lj_local_table)
		leaf->label = psprintf(
			"\"%s\" on server \"%s\"", get_rel_name(leaf->relid),
			GetForeignServer(GetForeignTable(leaf->relid)->serverid)->servername);
	else if (OidIsValid(leaf->relid))
		leaf->label = psprintf("\"%s\"", get_rel_name(leaf->relid));
	else
		leaf->label = "its query";
}

static LjLeaf *
add_leaf(LjSource *source, Query *query)
{
	MemoryContext old = MemoryContextSwitchTo(source->context);
	LjLeaf *leaf = palloc0(sizeof(LjLeaf));
	List *relids = NIL;

	leaf->query = copyObject(query);
	AcquireRewriteLocks(leaf->query, true, false);
	if (list_length(query->rtable) == 1)
	{
		RangeTblEntry *rte = linitial(query->rtable);

		if (rte->rtekind == RTE_RELATION)
		{
			leaf->relid = rte->relid;
			leaf->plain = !query->hasSubLinks && !(rte->inh && has_subclass(rte->relid));
		}
	}
	find_foreign_tables((Node *) leaf->query, &relids);
	choose_wrapper(leaf, relids);
	choose_form(source, leaf, relids);

	source->foreign |= relids != NIL;
	source->leaves = lappend(source->leaves, leaf);
	MemoryContextSwitchTo(old);
	return leaf;
}

/* Adds the scan of one table, whose rights the running statement has checked. */
void
lj_source_add_table(LjSource *source, Query *query)
{
	LjLeaf *leaf = add_leaf(source, query);

	leaf->trusted = true;
	leaf->async = lj_wrapper_is_async(leaf->relid);
}

/*
 * Adds any SELECT; each request checks its rights.  With takes_key it is run for one key
 * at a time, which it gets as $1..$n in the key's request types.
 */
void
lj_source_add_query(LjSource *source, Query *query, bool takes_key)
{
	LjLeaf *leaf = add_leaf(source, query);

	leaf->takes_key = takes_key;
	if (takes_key)
		leaf->form = LJ_FORM_SINGLE;
}

/* Can every leaf be asked by key?  That may change with any request. */
bool
lj_source_filters(const LjSource *source)
{
	ListCell *cell;

	foreach(cell, source->leaves)
		if (((LjLeaf *) lfirst(cell))->form == LJ_FORM_NONE)
			return false;
	return true;
}

/*
 * Could a later request see what this transaction writes to a foreign server?  Each
 * server of postgres_fdw has a remote transaction and a snapshot of its own.
 */
bool
lj_source_sees_writes(const LjSource *source, Oid server)
{
	ListCell *cell;

	foreach(cell, source->leaves)
	{
		LjLeaf *leaf = lfirst(cell);

		if (leaf->wrapper != lj_local_table &&
			(leaf->wrapper != lj_postgres_fdw || !leaf->plain ||
			 GetForeignTable(leaf->relid)->serverid == server))
			return true;
	}
	return false;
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
	uint64 most = Min(source->batch_size, leaf->wrapper->max_keys);

	if (leaf->form == LJ_FORM_NONE)
		return source->batch_size;
	if (leaf->form == LJ_FORM_SINGLE)
		return 1;
	if (leaf->form == LJ_FORM_ORS)
		most = Min(most, MAX_ORED_KEYS);

	/* With few keys, it shows soon and cheaply if a wrapper ignores them. */
	if (leaf->wrapper == lj_unknown_wrapper)
		most = Min(most, 1 + 4 * leaf->keys);
	return (int) most;
}

/* A leaf whose wrapper would garble this key can no longer be asked by key. */
void
lj_leaf_check_key(const LjSource *source, LjLeaf *leaf, const Datum *values,
				  const bool *nulls)
{
	for (int i = 0; !leaf->takes_key && i < source->key->ncolumns; i++)
		if (leaf->sent[i] && !nulls[i] &&
			!lj_wrapper_sends_value(leaf->wrapper, source->key->columns[i].request_type,
									values[i]))
			leaf->form = LJ_FORM_NONE;
}

/*
 * Counts a row that a request for "nkeys" keys did not ask for.  When such rows have cost
 * more than a weaker form would have, the leaf gets that form and the result is true.
 */
bool
lj_leaf_note_surplus(const LjSource *source, LjLeaf *leaf, int nkeys)
{
	bool reliable = leaf->wrapper == lj_local_table || leaf->wrapper == lj_postgres_fdw;
	uint64 useful;
	int nsent = 0;

	leaf->surplus++;
	useful = leaf->keys + leaf->rows - Min(leaf->rows, leaf->surplus);
	if (leaf->takes_key || leaf->form == LJ_FORM_NONE ||
		leaf->surplus <= (reliable ? 16 * useful + 100 : 2 * useful + 16))
		return false;

	for (int i = 0; i < source->key->ncolumns; i++)
		nsent += leaf->sent[i];

	/* An array for each column asks for all their combinations, and ORs do not. */
	if (nkeys > 1 && (!reliable || (leaf->form == LJ_FORM_ARRAY && nsent > 1)))
		leaf->form--;
	else
		leaf->form = LJ_FORM_NONE;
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
		if (leaf->sent[i])
			appendStringInfo(
				&text,
				leaf->form == LJ_FORM_ARRAY && most > 1 ? "%s%s = ANY (?)" : "%s%s = ?",
				text.len > 0 ? " AND " : "", (char *) list_nth(key_names, i));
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

	foreach(cell, source->leaves)
		shapes = list_append_unique(
			shapes, makeString(describe_leaf(source, lfirst(cell), key_names, one_key)));
	initStringInfo(&text);
	foreach(cell, shapes)
		appendStringInfo(&text, "%s%s", text.len > 0 ? "; " : "", strVal(lfirst(cell)));
	return text.data;
}

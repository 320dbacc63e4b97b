/*
 * prefetch.c
 *		Tells the calls of get() and its kin which keys their statement comes to next.
 *
 * A plan node that holds coming rows registers an LjPrefetch for each call that those
 * rows are sure to reach.  A function gets no pointer to its plan.  But what it keeps
 * between calls is in the memory context of its statement, and by that it finds the
 * statement's prefetches.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "named/catalog/own_scan.h"
#include "named/rows/registry.h"
#include "named/sql/arguments.h"
#include "named/sql/prefetch.h"
#include "source/write_guard.h"
#include "store/range/range_node.h"

typedef struct Member
{
	LjPrefetch prefetch;
	bool trusted; /* not to change an answer */
	bool started;
	bool ended;
	LjArguments *arguments;
} Member;

/* The prefetches of one statement for one lookup. */
typedef struct Team
{
	dlist_node link;
	MemoryContextCallback callback;
	EState *estate;
	Oid relid;
	List *members;
	int turn;
	uint64 serial; /* of the lookup that access and arguments were made for */
	LjAccess access;
} Team;

bool (*lj_find_by_guessing)(LjAccess *access, const LjProbe *probe, LjMatches *matches);

static dlist_head teams = DLIST_STATIC_INIT(teams);

/* Is it a call of a function that reads a lookup by key, and writes none? */
bool
lj_is_probe(const Node *node)
{
	const char *const names[] = {"get", "get_or_default", "get_or_error", "get_all",
								 "has", "match_count"};
	const FuncExpr *call = (const FuncExpr *) node;
	const char *name;

	if (!IsA(node, FuncExpr) || call->funcid < FirstNormalObjectId ||
		list_length(call->args) < 2 || call->funcvariadic ||
		get_func_namespace(call->funcid) != get_namespace_oid("lookupjoin", true) ||
		!lj_is_lookup(lj_probed_lookup(call)))
		return false;
	name = get_func_name(call->funcid);
	for (int i = 0; i < lengthof(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}

Oid
lj_probed_lookup(const FuncExpr *call)
{
	return get_typ_typrelid(exprType(linitial(call->args)));
}

/*
 * Is a lookup likely to follow its table, or to load it for the first probe?  Planning
 * must not fail on the source, so this only guesses which relation that is.
 */
static bool
needs_no_batches(Oid relid, const LjOptions *options)
{
	const RangeVar *name = options->source;
	Oid schema = name->schemaname != NULL ? get_namespace_oid(name->schemaname, true)
										  : get_rel_namespace(relid);
	HeapTuple tuple = SearchSysCacheCopy2(RELNAMENSP, CStringGetDatum(name->relname),
										  ObjectIdGetDatum(schema));
	Form_pg_class source;

	if (!HeapTupleIsValid(tuple))
		return false;
	source = (Form_pg_class) GETSTRUCT(tuple);
	if (!options->follow &&
		!(options->may_follow && source->relkind == RELKIND_RELATION) &&
		!(options->mode == LJ_MODE_AUTO && lj_options_may_spill(options) &&
		  lj_auto_loads_first((LjOutlook){.source_rows = source->reltuples})))
		return false;
	return !ConditionalLockRelationOid(source->oid, AccessShareLock) ||
		   !lj_has_own_scan(source->oid);
}

static bool
asks_for_several(const LjOptions *options)
{
	return (options->mode == LJ_MODE_CACHED || options->mode == LJ_MODE_AUTO) &&
		   (options->key != NIL || options->asks_prefixes) &&
		   !lj_options_trust_rows(options);
}

/* The most keys in one of a lookup's requests, or 0 if it never asks for several. */
int
lj_prefetch_batch_size(Oid relid)
{
	LjOptions options;

	lj_read_options(relid, &options);
	if (!asks_for_several(&options) ||
		(options.source != NULL && needs_no_batches(relid, &options)))
		return 0;
	return options.batch_size > 0 ? options.batch_size : lj_batch_size;
}

static Team *
find_team(MemoryContext statement, Oid relid)
{
	dlist_iter iter;

	dlist_foreach(iter, &teams)
	{
		Team *team = dlist_container(Team, link, iter.cur);

		if (team->estate->es_query_cxt == statement && team->relid == relid)
			return team;
	}
	return NULL;
}

static void
forget_team(void *team)
{
	dlist_delete(&((Team *) team)->link);
}

/* While the statement starts, in its memory context. */
void
lj_prefetch_register(EState *estate, LjPrefetch prefetch)
{
	Team *team = find_team(estate->es_query_cxt, prefetch.relid);
	LjNamed *lookup = lj_registry_peek(prefetch.relid);
	Member *member = palloc(sizeof(Member));

	if (team == NULL)
	{
		team = palloc(sizeof(Team));
		*team = (Team){.callback = {forget_team, team}, estate, prefetch.relid};
		MemoryContextRegisterResetCallback(estate->es_query_cxt, &team->callback);
		dlist_push_head(&teams, &team->link);
	}
	*member = (Member){prefetch, estate->es_plannedstmt->resultRelations == NIL};
	team->members = lappend(team->members, member);

	/* A lookup that holds nothing will miss the very first key. */
	if ((member->trusted || prefetch.neighbours == NIL) &&
		(lookup == NULL || lj_holding_usage(&lookup->holding).rows == 0))
		*prefetch.wanted = true;
}

static bool
fires_between_rows(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	bool fires = lj_fires_between_rows(table);

	table_close(table, NoLock);
	return fires;
}

/* A function sees what its statement has written so far, and so must not ask early. */
static bool
might_see_writes(const PlannedStmt *statement, const List *lookups)
{
	List *servers = lj_servers_of(lj_tables_written_by(statement));
	List *written = NIL;

	foreach_int(index, statement->resultRelations)
	{
		Oid target = rt_fetch(index, statement->rtable)->relid;

		written =
			list_concat(written, find_all_inheritors(target, AccessShareLock, NULL));
	}
	foreach_oid(relid, written)
		if (lj_is_lookup(relid) || fires_between_rows(relid))
			return true;
	foreach_oid(member, lookups)
	{
		const LjNamed *lookup = lj_registry_peek(member);

		if (lookup == NULL ||
			(!lj_options(lookup)->simple && lookup->origin.fingerprint.hash == 0) ||
			lj_is_exposed(lookup->origin.exposure, servers) ||
			list_length(list_difference_oid(written, lookup->origin.fingerprint.relids)) <
				list_length(written))
			return true;
	}
	return false;
}

/* A wrapper that we do not know may answer several keys with its whole table. */
bool
lj_takes_batches(const LjSource *source)
{
	const LjLeaf *leaf = source != NULL ? linitial(source->leaves) : NULL;

	return leaf != NULL && (leaf->batched || !leaf->wrapper->untried);
}

/* Returns whether the member takes part in the next batch. */
static bool
enlist(Team *team, Member *member)
{
	LjShape *shape = &team->access.lookup->shape;
	int nkeys = shape->asked->ncolumns;
	Oid types[LJ_MAX_KEY_COLUMNS];
	MemoryContext old;

	if (list_length(member->prefetch.types) != shape->definition.nidentity ||
		!lj_takes_batches(team->access.lookup->origin.source))
		return false;
	ResetExprContext(member->prefetch.econtext);
	old = MemoryContextSwitchTo(member->prefetch.econtext->ecxt_per_tuple_memory);
	member->trusted =
		member->trusted ||
		!might_see_writes(team->estate->es_plannedstmt,
						  lcons_oid(team->relid, list_copy(member->prefetch.neighbours)));
	MemoryContextSwitchTo(team->estate->es_query_cxt);
	for (int i = 0; i < nkeys; i++)
		types[i] = list_nth_oid(member->prefetch.types, i);
	if (member->trusted && member->arguments == NULL)
		member->arguments = lj_arguments_create(shape, types, nkeys);
	MemoryContextSwitchTo(old);
	*member->prefetch.wanted |= member->trusted;
	return member->trusted;
}

static bool
next_key(Member *member, LjProbe *probe)
{
	const LjPrefetch *prefetch = &member->prefetch;
	MemoryContext old = MemoryContextSwitchTo(prefetch->econtext->ecxt_per_tuple_memory);
	NullableDatum args[LJ_MAX_KEY_COLUMNS];

	do
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(prefetch->econtext);
		member->ended = !prefetch->next(prefetch->arg, !member->started, args);
		member->started = true;
	} while (!member->ended && !lj_arguments_convert(member->arguments, args, probe));
	MemoryContextSwitchTo(old);
	return !member->ended;
}

/* An LjProducer.  The members take turns, so that the nearest rows come first. */
static void
each_coming_key(void *arg, LjConsumer consume, void *consume_arg)
{
	Team *team = arg;
	int count = list_length(team->members);
	LjProbe probe;

	foreach_ptr(Member, member, team->members)
	{
		member->started = false;
		member->ended = !enlist(team, member);
	}
	team->access.blind = true;
	for (int idle = 0; idle < count; idle++)
	{
		Member *member = list_nth(team->members, team->turn = (team->turn + 1) % count);

		if (member->ended || !next_key(member, &probe))
			continue;
		team->access.blind = false;
		if (!consume(consume_arg, probe.values, probe.nulls))
			return;
		idle = -1;
	}
}

static bool
has_column(Node *node, void *unused)
{
	return node != NULL &&
		   (IsA(node, Var) ||
			(IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC) ||
			expression_tree_walker(node, has_column, NULL));
}

/* Keys are guessed only in a function or a loop, and only those that it hands in. */
static LjAccess *
make_guessing_access(LjNamed *lookup, const FmgrInfo *call)
{
	MemoryContext statement = call->fn_mcxt;
	LjAccess *access;

	if (!asks_for_several(lj_options(lookup)) || lj_options(lookup)->simple ||
		has_column(call->fn_expr, NULL) ||
		(lj_running != NULL && lj_running->outer == NULL &&
		 lj_running->query->estate->es_query_cxt == statement &&
		 !lj_sends_to_routine(lj_running->query)))
		return NULL;
	access = MemoryContextAlloc(statement, sizeof(LjAccess));
	*access = lj_latest_access(lookup);
	access->find_missing = lj_find_by_guessing;
	return access;
}

/* How a call uses a lookup, or NULL if it asks for one key at a time. */
LjAccess *
lj_prefetching_access(LjNamed *lookup, const FmgrInfo *call)
{
	Team *team = find_team(call->fn_mcxt, lookup->shape.definition.relid);

	if (team == NULL)
		return make_guessing_access(lookup, call);
	if (team->serial == lookup->serial)
		return &team->access;
	foreach_ptr(Member, member, team->members)
		member->arguments = NULL;
	team->serial = lookup->serial;
	team->access = lj_latest_access(lookup);
	team->access.coming = (LjKeyStream){each_coming_key, team};
	team->access.blind = true;
	return &team->access;
}

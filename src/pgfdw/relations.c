/*
 * relations.c
 *		Remembers what the relations behind postgres_fdw tables really are.
 *
 * A foreign table says nothing of that.  It may stand for a view with effects, or for
 * another foreign table, and its columns need not have the real types.  What cannot be
 * learnt counts as unsafe.
 *
 * A view is looked at again in each transaction.  What is known of a table is kept for
 * a minute, so that a short query need not wait for it, and is used in a later
 * transaction only for keys that no change of type could lose in silence.  For such keys
 * a changed type fails the request, and that drops all that is known.
 */
#include "postgres.h"

#include <math.h>

#include "access/table.h"
#include "access/xact.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "pgfdw/pgfdw.h"

#define KEPT_MS 60000

/* A foreign table or a foreign server, as one user sees it. */
typedef struct Subject
{
	Oid oid;
	Oid user;
} Subject;

typedef struct TableEntry
{
	Subject subject;
	LjRemoteTable *table;
} TableEntry;

typedef struct ServerEntry
{
	Subject subject;
	LjRemoteServer server;
	TimestampTz learnt;
} ServerEntry;

typedef struct Memo
{
	Size entry_size;
	MemoryContext context;
	HTAB *entries;
	bool is_void; /* it is emptied before the next question */
} Memo;

static Memo tables = {sizeof(TableEntry), .is_void = true};
static Memo servers = {sizeof(ServerEntry), .is_void = true};
static uint64 transaction;

void
lj_forget_remote_tables(void)
{
	tables.is_void = servers.is_void = true;
}

static void
catalog_changed(Datum unused, int cache, uint32 hash)
{
	tables.is_void = true;
	servers.is_void |= cache == FOREIGNSERVEROID || cache == USERMAPPINGOID;
}

static void
count_transaction(XactEvent event, void *unused)
{
	transaction++;
}

void
lj_remote_table_init(void)
{
	const int caches[] = {ATTNUM, FOREIGNTABLEREL, FOREIGNSERVEROID, USERMAPPINGOID};

	for (int i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], catalog_changed, (Datum) 0);
	RegisterXactCallback(count_transaction, NULL);
}

static void
clear_if_void(Memo *memo)
{
	HASHCTL control = {.keysize = sizeof(Subject), .entrysize = memo->entry_size};

	if (!memo->is_void)
		return;
	if (memo->context == NULL)
		memo->context = AllocSetContextCreate(
			TopMemoryContext, "lookupjoin remote tables", ALLOCSET_SMALL_SIZES);
	memo->entries = NULL;
	MemoryContextReset(memo->context);
	control.hcxt = memo->context;
	memo->entries = hash_create("lookupjoin remote tables", 16, &control,
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	memo->is_void = false;
}

static Oid
reading_user(Oid user)
{
	return OidIsValid(user) ? user : GetUserId();
}

static void *
find(const Memo *memo, Oid oid, Oid user)
{
	return memo->entries == NULL
			   ? NULL
			   : hash_search(memo->entries, &(Subject){oid, reading_user(user)},
							 HASH_FIND, NULL);
}

static Size
size_of(int ncolumns)
{
	return sizeof(LjRemoteTable) + ncolumns * sizeof(LjRemoteColumn);
}

static LjRemoteTable *
copy_table(MemoryContext context, const LjRemoteTable *table)
{
	Size size = size_of(table->ncolumns);

	return memcpy(MemoryContextAlloc(context, size), table, size);
}

static bool
is_recent(TimestampTz learnt)
{
	return !TimestampDifferenceExceeds(learnt, GetCurrentTransactionStartTimestamp(),
									   KEPT_MS);
}

/* Has it been learnt in this transaction? */
bool
lj_is_fresh(const LjRemoteTable *table)
{
	return table->transaction == transaction;
}

/* A copy of the latest answer, however old; or NULL.  No server is asked. */
LjRemoteTable *
lj_last_known_remote_table(Oid relid, Oid user)
{
	const TableEntry *entry = find(&tables, relid, user);

	return entry != NULL ? copy_table(CurrentMemoryContext, entry->table) : NULL;
}

/* The same, but only if it will do for a question. */
LjRemoteTable *
lj_recall_remote_table(LjInquiry question)
{
	const TableEntry *entry =
		tables.is_void ? NULL : find(&tables, question.relid, question.user);
	const LjRemoteTable *table = entry != NULL ? entry->table : NULL;

	if (table == NULL || (question.wants_statistics && !table->has_statistics))
		return NULL;
	if (!lj_is_fresh(table) &&
		(question.must_be_fresh || !table->is_table || !is_recent(table->learnt)))
		return NULL;
	return copy_table(CurrentMemoryContext, table);
}

static void
remember(const LjRemoteTable *table)
{
	LjRemoteTable *copy = copy_table(tables.context, table);
	bool found;
	TableEntry *entry = hash_search(tables.entries, &(Subject){table->relid, table->user},
									HASH_ENTER, &found);

	if (found)
		pfree(entry->table);
	entry->table = copy;
}

static LjRemoteServer
learn_server(const LjInquiry *question, Snapshot snapshot, int *queries)
{
	Subject subject = {GetForeignServerIdByRelId(question->relid),
					   reading_user(question->user)};
	ServerEntry *entry;
	LjRemoteServer server;

	clear_if_void(&servers);
	entry = find(&servers, subject.oid, subject.user);
	if (entry != NULL && is_recent(entry->learnt))
		return entry->server;
	server = lj_ask_about_server(question->relid, subject.user, snapshot);
	(*queries)++;
	entry = hash_search(servers.entries, &subject, HASH_ENTER, NULL);
	*entry = (ServerEntry){subject, server, GetCurrentTimestamp()};
	return server;
}

/* A record that says the worst of everything. */
static LjRemoteTable *
create_table(const LjInquiry *question, LjRemoteServer server)
{
	Relation relation = table_open(question->relid, AccessShareLock);
	int ncolumns = RelationGetNumberOfAttributes(relation);
	LjRemoteTable *table = palloc0(size_of(ncolumns));

	table_close(relation, NoLock);
	*table = (LjRemoteTable){question->relid,
							 reading_user(question->user),
							 server,
							 transaction,
							 GetCurrentTimestamp(),
							 question->wants_statistics,
							 .why_unrepeatable =
								 "the remote catalog does not show what the relation is",
							 .most_rows = INFINITY,
							 .rows = -1,
							 .ncolumns = ncolumns};
	return table;
}

bool
lj_share_connection(const LjInquiry *a, const LjInquiry *b)
{
	return reading_user(a->user) == reading_user(b->user) &&
		   GetForeignServerIdByRelId(a->relid) == GetForeignServerIdByRelId(b->relid);
}

/* The record for a question among those that are being asked for, which it may join. */
static LjRemoteTable *
share_table(List **asked, const LjInquiry *question, LjRemoteServer server)
{
	foreach_ptr(LjRemoteTable, table, *asked)
	{
		if (table->relid != question->relid)
			continue;
		table->has_statistics |= question->wants_statistics;
		return table;
	}
	*asked = lappend(*asked, create_table(question, server));
	return llast(*asked);
}

/* Answers some LjInquirys, and returns how many remote queries that took. */
int
lj_learn_remote_tables(List *questions, Snapshot snapshot)
{
	int queries = 0;
	ListCell *cell;

	clear_if_void(&tables);
	foreach_ptr(LjInquiry, inquiry, questions)
		inquiry->answer = lj_recall_remote_table(*inquiry);
	foreach_ptr(const LjInquiry, leader, questions)
	{
		List *asked = NIL;
		LjRemoteServer server;

		if (leader->answer != NULL)
			continue;
		server = learn_server(leader, snapshot, &queries);
		foreach_ptr(LjInquiry, question, questions)
			if (question->answer == NULL && lj_share_connection(leader, question))
				question->answer = share_table(&asked, question, server);
		queries += lj_ask_about_tables(asked, snapshot);
		foreach(cell, asked)
			remember(lfirst(cell));
	}
	return queries;
}

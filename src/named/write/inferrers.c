/*
 * inferrers.c
 *		Takes the locks with which get_or_infer() makes up members.
 *
 * A fact load needs a dimension's lock only once it meets an unknown key, so its data
 * would decide the order of its locks.  Instead it takes those of all the dimensions that
 * it has asked so far, and waits for none of them while it holds another.
 *
 * A lock for each key would not do: two loads may meet the same keys in different orders.
 */
#include "postgres.h"

#include "tcop/utility.h"
#include "utils/memutils.h"

#include "named/write/versions.h"
#include "named/write/write.h"

/* Those with a source that get_or_infer() has been called on in this transaction. */
static List *lookups;
static List *sources;

static void
forget_inferrers(void *unused)
{
	lookups = sources = NIL;
}

/* For each call. */
void
lj_note_inferrer(LjNamed *lookup)
{
	static MemoryContextCallback forget = {forget_inferrers};
	const LjDefinition *definition = &lookup->shape.definition;
	MemoryContext old;
	Oid source;

	if (definition->options.simple || list_member_oid(lookups, definition->relid))
		return;
	lj_origin_resolve(lookup);
	source = lj_writers_table(lookup);
	old = MemoryContextSwitchTo(TopTransactionContext);
	if (sources == NIL)
	{
		sources = list_make1_oid(source);
		MemoryContextRegisterResetCallback(TopTransactionContext, &forget);
	}
	sources = list_append_unique_oid(sources, source);
	lookups = lappend_oid(lookups, definition->relid);
	MemoryContextSwitchTo(old);
}

static LockAcquireResult
acquire(Oid source, bool waits)
{
	LOCKTAG tag = lj_writers_lock(source);

	return LockAcquire(&tag, ExclusiveLock, false, !waits);
}

static void
release(Oid source)
{
	LOCKTAG tag = lj_writers_lock(source);

	LockRelease(&tag, ExclusiveLock, false);
}

/* Takes the other locks.  If one is busy, lets go of all, and returns that one. */
static Oid
take_others(Oid taken)
{
	foreach_oid(source, sources)
	{
		if (source == taken || acquire(source, false) != LOCKACQUIRE_NOT_AVAIL)
			continue;
		for (int i = 0; i < foreach_current_index(source); i++)
			if (list_nth_oid(sources, i) != taken)
				release(list_nth_oid(sources, i));
		release(taken);
		return source;
	}
	return InvalidOid;
}

/* A transaction that has the lookup's own lock already takes no other. */
void
lj_lock_to_infer(LjNamed *lookup)
{
	Oid source;

	if (lj_options(lookup)->simple)
		return;
	PreventCommandIfReadOnly("get_or_infer()");
	lj_origin_resolve(lookup);
	source = lj_writers_table(lookup);
	if (acquire(source, true) != LOCKACQUIRE_OK)
		return;
	while (OidIsValid(source = take_others(source)))
		acquire(source, true);
}

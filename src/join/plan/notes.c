/*
 * notes.c
 *		Remembers what has been worked out about a relation or a query level.
 *
 * The planner asks about the same table once for each way of joining it, which in a large
 * query is many thousand times, and it has no field in which we could keep the answer.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "join/plan/notes.h"

typedef struct Entry
{
	void *subject;
	MemoryContextCallback callback;
	LjNotes notes;
} Entry;

static HTAB *entries;

/* Some of them, by a few bits of their hash.  Most searches end here. */
static Entry *recent[64];

static inline Entry **
recent_place(void *subject)
{
	return &recent[lj_hash_integer((intptr_t) subject) % lengthof(recent)];
}

static void
forget(void *entry)
{
	*recent_place(((Entry *) entry)->subject) = NULL;
	hash_search(entries, &((Entry *) entry)->subject, HASH_REMOVE, NULL);
}

static uint32
hash_subject(const void *key, Size size)
{
	return (uint32) lj_hash_integer(*(const intptr_t *) key);
}

/*
 * The notes on one of the planner's structs, zeroed at first.  They last as long as its
 * memory context, and what they point to must be allocated there.
 */
LjNotes *
lj_notes_on(void *subject)
{
	Entry *entry = *recent_place(subject);
	bool found;

	if (entry != NULL && entry->subject == subject)
		return &entry->notes;
	if (entries == NULL)
	{
		HASHCTL control = {
			.keysize = sizeof(void *), .entrysize = sizeof(Entry), .hash = hash_subject};

		entries = hash_create("lookupjoin planner notes", 16, &control,
							  HASH_ELEM | HASH_FUNCTION);
	}
	entry = hash_search(entries, &subject, HASH_ENTER, &found);
	if (!found)
	{
		*entry = (Entry){subject, {forget, entry}};
		MemoryContextRegisterResetCallback(GetMemoryChunkContext(subject),
										   &entry->callback);
	}
	*recent_place(subject) = entry;
	return &entry->notes;
}

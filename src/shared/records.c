/*
 * records.c
 *		Keeps a record of each shared lookup, in a dynamic shared area.
 *
 * All that lies in the server's fixed shared memory is a few dozen bytes, from the slack
 * that it keeps for such uses.  So the library need not be preloaded.  The area is made
 * by the first load, and lasts until the server stops.
 */
#include "postgres.h"

#include "storage/shmem.h"
#include "utils/memutils.h"

#include "shared/records.h"

LjDirectory *lj_directory = NULL;
dsa_area *lj_directory_area = NULL;

/* Sets lj_directory, without the area. */
void
lj_directory_locate(void)
{
	LjDirectory *directory;
	bool found;

	if (lj_directory != NULL)
		return;
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	directory = ShmemInitStruct("lookupjoin", sizeof(LjDirectory), &found);
	if (!found)
	{
		memset(directory, 0, sizeof(LjDirectory));
		LWLockInitialize(&directory->lock, LWLockNewTrancheId());
	}
	LWLockRelease(AddinShmemInitLock);
	LWLockRegisterTranche(directory->lock.tranche, "lookupjoin");
	lj_directory = directory;
}

/* Has any connection used a shared lookup since the server started? */
bool
lj_directory_exists(void)
{
	lj_directory_locate();
	return lj_directory->area != DSM_HANDLE_INVALID;
}

static void
attach_area(void)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	dsa_area *area;

	lj_directory_locate();
	LWLockAcquire(&lj_directory->lock, LW_EXCLUSIVE);
	if (lj_directory_exists())
		area = dsa_attach(lj_directory->area);
	else
	{
		area = dsa_create(lj_directory->lock.tranche);
		dsa_pin(area);
		lj_directory->area = dsa_get_handle(area);
	}
	dsa_pin_mapping(area);
	lj_directory_area = area;
	lj_directory_unlock();
	MemoryContextSwitchTo(old);
}

/* Makes the directory, if there is none. */
void
lj_directory_attach(void)
{
	if (lj_directory_area == NULL)
		attach_area();
}

void
lj_directory_lock(LWLockMode mode)
{
	lj_directory_attach();
	LWLockAcquire(&lj_directory->lock, mode);
}

/* Under the lock.  Returns NULL if there is no such record, and none is to be made. */
LjCopyRecord *
lj_directory_find(Oid database, Oid relid, bool create)
{
	dsa_pointer pointer;
	LjCopyRecord *created;

	lj_foreach_record(LjCopyRecord, copy, lj_directory->copies)
		if (copy->history.database == database && copy->history.relid == relid)
			return copy;
	if (!create)
		return NULL;
	pointer = dsa_allocate(lj_directory_area, sizeof(LjCopyRecord));
	created = lj_record_at(pointer);
	*created = (LjCopyRecord){lj_directory->copies, .history = {database, relid}};
	pg_atomic_init_u64(&created->probes, 0);
	pg_atomic_init_u64(&created->not_found, 0);
	lj_directory->copies = pointer;
	return created;
}

/* Under the lock.  The lookup may be NULL, and so may the result. */
LjImageRecord *
lj_directory_current(const LjCopyRecord *copy)
{
	lj_foreach_record(LjImageRecord, record, copy ? copy->images : InvalidDsaPointer)
		if (lj_record_is_current(record))
			return record;
	return NULL;
}

static void
unlink_record(dsa_pointer *link, dsa_pointer next)
{
	dsa_pointer record = *link;

	*link = next;
	dsa_free(lj_directory_area, record);
}

static void
collect_images(LjCopyRecord *copy)
{
	LjImageRecord *record;

	for (dsa_pointer *link = &copy->images; (record = lj_record_at(*link)) != NULL;)
	{
		dsa_pointer data = record->data;

		if (!lj_record_is_garbage(record))
		{
			link = &record->next;
			continue;
		}
		unlink_record(link, record->next);
		if (DsaPointerIsValid(data))
			dsa_free(lj_directory_area, data);
	}
}

/* Under the lock: frees the records of images that have been let go. */
void
lj_directory_collect(void)
{
	LjCopyRecord *copy;

	for (dsa_pointer *link = &lj_directory->copies; (copy = lj_record_at(*link)) != NULL;)
	{
		collect_images(copy);
		if (DsaPointerIsValid(copy->images) || copy->history.loading ||
			copy->history.last_error[0] != '\0')
			link = &copy->next;
		else
			unlink_record(link, copy->next);
	}
}

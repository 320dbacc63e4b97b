/*
 * records.c
 *		Keeps a record of each shared lookup, in a dynamic shared area.
 *
 * All that lies in the server's fixed shared memory is a few dozen bytes, from the slack
 * that it keeps for such uses.  So the library need not be preloaded.  The area is made
 * by the first load, and lasts until the server stops.
 *
 * Each version of the library has a directory of its own: see stamp.c.
 */
#include "postgres.h"

#include "access/transam.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "shared/records.h"
#include "shared/stamp.h"

/* All versions share this, so it must never change. */
typedef struct Succession
{
	char stamp[LJ_STAMP_SIZE]; /* of the last process to look for its directory */
	TransactionId since;	   /* when that took over from another, if it did */
} Succession;

/* The directory of version 0.2.0, which knows of no other. */
typedef struct UnstampedDirectory
{
	LWLock lock;
	dsa_handle area;
	uint64 rest[2];
} UnstampedDirectory;

LjDirectory *lj_directory = NULL;
dsa_area *lj_directory_area = NULL;

static Succession *succession;

/* Under AddinShmemInitLock.  A new one is zeroed, but for a lock at its head. */
static void *
find_struct(const char *name, Size size, bool has_lock)
{
	bool found;
	void *data = ShmemInitStruct(name, size, &found);

	if (!found)
		memset(data, 0, size);
	if (!found && has_lock)
		LWLockInitialize(data, LWLockNewTrancheId());
	return data;
}

/* Likewise.  To look for a name is to make it, so it is made as 0.2.0 would. */
static void
take_over(void)
{
	const UnstampedDirectory *unstamped =
		find_struct("lookupjoin", sizeof(UnstampedDirectory), true);

	succession = find_struct("lookupjoin succession", sizeof(Succession), false);
	if (strcmp(succession->stamp, lj_stamp) == 0)
		return;
	if (succession->stamp[0] != '\0' || unstamped->area != DSM_HANDLE_INVALID)
		succession->since = ReadNextTransactionId();
	strlcpy(succession->stamp, lj_stamp, LJ_STAMP_SIZE);
}

/* Sets lj_directory, without the area. */
void
lj_directory_locate(void)
{
	char name[SHMEM_INDEX_KEYSIZE];
	LjDirectory *directory;

	if (lj_directory != NULL)
		return;
	snprintf(name, sizeof(name), "lookupjoin %s", lj_stamp);
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	take_over();
	directory = find_struct(name, sizeof(LjDirectory), true);
	LWLockRelease(AddinShmemInitLock);
	LWLockRegisterTranche(directory->lock.tranche, "lookupjoin");
	lj_directory = directory;
}

/* Has another version of the library been at work since this transaction wrote? */
bool
lj_directory_had_other_version(TransactionId writer)
{
	bool result;

	lj_directory_locate();
	LWLockAcquire(AddinShmemInitLock, LW_SHARED);
	result = strcmp(succession->stamp, lj_stamp) != 0 ||
			 TransactionIdPrecedes(writer, succession->since);
	LWLockRelease(AddinShmemInitLock);
	return result;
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

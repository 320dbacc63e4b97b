/*
 * image.c
 *		Holds, publishes and withdraws the images of shared lookups.
 *
 * A connection keeps its hold from one transaction to the next, since mapping an image
 * costs more than a short transaction does.  So that idle connections do not keep a
 * replaced image alive, they are sent the signal that has a backend catch up on
 * invalidation messages.  That runs an empty transaction, at whose end they let go.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/procsignal.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "shared/backing.h"

/* A process has one for each image, whatever the number of its holds. */
struct LjImage
{
	dlist_node link;
	LjCopyRecord *copy;
	LjImageRecord *record; /* NULL if it is not held */
	LjImage *base;		   /* of a patch, which has one of its holds */
	LjMapping mapping;
	int nholds;
	int noffers;
};

/* What is left to do, outside the lock, for an image and base no longer kept. */
typedef struct Leftover
{
	int count;
	dsm_handle segments[2];
	uint64 files[2]; /* their ids, if nobody holds them */
	List *holders;
} Leftover;

static dlist_head held = DLIST_STATIC_INIT(held);

static inline uint8 *
hold_of(LjImageRecord *record, const PGPROC *process)
{
	return &record->holds[process - ProcGlobal->allProcs];
}

static uint64
file_to_remove(LjImageRecord *record)
{
	return record->placement == LJ_IN_FILE && lj_record_is_garbage(record) ? record->id
																		   : 0;
}

static void
let_go(LjImage *image)
{
	LjImageRecord *record = image->record;
	uint64 file;

	if (record == NULL)
		return;
	image->record = NULL;
	dlist_delete(&image->link);
	lj_backing_unmap(record, &image->mapping);
	lj_directory_lock(LW_EXCLUSIVE);
	*hold_of(record, MyProc) = LJ_NOT_HELD;
	record->nholders--;
	file = file_to_remove(record);
	lj_directory_unlock();
	if (file != 0)
		lj_backing_remove_file(file);
}

static void
let_go_of_all(int code, Datum unused)
{
	LWLockReleaseAll();
	while (!dlist_is_empty(&held))
		let_go(dlist_head_element(LjImage, link, &held));
}

static void
end_hold(void *arg)
{
	for (LjImage *image = arg, *base; image != NULL && --image->nholds == 0; image = base)
	{
		base = image->base;
		let_go(image);
		pfree(image);
	}
}

static LjImage *
find_held(const LjImageRecord *record)
{
	dlist_iter iter;

	dlist_foreach(iter, &held)
		if (dlist_container(LjImage, link, iter.cur)->record == record)
			return dlist_container(LjImage, link, iter.cur);
	return NULL;
}

static LjImage *
hold_one(LjCopyRecord *copy, LjImageRecord *record, LjImage *base, MemoryContext owner)
{
	static bool exit_is_watched = false;
	MemoryContextCallback *release = MemoryContextAlloc(owner, sizeof(*release));
	LjImage *image = find_held(record);

	if (!exit_is_watched)
		before_shmem_exit(let_go_of_all, (Datum) 0);
	exit_is_watched = true;
	if (image == NULL)
	{
		image = MemoryContextAlloc(TopMemoryContext, sizeof(LjImage));
		*image = (LjImage){.copy = copy, .record = record, .base = base};
		if (base != NULL)
			base->nholds++;
		dlist_push_head(&held, &image->link);
		*hold_of(record, MyProc) = LJ_HELD;
		record->nholders++;
	}
	image->nholds++;
	*release = (MemoryContextCallback){end_hold, image};
	MemoryContextRegisterResetCallback(owner, release);
	return image;
}

/* Under the lock. */
static LjImage *
start_hold(LjCopyRecord *copy, LjImageRecord *record, MemoryContext owner)
{
	LjImageRecord *base = lj_record_at(record->base);

	return hold_one(copy, record, base != NULL ? hold_one(copy, base, NULL, owner) : NULL,
					owner);
}

static bool
map_image(LjImage *image)
{
	for (; image != NULL; image = image->base)
		if (image->mapping.data == NULL &&
			!lj_backing_map(image->record, &image->mapping))
			return false;
	return true;
}

/* Returns the current image of a lookup, or NULL if it has none of this version. */
LjImage *
lj_image_hold(Oid relid, uint64 version, MemoryContext owner)
{
	for (;;)
	{
		LjCopyRecord *copy;
		LjImageRecord *record;
		LjImage *image = NULL;

		CHECK_FOR_INTERRUPTS();
		lj_directory_lock(LW_EXCLUSIVE);
		copy = lj_directory_find(MyDatabaseId, relid, false);
		record = lj_directory_current(copy);
		if (record != NULL && record->facts.version == version)
			image = start_hold(copy, record, owner);
		lj_directory_unlock();
		if (image == NULL || map_image(image))
			return image;
		if (lj_image_is_current(image))
			elog(ERROR, "the segment of a shared lookup is gone");
	}
}

/* In a parallel worker: returns the image that its leader uses, or NULL. */
LjImage *
lj_image_hold_offered(Oid relid, MemoryContext owner)
{
	LjCopyRecord *copy;
	LjImage *image = NULL;

	lj_directory_lock(LW_EXCLUSIVE);
	copy = lj_directory_find(MyDatabaseId, relid, false);
	lj_foreach_record(LjImageRecord, record, copy ? copy->images : InvalidDsaPointer)
		if (image == NULL && *hold_of(record, MyProc->lockGroupLeader) == LJ_OFFERED)
			image = start_hold(copy, record, owner);
	lj_directory_unlock();
	return image != NULL && map_image(image) ? image : NULL;
}

static void
count_offer(LjImage *image, int change)
{
	image->noffers += change;
	if (image->record == NULL)
		return;
	lj_directory_lock(LW_EXCLUSIVE);
	*hold_of(image->record, MyProc) = image->noffers > 0 ? LJ_OFFERED : LJ_HELD;
	lj_directory_unlock();
}

static void
end_offer(void *image)
{
	count_offer(image, -1);
	end_hold(image);
}

/* Holds an image for this process's parallel workers. */
void
lj_image_offer(LjImage *image, MemoryContext owner)
{
	MemoryContextCallback *end = MemoryContextAlloc(owner, sizeof(*end));

	*end = (MemoryContextCallback){end_offer, image};
	MemoryContextRegisterResetCallback(owner, end);
	image->nholds++;
	count_offer(image, 1);
}

/* The whole image that this one is, or is a patch of. */
LjImage *
lj_image_base(LjImage *image)
{
	return image->base != NULL ? image->base : image;
}

const char *
lj_image_data(const LjImage *image)
{
	return image->mapping.data;
}

const LjImageFacts *
lj_image_facts(const LjImage *image)
{
	return &image->record->facts;
}

bool
lj_image_is_current(const LjImage *image)
{
	return image->record != NULL && lj_record_is_current(image->record);
}

/* Is it older than a ttl, in microseconds, and time to try a load? */
bool
lj_image_is_due(const LjImage *image, int64 ttl)
{
	return ttl > 0 && GetCurrentTimestamp() >
						  Max(image->record->facts.read_at + ttl,
							  (TimestampTz) pg_atomic_read_u64(&image->record->retry_at));
}

void
lj_image_postpone(LjImage *image, int64 delay)
{
	pg_atomic_write_u64(&image->record->retry_at, GetCurrentTimestamp() + delay);
}

void
lj_image_count(LjImage *image, uint64 probes, uint64 not_found)
{
	if (image->record == NULL)
		return;
	pg_atomic_fetch_add_u64(&image->copy->probes, (int64) probes);
	pg_atomic_fetch_add_u64(&image->copy->not_found, (int64) not_found);
}

/* Under the lock. */
static LjImageRecord *
add_record(LjCopyRecord *copy, LjImageFacts facts, const LjImageRecord *base,
		   LjPlacement placement)
{
	dsa_pointer pointer =
		dsa_allocate0(lj_directory_area, offsetof(LjImageRecord, holds) + MaxBackends);
	LjImageRecord *record = lj_record_at(pointer);

	record->next = copy->images;
	record->self = pointer;
	record->base = base != NULL ? base->self : InvalidDsaPointer;
	record->id = ++lj_directory->last_id;
	record->facts = facts;
	record->placement = placement;
	pg_atomic_init_u32(&record->is_current, 0);
	pg_atomic_init_u64(&record->retry_at, 0);
	copy->images = pointer;
	return record;
}

/*
 * Makes an image that only the current memory context holds: a patch, if it is given a
 * base.  Returns NULL if it needs a file and may not have one, as the patch of an image
 * in memory may not.
 */
LjImage *
lj_image_create(Oid relid, LjImageFacts facts, LjImage *base, bool may_use_memory,
				bool may_use_disk, LjImageWriter write, void *arg)
{
	const LjImageRecord *lender = base != NULL ? base->record : NULL;
	LjPlacement placement = LJ_IN_FILE;
	LjCopyRecord *copy;
	LjImage *image = NULL;

	may_use_disk &= lender == NULL || lender->placement == LJ_IN_FILE;
	lj_directory_lock(LW_EXCLUSIVE);
	copy = lj_directory_find(MyDatabaseId, relid, true);
	if (may_use_memory)
		placement = lj_backing_choose(copy, lender, facts.bytes);
	if (placement != LJ_IN_FILE || may_use_disk)
		image = start_hold(copy, add_record(copy, facts, lender, placement),
						   CurrentMemoryContext);
	lj_directory_unlock();
	if (image != NULL)
		lj_backing_fill(image->record, &image->mapping, write, arg);
	return image;
}

/*
 * Under the lock.  Stops keeping a lookup's images, but for one that may be spared.  If
 * it fails, it has changed nothing.
 */
static Leftover
retire_current(const LjCopyRecord *copy, const LjImageRecord *spared)
{
	LjImageRecord *current = lj_directory_current(copy);
	Leftover leftover = {0};

	if (current == NULL)
		return leftover;
	for (int i = 0; i < MaxBackends; i++)
		if (current->holds[i] != LJ_NOT_HELD)
			leftover.holders = lappend_int(leftover.holders, ProcGlobal->allProcs[i].pid);
	pg_atomic_write_u32(&current->is_current, 0);
	lj_foreach_record(LjImageRecord, record, copy->images)
	{
		if (!record->is_kept || record == spared)
			continue;
		Assert(leftover.count < lengthof(leftover.files));
		record->is_kept = false;
		leftover.segments[leftover.count] = record->segment;
		leftover.files[leftover.count++] = file_to_remove(record);
	}
	return leftover;
}

static void
clear_leftover(Leftover leftover)
{
	for (int i = 0; i < leftover.count; i++)
	{
		if (leftover.segments[i] != DSM_HANDLE_INVALID)
			dsm_unpin_segment(leftover.segments[i]);
		if (leftover.files[i] != 0)
			lj_backing_remove_file(leftover.files[i]);
	}
	foreach_int(pid, leftover.holders)
		(void) SendProcSignal(pid, PROCSIG_CATCHUP_INTERRUPT, -1);
}

/*
 * Makes a new image the current one of its lookup.  If its base has been withdrawn since
 * it was held, the patch counts as withdrawn too.
 */
void
lj_image_publish(LjImage *image)
{
	LjCopyHistory *history = &image->copy->history;
	TimestampTz now = GetCurrentTimestamp();
	const LjImageRecord *base = image->base != NULL ? image->base->record : NULL;
	Leftover leftover = {0};

	lj_directory_lock(LW_EXCLUSIVE);
	if (base == NULL || base->is_kept)
	{
		leftover = retire_current(image->copy, base);
		if (image->mapping.segment != NULL)
			dsm_pin_segment(image->mapping.segment);
		image->record->is_kept = true;
		pg_atomic_write_u32(&image->record->is_current, 1);
	}
	history->loads++;
	history->loaded_at = now;
	history->load_duration = now - image->record->facts.read_at;
	history->last_error[0] = '\0';
	lj_directory_unlock();
	clear_leftover(leftover);
}

/* Leaves a lookup without a current image. */
void
lj_image_withdraw(Oid database, Oid relid)
{
	LjCopyRecord *copy;
	Leftover leftover;

	lj_directory_lock(LW_EXCLUSIVE);
	copy = lj_directory_find(database, relid, false);
	leftover = retire_current(copy, NULL);
	if (copy != NULL)
		copy->history.last_error[0] = '\0';
	lj_directory_unlock();
	clear_leftover(leftover);

	lj_directory_lock(LW_EXCLUSIVE);
	lj_directory_collect();
	lj_directory_unlock();
}

/*
 * memory.c
 *		A memory budget that several tables share.
 */
#include "postgres.h"

#include <sys/mman.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "store/memory.h"

#define HUGE_PAGE_SIZE ((Size) 2 * 1024 * 1024)

/* Clearing or copying gigabytes takes long enough that it must answer a cancel. */
#define STEP_BYTES ((Size) 64 * 1024 * 1024)

void
lj_memory_init(LjMemory *memory, MemoryContext parent, Size limit, bool lasting)
{
	memory->context = lj_memory_context(parent);
	memory->limit = limit;
	memory->peak = 0;
	memory->lasting = lasting;
}

/*
 * Makes a context whose blocks never grow, so that all but tiny chunks are allocated at
 * their exact size and leave the count as soon as they are freed.
 */
MemoryContext
lj_memory_context(MemoryContext parent)
{
	/* With no minimum size it could be recycled, and keep its old chunk limit. */
	return AllocSetContextCreate(parent, "lookupjoin", 1024, 1024, 1024);
}

/* The bytes in use now.  Also keeps the peak, so call it after a large allocation. */
Size
lj_memory_used(LjMemory *memory)
{
	Size used = MemoryContextMemAllocated(memory->context, true);

	memory->peak = Max(memory->peak, used);
	return used;
}

/* The bytes that can still be allocated, less a margin for the allocator's headers. */
Size
lj_memory_room(LjMemory *memory)
{
	Size used = lj_memory_used(memory) + 512;

	return memory->limit > used ? memory->limit - used : 0;
}

/* Allocates memory that will be read at random, on huge pages where they fit in it. */
void *
lj_memory_alloc(MemoryContext context, Size size)
{
	char *start = MemoryContextAllocHuge(context, size);

#ifdef MADV_HUGEPAGE
	Size skip = TYPEALIGN(HUGE_PAGE_SIZE, start) - (uintptr_t) start;

	/* This is only advice: if it is refused, small pages serve. */
	if (size >= skip + HUGE_PAGE_SIZE)
		(void) madvise(start + skip, TYPEALIGN_DOWN(HUGE_PAGE_SIZE, size - skip),
					   MADV_HUGEPAGE);
#endif
	return start;
}

void
lj_memory_clear(void *start, Size bytes)
{
	for (Size done = 0; done < bytes; done += STEP_BYTES)
	{
		CHECK_FOR_INTERRUPTS();
		memset((char *) start + done, 0, Min(STEP_BYTES, bytes - done));
	}
}

void
lj_memory_copy(void *target, const void *source, Size bytes)
{
	for (Size done = 0; done < bytes; done += STEP_BYTES)
	{
		CHECK_FOR_INTERRUPTS();
		memcpy((char *) target + done, (const char *) source + done,
			   Min(STEP_BYTES, bytes - done));
	}
}

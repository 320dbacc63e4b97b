/*
 * memory.h
 *		A memory budget that several tables share.
 *
 * What is used is what the budget's context and its children have taken from the
 * operating system, so nothing allocated there can escape the count.
 */
#ifndef LJ_STORE_MEMORY_H
#define LJ_STORE_MEMORY_H

typedef struct LjMemory
{
	MemoryContext context;
	Size limit;
	Size peak;
	bool lasting; /* do its tables, and so their files, outlive a statement? */
} LjMemory;

extern void lj_memory_init(LjMemory *memory, MemoryContext parent, Size limit,
						   bool lasting);
extern MemoryContext lj_memory_context(MemoryContext parent);
extern Size lj_memory_used(LjMemory *memory);
extern Size lj_memory_room(LjMemory *memory);
extern void *lj_memory_alloc(MemoryContext context, Size size);
extern void lj_memory_clear(void *start, Size bytes);
extern void lj_memory_copy(void *target, const void *source, Size bytes);

/*
 * Brings memory into the processor's cache.  A tight loop of these waits for all of them
 * at once.  It is a real load, because a prefetch may be dropped if its page is not in
 * the TLB, and in a large table few are.
 */
static inline void
lj_memory_touch(const void *address)
{
	(void) *(const volatile char *) address;
}

#endif

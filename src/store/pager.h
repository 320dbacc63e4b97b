/*
 * pager.h
 *		A temporary file, read and written at random through a cache of fixed size.
 */
#ifndef LJ_STORE_PAGER_H
#define LJ_STORE_PAGER_H

#define LJ_PAGE_BYTES 4096

typedef struct LjPager LjPager;

extern LjPager *lj_pager_create(MemoryContext parent, bool lasting);
extern void lj_pager_destroy(LjPager *pager);
extern uint64 lj_pager_cached_bytes(const LjPager *pager);
extern void lj_pager_set_cache(LjPager *pager, Size bytes);
extern void lj_pager_extend(LjPager *pager, uint64 size);
extern void lj_pager_read(LjPager *pager, uint64 offset, void *data, Size size);
extern void lj_pager_write(LjPager *pager, uint64 offset, const void *data, Size size);
extern uint64 lj_pager_size(const LjPager *pager);

#endif

/*
 * pager.c
 *		A temporary file, read and written at random through a cache of fixed size.
 *
 * Callers copy bytes in and out, so no page is ever pinned.  A page's frame follows from
 * its number, so the memory needed does not grow with the file.  Bytes that were never
 * written read as zeros.
 *
 * This uses a temporary File, the layer below BufFile, whose one buffer would only copy
 * each page again.  A statement's file obeys temp_tablespaces and is closed by its
 * resource owner after an error.  A lasting one lies in the database's tablespace, and is
 * closed with its memory context.  Both obey temp_file_limit.  For EXPLAIN (BUFFERS), a
 * page counts as a temporary block, as any part of one does in a BufFile.
 */
#include "postgres.h"

#include "commands/tablespace.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "store/memory.h"
#include "store/pager.h"

#define NO_PAGE (-1)

typedef struct Frame
{
	int64 page;
	bool dirty;
	char data[LJ_PAGE_BYTES];
} Frame;

struct LjPager
{
	MemoryContext context;
	MemoryContextCallback callback;
	bool lasting;
	File file;
	int64 npages;	/* that the file is to have */
	int64 nwritten; /* that it has */
	Frame *frames;
	int64 nframes;
	Frame first; /* the one frame of the smallest cache */
};

static void
close_file(void *arg)
{
	LjPager *pager = arg;

	FileClose(pager->file);
}

/* Makes an empty file, with a cache of one page. */
LjPager *
lj_pager_create(MemoryContext parent, bool lasting)
{
	MemoryContext context = lj_memory_context(parent);
	LjPager *pager = MemoryContextAllocZero(context, sizeof(LjPager));

	pager->context = context;
	pager->lasting = lasting;
	pager->frames = &pager->first;
	pager->nframes = 1;
	pager->first.page = NO_PAGE;

	if (!lasting)
		PrepareTempTablespaces();
	pager->file = OpenTemporaryFile(lasting);
	if (lasting)
	{
		pager->callback.func = close_file;
		pager->callback.arg = pager;
		MemoryContextRegisterResetCallback(context, &pager->callback);
	}
	return pager;
}

void
lj_pager_destroy(LjPager *pager)
{
	if (!pager->lasting)
		close_file(pager);
	MemoryContextDelete(pager->context);
}

uint64
lj_pager_size(const LjPager *pager)
{
	return (uint64) pager->npages * LJ_PAGE_BYTES;
}

/* A stretch of the file that is this long, and starts a page, fits in the cache. */
uint64
lj_pager_cached_bytes(const LjPager *pager)
{
	return (uint64) pager->nframes * LJ_PAGE_BYTES;
}

/* The time, or zero if I/O is not timed. */
static instr_time
io_clock(void)
{
	instr_time now;

	INSTR_TIME_SET_ZERO(now);
	if (track_io_timing)
		INSTR_TIME_SET_CURRENT(now);
	return now;
}

static void
count_io(int64 *blocks, instr_time *time, instr_time start)
{
	instr_time end = io_clock();

	INSTR_TIME_ACCUM_DIFF(*time, end, start);
	(*blocks)++;
}

static void
write_page(LjPager *pager, int64 page, char *data)
{
	instr_time start = io_clock();

	if (FileWrite(pager->file, data, LJ_PAGE_BYTES, (off_t) page * LJ_PAGE_BYTES,
				  WAIT_EVENT_BUFFILE_WRITE) != LJ_PAGE_BYTES)
		ereport(ERROR,
				(errcode_for_file_access(), errmsg("could not write to file \"%s\": %m",
												   FilePathName(pager->file))));
	count_io(&pgBufferUsage.temp_blks_written, &pgBufferUsage.temp_blk_write_time, start);
	pager->nwritten = Max(pager->nwritten, page + 1);
}

static void
read_page(LjPager *pager, int64 page, char *data)
{
	instr_time start = io_clock();

	if (FileRead(pager->file, data, LJ_PAGE_BYTES, (off_t) page * LJ_PAGE_BYTES,
				 WAIT_EVENT_BUFFILE_READ) != LJ_PAGE_BYTES)
		ereport(ERROR,
				(errcode_for_file_access(),
				 errmsg("could not read file \"%s\": %m", FilePathName(pager->file))));
	count_io(&pgBufferUsage.temp_blks_read, &pgBufferUsage.temp_blk_read_time, start);
}

static void
flush_frame(LjPager *pager, Frame *frame)
{
	if (frame->dirty)
		write_page(pager, frame->page, frame->data);
	frame->dirty = false;
}

/* Empties the cache, and gives it about this much memory in all. */
void
lj_pager_set_cache(LjPager *pager, Size bytes)
{
	int64 nframes = (int64) (bytes / sizeof(Frame)) - 1;

	for (int64 i = 0; i < pager->nframes; i++)
	{
		CHECK_FOR_INTERRUPTS();
		flush_frame(pager, &pager->frames[i]);
	}
	if (pager->frames != &pager->first)
		pfree(pager->frames);
	pager->frames = &pager->first;
	pager->nframes = 1;
	pager->first.page = NO_PAGE;
	if (nframes <= 1)
		return;

	pager->frames = MemoryContextAllocHuge(pager->context, nframes * sizeof(Frame));
	pager->nframes = nframes;
	for (int64 i = 0; i < nframes; i++)
	{
		pager->frames[i].page = NO_PAGE;
		pager->frames[i].dirty = false;
	}
}

/*
 * Makes the file at least this long.  A lasting file takes its disk space now, so that a
 * full disk stops the write that needs it and not some later read.
 */
void
lj_pager_extend(LjPager *pager, uint64 size)
{
	static char zeros[LJ_PAGE_BYTES];
	int64 npages = (int64) ((size + LJ_PAGE_BYTES - 1) / LJ_PAGE_BYTES);

	while (pager->lasting && pager->nwritten < npages)
	{
		CHECK_FOR_INTERRUPTS();
		write_page(pager, pager->nwritten, zeros);
	}
	pager->npages = Max(pager->npages, npages);
}

static Frame *
get_frame(LjPager *pager, uint64 offset)
{
	int64 page = (int64) (offset / LJ_PAGE_BYTES);
	Frame *frame = &pager->frames[page % pager->nframes];

	Assert(page < pager->npages);
	if (frame->page != page)
	{
		flush_frame(pager, frame);
		frame->page = NO_PAGE;
		if (page < pager->nwritten)
			read_page(pager, page, frame->data);
		else
			memset(frame->data, 0, LJ_PAGE_BYTES);
		frame->page = page;
	}
	return frame;
}

void
lj_pager_read(LjPager *pager, uint64 offset, void *data, Size size)
{
	for (Size done = 0, part; done < size; done += part)
	{
		Size start = (offset + done) % LJ_PAGE_BYTES;

		part = Min(size - done, LJ_PAGE_BYTES - start);
		memcpy((char *) data + done, get_frame(pager, offset + done)->data + start, part);
	}
}

/* An aligned write of up to 8 bytes either happens whole or fails whole. */
void
lj_pager_write(LjPager *pager, uint64 offset, const void *data, Size size)
{
	for (Size done = 0, part; done < size; done += part)
	{
		Size start = (offset + done) % LJ_PAGE_BYTES;
		Frame *frame = get_frame(pager, offset + done);

		part = Min(size - done, LJ_PAGE_BYTES - start);
		memcpy(frame->data + start, (const char *) data + done, part);
		frame->dirty = true;
	}
}

/*
 * spill_file.h
 *		Runs of rows in a temporary file, each written once and then read once.
 */
#ifndef LJ_STORE_SPILL_FILE_H
#define LJ_STORE_SPILL_FILE_H

#include "utils/logtape.h"

#include "store/memory.h"
#include "store/row.h"

/* Rows go to a tape, and come from it, up to this many bytes at a time. */
#define LJ_PACKET_BYTES ((Size) 1024)

/* The memory that the file takes, and so does each run while it is written or read. */
#define LJ_SPILL_BUFFER_BYTES ((Size) BLCKSZ + LJ_PACKET_BYTES + 512)

typedef struct LjSpill LjSpill;

/* A zeroed run is empty, and ready to be written. */
typedef struct LjRun
{
	LogicalTape *tape;
	uint64 rows; /* that have not been read */
	char *packet;
	char *next; /* in it, where a row is written or read */
	char *end;	/* of its room, or of its rows */
} LjRun;

extern LjSpill *lj_spill_create(LjMemory *memory);
extern void lj_spill_destroy(LjSpill *spill);
extern uint64 lj_spill_disk_bytes(LjSpill *spill);
extern void lj_run_write(LjSpill *spill, LjRun *run, const LjLayout *layout,
						 const Datum *values, const bool *nulls);
extern void lj_run_finish(LjSpill *spill, LjRun *run);
extern int lj_run_read(LjSpill *spill, LjRun *run, const LjLayout *layout, LjRows rows);
extern void lj_run_discard(LjRun *run);

#endif

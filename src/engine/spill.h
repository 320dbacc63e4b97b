/*
 * spill.h
 *		Runs of rows in a temporary file, each written once and then read once.
 */
#ifndef LJ_SPILL_H
#define LJ_SPILL_H

#include "utils/logtape.h"

#include "engine/memory.h"
#include "engine/row.h"

/* The memory that the file takes, and so does each run while it is written or read. */
#define LJ_SPILL_BUFFER_BYTES ((Size) BLCKSZ + 512)

typedef struct LjSpill LjSpill;

/* A zeroed run is empty, and ready to be written. */
typedef struct LjRun
{
	LogicalTape *tape;
	uint64 rows;
	LjRow header; /* of the next row to read; zero before the first */
} LjRun;

extern LjSpill *lj_spill_create(LjMemory *memory);
extern void lj_spill_destroy(LjSpill *spill);
extern uint64 lj_spill_disk_bytes(LjSpill *spill);
extern void lj_run_write(LjSpill *spill, LjRun *run, const LjRow *row);
extern void lj_run_write_values(LjSpill *spill, LjRun *run, const LjLayout *layout,
								const Datum *values, const bool *nulls);
extern void lj_run_finish(LjSpill *spill, LjRun *run);
extern const LjRow *lj_run_read(LjSpill *spill, LjRun *run);
extern void lj_run_discard(LjRun *run);

#endif

/*
 * spill_join.h
 *		Joins a lookup side that is larger than memory, a part at a time.
 */
#ifndef LJ_SPILL_JOIN_H
#define LJ_SPILL_JOIN_H

#include "join/exec/node.h"
#include "store/spill_file.h"

typedef struct LjSpillJoin LjSpillJoin;

extern LjSpillJoin *lj_spill_join_create(LjNode *node, LjTable *table, uint64 other_disk);
extern void lj_spill_join_add(LjSpillJoin *spilled, Datum *values, bool *nulls);
extern LjDense *lj_spill_join_end_lookup_side(LjSpillJoin *spilled);
extern LjChunk *lj_spill_join_next_chunk(LjSpillJoin *spilled);
extern void lj_spill_join_destroy(LjSpillJoin *spilled);

#endif

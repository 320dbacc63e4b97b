/*
 * lane.h
 *		Carries the fields of a struct in a list of nodes, which PostgreSQL can copy.
 *
 * One function names each field once, and serves both to write the list and to read it.
 */
#ifndef LJ_PLAN_LANE_H
#define LJ_PLAN_LANE_H

#include "nodes/pg_list.h"
#include "nodes/value.h"

/* A list that is being written, or read. */
typedef struct LjLane
{
	List *items;
	bool writing;
	int position;
} LjLane;

static inline void *
lj_carry(LjLane *lane, void *item)
{
	if (lane->writing)
		lane->items = lappend(lane->items, item);
	return list_nth(lane->items, lane->position++);
}

static inline int
lj_carry_int(LjLane *lane, int value)
{
	return intVal(lj_carry(lane, makeInteger(value)));
}

/* For a list of structs, whose fields the caller goes on to carry. */
static inline List *
lj_carry_structs(LjLane *lane, List *structs, Size size)
{
	int count = lj_carry_int(lane, list_length(structs));

	while (list_length(structs) < count)
		structs = lappend(structs, palloc0(size));
	return structs;
}

#endif

/*
 * key_set.h
 *		The keys that a scan's lists and ORs name.
 */
#ifndef LJ_FDW_KEY_SET_H
#define LJ_FDW_KEY_SET_H

#include "nodes/execnodes.h"

#include "named/rows/key_list.h"

typedef struct LjKeySet LjKeySet;

extern LjKeySet *lj_key_set_create(LjShape *shape, List *expressions, List *arrays,
								   int narms);
extern bool lj_key_set_collect(LjKeySet *set, ExprContext *econtext, LjProbe *probe,
							   LjKeyList *keys);

#endif

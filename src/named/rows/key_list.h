/*
 * key_list.h
 *		Distinct keys of a named lookup, to be probed for one after another.
 */
#ifndef LJ_ROWS_KEY_LIST_H
#define LJ_ROWS_KEY_LIST_H

#include "named/rows/match.h"

typedef struct LjKeyList
{
	LjStash *stash;
	LjTable *table; /* its own */
	LjRef current;

	LjRowBuffer copy; /* of the current key */
} LjKeyList;

extern LjKeyList *lj_key_list_create(const LjShape *shape);
extern void lj_key_list_reset(LjKeyList *keys);
extern void lj_key_list_add(LjKeyList *keys, const LjProbe *probe);
extern void lj_key_list_add_all(LjKeyList *keys, LjKeyList *others);
extern bool lj_key_list_has(LjKeyList *keys, const LjLayout *layout, const LjRow *row);
extern bool lj_key_list_next(LjKeyList *keys, LjProbe *probe);
extern void lj_key_list_each_coming(void *arg, LjConsumer consume, void *consume_arg);

#endif

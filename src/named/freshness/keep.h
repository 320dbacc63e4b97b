/*
 * keep.h
 *		Goes on with a lookup's old rows when their reload fails or hangs.
 */
#ifndef LJ_FRESHNESS_KEEP_H
#define LJ_FRESHNESS_KEEP_H

#include "named/rows/named.h"

extern void lj_reload_or_keep(LjNamed *lookup);

#endif

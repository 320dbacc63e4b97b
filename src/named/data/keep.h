/*
 * keep.h
 *		Goes on with a lookup's old rows when their reload fails or hangs.
 */
#ifndef LJ_NAMED_KEEP_H
#define LJ_NAMED_KEEP_H

#include "named/data/named.h"

extern void lj_reload_or_keep(LjNamed *lookup);

#endif

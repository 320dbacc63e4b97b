/*
 * flat.h
 *		Tables as plain bytes, which any process can probe wherever it maps them.
 */
#ifndef LJ_STORE_FLAT_H
#define LJ_STORE_FLAT_H

#include "store/table.h"

/* Takes bytes.  Without a function to write them, it only counts. */
typedef struct LjSink
{
	void (*write)(struct LjSink *sink, const void *data, Size size);
	void *arg;
	Size size; /* so far */
} LjSink;

/* flat.c */
extern void lj_sink_put(LjSink *sink, const void *data, Size size);
extern void lj_table_flatten(LjTable *table, LjSink *sink);
extern void lj_table_map(LjTable *table, const char **cursor);

/* patch.c */
extern LjTable *lj_table_patch(LjTable *old, LjTable *keys, LjTable *rows);

/* Returns what one lj_sink_put() wrote, and moves past it. */
static inline const void *
lj_flat_take(const char **cursor, Size size)
{
	const char *start = *cursor;

	*cursor += TYPEALIGN(LJ_ROW_ALIGN, size);
	return start;
}

#endif

/*
 * flat_store.c
 *		Writes a store into a shared image, and makes a store of one.
 */
#include "postgres.h"

#include "named/rows/row_store.h"

typedef struct Header
{
	LjCensus live;
	LjVisibility visibility;
	Size highest_bytes;
	uint64 source_rows;
	TimestampTz whole_at;
	uint64 prefix_lengths;
	bool has_duplicates;
	bool has_manifest;
} Header;

/* An LjImageWriter, whose argument is a store without versions. */
void
lj_store_flatten(LjSink *sink, void *arg)
{
	LjStore *store = arg;
	Header header = {store->history.live,	store->visibility,		store->highest_bytes,
					 store->source_rows,	store->whole_at,		store->prefix_lengths,
					 store->has_duplicates, store->manifest != NULL};

	Assert(!store->versioned);
	lj_sink_put(sink, &header, sizeof(header));
	lj_sink_put(sink, store->highest, store->highest_bytes);
	lj_table_flatten(store->rows.table, sink);
	if (store->shape->definition.start >= 0)
		lj_ranges_flatten(lj_store_ranges(store), sink);
	if (store->manifest != NULL)
		lj_table_flatten(store->manifest, sink);
}

static void
map(LjStore *store, const LjImage *image)
{
	const char *cursor = lj_image_data(image);
	const Header *header = lj_flat_take(&cursor, sizeof(Header));

	store->history.live = header->live;
	store->visibility = header->visibility;
	store->highest = unconstify(void *, lj_flat_take(&cursor, header->highest_bytes));
	store->source_rows = header->source_rows;
	store->whole_at = header->whole_at;
	store->prefix_lengths = header->prefix_lengths;
	store->has_duplicates = header->has_duplicates;

	/* While the table is empty, so that there is nothing to index. */
	if (store->shape->definition.start >= 0)
		lj_store_ranges(store);
	lj_table_map(store->rows.table, &cursor);
	if (store->ranges != NULL)
		lj_ranges_map(store->ranges, &cursor);
	if (header->has_manifest)
		lj_table_map(lj_store_add_manifest(store), &cursor);
}

/* Gives an empty store the rows of an image that its context holds. */
void
lj_store_map(LjStore *store, LjImage *image)
{
	if (lj_image_base(image) != image)
		map(store, lj_image_base(image));
	map(store, image);
	store->image = image;
}

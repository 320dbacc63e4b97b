/*
 * snapshot_sample.c
 *		Finds some keys of a lookup, for a scan that wants only a few rows.
 *
 * The source's first rows are not the lookup's, since their keys may have others.  So the
 * scan gets only their keys, and probes for those.
 */
#include "postgres.h"

#include "named/rows/values.h"
#include "named/scan/snapshot.h"

typedef struct Sample
{
	const LjShape *shape;
	LjKeyList *keys;
	int missing; /* rows */
} Sample;

static bool
take_key(void *arg, Datum *values, bool *nulls)
{
	Sample *sample = arg;
	LjProbe probe =
		lj_values_to_probe(sample->shape, (LjValues){values, nulls}, LJ_ASK_VERSIONS);

	if (!lj_key_is_void(sample->shape->key, nulls))
		lj_key_list_add(sample->keys, &probe);
	return --sample->missing > 0;
}

static void
read_sample(LjSource *source, Snapshot snapshot, void *arg)
{
	Sample *sample = arg;
	LjRequest *request = lj_request_all(source, snapshot);

	lj_request_limit_fetches(request, sample->missing);
	lj_request_each(request, take_key, sample);
	lj_request_close(request);
}

bool
lj_snapshot_can_sample(LjSnapshot *snap)
{
	return snap->store == NULL && !snap->access.to_modify &&
		   !lj_options(snap->access.lookup)->per_key &&
		   lj_named_mode(snap->access.lookup) != LJ_MODE_ONCE;
}

/* Lists the keys of so many rows.  Returns false if the lookup is better listed whole. */
bool
lj_snapshot_sample(LjSnapshot *snap, int rows, LjKeyList *keys)
{
	LjNamed *lookup = snap->access.lookup;
	Sample sample = {&lookup->shape, keys, rows};

	lj_snapshot_guard(snap);
	if (lj_snapshot_mode(snap) == LJ_MODE_ONCE)
		return false;
	lj_origin_read(lookup, snap->access.snapshot, false, read_sample, &sample);
	lj_snapshot_clear(snap);
	return sample.missing <= 0;
}

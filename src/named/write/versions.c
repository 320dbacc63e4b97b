/*
 * versions.c
 *		Keeps the versions of a slowly changing dimension, one row at a time.
 *
 * This is the keeper through which the rules read and write the lookup itself.
 */
#include "postgres.h"

#include "named/rows/source_checks.h"
#include "named/write/versions.h"
#include "named/write/write.h"

static void
change_version(LjKeeper *keeper, LjValues *row, const Bitmapset *columns,
			   const NullableDatum *old_end)
{
	LjNamed *lookup = keeper->rules->lookup;
	LjShape *shape = &lookup->shape;
	LjValues present;

	if (lj_write_change(lookup, row, columns, old_end))
		return;
	present = lj_values_create(shape);
	if (!lj_options(lookup)->simple && lj_upsert_select(lookup, *row, &present) &&
		(old_end == NULL ||
		 lj_compare_starts(&shape->bounds, lj_value_of(present, shape->definition.end),
						   *old_end) == 0))
		lj_report_skipped_write(lookup);
	lj_report_unseen_write(lookup, *row);
}

static bool
insert_version(LjKeeper *keeper, LjValues *row, const Bitmapset *defaulted,
			   const void *legacy)
{
	LjNamed *lookup = keeper->rules->lookup;
	LjValues present;

	if (lj_write_insert(lookup, row, defaulted, legacy))
		return true;
	present = lj_values_create(&lookup->shape);
	if (!lj_upsert_select(lookup, *row, &present))
		lj_report_skipped_write(lookup);
	if (!lj_shape_is_empty(&lookup->shape, present.values, present.nulls))
		lj_report_unseen_write(lookup, *row);
	return false;
}

static const void *
bequeath(LjKeeper *keeper, LjValues version)
{
	LjNamed *lookup = keeper->rules->lookup;
	LjLegacy *legacy = lj_upsert_read_legacy(lookup, keeper->rules->unlisted, version);

	if (legacy == NULL)
		lj_report_unseen_write(lookup, version);
	return legacy;
}

/* Allocates in the current memory context, and waits for any other writer of versions. */
void
lj_versioner_init(LjVersioner *versioner, LjNamed *lookup)
{
	*versioner =
		(LjVersioner){{&versioner->rules, lj_find_neighbours, lj_list_versions,
					   lj_check_neighbours, change_version, insert_version, bequeath}};
	lj_rules_init(&versioner->rules, lookup);
	if (!lj_options(lookup)->simple)
		lj_check_source_of_versions(&lookup->shape.definition, lookup->origin.relid);
	lj_lock_versions(versioner);
}

/* Returns the version that is then in force.  Allocates in the current context. */
LjValues
lj_put_version(LjVersioner *versioner, LjValues row)
{
	LjNamed *lookup = versioner->rules.lookup;

	lj_origin_check_idle(lookup);
	lj_rules_fit_row(&versioner->rules, row);
	lj_check_key(lookup, row);
	lj_check_start(&lookup->shape, row);
	lj_apply_version(&versioner->keeper, &row, true);
	return row;
}

/* Has a row's key any version that is not empty?  This takes no lock. */
bool
lj_has_version(LjNamed *lookup, LjValues row)
{
	foreach_ptr(LjValues, version, lj_read_versions(lookup, row, NULL))
		if (!lj_shape_is_empty(&lookup->shape, version->values, version->nulls))
			return true;
	return false;
}

/*
 * Returns the version that holds a row's start, or else adds the row, up to the next one.
 * Where versions may overlap, only a second open one is prevented so.
 */
LjValues
lj_get_or_put_version(LjVersioner *versioner, LjValues row)
{
	LjNamed *lookup = versioner->rules.lookup;
	LjShape *shape = &lookup->shape;
	const LjDefinition *definition = &shape->definition;
	LjNeighbours found;

	lj_rules_fit_given(&versioner->rules, row, definition->end + 1);
	found = lj_find_neighbours(&versioner->keeper, row);
	lj_check_neighbours(&versioner->keeper, row, &found);
	if (found.last.values != NULL && !lj_shape_is_empty(shape, row.values, row.nulls) &&
		(definition->options.on_duplicate == LJ_DUPLICATE_ERROR ||
		 (lj_is_open(shape, row) && lj_is_open(shape, found.last))))
	{
		if (found.holding.values != NULL)
			return found.holding;
		if (found.next.values != NULL &&
			!lj_has_ended(shape, row, found.next.values[definition->start]))
			lj_set_value(row, definition->end,
						 lj_end_before(definition, found.next.values[definition->start]));
	}
	lj_write_put(lookup, &row, NULL, true);
	return row;
}

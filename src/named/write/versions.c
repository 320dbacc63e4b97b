/*
 * versions.c
 *		Makes a row the version of its key that is in force at its start.
 *
 * A version is ended, and loses the current flag, before the next one is inserted.  So an
 * exclusion constraint, or a unique index on the flagged rows, holds after each write.
 *
 * Under "confirmed_at" a version knows the latest start at which its values were seen.  A
 * row before that is late: it holds only until then, when the version's values resume.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "named/write/versions.h"
#include "named/write/write.h"

/* One call. */
typedef struct Put
{
	LjVersioner *versioner;
	const LjColumnRules *rules;
	LjNamed *lookup;
	const LjDefinition *definition;
	LjValues row;
	LjNeighbours found;
} Put;

/* Each takes its step as an integer. */
static PGFunction
choose_subtraction(const LjDefinition *definition)
{
	switch (lj_start_type(definition))
	{
		case DATEOID:
			return date_mii;
		case INT2OID:
			return int2mi;
		case INT4OID:
			return int4mi;
		case INT8OID:
			return int84mi;
		default:
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("put_version cannot end a version of lookup \"%s\" inclusively",
					   definition->name),
				errdetail("A value of type %s has none just before it.",
						  format_type_be(lj_start_type(definition))),
				errhint("Use dates or integers, or leave out the option \"range_end\"."));
	}
	pg_unreachable();
}

/* The end of a version that is followed by one with this start. */
static NullableDatum
end_before(const LjDefinition *definition, Datum start)
{
	if (definition->options.inclusive_end)
		start =
			DirectFunctionCall2(choose_subtraction(definition), start, Int32GetDatum(1));
	return (NullableDatum){start};
}

/* Raises an error unless put_version() can be used on the lookup. */
void
lj_check_versioned(const LjNamed *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	if (definition->nkeys == 0 || definition->end < 0)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("put_version cannot be used on lookup \"%s\"", definition->name),
			errhint("It needs a \"key\", and a start and an end column as \"range\"."));
	if (definition->options.inclusive_end)
		choose_subtraction(definition);
}

/* Allocates in the current memory context, and waits for any other writer of versions. */
void
lj_versioner_init(LjVersioner *versioner, LjNamed *lookup)
{
	*versioner = (LjVersioner){0};
	lj_rules_init(&versioner->rules, lookup);
	lj_lock_versions(versioner);
}

static inline void
set_value(LjValues row, int column, NullableDatum value)
{
	row.values[column] = value.value;
	row.nulls[column] = value.isnull;
}

static inline NullableDatum
value_of(LjValues row, int column)
{
	return (NullableDatum){row.values[column], row.nulls[column]};
}

static void
copy_columns(LjValues to, LjValues from, const Bitmapset *columns)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		set_value(to, i, value_of(from, i));
}

static int
compare_to_start(const Put *put, NullableDatum value)
{
	return lj_compare_starts(&put->lookup->shape.bounds, value,
							 value_of(put->row, put->definition->start));
}

static void
check_start(const Put *put)
{
	const LjDefinition *definition = put->definition;
	NullableDatum open_end = put->lookup->shape.open_end;
	const char *name = NameStr(lj_column(definition, definition->start)->attname);

	if (put->row.nulls[definition->start])
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("null value in start column \"%s\" of lookup \"%s\"", name,
					   definition->name));
	if (!open_end.isnull &&
		compare_to_start(put, open_end) + definition->options.inclusive_end <= 0)
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg(
				"value in start column \"%s\" of lookup \"%s\" is past its \"open_end\"",
				name, definition->name));
}

static void
change(const Put *put, LjValues *version, const Bitmapset *columns)
{
	if (!lj_write_change(put->lookup, version, columns))
		lj_report_unseen_write(put->lookup, put->row);
}

/* Of these columns, those that the row replaces in a version: not its surrogate key. */
static Bitmapset *
replaced_columns(const Put *put, const Bitmapset *columns, const Bitmapset *kept_if_null)
{
	Bitmapset *replaced = bms_del_members(bms_difference(columns, put->rules->generated),
										  put->rules->surrogate);

	for (int i = -1; (i = bms_next_member(kept_if_null, i)) >= 0;)
		if (put->row.nulls[i])
			replaced = bms_del_member(replaced, i);
	return replaced;
}

/* Gives a version these of the row's columns, and with them its audit ones. */
static void
change_values(const Put *put, LjValues *version, const Bitmapset *columns)
{
	Bitmapset *written = bms_add_members(
		replaced_columns(put, put->definition->audit, put->rules->required), columns);

	copy_columns(*version, put->row, written);
	change(put, version, written);
}

/* Is the row before the latest start at which a version's values were seen? */
static bool
precedes_confirmation(const Put *put, LjValues version)
{
	int confirmed = put->definition->confirmed;

	return confirmed >= 0 && version.values != NULL && !version.nulls[confirmed] &&
		   compare_to_start(put, value_of(version, confirmed)) > 0;
}

/* For a row that equals the version that holds its start. */
static void
confirm(Put *put)
{
	int confirmed = put->definition->confirmed;
	LjValues *version = &put->found.holding;

	if (confirmed < 0 || (!version->nulls[confirmed] &&
						  compare_to_start(put, value_of(*version, confirmed)) >= 0))
		return;
	lj_check_neighbours(put->versioner, put->row, &put->found);
	set_value(*version, confirmed, value_of(put->row, confirmed));
	change(put, version, bms_make_singleton(confirmed));
}

/* Puts the row's type 1 values in all versions of its key. */
static void
overwrite(Put *put)
{
	Bitmapset *columns =
		replaced_columns(put, put->definition->overwritten, put->rules->varying);

	foreach_ptr(LjValues, version, lj_list_versions(put->versioner, put->row))
	{
		if (!lj_rules_find_change(put->rules, columns, put->row, *version) ||
			(lj_options(put->lookup)->simple &&
			 lj_shape_is_empty(&put->lookup->shape, version->values, version->nulls)))
			continue;
		change_values(put, version, columns);
	}
	put->found = lj_find_neighbours(put->versioner, put->row);
}

/* Ends the version that holds the row's start, and takes the flag from the last one. */
static void
make_room(Put *put)
{
	const LjDefinition *definition = put->definition;
	LjValues version = put->found.holding;
	Bitmapset *columns = NULL;

	if (version.values != NULL)
	{
		set_value(version, definition->end,
				  end_before(definition, put->row.values[definition->start]));
		columns = bms_make_singleton(definition->end);
		if (definition->confirmed >= 0 &&
			compare_to_start(put, value_of(version, definition->confirmed)) >= 0)
		{
			set_value(version, definition->confirmed,
					  value_of(version, definition->start));
			columns = bms_add_member(columns, definition->confirmed);
		}
	}
	else
		version = put->found.last;
	if (definition->flag >= 0 && version.values != NULL && put->found.next.values == NULL)
	{
		set_value(version, definition->flag, (NullableDatum){BoolGetDatum(false)});
		columns = bms_add_member(columns, definition->flag);
	}
	if (columns != NULL)
		change(put, &version, columns);
}

static NullableDatum
choose_end(const Put *put)
{
	LjValues next = put->found.next;

	if (put->found.holding.values != NULL)
		return value_of(put->found.holding, put->definition->end);
	if (next.values != NULL)
		return end_before(put->definition, next.values[put->definition->start]);
	return put->lookup->shape.open_end;
}

/* The table's unique index counts an empty version too, which then becomes the row. */
static void
fill_empty_version(Put *put)
{
	LjShape *shape = &put->lookup->shape;
	LjValues present = lj_values_create(shape);

	if (!lj_upsert_select(put->lookup, put->row, &present) ||
		!lj_shape_is_empty(shape, present.values, present.nulls))
		lj_report_unseen_write(put->lookup, put->row);
	change(put, &put->row,
		   replaced_columns(
			   put, bms_add_range(NULL, put->definition->end, shape->ncolumns - 1),
			   put->rules->drawn));
}

static LjValues
add_version(Put *put)
{
	const LjDefinition *definition = put->definition;
	bool is_late = put->found.next.values != NULL;

	set_value(put->row, definition->end, choose_end(put));
	if (definition->flag >= 0)
		set_value(put->row, definition->flag, (NullableDatum){BoolGetDatum(!is_late)});
	for (int i = -1; (i = bms_next_member(definition->overwritten, i)) >= 0;)
		if (put->found.last.values != NULL && !bms_is_member(i, put->rules->generated))
			set_value(put->row, i, value_of(put->found.last, i));
	make_room(put);
	if (!lj_write_insert(put->lookup, &put->row, put->rules->generated))
		fill_empty_version(put);
	return put->row;
}

static LjValues
replace_version(Put *put)
{
	Bitmapset *columns = replaced_columns(put, put->rules->tracked, put->rules->drawn);

	if (put->definition->confirmed >= 0)
		columns = bms_add_member(columns, put->definition->confirmed);
	change_values(put, &put->found.holding, columns);
	return put->found.holding;
}

/* Was the version that holds the row's start seen again later, and before its end? */
static bool
is_interrupted(const Put *put)
{
	const LjDefinition *definition = put->definition;
	LjValues version = put->found.holding;

	return precedes_confirmation(put, version) &&
		   (version.nulls[definition->end] ||
			lj_compare_starts(
				&put->lookup->shape.bounds, value_of(version, definition->confirmed),
				value_of(version, definition->end)) < definition->options.inclusive_end);
}

/* Splits that version where it was last seen, so that its values resume there. */
static void
resume_version(Put *put)
{
	const LjDefinition *definition = put->definition;
	LjShape *shape = &put->lookup->shape;
	Put resumed = *put;

	resumed.row = lj_values_create(shape);
	copy_columns(resumed.row, put->found.holding,
				 bms_add_range(NULL, 0, shape->ncolumns - 1));
	copy_columns(resumed.row, put->row, definition->audit);
	set_value(resumed.row, definition->start,
			  value_of(put->found.holding, definition->confirmed));
	for (int i = 0; i < shape->ncolumns; i++)
		resumed.row.nulls[i] |= bms_is_member(i, put->rules->surrogate) ||
								bms_is_member(i, put->rules->generated);
	add_version(&resumed);
	put->found = lj_find_neighbours(put->versioner, put->row);
}

/* Returns the version that is then in force.  Allocates in the current context. */
LjValues
lj_put_version(LjVersioner *versioner, LjValues row)
{
	LjNamed *lookup = versioner->rules.lookup;
	Put put = {versioner, &versioner->rules, lookup, &lookup->shape.definition, row};
	LjNeighbours *found = &put.found;
	bool overwrites;
	bool differs;

	lj_origin_check_idle(lookup);
	lj_rules_fit_row(put.rules, row);
	lj_check_key(lookup, row);
	check_start(&put);
	if (put.definition->confirmed >= 0)
		set_value(row, put.definition->confirmed, value_of(row, put.definition->start));
	*found = lj_find_neighbours(versioner, row);
	differs = found->holding.values == NULL ||
			  lj_rules_find_change(put.rules, put.rules->tracked, row, found->holding);
	overwrites =
		found->next.values == NULL && found->last.values != NULL &&
		!precedes_confirmation(&put, found->last) &&
		lj_rules_find_change(put.rules, put.definition->overwritten, row, found->last);
	if (differs || overwrites)
		lj_check_neighbours(versioner, row, found);
	if (overwrites)
		overwrite(&put);
	if (!differs && found->holding.values != NULL)
	{
		confirm(&put);
		return found->holding;
	}
	if (is_interrupted(&put))
		resume_version(&put);
	if (found->holding.values != NULL &&
		compare_to_start(&put, value_of(found->holding, put.definition->start)) == 0)
		return replace_version(&put);
	return add_version(&put);
}

static bool
is_open(const Put *put, LjValues version)
{
	LjShape *shape = &put->lookup->shape;
	NullableDatum end = value_of(version, put->definition->end);

	return end.isnull || (!shape->open_end.isnull &&
						  lj_compare_starts(&shape->bounds, end, shape->open_end) >= 0);
}

/*
 * Returns the version that holds a row's start, or else adds the row, up to the next one.
 * Where versions may overlap, only a second open one is prevented so.
 */
LjValues
lj_get_or_put_version(LjVersioner *versioner, LjValues row)
{
	LjNamed *lookup = versioner->rules.lookup;
	const LjDefinition *definition = &lookup->shape.definition;
	Put put = {versioner, &versioner->rules, lookup, definition, row};
	LjNeighbours found;

	lj_rules_fit_given(put.rules, row, definition->end + 1);
	found = lj_find_neighbours(versioner, row);
	lj_check_neighbours(versioner, row, &found);
	if (found.last.values != NULL &&
		!lj_shape_is_empty(&lookup->shape, row.values, row.nulls) &&
		(definition->options.on_duplicate == LJ_DUPLICATE_ERROR ||
		 (is_open(&put, row) && is_open(&put, found.last))))
	{
		if (found.holding.values != NULL)
			return found.holding;
		if (found.next.values != NULL &&
			(row.nulls[definition->end] ||
			 lj_compare_starts(&lookup->shape.bounds, value_of(row, definition->end),
							   value_of(found.next, definition->start)) +
					 definition->options.inclusive_end >
				 0))
			set_value(row, definition->end,
					  end_before(definition, found.next.values[definition->start]));
	}
	lj_write_put(lookup, &row, NULL, true);
	return row;
}

/*
 * version_rules.c
 *		What an incoming row does to the versions of its key.
 *
 * These are the rules of put_version(), load(), end_version() and get_or_infer().  They
 * read and write through a keeper, and know nothing of tables or locks.
 *
 * A version is ended, and loses the current flag, before the next one is inserted.  So an
 * exclusion constraint, or a unique index on the flagged rows, holds after each write.
 *
 * Under "confirmed_at" a version knows the latest start at which its values were seen.  A
 * row before that is late: it holds only until then, when the version's values resume.
 * That point stays when the version is cut short, and may then lie past its end.  It lies
 * before the start of a version that a complete load has only announced.
 *
 * An end that finds nothing to end leaves a "tombstone" for late rows: an empty version
 * that has never been seen.  Its values mean nothing.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "named/write/version_rules.h"
#include "named/write/write.h"

/* One call. */
typedef struct Put
{
	LjKeeper *keeper;
	const LjColumnRules *rules;
	LjShape *shape;
	const LjDefinition *definition;
	LjValues row;
	LjNeighbours found;
	const void *legacy; /* of found.nearest, as that was before it was ended */
} Put;

/* Each takes its step as an integer. */
static PGFunction
choose_subtraction(const LjDefinition *definition, const char *function)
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
				errmsg("%s cannot end a version of lookup \"%s\" inclusively", function,
					   definition->name),
				errdetail("A value of type %s has none just before it.",
						  format_type_be(lj_start_type(definition))),
				errhint("Use dates or integers, or leave out the option \"range_end\"."));
	}
	pg_unreachable();
}

/* The end of a version that is followed by one with this start.  Others have checked. */
NullableDatum
lj_end_before(const LjDefinition *definition, Datum start)
{
	if (definition->options.inclusive_end)
		start = DirectFunctionCall2(choose_subtraction(definition, "get_or_put"), start,
									Int32GetDatum(1));
	return (NullableDatum){start};
}

/* Raises an error unless a function that keeps versions can be used on the lookup. */
void
lj_check_versioned(const LjNamed *lookup, const char *function)
{
	const LjDefinition *definition = &lookup->shape.definition;

	if (!lj_keeps_versions(definition))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("%s cannot be used on lookup \"%s\"", function, definition->name),
			errhint("It needs a \"key\", and a start and an end column as \"range\"."));
	if (definition->options.inclusive_end)
		choose_subtraction(definition, function);
}

static inline int
compare_to_start(LjShape *shape, NullableDatum value, LjValues row)
{
	return lj_compare_starts(&shape->bounds, value,
							 lj_value_of(row, shape->definition.start));
}

/* Is a point at or past an end, which is not NULL? */
static inline bool
is_past(LjShape *shape, Datum point, Datum end)
{
	return ApplySortComparator(point, false, end, false, &shape->bounds.order[LJ_END]) >=
		   shape->definition.options.inclusive_end;
}

bool
lj_has_ended(LjShape *shape, LjValues version, Datum point)
{
	int end = shape->definition.end;

	return !version.nulls[end] && is_past(shape, point, version.values[end]);
}

bool
lj_is_open(LjShape *shape, LjValues version)
{
	NullableDatum end = lj_value_of(version, shape->definition.end);

	return end.isnull || (!shape->open_end.isnull &&
						  lj_compare_starts(&shape->bounds, end, shape->open_end) >= 0);
}

bool
lj_is_seen_after(LjShape *shape, LjValues version, NullableDatum point)
{
	int confirmed = shape->definition.confirmed;

	return confirmed >= 0 && version.values != NULL &&
		   lj_compare_starts(&shape->bounds, lj_value_of(version, confirmed), point) > 0;
}

bool
lj_is_valid_start(LjShape *shape, LjValues row)
{
	int start = shape->definition.start;

	return !row.nulls[start] &&
		   (shape->open_end.isnull ||
			!is_past(shape, row.values[start], shape->open_end.value));
}

void
lj_check_start(LjShape *shape, LjValues row)
{
	const LjDefinition *definition = &shape->definition;
	const char *name = NameStr(lj_column(definition, definition->start)->attname);

	if (row.nulls[definition->start])
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("null value in start column \"%s\" of lookup \"%s\"", name,
					   definition->name));
	if (!lj_is_valid_start(shape, row))
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg(
				"value in start column \"%s\" of lookup \"%s\" is past its \"open_end\"",
				name, definition->name));
}

/* Its values are shared. */
static LjValues
copy_row(const LjShape *shape, LjValues row)
{
	LjValues copy = lj_values_create(shape);

	lj_copy_columns(copy, row, bms_add_range(NULL, 0, shape->ncolumns - 1));
	return copy;
}

static void
find(Put *put)
{
	put->found = put->keeper->find(put->keeper, put->row);
}

static Put
start_put(LjKeeper *keeper, LjValues row)
{
	LjShape *shape = &keeper->rules->lookup->shape;
	Put put = {keeper, keeper->rules, shape, &shape->definition, row};

	find(&put);
	return put;
}

static void
verify(const Put *put)
{
	if (put->keeper->verify != NULL)
		put->keeper->verify(put->keeper, put->row, &put->found);
}

static void
change(const Put *put, LjValues *version, const Bitmapset *columns)
{
	put->keeper->change(put->keeper, version, columns, NULL);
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
		replaced_columns(put, put->rules->audit, put->rules->required), columns);

	lj_copy_columns(*version, put->row, written);
	change(put, version, written);
}

/* Have a version's values been seen after the row's start, and after its load? */
static bool
precedes_confirmation(const Put *put, LjValues version)
{
	const NullableDatum *as_of = put->keeper->as_of;

	return lj_is_seen_after(put->shape, version,
							lj_value_of(put->row, put->definition->start)) &&
		   (as_of == NULL || lj_is_seen_after(put->shape, version, *as_of));
}

static bool
starts_with_row(const Put *put, LjValues version)
{
	return compare_to_start(put->shape, lj_value_of(version, put->definition->start),
							put->row) == 0;
}

/* When a version that starts with the row was seen. */
static NullableDatum
first_sighting(const Put *put)
{
	const NullableDatum *as_of = put->keeper->as_of;

	return as_of != NULL && compare_to_start(put->shape, *as_of, put->row) < 0
			   ? *as_of
			   : lj_value_of(put->row, put->definition->start);
}

/* When the row shows that a version was seen. */
static NullableDatum
sighting_of(const Put *put, LjValues version)
{
	return starts_with_row(put, version) ? first_sighting(put)
										 : lj_value_of(put->row, put->definition->start);
}

/* For a row that equals a version. */
static void
confirm(const Put *put, LjValues *version)
{
	int confirmed = put->definition->confirmed;
	NullableDatum seen;

	if (confirmed < 0)
		return;
	seen = sighting_of(put, *version);
	if (lj_compare_starts(&put->shape->bounds, lj_value_of(*version, confirmed), seen) >=
		0)
		return;
	verify(put);
	lj_set_value(*version, confirmed, seen);
	change(put, version, bms_make_singleton(confirmed));
}

/* A version that has the member's type 1 values.  It has no values if the key is new. */
static LjValues
latest_version(const Put *put)
{
	return put->found.last.values != NULL ? put->found.last : put->found.emptied;
}

/* Puts the row's type 1 values in all versions of its key, unless one was seen later. */
static bool
overwrite(Put *put)
{
	List *versions = put->keeper->list(put->keeper, put->row);
	Bitmapset *columns =
		replaced_columns(put, put->rules->overwritten, put->rules->varying);

	foreach_ptr(LjValues, version, versions)
		if (precedes_confirmation(put, *version))
			return false;
	foreach_ptr(LjValues, version, versions)
	{
		if (!lj_rules_find_change(put->rules, columns, put->row, *version) ||
			(put->definition->options.simple &&
			 lj_shape_is_empty(put->shape, version->values, version->nulls)))
			continue;
		change_values(put, version, columns);
	}
	find(put);
	return true;
}

/* Ends the version that holds the row's start, and takes the flag from the last one. */
static void
make_room(Put *put)
{
	const LjDefinition *definition = put->definition;
	bool ends = put->found.holding.values != NULL;
	LjValues version = ends ? put->found.holding : put->found.last;
	Bitmapset *columns = NULL;
	NullableDatum old_end;

	if (version.values == NULL)
		return;
	old_end = lj_value_of(version, definition->end);
	if (ends)
	{
		lj_set_value(version, definition->end,
					 lj_end_before(definition, put->row.values[definition->start]));
		columns = bms_make_singleton(definition->end);
	}
	if (put->found.next.values == NULL &&
		(lj_has_flag(version, definition->flag) ||
		 (definition->flag >= 0 && version.nulls[definition->flag])))
	{
		lj_set_flag(version, definition->flag, false);
		columns = bms_add_member(columns, definition->flag);
	}
	if (columns != NULL)
		put->keeper->change(put->keeper, &version, columns, &old_end);
}

static NullableDatum
choose_end(const Put *put)
{
	LjValues next =
		put->found.tombstone.values != NULL ? put->found.tombstone : put->found.next;

	if (put->found.holding.values != NULL)
		return lj_value_of(put->found.holding, put->definition->end);
	if (next.values != NULL)
		return lj_end_before(put->definition, next.values[put->definition->start]);
	if (precedes_confirmation(put, put->found.emptied))
		return lj_end_before(put->definition,
							 put->found.emptied.values[put->definition->confirmed]);
	return put->shape->open_end;
}

/* Will the row be the current version?  Not if it lies in one that has been closed. */
static bool
becomes_current(const Put *put)
{
	LjValues holding = put->found.holding;

	if (put->found.next.values != NULL || put->found.tombstone.values != NULL)
		return false;
	if (holding.values == NULL)
		return !precedes_confirmation(put, put->found.emptied);
	return lj_has_flag(holding, put->definition->flag) || lj_is_open(put->shape, holding);
}

static void
take_overwritten(const Put *put, LjValues version)
{
	for (int i = -1; (i = bms_next_member(put->definition->overwritten, i)) >= 0;)
		if (!bms_is_member(i, put->rules->generated))
			lj_set_value(put->row, i, lj_value_of(version, i));
}

/* Before any version is ended, since a trigger may then change it. */
static void
take_legacy(Put *put)
{
	LjValues version =
		put->found.last.values != NULL ? put->found.nearest : put->found.emptied;

	if (put->legacy == NULL && put->rules->unlisted != NIL && version.values != NULL)
		put->legacy = put->keeper->bequeath(put->keeper, version);
}

/* Gives the row what it takes from other versions.  Returns what is left to the table. */
static const Bitmapset *
inherit_values(Put *put)
{
	const LjColumnRules *rules = put->rules;
	LjNeighbours found = put->found;

	if (latest_version(put).values == NULL)
		return bms_union(rules->generated, rules->omitted);
	lj_copy_columns(put->row, found.last.values != NULL ? found.nearest : found.emptied,
					rules->carried);
	take_overwritten(put, latest_version(put));
	return bms_add_members(bms_difference(rules->omitted, rules->carried),
						   rules->generated);
}

/* The table's unique index counts an empty version too, which then becomes the row. */
static void
insert(Put *put, const Bitmapset *defaulted)
{
	Bitmapset *columns;

	if (put->keeper->insert(put->keeper, &put->row, defaulted, put->legacy))
		return;
	columns = bms_add_range(NULL, put->definition->end, put->shape->ncolumns - 1);
	change(put, &put->row,
		   replaced_columns(put, bms_del_members(columns, defaulted), put->rules->drawn));
}

static LjValues
add_version(Put *put)
{
	const Bitmapset *defaulted = inherit_values(put);

	lj_set_value(put->row, put->definition->end, choose_end(put));
	lj_set_flag(put->row, put->definition->flag, becomes_current(put));
	take_legacy(put);
	make_room(put);
	insert(put, defaulted);
	return put->row;
}

/* A sighting past the version's end is kept, unless another version resumes there. */
static LjValues
replace_version(const Put *put, LjValues *version, bool keeps_sighting)
{
	int confirmed = put->definition->confirmed;
	Put seen = *put;
	Bitmapset *columns = replaced_columns(put, put->rules->tracked, put->rules->drawn);

	if (confirmed >= 0 && !keeps_sighting)
	{
		seen.row = copy_row(put->shape, put->row);
		lj_set_value(seen.row, confirmed, sighting_of(put, *version));
		columns = bms_add_member(columns, confirmed);
	}
	if (lj_has_flag(*version, put->definition->inferred))
		columns = bms_add_member(columns, put->definition->inferred);
	change_values(&seen, version, columns);
	return *version;
}

/* Was the version that holds the row's start seen again later, and before its end? */
static bool
is_interrupted(const Put *put)
{
	LjValues version = put->found.holding;

	return precedes_confirmation(put, version) &&
		   !lj_has_ended(put->shape, version, version.values[put->definition->confirmed]);
}

/* A copy that can be inserted beside the version. */
static LjValues
clone_version(const Put *put, LjValues version)
{
	LjValues row = copy_row(put->shape, version);

	for (int i = 0; i < put->shape->ncolumns; i++)
		row.nulls[i] |= bms_is_member(i, put->rules->surrogate) ||
						bms_is_member(i, put->rules->generated);
	return row;
}

/* Splits that version where it was last seen, so that its values resume there. */
static void
resume_version(Put *put)
{
	const LjDefinition *definition = put->definition;
	Put resumed;

	take_legacy(put);
	resumed = *put;
	resumed.row = clone_version(put, put->found.holding);
	lj_copy_columns(resumed.row, put->row, definition->audit);
	lj_set_value(resumed.row, definition->start,
				 lj_value_of(put->found.holding, definition->confirmed));
	add_version(&resumed);
	find(put);
}

static bool
differs(const LjColumnRules *rules, LjValues row, LjValues version)
{
	return lj_has_flag(version, rules->lookup->shape.definition.inferred) ||
		   lj_rules_find_change(rules, rules->tracked, row, version);
}

/*
 * Would lj_apply_version() write nothing, if this were the key's last version?  That is
 * most rows of a load, which needs no other version to tell.
 */
bool
lj_repeats_open_version(const LjColumnRules *rules, LjValues row, LjValues version)
{
	LjShape *shape = &rules->lookup->shape;
	int confirmed = shape->definition.confirmed;

	return lj_is_open(shape, version) &&
		   compare_to_start(shape, lj_value_of(version, shape->definition.start), row) <=
			   0 &&
		   !differs(rules, row, version) &&
		   !lj_rules_find_change(rules, rules->overwritten, row, version) &&
		   (confirmed < 0 ||
			compare_to_start(shape, lj_value_of(version, confirmed), row) >= 0);
}

/* To a complete load, a version that starts after its "as_of" is only planned. */
static bool
is_latest_word(const Put *put)
{
	const NullableDatum *as_of = put->keeper->as_of;

	return (put->found.next.values == NULL ||
			(as_of != NULL && compare_to_start(put->shape, *as_of, put->row) <= 0)) &&
		   !precedes_confirmation(put, put->found.holding) &&
		   !precedes_confirmation(put, put->found.last) &&
		   !precedes_confirmation(put, put->found.emptied);
}

/* Was the row's own version ended at its start?  A complete load overrules that. */
static bool
repeats_ended_version(const Put *put)
{
	LjValues ended = put->found.at_point;
	int confirmed = put->definition->confirmed;

	return confirmed >= 0 && put->keeper->as_of == NULL && ended.values != NULL &&
		   compare_to_start(put->shape, lj_value_of(ended, confirmed), put->row) >= 0 &&
		   !differs(put->rules, put->row, ended);
}

static void
check_overlap(const Put *put)
{
	const LjDefinition *definition = put->definition;

	if (put->found.has_overlap && definition->options.on_duplicate == LJ_DUPLICATE_ERROR)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("lookup \"%s\" has several versions that are valid for key %s",
					   definition->name,
					   lj_describe_identity(definition, put->row.values, put->row.nulls)),
				errhint("End all but one of them in column \"%s\".",
						NameStr(lj_column(definition, definition->end)->attname)));
}

/* Adds a version, which a trigger must not make the same as the one that it follows. */
static LjValues
add_other_version(Put *put)
{
	const LjColumnRules *rules = put->rules;
	LjValues old = put->found.holding;
	LjValues given = copy_row(put->shape, put->row);
	LjValues stored;

	if (old.values != NULL)
		old = copy_row(put->shape, old);
	stored = add_version(put);
	if (old.values == NULL || differs(rules, stored, old))
		return stored;
	for (int i = -1; (i = bms_next_member(rules->tracked, i)) >= 0;)
		if (!given.nulls[i] && lj_rules_differ(rules, i, given, stored))
			lj_report_changed_value(rules->lookup, i);
	return stored;
}

/* For a row whose values no version has at its start. */
static LjOutcome
start_version(Put *put, LjValues *result)
{
	LjValues *holding = &put->found.holding;
	LjValues *nearest = &put->found.nearest;
	bool is_new = put->found.last.values == NULL;
	bool keeps_sighting = precedes_confirmation(put, *holding) && !is_interrupted(put);

	check_overlap(put);
	if (is_interrupted(put))
		resume_version(put);
	if (holding->values != NULL && (lj_has_flag(*holding, put->definition->inferred) ||
									starts_with_row(put, *holding)))
	{
		*result = replace_version(put, holding, keeps_sighting);
		return LJ_OVERWRITTEN;
	}

	/* An inferred version that has been ended has facts too. */
	if (holding->values == NULL && !is_new &&
		lj_has_flag(*nearest, put->definition->inferred))
	{
		replace_version(put, nearest, false);
		find(put);
	}
	*result = add_other_version(put);
	return is_new ? LJ_INSERTED : LJ_VERSIONED;
}

/*
 * Makes a row's values valid from its start, and leaves in *row the version that is then
 * in force there.  The row has been fitted and checked.  Its type 1 values need not be
 * written if those of a later row are to follow.
 */
LjOutcome
lj_apply_version(LjKeeper *keeper, LjValues *row, bool may_overwrite)
{
	Put put = start_put(keeper, *row);
	const LjDefinition *definition = put.definition;
	LjNeighbours *found = &put.found;
	bool is_change = found->holding.values != NULL
						 ? differs(put.rules, *row, found->holding)
						 : !repeats_ended_version(&put);
	bool overwrites = may_overwrite && is_latest_word(&put) &&
					  latest_version(&put).values != NULL &&
					  lj_rules_find_change(put.rules, put.rules->overwritten, *row,
										   latest_version(&put));

	if (definition->confirmed >= 0)
		lj_set_value(*row, definition->confirmed, first_sighting(&put));
	lj_set_flag(*row, definition->inferred, false);
	if (is_change || overwrites)
		verify(&put);
	overwrites = overwrites && overwrite(&put);
	if (is_change || (found->holding.values == NULL && !repeats_ended_version(&put)))
		return start_version(&put, row);
	if (found->holding.values != NULL)
		confirm(&put, &found->holding);
	*row = found->holding.values != NULL ? found->holding : found->at_point;
	return overwrites ? LJ_OVERWRITTEN : LJ_UNCHANGED;
}

/* The text of the least value of a type, or NULL if none is known. */
static const char *
least_value(Oid type, int32 typmod)
{
	switch (type)
	{
		case INT2OID:
			return "-32768";
		case INT4OID:
			return "-2147483648";
		case INT8OID:
			return "-9223372036854775808";
		case NUMERICOID:
			return typmod < 0 ? "-infinity" : NULL;
		case FLOAT4OID:
		case FLOAT8OID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return "-infinity";
		default:
			return NULL;
	}
}

/* The start of a version that is valid at all times.  A NULL one is that too. */
static NullableDatum
earliest_start(const LjDefinition *definition)
{
	Form_pg_attribute column = lj_column(definition, definition->start);
	int32 typmod = column->atttypmod;
	Oid type = getBaseTypeAndTypmod(column->atttypid, &typmod);
	const char *least = least_value(type, typmod);

	return (NullableDatum){least != NULL ? lj_read_open_end(least, type, -1) : 0,
						   least == NULL};
}

/* Then its start does not say since when the source has had the member. */
bool
lj_was_inferred(LjShape *shape, LjValues version)
{
	return shape->definition.inferred >= 0 &&
		   compare_to_start(shape, earliest_start(&shape->definition), version) == 0;
}

/* An empty version for which this holds is a tombstone. */
bool
lj_is_never_seen(LjShape *shape, NullableDatum confirmed_at)
{
	return confirmed_at.isnull ||
		   lj_compare_starts(&shape->bounds, confirmed_at,
							 earliest_start(&shape->definition)) <= 0;
}

static void
name_tombstone(void *name)
{
	errcontext("recording in an empty version that a member of lookup \"%s\" has ended",
			   (const char *) name);
}

/* It has the member's values, if there are any, to satisfy the table's constraints. */
static void
add_tombstone(Put *put, NullableDatum end)
{
	const LjDefinition *definition = put->definition;
	ErrorContextCallback context = {error_context_stack, name_tombstone,
									definition->name};
	NullableDatum start = lj_value_of(put->row, definition->start);
	bool is_known = latest_version(put).values != NULL;
	Bitmapset *defaulted;

	take_legacy(put);
	if (is_known)
		put->row = clone_version(put, latest_version(put));
	lj_set_value(put->row, definition->start, start);
	lj_set_value(put->row, definition->end, end);
	lj_set_flag(put->row, definition->flag, false);
	lj_set_flag(put->row, definition->inferred, false);
	lj_set_value(put->row, definition->confirmed, earliest_start(definition));
	defaulted =
		is_known ? put->rules->generated
				 : lj_null_columns(put->row, definition->end + 1, put->shape->ncolumns);
	put->row.nulls[definition->confirmed] |=
		!bms_is_member(definition->confirmed, put->rules->required);
	error_context_stack = &context;
	insert(put, bms_del_member(bms_copy(defaulted), definition->confirmed));
	error_context_stack = context.previous;
}

/* For an end that finds nothing to end, unless the table already shows it. */
static void
record_end(Put *put)
{
	const LjDefinition *definition = put->definition;
	LjNeighbours *found = &put->found;
	NullableDatum end;

	if (definition->confirmed < 0 || definition->options.simple ||
		found->next.values != NULL || !lj_is_valid_start(put->shape, put->row))
		return;
	if (found->at_point.values != NULL)
	{
		if (!lj_is_never_seen(put->shape,
							  lj_value_of(found->at_point, definition->confirmed)))
			confirm(put, &found->at_point);
		return;
	}
	end = lj_end_before(definition, put->row.values[definition->start]);
	if (found->last.values == NULL ||
		lj_compare_starts(&put->shape->bounds, lj_value_of(found->last, definition->end),
						  end) != 0)
		add_tombstone(put, end);
}

/*
 * Ends there each version that holds a row's start, and returns whether there was one.
 * Only the row's key and start count.
 */
bool
lj_apply_end(LjKeeper *keeper, LjValues row)
{
	Put put = start_put(keeper, row);
	LjValues ended;

	verify(&put);
	if (put.found.holding.values == NULL)
	{
		if (keeper->as_of == NULL)
			record_end(&put);
		return false;
	}
	while (put.found.holding.values != NULL)
	{
		lj_copy_columns(row, put.found.holding, put.definition->audit);
		if (is_interrupted(&put))
			resume_version(&put);

		/* An empty version tells late rows when the member was found to be gone. */
		if (starts_with_row(&put, put.found.holding))
			confirm(&put, &put.found.holding);
		make_room(&put);
		put.legacy = NULL;
		ended = put.found.holding;
		find(&put);

		/* A trigger may have undone that. */
		if (put.found.holding.values != NULL &&
			compare_to_start(put.shape,
							 lj_value_of(put.found.holding, put.definition->start),
							 ended) >= 0)
			break;
	}
	return true;
}

/* Unless its key has a version, makes a row its first.  NULLs are defaults. */
void
lj_apply_inferred(LjKeeper *keeper, LjValues row)
{
	LjShape *shape = &keeper->rules->lookup->shape;
	const LjDefinition *definition = &shape->definition;
	Put put;

	lj_set_value(row, definition->start, earliest_start(definition));
	put = start_put(keeper, row);
	verify(&put);
	if (put.found.last.values != NULL)
		return;
	if (put.found.emptied.values != NULL)
		take_overwritten(&put, put.found.emptied);
	put.found.emptied = (LjValues){0};
	lj_set_value(row, definition->end, choose_end(&put));
	lj_set_flag(row, definition->flag, becomes_current(&put));
	lj_set_flag(row, definition->inferred, true);
	if (definition->confirmed >= 0)
		lj_set_value(row, definition->confirmed, lj_value_of(row, definition->start));
	insert(&put, lj_null_columns(row, definition->end + 1, shape->ncolumns));
}

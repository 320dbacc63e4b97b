/*
 * member.c
 *		Works out what a load writes for one member.
 *
 * The rules of version_rules.c run on a copy of the member's versions, once for each of
 * its rows in order of start.  So a version is written once, however many rows have
 * touched it.
 */
#include "postgres.h"

#include "named/catalog/clean.h"
#include "named/catalog/conversion.h"
#include "named/load/job.h"

typedef struct Version
{
	LjValues row;
	LjWriteStep step;
	Bitmapset *changed;
	const LjValues *ancestor; /* the stored version whose legacy it has; or NULL */
} Version;

/* The keeper. */
typedef struct Copy
{
	LjKeeper keeper;
	LjLoadJob *job;
	List *versions; /* in order of start */
	bool overlaps;	/* did any of them, to begin with? */
} Copy;

/* Its values are shared. */
static LjValues
copy_row(const LjLoadJob *job, LjValues row)
{
	LjValues copy = lj_values_create(job->shape);

	memcpy(copy.values, row.values, job->shape->ncolumns * sizeof(Datum));
	memcpy(copy.nulls, row.nulls, job->shape->ncolumns);
	return copy;
}

static Version *
make_version(LjValues row, LjWriteStep step)
{
	Version *version = palloc(sizeof(Version));

	*version = (Version){row, step};
	return version;
}

static inline Version *
nth_version(const Copy *copy, int n)
{
	return list_nth(copy->versions, n);
}

static inline bool
is_empty(const Copy *copy, int n)
{
	LjValues row = nth_version(copy, n)->row;

	return lj_shape_is_empty(copy->job->shape, row.values, row.nulls);
}

/* How many versions start no later than a row. */
static int
count_until(const Copy *copy, LjValues row)
{
	int low = 0;
	int high = list_length(copy->versions);

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (lj_order_by_start(copy->job, nth_version(copy, middle)->row, row) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool
is_tombstone(const Copy *copy, int n)
{
	int confirmed = copy->job->definition->confirmed;

	return confirmed >= 0 && is_empty(copy, n) &&
		   lj_is_never_seen(copy->job->shape,
							lj_value_of(nth_version(copy, n)->row, confirmed));
}

/* For a row that no version holds.  So many start no later than it. */
static void
find_in_gap(const Copy *copy, LjValues row, int until, LjNeighbours *found)
{
	if (until > 0 &&
		lj_order_by_start(copy->job, nth_version(copy, until - 1)->row, row) == 0)
		found->at_point = nth_version(copy, until - 1)->row;
	for (int i = until; i < list_length(copy->versions) && is_empty(copy, i) &&
						found->tombstone.values == NULL;
		 i++)
		if (is_tombstone(copy, i))
			found->tombstone = nth_version(copy, i)->row;
}

static LjNeighbours
find_neighbours(LjKeeper *keeper, LjValues row)
{
	const Copy *copy = (Copy *) keeper;
	Datum point = row.values[copy->job->definition->start];
	int count = list_length(copy->versions);
	int until = count_until(copy, row);
	LjNeighbours found = {0};

	for (int i = until - 1; i >= 0 && (found.holding.values == NULL || copy->overlaps);
		 i--)
	{
		if (lj_has_ended(copy->job->shape, nth_version(copy, i)->row, point))
			continue;
		found.has_overlap = found.holding.values != NULL;
		if (found.has_overlap)
			break;
		found.holding = nth_version(copy, i)->row;
	}
	if (found.holding.values == NULL)
		find_in_gap(copy, row, until, &found);
	for (int i = until; i < count && found.next.values == NULL; i++)
		if (!is_empty(copy, i))
			found.next = nth_version(copy, i)->row;
	for (int i = count - 1; i >= 0 && found.last.values == NULL; i--)
		if (!is_empty(copy, i))
			found.last = nth_version(copy, i)->row;
	found.nearest = found.holding;
	for (int i = until - 1; i >= 0 && found.nearest.values == NULL; i--)
		if (!is_empty(copy, i))
			found.nearest = nth_version(copy, i)->row;
	if (found.nearest.values == NULL)
		found.nearest = found.next;
	for (int i = count - 1; i >= (found.last.values != NULL ? until : 0) &&
							found.next.values == NULL && found.emptied.values == NULL;
		 i--)
		if (is_empty(copy, i) && !is_tombstone(copy, i))
			found.emptied = nth_version(copy, i)->row;
	return found;
}

static List *
list_versions(LjKeeper *keeper, LjValues row)
{
	List *rows = NIL;

	foreach_ptr(Version, version, ((Copy *) keeper)->versions)
		rows = lappend(rows, &version->row);
	return rows;
}

/*
 * Where the table would use its default.  Computing that here lets one statement write
 * all the rows, in their order.
 */
static void
take_default(const LjLoadJob *job, LjValues row, int column, bool is_left_out)
{
	if (row.nulls[column] && job->defaults[column] != NULL &&
		(is_left_out || bms_is_member(column, job->rules.required)))
		lj_set_value(row, column,
					 lj_operand_evaluate(job->defaults[column], job->econtext,
										 (NullableDatum){0, true}));
}

static void
fill_new_row(const LjLoadJob *job, LjValues row, const Bitmapset *defaulted)
{
	for (int i = job->definition->nidentity; i < job->shape->ncolumns; i++)
		if (job->defaults[i] != NULL)
			take_default(job, row, i,
						 bms_is_member(i, defaulted) ||
							 bms_is_member(i, job->definition->surrogate));
}

static void
change_version(LjKeeper *keeper, LjValues *row, const Bitmapset *columns,
			   const NullableDatum *old_end)
{
	const Copy *copy = (Copy *) keeper;
	Version *version = nth_version(copy, count_until(copy, *row) - 1);

	Assert(lj_order_by_start(copy->job, version->row, *row) == 0);
	lj_copy_columns(version->row, *row, columns);
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		take_default(copy->job, version->row, i, false);
	version->changed = bms_add_members(version->changed, columns);
	*row = version->row;
}

static const void *
bequeath(LjKeeper *keeper, LjValues version)
{
	const Copy *copy = (Copy *) keeper;

	return nth_version(copy, count_until(copy, version) - 1)->ancestor;
}

static bool
insert_version(LjKeeper *keeper, LjValues *row, const Bitmapset *defaulted,
			   const void *legacy)
{
	Copy *copy = (Copy *) keeper;
	int until = count_until(copy, *row);

	if (until > 0 &&
		lj_order_by_start(copy->job, nth_version(copy, until - 1)->row, *row) == 0 &&
		is_empty(copy, until - 1))
		return false;
	fill_new_row(copy->job, *row, defaulted);
	copy->versions = list_insert_nth(
		copy->versions, until,
		make_version(*row, legacy != NULL ? LJ_WRITE_INHERIT : LJ_WRITE_INSERT));
	nth_version(copy, until)->ancestor = legacy;
	return true;
}

static LjOutcome
apply(Copy *copy, LjValues incoming, bool overwrites)
{
	LjValues row = copy_row(copy->job, incoming);

	CHECK_FOR_INTERRUPTS();
	return lj_apply_version(&copy->keeper, &row, overwrites);
}

static bool
may_overwrite(const LjLoadJob *job, const LjMember *member, const LjIncoming *incoming)
{
	return incoming == llast(member->rows) && !lj_is_overtaken(job, member);
}

static LjValues
copy_as_of(const LjLoadJob *job, LjValues given)
{
	LjValues row = copy_row(job, given);

	lj_set_value(row, job->definition->start, job->as_of);
	return row;
}

/*
 * A complete load says what holds at "as_of", also by a row that has an earlier start.
 * But a later load may have corrected that.
 */
static void
restate(Copy *copy, const LjMember *member, LjIncoming *incoming)
{
	const LjColumnRules *rules = &copy->job->rules;
	LjValues row = copy_as_of(copy->job, incoming->row);
	LjValues holding = find_neighbours(&copy->keeper, row).holding;
	LjOutcome outcome;

	if (holding.values != NULL && lj_is_overtaken(copy->job, member) &&
		lj_rules_find_change(rules, rules->tracked, row, holding))
		return;
	outcome = apply(copy, row, may_overwrite(copy->job, member, incoming));
	incoming->outcome = Min(incoming->outcome, outcome);
}

static bool
starts_by_as_of(const LjLoadJob *job, const List *rows, int n)
{
	const LjIncoming *incoming = n < list_length(rows) ? list_nth(rows, n) : NULL;

	return incoming != NULL &&
		   lj_compare_starts(&job->shape->bounds,
							 lj_value_of(incoming->row, job->definition->start),
							 job->as_of) <= 0;
}

static void
apply_rows(Copy *copy, const LjMember *member)
{
	const LjLoadJob *job = copy->job;
	const List *rows = member->rows;

	foreach_ptr(LjIncoming, incoming, rows)
	{
		int n = foreach_current_index(incoming);

		incoming->outcome = LJ_UNCHANGED;
		if (lj_is_superseded(job, member, incoming->row))
			continue;
		incoming->outcome =
			apply(copy, incoming->row, may_overwrite(job, member, incoming));
		if (job->complete && !member->is_trial && starts_by_as_of(job, rows, n) &&
			!starts_by_as_of(job, rows, n + 1))
			restate(copy, member, incoming);
	}
}

/*
 * An inferred member is one that the source is known not to have yet.  So may one
 * be that a later night has filled in.
 *
 * A version that starts later is withdrawn, unless it has been seen since.  Without
 * "confirmed_at" that cannot be told.  A member that has only such versions is then left
 * alone, since it may have come with a later night than this one, which is being
 * repeated.
 */
static void
close_member(Copy *copy, LjValues key)
{
	const LjLoadJob *job = copy->job;
	int confirmed = job->definition->confirmed;
	LjValues row = copy_as_of(job, key);
	LjValues holding = find_neighbours(&copy->keeper, row).holding;

	if (holding.values != NULL ? lj_has_flag(holding, job->definition->inferred)
							   : confirmed < 0)
		return;
	if (!lj_is_seen_after(job->shape, holding, job->as_of) ||
		!lj_was_inferred(job->shape, holding))
		lj_apply_end(&copy->keeper, row);
	for (int i = count_until(copy, row); i < list_length(copy->versions); i++)
	{
		LjValues later = nth_version(copy, i)->row;

		if (!is_empty(copy, i) &&
			(confirmed < 0 || (!later.nulls[confirmed] &&
							   !lj_is_seen_after(job->shape, later, job->as_of))))
			lj_apply_end(&copy->keeper, copy_row(job, later));
	}
}

/* A version, and then the key and range of its ancestor, which may be its old self. */
static LjValues *
add_ancestor(const LjLoadJob *job, const Version *version)
{
	int ncolumns = job->shape->ncolumns;
	int count = ncolumns + job->definition->end + 1;
	LjValues *both = palloc(sizeof(LjValues) + count * (sizeof(Datum) + sizeof(bool)));

	both->values = (Datum *) (both + 1);
	both->nulls = (bool *) (both->values + count);
	for (int i = 0; i < count; i++)
		lj_set_value(*both, i,
					 i < ncolumns ? lj_value_of(version->row, i)
								  : lj_value_of(*version->ancestor, i - ncolumns));
	return both;
}

static void
plan_versions(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	Copy copy = {{&job->rules, find_neighbours, list_versions, NULL, change_version,
				  insert_version, bequeath, job->complete ? &job->as_of : NULL},
				 job};
	const LjValues *previous = NULL;

	foreach_ptr(LjValues, stored, member->versions)
	{
		bool was_empty = lj_shape_is_empty(job->shape, stored->values, stored->nulls);
		Version *version = make_version(copy_row(job, *stored),
										was_empty ? LJ_WRITE_REFILL : LJ_WRITE_UPDATE);

		version->ancestor = stored;
		copy.versions = lappend(copy.versions, version);
		if (was_empty)
			continue;
		copy.overlaps |=
			previous != NULL && (stored->nulls[job->definition->start] ||
								 !lj_has_ended(job->shape, *previous,
											   stored->values[job->definition->start]));
		previous = stored;
	}
	if (member->is_absent)
		close_member(&copy, member->key);
	else
		apply_rows(&copy, member);
	foreach_ptr(Version, version, copy.versions)
	{
		if (version->step < LJ_WRITE_INSERT && bms_is_empty(version->changed))
			continue;
		lj_writes_add(job, writes, version->step,
					  version->ancestor != NULL ? add_ancestor(job, version)
												: &version->row,
					  version->changed);
		member->is_written = true;
	}
}

/* As put() does.  Of a simple lookup's several rows for a key, one is left. */
static void
plan_row(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	const LjColumnRules *rules = &job->rules;
	LjIncoming *incoming = linitial(member->rows);
	LjValues *present = member->versions != NIL ? linitial(member->versions) : NULL;
	Version *version;

	if (list_length(member->versions) > 1 && !job->definition->options.simple)
		lj_report_several_rows(job);
	incoming->outcome = LJ_UNCHANGED;
	if (list_length(member->versions) == 1 &&
		!lj_overwrites(job, incoming->row, *present))
		return;
	version = make_version(copy_row(job, present != NULL ? *present : incoming->row),
						   present != NULL ? LJ_WRITE_UPDATE : LJ_WRITE_INSERT);
	if (present == NULL)
		fill_new_row(job, version->row, rules->omitted);
	else
	{
		version->changed =
			bms_del_members(bms_union(rules->compared, rules->audit), rules->generated);
		lj_copy_columns(version->row, incoming->row, version->changed);
	}
	lj_set_flag(version->row, job->definition->inferred, false);
	lj_writes_add(job, writes, version->step, &version->row, version->changed);
	incoming->outcome = present != NULL ? LJ_OVERWRITTEN : LJ_INSERTED;
	member->is_written = true;
}

static void
plan_deletion(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	foreach_ptr(LjValues, stored, member->versions)
	{
		if (lj_has_flag(*stored, job->definition->inferred))
			continue;
		lj_writes_add(job, writes, LJ_WRITE_DELETE, stored, NULL);
		member->is_written = true;
	}
}

/* Cleaning may have made one member of several that the table has. */
static void
check_collisions(const LjLoadJob *job, const LjMember *member)
{
	const LjDefinition *definition = job->definition;
	const LjValues *previous = NULL;

	foreach_ptr(LjValues, row, member->versions)
	{
		if (job->versioned && lj_shape_is_empty(job->shape, row->values, row->nulls))
			continue;
		if (previous != NULL &&
			(!job->versioned || lj_order_by_start(job, *previous, *row) == 0 ||
			 (definition->options.on_duplicate == LJ_DUPLICATE_ERROR &&
			  !lj_has_ended(job->shape, *previous, row->values[definition->start]))))
			lj_report_collision(definition, row->values, row->nulls);
		previous = row;
	}
}

/* Adds a member's writes, and gives its rows their outcomes.  It can be done again. */
void
lj_plan_member(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	member->is_written = false;
	if (member->rows == NIL && !member->is_absent)
		return;
	if (job->definition->cleaned != NULL && !job->definition->options.simple)
		check_collisions(job, member);
	if (job->versioned)
		plan_versions(job, member, writes);
	else if (member->is_absent)
		plan_deletion(job, member, writes);
	else
		plan_row(job, member, writes);
}

/*
 * member.c
 *		Works out what a load writes for one member.
 *
 * The rules of version_rules.c run on a copy of the member's versions, once for each of
 *its rows in order of start.  So a version is written once, however many rows have
 *touched it.
 */
#include "postgres.h"

#include "named/catalog/conversion.h"
#include "named/load/job.h"

typedef struct Version
{
	LjValues row;
	LjWriteStep step;
	Bitmapset *changed;
} Version;

/* The keeper. */
typedef struct Copy
{
	LjKeeper keeper;
	LjLoadJob *job;
	List *versions; /* in order of start */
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

static LjNeighbours
find_neighbours(LjKeeper *keeper, LjValues row)
{
	const Copy *copy = (Copy *) keeper;
	Datum point = row.values[copy->job->definition->start];
	int count = list_length(copy->versions);
	int until = count_until(copy, row);
	LjNeighbours found = {0};

	for (int i = until - 1; i >= 0 && found.holding.values == NULL; i--)
		if (!lj_has_ended(copy->job->shape, nth_version(copy, i)->row, point))
			found.holding = nth_version(copy, i)->row;
	for (int i = until; i < count && found.next.values == NULL; i++)
		if (!is_empty(copy, i))
			found.next = nth_version(copy, i)->row;
	for (int i = count - 1; i >= 0 && found.last.values == NULL; i--)
		if (!is_empty(copy, i))
			found.last = nth_version(copy, i)->row;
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
	NullableDatum value = {0, true};

	if (!row.nulls[column] || job->defaults[column] == NULL ||
		!(is_left_out || bms_is_member(column, job->rules.required)))
		return;
	value = lj_operand_evaluate(job->defaults[column], job->econtext, value);
	row.values[column] = value.value;
	row.nulls[column] = value.isnull;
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
change_version(LjKeeper *keeper, LjValues *row, const Bitmapset *columns)
{
	const Copy *copy = (Copy *) keeper;
	Version *version = nth_version(copy, count_until(copy, *row) - 1);

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		version->row.values[i] = row->values[i];
		version->row.nulls[i] = row->nulls[i];
		take_default(copy->job, version->row, i, false);
	}
	version->changed = bms_add_members(version->changed, columns);
	*row = version->row;
}

static bool
insert_version(LjKeeper *keeper, LjValues *row, const Bitmapset *defaulted)
{
	Copy *copy = (Copy *) keeper;
	int until = count_until(copy, *row);

	if (until > 0 &&
		lj_order_by_start(copy->job, nth_version(copy, until - 1)->row, *row) == 0 &&
		is_empty(copy, until - 1))
		return false;
	fill_new_row(copy->job, *row, defaulted);
	copy->versions =
		list_insert_nth(copy->versions, until, make_version(*row, LJ_WRITE_INSERT));
	return true;
}

static LjOutcome
apply(Copy *copy, LjValues incoming, bool may_overwrite)
{
	LjValues row = copy_row(copy->job, incoming);

	CHECK_FOR_INTERRUPTS();
	return lj_apply_version(&copy->keeper, &row, may_overwrite);
}

static LjValues
copy_as_of(const LjLoadJob *job, LjValues given)
{
	LjValues row = copy_row(job, given);

	row.values[job->definition->start] = job->as_of.value;
	row.nulls[job->definition->start] = false;
	return row;
}

/* A member that a complete load has is there at "as_of", even if its row has an old
 * start. */
static void
bring_back(Copy *copy, LjIncoming *latest)
{
	LjValues row = copy_as_of(copy->job, latest->row);
	LjNeighbours found = find_neighbours(&copy->keeper, row);

	if (found.holding.values == NULL && found.next.values == NULL)
		latest->outcome = apply(copy, row, true);
}

static void
apply_rows(Copy *copy, const LjMember *member)
{
	const List *rows = member->rows;
	const LjLoadJob *job = copy->job;
	LjIncoming *latest = llast(rows);

	foreach_ptr(LjIncoming, incoming, rows)
		incoming->outcome = apply(copy, incoming->row, incoming == latest);

	/* A version that was split has forgotten the earlier rows that confirmed it. */
	for (int i = 0; job->definition->confirmed >= 0 && i < list_length(rows) - 1; i++)
		apply(copy, ((LjIncoming *) list_nth(rows, i))->row, false);
	if (job->complete && !member->is_trial)
		bring_back(copy, latest);
}

/* An inferred member is one that the source is known not to have yet. */
static void
close_member(Copy *copy, LjValues key)
{
	LjValues row = copy_as_of(copy->job, key);
	LjValues holding = find_neighbours(&copy->keeper, row).holding;

	if (holding.values != NULL && !lj_has_flag(holding, copy->job->definition->inferred))
		lj_apply_end(&copy->keeper, row);
}

static void
plan_versions(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	Copy copy = {{&job->rules, find_neighbours, list_versions, NULL, change_version,
				  insert_version},
				 job};

	foreach_ptr(LjValues, stored, member->versions)
		copy.versions = lappend(
			copy.versions,
			make_version(copy_row(job, *stored),
						 lj_shape_is_empty(job->shape, stored->values, stored->nulls)
							 ? LJ_WRITE_REFILL
							 : LJ_WRITE_UPDATE));
	if (member->is_absent)
		close_member(&copy, member->key);
	else
		apply_rows(&copy, member);
	foreach_ptr(Version, version, copy.versions)
	{
		if (version->step != LJ_WRITE_INSERT && bms_is_empty(version->changed))
			continue;
		lj_writes_add(job, writes, version->step, &version->row, version->changed);
		member->is_written = true;
	}
}

/* As put() replaces a row. */
static void
plan_overwrite(LjLoadJob *job, LjValues row, LjValues present, LjWrites *writes)
{
	const LjColumnRules *rules = &job->rules;
	Version *version = make_version(copy_row(job, present), LJ_WRITE_UPDATE);
	Bitmapset *columns = bms_union(rules->compared, rules->audit);

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		if (bms_is_member(i, rules->generated) ||
			(row.nulls[i] && bms_is_member(i, rules->required)))
			continue;
		version->row.values[i] = row.values[i];
		version->row.nulls[i] = row.nulls[i];
		version->changed = bms_add_member(version->changed, i);
	}
	lj_writes_add(job, writes, version->step, &version->row, version->changed);
}

static void
plan_row(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	LjIncoming *incoming = linitial(member->rows);
	LjValues row = copy_row(job, incoming->row);
	int inferred = job->definition->inferred;

	if (inferred >= 0)
	{
		row.values[inferred] = BoolGetDatum(false);
		row.nulls[inferred] = false;
	}
	if (member->versions == NIL)
	{
		fill_new_row(job, row, job->rules.omitted);
		lj_writes_add(job, writes, LJ_WRITE_INSERT,
					  &make_version(row, LJ_WRITE_INSERT)->row, NULL);
		incoming->outcome = LJ_INSERTED;
	}
	else if (lj_overwrites(job, row, *(LjValues *) linitial(member->versions)))
	{
		plan_overwrite(job, row, *(LjValues *) linitial(member->versions), writes);
		incoming->outcome = LJ_OVERWRITTEN;
	}
	else
		incoming->outcome = LJ_UNCHANGED;
	member->is_written = incoming->outcome != LJ_UNCHANGED;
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

/* Adds a member's writes, and gives its rows their outcomes.  It can be done again. */
void
lj_plan_member(LjLoadJob *job, LjMember *member, LjWrites *writes)
{
	member->is_written = false;
	if (member->rows == NIL && !member->is_absent)
		return;
	if (job->versioned)
		plan_versions(job, member, writes);
	else if (member->is_absent)
		plan_deletion(job, member, writes);
	else
		plan_row(job, member, writes);
}

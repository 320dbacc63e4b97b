/*
 * input.c
 *		Runs the query of a load, and makes of each row one that the table could store.
 *
 * Values are converted a column and a block of rows at a time, in one subtransaction.  A
 * conversion has no effects, so after an error it goes on with the next row.  A query
 * whose columns need no conversion takes no subtransaction at all.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/plancache.h"

#include "named/catalog/clean.h"
#include "named/catalog/conversion.h"
#include "named/catalog/rights.h"
#include "named/load/job.h"
#include "named/write/write.h"
#include "shorthand.h"
#include "source/attempt.h"
#include "source/filter/blanks.h"

typedef enum StepKind
{
	STEP_CAST, /* which a NULL goes through too */
	STEP_CLEAN,
	STEP_FIT /* to the table's type, perhaps as the reader */
} StepKind;

/* Something that is done to one stored column, and may fail. */
typedef struct Step
{
	StepKind kind;
	int column;
	ExprState *expression;
} Step;

typedef struct Fault
{
	const char *reason; /* NULL if the row has none */
	int column;			/* those before it have been converted */
} Fault;

typedef struct Input
{
	DestReceiver receiver;
	LjLoadJob *job;
	int *field_of;		/* for each column of a row, the query's; or -1 */
	List *steps;		/* in the order of the columns */
	Bitmapset *altered; /* the stored columns that may not stay as they come */
	Bitmapset *filled;	/* those in which a NULL stands for a constant */
	LjValues row;
	LjRowBlock block;
	Fault faults[LJ_PROBE_BATCH];
	const Step *step; /* that is under way */
	int position;	  /* of that in the block */
	bool has_unreadable_key;
	bool has_key; /* has any row named a member? */
} Input;

static const char *
column_name(const LjLoadJob *job, int column)
{
	return NameStr(lj_column(job->definition, column)->attname);
}

/* Is it the table or the load that decides a stored column, whatever the query has? */
static bool
is_managed(const LjLoadJob *job, int column)
{
	const LjDefinition *definition = job->definition;

	return bms_is_member(column, job->rules.generated) ||
		   column == definition->inferred ||
		   (job->versioned && (column == definition->end || column == definition->flag ||
							   column == definition->confirmed));
}

static int
find_field(const LjLoadJob *job, TupleDesc query, int column)
{
	const char *name = column_name(job, column);
	List *fields = lj_match_fields(query, job->definition->columns, name);
	bool is_start = column == job->definition->start;

	if (list_length(fields) > 1)
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
				errmsg("the query has more than one column \"%s\"", name),
				errhint("Give each column its own name with AS."));
	if (fields != NIL)
		return linitial_int(fields);
	if (column < job->definition->nidentity && (!is_start || job->as_of.isnull))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("the query has no column \"%s\" for the %s of lookup \"%s\"", name,
					   is_start ? "range" : "key", job->definition->name),
				is_start ? errhint("Name one so with AS, or give \"as_of\".")
						 : errhint("Columns are matched by name. Name one so with AS."));
	return -1;
}

/* Either is common by itself.  Together they look like a slip of the pen. */
static void
warn_of_misnaming(const LjLoadJob *job, TupleDesc query, const Bitmapset *used,
				  const Bitmapset *missing)
{
	Bitmapset *unused = bms_del_members(bms_add_range(NULL, 0, query->natts - 1), used);

	if (!bms_is_empty(unused) && !bms_is_empty(missing))
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg(
				"the query has no column \"%s\" for lookup \"%s\", and its column \"%s\" is not used",
				column_name(job, bms_next_member(missing, -1)), job->definition->name,
				NameStr(TupleDescAttr(query, bms_next_member(unused, -1))->attname)),
			errhint("Columns are matched by name. Rename it with AS, or leave it out."));
}

static void
match_columns(Input *input, TupleDesc query)
{
	LjLoadJob *job = input->job;
	Bitmapset *used = NULL;
	Bitmapset *omitted = NULL;
	Bitmapset *missing;

	for (int i = 0; i < job->shape->ncolumns; i++)
	{
		int field = find_field(job, query, i);

		input->field_of[i] = is_managed(job, i) ? -1 : field;
		if (field >= 0)
			used = bms_add_member(used, field);
		else if (i >= job->definition->nidentity && !is_managed(job, i))
			omitted = bms_add_member(omitted, i);
	}
	job->has_starts = job->versioned && input->field_of[job->definition->start] >= 0;
	missing = bms_intersect(omitted, job->rules.compared);
	warn_of_misnaming(job, query, used, missing);
	lj_rules_omit(&job->rules, omitted);
}

static void
add_step(Input *input, StepKind kind, int column, ExprState *expression)
{
	Step *step = palloc(sizeof(Step));

	*step = (Step){kind, column, expression};
	input->steps = lappend(input->steps, step);
	input->altered = bms_add_member(input->altered, column);
}

static void
add_cast(Input *input, int column, Node *value)
{
	Node *inner = value;

	while (IsA(inner, RelabelType))
		inner = (Node *) ((RelabelType *) inner)->arg;
	if (!IsA(inner, CoerceToDomainValue))
		add_step(input, STEP_CAST, column, lj_operand_compile(value));
}

/* A key is cleaned first, since it may be too long with its blanks. */
static void
add_conversion(Input *input, int column, Form_pg_attribute field)
{
	const LjDefinition *definition = input->job->definition;
	Node *value = lj_operand(field->atttypid, field->atttypmod);

	if (lj_is_cleaned(definition, column))
	{
		add_cast(input, column,
				 coerce_to_target_type(NULL, value, field->atttypid, TEXTOID, -1,
									   COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1));
		add_step(input, STEP_CLEAN, column, NULL);
		value = lj_operand(TEXTOID, -1);
	}
	add_cast(input, column, lj_assign_to_column(definition, column, value));
}

static void
plan_steps(Input *input, TupleDesc query)
{
	LjLoadJob *job = input->job;
	const LjDefinition *definition = job->definition;

	for (int i = 0; i < job->shape->ncolumns; i++)
	{
		const LjColumnRule *rule = &job->rules.columns[i];
		int field = input->field_of[i];

		if (field >= 0)
			add_conversion(input, i, TupleDescAttr(query, field));
		if (field >= 0 && rule->assign != NULL)
			add_step(input, STEP_FIT, i, rule->assign);
		if (i == definition->start
				? !job->as_of.isnull
				: job->versioned && field >= 0 && !rule->fallback.isnull)
			input->filled = bms_add_member(input->filled, i);
	}
	input->altered = bms_add_members(input->altered, input->filled);
}

/* A reject has the query's own values.  Those that no stored column keeps are added. */
static int
keep_for_rejects(Input *input, TupleDesc query, const Bitmapset *fields)
{
	LjLoadJob *job = input->job;
	int width = lj_kind_column(job) + 1;

	job->kept_in = palloc(query->natts * sizeof(int));
	for (int i = 0; i < query->natts; i++)
		job->kept_in[i] = -1;
	for (int i = 0; i < job->shape->ncolumns; i++)
		if (input->field_of[i] >= 0 && !bms_is_member(i, input->altered))
			job->kept_in[input->field_of[i]] = i;
	for (int i = -1; (i = bms_next_member(fields, i)) >= 0;)
		if (job->kept_in[i] < 0)
		{
			input->field_of[width] = i;
			job->kept_in[i] = width++;
		}
	return width;
}

/* Of a row as the query gives it, or with "stored" as the steps leave it. */
static Oid *
list_types(const Input *input, TupleDesc query, int width, bool stored)
{
	const LjLoadJob *job = input->job;
	Oid *types = palloc(width * sizeof(Oid));

	for (int i = 0; i < width; i++)
		if (i == lj_kind_column(job))
			types[i] = INT4OID;
		else if (i < lj_kind_column(job) && (stored || input->field_of[i] < 0))
			types[i] = lj_column(job->definition, i)->atttypid;
		else
			types[i] = TupleDescAttr(query, input->field_of[i])->atttypid;
	return types;
}

static void
lay_out_rows(Input *input, TupleDesc query, int width)
{
	LjLoadJob *job = input->job;
	Oid *types = list_types(input, query, width, true);

	job->layout = lj_layout_create(width, types);
	job->desc = CreateTemplateTupleDesc(width);
	for (int i = 0; i < width; i++)
		TupleDescInitEntry(job->desc, i + 1, NULL, types[i], -1, 0);
	job->unsorted = MakeSingleTupleTableSlot(job->desc, &TTSOpsVirtual);
	job->sorted = MakeSingleTupleTableSlot(job->desc, &TTSOpsMinimalTuple);
	input->row = lj_job_create_row(job);
	lj_block_init(&input->block, job,
				  lj_layout_create(width, list_types(input, query, width, false)));
}

static void
start_input(DestReceiver *receiver, int operation, TupleDesc query)
{
	Input *input = (Input *) receiver;
	LjLoadJob *job = input->job;
	MemoryContext old = MemoryContextSwitchTo(job->context);
	Bitmapset *rejects_use = NULL;

	input->field_of = palloc((lj_kind_column(job) + 1 + query->natts) * sizeof(int));
	input->field_of[lj_kind_column(job)] = -1;
	if (job->rejects != NULL)
		rejects_use = lj_rejects_prepare(job->rejects, job->rejects_relid, query);
	match_columns(input, query);
	plan_steps(input, query);
	lay_out_rows(input, query, keep_for_rejects(input, query, rejects_use));
	lj_compare_begin(job);
	MemoryContextSwitchTo(old);
}

/* A table of bands has no key, and its first band may have no start. */
static inline bool
lacks_identity(const LjLoadJob *job, LjValues row)
{
	const LjDefinition *definition = job->definition;

	return lj_key_is_void(job->shape->key, row.nulls) ||
		   (definition->start >= 0 && !lj_is_valid_start(job->shape, row) &&
			(definition->nkeys > 0 || definition->options.by_prefix));
}

static bool
is_blank(const LjLoadJob *job, LjValues row, int column)
{
	const char *text = row.nulls[column]
						   ? ""
						   : lj_print_value(lj_column(job->definition, column)->atttypid,
											row.values[column]);
	int length = (int) strlen(text);

	lj_trim_blanks(&text, &length);
	return length == 0;
}

/*
 * A failed export may have a line of NULLs and blanks, to which the query adds a constant
 * part of the key.  So a key that is partly blank counts only along with some value.
 */
static bool
names_member(const LjLoadJob *job, LjValues row)
{
	int count = job->member_key->ncolumns;
	int blanks = 0;
	bool has_value = false;

	for (int i = 0; i < count; i++)
		blanks += is_blank(job, row, i);
	for (int i = -1; (i = bms_next_member(job->rules.compared, i)) >= 0;)
		has_value |= !is_blank(job, row, i);
	return blanks == 0 || (blanks < count && has_value);
}

static inline void
pass_on(Input *input, LjValues row, LjRowKind kind)
{
	lj_row_detoast(input->job->layout, row.values, row.nulls);
	lj_compare_add(input->job, row, kind);
	if (unlikely(!input->has_key))
		input->has_key = names_member(input->job, row);
}

typedef struct Suspect
{
	LjNamed *lookup;
	LjValues row;
} Suspect;

static void
check_identity(void *arg)
{
	const Suspect *suspect = arg;

	lj_check_key(suspect->lookup, suspect->row);
	lj_check_start(&suspect->lookup->shape, suspect->row);
}

/* Only a bad row comes here, for the error that put_version() would raise. */
static Fault
explain_identity(const LjLoadJob *job, LjValues row)
{
	ErrorData *error = lj_attempt(check_identity, &(Suspect){job->lookup, row});

	return (Fault){lj_reason_of(job, error, -1), job->definition->nidentity};
}

static void
put_aside(Input *input, LjValues row, Fault fault)
{
	LjLoadJob *job = input->job;
	int nkeys = job->member_key->ncolumns;
	int start = job->definition->start;
	int kept =
		fault.column >= job->definition->nidentity ? job->definition->nidentity : nkeys;

	lj_reject_row(job, row, fault.reason);
	if (start >= 0 && row.nulls[start])
		lj_set_value(row, start, job->as_of);
	if (fault.column < nkeys || lj_key_is_void(job->member_key, row.nulls))
		return;
	memset(row.nulls + kept, true, job->desc->natts - kept);
	pass_on(input, row, LJ_ROW_REJECTED);
}

static inline void
take_row(Input *input, LjValues row)
{
	LjLoadJob *job = input->job;

	for (int i = -1;
		 input->filled != NULL && (i = bms_next_member(input->filled, i)) >= 0;)
		if (row.nulls[i])
			lj_set_value(row, i,
						 i == job->definition->start ? job->as_of
													 : job->rules.columns[i].fallback);
	if (unlikely(lacks_identity(job, row)))
		put_aside(input, row, explain_identity(job, row));
	else
		pass_on(input, row, LJ_ROW_INCOMING);
}

/* From input->position on, which is that of the row at fault after an error. */
static void
run_step(void *arg)
{
	Input *input = arg;
	const LjDefinition *definition = input->job->definition;
	const Step *step = input->step;
	bool as_reader = step->kind == STEP_FIT && input->job->rules.converts;
	LjReaderScope scope;

	if (as_reader)
		lj_become_reader(definition, &scope);
	for (; input->position < input->block.count; input->position++)
	{
		LjValues row = lj_block_row(&input->block, input->position);
		NullableDatum value = lj_value_of(row, step->column);

		if (input->faults[input->position].reason != NULL ||
			(value.isnull && step->kind != STEP_CAST))
			continue;
		if (step->kind == STEP_CLEAN)
			value.value = lj_clean_value(definition, step->column, value.value);
		else
			value = lj_operand_evaluate(step->expression, input->job->econtext, value);
		lj_set_value(row, step->column, value);
	}
	if (as_reader)
		lj_become_caller(&scope);
}

static void
take_step(Input *input, const Step *step)
{
	ErrorData *error;

	input->step = step;
	input->position = 0;
	while ((error = lj_attempt(run_step, input)) != NULL)
	{
		if (!lj_is_fault_of_row(input->job, error, true))
			ReThrowError(error);
		input->faults[input->position] =
			(Fault){lj_reason_of(input->job, error, step->column), step->column};
		FreeErrorData(error);
	}
}

static void
take_block(Input *input)
{
	LjRowBlock *block = &input->block;
	MemoryContext old = MemoryContextSwitchTo(block->context);

	memset(input->faults, 0, block->count * sizeof(Fault));
	foreach_ptr(const Step, step, input->steps)
		take_step(input, step);
	for (int i = 0; i < block->count; i++)
		if (input->faults[i].reason != NULL)
		{
			input->has_unreadable_key |=
				input->faults[i].column < input->job->member_key->ncolumns;
			put_aside(input, lj_block_row(block, i), input->faults[i]);
		}
		else
			take_row(input, lj_block_row(block, i));
	MemoryContextSwitchTo(old);
	lj_block_reset(block);
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Input *input = (Input *) receiver;
	LjRowBlock *block = &input->block;
	LjValues row = input->row;
	MemoryContext old = MemoryContextSwitchTo(block->context);
	bool is_full = false;

	slot_getallattrs(slot);
	for (int i = 0; i < block->layout->ncolumns; i++)
	{
		int field = input->field_of[i];

		row.nulls[i] = field < 0 || slot->tts_isnull[field];
		row.values[i] = row.nulls[i] ? (Datum) 0 : slot->tts_values[field];
	}
	if (input->steps == NIL)
		take_row(input, row);
	else
	{
		lj_row_detoast(block->layout, row.values, row.nulls);
		is_full = lj_block_add(block, row.values, row.nulls);
	}
	MemoryContextSwitchTo(old);
	if (is_full)
		take_block(input);
	else if (block->count == 0)
		MemoryContextReset(block->context);
	lj_progress_advance(&input->job->progress, 1);
	return true;
}

/* A utility statement may have a portal, with which the files of the sort would close. */
static bool
is_query(SPIPlanPtr plan)
{
	CachedPlanSource *source;

	if (!SPI_is_cursor_plan(plan))
		return false;
	source = linitial(SPI_plan_get_plan_sources(plan));
	return linitial_node(Query, source->query_list)->commandType != CMD_UTILITY;
}

/* The plan is not parallel, since its rows are converted in subtransactions. */
static void
run_query(Input *input, const char *query)
{
	SPIExecuteOptions options = {.dest = &input->receiver};
	SPIPlanPtr plan;

	SPI_connect();
	plan = SPI_prepare(query, 0, NULL);
	if (!is_query(plan))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("the query of load must be one SELECT, or one write with RETURNING"),
			errhint("To load a whole table, give \"TABLE name\"."));
	if (SPI_execute_plan_extended(plan, &options) < 0 || input->job->desc == NULL)
		elog(ERROR, "could not run the query of load");
	SPI_finish();
}

/* A key that cannot be read, as 2.0 for an integer, may be any absent member's. */
static void
decide_on_absent(const Input *input)
{
	LjLoadJob *job = input->job;
	const char *name = job->definition->name;
	const char *fate = job->versioned ? "closed" : "deleted";

	if (!input->has_key)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
				errmsg("the query for a complete load of lookup \"%s\" has no %s", name,
					   job->progress.rows == 0 ? "rows" : "row with a valid key"),
				errdetail("Every member would be %s.", fate));
	job->closes = !input->has_unreadable_key;
	if (!job->closes)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("no absent member of lookup \"%s\" is %s", name, fate),
			errdetail(
				"The key of a rejected row could not be converted, so it may be any member's."),
			errhint("Mend that key or leave its row out, and load the rows again."));
}

/* Runs the query as the caller, and gives its rows to compare.c or to the rejects. */
void
lj_read_input(LjLoadJob *job, const char *query)
{
	Input *input = palloc0(sizeof(Input));

	input->receiver = *None_Receiver;
	input->receiver.rStartup = start_input;
	input->receiver.receiveSlot = receive_row;
	input->job = job;
	lj_progress_start(&job->progress, lj_named_subject(job->lookup), LJ_PHASE_STAGING, 0);
	run_query(input, query);
	if (input->block.count > 0)
		take_block(input);
	MemoryContextDelete(input->block.context);
	if (job->complete)
		decide_on_absent(input);
}

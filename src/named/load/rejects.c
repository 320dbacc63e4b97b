/*
 * rejects.c
 *		Decides whether an error is a row's own fault, puts such a row aside, and counts
 *		rows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_constraint.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

#include "named/load/job.h"

/* Of these attributes, among which an expression has 0, and of those in expressions. */
static List *
name_columns(Oid relid, const int16 *attributes, int count, List *expressions)
{
	Bitmapset *used = NULL;
	List *numbers = NIL;
	List *names = NIL;

	for (int i = 0; i < count; i++)
		numbers = lappend_int(numbers, attributes[i]);
	pull_varattnos((Node *) expressions, 1, &used);
	for (int i = -1; (i = bms_next_member(used, i)) >= 0;)
		numbers = list_append_unique_int(numbers, i + FirstLowInvalidHeapAttributeNumber);
	foreach_int(attnum, numbers)
		if (attnum > 0)
			names = lappend(names, get_attname(relid, (AttrNumber) attnum, false));
	return names;
}

static List *
constraint_columns(Oid relid, Oid constraint)
{
	HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	ArrayType *numbers;
	Datum value;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	value = SysCacheGetAttr(CONSTROID, tuple, Anum_pg_constraint_conkey, &isnull);
	numbers = isnull ? NULL : DatumGetArrayTypePCopy(value);
	ReleaseSysCache(tuple);
	return isnull ? NIL
				  : name_columns(relid, (int16 *) ARR_DATA_PTR(numbers),
								 ARR_DIMS(numbers)[0], NIL);
}

static List *
index_columns(Oid index_oid)
{
	Relation index = index_open(index_oid, AccessShareLock);
	Form_pg_index form = index->rd_index;
	List *names = name_columns(form->indrelid, form->indkey.values, form->indnkeyatts,
							   RelationGetIndexExpressions(index));

	index_close(index, AccessShareLock);
	return names;
}

static List *
partition_columns(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	PartitionKey key = RelationGetPartitionKey(table);
	List *names =
		key != NULL ? name_columns(relid, key->partattrs, key->partnatts, key->partexprs)
					: NIL;

	table_close(table, AccessShareLock);
	return names;
}

/* The table that an error names, or InvalidOid. */
static Oid
constrained_table(const ErrorData *error)
{
	if (error->schema_name == NULL || error->table_name == NULL)
		return InvalidOid;
	return get_relname_relid(error->table_name,
							 get_namespace_oid(error->schema_name, true));
}

/* Those of the constraint, unique index or partitioned table that an error names. */
static List *
constrained_columns(const ErrorData *error)
{
	Oid relid = constrained_table(error);
	Oid constraint;
	Oid index;

	if (!OidIsValid(relid))
		return NIL;
	if (error->constraint_name == NULL)
		return error->sqlerrcode == ERRCODE_CHECK_VIOLATION ? partition_columns(relid)
															: NIL;
	constraint = get_relation_constraint_oid(relid, error->constraint_name, true);
	index = OidIsValid(constraint)
				? get_constraint_index(constraint)
				: get_relname_relid(error->constraint_name, get_rel_namespace(relid));
	return get_rel_relkind(index) == RELKIND_INDEX
			   ? index_columns(index)
			   : constraint_columns(relid, constraint);
}

/* Has one run out, or given a surrogate key that is taken? */
static bool
is_fault_of_sequence(const LjLoadJob *job, const ErrorData *error)
{
	List *names =
		error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ? constrained_columns(error) : NIL;

	for (int i = -1;
		 list_length(names) == 1 && (i = bms_next_member(job->rules.generated, i)) >= 0;)
		if (bms_is_member(i, job->rules.surrogate) &&
			namestrcmp(&lj_column(job->definition, i)->attname, linitial(names)) == 0)
			return true;
	return error->sqlerrcode == ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED;
}

/*
 * Any other error would meet every row, or is the server's.  Some types report bad input
 * as a syntax error, an unknown name or an unsupported feature.
 */
bool
lj_is_fault_of_row(const LjLoadJob *job, const ErrorData *error, bool in_conversion)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	if (is_fault_of_sequence(job, error))
		return false;
	if (category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		category == ERRCODE_FEATURE_NOT_SUPPORTED)
		return in_conversion && error->sqlerrcode != ERRCODE_INSUFFICIENT_PRIVILEGE;
	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   error->sqlerrcode == ERRCODE_CARDINALITY_VIOLATION ||
		   error->sqlerrcode == ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION ||
		   error->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

/*
 * Might the write of another member cure it?  Of foreign keys, only one within the table.
 */
bool
lj_may_depend_on_others(const LjLoadJob *job, const ErrorData *error)
{
	Oid relid = constrained_table(error);
	Oid constraint;

	if (error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION)
		return error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
			   error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION;
	if (!OidIsValid(relid) || error->constraint_name == NULL ||
		(relid != job->source &&
		 !list_member_oid(get_partition_ancestors(relid), job->source)))
		return false;
	constraint = get_relation_constraint_oid(relid, error->constraint_name, true);
	return GetSysCacheOid1(CONSTROID, Anum_pg_constraint_confrelid,
						   ObjectIdGetDatum(constraint)) == job->source;
}

/*
 * An error's message, after the stored column that it is about; with -1, after those that
 * it points to.  Without a table of rejects, this raises the error instead.
 */
const char *
lj_reason_of(const LjLoadJob *job, ErrorData *error, int column)
{
	List *names = column >= 0
					  ? list_make1(NameStr(lj_column(job->definition, column)->attname))
					  : constrained_columns(error);
	StringInfoData reason;

	initStringInfo(&reason);
	foreach_ptr(const char, name, names)
		appendStringInfo(&reason, "%s\"%s\"",
						 reason.len > 0			   ? ", "
						 : list_length(names) == 1 ? "column "
												   : "columns ",
						 name);
	appendStringInfo(&reason, "%s%s", names != NIL ? ": " : "", error->message);
	if (job->rejects != NULL)
		return pstrdup(reason.data);
	error->message = reason.data;
	if (error->hint == NULL)
		error->hint = LJ_REJECTS_HINT;
	ReThrowError(error);
}

/* With the values that the query gave. */
void
lj_reject_row(LjLoadJob *job, LjValues row, const char *reason)
{
	int nfields = job->rejects->nfields;
	Datum *values = palloc0((nfields + 1) * sizeof(Datum));
	bool *nulls = palloc0((nfields + 1) * sizeof(bool));

	for (int i = 0; i < nfields; i++)
	{
		nulls[i] = job->kept_in[i] < 0 || row.nulls[job->kept_in[i]];
		if (!nulls[i])
			values[i] = row.values[job->kept_in[i]];
	}
	values[nfields] = CStringGetTextDatum(reason);
	lj_rejects_insert(job->rejects, values, nulls);
	job->counts[LJ_REJECTED]++;
	pfree(DatumGetPointer(values[nfields]));
	pfree(values);
	pfree(nulls);
}

/* In the context of an error. */
void
lj_name_member(const LjLoadJob *job, const LjMember *member, ErrorData *error)
{
	char *texts[LJ_MAX_KEY_COLUMNS];
	int count = job->member_key->ncolumns;

	for (int i = 0; i < count; i++)
		texts[i] = lj_describe_value(
			lj_column(job->definition, i)->atttypid,
			(NullableDatum){member->key.values[i], member->key.nulls[i]});
	error->context = psprintf("%s%s%s key %s", error->context ? error->context : "",
							  error->context ? "\n" : "",
							  member->is_absent ? "closing the absent" : "loading",
							  lj_describe_columns(job->definition, texts, count));
}

typedef struct Rejection
{
	LjLoadJob *job;
	const char *reason;
} Rejection;

static bool
reject_twin(void *arg, Datum *values, bool *nulls)
{
	const Rejection *rejection = arg;

	lj_reject_row(rejection->job, (LjValues){values, nulls}, rejection->reason);
	return true;
}

/* A row whose fate is known, with its twins. */
void
lj_count_incoming(LjLoadJob *job, const LjIncoming *incoming)
{
	if (incoming->reason != NULL)
		lj_with_twins(job, incoming, reject_twin, &(Rejection){job, incoming->reason});
	else
	{
		job->counts[incoming->outcome]++;
		job->counts[LJ_UNCHANGED] += incoming->ntwins;
	}
	lj_progress_advance(&job->progress, 1 + incoming->ntwins);
}

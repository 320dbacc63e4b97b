/*
 * tested.c
 *		Finds out whether a condition may test a column, and writes such conditions.
 *
 * A column is held to the same rules as one of a key.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "foreign/fdwapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "source/comparison.h"
#include "source/filter/mysql_text.h"
#include "source/narrow/narrow.h"
#include "source/relabel.h"

/* A server that compares each row with each value gets no more than these. */
#define FEW_VALUES 32

/* For a wrapper that takes no array, and has the key's ORs to take as well. */
#define MOST_ORS 200

/* Any negative type modifier stands for none, and the parser gives only -1. */
#define UNUSED_TYPMOD (-2)

/*
 * With statistics, by which narrow.c tells what a condition can save.  If the server has
 * to be asked, the table's sibling partitions there share the query.
 */
LjRemoteTable *
lj_learn_for_narrowing(const LjNarrower *narrower, LjInquiry question)
{
	Oid server = GetForeignServerIdByRelId(question.relid);
	List *questions = list_make1(&question);

	question.wants_statistics = true;
	if ((question.answer = lj_remote->recall_table(question)) != NULL)
		return question.answer;
	foreach_oid(relid, narrower->source->narrowing->tables)
	{
		LjInquiry *other;

		if (!get_rel_relispartition(question.relid) || !get_rel_relispartition(relid) ||
			get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE ||
			GetForeignServerIdByRelId(relid) != server ||
			get_partition_parent(relid, true) !=
				get_partition_parent(question.relid, true))
			continue;
		other = memcpy(palloc(sizeof(LjInquiry)), &question, sizeof(LjInquiry));
		other->relid = relid;
		questions = lappend(questions, other);
	}
	lj_ask_catalog(narrower->source, questions, narrower->snapshot);
	return question.answer;
}

/* A partition is not looked at, since the request may never contact its server. */
static bool
check_remote_column(const LjNarrower *narrower, LjTested *tested,
					const LjBaseColumn *base)
{
	LjInquiry question = {base->relid, base->user,
						  lj_is_string_type(tested->type) ||
							  lj_key_needs_fresh_check(base, tested->type, NIL)};
	const LjRemoteTable *table;
	LjRemoteColumn column;

	if (base->inherited || !lj_wrapper_of(base->relid)->open_plans)
		return false;
	table = lj_learn_for_narrowing(narrower, question);
	if (table->why_unrepeatable != NULL || table->prunes_wrongly ||
		lj_why_not_sent(base, table, false) != NULL)
		return false;
	column = table->columns[base->attnum - 1];
	tested->is_ordered &= column.same_type || lj_is_integer_type(tested->type);
	tested->encodings = lappend_int(tested->encodings, table->server.encoding);
	if (tested->leaf->plain && !base->computed && !lj_may_time_out(table))
		tested->remote = column;
	tested->hashes_arrays &=
		column.same_type && table->server.version >= LJ_HASHES_ARRAYS;
	return true;
}

/* Little is known of another wrapper's column, so only a bare one will do. */
static bool
check_other_column(const LjNarrower *narrower, LjTested *tested, const LjBaseColumn *base)
{
	const LjLeaf *leaf = tested->leaf;
	LjKeyTest *test = &tested->test;
	const Var *column = lj_plain_column_of(test->expr);

	if (!leaf->plain || column == NULL || column->vartype == NAMEOID)
		return false;
	test->form = lj_wrapper_form(leaf->wrapper, leaf->relid, column->vartype, test->op,
								 test->collation);

	/* A numeric without a scale may stand for a float, which lies beside its digits. */
	tested->is_ordered &=
		tested->type != UUIDOID && (tested->type != NUMERICOID || column->vartypmod >= 0);
	return test->form != LJ_FORM_NONE &&
		   (!leaf->wrapper->is_mysql ||
			lj_mysql_compares_alike(narrower->source, base, narrower->snapshot));
}

/* Returns NULL if no condition on this expression of the leaf may be sent. */
LjTested *
lj_find_tested(const LjNarrower *narrower, Expr *expr, Oid collation)
{
	const LjLeaf *leaf = narrower->ask->leaf;
	Oid type = getBaseType(exprType((Node *) expr));
	Oid equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
	LjSurvey survey = lj_survey_query(leaf->query);
	LjTested *tested = palloc(sizeof(LjTested));
	LjKeyTest *test = &tested->test;
	const LjBaseColumn *first;

	if (!OidIsValid(equality))
		return NULL;
	*tested = (LjTested){leaf,
						 {expr, equality, collation},
						 type,
						 .is_ordered = lj_type_has_plain_order(type),
						 .hashes_arrays = true};
	lj_choose_key_test(test, leaf->query, &survey);
	if (test->form == LJ_FORM_NONE || test->expr != expr || test->is_object_id ||
		test->trace.stop != NULL || test->trace.can_fail || test->trace.bases == NIL)
		return NULL;
	first = linitial(test->trace.bases);
	tested->name =
		psprintf(first->computed ? "f(%s)" : "%s",
				 quote_identifier(get_attname(first->relid, first->attnum, false)));
	if (!leaf->wrapper->open_plans)
		return check_other_column(narrower, tested, first) ? tested : NULL;
	foreach_ptr(const LjBaseColumn, base, test->trace.bases)
		if (!check_remote_column(narrower, tested, base))
			return NULL;
	return tested;
}

/* Does the index of a list's leader go on with this column? */
bool
lj_is_searched(const LjJoinedList *list, const LjTested *tested)
{
	return tested == list->leader || tested->remote.leader == list->leader->remote.attnum;
}

/* Does this value survive the trip? */
bool
lj_tested_takes(const LjTested *tested, Oid type, Datum value)
{
	foreach_int(encoding, tested->encodings)
		if (!lj_is_encodable(encoding, type, value))
			return false;
	return lj_leaf_sends_value(tested->leaf, type, value);
}

/* For EXPLAIN, which shows no value: one may come from a row that the user cannot see. */
void
lj_note_sent(const LjNarrower *narrower, const char *shape)
{
	LjNarrowing *narrowing = narrower->source->narrowing;
	MemoryContext old;

	if (list_member(narrowing->sent, makeString(unconstify(char *, shape))))
		return;
	old = MemoryContextSwitchTo(narrower->source->context);
	narrowing->sent = lappend(narrowing->sent, makeString(pstrdup(shape)));
	MemoryContextSwitchTo(old);
}

static Expr *
make_constant(Oid type, Datum value)
{
	Const *constant = makeConst(type, -1, get_typcollation(type), get_typlen(type), value,
								false, get_typbyval(type));

	constant->location = LJ_VALUE_LOCATION;
	return (Expr *) constant;
}

/*
 * The planner would put "column = constant" into one equivalence class with a filter
 * "column = value", and make new clauses for both.  Those would not test the rows here,
 * and might lack a cast that we have spelt out.  Under a type modifier that means
 * nothing, the column is another expression to the planner, and the same to a wrapper.
 */
static Expr *
set_apart(Expr *column)
{
	if (!IsA(column, RelabelType))
		column = (Expr *) makeRelabelType(column, exprType((Node *) column), -1,
										  exprCollation((Node *) column),
										  COERCE_IMPLICIT_CAST);
	((RelabelType *) column)->resulttypmod = UNUSED_TYPMOD;
	return column;
}

static Expr *
compare_with(const LjTested *tested, int16 strategy, Datum value)
{
	Oid type = tested->type;
	Oid op = strategy == BTEqualStrategyNumber ? tested->test.op
											   : lj_btree_operator(type, strategy);
	OpExpr *test = (OpExpr *) lj_compare_column(tested->leaf, &tested->test, op,
												make_constant(type, value));

	if (strategy == BTEqualStrategyNumber)
		linitial(test->args) = set_apart(linitial(test->args));
	return (Expr *) test;
}

/* Adds the test of one end of an interval, unless it cannot be sent. */
static List *
add_bound(List *tests, const LjTested *tested, bool is_upper, NullableDatum end)
{
	LjKeySpan span = {end.value, end.value, BTLessEqualStrategyNumber};

	if (end.isnull || !lj_tested_takes(tested, tested->type, end.value))
		return tests;

	/* Another kind of server takes infinity for no value at all, and finds no row. */
	if (!tested->leaf->wrapper->takes_params)
	{
		if (!lj_is_integer_type(tested->type) &&
			!lj_is_ordinary_value(tested->type, end.value))
			return tests;
		lj_key_span(&tested->test, end.value, &span);
	}
	if (!is_upper)
		return lappend(tests,
					   compare_with(tested, BTGreaterEqualStrategyNumber, span.from));
	return span.strategy == InvalidStrategy
			   ? tests
			   : lappend(tests, compare_with(tested, span.strategy, span.to));
}

static Expr *
match_any(List *arms)
{
	if (arms == NIL)
		return (Expr *) makeBoolConst(false, false);
	return list_length(arms) == 1 ? linitial(arms) : make_orclause(arms);
}

/* NULL if it sets no bound that can be sent. */
static Expr *
match_interval(const LjTested *tested, LjInterval interval)
{
	List *tests = add_bound(add_bound(NIL, tested, false, interval.ends[0]), tested, true,
							interval.ends[1]);

	return tests != NIL ? make_ands_explicit(tests) : NULL;
}

/* These two return NULL if the condition cannot be sent. */
Expr *
lj_match_intervals(const LjNarrower *narrower, const LjTested *tested,
				   const LjInterval *intervals, int count)
{
	List *arms = NIL;

	if (!tested->is_ordered)
		return NULL;
	for (int i = 0; i < count; i++)
		if (llast(arms = lappend(arms, match_interval(tested, intervals[i]))) == NULL)
			return NULL;
	if (count > 0)
		lj_note_sent(narrower, psprintf("%s %s%s", tested->name,
										intervals[0].ends[0].isnull	  ? "<= ?"
										: intervals[0].ends[1].isnull ? ">= ?"
																	  : "BETWEEN ? AND ?",
										count > 1 ? " OR ..." : ""));
	return match_any(arms);
}

static Expr *
match_each(const LjTested *tested, const Datum *values, int count)
{
	List *arms = NIL;

	for (int i = 0; i < count; i++)
	{
		LjKeySpan span;

		arms = lappend(
			arms, !tested->leaf->wrapper->takes_params &&
						  lj_key_span(&tested->test, values[i], &span)
					  ? match_interval(tested, (LjInterval){{{values[i]}, {values[i]}}})
					  : compare_with(tested, BTEqualStrategyNumber, values[i]));
	}
	return match_any(arms);
}

static bool
takes_array(const LjTested *tested, int count)
{
	if (count < 2 || tested->test.form != LJ_FORM_ARRAY ||
		tested->type >= FirstGenbkiObjectId || !OidIsValid(get_array_type(tested->type)))
		return false;
	if (tested->leaf->wrapper->open_plans)
		return count <= FEW_VALUES || tested->hashes_arrays;
	return count <= tested->leaf->wrapper->max_keys;
}

/* The values are of the column's type. */
Expr *
lj_match_values(const LjNarrower *narrower, const LjTested *tested, Datum *values,
				int count)
{
	const LjWrapper *wrapper = tested->leaf->wrapper;
	bool as_array = takes_array(tested, count);
	Size bytes = 0;
	int16 length;
	bool by_value;
	char align;

	if (!as_array && count > (tested->test.form == LJ_FORM_SINGLE ? 1
							  : wrapper->open_plans				  ? FEW_VALUES
																  : MOST_ORS))
		return NULL;
	get_typlenbyvalalign(tested->type, &length, &by_value, &align);
	for (int i = 0; i < count; i++)
	{
		bytes += lj_sent_bytes(length, values[i]);
		if (bytes > wrapper->max_bytes / 2 ||
			!lj_tested_takes(tested, tested->type, values[i]))
			return NULL;
	}
	lj_note_sent(narrower, psprintf(count > 1 ? "%s = ANY (?)" : "%s = ?", tested->name));
	if (!as_array)
		return match_each(tested, values, count);
	return lj_find_column_in(
		tested->leaf, &tested->test,
		make_constant(get_array_type(tested->type),
					  PointerGetDatum(construct_array(values, count, tested->type, length,
													  by_value, align))));
}

/*
 * not_in.c
 *		Restates NOT IN as NOT EXISTS, and a NOT IN of two rows.
 *
 * If no row of the side equals the value, the result hangs only on whether the side is
 * empty, and whether it has a NULL.  So "x NOT IN (side)" is, in all three truth values,
 *
 *		x NOT IN ((side WHERE y IS NULL LIMIT 1) UNION ALL (side LIMIT 1))
 *		AND NOT EXISTS (side WHERE x = y)
 *
 * With several columns, each row that has a NULL counts, and so does every row for a
 * value that has one.  That second subquery is run only if such a value comes.
 *
 * Each NOT IN is a place twice: for an anti join, and for an EXISTS that stays a subplan,
 * which correlated/hashed.c may then ask by key.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "safety/expression.h"
#include "source/relabel.h"

/* A NULL among several local columns adds a load to the requests. */
#define MOST_SHARE_OF_SEVERAL 0.2

/* The subquery of "NOT IN" or "<> ALL", or NULL. */
static SubLink *
sublink_of(Node *node)
{
	SubLink *link =
		(SubLink *) (is_notclause(node) ? (Node *) get_notclausearg(node) : node);

	if (!IsA(link, SubLink))
		return NULL;
	return link->subLinkType == (is_notclause(node) ? ANY_SUBLINK : ALL_SUBLINK) ? link
																				 : NULL;
}

/* Its tests as those of an IN, or NIL unless they are equalities that can be repeated. */
static List *
list_equalities(const SubLink *link)
{
	bool is_all = link->subLinkType == ALL_SUBLINK;
	Node *whole = copyObject(link->testexpr);
	List *tests = (is_all ? is_orclause(whole) : is_andclause(whole))
					  ? ((BoolExpr *) whole)->args
					  : list_make1(whole);

	if (checkExprHasSubLink(whole) || !lj_may_repeat(whole) ||
		!contain_vars_of_level(whole, 0))
		return NIL;
	foreach_ptr(OpExpr, test, tests)
	{
		if (!IsA(test, OpExpr) || list_length(test->args) != 2)
			return NIL;
		test->opno = is_all ? get_negator(test->opno) : test->opno;
		if (!OidIsValid(test->opno) || !op_strict(test->opno) ||
			!op_hashjoinable(test->opno, exprType(linitial(test->args))))
			return NIL;
		test->opfuncid = get_opcode(test->opno);
	}
	return tests;
}

/* Replaces the stand-ins for the side's columns by the columns of a select from it. */
static Node *
name_columns(Node *node, void *context)
{
	Param *param = (Param *) node;

	if (node == NULL || !IsA(node, Param) || param->paramkind != PARAM_SUBLINK)
		return expression_tree_mutator(node, name_columns, NULL);
	return (Node *) makeVar(1, (AttrNumber) param->paramid, param->paramtype,
							param->paramtypmod, param->paramcollid, 0);
}

static List *
list_operands(const List *tests, int position)
{
	List *operands = NIL;

	foreach_ptr(OpExpr, test, tests)
		operands = lappend(
			operands,
			name_columns(lj_strip_relabeling(list_nth(test->args, position)), NULL));
	return operands;
}

static Expr *
make_in(List *tests, Query *rows)
{
	SubLink *link = makeNode(SubLink);

	link->subLinkType = ANY_SUBLINK;
	link->testexpr = (Node *) make_ands_explicit(copyObject(tests));
	link->operName = list_make1(makeString("="));
	link->subselect = (Node *) rows;
	link->location = -1;
	return (Expr *) link;
}

static Expr *
make_choice(Node *condition, Expr *value, Expr *otherwise)
{
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	when->expr = (Expr *) condition;
	when->result = value;
	choice->casetype = exprType((Node *) value);
	choice->casecollid = exprCollation((Node *) value);
	choice->args = list_make1(when);
	choice->defresult = otherwise;
	when->location = choice->location = -1;
	return (Expr *) choice;
}

/* PostgreSQL does not compute the value, which might fail, for a side without rows. */
static Expr *
guard_value(Expr *value, Query *side)
{
	SubLink *has_rows = makeNode(SubLink);
	Query *probe = lj_make_probe(side, NULL, true);

	probe->targetList = list_make1(
		makeTargetEntry((Expr *) makeBoolConst(true, false), 1, "has_rows", false));
	has_rows->subLinkType = EXPR_SUBLINK;
	has_rows->subselect = (Node *) probe;
	has_rows->location = -1;
	return make_choice((Node *) has_rows, value,
					   (Expr *) makeNullConst(exprType((Node *) value), -1,
											  exprCollation((Node *) value)));
}

static Expr *
make_no_match(List *tests, Query *side, bool as_join)
{
	Query *matches = lj_select_from(side);
	BooleanTest *is_false = makeNode(BooleanTest);

	tests = copyObject(tests);
	IncrementVarSublevelsUp((Node *) tests, 1, 0);
	tests = (List *) name_columns((Node *) tests, NULL);
	foreach_ptr(OpExpr, test, as_join ? tests : NIL)
		if (lj_can_fail(linitial(test->args)))
		{
			linitial(test->args) = guard_value(linitial(test->args), side);
			matches->hasSubLinks = true;
		}
	is_false->arg = (Expr *) lj_make_exists(matches, (Node *) make_ands_explicit(tests));
	is_false->booltesttype = IS_FALSE;
	is_false->location = -1;
	return as_join ? make_notclause(is_false->arg) : (Expr *) is_false;
}

/* An IN that has the whole side's result for any value that no row equals. */
static Expr *
make_null_rules(LjRestatement *change, List *tests, Query *side)
{
	bool is_single = list_length(tests) == 1;
	Query *nulls =
		lj_make_probe(side, lj_any_is_really_null(list_operands(tests, 1)), is_single);
	Query *others = lj_make_probe(side, NULL, is_single);

	change->probes = list_make1(nulls);
	change->most_share = is_single ? INFINITY : MOST_SHARE_OF_SEVERAL;
	if (is_single)
		return make_in(tests, lj_union_all(nulls, others));
	return make_choice(lj_any_is_null(list_operands(tests, 0)), make_in(tests, others),
					   make_in(tests, nulls));
}

/* It becomes a join, or stays in a "filter". */
static Node *
restate(LjRestatement *change, Node *node, Node *filter)
{
	SubLink *link = sublink_of(node);
	Query *side = castNode(Query, link->subselect);
	List *tests;

	if (!lj_accept_side(change, side))
		return node;
	tests = list_equalities(link);
	if (tests == NIL)
		change->obstacle =
			"the NOT IN has no hashable equality with a column of the query";
	else if (list_length(tests) > 1 && !change->statement.is_quiet)
		change->obstacle =
			"the NOT IN has several columns, and the table might be written meanwhile";
	else if (lj_relies_on_not_in(change, link, filter))
		change->obstacle =
			"another condition could fail on a row that the NOT IN rejects";
	if (change->obstacle != NULL)
		return node;
	lj_drop_duplicates_and_order(side);
	lj_number_side(change, side);
	return (Node *) make_andclause(
		list_make2(make_notclause(make_null_rules(change, tests, side)),
				   make_no_match(tests, side, filter == NULL)));
}

/*
 * The "conjunct" is the least part of the WHERE around the slot that must hold for a row
 * to pass.  The recheck of an anti join would not look for a match of the row's new
 * value.
 */
static bool
visit_condition(LjRestatement *change, Node **slot, Node *conjunct)
{
	bool is_conjunct = *slot == conjunct;
	SubLink *link = *slot != NULL ? sublink_of(*slot) : NULL;
	ListCell *cell;

	check_stack_depth();
	if (link != NULL &&
		lj_may_read_remote(castNode(Query, link->subselect), change->scope))
	{
		bool as_join =
			is_conjunct && !change->statement.rechecks && lj_is_the_place(change);

		if (!as_join && !lj_is_the_place(change))
			return false;
		if (!change->only_finds)
			*slot = restate(change, *slot, as_join ? NULL : conjunct);
		return true;
	}
	if (*slot == NULL || !IsA(*slot, BoolExpr))
		return false;
	foreach(cell, ((BoolExpr *) *slot)->args)
		if (visit_condition(change, (Node **) &lfirst(cell),
							is_conjunct && is_andclause(*slot) ? lfirst(cell) : conjunct))
			return true;
	return false;
}

bool
lj_restate_not_in(LjRestatement *change, Query *query)
{
	return visit_condition(change, &query->jointree->quals, query->jointree->quals);
}

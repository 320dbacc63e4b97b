/*
 * set_operation.c
 *		Narrows one arm of an EXCEPT or INTERSECT to the rows that the other could match.
 *
 * The operation itself stays, and with it the rules for NULLs and duplicates.  The other
 * arm is computed once, and "other EXCEPT side" becomes
 *
 *		WITH keys AS MATERIALIZED (other)
 *		keys EXCEPT (side WHERE EXISTS (keys WHERE x = y)
 *					 UNION ALL
 *					 side WHERE y IS NULL AND EXISTS (keys WHERE x IS NULL))
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parse_coerce.h"
#include "parser/parse_cte.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "source/wrapper.h"

/* The other arm is stored and hashed once more, which a long one would not repay. */
#define MOST_SHARE 1.0

/* From the EXISTS inside an arm of the UNION ALL, up to the set operation. */
#define LEVELS_TO_KEYS 3

static RangeTblEntry *
entry_of(const Query *query, Node *leaf)
{
	return rt_fetch(castNode(RangeTblRef, leaf)->rtindex, query->rtable);
}

/* The RangeTblRefs of an arm, from the left. */
static List *
list_leaves(Node *arm)
{
	SetOperationStmt *operation = (SetOperationStmt *) arm;

	check_stack_depth();
	if (!IsA(arm, SetOperationStmt))
		return list_make1(arm);
	return list_concat(list_leaves(operation->larg), list_leaves(operation->rarg));
}

/* A copy of an arm, as a query one level below the operation's. */
static Query *
make_query_of(const Query *query, Node *arm)
{
	List *rtable = NIL;

	if (!IsA(arm, SetOperationStmt))
		return copyObject(entry_of(query, arm)->subquery);
	arm = copyObject(arm);
	foreach_ptr(RangeTblRef, leaf, list_leaves(arm))
	{
		RangeTblEntry *rte = copyObject(entry_of(query, (Node *) leaf));

		IncrementVarSublevelsUp((Node *) rte->subquery, 1, 1);
		rtable = lappend(rtable, rte);
		leaf->rtindex = list_length(rtable);
	}
	return lj_set_query((SetOperationStmt *) arm, rtable);
}

/* The query takes the entry of the arm's leftmost leaf, which the output may refer to. */
static void
replace_arm(Query *query, Node **arm, Query *subquery)
{
	List *leaves = list_leaves(*arm);

	foreach_ptr(Node, leaf, leaves)
	{
		RangeTblEntry *rte = entry_of(query, leaf);

		rte->rtekind = leaf == linitial(leaves) ? RTE_SUBQUERY : RTE_RESULT;
		rte->subquery = leaf == linitial(leaves) ? subquery : NULL;
	}
	*arm = linitial(leaves);
}

static CommonTableExpr *
add_keys(Query *query, Query *rows)
{
	CommonTableExpr *cte = makeNode(CommonTableExpr);

	cte->ctename = psprintf("lookupjoin keys %d", list_length(query->cteList) + 1);
	cte->ctematerialized = CTEMaterializeAlways;
	cte->ctequery = (Node *) rows;
	cte->location = -1;
	analyzeCTETargetList(make_parsestate(NULL), cte, rows->targetList);
	query->cteList = lappend(query->cteList, cte);
	return cte;
}

static Query *
select_keys(CommonTableExpr *cte, Index levels_up)
{
	return lj_select_from_item(
		addRangeTableEntryForCTE(make_parsestate(NULL), cte, levels_up,
								 makeRangeVar(NULL, cte->ctename, -1), true));
}

static Expr *
convert(Node *value, Oid type)
{
	return (Expr *) coerce_to_common_type(NULL, value, type, "a set operation");
}

/* Compares two values as the operation does.  Integers need no cast, which no index has.
 */
static Expr *
make_equality(const SetOperationStmt *operation, int column, Node *left, Node *right)
{
	Oid op = list_nth_node(SortGroupClause, operation->groupClauses, column)->eqop;
	Oid common = list_nth_oid(operation->colTypes, column);
	Oid collation = list_nth_oid(operation->colCollations, column);
	Node *values[] = {left, right};
	Oid types[2];

	if (lj_is_integer_type(exprType(left)) && lj_is_integer_type(exprType(right)) &&
		lj_is_integer_type(common))
		return make_opclause(get_opfamily_member(INTEGER_BTREE_FAM_OID, exprType(left),
												 exprType(right), BTEqualStrategyNumber),
							 BOOLOID, false, (Expr *) left, (Expr *) right, InvalidOid,
							 InvalidOid);
	op_input_types(op, &types[0], &types[1]);
	for (int i = 0; i < 2; i++)
	{
		values[i] = (Node *) convert((Node *) convert(values[i], common), types[i]);
		if (OidIsValid(collation) && !OidIsValid(exprCollation(values[i])))
			exprSetCollation(values[i], collation);
	}
	return make_opclause(op, BOOLOID, false, (Expr *) values[0], (Expr *) values[1],
						 InvalidOid, collation);
}

static List *
columns_of(const Query *query)
{
	return copyObject(get_tlist_exprs(query->targetList, false));
}

static Query *
select_matches(const SetOperationStmt *operation, Query *side, CommonTableExpr *cte)
{
	Query *matches = lj_select_from(side);
	Query *keys = select_keys(cte, LEVELS_TO_KEYS);
	List *columns = columns_of(matches);
	List *tests = NIL;

	IncrementVarSublevelsUp((Node *) columns, 1, 0);
	foreach_ptr(Node, key, columns_of(keys))
		tests = lappend(tests, make_equality(operation, list_length(tests),
											 list_nth(columns, list_length(tests)), key));
	matches->jointree->quals = lj_make_exists(keys, (Node *) make_ands_explicit(tests));
	matches->hasSubLinks = true;
	return matches;
}

static Query *
select_nulls(LjRestatement *change, const SetOperationStmt *operation, Query *side,
			 CommonTableExpr *cte)
{
	List *columns = columns_of(lj_select_from(side));
	Query *probe = lj_make_probe(side, lj_any_is_really_null(columns),
								 list_length(columns) == 1 && !operation->all);
	Query *nulls = lj_select_from(probe);
	Query *keys = select_keys(cte, LEVELS_TO_KEYS);

	change->probes = list_make1(probe);
	nulls->jointree->quals = lj_make_exists(keys, lj_any_is_null(columns_of(keys)));
	nulls->hasSubLinks = true;
	return nulls;
}

static bool
can_be_joined(const SetOperationStmt *operation)
{
	foreach_ptr(SortGroupClause, column, operation->groupClauses)
		if (!column->hashable ||
			get_typtype(list_nth_oid(operation->colTypes,
									 foreach_current_index(column))) == TYPTYPE_PSEUDO)
			return false;
	return operation->groupClauses != NIL;
}

static void
narrow(LjRestatement *change, Query *query, SetOperationStmt *operation, Node **arm)
{
	Node **other_arm = arm == &operation->rarg ? &operation->larg : &operation->rarg;
	Query *side = make_query_of(query, *arm);
	Query *other = make_query_of(query, *other_arm);
	CommonTableExpr *keys;

	if (!lj_accept_side(change, side))
		return;
	if (!can_be_joined(operation))
		change->obstacle = "the set operation has a column that cannot be hashed";
	else if (lj_refers_out(other))
		change->obstacle = "the set operation refers to another part of the query";
	else if (operation->op == SETOP_INTERSECT && change->scope->outer != NULL &&
			 lj_has_column_that_can_fail(other))
		change->obstacle =
			"a column of the INTERSECT could fail on a row that is rejected further out";
	if (change->obstacle != NULL)
		return;
	if (!operation->all)
		lj_drop_duplicates_and_order(side);
	change->most_share = MOST_SHARE;
	keys = add_keys(query, other);
	replace_arm(query, other_arm, select_keys(keys, 1));
	replace_arm(query, arm,
				lj_union_all(select_matches(operation, side, keys),
							 select_nulls(change, operation, side, keys)));
}

static bool
visit_arm(LjRestatement *change, Query *query, SetOperationStmt *operation, Node **arm)
{
	bool is_remote = false;

	foreach_ptr(Node, leaf, list_leaves(*arm))
		is_remote |= lj_may_read_remote(entry_of(query, leaf)->subquery, change->scope);
	if (!is_remote || !lj_is_the_place(change))
		return false;
	if (!change->only_finds)
		narrow(change, query, operation, arm);
	return true;
}

static bool
visit(LjRestatement *change, Query *query, Node *node)
{
	SetOperationStmt *operation = (SetOperationStmt *) node;

	check_stack_depth();
	if (!IsA(node, SetOperationStmt))
		return false;
	return (operation->op != SETOP_UNION &&
			visit_arm(change, query, operation, &operation->rarg)) ||
		   (operation->op == SETOP_INTERSECT &&
			visit_arm(change, query, operation, &operation->larg)) ||
		   visit(change, query, operation->larg) || visit(change, query, operation->rarg);
}

bool
lj_restate_set_operation(LjRestatement *change, Query *query)
{
	return visit(change, query, query->setOperations);
}

/*
 * build.c
 *		Makes the parts of restated queries, as the parser would have.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "shorthand.h"

static Query *
make_select(List *rtable, List *from)
{
	Query *query = makeNode(Query);

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = rtable;
	query->jointree = makeFromExpr(from, NULL);
	return query;
}

static ParseNamespaceItem *
make_item(Query *subquery)
{
	return addRangeTableEntryForSubquery(make_parsestate(NULL), subquery,
										 makeAlias("lookupjoin_rows", NIL), false, true);
}

static void
add_column(Query *query, Var *column, char *name)
{
	query->targetList =
		lappend(query->targetList,
				makeTargetEntry((Expr *) column, column->varattno, name, false));
}

/* SELECT * FROM item, which is the first entry of a range table. */
Query *
lj_select_from_item(const ParseNamespaceItem *item)
{
	Query *query = make_select(list_make1(item->p_rte), list_make1(lj_make_reference(1)));

	foreach_ptr(String, name, item->p_rte->eref->colnames)
	{
		const ParseNamespaceColumn *column =
			&item->p_nscolumns[foreach_current_index(name)];

		add_column(query,
				   makeVar(1, column->p_varattno, column->p_vartype, column->p_vartypmod,
						   column->p_varcollid, 0),
				   strVal(name));
	}
	return query;
}

/* SELECT * FROM (subquery).  The subquery must not refer to an enclosing one. */
Query *
lj_select_from(Query *subquery)
{
	return lj_select_from_item(make_item(subquery));
}

/* The query of a set operation, whose leftmost arm is the first entry of a range table.
 */
Query *
lj_set_query(SetOperationStmt *operation, List *rtable)
{
	Query *query = make_select(rtable, NIL);
	List *names = linitial_node(RangeTblEntry, rtable)->eref->colnames;

	query->setOperations = (Node *) operation;
	for (int i = 0; i < list_length(operation->colTypes); i++)
		add_column(query,
				   makeVar(1, (AttrNumber) (i + 1), list_nth_oid(operation->colTypes, i),
						   list_nth_int(operation->colTypmods, i),
						   list_nth_oid(operation->colCollations, i), 0),
				   strVal(list_nth(names, i)));
	return query;
}

/* Of two queries with columns of the same types, and no others. */
Query *
lj_union_all(Query *first, Query *second)
{
	SetOperationStmt *both = makeNode(SetOperationStmt);

	both->op = SETOP_UNION;
	both->all = true;
	both->larg = (Node *) lj_make_reference(1);
	both->rarg = (Node *) lj_make_reference(2);
	foreach_ptr(TargetEntry, column, first->targetList)
	{
		Node *value = (Node *) column->expr;

		both->colTypes = lappend_oid(both->colTypes, exprType(value));
		both->colTypmods = lappend_int(both->colTypmods, exprTypmod(value));
		both->colCollations = lappend_oid(both->colCollations, exprCollation(value));
	}
	return lj_set_query(both,
						list_make2(make_item(first)->p_rte, make_item(second)->p_rte));
}

/* For a side of which it only matters whether it has a value. */
void
lj_drop_duplicates_and_order(Query *query)
{
	query->distinctClause = query->sortClause = NIL;
}

/* EXISTS (query WHERE condition) */
Node *
lj_make_exists(Query *query, Node *condition)
{
	SubLink *exists = makeNode(SubLink);

	query->jointree->quals = condition;
	exists->subLinkType = EXISTS_SUBLINK;
	exists->subselect = (Node *) query;
	exists->location = -1;
	return (Node *) exists;
}

Node *
lj_any_is_null(List *values)
{
	List *tests = NIL;

	foreach_ptr(Expr, value, values)
	{
		NullTest *test = makeNode(NullTest);

		test->arg = copyObject(value);
		test->nulltesttype = IS_NULL;
		test->location = -1;
		tests = lappend(tests, test);
	}
	return list_length(tests) == 1 ? linitial(tests) : (Node *) make_orclause(tests);
}

/*
 * Nothing enforces a foreign table's NOT NULL, and yet the planner would answer by it. It
 * does not look behind a change of type modifier, which is not sent to the server.
 */
Node *
lj_any_is_really_null(List *values)
{
	List *hidden = NIL;

	foreach_ptr(Node, value, values)
		hidden =
			lappend(hidden, makeRelabelType((Expr *) value, exprType(value),
											exprTypmod(value) < 0 ? 0 : -1,
											exprCollation(value), COERCE_IMPLICIT_CAST));
	return lj_any_is_null(hidden);
}

/* The alias tells a probe's scans from others, to us and to a reader of EXPLAIN. */
static void
name_tables(Query *query)
{
	check_stack_depth();
	foreach_ptr(RangeTblEntry, rte, query->rtable)
		if (rte->rtekind == RTE_SUBQUERY)
			name_tables(rte->subquery);
		else if (rte->rtekind == RTE_RELATION)
		{
			rte->alias = makeAlias(LJ_PROBE_ALIAS, NIL);
			rte->eref->aliasname = rte->alias->aliasname;
		}
}

/* SELECT * FROM (side) WHERE condition [LIMIT 1] */
Query *
lj_make_probe(Query *side, Node *condition, bool one_row)
{
	Query *probe = lj_select_from(copyObject(side));

	name_tables(probe);
	probe->jointree->quals = condition;
	if (one_row)
	{
		probe->limitCount = (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
											   Int64GetDatum(1), false, FLOAT8PASSBYVAL);
		probe->limitOption = LIMIT_OPTION_COUNT;
	}
	return probe;
}

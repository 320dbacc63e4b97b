/*
 * deparse.c
 *		Writes the remote SQL that postgres_fdw would not: joins to lists, and totals.
 *
 * The wrapper's own queries for single tables go in whole, as subqueries.  The
 * expressions are those that sendable.c admits.  Their operands have the very types that
 * they have here, so a name finds the same built-in function there.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"

#include "compat.h"
#include "pgfdw/compose.h"
#include "pgfdw/deparse.h"

typedef struct Writer
{
	List *params;
	const List *items;
	bool marks_rows; /* does each item get a column c0, which is true? */
	int present;	 /* the item whose c0 shows that a row of the joins so far is real */
} Writer;

static char *write_expr(Writer *writer, void *expr);

static char *
name_type(Oid type)
{
	return format_type_extended(getBaseType(type), -1, FORMAT_TYPE_TYPEMOD_GIVEN);
}

static char *
join_texts(const List *texts, const char *separator)
{
	StringInfoData sql;

	initStringInfo(&sql);
	foreach_ptr(const char, text, texts)
		appendStringInfo(&sql, "%s%s", sql.len > 0 ? separator : "", text);
	return sql.data;
}

static List *
write_each(Writer *writer, const List *exprs)
{
	List *texts = NIL;

	foreach_ptr(Node, expr, exprs)
		texts = lappend(texts, write_expr(writer, expr));
	return texts;
}

static char *
write_list(Writer *writer, const List *exprs, const char *separator)
{
	return join_texts(write_each(writer, exprs), separator);
}

static char *
write_call(Writer *writer, const char *name, const List *args)
{
	return psprintf("%s(%s)", name, write_list(writer, args, ", "));
}

static char *
write_operator(Writer *writer, const char *name, const List *args)
{
	if (list_length(args) == 1)
		return psprintf("(%s %s)", name, write_expr(writer, linitial(args)));
	return psprintf("(%s)", write_list(writer, args, psprintf(" %s ", name)));
}

static char *
write_any(Writer *writer, const ScalarArrayOpExpr *any)
{
	List *args = write_each(writer, any->args);

	return psprintf("(%s %s %s (%s))", (char *) linitial(args), get_opname(any->opno),
					any->useOr ? "ANY" : "ALL", (char *) lsecond(args));
}

static char *
write_case(Writer *writer, const CaseExpr *choice)
{
	List *words = list_make1("CASE");

	if (choice->arg != NULL)
		words = lappend(words, write_expr(writer, choice->arg));
	foreach_ptr(CaseWhen, arm, choice->args)
	{
		Expr *when =
			choice->arg != NULL ? lsecond(((OpExpr *) arm->expr)->args) : arm->expr;

		words = lappend(
			words, psprintf("WHEN %s",
							write_list(writer, list_make2(when, arm->result), " THEN ")));
	}
	return psprintf("%s ELSE %s END", join_texts(words, " "),
					write_expr(writer, choice->defresult));
}

static char *
write_aggregate(Writer *writer, const Aggref *aggregate)
{
	char *call = psprintf(
		"%s(%s%s)", get_func_name(aggregate->aggfnoid),
		aggregate->aggdistinct != NIL ? "DISTINCT " : "",
		aggregate->args == NIL
			? "*"
			: write_expr(writer, linitial_node(TargetEntry, aggregate->args)->expr));

	return aggregate->aggfilter == NULL
			   ? call
			   : psprintf("%s FILTER (WHERE %s)", call,
						  write_expr(writer, aggregate->aggfilter));
}

static char *
write_element(Writer *writer, const SubscriptingRef *element)
{
	List *args =
		write_each(writer, lcons(element->refexpr, list_copy(element->refupperindexpr)));

	return psprintf("(%s)[%s]", (char *) linitial(args), (char *) lsecond(args));
}

static char *
write_test(Writer *writer, Node *node)
{
	static const char *const truths[] = {
		[IS_TRUE] = "TRUE",		  [IS_NOT_TRUE] = "NOT TRUE",
		[IS_FALSE] = "FALSE",	  [IS_NOT_FALSE] = "NOT FALSE",
		[IS_UNKNOWN] = "UNKNOWN", [IS_NOT_UNKNOWN] = "NOT UNKNOWN"};
	const BooleanTest *truth = (const BooleanTest *) node;
	const NullTest *null = (const NullTest *) node;

	if (IsA(node, BooleanTest))
		return psprintf("(%s IS %s)", write_expr(writer, truth->arg),
						truths[truth->booltesttype]);
	return psprintf("(%s IS %s)", write_expr(writer, null->arg),
					null->nulltesttype == IS_NULL ? "NULL" : "NOT NULL");
}

static char *
write_expr(Writer *writer, void *expr)
{
	Node *node = expr;
	const OpExpr *op = expr;

	check_stack_depth();
	if (lj_is_value(node))
	{
		writer->params = lappend(writer->params, node);
		return psprintf("$%d::%s", list_length(writer->params),
						name_type(exprType(node)));
	}
	switch (nodeTag(node))
	{
		case T_Var:
			return psprintf("r%d.c%d", ((Var *) node)->varno, ((Var *) node)->varattno);
		case T_RelabelType:
			return psprintf("%s::%s", write_expr(writer, ((RelabelType *) node)->arg),
							name_type(exprType(node)));
		case T_OpExpr:
			return write_operator(writer, get_opname(op->opno), op->args);
		case T_DistinctExpr:
			return write_operator(writer, "IS DISTINCT FROM", op->args);
		case T_NullIfExpr:
			return write_call(writer, "NULLIF", op->args);
		case T_ScalarArrayOpExpr:
			return write_any(writer, expr);
		case T_BoolExpr:
			return write_operator(writer,
								  is_andclause(node)  ? "AND"
								  : is_orclause(node) ? "OR"
													  : "NOT",
								  ((BoolExpr *) node)->args);
		case T_BooleanTest:
		case T_NullTest:
			return write_test(writer, node);
		case T_CaseExpr:
			return write_case(writer, expr);
		case T_CoalesceExpr:
			return write_call(writer, "COALESCE", ((CoalesceExpr *) node)->args);
		case T_MinMaxExpr:
			return write_call(
				writer, ((MinMaxExpr *) node)->op == IS_LEAST ? "LEAST" : "GREATEST",
				((MinMaxExpr *) node)->args);
		case T_FuncExpr:
			return write_call(
				writer, quote_identifier(get_func_name(((FuncExpr *) node)->funcid)),
				((FuncExpr *) node)->args);
		case T_SubscriptingRef:
			return write_element(writer, expr);
		case T_Aggref:
			return write_aggregate(writer, expr);
		default:
			elog(ERROR, "unexpected node type: %d", (int) nodeTag(node));
	}
}

/* NULL if it is a join. */
static const LjSqlItem *
find_item(const Writer *writer, const Node *node)
{
	foreach_ptr(const LjSqlItem, item, IsA(node, RangeTblRef) ? writer->items : NIL)
		if (item->varno == ((const RangeTblRef *) node)->rtindex)
			return item;
	return NULL;
}

static char *
write_item(Writer *writer, const LjSqlItem *item)
{
	char *text = lj_sql_renumbered(item->sql.text, list_length(writer->params));
	List *names = writer->marks_rows ? list_make1("c0") : NIL;

	writer->params = list_concat(writer->params, item->sql.params);
	foreach_int(attnum, item->attnums)
		names = lappend(names, psprintf("c%d", attnum));
	if (writer->marks_rows)
		text = psprintf("SELECT true, * FROM (%s) r", text);
	return names == NIL
			   ? psprintf("(%s) r%d", text, item->varno)
			   : psprintf("(%s) r%d (%s)", text, item->varno, join_texts(names, ", "));
}

static char *
all_of(const List *conditions)
{
	return conditions == NIL ? "true" : join_texts(conditions, " AND ");
}

/* The OR keeps the server from making a join of it, and so it is hashed. */
static char *
write_search(Writer *writer, const List *equalities, const char *item)
{
	List *sides[2] = {NIL, NIL};

	foreach_ptr(const OpExpr, equality, equalities)
		for (int i = 0; i < 2; i++)
			sides[i] = lappend(sides[i], write_expr(writer, list_nth(equality->args, i)));
	return psprintf("((%s) IN (SELECT %s FROM %s) OR false)", join_texts(sides[0], ", "),
					join_texts(sides[1], ", "), item);
}

/* The tests that make another kind of join of a full one, in a form that hides that. */
static List *
narrow_full_join(const Writer *writer, JoinType type, int varno)
{
	List *tests = NIL;

	if (type != JOIN_RIGHT)
		tests = lappend(tests, psprintf("COALESCE(r%d.c0, false)", writer->present));
	if (type != JOIN_LEFT)
		tests = lappend(tests, psprintf("%sCOALESCE(r%d.c0, false)",
										type == JOIN_ANTI ? "NOT " : "", varno));
	return tests;
}

static char *write_from(Writer *writer, Node *node, List **where);

/* The conditions that the nullable side has yet to pass go into the ON. */
static char *
write_join(Writer *writer, const JoinExpr *join, List **where)
{
	const LjSqlItem *item = find_item(writer, join->rarg);
	bool is_hashed = item != NULL && item->must_be_hashed;
	JoinType type = join->jointype;
	List *on = NIL;
	char *left = write_from(writer, join->larg, type == JOIN_RIGHT ? &on : where);
	char *right = write_from(writer, join->rarg, type == JOIN_RIGHT ? where : &on);

	if (is_hashed && type == JOIN_SEMI)
	{
		*where = lappend(*where, write_search(writer, (List *) join->quals, right));
		return left;
	}
	on = list_concat(on, write_each(writer, (List *) join->quals));
	if (is_hashed)
		*where = list_concat(*where, narrow_full_join(writer, type, item->varno));
	else if (type == JOIN_SEMI || type == JOIN_ANTI)
	{
		*where =
			lappend(*where, psprintf("%sEXISTS (SELECT FROM %s WHERE %s)",
									 type == JOIN_ANTI ? "NOT " : "", right, all_of(on)));
		return left;
	}
	if (item != NULL && type == JOIN_RIGHT)
		writer->present = item->varno;
	return psprintf("(%s %sJOIN %s ON %s)", left,
					is_hashed			 ? "FULL "
					: type == JOIN_LEFT	 ? "LEFT "
					: type == JOIN_RIGHT ? "RIGHT "
										 : "",
					right, all_of(on));
}

/* Returns a FROM item, and adds the conditions that its rows have yet to pass. */
static char *
write_from(Writer *writer, Node *node, List **where)
{
	char *item;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return write_item(writer, find_item(writer, node));
	if (IsA(node, JoinExpr))
		return write_join(writer, (JoinExpr *) node, where);
	item = write_from(writer, linitial(((FromExpr *) node)->fromlist), where);
	*where = list_concat(*where, write_each(writer, (List *) ((FromExpr *) node)->quals));
	return item;
}

LjSqlItem *
lj_sql_item(int varno, LjSql sql, List *attnums)
{
	LjSqlItem *item = palloc(sizeof(LjSqlItem));

	*item = (LjSqlItem){varno, sql, attnums};
	return item;
}

/*
 * "from" is a tree of RangeTblRefs, JoinExprs other than full ones, and FromExprs of one
 * item.  Their conditions are lists.  The first item is the leftmost.
 */
LjSql
lj_sql_select(List *outputs, Node *from, const List *items)
{
	Writer writer = {.items = items, .present = ((LjSqlItem *) linitial(items))->varno};
	List *where = NIL;
	char *columns = write_list(&writer, outputs, ", ");
	char *text;

	foreach_ptr(const LjSqlItem, item, items)
		writer.marks_rows |= item->must_be_hashed;
	text = psprintf("SELECT %s FROM %s", columns, write_from(&writer, from, &where));
	if (where != NIL)
		text = psprintf("%s WHERE %s", text, all_of(where));
	return (LjSql){text, writer.params};
}

/* Of the queries of some LjSqlItems. */
LjSql
lj_sql_union_all(const List *items)
{
	List *texts = NIL;
	List *params = NIL;

	foreach_ptr(const LjSqlItem, item, items)
	{
		texts = lappend(texts, lj_sql_renumbered(item->sql.text, list_length(params)));
		params = list_concat(params, item->sql.params);
	}
	return (LjSql){join_texts(texts, " UNION ALL "), params};
}

/*
 * Groups a query by its first columns.  Without any, no rows make no group.  The order
 * is of no use to us, but keeps the server from choosing a plan for its quick start.
 */
LjSql
lj_sql_grouped(LjSql select, int nkeys)
{
	List *keys = NIL;

	for (int i = 1; i <= nkeys; i++)
		keys = lappend(keys, psprintf("%d", i));
	select.text = nkeys == 0 ? psprintf("%s HAVING count(*) > 0", select.text)
							 : psprintf("%s GROUP BY %s ORDER BY count(*)", select.text,
										join_texts(keys, ", "));
	return select;
}

/* Keeps a server from merging a query with the rest.  OFFSET 0 would also stop workers.
 */
LjSql
lj_sql_fenced(LjSql select)
{
	select.text = psprintf("%s OFFSET NULL", select.text);
	return select;
}

/*
 * Keeps the groups that have a number in each of some keys, and no negative one.  As a
 * HAVING, that would be tested for every row that is grouped.
 */
LjSql
lj_sql_numbered(LjSql select, int nkeys, const List *columns)
{
	List *names = NIL;
	List *tests = NIL;

	for (int i = 1; i <= nkeys; i++)
		names = lappend(names, psprintf("c%d", i));
	foreach_int(column, columns)
		tests = lappend(tests, psprintf("c%d >= 0", column));
	if (tests != NIL)
		select.text =
			psprintf("SELECT * FROM (%s) r (%s) WHERE %s", lj_sql_fenced(select).text,
					 join_texts(names, ", "), all_of(tests));
	return select;
}

/*
 * The rows of some arrays, which are given as text[], and rows of NULLs up to
 * "shown_rows".  The server cannot see how long they are, and takes the series beside
 * them for their length.  A LIMIT would do that too, but would keep the join from running
 * in parallel.
 */
LjSql
lj_sql_list(const List *types, List *arrays, int shown_rows)
{
	List *columns = NIL;
	List *params = NIL;

	foreach_oid(type, types)
	{
		int number = foreach_current_index(type) + 1;

		columns = lappend(columns, psprintf("unnest(a%d)", number));
		params = lappend(params,
						 psprintf("$%d::%s[] AS a%d", number, name_type(type), number));
	}
	return (LjSql){
		psprintf(
			"SELECT %s, generate_series(1, $%d::integer) FROM (SELECT %s OFFSET 0) r",
			join_texts(columns, ", "), list_length(types) + 1, join_texts(params, ", ")),
		lappend(list_copy(arrays), makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
											 Int32GetDatum(shown_rows), false, true))};
}

/*
 * fact.c
 *		Finds the parts that the rows of a fact come from.
 *
 * A fact is a postgres_fdw table, a join of such tables on one server, or a partitioned
 * table or UNION ALL of those and of local tables.  A table's filters go to its server
 * in the wrapper's own words, and so mean just what they mean to PostgreSQL's plan.
 * Those that the wrapper keeps back must be ones that we can send.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "join/plan/restate/restate.h"
#include "join/plan/side/side.h"
#include "pgfdw/compose.h"
#include "pgfdw/deparse.h"
#include "pgfdw/pgfdw.h"
#include "safety/expression.h"
#include "shorthand.h"
#include "totals/totals.h"

/* The planner's estimate of what passes a filter may be too low by this factor. */
#define DOUBT 4

/* Each part has its own copy of the expressions.  In all they may have so many nodes. */
#define MOST_NODES 20000

static Node *
make_plain(Node *node, void *unused)
{
	const Var *var = (const Var *) node;

	if (node != NULL && IsA(node, PlaceHolderVar))
		return make_plain((Node *) ((PlaceHolderVar *) node)->phexpr, NULL);
	if (node != NULL && IsA(node, Var))
		return (Node *) makeVar(var->varno, var->varattno, var->vartype, var->vartypmod,
								var->varcollid, 0);
	return expression_tree_mutator(node, make_plain, NULL);
}

/* Without the marks of the outer joins that may make it NULL. */
Node *
lj_plain_expr(void *expr)
{
	return make_plain(expr, NULL);
}

/* Into those that decide a match, and those that an outer join's rows must pass. */
void
lj_split_join_clauses(const RelOptInfo *rel, const LjJoined *joined, List **conditions,
					  List **filters)
{
	*filters = NIL;
	if (IS_OUTER_JOIN(joined->type))
		extract_actual_join_clauses(joined->clauses, rel->relids, conditions, filters);
	else
		*conditions = extract_actual_clauses(joined->clauses, false);
}

static bool
has_placeholder(void *expr)
{
	foreach_ptr(Node, column, lj_columns_in(expr))
		if (IsA(column, PlaceHolderVar))
			return true;
	return false;
}

static bool
can_send(PlannerInfo *root, void *expr)
{
	Node *plain = lj_plain_expr(expr);

	return lj_is_repeatable(root, plain) && lj_can_send(plain);
}

static Node *
filtered(void *item, List *filters)
{
	return (Node *) makeFromExpr(list_make1(item), lj_plain_expr(filters));
}

/* Our conditions could be tested before a policy's or a barrier's. */
static bool
hides_rows(const RangeTblEntry *rte)
{
	return rte->securityQuals != NIL || rte->security_barrier;
}

static Node *
describe_table(PlannerInfo *root, RelOptInfo *rel, LjFactPart *part)
{
	const RangeTblEntry *rte = root->simple_rte_array[rel->relid];
	const LjFactTable *first = part->tables != NIL ? linitial(part->tables) : NULL;
	LjFactTable *table = palloc(sizeof(LjFactTable));
	ForeignScan *scan;

	if (rel->fdwroutine == NULL || !lj_wrapper_of(rte->relid)->open_plans ||
		IS_DUMMY_REL(rel) || hides_rows(rte) || lj_side_number(rte) != 0 ||
		lj_obstacle_in_scan(root, rel) != NULL)
		return NULL;
	if (first != NULL && (first->user != rel->userid ||
						  GetForeignServerIdByRelId(first->relid) != rel->serverid))
		return NULL;
	scan = lj_plan_bare_scan(root, rel, rte->relid);
	*table = (LjFactTable){(int) rel->relid,
						   rte->relid,
						   rel->userid,
						   makeString(pstrdup(lj_remote_sql_of(scan))),
						   lj_retrieved_columns(scan),
						   scan->fdw_exprs,
						   extract_actual_clauses(rel->baserestrictinfo, false)};
	part->tables = lappend(part->tables, table);
	return can_send(root, scan->scan.plan.qual) && !lj_has_list_mark(scan->fdw_exprs)
			   ? filtered(lj_make_reference(table->varno), scan->scan.plan.qual)
			   : NULL;
}

/* A placeholder could not tell a row that an outer join has made up. */
static bool
shows_too_much(const RelOptInfo *rel, const LjJoined *joined, List *used)
{
	bool hides_inner = joined->type == JOIN_SEMI || joined->type == JOIN_ANTI;

	foreach_ptr(Var, column, lj_columns_in(lj_plain_expr(used)))
		if (hides_inner && bms_is_member(column->varno, joined->inner->relids))
			return true;
	return joined->type != JOIN_INNER && has_placeholder(used);
}

/* "used" has what is computed from its rows.  Returns NULL if it cannot be sent. */
static Node *
describe_join(PlannerInfo *root, RelOptInfo *rel, List *used, LjFactPart *part)
{
	const LjJoined *joined = &lj_notes_on(rel)->joined;
	JoinExpr *join = makeNode(JoinExpr);
	List *conditions = NIL;
	List *filters = NIL;

	check_stack_depth();
	if (IS_SIMPLE_REL(rel))
		return describe_table(root, rel, part);
	if (joined->outer == NULL || joined->type == JOIN_FULL || joined->clauses == NIL)
		return NULL;
	lj_split_join_clauses(rel, joined, &conditions, &filters);
	used = list_concat_copy(used, filters);
	if (shows_too_much(rel, joined, used) ||
		!can_send(root, list_make2(conditions, filters)))
		return NULL;
	used = list_concat(used, conditions);
	join->jointype = joined->type;
	join->quals = lj_plain_expr(conditions);
	join->larg = describe_join(root, joined->outer, used, part);
	join->rarg = describe_join(root, joined->inner, used, part);
	return join->larg != NULL && join->rarg != NULL ? filtered(join, filters) : NULL;
}

/* An enum may have other labels there, or be none, but its text is what is fetched. */
static Expr *
as_sent(Expr *expr)
{
	if (!IsA(expr, Var) || !type_is_enum(exprType((Node *) expr)))
		return expr;
	return (Expr *) makeRelabelType(expr, TEXTOID, -1, InvalidOid, COERCE_EXPLICIT_CAST);
}

/* For a table.  Its statistics say little of a value that is not known yet. */
static double
count_most_rows(PlannerInfo *root, RelOptInfo *rel, List *filters)
{
	if (lj_size_is_a_guess(linitial(lj_members_of(root, rel))))
		return LJ_UNKNOWN_ROWS;
	if (lj_has_late_value(filters))
		return rel->tuples > 0 ? rel->tuples : LJ_UNKNOWN_ROWS;
	return rel->rows * (filters != NIL ? DOUBT : 1);
}

static bool
is_too_large(Node *node, int *nodes)
{
	return node != NULL &&
		   (++*nodes > MOST_NODES || expression_tree_walker(node, is_too_large, nodes));
}

static bool
add_remote_part(PlannerInfo *root, RelOptInfo *rel, List *exprs, LjTotalsPlan *plan)
{
	LjFactPart *part = palloc0(sizeof(LjFactPart));

	foreach_ptr(Expr, expr, (List *) lj_plain_expr(exprs))
	{
		part->outputs = lappend(part->outputs, as_sent(expr));
		if (llast(part->outputs) == expr && !can_send(root, expr))
			return false;
	}
	part->from = describe_join(root, rel, exprs, part);
	plan->parts = lappend(plan->parts, part);
	foreach_ptr(const LjFactTable, table, part->tables)
		plan->most_rows +=
			count_most_rows(root, root->simple_rel_array[table->varno], table->filters);
	return part->from != NULL &&
		   !is_too_large((Node *) list_make2(part->outputs, part->from), &plan->nodes);
}

static bool
add_local_part(PlannerInfo *root, RelOptInfo *rel, List *exprs, LjTotalsPlan *plan)
{
	if (!IS_SIMPLE_REL(rel) || !lj_can_read_again(root, rel) ||
		!lj_is_repeatable(root, (Node *) exprs))
		return false;
	plan->local_parts = list_concat(
		plan->local_parts, lj_make_leaves(root, rel, &(LjLookupSide){.derived = true},
										  exprs, &plan->params));
	plan->local_rows = (int) Min(plan->local_rows + rel->rows, INT_MAX);
	return true;
}

static Node *
inline_outputs(Node *node, List *tlist)
{
	if (node != NULL && IsA(node, Var))
		return (Node *) copyObject(
			get_tle_by_resno(tlist, ((Var *) node)->varattno)->expr);
	return expression_tree_mutator(node, inline_outputs, tlist);
}

static bool
only_selects(const PlannerInfo *root)
{
	const Query *query = root->parse;

	return !query->hasAggs && !query->hasWindowFuncs && !query->hasTargetSRFs &&
		   query->groupClause == NIL && query->groupingSets == NIL &&
		   !root->hasHavingQual && !root->hasRecursion && query->distinctClause == NIL &&
		   query->limitCount == NULL && query->limitOffset == NULL &&
		   query->rowMarks == NIL && !root->hasPseudoConstantQuals &&
		   root->init_plans == NIL &&
		   lj_is_repeatable(unconstify(PlannerInfo *, root), (Node *) query->targetList);
}

/* Gives the columns of a set operation the types that they have in one of its arms. */
static Node *
convert_columns(Node *node, List *types)
{
	Var *column;

	if (node == NULL || !IsA(node, Var) || types == NIL)
		return expression_tree_mutator(node, convert_columns, types);
	column = copyObject((Var *) node);
	column->vartype = list_nth_oid(types, column->varattno - 1);
	column->vartypmod = -1;
	return coerce_to_common_type(NULL, (Node *) column, exprType(node), "UNION");
}

/* For a UNION ALL that the planner has not flattened, since its arms differ in type. */
static bool
add_arms(PlannerInfo *root, Node *node, List *exprs, LjTotalsPlan *plan)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) node;
	RelOptInfo *arm;
	List *types = NIL;

	check_stack_depth();
	if (IsA(node, SetOperationStmt))
	{
		exprs = (List *) convert_columns((Node *) exprs, operation->colTypes);
		return operation->op == SETOP_UNION && operation->all &&
			   add_arms(root, operation->larg, exprs, plan) &&
			   add_arms(root, operation->rarg, exprs, plan);
	}
	arm = root->simple_rel_array[((RangeTblRef *) node)->rtindex];
	foreach_ptr(const TargetEntry, column, arm->subroot->parse->targetList)
		types = lappend_oid(types, exprType((Node *) column->expr));
	return lj_describe_fact(root, arm, (List *) convert_columns((Node *) exprs, types),
							plan);
}

/* An arm of a UNION ALL that has a WHERE or a join is planned as a subquery. */
static bool
add_subquery(RelOptInfo *rel, List *exprs, LjTotalsPlan *plan)
{
	PlannerInfo *root = rel->subroot;
	RelOptInfo *inner;
	int index;

	if (!only_selects(root) || rel->baserestrictinfo != NIL || rel->subplan_params != NIL)
		return false;
	if (root->parse->setOperations != NULL)
		return add_arms(root, root->parse->setOperations, (List *) lj_plain_expr(exprs),
						plan);
	for (int i = 1; i < root->simple_rel_array_size; i++)
		if (root->simple_rel_array[i] != NULL)
			lj_notes_on(root->simple_rel_array[i])->has_stock_plan = true;
	inner = bms_get_singleton_member(root->all_baserels, &index)
				? root->simple_rel_array[index]
				: find_join_rel(root, lj_all_relids(root));
	return inner != NULL &&
		   lj_describe_fact(
			   root, inner,
			   (List *) inline_outputs(lj_plain_expr(exprs), root->parse->targetList),
			   plan);
}

/* Adds the parts of a relation, given the fact's columns.  False if it can be no fact. */
bool
lj_describe_fact(PlannerInfo *root, RelOptInfo *rel, List *exprs, LjTotalsPlan *plan)
{
	const RangeTblEntry *rte =
		IS_SIMPLE_REL(rel) ? root->simple_rte_array[rel->relid] : NULL;

	check_stack_depth();
	foreach_ptr(Var, column, lj_columns_in(lj_plain_expr(exprs)))
		if (column->varattno <= 0)
			return false;
	if (rte != NULL && (hides_rows(rte) || !bms_is_empty(rel->lateral_relids)))
		return false;
	if (rte != NULL && rte->inh)
	{
		foreach_ptr(LjMember, member, lj_members_of(root, rel))
			if (!lj_describe_fact(root, member->rel,
								  lj_translate(root, (List *) lj_plain_expr(exprs), rel,
											   member->rel->relid),
								  plan))
				return false;
		return lj_is_scanned_by_stock(rel);
	}
	if (rel->subroot != NULL)
		return add_subquery(rel, exprs, plan);
	return lj_reads_foreign_table(root, rel) ? add_remote_part(root, rel, exprs, plan)
											 : add_local_part(root, rel, exprs, plan);
}

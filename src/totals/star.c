/*
 * star.c
 *		Describes a query level that groups its rows as a fact, some steps and a grouping.
 *
 * The steps are joins that the planner has itself considered, so they are a legal order,
 * and have all of their clauses.  The largest pieces of an expression that need just one
 * relation become its columns.  So a month is computed before the rows are grouped by it.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "utils/selfuncs.h"

#include "compat.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "pgfdw/deparse.h"
#include "safety/expression.h"
#include "totals/aggregates.h"
#include "totals/totals.h"

#define MOST_COLUMNS 200

/* A step that has no clause with the fact counts as a dimension of so many rows. */
#define DETOUR 1e9

/* The fact, or a dimension. */
typedef struct Unit
{
	RelOptInfo *rel;
	LjJoined step; /* that joins a dimension */
	RelOptInfo *join;
	bool is_nullable; /* by the steps that have been described */
	List *exprs;
	List *columns; /* a Var for each of those */
} Unit;

typedef struct Star
{
	PlannerInfo *root;
	List *units; /* by varno, less 1 */
	bool has_right_join;
	bool is_in_condition; /* is the expression that is being lifted? */
	Query *grouping;
	List *keys; /* the TargetEntries that it groups by, as the planner has them */
	bool has_failed;
} Star;

static Relids
find_facts(PlannerInfo *root)
{
	LjNotes *notes = lj_notes_on(root);
	MemoryContext old;

	if (notes->facts != NULL)
		return notes->facts;
	old = MemoryContextSwitchTo(GetMemoryChunkContext(root));
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
		if (lj_reads_foreign_table(root, root->simple_rel_array[i]))
			notes->facts = bms_add_member(notes->facts, i);
	MemoryContextSwitchTo(old);
	return notes->facts;
}

static bool
is_fact(PlannerInfo *root, const RelOptInfo *rel)
{
	return bms_equal(bms_intersect(rel->relids, root->all_baserels), find_facts(root));
}

/*
 * For the hook of a join's paths.  Of the ways to make a relation from the fact outward,
 * it keeps the one with the least rows in dimensions that are joined to the fact itself.
 */
void
lj_note_star_join(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer,
				  RelOptInfo *inner, JoinType type, List *clauses)
{
	const LjNotes *before;
	LjNotes *notes;
	double rows = DETOUR;

	if (!lj_may_total(root) || !IS_JOIN_REL(rel) || IS_OTHER_REL(rel) ||
		(type != JOIN_INNER && type != JOIN_LEFT && type != JOIN_RIGHT &&
		 type != JOIN_SEMI && type != JOIN_ANTI) ||
		lj_join_is_steered(root))
		return;
	before = lj_notes_on(outer);
	if ((before->step.outer == NULL && !is_fact(root, outer)) ||
		(IS_JOIN_REL(inner) && lj_notes_on(inner)->joined.outer == NULL))
		return;
	foreach_ptr(const RestrictInfo, clause, clauses)
		if (bms_overlap(clause->clause_relids, find_facts(root)))
			rows = 0;
	rows += before->step_rows + inner->rows;
	notes = lj_notes_on(rel);
	if (notes->step.outer != NULL && notes->step_rows <= rows)
		return;
	notes->step = (LjJoined){outer, inner, type, clauses};
	notes->step_rows = rows;
}

static bool
find_units(Star *star, RelOptInfo *rel)
{
	for (;;)
	{
		LjJoined step = lj_notes_on(rel)->step;
		Unit *unit = palloc(sizeof(Unit));

		*unit = (Unit){step.inner != NULL ? step.inner : rel, step, rel};
		star->units = lcons(unit, star->units);
		if (step.outer == NULL)
			return is_fact(star->root, rel);
		star->has_right_join |= step.type == JOIN_RIGHT;
		rel = step.outer;
	}
}

static bool
has_column(const Star *star, const Unit *unit, Node *column)
{
	if (IsA(column, Var) || list_length(star->units) == 1)
		return !IsA(column, Var) ||
			   bms_is_member(((Var *) column)->varno, unit->rel->relids);
	foreach_ptr(Node, output, unit->rel->reltarget->exprs)
		if (lj_same_column(output, column))
			return true;
	return false;
}

/* The varno of the one unit that has all of an expression's columns, or 0. */
static int
find_owner(const Star *star, Node *expr)
{
	List *columns = pull_var_clause(expr, PVC_INCLUDE_PLACEHOLDERS);

	foreach_ptr(const Unit, unit, columns != NIL ? star->units : NIL)
	{
		bool has_all = true;

		foreach_ptr(Node, column, columns)
			has_all &= has_column(star, unit, column);
		if (has_all)
			return LJ_FACT + foreach_current_index(unit);
	}
	return 0;
}

/* Could it be other than NULL for a row that an outer join has made up? */
static bool
survives_null(Node *node, void *unused)
{
	if (IsA(node, Var) || IsA(node, PlaceHolderVar) || lj_is_value(node))
		return false;
	if (IsA(node, OpExpr)	  ? !op_strict(((OpExpr *) node)->opno)
		: IsA(node, FuncExpr) ? !func_strict(((FuncExpr *) node)->funcid)
							  : !IsA(node, RelabelType) && !IsA(node, List))
		return true;
	return expression_tree_walker(node, survives_null, NULL);
}

/*
 * A dimension's columns are computed for all of its rows.  A user's function may take any
 * time, so that is done with one only where a join would do it too.
 */
static bool
can_be_column(const Star *star, const Unit *unit, int varno, Node *expr)
{
	if (get_typtype(exprType(expr)) == TYPTYPE_PSEUDO ||
		(IsA(expr, Var) && ((Var *) expr)->varattno <= 0))
		return false;
	if (IsA(expr, Var) || IsA(expr, PlaceHolderVar))
		return true;
	if (IsA(expr, RelabelType) || (unit->is_nullable && survives_null(expr, NULL)))
		return false;
	return varno == LJ_FACT
			   ? lj_has_one_spelling(expr) && lj_can_send(lj_plain_expr(expr))
			   : star->is_in_condition || !lj_calls_user_function(expr);
}

static Var *
add_column(Star *star, Unit *unit, int varno, Node *expr)
{
	int place = 0;

	while (place < list_length(unit->exprs) &&
		   !lj_same_column(list_nth(unit->exprs, place), expr) &&
		   !equal(list_nth(unit->exprs, place), expr))
		place++;
	if (place == list_length(unit->exprs))
	{
		unit->exprs = lappend(unit->exprs, expr);
		unit->columns = lappend(unit->columns,
								makeVar(varno, (AttrNumber) (place + 1), exprType(expr),
										exprTypmod(expr), exprCollation(expr), 0));
	}
	return copyObject((Var *) list_nth(unit->columns, place));
}

/* Puts an expression in terms of the units' columns. */
static Node *
lift(Node *node, Star *star)
{
	int varno = node != NULL && lj_is_operand(node) ? find_owner(star, node) : 0;
	Unit *unit = varno != 0 ? list_nth(star->units, varno - LJ_FACT) : NULL;

	if (unit != NULL && can_be_column(star, unit, varno, node))
		return (Node *) add_column(star, unit, varno, node);
	if (node == NULL || (!IsA(node, Var) && !IsA(node, PlaceHolderVar)))
		return expression_tree_mutator(node, lift, star);

	/* Only a right join can make NULL of a placeholder between the steps. */
	star->has_failed |= IsA(node, Var) || unit != NULL || star->has_right_join;
	return star->has_failed ? node
							: lift((Node *) ((PlaceHolderVar *) node)->phexpr, star);
}

/* Returns the node's reference to an output of the grouping, which it adds if need be. */
static Node *
add_output(Star *star, Node *expr, Index key)
{
	List **tlist = &star->grouping->targetList;
	TargetEntry *output = key == 0 ? tlist_member((Expr *) expr, *tlist) : NULL;

	if (output == NULL)
	{
		output = makeTargetEntry((Expr *) expr, (AttrNumber) (list_length(*tlist) + 1),
								 "column", false);
		output->ressortgroupref = key;
		*tlist = lappend(*tlist, output);
	}
	return (Node *) makeVarFromTargetEntry(OUTER_VAR, output);
}

/*
 * Has a column that is no key one value in each group?  A primary key does not cover a
 * table's children.  And the planner may have folded a test that is a key into the
 * expression around it, which leaves its columns bare.
 */
static bool
is_determined(const Star *star, const Var *column)
{
	const RangeTblEntry *rte =
		IsA(column, Var) ? star->root->simple_rte_array[column->varno] : NULL;

	foreach_ptr(const TargetEntry, key, star->keys)
		if (exprType((Node *) key->expr) == BOOLOID && !IsA(key->expr, Var))
			return false;
	return rte != NULL && star->grouping->groupingSets == NIL &&
		   (!rte->inh || rte->relkind == RELKIND_PARTITIONED_TABLE);
}

/* For what is computed from a group. */
static Node *
refer_to_grouping(Node *node, Star *star)
{
	TargetEntry *key = node != NULL ? tlist_member((Expr *) node, star->keys) : NULL;

	if (key != NULL)
		return (Node *) makeVarFromTargetEntry(
			OUTER_VAR,
			get_sortgroupref_tle(key->ressortgroupref, star->grouping->targetList));
	if (node == NULL)
		return NULL;
	if (IsA(node, Aggref))
		star->has_failed |= (node = (Node *) lj_split_aggregate((Aggref *) node)) == NULL;
	else if (IsA(node, Var) || IsA(node, PlaceHolderVar))
		star->has_failed |= !is_determined(star, (Var *) node);
	else if (!IsA(node, GroupingFunc))
		return expression_tree_mutator(node, refer_to_grouping, star);
	return star->has_failed ? node : add_output(star, lift(node, star), 0);
}

/* The planner has turned them into lists of numbers. */
static List *
restore_grouping_sets(const List *expanded)
{
	List *sets = NIL;

	foreach_ptr(List, set, expanded)
		sets = lappend(
			sets, makeGroupingSet(set != NIL ? GROUPING_SET_SIMPLE : GROUPING_SET_EMPTY,
								  list_copy(set), -1));
	return sets != NIL ? list_make1(makeGroupingSet(GROUPING_SET_SETS, sets, -1)) : NIL;
}

/* Under grouping sets, no key may be a constant or the same as another. */
static void
describe_grouping(Star *star, bool is_distinct)
{
	const Query *query = star->root->parse;
	Query *grouping = star->grouping = makeNode(Query);

	grouping->hasAggs = query->hasAggs;
	grouping->groupClause =
		copyObject(is_distinct ? query->distinctClause : query->groupClause);
	grouping->groupingSets = restore_grouping_sets(query->groupingSets);
	foreach_ptr(SortGroupClause, clause, grouping->groupClause)
	{
		TargetEntry *key = get_sortgroupclause_tle(clause, star->root->processed_tlist);
		Node *lifted = lift((Node *) key->expr, star);

		star->has_failed |=
			!lj_has_one_spelling(lj_plain_expr(key->expr)) ||
			(query->groupingSets != NIL &&
			 (lj_is_value(lifted) ||
			  tlist_member((Expr *) lifted, grouping->targetList) != NULL));
		star->keys = lappend(star->keys, key);
		add_output(star, lifted, key->ressortgroupref);
	}
}

static bool
uses_only(void *expr, int varno, int other)
{
	foreach_ptr(const Var, column, lj_columns_in(expr))
		if (column->varno != varno && column->varno != other)
			return false;
	return true;
}

static void
note_nulled_units(const Star *star, Unit *joined, int varno)
{
	joined->is_nullable =
		joined->step.type == JOIN_LEFT || joined->step.type == JOIN_ANTI;
	for (int i = 0; joined->step.type == JOIN_RIGHT && i < varno - LJ_FACT; i++)
		((Unit *) list_nth(star->units, i))->is_nullable = true;
}

/* An inner join can leave a condition for later, and so still be sent. */
static LjStep *
describe_step(Star *star, Unit *unit, int varno)
{
	LjStep *step = palloc0(sizeof(LjStep));
	List *conditions = NIL;
	List *filters = NIL;

	lj_split_join_clauses(unit->join, &unit->step, &conditions, &filters);
	star->has_failed |=
		!lj_is_repeatable(star->root, (Node *) list_make2(conditions, filters));
	if (star->has_failed)
		return step;
	step->type = unit->step.type;
	star->is_in_condition = true;
	conditions = (List *) lift((Node *) conditions, star);
	star->is_in_condition = false;
	note_nulled_units(star, unit, varno);
	step->filters = (List *) lift((Node *) filters, star);
	foreach_ptr(Node, condition, conditions)
		if (step->type != JOIN_INNER || star->has_failed ||
			(uses_only(condition, LJ_FACT, varno) && lj_can_send(condition)))
			step->conditions = lappend(step->conditions, condition);
		else
			step->filters = lappend(step->filters, condition);
	return step;
}

static bool
can_read_again(PlannerInfo *root, RelOptInfo *rel)
{
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (bms_is_member(i, root->all_baserels) &&
			!lj_can_read_again(root, root->simple_rel_array[i]))
			return false;
	return IS_SIMPLE_REL(rel) ||
		   (!IS_DUMMY_REL(rel) && lj_obstacle_in_whole(root, rel) == NULL);
}

/* The planner may use a column of a semi join's inner side above it.  SQL cannot. */
static bool
is_used_above(const LjTotalsPlan *plan, const LjStep *step, int varno)
{
	List *exprs = list_make1(plan->grouping->targetList);

	foreach_ptr(const LjStep, other, plan->steps)
		exprs = lappend(lappend(exprs, other->filters),
						other != step ? other->conditions : NIL);
	foreach_ptr(const Var, column, lj_columns_in(exprs))
		if (column->varno == varno)
			return true;
	return false;
}

static bool
describe_dimension(PlannerInfo *root, const Unit *unit, int varno, LjTotalsPlan *plan)
{
	LjStep *step = list_nth(plan->steps, varno - LJ_FACT - 1);
	QualCost columns;

	if (!can_read_again(root, unit->rel) ||
		(step->type == JOIN_SEMI && is_used_above(plan, step, varno)))
		return false;
	step->query = linitial(lj_make_leaves(
		root, unit->rel, &(LjLookupSide){.derived = true}, unit->exprs, &plan->params));
	step->columns = unit->columns;
	step->count = (int) Min(unit->rel->rows, INT_MAX);
	cost_qual_eval(&columns, unit->exprs, root);
	step->work = (int) Min(lj_rows_for_cost(unit->rel->cheapest_total_path->total_cost +
											columns.per_tuple * unit->rel->rows),
						   INT_MAX);
	return true;
}

static int
count_distinct(PlannerInfo *root, Node *expr)
{
	VariableStatData data;
	bool is_default;
	double count;

	examine_variable(root, expr, 0, &data);
	count = get_variable_numdistinct(&data, &is_default);
	is_default |= !HeapTupleIsValid(data.statsTuple);
	ReleaseVariableStats(data);
	return is_default ? 0 : (int) Min(count, INT_MAX);
}

static bool
describe_units(const Star *star, LjTotalsPlan *plan)
{
	const Unit *fact = linitial(star->units);
	int ncolumns = list_length(plan->grouping->targetList);

	foreach_ptr(const Unit, unit, star->units)
	{
		ncolumns += list_length(unit->columns);
		if (ncolumns > MOST_COLUMNS ||
			(unit != fact &&
			 !describe_dimension(star->root, unit, LJ_FACT + foreach_current_index(unit),
								 plan)))
			return false;
	}
	plan->columns = fact->columns;
	foreach_ptr(Node, expr, (List *) lj_plain_expr(fact->exprs))
	{
		if (lj_has_one_spelling(expr))
			plan->groupable = lappend(
				plan->groupable, list_nth(fact->columns, foreach_current_index(expr)));
		plan->distincts = lappend_int(plan->distincts, count_distinct(star->root, expr));
	}
	return lj_describe_fact(star->root, fact->rel, fact->exprs, plan) &&
		   plan->parts != NIL;
}

/* For its groups, or else for its DISTINCT.  NULL if it is of another shape. */
LjTotalsPlan *
lj_describe_totals(PlannerInfo *root, RelOptInfo *input, const PathTarget *target,
				   bool is_distinct)
{
	LjTotalsPlan *plan = palloc0(sizeof(LjTotalsPlan));
	Node *having = root->parse->havingQual;
	Star star = {root};

	if (!find_units(&star, input) ||
		!lj_is_repeatable(root, (Node *) list_make2(root->processed_tlist, having)))
		return NULL;
	foreach_ptr(Unit, unit, star.units)
		if (unit->step.outer != NULL)
			plan->steps = lappend(
				plan->steps,
				describe_step(&star, unit, LJ_FACT + foreach_current_index(unit)));
	describe_grouping(&star, is_distinct);
	plan->grouping = star.grouping;
	plan->outputs =
		lj_make_outputs((List *) refer_to_grouping((Node *) target->exprs, &star));
	plan->having = (List *) refer_to_grouping(having, &star);
	fix_opfuncids((Node *) list_make2(plan->outputs, plan->having));
	return !star.has_failed && describe_units(&star, plan) ? plan : NULL;
}

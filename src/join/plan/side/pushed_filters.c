/*
 * pushed_filters.c
 *		Finds the filters that the planner has moved into a subquery.
 *
 * It takes them off the relation's list, and puts them in a copy of the subquery, which
 * it then takes apart.  So we derive them again from where it got them: the conditions of
 * the query's joins, and its classes of equal values.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "join/plan/side/side.h"
#include "safety/expression.h"

typedef struct Search
{
	PlannerInfo *root;
	RelOptInfo *rel;
	List *filters;
	bool lost; /* might there be one that we cannot derive? */
} Search;

/* Where the relation lies in a part of the join tree. */
typedef enum Place
{
	PLACE_NOWHERE,
	PLACE_OPEN, /* a condition above filters its rows */
	PLACE_NULLABLE
} Place;

/* None with a subquery or a PlaceHolderVar is ever moved. */
static void
add_filter(Search *search, Expr *filter)
{
	ListCell *cell;

	if (contain_subplans((Node *) filter))
		return;
	foreach(cell, pull_var_clause((Node *) filter, PVC_INCLUDE_PLACEHOLDERS))
		if (!IsA(lfirst(cell), Var))
			return;
	foreach_ptr(RestrictInfo, info, search->rel->baserestrictinfo)
		if (equal(info->clause, filter))
			return;
	search->filters = list_append_unique(search->filters, filter);
}

static void
search_conditions(Search *search, Node *conditions)
{
	ListCell *cell;

	foreach(cell, (List *) conditions)
	{
		Relids relids = pull_varnos(search->root, lfirst(cell));

		if (bms_equal(relids, search->rel->relids) ||
			(bms_is_empty(relids) && !lj_may_repeat(lfirst(cell))))
			add_filter(search, lfirst(cell));
	}
}

/* A LATERAL subquery that was pulled up may leave one in another part of the tree. */
static void
search_elsewhere(Search *search, Node *conditions)
{
	ListCell *cell;

	foreach(cell, (List *) conditions)
		search->lost |=
			bms_equal(pull_varnos(search->root, lfirst(cell)), search->rel->relids);
}

static Place search_tree(Search *search, Node *node);

static Place
search_join(Search *search, JoinExpr *join)
{
	bool outer = IS_OUTER_JOIN(join->jointype);
	Place left = search_tree(search, join->larg);
	Place right = search_tree(search, join->rarg);
	Place place = Max(left, right);

	if (place == PLACE_NOWHERE)
		search_elsewhere(search, join->quals);
	if (place != PLACE_OPEN)
		return place;
	if (join->jointype == JOIN_FULL)
		return PLACE_NULLABLE;
	if (!outer || right == PLACE_OPEN)
		search_conditions(search, join->quals);
	return outer && right == PLACE_OPEN ? PLACE_NULLABLE : PLACE_OPEN;
}

/* By now, right joins have been turned round. */
static Place
search_tree(Search *search, Node *node)
{
	Place place = PLACE_NOWHERE;
	ListCell *cell;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return ((RangeTblRef *) node)->rtindex == search->rel->relid ? PLACE_OPEN : place;
	if (IsA(node, JoinExpr))
		return search_join(search, (JoinExpr *) node);
	foreach(cell, castNode(FromExpr, node)->fromlist)
	{
		Place found = search_tree(search, lfirst(cell));

		place = Max(place, found);
	}
	if (place == PLACE_NOWHERE)
		search_elsewhere(search, ((FromExpr *) node)->quals);
	if (place == PLACE_OPEN)
		search_conditions(search, ((FromExpr *) node)->quals);
	return place;
}

static void
add_equality(Search *search, EquivalenceClass *class, EquivalenceMember *a,
			 EquivalenceMember *b)
{
	Oid op = InvalidOid;

	foreach_oid(family, class->ec_opfamilies)
		if (!OidIsValid(op))
			op = get_opfamily_member(family, a->em_datatype, b->em_datatype,
									 BTEqualStrategyNumber);
	search->lost |= !OidIsValid(op);
	if (OidIsValid(op))
		add_filter(search, make_opclause(op, BOOLOID, false, a->em_expr, b->em_expr,
										 InvalidOid, class->ec_collation));
}

/* Each of the relation's members equals the class's constant, or else the one before. */
static void
search_class(Search *search, EquivalenceClass *class)
{
	EquivalenceMember *other = NULL;

	search->lost |= class->ec_broken;
	foreach_ptr(EquivalenceMember, member, class->ec_members)
		if (member->em_is_const && !member->em_is_child &&
			(other == NULL ||
			 (IsA(member->em_expr, Const) && !IsA(other->em_expr, Const))))
			other = member;
	foreach_ptr(EquivalenceMember, member, class->ec_members)
	{
		if (member->em_is_child || !bms_equal(member->em_relids, search->rel->relids))
			continue;
		if (other != NULL)
			add_equality(search, class, member, other);
		if (!class->ec_has_const)
			other = member;
	}
}

/*
 * Lists them, and perhaps others that hold as well.  Returns false if there might be
 * more.
 */
bool
lj_find_pushed_filters(PlannerInfo *root, RelOptInfo *rel, List **filters)
{
	Search search = {root, rel};

	*filters = NIL;
	if (rel->subroot == NULL)
		return true;
	if (rel->reloptkind != RELOPT_BASEREL ||
		search_tree(&search, (Node *) root->parse->jointree) == PLACE_NOWHERE)
		return false;
	for (int i = -1; (i = bms_next_member(rel->eclass_indexes, i)) >= 0;)
		search_class(&search, list_nth(root->eq_classes, i));
	*filters = search.filters;
	return !search.lost;
}

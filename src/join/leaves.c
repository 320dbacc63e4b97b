/*
 * leaves.c
 *		Describes a lookup side as small queries, one for each of its tables.
 *
 * A custom join cannot pass parameters to a child plan, so a request by key is a query of
 * its own.  Each is made from what the planner has settled on: the partitions that
 * survived pruning, with their translated filters and security levels.  A request
 * therefore reads the same tables under the same policies as the statement would.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/prep.h"
#include "utils/syscache.h"

#include "compat.h"
#include "engine/wrapper.h"
#include "join/planner.h"
#include "named/wrapper.h"

/* A relation that is really scanned, with some expressions translated for it. */
typedef struct Member
{
	RelOptInfo *rel;
	RangeTblEntry *rte;
	List *exprs;
} Member;

/* Lists the members of a base relation: itself, or its partitions or UNION ALL arms. */
static List *
find_members(PlannerInfo *root, RelOptInfo *rel, List *exprs, List *members)
{
	RangeTblEntry *rte = root->simple_rte_array[rel->relid];
	ListCell *cell;

	check_stack_depth();
	if (!rte->inh)
	{
		Member *member = palloc(sizeof(Member));

		*member = (Member){rel, rte, exprs};
		return lappend(members, member);
	}
	foreach(cell, root->append_rel_list)
	{
		AppendRelInfo *info = lfirst(cell);
		RelOptInfo *child = root->simple_rel_array[info->child_relid];

		if (info->parent_relid == rel->relid && child && !IS_DUMMY_REL(child))
			members = find_members(
				root, child,
				(List *) adjust_appendrel_attrs(root, (Node *) exprs, 1, &info), members);
	}
	return members;
}

static bool
is_foreign_table(RangeTblEntry *rte)
{
	return rte->rtekind == RTE_RELATION && rte->relkind == RELKIND_FOREIGN_TABLE;
}

static bool
base_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel)
{
	RangeTblEntry *rte;
	ListCell *cell;

	if (rel == NULL)
		return false;
	rte = root->simple_rte_array[rel->relid];
	if (is_foreign_table(rte))
		return true;
	if (rte->inh)
		foreach(cell, root->append_rel_list)
		{
			AppendRelInfo *info = lfirst(cell);

			if (info->parent_relid == rel->relid &&
				base_reads_foreign_table(root, root->simple_rel_array[info->child_relid]))
				return true;
		}
	for (int i = 1; rel->subroot && i < rel->subroot->simple_rel_array_size; i++)
		if (base_reads_foreign_table(rel->subroot, rel->subroot->simple_rel_array[i]))
			return true;
	return false;
}

bool
lj_reads_foreign_table(PlannerInfo *root, RelOptInfo *rel)
{
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (base_reads_foreign_table(root, root->simple_rel_array[i]))
			return true;
	return false;
}

/*
 * Is this a foreign table that was never analyzed?  A wrapper that asks its server for
 * estimates leaves "tuples" negative, and one that guesses overwrites it.
 */
bool
lj_size_is_a_guess(RelOptInfo *rel, RangeTblEntry *rte)
{
	HeapTuple tuple;
	bool analyzed;

	if (!is_foreign_table(rte) || lj_named_scope(rel))
		return false;
	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(rte->relid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", rte->relid);
	analyzed = ((Form_pg_class) GETSTRUCT(tuple))->reltuples >= 0;
	ReleaseSysCache(tuple);
	return !analyzed &&
		   (rel->tuples >= 0 || lj_wrapper_of(rte->relid) != lj_postgres_fdw);
}

static bool
is_repeatable(Node *expr)
{
	return !contain_volatile_functions(expr) && !contain_subplans(expr);
}

/* Why a second query could not stand in for the scan of this member, or NULL. */
static const char *
find_obstacle(PlannerInfo *root, Member *member)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, member->rel->relid);
	ListCell *cell;

	if (member->rte->rtekind != RTE_RELATION)
		return "the lookup side is not a table or a simple view";
	if (lj_named_scope(member->rel))
		return "the join does not have the whole key of the named lookup";
	if (member->rte->tablesample)
		return "the lookup side is a sample";
	if (bms_is_member(member->rel->relid, root->all_result_relids))
		return "the statement writes the lookup side";
	if (mark && mark->strength != LCS_NONE)
		return "the statement locks the lookup side's rows";
	if (!bms_is_empty(member->rel->lateral_relids))
		return "the lookup side has a lateral reference";
	if (IsA(member->rel->cheapest_total_path, CustomPath))
		return "another extension scans the lookup side";

	if (!is_repeatable((Node *) member->exprs) ||
		!is_repeatable((Node *) member->rel->reltarget->exprs))
		return "a column of the lookup side is volatile or has a subquery";
	foreach(cell, member->rel->baserestrictinfo)
		if (!is_repeatable((Node *) lfirst_node(RestrictInfo, cell)->clause))
			return "a filter on the lookup side is volatile or has a subquery";
	return NULL;
}

static bool
takes_key_filter(Member *member, List *keys)
{
	const LjWrapper *wrapper;
	ListCell *key_cell;
	ListCell *expr_cell;

	if (!is_foreign_table(member->rte))
		return true;
	wrapper = lj_wrapper_of(member->rte->relid);
	forboth(key_cell, keys, expr_cell, member->exprs)
	{
		LjJoinKey *key = lfirst(key_cell);

		if (lj_wrapper_form(wrapper, member->rte->relid, lfirst(expr_cell), key->op,
							key->collation) != LJ_FORM_NONE)
			return true;
	}
	return false;
}

LjLookupSide
lj_examine_lookup_side(PlannerInfo *root, RelOptInfo *rel, List *keys)
{
	LjLookupSide side = {.foreign = lj_reads_foreign_table(root, rel),
						 .size_known = true};
	List *exprs = NIL;
	ListCell *cell;

	if (!IS_SIMPLE_REL(rel))
	{
		side.obstacle = "the lookup side is a join";
		return side;
	}
	foreach(cell, keys)
		exprs = lappend(exprs, ((LjJoinKey *) lfirst(cell))->lookup);

	side.filters = true;
	foreach(cell, find_members(root, rel, exprs, NIL))
	{
		Member *member = lfirst(cell);

		if (side.obstacle == NULL)
			side.obstacle = find_obstacle(root, member);
		side.filters = side.filters && !side.obstacle && takes_key_filter(member, keys);
		side.size_known =
			side.size_known && !lj_size_is_a_guess(member->rel, member->rte);
	}
	return side;
}

/* Moves an expression into a leaf, where the statement's parameters become $1..$n. */
static Node *
move_to_leaf(Node *node, List **params)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, PlaceHolderVar))
		return move_to_leaf((Node *) ((PlaceHolderVar *) node)->phexpr, params);
	if (IsA(node, Var))
	{
		Var *var = (Var *) node;

		return (Node *) makeVar(1, var->varattno, var->vartype, var->vartypmod,
								var->varcollid, 0);
	}
	if (IsA(node, Param))
	{
		Param *param = copyObject((Param *) node);

		param->paramkind = PARAM_EXTERN;
		param->paramid = 1;
		*params = list_append_unique(*params, node);
		while (!equal(list_nth(*params, param->paramid - 1), node))
			param->paramid++;
		return (Node *) param;
	}
	return expression_tree_mutator(node, move_to_leaf, params);
}

/* A member's filters of one security level, or of that level and above. */
static Node *
get_filters(RelOptInfo *rel, Index level, bool and_above, List **params)
{
	List *filters = NIL;
	ListCell *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *clause = lfirst(cell);

		if (clause->security_level == level ||
			(and_above && clause->security_level > level))
			filters = lappend(filters, move_to_leaf((Node *) clause->clause, params));
	}
	return filters == NIL ? NULL : (Node *) make_ands_explicit(filters);
}

static Query *
make_leaf(PlannerInfo *root, Member *member, List **params)
{
	Query *query = makeNode(Query);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	RangeTblRef *reference = makeNode(RangeTblRef);
	ListCell *cell;

	rte->rtekind = RTE_RELATION;
	rte->relid = member->rte->relid;
	rte->relkind = member->rte->relkind;
	rte->rellockmode = AccessShareLock;
	rte->eref = copyObject(member->rte->eref);
	rte->inFromCl = true;
	for (Index level = 0; level < root->qual_security_level; level++)
	{
		Node *filters = get_filters(member->rel, level, false, params);

		if (filters)
			rte->securityQuals = lappend(rte->securityQuals, filters);
	}

	reference->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = list_make1(rte);
	query->jointree =
		makeFromExpr(list_make1(reference),
					 get_filters(member->rel, root->qual_security_level, true, params));
	*lj_query_user(query) = member->rel->userid;
	foreach(cell, member->exprs)
		query->targetList =
			lappend(query->targetList,
					makeTargetEntry((Expr *) move_to_leaf(lfirst(cell), params),
									(AttrNumber) (foreach_current_index(cell) + 1),
									"column", false));
	return query;
}

/*
 * Makes a query for each member, and lists the expressions that their parameters stand
 * for.
 */
List *
lj_make_leaves(PlannerInfo *root, RelOptInfo *rel, List *outputs, List **params)
{
	List *leaves = NIL;
	ListCell *cell;

	foreach(cell, find_members(root, rel, outputs, NIL))
		leaves = lappend(leaves, make_leaf(root, lfirst(cell), params));
	return leaves;
}

/*
 * path.c
 *		Offers LookupJoin paths to the planner.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "join/planner.h"

/* Costs this close are a tie, however their sums were rounded. */
#define TIE_FACTOR 1.000001

static set_join_pathlist_hook_type previous_hook;

static bool
has_row_identity(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, root->row_identity_vars != NIL ? rel->reltarget->exprs : NIL)
		if (IsA(lfirst(cell), Var) && ((Var *) lfirst(cell))->varno == ROWID_VAR)
			return true;
	return false;
}

/*
 * The row identity columns of a partitioned UPDATE or DELETE may not appear in a scan
 * tuple.  So the join returns stand-ins, under an Append, which takes its child's columns
 * by position, gives them their true names, and vanishes from the finished plan.
 */
static Path *
wrap_row_identity(PlannerInfo *root, Path *path)
{
	ListCell *cell;

	path->pathtarget = copy_pathtarget(path->pathtarget);
	foreach(cell, path->pathtarget->exprs)
		lfirst(cell) = lj_hide_row_identity(root, lfirst(cell));
	return (Path *) create_append_path(root, path->parent, list_make1(path), NIL, NIL,
									   NULL, 0, false, -1);
}

void
lj_add_path(PlannerInfo *root, CustomPath *custom, bool partial)
{
	Path *path = &custom->path;
	RelOptInfo *rel = path->parent;

	if (has_row_identity(root, rel))
		path = wrap_row_identity(root, path);
	if (partial)
		add_partial_path(rel, path);
	else
		add_path(rel, path);
}

/* Does the join itself compute a PlaceHolderVar? */
static bool
computes_placeholder(const LjJoin *join)
{
	ListCell *cell;

	foreach(cell, join->root->placeholder_list != NIL ? join->rel->reltarget->exprs : NIL)
		if (IsA(lfirst(cell), PlaceHolderVar))
			return true;
	return false;
}

/* Offers the join of two paths.  If "order" is given, it promises to keep that order. */
static void
offer_path(const LjJoin *join, Path *main, Path *lookup, List *order, bool partial)
{
	RelOptInfo *rel = join->rel;
	List *clauses = join->extra->restrictlist;
	CustomPath *custom;
	Path path = {.type = T_CustomPath, .pathtype = T_CustomScan};
	Relids outer;
	LjMode mode = LJ_MODE_ONCE;

	if (main == NULL || lookup == NULL)
		return;
	outer = bms_union(PATH_REQ_OUTER(main), PATH_REQ_OUTER(lookup));
	if (!bms_equal(outer, rel->lateral_relids))
		return;

	path.parent = rel;
	path.pathtarget = rel->reltarget;
	path.param_info = get_joinrel_parampathinfo(join->root, rel, main, lookup,
												join->extra->sjinfo, outer, &clauses);
	path.parallel_safe =
		rel->consider_parallel && main->parallel_safe && lookup->parallel_safe;
	path.parallel_aware = partial; /* only so that workers can report their counters */
	path.parallel_workers = main->parallel_workers;
	path.pathkeys = order;
	path.rows = path.param_info ? path.param_info->ppi_rows : rel->rows;
	if (partial)
		path.rows = clamp_row_est(path.rows * main->rows / join->main->rows);
	lj_set_disabled_nodes(&path, lj_disabled_nodes(main) + lj_disabled_nodes(lookup));
	if (join->probe)
		lj_cost_probe(&path, main);
	else
		mode = lj_cost_path(join, &path, main, lookup);
	if (lj_mode == LJ_MODE_AUTO && mode == LJ_MODE_ONCE && !join->probe &&
		lj_index_loop_is_near(join))
		return;

	custom = makeNode(CustomPath);
	custom->path = path;
	custom->methods = &lj_path_methods;

	/* A projection would bring its own copy of a PlaceHolderVar; see plan.c. */
	custom->flags = computes_placeholder(join) ? 0 : CUSTOMPATH_SUPPORT_PROJECTION;
	custom->custom_paths = list_make2(main, lookup);
	custom->custom_private = list_make3(
		list_make5_int(join->type, lj_mode, mode, join->extra->inner_unique,
					   path.param_info != NULL || lj_is_correlated(join->root)),
		clauses, rel->reltarget->exprs);
	lj_set_restrictinfo(custom, clauses);

	if (lj_mode == LJ_MODE_AUTO)
		lj_add_path(join->root, custom, partial);
	else
		lj_force_path(join, custom, partial);
}

static void
offer_paths(const LjJoin *join)
{
	RelOptInfo *main = join->main;
	Path *lookup = join->lookup->cheapest_total_path;
	List *order = join->root->query_pathkeys;

	offer_path(join, main->cheapest_total_path, lookup, NIL, false);
	if (join->rel->consider_startup &&
		main->cheapest_startup_path != main->cheapest_total_path)
		offer_path(join, main->cheapest_startup_path, lookup, NIL, false);

	/*
	 * Keeping an order makes a spill slow, so promise only the one that the query wants.
	 */
	if (order != NIL && !has_row_identity(join->root, join->rel))
		offer_path(join,
				   get_cheapest_path_for_pathkeys(
					   main->pathlist, order, NULL,
					   join->rel->consider_startup ? STARTUP_COST : TOTAL_COST, false),
				   lookup, order, false);

	/* Each worker has a table, or a cache, of its own. */
	if (join->rel->consider_parallel && main->partial_pathlist != NIL &&
		bms_is_empty(join->rel->lateral_relids))
		offer_path(join, linitial(main->partial_pathlist),
				   get_cheapest_parallel_safe_total_inner(join->lookup->pathlist), NIL,
				   true);
}

/* A named lookup never reorders the main side.  Returns the reason to offer nothing. */
static const char *
offer_probe_paths(LjJoin *join)
{
	bool ordered = !has_row_identity(join->root, join->rel);
	ListCell *cell;

	join->probe = lj_make_probe_path(join);
	if (join->probe == NULL)
		return "a nested loop probes the named lookup";
	foreach(cell, join->main->pathlist)
	{
		Path *main = lfirst(cell);

		offer_path(join, main, join->probe,
				   ordered ? build_join_pathkeys(join->root, join->rel, join->type,
												 main->pathkeys)
						   : NIL,
				   false);
	}
	return NULL;
}

/*
 * In auto mode, what is plain to see before any costing: why PostgreSQL's plan is better.
 */
static const char *
find_better_plan(const LjJoin *join)
{
	Path *best = join->rel->pathlist != NIL ? linitial(join->rel->pathlist) : NULL;
	ListCell *cell;

	foreach(cell, join->rel->pathlist)
	{
		Path *path = lfirst(cell);

		if (IsA(path, ForeignPath))
			return "the foreign server can run the whole join";
		if (path->param_info == NULL && best->param_info != NULL)
			best = path;
	}
	if (best == NULL || best->param_info != NULL || lj_disabled_nodes(best) > 0 ||
		best->total_cost >= disable_cost)
		return NULL;
	if (best->total_cost <= lj_least_cost(join) * TIE_FACTOR)
		return "another plan is cheaper";
	if (IsA(best, MergePath) && ((MergePath *) best)->outersortkeys == NIL &&
		((MergePath *) best)->innersortkeys == NIL &&
		!lj_reads_foreign_table(join->root, join->lookup))
		return "both sides are sorted on the key";

	/* Costs are those of one run, and do not show that a table can outlast a rescan. */
	if (lj_follows_outer_row(join->root, join->lookup) &&
		!lj_follows_outer_row(join->root, join->main) &&
		!lj_reads_foreign_table(join->root, join->lookup))
		return "each rescan would change the lookup side, and not the main side";
	return NULL;
}

/* EXPLAIN cannot trace the fields of an anonymous record through a scan tuple. */
static bool
has_record_column(RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->reltarget->exprs)
	{
		Node *column = lfirst(cell);
		Var *var = lfirst(cell);

		if (IsA(column, Var)
				? var->vartype == RECORDOID && var->varattno > 0 &&
					  var->varno != ROWID_VAR
				: IsA(column, PlaceHolderVar) && exprType(column) == RECORDOID)
			return true;
	}
	return false;
}

/* Offers our paths for a join, or returns the reason not to. */
static const char *
consider_join(LjJoin *join)
{
	bool probed = lj_is_probed_from(join->lookup, join->main);
	const char *reason;

	if (join->type != JOIN_INNER && join->type != JOIN_LEFT && join->type != JOIN_SEMI &&
		join->type != JOIN_ANTI)
		return "in this direction it is not an inner, left, semi or anti join";
	if (IS_DUMMY_REL(join->main) || IS_DUMMY_REL(join->lookup))
		return "one side is known to be empty";
	if (bms_overlap(join->lookup->lateral_relids, join->main->relids) ||
		bms_overlap(join->main->lateral_relids, join->lookup->relids) ||
		(!bms_is_empty(join->rel->lateral_relids) &&
		 (IS_OTHER_REL(join->rel) || has_row_identity(join->root, join->rel))))
		return "it has a lateral reference";
	if (lj_enabled == LJ_ENABLED_FOREIGN &&
		!lj_reads_foreign_table(join->root, join->lookup))
		return "lookupjoin.enabled allows only a foreign lookup side";
	if (lj_is_probed_from(join->main, join->lookup) && !probed)
		return "the main side is a named lookup that can be probed";
	if (lj_mode == LJ_MODE_AUTO && !probed && (reason = find_better_plan(join)) != NULL)
		return reason;

	if (has_record_column(join->main) || has_record_column(join->lookup))
		return "it has a column of type record";

	join->clauses = lj_sort_out_clauses(join->root, join->extra->restrictlist, join->type,
										join->rel, join->main, join->lookup);
	if (join->clauses.keys == NIL)
		return "it has no hashable equality between its sides";
	if (probed)
		return offer_probe_paths(join);
	join->side = lj_examine_lookup_side(join->root, join->lookup, join->clauses.keys);
	if (lj_mode == LJ_MODE_AUTO && !lj_spill && !join->side.filters)
		return "the lookup side would be read once, and lookupjoin.spill is off";

	offer_paths(join);
	return NULL;
}

static bool
has_lookup_join(RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->pathlist)
	{
		Path *path = lfirst(cell);

		if (IsA(path, AppendPath) && ((AppendPath *) path)->subpaths != NIL)
			path = linitial(((AppendPath *) path)->subpaths);
		if (IsA(path, CustomPath) && ((CustomPath *) path)->methods == &lj_path_methods)
			return true;
	}
	return false;
}

static char *
name_relations(PlannerInfo *root, RelOptInfo *rel)
{
	StringInfoData names;

	initStringInfo(&names);
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (root->simple_rel_array[i])
			appendStringInfo(&names, "%s\"%s\"", names.len > 0 ? ", " : "",
							 root->simple_rte_array[i]->eref->aliasname);
	return names.data;
}

static void
log_if_declined(const LjJoin *join, const char *reason)
{
	if (!lj_reads_foreign_table(join->root, join->lookup) || has_lookup_join(join->rel))
		return;
	ereport(DEBUG1, (errmsg_internal("lookup join of %s to %s declined: %s",
									 name_relations(join->root, join->main),
									 name_relations(join->root, join->lookup),
									 reason ? reason : "another plan is cheaper")));
}

static void
add_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, RelOptInfo *inner,
			   JoinType type, JoinPathExtraData *extra)
{
	LjJoin join = {root, rel, outer, inner, type, extra};
	const char *reason;

	if (previous_hook)
		previous_hook(root, rel, outer, inner, type, extra);
	if (lj_enabled == LJ_ENABLED_OFF)
		return;

	reason = consider_join(&join);
	if (lj_mode != LJ_MODE_AUTO)
		lj_force_restore(root, rel);
	if (message_level_is_interesting(DEBUG1))
		log_if_declined(&join, reason);
}

void
lj_path_init(void)
{
	previous_hook = set_join_pathlist_hook;
	set_join_pathlist_hook = add_join_paths;
}

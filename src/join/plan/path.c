/*
 * path.c
 *		Offers LookupJoin paths to the planner.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"

#include "compat.h"
#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/path.h"
#include "join/plan/side/side.h"
#include "reasons.h"
#include "source/source.h"

LjDeclines *lj_declines;

/* Why the last path of the present join was left to PostgreSQL, or NULL. */
static const char *yielded;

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

static CustomPath *
make_path(const LjJoin *join, Path *path, Path *main, Path *lookup, LjPathInfo *info)
{
	CustomPath *custom = makeNode(CustomPath);
	Path *part = info->start_mode == LJ_MODE_ONCE && !join->probe
					 ? lj_joint_part(join, path, lookup)
					 : NULL;

	info->correlated = path->param_info != NULL || lj_is_correlated(join->root);
	custom->path = *path;
	custom->methods = &lj_path_methods;

	/* A projection would bring its own copy of a PlaceHolderVar; see create_plan.c. */
	custom->flags = computes_placeholder(join) ? 0 : CUSTOMPATH_SUPPORT_PROJECTION;
	custom->custom_paths =
		part != NULL ? list_make3(main, lookup, part) : list_make2(main, lookup);
	custom->custom_private =
		list_make1(memcpy(palloc(sizeof(*info)), info, sizeof(*info)));
	lj_set_restrictinfo(custom, info->clauses);
	return custom;
}

/* Lets a costed path compete: with the join's paths, or those of a forced mode. */
static void
enter_path(const LjJoin *join, Path *path, Path *main, Path *lookup, LjPathInfo *info)
{
	RelOptInfo *rel = join->rel;
	bool partial = path->parallel_aware;
	List **paths = partial ? &rel->partial_pathlist : &rel->pathlist;
	List **forced = lj_mode != LJ_MODE_AUTO ? lj_forced_paths(rel, partial) : NULL;
	List *others = *paths;

	if (forced)
		*paths = *forced;
	if (partial ||
		lj_add_path_precheck(rel, lj_disabled_nodes(path), path->startup_cost,
							 path->total_cost, path->pathkeys, PATH_REQ_OUTER(path)))
	{
		CustomPath *custom = make_path(join, path, main, lookup, info);

		if (forced)
			(partial ? add_partial_path : add_path)(rel, &custom->path);
		else
			lj_add_path(join->root, custom, partial);
	}
	if (forced)
	{
		*forced = *paths;
		*paths = others;
	}
}

/* Offers the join of two paths.  If "order" is given, it promises to keep that order. */
static void
offer_path(const LjJoin *join, Path *main, Path *lookup, List *order, bool partial)
{
	RelOptInfo *rel = join->rel;
	Path path = {.type = T_CustomPath, .pathtype = T_CustomScan};
	LjPathInfo info = {.type = join->type,
					   .asked_mode = lj_mode,
					   .start_mode = LJ_MODE_ONCE,
					   .single_match = join->extra->inner_unique,
					   .by_range = join->by_range,
					   .side = join->side,
					   .locking = lj_choose_locking(join),
					   .clauses = join->extra->restrictlist,
					   .outputs = rel->reltarget->exprs};
	Relids outer;

	if (main == NULL || lookup == NULL ||
		(lj_competes() && !join->probe && lj_locks_by_scan(join, main)))
		return;
	outer = bms_union(PATH_REQ_OUTER(main), PATH_REQ_OUTER(lookup));
	if (!bms_equal(outer, rel->lateral_relids))
		return;

	path.parent = rel;
	path.pathtarget = rel->reltarget;
	path.param_info = get_joinrel_parampathinfo(
		join->root, rel, main, lookup, join->extra->sjinfo, outer, &info.clauses);
	path.parallel_safe =
		rel->consider_parallel && main->parallel_safe && lookup->parallel_safe;
	path.parallel_aware = partial;
	path.parallel_workers = main->parallel_workers;
	path.pathkeys = order;
	path.rows = path.param_info ? path.param_info->ppi_rows : rel->rows;
	if (partial)
		path.rows = clamp_row_est(path.rows * main->rows / join->main->rows);
	lj_set_disabled_nodes(&path, lj_disabled_nodes(main) + lj_disabled_nodes(lookup));
	if (join->probe)
		lj_cost_probe(&path, main);
	else
	{
		Path *read = main;

		if (join->page.order != NIL)
			read = lj_cost_page(join, &path, main, lookup, &info);
		else
		{
			lj_cost_path(join, &path, main, lookup, &info);
			info.stock_may_loop = lj_stock_may_loop(join);
		}
		if (lj_competes() &&
			(yielded = lj_why_yield(join, &path, read, lookup, &info)) != NULL)
			return;

		/* See key_verify.c. */
		if (info.start_mode == LJ_MODE_ONCE && join->side.foreign &&
			lj_plans_request(join->root))
			return;
	}
	lj_discount_path(join, &path, main, lookup, &info);

	/*
	 * Rows out of the query's order are all read before its first.  The planner overlooks
	 * that for the inner side of a nested loop, and spreads their cost over the loop.
	 */
	if (join->root->query_pathkeys != NIL && order == NIL)
		path.startup_cost = path.total_cost;
	if (lj_mode == LJ_MODE_AUTO || lj_force_admits(join))
		enter_path(join, &path, main, lookup, &info);
}

static void
offer_partial_path(const LjJoin *join, Path *lookup)
{
	if (join->rel->consider_parallel && join->main->partial_pathlist != NIL &&
		bms_is_empty(join->rel->lateral_relids))
		offer_path(join, linitial(join->main->partial_pathlist), lookup, NIL, true);
}

/* The main side's best path in some order, or NULL.  PostgreSQL's plan may not use it. */
static Path *
find_ordered_main(const LjJoin *join, List *order)
{
	Path *path = get_cheapest_path_for_pathkeys(
		join->main->pathlist, order, NULL,
		join->rel->consider_startup ? STARTUP_COST : TOTAL_COST, false);

	if (path != NULL && path != join->main->cheapest_total_path && IsA(path, NestPath) &&
		lj_competes() && lj_stock_loop_is_doubtful(join, (JoinPath *) path))
		return NULL;
	return path;
}

static void
offer_page_path(LjJoin join)
{
	Path *main = lj_make_page_path(&join);

	offer_path(&join, main, join.lookup->cheapest_total_path, join.page.order, false);
}

static void
offer_paths(const LjJoin *join)
{
	RelOptInfo *main = join->main;
	Path *lookup = join->lookup->cheapest_total_path;
	List *order = join->root->query_pathkeys;

	if (join->unique_main)
	{
		offer_path(join,
				   (Path *) create_unique_path(
					   join->root, main, main->cheapest_total_path, join->extra->sjinfo),
				   lookup, NIL, false);
		return;
	}
	offer_path(join, main->cheapest_total_path, lookup, NIL, false);
	if (join->rel->consider_startup &&
		main->cheapest_startup_path != main->cheapest_total_path)
		offer_path(join, main->cheapest_startup_path, lookup, NIL, false);

	/* Keeping an order makes a spill slow, so promise only the query's own. */
	if (order != NIL && !lj_has_row_identity(join->root, join->rel))
		offer_path(join, find_ordered_main(join, order), lookup, order, false);

	offer_partial_path(join,
					   get_cheapest_parallel_safe_total_inner(join->lookup->pathlist));
}

/* A named lookup never reorders the main side.  Returns the reason to offer nothing. */
static const char *
offer_probe_paths(LjJoin *join)
{
	bool ordered = !lj_has_row_identity(join->root, join->rel);

	join->probe = lj_make_probe_path(join);
	if (join->probe == NULL)
		return "a nested loop probes the named lookup";
	foreach_ptr(Path, main, join->main->pathlist)
		offer_path(join, main, join->probe,
				   ordered ? build_join_pathkeys(join->root, join->rel, join->type,
												 main->pathkeys)
						   : NIL,
				   false);
	if (join->probe->parallel_safe)
		offer_partial_path(join, join->probe);
	return NULL;
}

/* Has the planner replaced an equality of the two sides by one with a constant for each?
 */
static bool
has_fixed_key(const LjJoin *join)
{
	foreach_ptr(EquivalenceClass, ec, join->root->eq_classes)
		if (ec->ec_has_const && bms_overlap(ec->ec_relids, join->main->relids) &&
			bms_overlap(ec->ec_relids, join->lookup->relids))
			return true;
	return false;
}

static bool
has_usable_type(const LjJoin *join)
{
	return join->type == JOIN_INNER || join->type == JOIN_LEFT ||
		   join->type == JOIN_SEMI || join->type == JOIN_ANTI;
}

/* Offers our paths for a join, or returns the reason not to. */
static const char *
consider_join(LjJoin *join)
{
	LjSides sides = {join->root, join->main, join->lookup};
	bool probed = lj_is_probed_from(join->lookup, join->main);
	const char *beaten = NULL;
	const char *reason;
	bool has_page;

	if (join->type == JOIN_FULL)
		return LJ_FULL_JOIN;
	if (!has_usable_type(join))
		return IS_OUTER_JOIN(join->type) ? LJ_PRESERVED_SIDE
										 : "this form of a semi join is PostgreSQL's own";
	if (join->unique_main &&
		(probed || (!lj_reads_foreign_table(join->root, join->lookup) &&
					join->lookup->subroot == NULL)))
		return "PostgreSQL can probe the outer table of this semi join itself";
	if (lj_competes() && join->type == JOIN_INNER && IS_JOIN_REL(join->lookup) &&
		join->lookup->rows > join->main->rows && !lj_join_may_be_asked(join))
		return LJ_UNSENT_JOIN;
	if (join->type == JOIN_INNER && lj_has_key_filter(join->root, join->lookup) &&
		!lj_has_key_filter(join->root, join->main))
		return "the keys of the request narrow the other side";
	if (IS_DUMMY_REL(join->main) || IS_DUMMY_REL(join->lookup))
		return "one side is known to be empty";
	if (bms_overlap(join->lookup->lateral_relids, join->main->relids) ||
		bms_overlap(join->main->lateral_relids, join->lookup->relids) ||
		(!bms_is_empty(join->rel->lateral_relids) &&
		 (IS_OTHER_REL(join->rel) || lj_has_row_identity(join->root, join->rel))))
		return "it has a lateral reference";
	if (lj_enabled == LJ_ENABLED_FOREIGN &&
		!lj_reads_foreign_table(join->root, join->lookup))
		return "lookupjoin.enabled allows only a foreign lookup side";
	if (lj_is_probed_from(join->main, join->lookup) && !probed)
		return "the main side is a named lookup that can be probed";
	join->level = lj_survey_level(join->root);
	if (join->level->unsound && !probed)
		return "postgres_fdw might send another join of the query wrongly";
	if (join->level->writes_in_turn && !probed)
		return "writing one remote partition may move the rows of another";
	has_page = !probed && lj_has_page(join);
	if (lj_mode == LJ_MODE_AUTO && !probed)
		beaten = lj_why_stock_is_better(join);

	/* That verdict on costs is for all of the join's rows. */
	if (beaten != NULL && !(has_page && strcmp(beaten, LJ_OTHER_PLAN_IS_CHEAPER) == 0))
		return beaten;
	if (!lj_competes() && !probed && lj_locks_remote_view(join))
		return "the statement locks the rows of a remote view";
	if (lj_join_is_steered(join->root))
		return "another extension has chosen how it is made";
	if (lj_joins_opaque_target(join->root, join->rel))
		return "another extension runs a write of the statement";

	if (join->level->has_records &&
		(lj_has_record_column(join->main) || lj_has_record_column(join->lookup)))
		return "it has a column of type record";

	join->clauses =
		lj_sort_out_clauses(&sides, join->extra->restrictlist, join->type, join->rel);
	if (join->clauses.keys == NIL && !probed)
		lj_find_arms(&sides, &join->clauses);
	if (join->clauses.join_filter != NIL && !probed)
	{
		LjRangeKey range = lj_find_range_key(&sides, join->clauses.join_filter);

		join->by_range = lj_has_range(&range);
	}
	if (join->clauses.keys == NIL && !join->by_range)
		return has_fixed_key(join) ? LJ_FIXED_KEY : LJ_NO_EQUALITY;
	if (join->clauses.keys == NIL && lj_competes() && lj_index_may_beat_range(join))
		return "a nested loop can search an index for each range";
	if (probed)
		return offer_probe_paths(join);
	if (IS_JOIN_REL(join->lookup) && !lj_join_may_be_asked(join))
		join->side = (LjLookupSide){
			LJ_UNSENT_JOIN, .foreign = lj_reads_foreign_table(join->root, join->lookup),
			.size_known = true};
	else
		join->side = lj_examine_side_of(join);
	if (join->side.locked && lj_competes() &&
		(reason = lj_why_not_lock_by_key(join)) != NULL)
		return reason;
	if (join->side.written && lj_competes() &&
		lj_writes_when_read(join->root, join->main))
		return "the main side writes what the lookup side reads";
	if (join->unique_main && !join->side.filters)
		return "the outer table of this semi join cannot be asked by key";
	if (lj_mode == LJ_MODE_AUTO && !lj_spill && !join->side.filters)
		return "the lookup side would be read once, and lookupjoin.spill is off";

	if (beaten == NULL)
		offer_paths(join);
	if (has_page)
		offer_page_path(*join);
	return NULL;
}

static bool
has_lookup_join(RelOptInfo *rel)
{
	foreach_ptr(Path, path, rel->pathlist)
		if (lj_path_info(path) != NULL)
			return true;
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
									 reason ? reason : LJ_OTHER_PLAN_IS_CHEAPER)));
}

/* A join that got as far as its costs says most.  Its side may be a reason in itself. */
static void
record_decline(const LjJoin *join, const char *reason, bool was_priced)
{
	bool is_sides_fault = was_priced && !join->side.filters;
	List *culprits = is_sides_fault ? lj_members_at_fault(join) : NIL;
	MemoryContext old = MemoryContextSwitchTo(lj_declines->context);

	if (is_sides_fault)
		reason = join->side.obstacle ? join->side.obstacle : LJ_NO_KEY_FILTER;
	for (int i = -1; (i = bms_next_member(join->lookup->relids, i)) >= 0;)
	{
		LjSurvey survey = {0};

		if (join->root->simple_rel_array[i] != NULL)
			lj_survey_entry(join->root->simple_rte_array[i], &survey);
		foreach_oid(relid, survey.foreign_tables)
		{
			LjDecline *decline = palloc(sizeof(LjDecline));

			*decline =
				(LjDecline){relid, pstrdup(reason ? reason : LJ_OTHER_PLAN_IS_CHEAPER),
							2 * IS_SIMPLE_REL(join->lookup) + was_priced};
			if (culprits != NIL && !list_member_oid(culprits, relid))
				decline->culprit = linitial_oid(culprits);
			lj_declines->list = lappend(lj_declines->list, decline);
		}
	}
	MemoryContextSwitchTo(old);
}

/* Remembers how a join is made, in case it becomes a lookup side, or a part of a total.
 */
static void
note_join(const LjJoin *join)
{
	LjJoined *joined;

	if ((join->rel->fdwroutine == NULL && join->root->join_info_list == NIL &&
		 !lj_may_total(join->root)) ||
		(join->type != JOIN_INNER && join->type != JOIN_LEFT && join->type != JOIN_FULL &&
		 join->type != JOIN_SEMI && join->type != JOIN_ANTI))
		return;
	joined = &lj_notes_on(join->rel)->joined;
	if (joined->outer == NULL)
		*joined =
			(LjJoined){join->main, join->lookup, join->type, join->extra->restrictlist};
}

void
lj_add_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer,
				  RelOptInfo *inner, JoinType type, JoinPathExtraData *extra)
{
	LjJoin join = {root, rel, outer, inner, type, extra};
	const char *reason;

	if (lj_enabled == LJ_ENABLED_OFF)
		return;

	note_join(&join);
	if (lj_notes_on(root)->finds_floor)
		return;
	join.unique_main = type == JOIN_UNIQUE_OUTER;
	if (join.unique_main)
		join.type = JOIN_INNER;
	yielded = NULL;
	reason = consider_join(&join);
	if (lj_mode != LJ_MODE_AUTO)
		lj_force_restore(root, rel);
	if (message_level_is_interesting(DEBUG1))
		log_if_declined(&join, reason ? reason : yielded);
	if (lj_declines != NULL && (has_usable_type(&join) || IS_OUTER_JOIN(join.type)))
		record_decline(&join, reason ? reason : yielded, reason == NULL);
	lj_free_clauses(join.clauses);
}

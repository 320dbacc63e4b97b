/*
 * sizes.c
 *		Learns the sizes of foreign tables, and what they really are, while planning.
 *
 * The planner's own estimates stay as they are, and so do its own plans.  What we learn
 * only tells which of our paths to prefer.  We ask only where there is such a choice,
 * and only about tables that the user may read.  A server that cannot be reached is no
 * error here.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/snapmgr.h"

#include "join/plan/cost/cost.h"
#include "join/plan/join.h"
#include "join/plan/side/side.h"
#include "pgfdw/pgfdw.h"
#include "source/attempt.h"
#include "source/relabel.h"

/* NULL unless it is a postgres_fdw table that the user may read. */
static LjInquiry *
inquire(Oid relid, Oid user, bool wants_statistics)
{
	LjInquiry *inquiry;

	user = OidIsValid(user) ? user : GetUserId();
	if (!lj_wrapper_of(relid)->open_plans ||
		pg_class_aclcheck(relid, user, ACL_SELECT) != ACLCHECK_OK)
		return NULL;
	inquiry = lj_make_inquiry(relid, user);
	inquiry->wants_statistics = wants_statistics;
	inquiry->answer = lj_recall_remote_table(*inquiry);
	return inquiry;
}

static LjInquiry *
inquiry_about(const LjMember *member)
{
	return inquire(member->rte->relid, member->rel->userid, lj_size_is_a_guess(member));
}

/* An error that a remote command has raised belongs to some scan, which must meet it. */
static bool
is_failure_to_connect(const ErrorData *error)
{
	return (error->sqlerrcode == ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION ||
			error->sqlerrcode == ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED ||
			error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT) &&
		   (error->context == NULL ||
			strstr(error->context, "remote SQL command") == NULL);
}

static void
connect_for(void *arg)
{
	const LjInquiry *inquiry = arg;

	lj_use_connection(inquiry->relid, inquiry->user, GetActiveSnapshot());
}

static bool
can_reach(LjInquiry *inquiry)
{
	ErrorData *error = lj_attempt(connect_for, inquiry);

	if (error != NULL && !is_failure_to_connect(error))
		ReThrowError(error);
	return error == NULL;
}

/* Answers the inquiries that are open, a server at a time. */
static void
ask_servers(const List *inquiries)
{
	List *open = NIL;
	ListCell *cell;

	foreach_ptr(LjInquiry, inquiry,
				lj_may_attempt() && ActiveSnapshotSet() ? inquiries : NIL)
		if (inquiry->answer == NULL)
			open = lappend(open, inquiry);
	while (open != NIL)
	{
		LjInquiry *first = linitial(open);
		List *together = NIL;

		foreach(cell, open)
			if (lj_share_connection(first, lfirst(cell)))
			{
				together = lappend(together, lfirst(cell));
				open = foreach_delete_current(open, cell);
			}
		if (can_reach(first))
			lj_learn_remote_tables(together, GetActiveSnapshot());
	}
}

/*
 * What a foreign table really is, or NULL.  A shard may never be needed, so it is asked
 * only if the planner has asked it for an estimate.
 */
const LjRemoteTable *
lj_learn_member(const LjMember *member)
{
	LjNotes *notes = lj_notes_on(member->rel);
	MemoryContext old;
	LjInquiry *inquiry;

	if (notes->was_inquired ||
		(IS_OTHER_REL(member->rel) &&
		 !lj_wrapper_estimates(member->wrapper, member->rte->relid)))
		return notes->record;
	old = MemoryContextSwitchTo(GetMemoryChunkContext(member->rel));
	if ((inquiry = inquiry_about(member)) != NULL)
	{
		ask_servers(list_make1(inquiry));
		notes->record = inquiry->answer;
	}
	notes->was_inquired = true;
	MemoryContextSwitchTo(old);
	return notes->record;
}

/* The same with its statistics, for a table that a finished plan would read. */
const LjRemoteTable *
lj_learn_table(Oid relid, Oid user)
{
	LjInquiry *inquiry = inquire(relid, user, true);

	if (inquiry == NULL)
		return NULL;
	ask_servers(list_make1(inquiry));
	return inquiry->answer;
}

/*
 * Could writing a remote partition of a query level's target change the rows of another?
 * Their ctids would then be stale, unless they are read afterwards.  The executor
 * connects to each of those servers in any case.
 */
bool
lj_writes_may_move_rows(PlannerInfo *root)
{
	RelOptInfo *target = root->simple_rel_array[root->parse->resultRelation];
	List *members = target != NULL ? lj_members_of(root, target) : NIL;
	List *servers = NIL;
	List *shared = NIL;
	List *inquiries = NIL;

	foreach_ptr(const LjMember, member, members)
		if (list_member_oid(servers, member->rel->serverid))
			shared = list_append_unique_oid(shared, member->rel->serverid);
		else if (member->wrapper->open_plans)
			servers = lappend_oid(servers, member->rel->serverid);
	foreach_ptr(const LjMember, member, members)
		if (list_member_oid(shared, member->rel->serverid))
			inquiries = lappend(inquiries,
								lj_make_inquiry(member->rte->relid, member->rel->userid));
	if (inquiries == NIL)
		return false;
	ask_servers(inquiries);
	foreach_ptr(const LjInquiry, inquiry, inquiries)
		if (inquiry->answer == NULL || !inquiry->answer->writes_stay_apart)
			return true;
	return false;
}

/* Before the join orders of a query level are searched. */
void
lj_learn_sizes(PlannerInfo *root)
{
	List *inquiries = NIL;
	List *rels = NIL;
	ListCell *cell;
	ListCell *rel;

	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
	{
		RelOptInfo *base = root->simple_rel_array[i];
		LjInquiry *inquiry = base->fdwroutine != NULL && base->has_eclass_joins
								 ? inquiry_about(linitial(lj_members_of(root, base)))
								 : NULL;

		if (inquiry == NULL || !inquiry->wants_statistics)
			continue;
		inquiries = lappend(inquiries, inquiry);
		rels = lappend(rels, base);
	}

	/* With one such table and one other, there is just one way to ask by key. */
	if (list_length(inquiries) < 2 && bms_num_members(root->all_baserels) < 3)
		return;
	ask_servers(inquiries);
	forboth(cell, inquiries, rel, rels)
	{
		LjRemoteTable *table = ((LjInquiry *) lfirst(cell))->answer;

		if (table != NULL && table->rows >= 0)
			lj_notes_on(lfirst(rel))->remote = table;
	}
}

/* By how much the planner has misjudged the rows of a relation's tables, at most. */
static double
misjudgement(PlannerInfo *root, Relids relids)
{
	double factor = 0;

	for (int i = -1; (i = bms_next_member(relids, i)) >= 0;)
	{
		RelOptInfo *rel = root->simple_rel_array[i];
		const LjRemoteTable *table = rel != NULL ? lj_notes_on(rel)->remote : NULL;

		if (rel != NULL)
			factor = Max(factor, table != NULL ? table->rows / Max(rel->tuples, 1) : 1);
	}
	return factor;
}

/* How many values the lookup side's keys have, as far as statistics tell; or else 0. */
static double
count_values(const LjJoin *join, const LjRemoteTable *table)
{
	double values = 1;
	ListCell *cell;

	foreach(cell, join->clauses.keys)
	{
		const Var *key = lj_plain_column_of(((LjJoinKey *) lfirst(cell))->lookup);
		const LjRemoteColumn *column = key != NULL && key->varattno <= table->ncolumns
										   ? &table->columns[key->varattno - 1]
										   : NULL;

		if (column != NULL && column->unique)
			return table->rows;
		if (column == NULL || column->distinct == 0)
			return 0;
		values *=
			column->distinct > 0 ? column->distinct : -column->distinct * table->rows;
	}
	return Min(values, table->rows);
}

/*
 * For a lookup side whose size has been learnt: the part of it that requests would bring,
 * or cost as keys.  Negative if that is not known.
 */
double
lj_share_asked_for(const LjJoin *join, Path *main)
{
	const LjRemoteTable *table = lj_notes_on(join->lookup)->remote;
	EstimationInfo info = {0};
	double values;
	double keys;

	if (table == NULL || join->clauses.arms != NIL)
		return -1;
	keys = lj_count_keys(join, main, &info);
	if (info.flags & SELFLAG_USED_DEFAULT)
		keys = main->rows * misjudgement(join->root, join->main->relids);
	values = count_values(join, table);
	if (values == 0 && keys < table->rows)
		return -1;
	return Min(keys / Max(values, 1) + keys / Max(table->rows, 1), 1);
}

/* The rows of a foreign lookup side, by its statistics or its server's; or infinity. */
double
lj_likely_rows(const LjJoin *join)
{
	RelOptInfo *rel = join->lookup;
	const LjRemoteTable *table = NULL;

	if (join->side.size_known)
		return rel->rows;
	if (IS_SIMPLE_REL(rel) && rel->fdwroutine != NULL)
		table = lj_learn_member(linitial(lj_members_of(join->root, rel)));
	return table != NULL && table->stored_rows > 0 ? table->stored_rows : INFINITY;
}

/* The size of a lookup side, beside the largest that has been learnt; 1 if unknown. */
double
lj_weight_of(PlannerInfo *root, RelOptInfo *lookup)
{
	const LjRemoteTable *own = lj_notes_on(lookup)->remote;
	double most = 1;

	if (own == NULL)
		return 1;
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
		if (lj_notes_on(root->simple_rel_array[i])->remote != NULL)
			most = Max(most, lj_notes_on(root->simple_rel_array[i])->remote->rows);
	return sqrt(own->rows / most);
}

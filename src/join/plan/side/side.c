/*
 * side.c
 *		Finds out whether, and how, a relation can be asked by key.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_statistic.h"
#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "join/plan/join.h"
#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "reasons.h"
#include "safety/expression.h"
#include "source/source.h"
#include "source/write_guard.h"

/* For an indexed column without statistics. */
#define DEFAULT_ROWS_PER_KEY 10

/* What lj_examine_lookup_side() found for one key. */
typedef struct Examined
{
	List *keys; /* of LjJoinKey */
	LjLookupSide side;
} Examined;

static bool
is_written(PlannerInfo *root, const List *foreign_tables)
{
	const List *written = lj_survey_level(root)->written_servers;

	foreach_oid(relid, written != NIL ? foreign_tables : NIL)
		if (lj_is_exposed(list_make1_oid(lj_wrapper_exposure(
							  lj_wrapper_of(relid), GetForeignServerIdByRelId(relid))),
						  written))
			return true;
	return false;
}

static LjKeyTest
test_key(PlannerInfo *root, const LjJoinKey *key, Expr *expr, const LjSurvey *survey)
{
	LjKeyTest test = {expr, key->op, key->collation};

	lj_choose_key_test(&test, root->parse, survey);
	return test;
}

/* Alternative keys must all be sent. */
static bool
is_enough(const List *keys, int sent)
{
	return ((LjJoinKey *) linitial(keys))->alternative ? sent == list_length(keys)
													   : sent > 0;
}

/* The executor finds these reasons for itself, and gives them in its note. */
static bool
takes_key_filter(PlannerInfo *root, const LjMember *member, List *keys, List *exprs)
{
	LjSurvey survey;
	int sent = 0;

	if (member->wrapper == lj_local_table)
		return true;
	survey = (LjSurvey){list_make1_oid(member->rte->relid),
						.filters = member->rel->baserestrictinfo != NIL};
	for (int i = 0; i < list_length(keys); i++)
		sent += test_key(root, list_nth(keys, i), list_nth(exprs, i), &survey).form !=
				LJ_FORM_NONE;
	return is_enough(keys, sent);
}

static const char *
obstacle_in_member(PlannerInfo *root, const LjMember *member, List *exprs,
				   bool holds_back)
{
	const char *obstacle = lj_obstacle_in_base(root, member->rel, holds_back);

	if (obstacle == NULL && !lj_is_repeatable(root, (Node *) exprs))
		return "a column of the lookup side is volatile or has a subquery";
	return obstacle;
}

static void
examine_members(PlannerInfo *root, RelOptInfo *rel, List *keys, List *exprs,
				LjLookupSide *side)
{
	side->filters = true;
	side->sharded = side->foreign && rel->part_scheme != NULL;
	foreach_ptr(LjMember, member, lj_members_of(root, rel))
	{
		List *own = lj_translate(root, exprs, rel, member->rel->relid);

		if (side->obstacle == NULL)
			side->obstacle = obstacle_in_member(root, member, own, side->holds_back);
		side->filters =
			side->filters && !side->obstacle && takes_key_filter(root, member, keys, own);
		side->size_known = side->size_known && !lj_size_is_a_guess(member);
		side->written |= member->wrapper != lj_local_table &&
						 is_written(root, list_make1_oid(member->rte->relid));
	}
}

/* How many rows an index of a local table finds for a key; 0 without an index. */
static double
rows_by_index(const LjBaseColumn *base)
{
	Relation table = table_open(base->relid, AccessShareLock);
	bool indexed = lj_base_has_index(base, table);
	double tuples = table->rd_rel->reltuples;
	HeapTuple stats = SearchSysCache3(
		STATRELATTINH, ObjectIdGetDatum(base->relid), Int16GetDatum(base->attnum),
		BoolGetDatum(table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE));
	double distinct = stats ? ((Form_pg_statistic) GETSTRUCT(stats))->stadistinct : 0;

	if (stats)
		ReleaseSysCache(stats);
	table_close(table, NoLock);
	if (!indexed)
		return 0;
	if (distinct == 0)
		return DEFAULT_ROWS_PER_KEY;
	return Max(distinct < 0 ? -1 / distinct : tuples / distinct, 1);
}

static double
rows_per_key(const LjTrace *trace)
{
	double total = 0;
	ListCell *cell;

	foreach(cell, trace->local_bases)
	{
		double rows = rows_by_index(lfirst(cell));

		if (rows == 0)
			return 0;
		total += rows;
	}
	return total;
}

/* What a query for all of a relation would read. */
static LjSurvey
survey_relation(PlannerInfo *root, RelOptInfo *rel)
{
	LjSurvey survey = {.filters = true, .combines = true};

	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (root->simple_rel_array[i] != NULL)
			lj_survey_entry(root->simple_rte_array[i], &survey);
	return survey;
}

/* Its summaries of a column may hold only for values of the column's own type. */
static bool
is_unsafe_for_others(PlannerInfo *root, RelOptInfo *rel, const LjJoinKey *key)
{
	Oid left;
	Oid right;

	op_input_types(key->op, &left, &right);
	if (left == right || (lj_is_integer_type(left) && lj_is_integer_type(right)))
		return false;
	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
		if (root->simple_rel_array[i] != NULL &&
			lj_reads_own_scan(root, root->simple_rel_array[i]))
			return true;
	return false;
}

static void
examine_derived(PlannerInfo *root, RelOptInfo *rel, List *keys, List *exprs,
				LjLookupSide *side)
{
	const char *stop = LJ_NO_KEY_FILTER;
	LjSurvey survey;
	int sent = 0;

	side->derived = true;
	side->obstacle = side->holds_back ? lj_obstacle_in_base(root, rel, true)
									  : lj_obstacle_in_whole(root, rel);
	if (side->obstacle == NULL && !lj_is_repeatable(root, (Node *) exprs))
		side->obstacle = "a column of the lookup side is volatile or has a subquery";
	if (side->obstacle != NULL)
		return;

	survey = survey_relation(root, rel);
	foreach_ptr(LjJoinKey, key, keys)
	{
		LjKeyTest test = test_key(root, key, key->lookup, &survey);
		double rows;

		if (is_unsafe_for_others(root, rel, key))
			side->obstacle = "another extension would compare keys of two types";
		stop = test.trace.stop ? test.trace.stop : stop;
		if (test.form == LJ_FORM_NONE || test.trace.stop != NULL)
			continue;
		sent++;
		rows =
			side->foreign || rel->rtekind != RTE_SUBQUERY ? 0 : rows_per_key(&test.trace);
		if (rows > 0 && lj_reads_own_scan(root, rel))
			rows = 0;
		if (side->rows_per_key == 0 || (rows > 0 && rows < side->rows_per_key))
			side->rows_per_key = rows;
	}
	if (!is_enough(keys, sent))
		side->obstacle = stop;
	side->written = is_written(root, survey.foreign_tables);
	side->filters = side->obstacle == NULL;
	side->size_known = !side->filters || lj_count_unsized(root, rel) == 0;
}

/*
 * A UNION ALL of bare tables is asked arm by arm, like the partitions of a table.  If
 * another extension scans any of those, it takes a query of the whole to find all rows.
 */
static bool
is_derived(PlannerInfo *root, RelOptInfo *rel, bool holds_back)
{
	if (IS_JOIN_REL(rel) || !lj_is_scanned_by_stock(rel))
		return true;
	if (rel->rtekind != RTE_SUBQUERY)
		return false;
	foreach_ptr(LjMember, member, lj_members_of(root, rel))
		if (member->rte->rtekind != RTE_RELATION || lj_has_subplan_filter(member->rel))
			return true;
	return holds_back;
}

static bool
leads_an_index(Oid relid, const Expr *key)
{
	Relation table;
	bool leads;

	if (IsA(key, RelabelType))
		key = ((const RelabelType *) key)->arg;
	if (!IsA(key, Var))
		return false;
	table = table_open(relid, AccessShareLock);
	leads = lj_base_has_index(
		&(LjBaseColumn){.relid = relid, .attnum = ((const Var *) key)->varattno}, table);
	table_close(table, NoLock);
	return leads;
}

/*
 * If a policy is held back, EXPLAIN ANALYZE shows how many hidden rows a key has.  Stock
 * shows that as well, but of a local table only where an index finds the key.
 */
static bool
shows_hidden_keys(PlannerInfo *root, RelOptInfo *rel, List *exprs)
{
	bool holds_policy = false;

	if (rel->rtekind != RTE_RELATION || lj_reads_foreign_table(root, rel))
		return false;
	foreach_ptr(RestrictInfo, clause, rel->baserestrictinfo)
		holds_policy |= clause->security_level < root->qual_security_level &&
						lj_waits_for_subplans(clause);
	foreach_ptr(const Expr, key, holds_policy ? exprs : NIL)
		if (!leads_an_index(root->simple_rte_array[rel->relid]->relid, key))
			return true;
	return false;
}

/* A request computes its keys and columns for rows that a held filter will reject. */
static const char *
obstacle_to_holding(PlannerInfo *root, RelOptInfo *rel, List *keys, List *exprs)
{
	Node *computed = (Node *) list_make2(exprs, rel->reltarget->exprs);
	bool leaks = contain_leaked_vars(computed);

	foreach_ptr(LjJoinKey, key, keys)
		leaks |= !get_func_leakproof(get_opcode(key->op));
	if (lj_can_fail(computed) || shows_hidden_keys(root, rel, exprs) ||
		(leaks && rel->baserestrict_min_security < root->qual_security_level))
		return "a filter with a subquery has to come before the key";
	return NULL;
}

static LjLookupSide
examine(PlannerInfo *root, RelOptInfo *rel, List *keys)
{
	LjLookupSide side = {.foreign = lj_reads_foreign_table(root, rel),
						 .holds_back = lj_has_subplan_filter(rel),
						 .size_known = true};
	List *exprs = NIL;

	if (keys == NIL)
		return (LjLookupSide){LJ_ONLY_RANGE, .foreign = side.foreign,
							  .size_known = lj_count_unsized(root, rel) == 0};
	foreach_ptr(LjJoinKey, key, keys)
		exprs = lappend(exprs, key->lookup);
	if (side.holds_back && (side.obstacle = obstacle_to_holding(root, rel, keys, exprs)))
		return side;
	if (is_derived(root, rel, side.holds_back))
		examine_derived(root, rel, keys, exprs, &side);
	else
		examine_members(root, rel, keys, exprs, &side);
	return side;
}

static bool
same_keys(List *keys, List *others)
{
	ListCell *cell;
	ListCell *other_cell;

	forboth(cell, keys, other_cell, others)
	{
		LjJoinKey *key = lfirst(cell);
		LjJoinKey *other = lfirst(other_cell);

		if (key->op != other->op || key->alternative != other->alternative ||
			key->collation != other->collation || !equal(key->lookup, other->lookup))
			return false;
	}
	return list_length(keys) == list_length(others);
}

static void
note_side(RelOptInfo *rel, List *keys, LjLookupSide side)
{
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(rel));
	LjNotes *notes = lj_notes_on(rel);
	Examined *examined = palloc(sizeof(Examined));
	ListCell *cell;

	*examined = (Examined){NIL, side};
	foreach(cell, keys)
	{
		LjJoinKey *key = memcpy(palloc(sizeof(*key)), lfirst(cell), sizeof(*key));

		key->lookup = copyObject(key->lookup);
		examined->keys = lappend(examined->keys, key);
	}
	notes->sides = lappend(notes->sides, examined);
	MemoryContextSwitchTo(old);
}

LjLookupSide
lj_examine_lookup_side(PlannerInfo *root, RelOptInfo *rel, List *keys)
{
	LjLookupSide side;

	foreach_ptr(Examined, examined, lj_notes_on(rel)->sides)
		if (same_keys(keys, examined->keys))
			return examined->side;
	side = examine(root, rel, keys);
	note_side(rel, keys, side);
	return side;
}

/* The same, with what the statement's writes and locks mean for this join. */
LjLookupSide
lj_examine_side_of(const LjJoin *join)
{
	LjLookupSide side =
		lj_examine_lookup_side(join->root, join->lookup, join->clauses.keys);

	side.locked = lj_is_locked(join->root, join->lookup);
	if (side.filters && side.written && !lj_may_drain(join))
	{
		side.filters = false;
		side.size_known |= side.derived;
		if (side.derived)
			side.obstacle = "the statement writes a foreign table";
	}
	if (side.locked && !side.filters && side.obstacle == NULL)
		side.obstacle = lj_obstacle_of_locks(join->root, join->lookup);
	return side;
}

/* The OIDs of the tables that keep a side from being asked member by member. */
List *
lj_members_at_fault(const LjJoin *join)
{
	PlannerInfo *root = join->root;
	List *exprs = NIL;
	List *relids = NIL;

	if (join->side.derived || !IS_SIMPLE_REL(join->lookup) || join->clauses.keys == NIL)
		return NIL;
	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		exprs = lappend(exprs, key->lookup);
	foreach_ptr(LjMember, member, lj_members_of(root, join->lookup))
	{
		List *own = lj_translate(root, exprs, join->lookup, member->rel->relid);

		if (member->rte->rtekind == RTE_RELATION &&
			(obstacle_in_member(root, member, own, join->side.holds_back) != NULL ||
			 !takes_key_filter(root, member, join->clauses.keys, own)))
			relids = lappend_oid(relids, member->rte->relid);
	}
	return relids;
}

static bool
server_refuses_key(const LjJoinKey *key, const LjKeyTest *test,
				   const LjRemoteTable *table)
{
	/* Integers are sent in the lookup side's type. */
	bool needs_array =
		key->alternative && !(lj_is_integer_type(exprType((Node *) key->main)) &&
							  lj_is_integer_type(exprType((Node *) key->lookup)));
	ListCell *cell;

	foreach(cell, test->trace.bases)
		if (lj_why_not_sent(lfirst(cell), table, false) != NULL ||
			(needs_array && !lj_suits_array(lfirst(cell), table, test->op)))
			return true;
	return table->why_unrepeatable != NULL || table->prunes_wrongly;
}

/*
 * Will the executor find that some key may not be sent, or not to an index?  This may ask
 * the remote catalog.
 */
bool
lj_server_may_refuse_keys(const LjJoin *join)
{
	PlannerInfo *root = join->root;

	if (join->side.derived)
		return false;
	foreach_ptr(const LjMember, member, lj_members_of(root, join->lookup))
	{
		LjSurvey survey = {list_make1_oid(member->rte->relid)};
		const LjRemoteTable *table = lj_learn_member(member);

		foreach_ptr(const LjJoinKey, key, table != NULL ? join->clauses.keys : NIL)
		{
			List *own = lj_translate(root, list_make1(key->lookup), join->lookup,
									 member->rel->relid);
			LjKeyTest test = test_key(root, key, linitial(own), &survey);

			if (server_refuses_key(key, &test, table))
				return true;
		}
	}
	return false;
}

/*
 * own_scan.c
 *		Finds out whether another extension scans a table in its own way.
 *
 * Such a table's heap, indexes and size may have nothing to do with its rows, and no
 * catalog says so.  Only a plan for all of the table does.  The verdict is kept for as
 * long as that plan could be.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "named/catalog/own_scan.h"

typedef struct Verdict
{
	List *members; /* the table, and then those below it */
	bool has_own_scan;
} Verdict;

static List *verdicts; /* in CacheMemoryContext */
static uint64 invalidations;

static void
forget_verdicts(Datum unused, Oid relid)
{
	ListCell *cell;

	invalidations++;
	foreach(cell, verdicts)
	{
		Verdict *verdict = lfirst(cell);

		if (OidIsValid(relid) && !list_member_oid(verdict->members, relid))
			continue;
		verdicts = foreach_delete_current(verdicts, cell);
		list_free(verdict->members);
		pfree(verdict);
	}
}

void
lj_own_scan_init(void)
{
	CacheRegisterRelcacheCallback(forget_verdicts, 0);
}

static PlannedStmt *
plan_whole_table(Oid relid)
{
	ParseState *pstate = make_parsestate(NULL);
	Relation table = table_open(relid, NoLock);
	Query *query = makeNode(Query);

	addNSItemToQuery(
		pstate,
		addRangeTableEntryForRelation(pstate, table, AccessShareLock, NULL, true, true),
		true, false, false);
	table_close(table, NoLock);
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->stmt_location = -1;
	lj_take_range_table(query, pstate);
	query->jointree = makeFromExpr(pstate->p_joinlist, NULL);
	return pg_plan_query(query, "lookupjoin survey of a table", 0, NULL);
}

static bool
only_reads_heaps(const Plan *plan, const PlannedStmt *statement, const List *members)
{
	ListCell *cell;

	switch (nodeTag(plan))
	{
		case T_Append:
			foreach(cell, ((const Append *) plan)->appendplans)
				if (!only_reads_heaps(lfirst(cell), statement, members))
					return false;
			return true;
		case T_Result:
			return plan->lefttree == NULL; /* of a table without partitions */
		case T_SeqScan:
		case T_IndexOnlyScan:
			return plan->qual == NIL &&
				   list_member_oid(members, rt_fetch(((const Scan *) plan)->scanrelid,
													 statement->rtable)
												->relid);
		default:
			return false;
	}
}

/* To plan a foreign table might ask its server. */
static bool
can_plan_here(const List *members)
{
	foreach_oid(relid, members)
	{
		char kind = get_rel_relkind(relid);

		if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
			(RecoveryInProgress() &&
			 get_rel_persistence(relid) != RELPERSISTENCE_PERMANENT))
			return false;
	}
	return true;
}

static void
keep_verdict(const List *members, bool has_own_scan)
{
	MemoryContext old = MemoryContextSwitchTo(CacheMemoryContext);
	Verdict *verdict = palloc(sizeof(Verdict));

	*verdict = (Verdict){list_copy(members), has_own_scan};
	verdicts = lappend(verdicts, verdict);
	MemoryContextSwitchTo(old);
}

/* Takes a relation of any kind, which the caller has locked. */
bool
lj_has_own_scan(Oid relid)
{
	uint64 before = invalidations;
	PlannedStmt *statement;
	List *members;
	bool found;

	foreach_ptr(Verdict, verdict, verdicts)
		if (linitial_oid(verdict->members) == relid)
			return verdict->has_own_scan;
	members = find_all_inheritors(relid, AccessShareLock, NULL);
	if (!can_plan_here(members))
		return false;
	statement = plan_whole_table(relid);
	found = !only_reads_heaps(statement->planTree, statement, members);
	if (before == invalidations)
		keep_verdict(members, found);
	return found;
}

/*
 * remote_scan.c
 *		Makes and adjusts the scans of postgres_fdw.
 *
 * All that we know of the inside of its plans is here.  It has no option by which a
 * single query could choose its fetch size or its SQL.
 *
 * It holds a whole fetch in memory, 100 rows by default, and no earlier row says how wide
 * the next will be.  So we fetch more at a time only where each row has a bound: by its
 * types, or because the remote server is told to send a wide row as NULLs.  If it had to,
 * a second pass brings just the wide rows, no more of them at a time than stock would.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/relabel.h"
#include "source/remote_scan.h"
#include "source/wrapper.h"

#define DEFAULT_FETCH_SIZE 100

/* What a row's columns without a greatest size are taken to hold, until one is seen. */
#define GUESSED_BYTES 256

/* The items of a ForeignScan's fdw_private. */
enum
{
	ITEM_SQL,
	ITEM_ATTNUMS,
	ITEM_FETCH_SIZE,
	ITEM_COUNT
};

/* A scan whose fetch size is ours to set. */
typedef struct Scanned
{
	ForeignScan *scan;
	int ncolumns;
	Size bounded_bytes; /* in the columns whose type has a greatest size */
	List *unbounded;	/* the positions of the others, from 1 */
	bool dear;			/* would the server take long to measure one of those? */
	bool takes_nulls;	/* would a row of NULLs come out of it as that? */
} Scanned;

typedef struct Search
{
	List *rtable;
	LjLocking locking;
	List *found;
	bool bare; /* do the plan's rows all come straight from the scans that were found? */
} Search;

const char *
lj_remote_sql_of(const ForeignScan *scan)
{
	return strVal(list_nth(scan->fdw_private, ITEM_SQL));
}

/* For each column of that SQL, its number in the scan tuple. */
List *
lj_retrieved_columns(const ForeignScan *scan)
{
	return list_nth(scan->fdw_private, ITEM_ATTNUMS);
}

int
lj_fetch_size_of(const ForeignScan *scan)
{
	return intVal(list_nth(scan->fdw_private, ITEM_FETCH_SIZE));
}

/* Any foreign scan has one; it says whose user mapping is used. */
RangeTblEntry *
lj_first_table_of(const ForeignScan *scan, List *rtable)
{
	int index = bms_next_member(scan->fs_relids, -1);

	while (rt_fetch(index, rtable)->rtekind != RTE_RELATION)
		index = bms_next_member(scan->fs_relids, index);
	return rt_fetch(index, rtable);
}

/* The most bytes that a value can have, or -1. */
int32
lj_greatest_size(Oid type, int32 typmod)
{
	type = getBaseTypeAndTypmod(type, &typmod);
	return get_typlen(type) > 0 ? get_typlen(type) : type_maximum_size(type, typmod);
}

static bool
returns_columns(const Plan *plan)
{
	ListCell *cell;

	foreach(cell, plan->targetlist)
		if (lj_plain_column_of(lfirst_node(TargetEntry, cell)->expr) == NULL)
			return false;
	return plan->qual == NIL;
}

static void
add_column(Scanned *scanned, Oid relid, AttrNumber attnum)
{
	Oid type;
	int32 typmod;
	Oid collation;
	int32 bound;

	get_atttypetypmodcoll(relid, attnum, &type, &typmod, &collation);
	scanned->ncolumns++;
	scanned->takes_nulls &= getBaseType(type) == type;
	bound = lj_greatest_size(type, typmod);
	type = getBaseType(type);
	if (bound > 0)
		scanned->bounded_bytes += bound;
	else
	{
		scanned->unbounded = lappend_int(scanned->unbounded, scanned->ncolumns);
		scanned->dear |= type != NUMERICOID && TypeCategory(type) != TYPCATEGORY_STRING;
	}
}

/* NULL for other wrappers, for remote joins, and where the user has chosen a size. */
static Scanned *
describe_scan(ForeignScan *scan, List *rtable)
{
	List *items = scan->fdw_private;
	Scanned *scanned;
	Oid relid;
	ListCell *cell;

	if (scan->scan.scanrelid == 0)
		return NULL;
	relid = rt_fetch(scan->scan.scanrelid, rtable)->relid;
	if (!lj_wrapper_of(relid)->open_plans || lj_table_option(relid, "fetch_size"))
		return NULL;
	if (list_length(items) != ITEM_COUNT || !IsA(list_nth(items, ITEM_SQL), String) ||
		!IsA(list_nth(items, ITEM_FETCH_SIZE), Integer))
		elog(ERROR, "unexpected plan from postgres_fdw");

	scanned = palloc(sizeof(Scanned));
	*scanned = (Scanned){scan, .takes_nulls = returns_columns(&scan->scan.plan)};
	foreach(cell, lj_retrieved_columns(scan))
		add_column(scanned, relid, (AttrNumber) lfirst_int(cell));
	return scanned;
}

/* A row mark in the request would do, but has the wrapper fetch every column. */
static void
lock_rows(ForeignScan *scan, LjLocking locking)
{
	if (locking.strength != LCS_NONE && (locking.always || scan->scan.plan.qual == NIL))
		strVal(list_nth(scan->fdw_private, ITEM_SQL)) =
			psprintf("%s FOR %s", lj_remote_sql_of(scan),
					 locking.strength <= LCS_FORSHARE ? "SHARE" : "UPDATE");
}

static void
find_scans(Plan *plan, Search *search)
{
	Scanned *scanned;
	ListCell *cell;

	check_stack_depth();
	if (IsA(plan, ForeignScan))
		lock_rows((ForeignScan *) plan, search->locking);
	if (IsA(plan, ForeignScan) &&
		(scanned = describe_scan((ForeignScan *) plan, search->rtable)) != NULL)
	{
		search->found = lappend(search->found, scanned);
		search->bare &= scanned->takes_nulls && scanned->ncolumns > 0;
	}
	else if (IsA(plan, Append))
		foreach(cell, ((Append *) plan)->appendplans)
			find_scans(lfirst(cell), search);
	else if (IsA(plan, SubqueryScan))
	{
		search->bare &= returns_columns(plan);
		find_scans(((SubqueryScan *) plan)->subplan, search);
	}
	else
	{
		search->bare = false;
		if (plan->lefttree != NULL && plan->righttree == NULL)
			find_scans(plan->lefttree, search);
	}
}

/* The memory that postgres_fdw takes for a fetched row: its text, and a tuple. */
Size
lj_fetched_row_bytes(Size row_bytes, int ncolumns)
{
	return 3 * row_bytes + 16 * (Size) ncolumns + 64;
}

/* How many rows a scan may fetch at a time, if each has a bound of this many bytes. */
static int
fitting_rows(const Scanned *scanned, const LjFetching *fetching, int nscans, Size bound)
{
	Size usual = fetching->row_bytes > 0
					 ? fetching->row_bytes
					 : Min(scanned->bounded_bytes, 16 * (Size) scanned->ncolumns) +
						   (scanned->unbounded != NIL ? GUESSED_BYTES : 0);
	Size bytes = Max(lj_fetched_row_bytes(usual, scanned->ncolumns), bound);
	double rows = (double) fetching->buffer_limit / nscans / (double) bytes;

	return (int) Max(Min(rows, fetching->most_rows), 1);
}

static int
choose_fetch_size(const Scanned *scanned, const LjFetching *fetching, int nscans)
{
	int usual = Min(fitting_rows(scanned, fetching, nscans, 0), DEFAULT_FETCH_SIZE);
	Size bound = scanned->bounded_bytes;

	if (scanned->unbounded != NIL && fetching->pass != LJ_PASS_NARROW)
		return usual;
	if (scanned->unbounded != NIL)
		bound += fetching->narrow_bytes;
	return Max(fitting_rows(scanned, fetching, nscans, bound), usual);
}

static bool
split_pays(const Search *search, const LjFetching *fetching)
{
	bool pays = false;
	ListCell *cell;

	foreach(cell, search->bare ? search->found : NIL)
	{
		const Scanned *scanned = lfirst(cell);

		if (scanned->dear && !fetching->by_key)
			return false;
		pays |= scanned->unbounded != NIL &&
				choose_fetch_size(scanned, fetching, list_length(search->found)) >=
					2 * DEFAULT_FETCH_SIZE;
	}
	return pays;
}

static void
append_for_columns(StringInfo sql, const Scanned *scanned, const char *before,
				   const char *after, const char *separator)
{
	for (int i = 1; i <= scanned->ncolumns; i++)
		appendStringInfo(sql, "%s%sc%d%s", i > 1 ? separator : "", before, i, after);
}

/*
 * The scan's SQL, cut down to one pass.  A row that really is all NULLs counts as wide.
 * OFFSET 0 keeps the server from computing anything twice.
 */
static char *
split_sql(const Scanned *scanned, const LjFetching *fetching)
{
	bool narrow = fetching->pass == LJ_PASS_NARROW;
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ");
	append_for_columns(&sql, scanned, narrow ? "CASE WHEN narrow THEN " : "",
					   narrow ? " END" : "", ", ");
	appendStringInfoString(&sql, " FROM (SELECT *, (");
	append_for_columns(&sql, scanned, "", " IS NOT NULL", " OR ");
	appendStringInfo(&sql, ") AND %zu > 0::bigint", fetching->narrow_bytes);
	foreach(cell, scanned->unbounded)
		appendStringInfo(&sql, " + coalesce(octet_length(c%d::text), 0)",
						 lfirst_int(cell));
	appendStringInfo(&sql, " AS narrow FROM (%s OFFSET 0) r (",
					 lj_remote_sql_of(scanned->scan));
	append_for_columns(&sql, scanned, "", "", ", ");
	appendStringInfo(&sql, ") OFFSET 0) r%s", narrow ? "" : " WHERE NOT narrow");
	return sql.data;
}

/* Returns a copy of a plan, with its fetches as large as is safe, and its locks. */
PlannedStmt *
lj_size_fetches(PlannedStmt *plan, LjFetching *fetching)
{
	Search search = {plan->rtable, fetching->locking, NIL, true};
	ListCell *cell;

	plan = memcpy(palloc(sizeof(*plan)), plan, sizeof(*plan));
	plan->planTree = copyObject(plan->planTree);
	find_scans(plan->planTree, &search);
	if (fetching->pass == LJ_PASS_NARROW && !split_pays(&search, fetching))
		fetching->pass = LJ_PASS_ALL;

	fetching->buffered_rows = 0;
	foreach(cell, search.found)
	{
		Scanned *scanned = lfirst(cell);
		List *items = scanned->scan->fdw_private;
		int size = choose_fetch_size(scanned, fetching, list_length(search.found));

		if (fetching->pass != LJ_PASS_ALL)
			strVal(list_nth(items, ITEM_SQL)) = split_sql(scanned, fetching);
		intVal(list_nth(items, ITEM_FETCH_SIZE)) = size;
		fetching->buffered_rows += size;
	}
	return plan;
}

/*
 * A plan that runs a query on a foreign table's server, in
 * the connection and transaction that this user has there.
 */
PlannedStmt *
lj_plan_remote_query(Oid relid, Oid user, LjRemoteQuery query)
{
	PlannedStmt *plan = makeNode(PlannedStmt);
	ForeignScan *scan = makeNode(ForeignScan);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	List *attnums = NIL;
	ListCell *cell;

	foreach(cell, query.columns)
	{
		AttrNumber attnum = (AttrNumber) (foreach_current_index(cell) + 1);
		TargetEntry *column = makeTargetEntry(lfirst(cell), attnum, NULL, false);

		attnums = lappend_int(attnums, attnum);
		scan->fdw_scan_tlist = lappend(scan->fdw_scan_tlist, column);
		scan->scan.plan.targetlist =
			lappend(scan->scan.plan.targetlist,
					makeTargetEntry((Expr *) makeVarFromTargetEntry(INDEX_VAR, column),
									attnum, NULL, false));
	}
	rte->rtekind = RTE_RELATION;
	rte->relid = relid;
	rte->relkind = RELKIND_FOREIGN_TABLE;
	rte->rellockmode = AccessShareLock;
	rte->eref = makeAlias(get_rel_name(relid), NIL);

	scan->operation = CMD_SELECT;
	scan->fs_server = GetForeignServerIdByRelId(relid);
	scan->fdw_private = list_make3(makeString(pstrdup(query.sql)), attnums,
								   makeInteger(query.fetch_size));
	scan->fdw_exprs = query.params;
	lj_set_scan_relation(scan, rte, user);

	plan->commandType = CMD_SELECT;
	plan->planTree = &scan->scan.plan;
	plan->rtable = list_make1(rte);
	plan->stmt_location = -1;
	return plan;
}

/* The same, for a small result of these types. */
PlannedStmt *
lj_plan_remote_sql(Oid relid, Oid user, const char *sql, List *types)
{
	LjRemoteQuery query = {sql, .fetch_size = LJ_MAX_FETCH_SIZE};
	ListCell *cell;

	foreach(cell, types)
		query.columns =
			lappend(query.columns, makeNullConst(lfirst_oid(cell), -1, InvalidOid));
	return lj_plan_remote_query(relid, user, query);
}

/*
 * fetch_size.c
 *		Chooses how many rows the postgres_fdw scans of a request fetch at a time.
 *
 * It holds a whole fetch in memory, 100 rows by default, and no earlier row says how
 * wide the next will be.  So we fetch more at a time only where each row has a bound: by
 * its real types, or because the remote server is told to send a wide row as NULLs.  If
 * it had to, a second pass brings just the wide rows, no more of them at a time than
 * stock would.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "pgfdw/compose.h"
#include "pgfdw/pgfdw.h"
#include "source/relabel.h"
#include "source/wrapper.h"

/* What a row's columns without a greatest size are taken to hold, until one is seen. */
#define GUESSED_BYTES 256

/* A scan whose fetch size is ours to set. */
typedef struct Scanned
{
	ForeignScan *scan;
	const LjRemoteTable *table; /* NULL if nothing is known of it */
	int ncolumns;
	Size bounded_bytes; /* in the columns whose type has a greatest size */
	List *unbounded;	/* the positions of the others, from 1 */
	List *padded;		/* those of them that may be a char(n) there */
	bool dear;			/* would the server take long to measure one of those? */
	bool takes_nulls;	/* would a row of NULLs come out of it as that? */
} Scanned;

typedef struct Search
{
	List *rtable;
	LjFetching *fetching;
	List *found;
	bool bare; /* do the plan's rows all come straight from the scans that were found? */
} Search;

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
	foreach_ptr(TargetEntry, entry, plan->targetlist)
		if (lj_plain_column_of(entry->expr) == NULL)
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
	scanned->bounded_bytes += Max(bound, 0);
	if (bound > 0 && (attnum < 0 || (scanned->table != NULL &&
									 scanned->table->columns[attnum - 1].bounded)))
		return;
	scanned->unbounded = lappend_int(scanned->unbounded, scanned->ncolumns);
	if (type == BPCHAROID || (attnum > 0 && scanned->table != NULL &&
							  !scanned->table->columns[attnum - 1].same_type))
		scanned->padded = lappend_int(scanned->padded, scanned->ncolumns);
	scanned->dear |=
		bound < 0 && type != NUMERICOID && TypeCategory(type) != TYPCATEGORY_STRING;
}

/* NULL for other wrappers, for remote joins, and where the user has chosen a size. */
static Scanned *
describe_scan(ForeignScan *scan, const Search *search)
{
	List **tables = &search->fetching->tables;
	int position = list_length(search->found);
	RangeTblEntry *rte;
	Scanned *scanned;

	if (scan->scan.scanrelid == 0)
		return NULL;
	rte = rt_fetch(scan->scan.scanrelid, search->rtable);
	if (!lj_wrapper_of(rte->relid)->open_plans ||
		lj_table_option(rte->relid, "fetch_size"))
		return NULL;
	if (position == list_length(*tables))
		*tables = lappend(
			*tables, lj_last_known_remote_table(rte->relid, lj_scan_user(scan, rte)));

	scanned = palloc(sizeof(Scanned));
	*scanned = (Scanned){scan, list_nth(*tables, position),
						 .takes_nulls = returns_columns(&scan->scan.plan)};
	foreach_int(attnum, lj_retrieved_columns(scan))
		add_column(scanned, rte->relid, (AttrNumber) attnum);
	return scanned;
}

/* A row mark in the request would do, but has the wrapper fetch every column. */
static void
lock_rows(ForeignScan *scan, LjLocking locking)
{
	if (locking.strength != LCS_NONE && (locking.always || scan->scan.plan.qual == NIL))
		lj_set_remote_sql(scan, lj_sql_locking(lj_remote_sql_of(scan), locking.strength));
}

static void
find_scans(Plan *plan, Search *search)
{
	Scanned *scanned;
	ListCell *cell;

	check_stack_depth();
	if (IsA(plan, ForeignScan))
		lock_rows((ForeignScan *) plan, search->fetching->locking);
	if (IsA(plan, ForeignScan) &&
		(scanned = describe_scan((ForeignScan *) plan, search)) != NULL)
	{
		search->found = lappend(search->found, scanned);
		search->bare &= scanned->takes_nulls && scanned->ncolumns > 0 &&
						scanned->table != NULL &&
						scanned->table->why_unrepeatable == NULL;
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
	int filters = list_length(scanned->scan->fdw_recheck_quals);

	rows = Min(rows, lj_rows_per_command(scanned->table, filters > fetching->by_key));
	return (int) Max(Min(rows, fetching->most_rows), 1);
}

static int
choose_fetch_size(const Scanned *scanned, const LjFetching *fetching, int nscans)
{
	int usual = Min(fitting_rows(scanned, fetching, nscans, 0), LJ_STOCK_FETCH_SIZE);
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

	foreach_ptr(const Scanned, scanned, search->bare ? search->found : NIL)
	{
		if (scanned->dear && !fetching->by_key)
			return false;
		pays |= scanned->unbounded != NIL &&
				choose_fetch_size(scanned, fetching, list_length(search->found)) >=
					2 * LJ_STOCK_FETCH_SIZE;
	}
	return pays;
}

/* Returns a copy of a plan, with its fetches as large as is safe, and its locks. */
PlannedStmt *
lj_size_fetches(PlannedStmt *plan, LjFetching *fetching)
{
	Search search = {plan->rtable, fetching, NIL, true};

	plan = memcpy(palloc(sizeof(*plan)), plan, sizeof(*plan));
	plan->planTree = copyObject(plan->planTree);
	find_scans(plan->planTree, &search);
	if (fetching->pass == LJ_PASS_NARROW && !split_pays(&search, fetching))
		fetching->pass = LJ_PASS_ALL;

	fetching->buffered_rows = 0;
	foreach_ptr(Scanned, scanned, search.found)
	{
		int size = choose_fetch_size(scanned, fetching, list_length(search.found));

		if (fetching->pass != LJ_PASS_ALL)
			lj_set_remote_sql(
				scanned->scan,
				lj_sql_by_width(lj_remote_sql_of(scanned->scan),
								(LjWidths){scanned->ncolumns, scanned->unbounded,
										   scanned->padded, fetching->narrow_bytes},
								fetching->pass == LJ_PASS_NARROW));
		lj_set_fetch_size(scanned->scan, size);
		fetching->buffered_rows += size;
	}
	return plan;
}

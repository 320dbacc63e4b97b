/*
 * check.c
 *		Notices those commands of other sessions that a remote snapshot does not hide.
 *
 * A REVOKE or a new child table takes effect at once, and so does any DDL while we have
 * no lock on the table.  So a site's rows are used, or fetched ahead, only within a
 * moment of a check that has locked its tables.  A moment ends with the client's
 * statement.  The checks also keep the server from taking the transaction for idle.
 *
 * A further partition leaves no trace that could be seen without locking all of them.  So
 * the rows of a table with parts last only for a moment.
 */
#include "postgres.h"

#include "access/xact.h"

#include "correlated/loops/site.h"
#include "lookup/totals.h"

#define MOMENT_SECONDS 0.2

/* With a distant server, rows that expire need so many round trips more to be of use. */
#define REQUESTS_PER_MOMENT 50

LjMoment
lj_this_moment(void)
{
	LjMoment moment = {.statement = GetCurrentStatementStartTimestamp()};

	INSTR_TIME_SET_CURRENT(moment.time);
	return moment;
}

static bool
has_passed(LjMoment moment, double more_seconds)
{
	return moment.statement != GetCurrentStatementStartTimestamp() ||
		   lj_seconds_since(moment.time) >= MOMENT_SECONDS + more_seconds;
}

bool
lj_rows_have_expired(const LjSite *site)
{
	return site->has_parts &&
		   has_passed(site->kept.since, REQUESTS_PER_MOMENT * site->credit.alone_seconds);
}

bool
lj_check_is_due(const LjSite *site)
{
	return site->check_level == 0 || has_passed(site->checked, 0);
}

/*
 * For a site that is connected.  If this returns false, its scans are on their own for
 * the rest of the transaction, and meet any error themselves.
 *
 * A check that only the clock calls for takes a negligible part of the time, and is not
 * charged: the size of a batch is not to depend on the speed of the code.  The remote log
 * tells it by its savepoint.
 */
bool
lj_check_site(LjSite *site)
{
	bool is_periodic = site->check_level != 0 &&
					   site->checked.statement == GetCurrentStatementStartTimestamp();

	site->is_outdated |= !lj_batch_server_accepts(
		&site->query, is_periodic ? "lookupjoin_recheck" : "lookupjoin_check",
		lj_sql_for_check(site->keyed.sql, site->relids));
	if (!is_periodic)
		lj_credit_note_waste(&site->credit, 2, 0);
	site->checked = lj_this_moment();

	/* The first request for the present rows has a lock too, and may have it for longer.
	 */
	if (site->check_level == 0)
		site->check_level =
			site->kept.level > 0 ? site->kept.level : GetCurrentTransactionNestLevel();
	return !site->is_outdated;
}

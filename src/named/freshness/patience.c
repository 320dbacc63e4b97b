/*
 * patience.c
 *		Bounds the wait for a reload, and warns when the old rows are kept.
 */
#include "postgres.h"

#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "named/freshness/patience.h"

/* Leaves the statement at least half of the time that it has. */
int
lj_patience_ms(int64 wanted)
{
	if (get_timeout_active(STATEMENT_TIMEOUT))
		wanted =
			Min(wanted,
				(get_timeout_finish_time(STATEMENT_TIMEOUT) - GetCurrentTimestamp()) / 2);
	return (int) Max(Min(wanted / 1000, PG_INT32_MAX), 1);
}

ErrorData
lj_no_answer(void)
{
	return (ErrorData){.sqlerrcode = ERRCODE_QUERY_CANCELED,
					   .message = "Its source has not answered in time."};
}

void
lj_report_kept(const LjNamed *lookup, const ErrorData *error)
{
	ereport(WARNING, errcode(error->sqlerrcode),
			errmsg("could not reload lookup \"%s\", which keeps its old rows",
				   lookup->shape.definition.name),
			errdetail_internal("%s", error->message));
}

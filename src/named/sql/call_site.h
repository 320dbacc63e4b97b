/*
 * call_site.h
 *		What a call site of a lookup function keeps from one call to the next.
 */
#ifndef LJ_SQL_CALL_SITE_H
#define LJ_SQL_CALL_SITE_H

#include "access/xact.h"
#include "miscadmin.h"

#include "named/sql/arguments.h"
#include "named/write/versions.h"

/* What a function takes and does, and so which privileges it needs. */
#define LJ_TAKES_KEY 0x01
#define LJ_RETURNS_ROWS 0x02
#define LJ_INSERTS 0x04
#define LJ_DELETES 0x08
#define LJ_UPDATES 0x10
#define LJ_NEEDS_NO_POINT 0x20

typedef struct LjCallSite
{
	uint64 epoch; /* in which the lookup was opened and the user's rights were checked */
	Oid user;
	TimestampTz statement;
	MemoryContext context;
	LjNamed *lookup;
	uint64 serial; /* of that lookup, which may have been freed since */
	LjArguments *arguments;
	struct LjAccess *prefetching; /* if its statement knows the coming keys */
	Datum *values;				  /* room for a row of the foreign table */
	bool *nulls;
	bool constrained; /* has the foreign table NOT NULL or CHECK constraints? */

	/* For get_or_default(); made when first needed. */
	MemoryContext defaults_context;
	uint64 defaults_epoch;
	struct ExprState **defaults; /* by attribute */
	struct ExprContext *econtext;

	/* For put_version(); likewise. */
	MemoryContext versions_context;
	uint64 versions_epoch;
	LjVersioner versioner;
} LjCallSite;

extern LjCallSite *lj_call_prepare(FunctionCallInfo fcinfo, int flags);
extern LjVersioner *lj_call_versioner(LjCallSite *call);
extern void lj_call_fill_defaults(LjCallSite *call);

/*
 * Nothing that decides a privilege or a definition can change within an epoch.  But a
 * call site in PL/pgSQL lasts a transaction, and a hook is to hear of each statement.
 */
static inline LjCallSite *
lj_call_get(FunctionCallInfo fcinfo, int flags)
{
	LjCallSite *call = fcinfo->flinfo->fn_extra;

	if (likely(call != NULL && call->epoch == lj_epoch && call->user == GetUserId() &&
			   call->statement == GetCurrentStatementStartTimestamp()))
		return call;
	return lj_call_prepare(fcinfo, flags);
}

#endif

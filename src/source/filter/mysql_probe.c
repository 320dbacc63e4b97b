/*
 * mysql_probe.c
 *		Finds out which characters a MySQL column holds, by comparing it with some.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "source/ask.h"
#include "source/attempt.h"
#include "source/filter/mysql_text.h"

/* In UTF-8: text that no smaller character set of MySQL's has. */
static const char *const samples[] = {
	[LJ_LATIN1] = "€ƒŒŽŸðþ", [LJ_UTF8MB3] = "ŁЖאก中한", [LJ_UTF8MB4] = "😀"};

static bool
want_no_row(void *arg, Datum *values, bool *nulls)
{
	return false;
}

/* The LIMIT spares the server a scan.  Here, it would keep the query from being run. */
static ErrorData *
try_next_sample(const LjSource *source, const LjLeaf *leaf, const LjMysqlText *subject)
{
	const char *description = "lookupjoin: the character set of a key";
	Const *sample =
		makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
				  CStringGetTextDatum(samples[subject->holds + 1]), false, false);
	Query *query = copyObject(leaf->query);
	PlannedStmt *plan;

	query->targetList = query->sortClause = NIL;
	query->jointree->quals = (Node *) make_opclause(
		TextEqualOperator, BOOLOID, false, copyObject(subject->column), (Expr *) sample,
		InvalidOid, subject->collation);
	query->limitCount = (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
										   Int64GetDatum(0), false, FLOAT8PASSBYVAL);
	query->limitOption = LIMIT_OPTION_COUNT;
	plan = lj_prepare_query(source, leaf, query, description, NULL);
	if (IsA(plan->planTree, Limit))
		plan->planTree = outerPlan(plan->planTree);
	return lj_plan_run_try(plan, description, GetActiveSnapshot(), want_no_row, NULL);
}

/* Learns as much as it takes to send a key, where that can be done. */
void
lj_mysql_probe(const LjSource *source, const LjLeaf *leaf, LjMysqlText *subject,
			   Datum key)
{
	LjRepertoire needed = GetDatabaseEncoding() == PG_UTF8
							  ? lj_repertoire_of(TextDatumGetCString(key))
							  : LJ_ASCII;

	if (subject->trimmed && subject->speaks_utf8)
		needed = Max(needed, LJ_UTF8MB3);
	while (subject->holds < needed &&
		   subject->refused != GetCurrentStatementStartTimestamp() && lj_may_attempt())
	{
		ErrorData *error = try_next_sample(source, leaf, subject);

		/* In any language, a clash of collations names the literal's derivation. */
		if (error == NULL)
			subject->holds++;
		else if (strstr(error->message, "COERCIBLE") ||
				 strstr(error->message, "Invalid utf8"))
			subject->refused = GetCurrentStatementStartTimestamp();
		else
			ReThrowError(error);
	}
}

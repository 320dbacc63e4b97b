/*
 * clauses.h
 *		Recognizes the conditions that a probe of a named lookup can answer.
 */
#ifndef LJ_FDW_CLAUSES_H
#define LJ_FDW_CLAUSES_H

#include "nodes/pathnodes.h"

#include "named/catalog/definition.h"

/* A named lookup in a query. */
typedef struct LjClauseScope
{
	PlannerInfo *root;
	Index relid;
	const LjDefinition *definition;
} LjClauseScope;

/*
 * The arguments are a value for each key column, and then perhaps a point.  For an OR
 * they are those of each arm in turn, without a point.
 */
typedef struct LjProbeClauses
{
	List *arguments;
	List *arrays; /* the positions of those that are arrays of values */
	int narms;
	List *answered; /* the RestrictInfos that need no further check */
} LjProbeClauses;

extern bool lj_match_clauses(const LjClauseScope *scope, List *clauses,
							 bool allow_several, LjProbeClauses *match);
extern Expr *lj_find_point(const LjClauseScope *scope, List *clauses);
extern bool lj_clause_may_help(const LjClauseScope *scope, RestrictInfo *clause);
extern bool lj_is_column(const LjClauseScope *scope, Expr *expression, int column);

#endif

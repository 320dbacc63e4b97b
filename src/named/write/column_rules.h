/*
 * column_rules.h
 *		What each column means to a write.
 */
#ifndef LJ_WRITE_COLUMN_RULES_H
#define LJ_WRITE_COLUMN_RULES_H

#include "fmgr.h"

#include "named/rows/named.h"
#include "named/rows/values.h"

typedef struct LjColumnRule
{
	FmgrInfo equal;			  /* unset if its type has no equality */
	struct ExprState *assign; /* gives a value as the source would store it; or NULL */
	NullableDatum fallback;	  /* what the source stores for a NULL, if that is constant */
} LjColumnRule;

/* The sets are of stored columns. */
typedef struct LjColumnRules
{
	LjNamed *lookup;
	LjColumnRule *columns;
	Bitmapset *tracked;	  /* a change starts a version */
	Bitmapset *generated; /* by the table */
	Bitmapset *surrogate; /* names its row, and never changes */
	Bitmapset *required;  /* the source refuses a NULL */
	Bitmapset *varying;	  /* a NULL takes a default that is not constant */
	Bitmapset *drawn;	  /* and that is new each time, as a surrogate key is */
	bool converts;		  /* must "assign" run as the reader? */
} LjColumnRules;

extern void lj_rules_init(LjColumnRules *rules, LjNamed *lookup);
extern const LjColumnRules *lj_source_rules(LjNamed *lookup);
extern void lj_rules_fit_given(const LjColumnRules *rules, LjValues row, int ncolumns);
extern void lj_rules_fit_row(const LjColumnRules *rules, LjValues row);
extern bool lj_rules_find_change(const LjColumnRules *rules, const Bitmapset *columns,
								 LjValues row, LjValues version);

#endif

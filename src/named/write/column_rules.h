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
	Node *default_value;	  /* in the type of whoever declares it; or NULL */
	NullableDatum fallback;	  /* what the source stores for a NULL, if that is constant */
} LjColumnRule;

/* The sets are of stored columns. */
typedef struct LjColumnRules
{
	LjNamed *lookup;
	LjColumnRule *columns;
	Bitmapset *compared;	/* a change replaces a row */
	Bitmapset *tracked;		/* a change starts a version */
	Bitmapset *overwritten; /* a change goes into all versions */
	Bitmapset *audit;		/* is written along with a change */
	Bitmapset *omitted;		/* the incoming rows lack it, so it is in none of the above */
	Bitmapset *carried;		/* and a new version takes it from the old one */
	Bitmapset *generated;	/* by the table */
	Bitmapset *surrogate;	/* names its row, and never changes */
	Bitmapset *required;	/* the source refuses a NULL */
	Bitmapset *varying;		/* a NULL takes a default that is not constant */
	Bitmapset *drawn;		/* and that is new each time, as a surrogate key is */
	List *unlisted;			/* the table's other attributes that a new version keeps */
	bool converts;			/* must "assign" run as the reader? */
} LjColumnRules;

static inline void
lj_set_value(LjValues row, int column, NullableDatum value)
{
	row.values[column] = value.value;
	row.nulls[column] = value.isnull;
}

static inline NullableDatum
lj_value_of(LjValues row, int column)
{
	return (NullableDatum){row.values[column], row.nulls[column]};
}

static inline void
lj_copy_columns(LjValues to, LjValues from, const Bitmapset *columns)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		lj_set_value(to, i, lj_value_of(from, i));
}

static inline void
lj_set_flag(LjValues row, int column, bool value)
{
	if (column >= 0)
		lj_set_value(row, column, (NullableDatum){BoolGetDatum(value)});
}

static inline bool
lj_has_flag(LjValues row, int column)
{
	return column >= 0 && !row.nulls[column] && DatumGetBool(row.values[column]);
}

extern Bitmapset *lj_null_columns(LjValues row, int from, int to);
extern void lj_rules_init(LjColumnRules *rules, LjNamed *lookup);
extern void lj_rules_omit(LjColumnRules *rules, Bitmapset *omitted);
extern const LjColumnRules *lj_source_rules(LjNamed *lookup);
extern void lj_rules_fit_given(const LjColumnRules *rules, LjValues row, int ncolumns);
extern void lj_rules_fit_row(const LjColumnRules *rules, LjValues row);
extern bool lj_rules_differ(const LjColumnRules *rules, int column, LjValues a,
							LjValues b);
extern bool lj_rules_replace(const LjColumnRules *rules, const Bitmapset *kept,
							 LjValues row, LjValues present);
extern bool lj_rules_find_change(const LjColumnRules *rules, const Bitmapset *columns,
								 LjValues row, LjValues version);

/* assignment.c */
extern Node *lj_assign_to_column(const LjDefinition *definition, int column, Node *value);
extern NullableDatum lj_assign_value(const LjDefinition *definition, int column, Oid type,
									 NullableDatum value);
extern Datum lj_assign_point(const LjColumnRules *rules, Oid type, Datum point);

#endif

/*
 * version_rules.h
 *		What an incoming row does to the versions of its key.
 */
#ifndef LJ_WRITE_VERSION_RULES_H
#define LJ_WRITE_VERSION_RULES_H

#include "named/write/column_rules.h"

/* In the order of the columns that load() returns. */
typedef enum LjOutcome
{
	LJ_INSERTED,	/* its key was new */
	LJ_VERSIONED,	/* it starts another version */
	LJ_OVERWRITTEN, /* it has changed values in place */
	LJ_UNCHANGED,
	LJ_CLOSED,
	LJ_REJECTED,
	LJ_OUTCOME_COUNT
} LjOutcome;

/* A key's versions around a point.  One that there is not has no values. */
typedef struct LjNeighbours
{
	LjValues holding; /* the point */
	LjValues next;	  /* the first that starts after it */
	LjValues last;	  /* of all */
	LjValues nearest; /* by the point, or else the next */

	/*
	 * The empty one that starts last, other than a tombstone.  It is left out if there is
	 * a next, or if there is a last and it does not start after the point.
	 */
	LjValues emptied;

	/* These empty ones are left out if a version holds the point. */
	LjValues at_point;
	LjValues tombstone; /* the first after the point, if that comes before the next */

	bool has_overlap; /* does another version hold the point too? */
} LjNeighbours;

/*
 * Where the rules find versions, and write them: in the lookup itself (versions.c), or in
 * a copy of one member (load/member.c).  A version is known by its key and start.
 */
typedef struct LjKeeper LjKeeper;

struct LjKeeper
{
	const LjColumnRules *rules;

	/* Around a row's start. */
	LjNeighbours (*find)(LjKeeper *keeper, LjValues row);

	/* All of a row's key, each an LjValues. */
	List *(*list)(LjKeeper *keeper, LjValues row);

	/* If set, is called before a write that rests on what was found. */
	void (*verify)(LjKeeper *keeper, LjValues row, const LjNeighbours *found);

	/*
	 * These leave in *row what is stored.  A change may rest on the end that was found.
	 * An insert returns false if an empty version has that start.
	 */
	void (*change)(LjKeeper *keeper, LjValues *row, const Bitmapset *columns,
				   const NullableDatum *old_end);
	bool (*insert)(LjKeeper *keeper, LjValues *row, const Bitmapset *defaulted,
				   const void *legacy);

	/* For "insert": what a version has in the columns that only the table has. */
	const void *(*bequeath)(LjKeeper *keeper, LjValues version);

	/* In a complete load, the point at which its rows were seen; otherwise NULL. */
	const NullableDatum *as_of;
};

static inline bool
lj_keeps_versions(const LjDefinition *definition)
{
	return definition->nkeys > 0 && definition->end >= 0;
}

extern void lj_check_versioned(const LjNamed *lookup, const char *function);
extern bool lj_is_valid_start(LjShape *shape, LjValues row);
extern void lj_check_start(LjShape *shape, LjValues row);
extern bool lj_is_open(LjShape *shape, LjValues version);
extern bool lj_has_ended(LjShape *shape, LjValues version, Datum point);
extern bool lj_is_seen_after(LjShape *shape, LjValues version, NullableDatum point);
extern bool lj_is_never_seen(LjShape *shape, NullableDatum confirmed_at);
extern bool lj_was_inferred(LjShape *shape, LjValues version);
extern NullableDatum lj_end_before(const LjDefinition *definition, Datum start);
extern bool lj_repeats_open_version(const LjColumnRules *rules, LjValues row,
									LjValues version);

/* These allocate in the current memory context. */
extern LjOutcome lj_apply_version(LjKeeper *keeper, LjValues *row, bool may_overwrite);
extern bool lj_apply_end(LjKeeper *keeper, LjValues row);
extern void lj_apply_inferred(LjKeeper *keeper, LjValues row);

#endif

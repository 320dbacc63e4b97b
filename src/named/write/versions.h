/*
 * versions.h
 *		Keeps the versions of a slowly changing dimension.
 */
#ifndef LJ_WRITE_VERSIONS_H
#define LJ_WRITE_VERSIONS_H

#include "named/write/column_rules.h"

/* One caller's series of writes, within an epoch. */
typedef struct LjVersioner
{
	LjColumnRules rules;
	double spent;		 /* on requests, in rows of a load */
	double load_rows;	 /* what a load would cost; infinite if there is to be none */
	uint64 trusted_load; /* which of the lookup's loads came after the lock, or 0 */
} LjVersioner;

/* A key's versions around a point.  One that there is not has no values. */
typedef struct LjNeighbours
{
	LjValues holding; /* the point */
	LjValues next;	  /* the first that starts after it */
	LjValues last;	  /* of all */
} LjNeighbours;

/* versions.c */
extern void lj_versioner_init(LjVersioner *versioner, LjNamed *lookup);
extern void lj_check_versioned(const LjNamed *lookup);
extern LjValues lj_get_or_put_version(LjVersioner *versioner, LjValues row);
extern LjValues lj_put_version(LjVersioner *versioner, LjValues row);

/* version_search.c */
extern void lj_lock_versions(LjVersioner *versioner);
extern LjNeighbours lj_find_neighbours(LjVersioner *versioner, LjValues row);
extern void lj_check_neighbours(LjVersioner *versioner, LjValues row,
								const LjNeighbours *seen);
extern List *lj_list_versions(LjVersioner *versioner, LjValues row);
extern void lj_report_unseen_write(const LjNamed *lookup, LjValues row);

#endif

/*
 * versions.h
 *		Keeps the versions of a slowly changing dimension, one row at a time.
 */
#ifndef LJ_WRITE_VERSIONS_H
#define LJ_WRITE_VERSIONS_H

#include "named/write/version_rules.h"

/* One caller's series of writes, within an epoch. */
typedef struct LjVersioner
{
	LjKeeper keeper;
	LjColumnRules rules;
	double spent;		 /* on requests, in rows of a load */
	double load_rows;	 /* what a load would cost; infinite if there is to be none */
	uint64 trusted_load; /* which of the lookup's loads came after the lock, or 0 */
} LjVersioner;

/* versions.c */
extern void lj_versioner_init(LjVersioner *versioner, LjNamed *lookup);
extern LjValues lj_get_or_put_version(LjVersioner *versioner, LjValues row);
extern LjValues lj_put_version(LjVersioner *versioner, LjValues row);
extern bool lj_has_version(LjNamed *lookup, LjValues row);

/* inferrers.c */
extern void lj_note_inferrer(LjNamed *lookup);
extern void lj_lock_to_infer(LjNamed *lookup);

/* version_search.c */
extern void lj_call_as_loader(const LjNamed *lookup, void (*write)(void *arg), void *arg);
extern void lj_check_not_loading(const LjNamed *lookup);
extern void lj_lock_versions(LjVersioner *versioner);
extern LjNeighbours lj_find_neighbours(LjKeeper *keeper, LjValues row);
extern void lj_check_neighbours(LjKeeper *keeper, LjValues row, const LjNeighbours *seen);
extern List *lj_list_versions(LjKeeper *keeper, LjValues row);
extern List *lj_read_versions(LjNamed *lookup, LjValues row, Snapshot snapshot);
extern List *lj_sort_versions(LjShape *shape, List *versions);
extern bool lj_are_same_versions(const LjShape *shape, const List *a, const List *b);
extern bool lj_are_same_rows(const LjShape *shape, LjValues a, LjValues b);
extern void lj_report_unseen_write(const LjNamed *lookup, LjValues row);

#endif

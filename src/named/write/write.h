/*
 * write.h
 *		Writes a named lookup: its source if it has one, and what it holds.
 */
#ifndef LJ_WRITE_WRITE_H
#define LJ_WRITE_WRITE_H

#include "storage/lock.h"

#include "named/write/upsert.h"

typedef enum LjWritten
{
	LJ_WROTE_NEW,	  /* the key had no row */
	LJ_WROTE_ANOTHER, /* it replaced the key's row, or joined it */
	LJ_WROTE_NOTHING  /* the key keeps its row */
} LjWritten;

extern void lj_check_writable(const LjNamed *lookup);
extern void lj_check_key(const LjNamed *lookup, LjValues row);
extern void lj_report_skipped_write(const LjNamed *lookup);
extern void lj_report_changed_identity(const LjNamed *lookup);
extern void lj_report_changed_value(const LjNamed *lookup, int column);
extern Oid lj_writers_table(const LjNamed *lookup);
extern LOCKTAG lj_writers_lock(Oid table);
extern void lj_lock_writers(LjNamed *lookup, const char *command);
extern bool lj_has_constraints(const LjNamed *lookup);
extern void lj_check_constraints(const LjNamed *lookup, LjValues row);
extern void lj_check_not_scanned(const LjNamed *lookup, const char *action);

/*
 * These leave in *row what the key now has, or had before a delete.  They allocate in the
 * current context, and check no privilege but UPDATE, and that only to replace a row.
 */
extern LjWritten lj_write_put(LjNamed *lookup, LjValues *row, const Bitmapset *omitted,
							  bool only_if_new);
extern bool lj_write_insert(LjNamed *lookup, LjValues *row, const Bitmapset *omitted,
							const LjLegacy *legacy);
extern bool lj_write_change(LjNamed *lookup, LjValues *row, const Bitmapset *columns,
							const NullableDatum *old_end);
extern bool lj_write_update(LjNamed *lookup, uint64 row_id, LjValues old, LjValues *row,
							const Bitmapset *columns);
extern bool lj_write_delete(LjNamed *lookup, uint64 row_id, LjValues *row);
extern int64 lj_write_remove(LjNamed *lookup, const LjProbe *probe);
extern uint64 lj_write_rows(LjNamed *lookup, CmdType command, const LjRowSet *set);
extern uint64 lj_write_delete_others(LjNamed *lookup, LjProducer produce, void *arg,
									 Size memory);
extern void lj_write_truncate(LjNamed *lookup);

#endif

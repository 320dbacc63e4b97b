/*
 * upsert.h
 *		The statements that write a named lookup's source table.
 */
#ifndef LJ_WRITE_UPSERT_H
#define LJ_WRITE_UPSERT_H

#include "executor/spi.h"

#include "named/rows/named.h"
#include "named/rows/values.h"

/* What a new version takes from an old one, in attributes that only the table has. */
typedef struct LjLegacy
{
	const List *attributes;
	TupleDesc desc;
	LjValues values;		/* for one version; or */
	Tuplestorestate *heirs; /* many new ones: their stored columns, and then these */
} LjLegacy;

/* Rows that one statement writes. */
typedef struct LjRowSet
{
	List *rows;					   /* each an LjValues */
	Bitmapset *columns;			   /* that are written, or that a SELECT compares */
	const Bitmapset *kept_if_null; /* by an update */
	bool checks_end;			   /* does each row go on with an old key and range? */
	LjLegacy *legacy;			   /* for an insert; or NULL */
} LjRowSet;

/*
 * Each runs as the lookup's reader, and returns whether it found or made a row.  If so,
 * it puts that row in *result, which may be one of its arguments.
 */
extern bool lj_upsert_select(LjNamed *lookup, LjValues identity, LjValues *result);
extern bool lj_upsert_insert(LjNamed *lookup, LjValues row, const Bitmapset *omitted,
							 const LjLegacy *legacy, LjValues *result);
extern bool lj_upsert_update(LjNamed *lookup, LjValues identity, LjValues row,
							 const Bitmapset *columns, const NullableDatum *old_end,
							 LjValues *result);
extern bool lj_upsert_replace(LjNamed *lookup, LjValues row, const Bitmapset *omitted,
							  LjValues *result);
extern bool lj_upsert_delete(LjNamed *lookup, LjValues identity, LjValues *result);

extern LjLegacy *lj_upsert_read_legacy(LjNamed *lookup, const List *attributes,
									   LjValues version);
extern LjLegacy *lj_upsert_read_legacies(LjNamed *lookup, const List *attributes,
										 const List *heirs, Size memory);
extern uint64 lj_upsert_rows(LjNamed *lookup, CmdType command, const LjRowSet *set);
extern uint64 lj_upsert_delete_others(LjNamed *lookup, LjProducer produce, void *arg,
									  Size memory);
extern void lj_upsert_default_identity(LjNamed *lookup, LjValues row,
									   const Bitmapset *omitted);
extern Size lj_upsert_statement_bytes(const LjNamed *lookup);

/* deferred_triggers.c */
extern void lj_deferred_adjust(QueryDesc *query);
extern bool lj_deferred_lift(QueryDesc *query);
extern void lj_deferred_restrict(void);
extern int lj_deferred_execute(uint64 author, SPIPlanPtr plan, Datum *values,
							   const char *nulls);

#endif

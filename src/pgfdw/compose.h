/*
 * compose.h
 *		The composer: all the SQL that we make of a query that postgres_fdw has written.
 *
 * Most functions take a SELECT and return one, so they can be applied one after another.
 * No value of a user's goes into the text: keys travel as parameters.
 */
#ifndef LJ_PGFDW_COMPOSE_H
#define LJ_PGFDW_COMPOSE_H

#include "access/tupdesc.h"
#include "nodes/plannodes.h"

/* How a server is to tell the narrow rows of a query from the wide ones. */
typedef struct LjWidths
{
	int ncolumns;
	List *measured;	   /* the positions of those that could be long, from 1 */
	List *padded;	   /* those of them that may be a char(n) there */
	Size narrow_bytes; /* a row is narrow if they are shorter together, as text */
} LjWidths;

extern const char *lj_sql_next_token(const char *sql);
extern char *lj_sql_renumbered(const char *sql, int earlier);
extern char *lj_sql_locking(const char *sql, LockClauseStrength strength);
extern char *lj_sql_limited(const char *sql, int64 rows);
extern char *lj_sql_exceeding(const char *sql, double rows);
extern char *lj_sql_by_width(const char *original, LjWidths widths, bool narrow);
extern char *lj_sql_for_each_key(const char *original, TupleDesc params, LjWidths widths,
								 int64 rows_per_key, uint64 most_rows);
extern char *lj_sql_with_lists(const char *original, List *params, List **listed);
extern bool lj_has_list_mark(const List *params);
extern bool lj_sql_needs_values(const char *sql);

#endif

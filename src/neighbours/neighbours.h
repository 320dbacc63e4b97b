/*
 * neighbours.h
 *		What named lookups need beside extensions that spread a table over servers.
 */
#ifndef LJ_NEIGHBOURS_H
#define LJ_NEIGHBOURS_H

/* spool.c */
extern void lj_spool_init(void);

/* citus_query.c */
extern void lj_citus_init(void);

#endif

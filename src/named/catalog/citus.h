/*
 * citus.h
 *		What Citus has made of a relation.
 */
#ifndef LJ_CATALOG_CITUS_H
#define LJ_CATALOG_CITUS_H

typedef enum LjCitusKind
{
	LJ_CITUS_UNKNOWN, /* to the workers */
	LJ_CITUS_WHOLE,	  /* they know it, and it has one shard */
	LJ_CITUS_DISTRIBUTED
} LjCitusKind;

extern void lj_citus_init(void);
extern bool lj_has_citus(void);
extern LjCitusKind lj_citus_kind(Oid relid);
extern Oid lj_citus_table_of(Oid shard);

#endif

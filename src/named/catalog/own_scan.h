/*
 * own_scan.h
 *		Finds out whether another extension scans a table in its own way.
 */
#ifndef LJ_CATALOG_OWN_SCAN_H
#define LJ_CATALOG_OWN_SCAN_H

extern void lj_own_scan_init(void);
extern bool lj_has_own_scan(Oid relid);

#endif

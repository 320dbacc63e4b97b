/*
 * source_checks.h
 *		What some options need of a lookup's source.
 */
#ifndef LJ_ROWS_SOURCE_CHECKS_H
#define LJ_ROWS_SOURCE_CHECKS_H

#include "named/freshness/fingerprint.h"

extern void lj_check_source_of_versions(const LjDefinition *definition, Oid relid);
extern void lj_check_writable_source(const LjDefinition *definition, Oid relid);
extern void lj_suggest_key_index(const LjDefinition *definition, Oid relid);
extern void lj_suggest_cleaned_index(const LjDefinition *definition, Oid relid);
extern void lj_check_shared_source(const LjDefinition *definition,
								   const LjFingerprint *fingerprint);
extern Oid lj_find_unfollowable(Oid relid);
extern void lj_check_followed_source(const LjDefinition *definition, Oid relid);
extern bool lj_source_is_opaque(Oid relid, Query *query);

#endif

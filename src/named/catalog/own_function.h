/*
 * own_function.h
 *		Finds the extension's SQL functions that a source's query may call.
 */
#ifndef LJ_CATALOG_OWN_FUNCTION_H
#define LJ_CATALOG_OWN_FUNCTION_H

extern Oid lj_find_own_function(const char *name, Oid argument_type);
extern Oid lj_require_own_function(const char *name, Oid argument_type,
								   const char *lookup, const char *purpose);

#endif

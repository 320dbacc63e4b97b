/*
 * cleaned_key.h
 *		Tests a key that a named lookup cleans, here or on a PostgreSQL server.
 */
#ifndef LJ_FILTER_CLEANED_KEY_H
#define LJ_FILTER_CLEANED_KEY_H

#include "source/source.h"

typedef struct LjCleanedKey
{
	Expr *value;   /* a column, as text */
	Expr *cleaned; /* in the key's base type */
	bool trims;
	Oid case_function; /* upper(), lower() or InvalidOid */
} LjCleanedKey;

extern bool lj_test_cleaned_key(LjKeyTest *test, Query *query, bool is_remote);
extern bool lj_needs_outline(const LjKeyTest *test, const LjRemoteColumn *column);
extern void lj_test_outline(LjKeyTest *test);
extern Datum lj_outline_of(const LjKeyTest *test, Datum key);

#endif

/*
 * key_expr.h
 *		Turns a key with COALESCE or || into a test that a wrapper sends.
 */
#ifndef LJ_FILTER_KEY_EXPR_H
#define LJ_FILTER_KEY_EXPR_H

#include "nodes/primnodes.h"

/* The column at one end of a concatenation, and the constant that follows or leads it. */
typedef struct LjKeyEnd
{
	Expr *column;
	char *separator;
	bool is_last;
} LjKeyEnd;

extern Const *lj_take_default(Expr **key);
extern bool lj_take_affixes(Expr **key, char **prefix, char **suffix);
extern bool lj_cut_affixes(const char *prefix, const char *suffix, Datum *value);
extern List *lj_ends_of(Expr *key);
extern bool lj_cut_ends(const LjKeyEnd *end, Datum value, List **texts);
extern Expr *lj_respell_key(Expr *key, bool may_be_bytes);

#endif

/*
 * words.h
 *		Picks out of a function's text whatever could be a name.
 */
#ifndef LJ_FRESHNESS_WORDS_H
#define LJ_FRESHNESS_WORDS_H

#include "nodes/pg_list.h"

typedef struct LjWord
{
	char *name;
	char *qualifier; /* the word before its dot, or NULL */
	bool is_called;	 /* does a parenthesis follow? */
	char *literal;	 /* its first argument, if that is one plain string */
} LjWord;

extern List *lj_split_words(const char *text);
extern bool lj_has_user_keyword(const char *text);

#endif

/*
 * blanks.h
 *		The characters that lookupjoin.trim_key() drops.
 */
#ifndef LJ_FILTER_BLANKS_H
#define LJ_FILTER_BLANKS_H

#include "mb/pg_wchar.h"

extern char *lj_encode_characters(const pg_wchar *codes, int count);
extern char *lj_list_blanks(void);
extern void lj_trim_blanks(const char **string, int *length);

#endif

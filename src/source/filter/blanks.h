/*
 * blanks.h
 *		The characters that lookupjoin.trim_key() drops.
 */
#ifndef LJ_FILTER_BLANKS_H
#define LJ_FILTER_BLANKS_H

extern void lj_trim_blanks(const char **string, int *length);

#endif

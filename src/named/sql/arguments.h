/*
 * arguments.h
 *		Turns a caller's values, of whatever type, into a probe.
 */
#ifndef LJ_SQL_ARGUMENTS_H
#define LJ_SQL_ARGUMENTS_H

#include "named/rows/match.h"

typedef struct LjArguments LjArguments;

extern LjArguments *lj_arguments_create(LjShape *shape, const Oid *types, int count);
extern bool lj_arguments_convert(LjArguments *arguments, const NullableDatum *values,
								 LjProbe *probe);
extern bool lj_arguments_for_join(LjArguments *arguments, const NullableDatum *values,
								  LjProbe *probe);
extern bool lj_arguments_are_plain(const LjArguments *arguments);
extern char *lj_arguments_describe(LjArguments *arguments, const NullableDatum *values);

#endif

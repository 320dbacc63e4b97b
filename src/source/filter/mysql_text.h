/*
 * mysql_text.h
 *		Asks a table of mysql_fdw for text keys.
 */
#ifndef LJ_FILTER_MYSQL_TEXT_H
#define LJ_FILTER_MYSQL_TEXT_H

#include "source/source.h"

typedef struct LjMysqlText LjMysqlText;

extern LjMysqlText *lj_mysql_text_of(Expr *key, Oid equality, Oid relid);
extern Size lj_mysql_surcharge(const LjMysqlText *subject, Datum key);
extern Expr *lj_mysql_match(const LjSource *source, const LjLeaf *leaf,
							LjMysqlText *subject, const Datum *keys, int count,
							int location);

#endif

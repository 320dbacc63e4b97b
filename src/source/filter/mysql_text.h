/*
 * mysql_text.h
 *		Asks a table of mysql_fdw for text keys.
 */
#ifndef LJ_FILTER_MYSQL_TEXT_H
#define LJ_FILTER_MYSQL_TEXT_H

#include "source/source.h"

/* Each has all the characters of those before it. */
typedef enum LjRepertoire
{
	LJ_ASCII,
	LJ_LATIN1, /* MySQL's, which is Windows-1252 */
	LJ_UTF8MB3,
	LJ_UTF8MB4
} LjRepertoire;

typedef struct LjMysqlText
{
	Oid relid;
	Expr *column; /* as text */
	Oid collation;
	Oid fold;			 /* lower() or upper(), if the key is that of the column */
	bool speaks_utf8;	 /* do both this database and the connection? */
	bool trimmed;		 /* do blanks at either end not count? */
	bool padded;		 /* do spaces at its end not count? */
	LjRepertoire holds;	 /* as far as is known */
	TimestampTz refused; /* the statement in which it was found to hold no more */
} LjMysqlText;

/* mysql_text.c */
extern LjRepertoire lj_repertoire_of(const char *string);
extern LjMysqlText *lj_mysql_text_of(Expr *key, Oid equality, Oid relid, bool trimmed);
extern Size lj_mysql_surcharge(const LjMysqlText *subject, Datum key);
extern Expr *lj_mysql_match(const LjMysqlText *subject, const Datum *keys, int count,
							int location);

/* mysql_types.c */
extern bool lj_mysql_compares_alike(LjSource *source, const LjBaseColumn *base,
									Snapshot snapshot);

/* mysql_probe.c */
extern void lj_mysql_probe(const LjSource *source, const LjLeaf *leaf,
						   LjMysqlText *subject, Datum key);

#endif

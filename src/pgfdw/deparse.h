/*
 * deparse.h
 *		Writes the remote SQL that postgres_fdw would not: joins to lists, and totals.
 *
 * Every value travels as a parameter.  A Var is written as r<varno>.c<varattno>.
 */
#ifndef LJ_PGFDW_DEPARSE_H
#define LJ_PGFDW_DEPARSE_H

#include "nodes/primnodes.h"

/* A SELECT. */
typedef struct LjSql
{
	const char *text;
	List *params; /* expressions without columns, for $1..$n */
} LjSql;

/* What a RangeTblRef stands for. */
typedef struct LjSqlItem
{
	int varno;
	LjSql sql;
	List *attnums; /* the varattno of each of its first columns */

	/*
	 * Is a nested loop over it to be ruled out, however few rows the server expects?  It
	 * is then on the right of a join with a hashable equality, which is written as a full
	 * one. A semi join has only such equalities, with this item's columns on their right.
	 */
	bool must_be_hashed;
} LjSqlItem;

/* sendable.c */
extern bool lj_is_operand(Node *node);
extern bool lj_is_value(Node *node);
extern int lj_zoned_column(Node *node);
extern bool lj_can_send_type(Oid type);
extern bool lj_can_send(void *expr);

/* deparse.c */
extern LjSqlItem *lj_sql_item(int varno, LjSql sql, List *attnums);
extern LjSql lj_sql_select(List *outputs, Node *from, const List *items);
extern LjSql lj_sql_union_all(const List *items);
extern LjSql lj_sql_grouped(LjSql select, int nkeys);
extern LjSql lj_sql_fenced(LjSql select);
extern LjSql lj_sql_numbered(LjSql select, int nkeys, const List *columns);
extern LjSql lj_sql_list(const List *types, List *arrays, int shown_rows);

/* A server takes a longer list for one with few distinct values, and will not hash it. */
#define LJ_MOST_SHOWN_ROWS 199

#endif

/*
 * relabel.h
 *		Looks through the casts that leave a value's bytes as they are.
 */
#ifndef LJ_SOURCE_RELABEL_H
#define LJ_SOURCE_RELABEL_H

#include "nodes/primnodes.h"

static inline Node *
lj_strip_relabeling(Node *expr)
{
	while (IsA(expr, RelabelType))
		expr = (Node *) ((RelabelType *) expr)->arg;
	return expr;
}

/* The column that an expression is, or NULL. */
static inline Var *
lj_column_of(Expr *expr)
{
	Node *bare = lj_strip_relabeling((Node *) expr);

	return IsA(bare, Var) ? (Var *) bare : NULL;
}

/* The same, but NULL also for a system column or a whole row. */
static inline Var *
lj_plain_column_of(Expr *expr)
{
	Var *column = lj_column_of(expr);

	return column != NULL && column->varattno > 0 ? column : NULL;
}

#endif

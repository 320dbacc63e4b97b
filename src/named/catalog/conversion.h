/*
 * conversion.h
 *		Converts a source's value to the type of a lookup's column, without changing it.
 */
#ifndef LJ_CATALOG_CONVERSION_H
#define LJ_CATALOG_CONVERSION_H

#include "fmgr.h"
#include "nodes/execnodes.h"

#include "named/catalog/definition.h"

extern Node *lj_convert_column(const LjDefinition *definition, int column, Node *value);
extern bool lj_may_round(Form_pg_attribute from, Form_pg_attribute to);
extern bool lj_is_checked_conversion(Node *expression);

/* operand.c */
extern Node *lj_operand(Oid type, int32 typmod);
extern Node *lj_read_as(Node *value, Oid type);
extern ExprState *lj_operand_compile(Node *expression);
extern ExprContext *lj_operand_context(void);
extern NullableDatum lj_operand_evaluate(ExprState *expression, ExprContext *econtext,
										 NullableDatum operand);

#endif

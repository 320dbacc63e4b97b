/*
 * assignment.c
 *		Converts an incoming value to the type of a lookup's column.
 *
 * Unlike a source's value (catalog/conversion.c), it may be rounded, as in an INSERT.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "named/catalog/conversion.h"
#include "named/write/column_rules.h"

static Node *
cast(Node *value, Oid type, int32 typmod, CoercionContext context)
{
	return coerce_to_target_type(NULL, value, exprType(value), type, typmod, context,
								 COERCE_IMPLICIT_CAST, -1);
}

/* Any cast will do for the type, but a string that is too long is never cut short. */
Node *
lj_assign_to_column(const LjDefinition *definition, int column, Node *value)
{
	Form_pg_attribute attribute = lj_column(definition, column);
	Node *assigned =
		cast(value, attribute->atttypid, attribute->atttypmod, COERCION_ASSIGNMENT);

	if (assigned != NULL)
		return assigned;
	assigned = cast(value, getBaseType(attribute->atttypid), -1, COERCION_EXPLICIT);
	if (assigned == NULL)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("column \"%s\" of lookup \"%s\" is of type %s, but is given type %s",
				   NameStr(attribute->attname), definition->name,
				   format_type_be(attribute->atttypid), format_type_be(exprType(value))),
			errhint("There is no cast between the two."));
	return cast(assigned, attribute->atttypid, attribute->atttypmod, COERCION_ASSIGNMENT);
}

/* The same for one value, which may be a literal without a type. */
NullableDatum
lj_assign_value(const LjDefinition *definition, int column, Oid type, NullableDatum value)
{
	Node *operand = lj_operand(type == UNKNOWNOID ? TEXTOID : type, -1);

	if (type == UNKNOWNOID && !value.isnull)
		value.value = CStringGetTextDatum(DatumGetCString(value.value));
	return lj_operand_evaluate(
		lj_operand_compile(lj_assign_to_column(definition, column, operand)),
		lj_operand_context(), value);
}

/* A function's argument, as the start that the table would store. */
Datum
lj_assign_point(const LjColumnRules *rules, Oid type, Datum point)
{
	const LjShape *shape = &rules->lookup->shape;
	int start = shape->definition.start;
	LjValues row = lj_values_create(shape);
	NullableDatum value =
		lj_assign_value(&shape->definition, start, type, (NullableDatum){point});

	lj_set_value(row, start, value);
	lj_rules_fit_given(rules, row, start + 1);
	if (row.nulls[start])
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the point becomes null in the range of lookup \"%s\"",
					   shape->definition.name));
	return row.values[start];
}

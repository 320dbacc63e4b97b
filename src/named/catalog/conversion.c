/*
 * conversion.c
 *		Converts a source's value to the type of a lookup's column, without changing it.
 *
 * An assignment cast may round a value or cut it short.  Unless it is known not to, the
 * cast is done by a function that then casts the result back, and compares.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "named/catalog/clean.h"
#include "named/catalog/conversion.h"
#include "named/catalog/own_function.h"
#include "shorthand.h"

#define CHECKING_FUNCTION "convert_exactly"

/* What a call site of convert_exactly() keeps. */
typedef struct Conversion
{
	Oid from; /* not a domain */
	Oid to;
	const char *from_name;
	const char *to_name;
	const char *lookup;
	const char *column;
	ExprContext *econtext;
	ExprState *convert;

	/* A value is unchanged if these two make equal values of it and of its conversion. */
	ExprState *original;
	ExprState *restore; /* NULL if there is no way back */
	TypeCacheEntry *compared;
} Conversion;

static Node *
cast(Node *value, Oid type, int32 typmod, CoercionContext context)
{
	return coerce_to_target_type(NULL, value, exprType(value), type, typmod, context,
								 COERCE_IMPLICIT_CAST, -1);
}

/* Does the second type hold every value of the first?  Neither is a domain. */
static bool
is_wider(Oid from, Oid to)
{
	if (IsBinaryCoercible(from, to) || (from == FLOAT4OID && to == FLOAT8OID))
		return true;
	if (from == INT2OID || from == INT4OID || from == INT8OID)
	{
		if (to == NUMERICOID || to == INT8OID || (to == INT4OID && from == INT2OID))
			return true;
	}
	return TypeCategory(to) == TYPCATEGORY_STRING && to != NAMEOID;
}

static bool
is_exact(Node *value, Oid type, int32 typmod)
{
	Oid from = getBaseType(exprType(value));
	Node *limited;

	type = getBaseTypeAndTypmod(type, &typmod);
	if (!is_wider(from, type))
		return false;
	if (typmod < 0)
		return true;

	/* The planner knows which new lengths and precisions need no function. */
	limited =
		eval_const_expressions(NULL, cast(lj_operand(exprType(value), exprTypmod(value)),
										  type, typmod, COERCION_ASSIGNMENT));
	return IsA(limited, RelabelType) || IsA(limited, CoerceToDomainValue);
}

/* Might a value of one column be another in the second?  Whole ones can only overflow. */
bool
lj_may_round(Form_pg_attribute from, Form_pg_attribute to)
{
	int32 typmod = from->atttypmod;
	Oid type = getBaseTypeAndTypmod(from->atttypid, &typmod);

	return type != DATEOID && type != INT2OID && type != INT4OID && type != INT8OID &&
		   !is_exact(lj_operand(type, typmod), to->atttypid, to->atttypmod);
}

static Const *
name_constant(const char *name)
{
	return makeConst(NAMEOID, -1, C_COLLATION_OID, NAMEDATALEN,
					 DirectFunctionCall1(namein, CStringGetDatum(name)), false, false);
}

/* To the column's type, or to that under its domain. */
static Node *
checked_cast(const LjDefinition *definition, Form_pg_attribute column, Node *value)
{
	int32 typmod = column->atttypmod;
	Oid type = getBaseTypeAndTypmod(column->atttypid, &typmod);
	Oid function = lj_require_own_function(
		CHECKING_FUNCTION, INTERNALOID, definition->name,
		psprintf("convert column \"%s\"", NameStr(column->attname)));
	List *arguments = list_make4(value,
								 makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
										   Int32GetDatum(typmod), false, true),
								 name_constant(definition->name),
								 name_constant(NameStr(column->attname)));

	return (Node *) makeFuncExpr(function, type, arguments, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* An expression of the stored column's type.  A key is cleaned on the way. */
Node *
lj_convert_column(const LjDefinition *definition, int column, Node *value)
{
	Form_pg_attribute attribute = lj_column(definition, column);
	Oid type = attribute->atttypid;
	Node *converted = cast(value, type, attribute->atttypmod, COERCION_ASSIGNMENT);
	bool needs_check;

	if (converted == NULL)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg(
				"column \"%s\" of lookup \"%s\" is of type %s, but its source has type %s",
				NameStr(attribute->attname), definition->name, format_type_be(type),
				format_type_be(exprType(value))),
			errhint("Change the column's type, or cast it in a query."));
	needs_check = converted != value && !is_exact(value, type, attribute->atttypmod);
	if (lj_is_cleaned(definition, column))
	{
		value = lj_clean_expression(definition, column, value);
		converted = cast(value, type, attribute->atttypmod, COERCION_ASSIGNMENT);
	}
	if (needs_check)
		converted = cast(checked_cast(definition, attribute, value), type, -1,
						 COERCION_ASSIGNMENT);
	assign_expr_collations(NULL, converted);
	return converted;
}

/* Can this result of lj_convert_column() refuse a value? */
bool
lj_is_checked_conversion(Node *expression)
{
	if (IsA(expression, RelabelType))
		return lj_is_checked_conversion((Node *) ((RelabelType *) expression)->arg);
	return IsA(expression, CoerceToDomain) ||
		   (IsA(expression, FuncExpr) &&
			((FuncExpr *) expression)->funcid ==
				lj_find_own_function(CHECKING_FUNCTION, INTERNALOID));
}

static void
prepare_comparison(Conversion *conversion)
{
	Node *original = lj_operand(conversion->from, -1);
	Node *restored = lj_operand(conversion->to, -1);

	if (is_wider(conversion->from, conversion->to))
		original = cast(original, conversion->to, -1, COERCION_ASSIGNMENT);
	else if (conversion->from == NUMERICOID &&
			 (conversion->to == FLOAT4OID || conversion->to == FLOAT8OID))
		restored = lj_read_as(restored, NUMERICOID); /* the cast drops digits */
	else
		restored = cast(restored, conversion->from, -1, COERCION_EXPLICIT);
	conversion->compared = lookup_type_cache(exprType(original), TYPECACHE_EQ_OPR_FINFO);
	conversion->original = lj_operand_compile(original);
	if (restored != NULL)
		conversion->restore = lj_operand_compile(restored);
}

static Conversion *
prepare_conversion(FunctionCallInfo fcinfo)
{
	MemoryContext old = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	Conversion *conversion = palloc0(sizeof(Conversion));
	int32 typmod = PG_GETARG_INT32(1);

	conversion->from = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, 0));
	conversion->to = get_fn_expr_rettype(fcinfo->flinfo);
	conversion->from_name = format_type_with_typemod(conversion->from, -1);
	conversion->to_name = format_type_with_typemod(conversion->to, typmod);
	conversion->lookup = pstrdup(NameStr(*PG_GETARG_NAME(2)));
	conversion->column = pstrdup(NameStr(*PG_GETARG_NAME(3)));
	conversion->econtext = lj_operand_context();
	conversion->convert = lj_operand_compile(cast(
		lj_operand(conversion->from, -1), conversion->to, typmod, COERCION_ASSIGNMENT));
	prepare_comparison(conversion);
	MemoryContextSwitchTo(old);
	return conversion;
}

static bool
is_unchanged(Conversion *conversion, NullableDatum value, NullableDatum converted)
{
	NullableDatum original;
	NullableDatum restored;

	if (converted.isnull)
		return false;

	/* PostgreSQL's own one-way casts drop a part, such as the date of a timestamp. */
	if (conversion->restore == NULL)
		return conversion->from >= FirstGenbkiObjectId ||
			   conversion->to >= FirstGenbkiObjectId;
	if (!OidIsValid(conversion->compared->eq_opr))
		return true;

	original = lj_operand_evaluate(conversion->original, conversion->econtext, value);
	restored = lj_operand_evaluate(conversion->restore, conversion->econtext, converted);
	if (!original.isnull && !restored.isnull &&
		DatumGetBool(FunctionCall2Coll(&conversion->compared->eq_opr_finfo,
									   C_COLLATION_OID, original.value, restored.value)))
		return true;

	/* As 0.1 does in a float of either width. */
	return strcmp(lj_print_value(conversion->from, value.value),
				  lj_print_value(conversion->to, converted.value)) == 0;
}

/* Puts our words to an overflow too, which would name neither the column nor the cure. */
static void
conversion_error_context(void *arg)
{
	const Conversion *conversion = arg;

	if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
		geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED)
		return;
	errmsg(
		"column \"%s\" of lookup \"%s\" is of type %s, and cannot hold a value of its source",
		conversion->column, conversion->lookup, conversion->to_name);
	errhint("Use ALTER FOREIGN TABLE %s ALTER %s TYPE %s, or cast the column in a query.",
			quote_identifier(conversion->lookup), quote_identifier(conversion->column),
			conversion->from_name);
}

PG_FUNCTION_INFO_V1(lj_convert_exactly);

Datum
lj_convert_exactly(PG_FUNCTION_ARGS)
{
	ErrorContextCallback context = {error_context_stack, conversion_error_context};
	Conversion *conversion = fcinfo->flinfo->fn_extra;
	NullableDatum converted;

	if (conversion == NULL)
		conversion = fcinfo->flinfo->fn_extra = prepare_conversion(fcinfo);
	context.arg = conversion;
	error_context_stack = &context;
	converted =
		lj_operand_evaluate(conversion->convert, conversion->econtext, fcinfo->args[0]);
	if (!is_unchanged(conversion, fcinfo->args[0], converted))
		ereport(ERROR, errcode(ERRCODE_ERROR_IN_ASSIGNMENT),
				errmsg("conversion would change a value"),
				errdetail("The value %s would become %s.",
						  lj_describe_value(conversion->from, fcinfo->args[0]),
						  lj_describe_value(conversion->to, converted)));
	error_context_stack = context.previous;
	return converted.value;
}

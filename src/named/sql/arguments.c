/*
 * arguments.c
 *		Turns a caller's values, of whatever type, into a probe.
 *
 * A key becomes the value of its column's type that equals it; if there is none, the key
 * is not found.  A point keeps its type, because rounding it could carry it across a
 * bound.  Text is read as a literal would be, since that is how a bare literal or an
 * untyped parameter arrives.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_oper.h"
#include "parser/scansup.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "named/catalog/clean.h"
#include "named/catalog/conversion.h"
#include "named/sql/arguments.h"
#include "named/sql/point.h"

typedef enum Conversion
{
	CONVERT_NOTHING,
	CONVERT_INTEGER,
	CONVERT_EXPRESSION,
	CONVERT_BYTES /* likewise, from text to bytea */
} Conversion;

typedef struct Argument
{
	Oid type;
	Conversion conversion;
	int shift;		  /* CONVERT_INTEGER: the bits of an int64 that the column lacks */
	int own_shift;	  /* and that the argument lacks */
	ExprState *value; /* CONVERT_EXPRESSION: gives NULL for a key that cannot be held */
} Argument;

/* One way to read the point. */
typedef struct Reading
{
	Argument argument;
	LjPointTests tests;
	LjPoint point;
} Reading;

struct LjArguments
{
	LjShape *shape;
	int count;
	ExprContext *econtext; /* its domain value is the argument */
	Reading as_column;	   /* a value of the range column's own type */
	Reading as_element;	   /* a value inside a range type's */
	Argument keys[FLEXIBLE_ARRAY_MEMBER];
};

/* Values that can be cast to a type without an error. */
typedef struct Span
{
	Oid target;
	Oid type; /* of the two literals */
	const char *first;
	const char *limit; /* exclusive; NULL if the span is one value */
} Span;

static const Span spans[] = {
	{INT2OID, NUMERICOID, "-32768", "32767.5"},
	{INT4OID, NUMERICOID, "-2147483648", "2147483647.5"},
	{INT8OID, NUMERICOID, "-9223372036854775808", "9223372036854775807.5"},
	{FLOAT4OID, NUMERICOID, "1e-45", "3.4028235e38"},
	{FLOAT4OID, NUMERICOID, "-3.4028235e38", "-1e-45"},
	{FLOAT4OID, NUMERICOID, "0"},
	{FLOAT4OID, NUMERICOID, "Infinity"},
	{FLOAT4OID, NUMERICOID, "-Infinity"},
	{FLOAT4OID, NUMERICOID, "NaN"},
	{FLOAT8OID, NUMERICOID, "3e-324", "1.7976931348623158e308"},
	{FLOAT8OID, NUMERICOID, "-1.7976931348623158e308", "-3e-324"},
	{FLOAT8OID, NUMERICOID, "0"},
	{FLOAT8OID, NUMERICOID, "Infinity"},
	{FLOAT8OID, NUMERICOID, "-Infinity"},
	{FLOAT8OID, NUMERICOID, "NaN"},
	{TIMESTAMPOID, DATEOID, "-infinity", "294277-01-01"},
	{TIMESTAMPOID, DATEOID, "infinity"},
	{TIMESTAMPTZOID, DATEOID, "-infinity", "294277-01-01"},
	{TIMESTAMPTZOID, DATEOID, "infinity"},
};

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static bool
is_string(Oid type)
{
	return TypeCategory(type) == TYPCATEGORY_STRING;
}

static void
report_type(const LjShape *shape, int column, Oid type)
{
	Form_pg_attribute attribute = lj_column(&shape->definition, column);

	ereport(
		ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		errmsg("cannot compare a value of type %s with column \"%s\" of lookup \"%s\"",
			   format_type_be(type), NameStr(attribute->attname), shape->definition.name),
		errhint("Cast the value to %s.", format_type_be(attribute->atttypid)));
}

static Node *
argument_node(Oid type)
{
	return lj_operand(type == UNKNOWNOID ? CSTRINGOID : type, -1);
}

static Node *
cast(Node *value, Oid target)
{
	return coerce_to_target_type(NULL, value, exprType(value), target, -1,
								 COERCION_ASSIGNMENT, COERCE_EXPLICIT_CAST, -1);
}

/* Returns NULL if there is no such operator. */
static Node *
compare(Node *left, const char *name, Node *right)
{
	List *op = list_make2(makeString("pg_catalog"), makeString(pstrdup(name)));
	ParseState *pstate = make_parsestate(NULL);
	Operator found = oper(pstate, op, exprType(left), exprType(right), true, -1);

	if (found == NULL)
		return NULL;
	ReleaseSysCache(found);
	return (Node *) make_op(pstate, op, left, right, NULL, -1);
}

static Node *
compare_with_literal(Oid type, const char *name, Oid literal_type, const char *text)
{
	Oid input;
	Oid parameter;
	int16 length;
	bool by_value;
	Datum value;

	getTypeInputInfo(literal_type, &input, &parameter);
	get_typlenbyval(literal_type, &length, &by_value);
	value = OidInputFunctionCall(input, pstrdup(text), parameter, -1);
	return compare(
		argument_node(type), name,
		(Node *) makeConst(literal_type, -1, InvalidOid, length, value, false, by_value));
}

/* Whether the argument lies in a span.  NULL if the two cannot be compared. */
static Node *
lies_in(Oid type, const Span *span)
{
	Node *from = compare_with_literal(type, span->limit != NULL ? ">=" : "=", span->type,
									  span->first);

	if (from == NULL || span->limit == NULL)
		return from;
	return make_and_qual(from, compare_with_literal(type, "<", span->type, span->limit));
}

/* Whether the argument can be cast without an error.  NULL if it needs no test. */
static Node *
can_cast(Oid type, Oid target)
{
	List *tests = NIL;

	if ((is_integer(type) || type == FLOAT4OID) &&
		(target == FLOAT4OID || target == FLOAT8OID))
		return NULL;
	for (int i = 0; i < lengthof(spans); i++)
	{
		Node *test = spans[i].target == target ? lies_in(type, &spans[i]) : NULL;

		if (test != NULL)
			tests = lappend(tests, test);
	}
	if (list_length(tests) > 1)
		return (Node *) make_orclause(tests);
	return tests != NIL ? linitial(tests) : NULL;
}

static Node *
only_if(Node *condition, Node *value)
{
	CaseExpr *result = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	when->expr = (Expr *) condition;
	when->result = (Expr *) value;
	result->casetype = exprType(value);
	result->args = list_make1(when);
	result->defresult = (Expr *) makeNullConst(result->casetype, -1, InvalidOid);
	when->location = result->location = -1;
	return (Node *) result;
}

/* The argument as the target type, where that is equal to it.  NULL if it never is. */
static Node *
exact_cast(Oid type, Oid target)
{
	Node *value = cast(argument_node(type), target);
	Node *equal =
		value != NULL ? compare(copyObject(value), "=", argument_node(type)) : NULL;
	Node *castable = can_cast(type, target);

	if (equal == NULL)
		return NULL;
	value = only_if(equal, value);
	return castable != NULL ? only_if(castable, value) : value;
}

static Datum
evaluate(LjArguments *arguments, ExprState *expression, Datum value, bool *isnull)
{
	NullableDatum result =
		lj_operand_evaluate(expression, arguments->econtext, (NullableDatum){value});

	*isnull = result.isnull;
	return result.value;
}

/* For text, and for a literal without a type.  Returns false for any other argument. */
static bool
prepare_text(Argument *argument, Oid target)
{
	Oid type = argument->type;
	Node *value =
		is_string(type) && is_string(target) ? cast(argument_node(type), target) : NULL;

	if (type != UNKNOWNOID && !is_string(type))
		return false;
	if (value == NULL)
		value = lj_read_as(argument_node(type), target);
	else if (IsA(value, RelabelType))
		return true;
	argument->conversion =
		type == TEXTOID && target == BYTEAOID ? CONVERT_BYTES : CONVERT_EXPRESSION;
	argument->value = lj_operand_compile(value);
	return true;
}

static void
prepare_key(LjArguments *arguments, int column, Oid type)
{
	Argument *argument = &arguments->keys[column];
	Oid target = getBaseType(lj_column(&arguments->shape->definition, column)->atttypid);
	Node *value;

	argument->type = type;
	if (type == target || prepare_text(argument, target))
		return;
	if (is_integer(type) && is_integer(target))
	{
		argument->conversion = CONVERT_INTEGER;
		argument->shift = 64 - BITS_PER_BYTE * get_typlen(target);
		argument->own_shift = 64 - BITS_PER_BYTE * get_typlen(type);
		return;
	}
	value = exact_cast(type, target);
	if (value == NULL)
		report_type(arguments->shape, column, type);
	argument->conversion = CONVERT_EXPRESSION;
	argument->value = lj_operand_compile(value);
}

/* A point of another type than the bounds is compared with them as it is. */
static void
prepare_comparisons(LjArguments *arguments, Reading *reading, Oid target)
{
	TypeCacheEntry *range_type = reading->tests.range_type;
	Oid type = reading->argument.type;
	bool comparable = !arguments->shape->definition.options.by_prefix &&
					  (range_type == NULL ||
					   range_type->rng_cmp_proc_finfo.fn_oid ==
						   lookup_type_cache(target, TYPECACHE_CMP_PROC)->cmp_proc);

	for (int or_equals = 0; or_equals < 2; or_equals++)
	{
		CaseTestExpr *bound = makeNode(CaseTestExpr);
		Node *test;

		bound->typeId = target;
		bound->typeMod = -1;
		test = compare((Node *) bound, or_equals ? "<=" : "<", argument_node(type));
		if (test == NULL || !comparable)
			report_type(arguments->shape, arguments->shape->definition.start, type);
		reading->tests.precedes[or_equals] = lj_operand_compile(test);
	}
	reading->tests.econtext = arguments->econtext;
}

static void
prepare_reading(LjArguments *arguments, Reading *reading, Oid type, Oid target)
{
	reading->argument.type = type;
	reading->tests.shape = arguments->shape;
	if (type != target && !prepare_text(&reading->argument, target))
		prepare_comparisons(arguments, reading, target);
	reading->point = lj_point_template(&reading->tests);
}

/* For a column of a range type, text can be either a range or an element of one. */
static void
prepare_point(LjArguments *arguments, Oid type)
{
	const LjDefinition *definition = &arguments->shape->definition;
	Oid target = lj_start_type(definition);
	bool has_elements = definition->end < 0 && type_is_range(target) && type != target;

	if (definition->text_prefix)
		prepare_reading(arguments, &arguments->as_column, type, TEXTOID);
	else if (definition->options.by_prefix)
		prepare_reading(arguments, &arguments->as_column,
						type == CIDROID ? INETOID : type, INETOID);
	else if (!has_elements || type == UNKNOWNOID || is_string(type))
		prepare_reading(arguments, &arguments->as_column, type, target);
	if (has_elements)
	{
		arguments->as_element.tests.range_type =
			lookup_type_cache(target, TYPECACHE_RANGE_INFO);
		prepare_reading(arguments, &arguments->as_element, type,
						getBaseType(get_range_subtype(target)));
	}
}

/* The types are those of the key and, if there is one more, of the point. */
LjArguments *
lj_arguments_create(LjShape *shape, const Oid *types, int count)
{
	int nkeys = shape->definition.nkeys;
	LjArguments *arguments = palloc0(sizeof(LjArguments) + nkeys * sizeof(Argument));

	arguments->shape = shape;
	arguments->count = count;
	arguments->econtext = lj_operand_context();
	for (int i = 0; i < Min(count, nkeys); i++)
		prepare_key(arguments, i, getBaseType(types[i]));
	if (count > nkeys)
		prepare_point(arguments, getBaseType(types[nkeys]));
	return arguments;
}

static bool
is_written_as_range(const char *text)
{
	while (scanner_isspace(*text))
		text++;
	return *text == '[' || *text == '(' || pg_strcasecmp(lj_trim(text), "empty") == 0;
}

static Reading *
choose_reading(LjArguments *arguments, NullableDatum point)
{
	Oid type = arguments->as_column.argument.type;

	if (arguments->as_element.tests.range_type == NULL)
		return &arguments->as_column;
	return OidIsValid(type) && is_written_as_range(lj_describe_value(type, point))
			   ? &arguments->as_column
			   : &arguments->as_element;
}

/* Are the values fit for a probe as they come? */
bool
lj_arguments_are_plain(const LjArguments *arguments)
{
	for (int i = 0; i < arguments->shape->definition.nkeys; i++)
	{
		if (arguments->keys[i].conversion != CONVERT_NOTHING)
			return false;
	}
	return arguments->as_column.argument.conversion == CONVERT_NOTHING;
}

static inline int64
sign_extend(uint64 value, int shift)
{
	return (int64) (value << shift) >> shift;
}

/*
 * An untyped parameter becomes text, and nothing tells whether its driver sent the bytes
 * themselves or a literal for them.  A plan may have made a constant of it, so it is
 * known by its value.
 */
static void
refuse_text_parameter(const LjShape *shape, Datum value)
{
	ParamListInfo params = ActivePortal != NULL ? ActivePortal->portalParams : NULL;

	for (int i = 0; params != NULL && params->paramFetch == NULL && i < params->numParams;
		 i++)
	{
		const ParamExternData *param = &params->params[i];

		if (param->ptype == TEXTOID && !param->isnull &&
			datum_image_eq(param->value, value, false, -1))
			ereport(
				ERROR, errcode(ERRCODE_INDETERMINATE_DATATYPE),
				errmsg(
					"cannot take parameter $%d, of type text, for a bytea key of lookup \"%s\"",
					i + 1, shape->definition.name),
				errhint("Cast it, as in $%d::bytea.", i + 1));
	}
}

/* Returns false if the column cannot hold the value. */
static inline bool
convert(LjArguments *arguments, const Argument *argument, Datum *value)
{
	bool isnull;

	if (argument->conversion == CONVERT_INTEGER)
	{
		*value = Int64GetDatum(sign_extend(*value, argument->own_shift));
		return sign_extend(*value, argument->shift) == DatumGetInt64(*value);
	}
	if (argument->conversion == CONVERT_BYTES)
		refuse_text_parameter(arguments->shape, *value);
	*value = evaluate(arguments, argument->value, *value, &isnull);
	return !isnull;
}

static inline bool
make_probe(LjArguments *arguments, const NullableDatum *values, bool cleans,
		   LjProbe *probe)
{
	const LjDefinition *definition = &arguments->shape->definition;
	Reading *reading = arguments->count > definition->nkeys
						   ? choose_reading(arguments, values[definition->nkeys])
						   : NULL;
	bool possible = true;

	for (int i = 0; i < arguments->count; i++)
	{
		const Argument *argument = reading != NULL && i == definition->nkeys
									   ? &reading->argument
									   : &arguments->keys[i];

		probe->values[i] = values[i].value;
		probe->nulls[i] = values[i].isnull;
		if (values[i].isnull)
			possible &= definition->options.match_nulls && i != definition->start;
		else if (argument->conversion != CONVERT_NOTHING &&
				 !convert(arguments, argument, &probe->values[i]))
		{
			probe->nulls[i] = true;
			possible = false;
		}
		else if (cleans && lj_is_cleaned(definition, i))
			probe->values[i] = lj_clean_value(definition, i, probe->values[i]);
	}
	probe->point = NULL;
	if (reading != NULL)
	{
		Datum *point = &probe->values[definition->nkeys];

		/* Or else each comparison with a prefix would make a copy of it. */
		if (definition->text_prefix && !probe->nulls[definition->nkeys])
			*point = PointerGetDatum(DatumGetTextPP(*point));
		reading->point.value = *point;
		probe->point = &reading->point;
	}
	return possible;
}

/*
 * Fills in a probe's key and point, allocating in the current context.  Returns false if
 * nothing can match.  A value that its column cannot hold is then left NULL.
 */
bool
lj_arguments_convert(LjArguments *arguments, const NullableDatum *values, LjProbe *probe)
{
	return make_probe(arguments, values, true, probe);
}

/* Could a row have the probe's key?  A per-key query would answer for an untidy one too.
 */
static bool
is_clean(LjShape *shape, const LjProbe *probe)
{
	Datum cleaned[LJ_MAX_KEY_COLUMNS];

	for (int i = 0; i < shape->definition.nkeys; i++)
		cleaned[i] = lj_is_cleaned(&shape->definition, i)
						 ? lj_clean_value(&shape->definition, i, probe->values[i])
						 : probe->values[i];
	return lj_key_equal(shape->key, LJ_LOOKUP, cleaned, probe->nulls, LJ_LOOKUP,
						probe->values, probe->nulls);
}

/*
 * The same under the rules of SQL: nothing is cleaned, and a NULL equals nothing.  The
 * conditions on two bounds may accept a NULL point, so that asks for every version.
 */
bool
lj_arguments_for_join(LjArguments *arguments, const NullableDatum *values, LjProbe *probe)
{
	const LjDefinition *definition = &arguments->shape->definition;

	make_probe(arguments, values, false, probe);
	if (probe->point != NULL && probe->nulls[definition->nkeys])
	{
		probe->point = NULL;
		if (definition->end < 0)
			return false;
	}
	for (int i = 0; i < definition->nkeys; i++)
	{
		if (probe->nulls[i])
			return false;
	}
	return definition->cleaned == NULL || !definition->options.per_key ||
		   is_clean(arguments->shape, probe);
}

/* Names the caller's own values in an error. */
char *
lj_arguments_describe(LjArguments *arguments, const NullableDatum *values)
{
	const LjDefinition *definition = &arguments->shape->definition;
	char *texts[LJ_MAX_KEY_COLUMNS];

	for (int i = 0; i < arguments->count; i++)
		texts[i] = lj_describe_value(
			i < definition->nkeys ? arguments->keys[i].type
								  : choose_reading(arguments, values[i])->argument.type,
			values[i]);
	if (definition->start < 0)
		return psprintf("key %s",
						lj_describe_columns(definition, texts, definition->nkeys));
	if (definition->nkeys == 0)
		return psprintf("point %s", texts[definition->start]);
	return psprintf("key %s at %s",
					lj_describe_columns(definition, texts, definition->nkeys),
					texts[definition->start]);
}

/*
 * values.c
 *		Turns keys into BSON, and BSON into the text of a column's value.
 *
 * The two directions must agree: a key is sent in every form that would be read as it.
 * Otherwise asking by key would miss a document that reading them all finds.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "mongodb.h"

#define OBJECT_ID_DIGITS 24

/* By LjUuidOrder.  Each order is its own inverse. */
static const struct
{
	const char *name;
	uint8 places[UUID_LEN];
} uuid_orders[] = {
	{"pythonLegacy", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}},
	{"javaLegacy", {7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8}},
	{"csharpLegacy", {3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15}}};

#define UUID_ORDERS "pythonLegacy, javaLegacy or csharpLegacy"

LjUuidOrder
lj_mongodb_uuid_order(const List *options)
{
	const char *name = lj_find_option(options, "uuid_representation");

	if (name == NULL)
		return LJ_UUID_UNKNOWN;
	for (LjUuidOrder order = 0; order < LJ_UUID_UNKNOWN; order++)
		if (pg_strcasecmp(name, uuid_orders[order].name) == 0)
			return order;
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("invalid value for option \"%s\": \"%s\"", "uuid_representation", name),
		errhint("Give " UUID_ORDERS "."));
}

static uint8 *
reorder_uuid(const uint8 *bytes, LjUuidOrder order)
{
	uint8 *reordered = palloc(UUID_LEN);

	for (int i = 0; i < UUID_LEN; i++)
		reordered[i] = bytes[uuid_orders[order].places[i]];
	return reordered;
}

static void
add_form(List **forms, bson_value_t value)
{
	bson_value_t *form = palloc(sizeof(bson_value_t));

	*form = value;
	*forms = lappend(*forms, form);
}

static void
add_string(List **forms, char *string)
{
	add_form(forms,
			 (bson_value_t){BSON_TYPE_UTF8,
							.value.v_utf8 = {.str = string, .len = strlen(string)}});
}

static void
add_binary(List **forms, bson_subtype_t subtype, void *bytes, uint32 length)
{
	add_form(forms,
			 (bson_value_t){BSON_TYPE_BINARY, .value.v_binary = {.data = bytes,
																 .data_len = length,
																 .subtype = subtype}});
}

static void
add_text(List **forms, char *text)
{
	bson_value_t id = {BSON_TYPE_OID};

	add_string(forms, lj_to_utf8(text));
	if (strlen(text) != OBJECT_ID_DIGITS || !bson_oid_is_valid(text, OBJECT_ID_DIGITS))
		return;
	bson_oid_init_from_string(&id.value.v_oid, text);
	add_form(forms, id);
}

static Datum
read_numeric(const char *digits)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(digits),
							   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

/* MongoDB equates its kinds of number by their exact values, and we by their digits. */
static void
add_digits(List **forms, const char *digits)
{
	bson_value_t decimal = {BSON_TYPE_DECIMAL128};
	double real = strtod(digits, NULL);

	if (DatumGetBool(DirectFunctionCall2(numeric_eq, read_numeric(digits),
										 read_numeric(double_to_shortest_decimal(real)))))
		add_form(forms, (bson_value_t){BSON_TYPE_DOUBLE, .value.v_double = real});
	if (bson_decimal128_from_string(digits, &decimal.value.v_decimal128))
		add_form(forms, decimal);
}

static void
add_uuid(List **forms, Datum value, LjUuidOrder order)
{
	char *text = DatumGetCString(DirectFunctionCall1(uuid_out, value));

	add_binary(forms, BSON_SUBTYPE_UUID, DatumGetUUIDP(value)->data, UUID_LEN);
	add_string(forms, text);
	add_string(forms, asc_toupper(text, strlen(text)));
	for (LjUuidOrder old = 0; old < LJ_UUID_UNKNOWN; old++)
		if (order == old || order == LJ_UUID_UNKNOWN)
			add_binary(forms, BSON_SUBTYPE_UUID_DEPRECATED,
					   reorder_uuid(DatumGetUUIDP(value)->data, old), UUID_LEN);
}

/* "units" count from 2000, and each is so many milliseconds. */
static void
add_time(List **forms, int64 units, int64 milliseconds)
{
	int64 epochs = (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * (USECS_PER_DAY / 1000);

	add_form(forms, (bson_value_t){BSON_TYPE_DATE_TIME,
								   .value.v_datetime = units * milliseconds + epochs});
}

static void
add_key(List **forms, Oid type, Datum value, LjUuidOrder order)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			add_form(forms, (bson_value_t){BSON_TYPE_INT64,
										   .value.v_int64 =
											   type == INT2OID	 ? DatumGetInt16(value)
											   : type == INT4OID ? DatumGetInt32(value)
																 : DatumGetInt64(value)});
			break;
		case FLOAT8OID:
			add_digits(forms, double_to_shortest_decimal(DatumGetFloat8(value)));
			break;
		case NUMERICOID:
			add_digits(forms, DatumGetCString(DirectFunctionCall1(numeric_out, value)));
			break;
		case TEXTOID:
		case VARCHAROID:
			add_text(forms, TextDatumGetCString(value));
			break;
		case BOOLOID:
			add_form(forms,
					 (bson_value_t){BSON_TYPE_BOOL, .value.v_bool = DatumGetBool(value)});
			break;
		case UUIDOID:
			add_uuid(forms, value, order);
			break;
		case BYTEAOID:
			add_binary(forms, BSON_SUBTYPE_BINARY, VARDATA_ANY(DatumGetByteaPP(value)),
					   VARSIZE_ANY_EXHDR(DatumGetByteaPP(value)));
			break;
		case DATEOID:
			add_time(forms, DatumGetDateADT(value), USECS_PER_DAY / 1000);
			break;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			add_time(forms, DatumGetTimestamp(value) / 1000, 1);
			break;
		default:
			lj_refuse_type("key", type);
	}
}

/* The values that a key stands for, each a bson_value_t. */
List *
lj_mongodb_forms(Oid type, Datum value, LjUuidOrder order)
{
	List *forms = NIL;

	add_key(&forms, type, value, order);
	return forms;
}

/* As relaxed Extended JSON, which the driver writes only of a whole document. */
static char *
json_text(const bson_iter_t *field)
{
	bson_t wrapper = BSON_INITIALIZER;
	size_t length = 0;
	char *json;
	char *copy;

	bson_append_iter(&wrapper, "", 0, field);
	json = bson_as_relaxed_extended_json(&wrapper, &length);
	bson_destroy(&wrapper);
	copy = json != NULL ? palloc_extended(length + 1, MCXT_ALLOC_NO_OOM | MCXT_ALLOC_HUGE)
						: NULL;
	if (copy != NULL)
		memcpy(copy, json, length + 1);
	bson_free(json);
	if (copy == NULL)
		return NULL;
	json = strchr(copy, ':') + 2;
	return lj_from_utf8(json, (int) (strrchr(json, '}') - 1 - json));
}

static char *
array_text(const bson_iter_t *field, Oid element, LjUuidOrder order)
{
	StringInfo text = makeStringInfo();
	bson_iter_t item;

	appendStringInfoChar(text, '{');
	for (bool more = bson_iter_recurse(field, &item); more && bson_iter_next(&item);)
	{
		const char *value = lj_mongodb_text(&item, element, order);

		appendStringInfo(text, "%s%s", text->len > 1 ? "," : "", value ? "\"" : "NULL");
		for (; value != NULL && *value != '\0'; value++)
			appendStringInfo(text, "%s%c", strchr("\"\\", *value) ? "\\" : "", *value);
		appendStringInfoString(text, value ? "\"" : "");
	}
	appendStringInfoChar(text, '}');
	return text->data;
}

/* With "plain", a whole number has the same digits whatever its kind. */
static char *
number_text(const bson_value_t *number, bool plain)
{
	char text[BSON_DECIMAL128_STRING];
	double real;

	switch (number->value_type)
	{
		case BSON_TYPE_DOUBLE:
			real = number->value.v_double;
			return plain && real == rint(real) ? psprintf("%.0f", real + 0.0)
											   : double_to_shortest_decimal(real);
		case BSON_TYPE_DECIMAL128:
			bson_decimal128_to_string(&number->value.v_decimal128, text);
			if (plain)
				return numeric_normalize(DatumGetNumeric(read_numeric(text)));
			break;
		default:
			pg_lltoa(number->value_type == BSON_TYPE_INT32 ? number->value.v_int32
														   : number->value.v_int64,
					 text);
	}
	return pstrdup(text);
}

/*
 * A string that a key's form shares with the values that MongoDB finds by it, and with no
 * other; NULL if no key finds the value.  It has no byte 255, which can thus separate
 * two.
 */
char *
lj_mongodb_identify(const bson_value_t *value)
{
	switch (value->value_type)
	{
		case BSON_TYPE_INT32:
		case BSON_TYPE_INT64:
		case BSON_TYPE_DOUBLE:
		case BSON_TYPE_DECIMAL128:
			return number_text(value, true);
		case BSON_TYPE_UTF8:
			return strcspn(value->value.v_utf8.str, "\377") == value->value.v_utf8.len
					   ? psprintf("'%s", value->value.v_utf8.str)
					   : NULL;
		case BSON_TYPE_OID:
			return lj_hex("o", value->value.v_oid.bytes, sizeof(bson_oid_t));
		case BSON_TYPE_BOOL:
			return value->value.v_bool ? "t" : "f";
		case BSON_TYPE_DATE_TIME:
			return psprintf("d" INT64_FORMAT, (int64) value->value.v_datetime);
		case BSON_TYPE_BINARY:
			return lj_hex(psprintf("b%d:", value->value.v_binary.subtype),
						  value->value.v_binary.data,
						  (int) value->value.v_binary.data_len);
		default:
			return NULL;
	}
}

/*
 * An ObjectId has no letter case, and an old UUID no known order, so such a value is read
 * as the key that found it.  Returns NULL for any other.
 */
char *
lj_mongodb_spelling(const bson_value_t *form, const LjKeyArray *keys, int key)
{
	if (form->value_type == BSON_TYPE_OID)
		return TextDatumGetCString(keys->values[key]);
	if (form->value_type == BSON_TYPE_BINARY &&
		form->value.v_binary.subtype == BSON_SUBTYPE_UUID_DEPRECATED)
		return DatumGetCString(DirectFunctionCall1(uuid_out, keys->values[key]));
	return NULL;
}

static char *
binary_text(const bson_iter_t *field, Oid type, LjUuidOrder order)
{
	bson_subtype_t subtype;
	const uint8_t *bytes;
	uint32_t length;

	bson_iter_binary(field, &subtype, &length, &bytes);
	if (type == BYTEAOID && subtype == BSON_SUBTYPE_BINARY)
		return lj_hex("\\x", bytes, (int) length);
	if (type != UUIDOID || length != UUID_LEN)
		return NULL;
	if (subtype != BSON_SUBTYPE_UUID_DEPRECATED)
		return subtype == BSON_SUBTYPE_UUID ? lj_hex("", bytes, UUID_LEN) : NULL;
	if (order == LJ_UUID_UNKNOWN)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the byte order of a MongoDB UUID of subtype 3 is not known"),
				errhint("Set the server's option \"uuid_representation\" to " UUID_ORDERS
						", after the driver that wrote it."));
	return lj_hex("", reorder_uuid(bytes, order), UUID_LEN);
}

static char *
string_text(const bson_iter_t *field)
{
	uint32_t length;
	const char *string = bson_iter_utf8(field, &length);

	return lj_from_utf8(string, (int) length);
}

/* NULL if the field's type is not one that the column takes. */
static char *
text_for_type(const bson_iter_t *field, Oid type, LjUuidOrder order)
{
	bool integer = type == INT2OID || type == INT4OID || type == INT8OID;
	bool number = integer || type == FLOAT4OID || type == FLOAT8OID || type == NUMERICOID;
	bool time = type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
	bson_iter_t copy = *field;

	if (type == JSONOID || type == JSONBOID)
		return json_text(field);
	switch (bson_iter_type(field))
	{
		case BSON_TYPE_INT32:
		case BSON_TYPE_INT64:
		case BSON_TYPE_DOUBLE:
		case BSON_TYPE_DECIMAL128:
			return number ? number_text(bson_iter_value(&copy), integer) : NULL;
		case BSON_TYPE_UTF8:
			return number || time || type == BOOLOID || type == BYTEAOID
					   ? NULL
					   : string_text(field);
		case BSON_TYPE_OID:
			return type == TEXTOID || type == VARCHAROID
					   ? lj_hex("", bson_iter_oid(field)->bytes, sizeof(bson_oid_t))
					   : NULL;
		case BSON_TYPE_BOOL:
			return type != BOOLOID ? NULL : bson_iter_bool(field) ? "t" : "f";
		case BSON_TYPE_DATE_TIME:
			return time ? lj_time_text(bson_iter_date_time(field), type) : NULL;
		case BSON_TYPE_BINARY:
			return binary_text(field, type, order);
		case BSON_TYPE_ARRAY:
			return type_is_array(type)
					   ? array_text(field, getBaseType(get_element_type(type)), order)
					   : NULL;
		default:
			return NULL;
	}
}

/* The input of a type for a field's value; NULL for a null. */
char *
lj_mongodb_text(const bson_iter_t *field, Oid type, LjUuidOrder order)
{
	char *text;

	if (BSON_ITER_HOLDS_NULL(field) || BSON_ITER_HOLDS_UNDEFINED(field))
		return NULL;
	if ((text = text_for_type(field, type, order)) != NULL)
		return text;
	text = json_text(field);
	ereport(
		ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		errmsg("a MongoDB value does not fit a column of type %s", format_type_be(type)),
		text != NULL ? errdetail("The value is %s.", lj_printable(text, 200)) : 0,
		BSON_ITER_HOLDS_ARRAY(field)
			? errhint("Declare the column as an array or as jsonb.")
			: errhint("A column of type jsonb takes any value."));
}

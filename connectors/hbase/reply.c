/*
 * reply.c
 *		Takes apart a gateway's rows, which come as JSON with their bytes in base64.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "hbase.h"

static JsonbValue *
expect(JsonbValue *value, enum jbvType type)
{
	if (value == NULL ||
		(type == jbvString
			 ? value->type != jbvString
			 : value->type != jbvBinary ||
				   JsonContainerIsArray(value->val.binary.data) != (type == jbvArray)))
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("the reply is not that of an HBase gateway"));
	return value;
}

static JsonbValue *
member(JsonbValue *object, const char *name, enum jbvType type)
{
	return expect(getKeyJsonValueFromContainer(expect(object, jbvObject)->val.binary.data,
											   name, (int) strlen(name), NULL),
				  type);
}

static bytea *
bytes_member(JsonbValue *object, const char *name)
{
	JsonbValue *string = member(object, name, jbvString);

	return DatumGetByteaP(
		DirectFunctionCall2(binary_decode,
							PointerGetDatum(cstring_to_text_with_len(
								string->val.string.val, string->val.string.len)),
							CStringGetTextDatum("base64")));
}

static List *
array_member(JsonbValue *object, const char *name)
{
	JsonbContainer *array = member(object, name, jbvArray)->val.binary.data;
	List *elements = NIL;

	for (uint32 i = 0; i < JsonContainerSize(array); i++)
		elements = lappend(elements, getIthJsonbValueFromContainer(array, i));
	return elements;
}

/* Each is a JsonbValue. */
List *
lj_hbase_rows(LjReply reply)
{
	char *text = lj_from_utf8(reply.body, (int) strlen(reply.body));
	JsonbValue value;

	JsonbToJsonbValue(
		DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(text))), &value);
	return array_member(&value, "Row");
}

bytea *
lj_hbase_row_key(JsonbValue *row)
{
	return bytes_member(row, "key");
}

/* Sets the value of each name that the row has a cell for.  The others must be NULL. */
void
lj_hbase_read_cells(JsonbValue *row, bytea *const *names, int count, bytea **values)
{
	ListCell *cell;

	foreach(cell, array_member(row, "Cell"))
	{
		bytea *name = bytes_member(lfirst(cell), "column");

		for (int i = 0; i < count; i++)
			if (values[i] == NULL && VARSIZE(name) == VARSIZE(names[i]) &&
				memcmp(name, names[i], VARSIZE(name)) == 0)
				values[i] = bytes_member(lfirst(cell), "$");
	}
}

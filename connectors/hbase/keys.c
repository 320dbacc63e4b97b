/*
 * keys.c
 *		Writes row keys into URLs, and knows them again in a reply.
 *
 * A gateway decodes a key twice, and looks for "/" and "," in between; so keys are
 * escaped twice.  That cannot carry bytes that are not UTF-8, or a final "*", which makes
 * a prefix.  Those keys go as base64, which only newer gateways understand.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "hbase.h"

#define MAX_KEY_BYTES PG_INT16_MAX

static int
length_of(const bytea *bytes)
{
	return (int) VARSIZE(bytes) - VARHDRSZ;
}

/* How many of its first bytes are UTF-8. */
static int
text_length(const bytea *key)
{
	const char *bytes = VARDATA(key);
	int at = 0;

	while (at < length_of(key))
	{
		int length = bytes[at] == '\0' ? 1
									   : pg_encoding_verifymbchar(PG_UTF8, bytes + at,
																  length_of(key) - at);

		if (length < 0)
			break;
		at += length;
	}
	return at;
}

static LjRowKey
make_key(bytea *bytes)
{
	int length = length_of(bytes);

	return (LjRowKey){bytes, length > 0 && (text_length(bytes) < length ||
											VARDATA(bytes)[length - 1] == '*')};
}

static int
compare_keys(const void *a, const void *b)
{
	const LjRowKey *left = a;
	const LjRowKey *right = b;

	if (left->binary != right->binary)
		return left->binary - right->binary;
	return DatumGetInt32(DirectFunctionCall2(byteacmp, PointerGetDatum(left->bytes),
											 PointerGetDatum(right->bytes)));
}

/* The distinct keys that may have a row, sorted; those that are text come first. */
LjRowKey *
lj_hbase_keys(const LjKeyArray *given, int *count)
{
	LjRowKey *keys = palloc(given->count * sizeof(LjRowKey));

	*count = 0;
	for (int i = 0; i < given->count; i++)
	{
		bytea *bytes =
			given->nulls[i] ? NULL : lj_hbase_encode(given->type, given->values[i]);

		CHECK_FOR_INTERRUPTS();
		if (bytes != NULL && length_of(bytes) > 0 && length_of(bytes) <= MAX_KEY_BYTES)
			keys[(*count)++] = make_key(bytes);
	}
	qsort(keys, *count, sizeof(LjRowKey), compare_keys);
	*count = (int) qunique(keys, *count, sizeof(LjRowKey), compare_keys);
	return keys;
}

/* Among some of those; NULL if it is not. */
LjRowKey *
lj_hbase_find_key(LjRowKey *keys, int count, bytea *bytes)
{
	LjRowKey key = make_key(bytes);

	return bsearch(&key, keys, count, sizeof(LjRowKey), compare_keys);
}

char *
lj_hbase_escape(const char *bytes, int length)
{
	char *text = palloc(3 * (Size) length + 1);
	char *end = text;

	for (int i = 0; i < length; i++)
		if (bytes[i] != '\0' && !IS_HIGHBIT_SET(bytes[i]) &&
			(isalnum((unsigned char) bytes[i]) || strchr("-._", bytes[i])))
			*end++ = bytes[i];
		else
		{
			*end++ = '%';
			end += hex_encode(&bytes[i], 1, end);
		}
	*end = '\0';
	return text;
}

/*
 * Some gateways name a row by its key as that was after the first decoding (HBASE-21132).
 * Returns the other key that such a name stands for, or NULL.
 */
LjRowKey *
lj_hbase_find_echo(LjRowKey *keys, int count, bytea *bytes)
{
	const char *name = VARDATA(bytes);
	int length = length_of(bytes);
	StringInfo key;

	if (memchr(name, '%', length) == NULL)
		return NULL;
	key = makeStringInfo();
	for (int i = 0; i < length; i++)
	{
		char c = name[i];

		if (c == '%' && i + 2 < length && isxdigit((unsigned char) name[i + 1]) &&
			isxdigit((unsigned char) name[i + 2]))
		{
			hex_decode(&name[i + 1], 2, &c);
			i += 2;
		}
		appendStringInfoChar(key, c);
	}
	return key->len == length
			   ? NULL
			   : lj_hbase_find_key(keys, count,
								   cstring_to_text_with_len(key->data, key->len));
}

/* In the alphabet for URLs, without padding. */
static char *
to_base64(const bytea *bytes)
{
	Datum usual = DirectFunctionCall2(binary_encode, PointerGetDatum(bytes),
									  CStringGetTextDatum("base64"));

	return TextDatumGetCString(DirectFunctionCall3(
		translate, usual, CStringGetTextDatum("+/=\n"), CStringGetTextDatum("-_")));
}

/* For a multiget. */
char *
lj_hbase_key_parameter(const LjRowKey *key)
{
	char *once;

	if (key->binary)
		return psprintf("&row=%s", to_base64(key->bytes));
	once = lj_hbase_escape(VARDATA(key->bytes), length_of(key->bytes));
	return psprintf("&row=%s", lj_hbase_escape(once, (int) strlen(once)));
}

/* For a scan of the key's row; NULL unless that is UTF-8, as its bounds must be. */
char *
lj_hbase_scan_parameters(const LjRowKey *key)
{
	char *start = lj_hbase_escape(VARDATA(key->bytes), length_of(key->bytes));

	return text_length(key->bytes) == length_of(key->bytes)
			   ? psprintf("startrow=%s&endrow=%s%%00", start, start)
			   : NULL;
}

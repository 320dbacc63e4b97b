/*
 * blanks.c
 *		The characters that lookupjoin.trim_key() drops.
 *
 * A blank is Unicode's white space, which includes the no-break spaces, or a byte-order
 * mark.  A database has those that its encoding has, whatever its locale.
 */
#include "postgres.h"

#include <limits.h>

#include "catalog/pg_conversion.h"
#include "catalog/pg_namespace.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "compat.h"
#include "source/filter/blanks.h"

static const pg_wchar wide_blanks[] = {
	0x0085, 0x00A0, 0x1680, 0x2000, 0x2001, 0x2002, 0x2003, 0x2004, 0x2005, 0x2006,
	0x2007, 0x2008, 0x2009, 0x200A, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF};

/* Room for any one character, and a zero. */
#define CHARACTER_ROOM (MAX_MULTIBYTE_CHAR_LEN * MAX_CONVERSION_GROWTH + 1)

/* The wide blanks in the database's encoding, and the bytes that they begin with. */
static const char *local_blanks = NULL;
static bool begins_blank[UCHAR_MAX + 1];

/* A string of those of some Unicode characters that the database's encoding has. */
char *
lj_encode_characters(const pg_wchar *codes, int count)
{
	int encoding = GetDatabaseEncoding();
	Oid conversion = FindDefaultConversion(PG_CATALOG_NAMESPACE, PG_UTF8, encoding);
	StringInfo string = makeStringInfo();

	for (int i = 0; i < count; i++)
	{
		unsigned char utf8[CHARACTER_ROOM] = {0};
		unsigned char converted[CHARACTER_ROOM] = {0};

		unicode_to_utf8(codes[i], utf8);
		if (OidIsValid(conversion))
			pg_do_encoding_conversion_buf(conversion, PG_UTF8, encoding, utf8,
										  pg_utf_mblen(utf8), converted, CHARACTER_ROOM,
										  true);
		appendStringInfoString(string, (char *) (encoding == PG_UTF8 ? utf8 : converted));
	}
	return string->data;
}

static const char *
get_wide_blanks(void)
{
	if (unlikely(local_blanks == NULL))
	{
		char *blanks = lj_encode_characters(wide_blanks, lengthof(wide_blanks));

		for (const char *c = blanks; *c != '\0'; c += pg_mblen(c))
			begins_blank[(unsigned char) *c] = true;
		local_blanks = MemoryContextStrdup(TopMemoryContext, blanks);
	}
	return local_blanks;
}

/* All of them, for btrim().  Remote indexes hold this string, as the manual has it. */
char *
lj_list_blanks(void)
{
	return psprintf("\t\n\v\f\r %s", get_wide_blanks());
}

static inline bool
is_ascii_blank(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline bool
is_blank(const char *character, int length)
{
	const char *blank;

	if (!IS_HIGHBIT_SET(*character))
		return is_ascii_blank(*character);
	blank = get_wide_blanks();
	if (!begins_blank[(unsigned char) *character])
		return false;
	while (*blank != '\0' && strncmp(blank, character, length) != 0)
		blank += pg_mblen(blank);
	return *blank != '\0';
}

/* Narrows a string to what lies between its blanks. */
void
lj_trim_blanks(const char **string, int *length)
{
	const char *start = *string;
	const char *end = start + *length;

	while (start < end && is_ascii_blank(*start))
		start++;
	while (start < end && is_ascii_blank(end[-1]))
		end--;

	/* In some encodings, characters can be told apart only from the front. */
	if (start < end && (IS_HIGHBIT_SET(*start) || IS_HIGHBIT_SET(end[-1])))
	{
		const char *limit = end;

		end = start;
		for (const char *at = start, *next; at < limit; at = next)
		{
			next = at + (IS_HIGHBIT_SET(*at) ? pg_mblen(at) : 1);
			next = Min(next, limit);
			if (!is_blank(at, next - at))
				end = next;
			else if (at == start)
				start = end = next;
		}
	}
	*string = start;
	*length = end - start;
}

PG_FUNCTION_INFO_V1(lj_trim_key);

Datum
lj_trim_key(PG_FUNCTION_ARGS)
{
	text *given = PG_GETARG_TEXT_PP(0);
	const char *string = VARDATA_ANY(given);
	int length = VARSIZE_ANY_EXHDR(given);

	lj_trim_blanks(&string, &length);
	PG_RETURN_TEXT_P(cstring_to_text_with_len(string, length));
}

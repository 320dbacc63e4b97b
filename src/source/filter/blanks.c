/*
 * blanks.c
 *		The characters that lookupjoin.trim_key() drops.
 *
 * A blank is Unicode's white space, which includes the no-break spaces, or a byte-order
 * mark.  A database has those that its encoding has, whatever its locale.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/filter/blanks.h"

static const pg_wchar wide_blanks[] = {
	0x0085, 0x00A0, 0x1680, 0x2000, 0x2001, 0x2002, 0x2003, 0x2004, 0x2005, 0x2006,
	0x2007, 0x2008, 0x2009, 0x200A, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF};

/* Room for any one character, and a zero. */
typedef char Character[MAX_MULTIBYTE_CHAR_LEN * MAX_CONVERSION_GROWTH + 1];

/* The same in the database's encoding; empty where that has none. */
static Character local_blanks[lengthof(wide_blanks)];
static bool local_blanks_known = false;

/* Leaves the result empty if the encoding lacks the character. */
static void
encode(pg_wchar code, int encoding, Character result)
{
	Character utf8 = {0};
	Oid conversion;

	unicode_to_utf8(code, (unsigned char *) utf8);
	strcpy(result, encoding == PG_UTF8 ? utf8 : "");
	if (encoding != PG_UTF8 &&
		OidIsValid(conversion = FindDefaultConversionProc(PG_UTF8, encoding)))
		pg_do_encoding_conversion_buf(conversion, PG_UTF8, encoding,
									  (unsigned char *) utf8, strlen(utf8),
									  (unsigned char *) result, sizeof(Character), true);
}

static inline bool
is_ascii_blank(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool
is_blank(const char *character, int length)
{
	if (!IS_HIGHBIT_SET(*character))
		return is_ascii_blank(*character);
	for (int i = 0; !local_blanks_known && i < lengthof(wide_blanks); i++)
		encode(wide_blanks[i], GetDatabaseEncoding(), local_blanks[i]);
	local_blanks_known = true;

	for (int i = 0; i < lengthof(wide_blanks); i++)
		if (*local_blanks[i] == *character &&
			memcmp(local_blanks[i], character, length) == 0)
			return true;
	return false;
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
			next = at + Min(pg_encoding_mblen(GetDatabaseEncoding(), at), limit - at);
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

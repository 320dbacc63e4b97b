/*
 * words.c
 *		Picks out of a function's text whatever could be a name.
 *
 * The text may be in any language, and may hold SQL in its strings.  So strings and
 * comments are searched like the rest: a word too many does no harm.
 */
#include "postgres.h"

#include "parser/scansup.h"

#include "named/catalog/words.h"

static bool
is_letter(char c)
{
	return isalnum((unsigned char) c) || c == '_' || IS_HIGHBIT_SET(c);
}

static const char *
skip_space(const char *text)
{
	while (scanner_isspace(*text))
		text++;
	return text;
}

static int
count_letters(const char *text, char also)
{
	int length = 0;

	while (is_letter(text[length]) || (length > 0 && text[length] == also))
		length++;
	return length;
}

/* A whole argument such as 'a.b', or NULL.  Inside a string, its quotes are doubled. */
static char *
read_literal(const char *text)
{
	const char *start = text + strspn(text, "'");
	int length = count_letters(start, '.');
	const char *end = skip_space(start + length + (start - text));

	if (start == text || length == 0 || strncmp(start + length, text, start - text) != 0)
		return NULL;
	if (pg_strncasecmp(end, "::text", strlen("::text")) == 0)
		end = skip_space(end + strlen("::text"));
	return *end == ',' || *end == ')' ? pnstrdup(start, length) : NULL;
}

static LjWord *
make_word(char *name, char *qualifier, const char *rest)
{
	LjWord *word = palloc(sizeof(LjWord));

	rest = skip_space(rest);
	*word = (LjWord){name, qualifier, *rest == '('};
	if (word->is_called)
		word->literal = read_literal(skip_space(rest + 1));
	return word;
}

/* A list of LjWord.  What stands in double quotes is one word, and is also searched. */
List *
lj_split_words(const char *text)
{
	List *words = NIL;
	char *qualifier = NULL;
	const char *close = NULL; /* of the last quoted word */

	while (*text != '\0')
	{
		int length = count_letters(text, '$');
		const char *next = text + Max(length, 1);
		const char *rest = next;
		char *name = NULL;

		if (length > 0)
			name = downcase_truncate_identifier(text, length, false);
		else if (*text == '"' && text != close && (close = strchr(next, '"')) != NULL &&
				 close - next < NAMEDATALEN)
		{
			name = pnstrdup(next, close - next);
			rest = close + 1;
		}
		if (name != NULL)
			words = lappend(words, make_word(name, qualifier, rest));
		/* The words inside quotes leave their whole's qualifier alone. */
		if (name != NULL && (length == 0 || close == NULL || text > close))
			qualifier =
				*rest == '.' && (is_letter(rest[1]) || rest[1] == '"') ? name : NULL;
		text = next;
	}
	return words;
}

/*
 * words.c
 *		Picks out of a function's text whatever could be a name.
 *
 * The text may be in any language, and may hold SQL in its strings.  So strings and
 * comments are searched like the rest: a word too many does no harm.
 */
#include "postgres.h"

#include "common/keywords.h"
#include "parser/scanner.h"
#include "parser/scansup.h"

#include "named/freshness/words.h"

#define OPERATOR_CHARACTERS "+-*/<>=~!@#%^&|`?"

static bool
is_letter(char c)
{
	return isalnum((unsigned char) c) || c == '_' || IS_HIGHBIT_SET(c);
}

/* Skips comments too. */
static const char *
skip_space(const char *text)
{
	for (;;)
	{
		if (scanner_isspace(*text))
			text++;
		else if (strncmp(text, "--", 2) == 0)
			text += strcspn(text, "\n");
		else if (strncmp(text, "/*", 2) == 0 && strstr(text, "*/") != NULL)
			text = strstr(text, "*/") + 2;
		else
			return text;
	}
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

/*
 * A list of LjWord, operators too.  A comment may have a double quote without a partner,
 * so every one is taken to open a name.  What stands in quotes is also searched.
 */
List *
lj_split_words(const char *text)
{
	List *words = NIL;
	char *qualifier = NULL;
	const char *qualified = text; /* where the word after its dot starts */

	while (*text != '\0')
	{
		int length =
			Max(count_letters(text, '$'), (int) strspn(text, OPERATOR_CHARACTERS));
		const char *close = *text == '"' ? strchr(text + 1, '"') : NULL;
		const char *rest = NULL;
		char *name = NULL;

		if (length > 0)
			name = downcase_truncate_identifier(text, length, false);
		else if (close != NULL && close - text <= NAMEDATALEN)
			name = pnstrdup(text + 1, close - text - 1);
		if (name != NULL)
		{
			rest = length > 0 ? text + length : close + 1;
			words = lappend(words,
							make_word(name, text == qualified ? qualifier : NULL, rest));
		}
		if (name != NULL && *rest == '.' && rest >= qualified)
		{
			qualifier = name;
			qualified = rest + 1;
		}
		text += Max(length, 1);
	}
	return words;
}

/*
 * Has a text in SQL or PL/pgSQL the keyword USER?  That word is too common in comments,
 * messages and names to be taken wherever it stands.
 */
bool
lj_has_user_keyword(const char *text)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE start;
	bool found = false;
	int token;

	extra.escape_string_warning = false;
	for (int previous = 0; !found && (token = core_yylex(&value, &start, scanner)) != 0;
		 previous = token)
		found = previous != '.' && count_letters(text + start, '$') == strlen("user") &&
				pg_strncasecmp(text + start, "user", strlen("user")) == 0;
	scanner_finish(scanner);
	return found;
}

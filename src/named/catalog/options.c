/*
 * options.c
 *		Parses and checks the options of a named lookup.
 *
 * Nothing here reads a catalog, because a restore creates a lookup before its source.
 * DDL and first use run the same checks.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"
#include "utils/varlena.h"

#include "compat.h"
#include "named/catalog/options.h"

#define MAX_MISSPELLING 3

const char *const lj_option_names[] = {"key",
									   "source",
									   "query",
									   "mode",
									   "lifetime",
									   "ttl",
									   "on_duplicate",
									   "order_by",
									   "range",
									   "match_nulls",
									   "cache_not_found",
									   "writable",
									   "search_path",
									   "memory_limit",
									   "spill",
									   "batch_size",
									   "range_end",
									   "range_match",
									   "overwrite",
									   "open_end",
									   "current_flag",
									   "on_refresh_error",
									   "changed_at",
									   "changed_lag",
									   "follow",
									   "batched",
									   "read_as",
									   "surrogate",
									   "audit",
									   "confirmed_at",
									   "inferred_flag",
									   "clean_key",
									   NULL};

typedef enum Lifetime
{
	LIFETIME_TRANSACTION,
	LIFETIME_SESSION,
	LIFETIME_SERVER
} Lifetime;

static const char *const lifetime_names[] = {"transaction", "session", "server", NULL};
static const char *const read_as_names[] = {"owner", "caller", NULL};
static const char *const on_error_names[] = {"error", "keep", NULL};
static const char *const range_end_names[] = {"exclusive", "inclusive", NULL};
static const char *const range_match_names[] = {"prefix", NULL};
static const char *const on_duplicate_names[] = {"error", "first", "last", "all", NULL};

/* In the order of LjLetterCase. */
static const char *const cleaning_names[] = {"trim", "upper", "lower", NULL};

/* The text of each option, or NULL where it was not given. */
typedef const char *OptionValues[LJ_OPTION_COUNT];

static char *
join_words(const char *const *words)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; words[i] != NULL; i++)
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "", words[i]);
	return list.data;
}

static int
find_word(const char *const *words, const char *word)
{
	for (int i = 0; words[i] != NULL; i++)
	{
		if (pg_strcasecmp(words[i], word) == 0)
			return i;
	}
	return -1;
}

static void
report_unknown_option(const char *name)
{
	const char *closest = NULL;
	int least = MAX_MISSPELLING + 1;

	for (int i = 0; i < LJ_OPTION_COUNT; i++)
	{
		const char *known = lj_option_names[i];
		int distance =
			varstr_levenshtein(name, strlen(name), known, strlen(known), 1, 1, 1, true);

		if (distance < least && distance <= strlen(known) / 2)
		{
			closest = known;
			least = distance;
		}
	}
	ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			errmsg("invalid option \"%s\"", name),
			closest != NULL
				? errhint("Perhaps you meant the option \"%s\".", closest)
				: errhint("Valid options are: %s.", join_words(lj_option_names)));
}

static void
collect_values(List *defelems, OptionValues values)
{
	foreach_ptr(DefElem, option, defelems)
	{
		int id = find_word(lj_option_names, option->defname);

		if (id < 0)
			report_unknown_option(option->defname);
		else if (values[id] != NULL)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("option \"%s\" provided more than once", lj_option_names[id]));
		else
			values[id] = lj_trim(defGetString(option));
	}
}

static int
parse_word(OptionValues values, LjOptionId id, const char *const *words, int fallback)
{
	int word = values[id] == NULL ? fallback : find_word(words, values[id]);

	if (word < 0)
		lj_report_bad_value(lj_option_names[id], values[id],
							psprintf("Valid values are: %s.", join_words(words)));
	return word;
}

static bool
parse_flag(OptionValues values, LjOptionId id, bool fallback)
{
	bool flag = fallback;

	if (values[id] != NULL && !parse_bool(values[id], &flag))
		lj_report_bad_value(lj_option_names[id], values[id], "Give true or false.");
	return flag;
}

/* Unlike a setting, this takes its unit in any letter case. */
static int
parse_memory_limit(const char *value)
{
	char *spelling;
	int kilobytes;

	if (value == NULL)
		return 0;
	spelling = pstrdup(value);
	for (char *c = spelling; *c != '\0'; c++)
		*c = (*c == 'k' || *c == 'K') ? 'k' : pg_ascii_toupper(*c);
	if (!parse_int(spelling, &kilobytes, GUC_UNIT_KB, NULL) ||
		kilobytes < LJ_MIN_MEMORY_KB || kilobytes > MAX_KILOBYTES)
		lj_report_bad_value("memory_limit", value,
							"Give a size of at least 64kB, such as 256MB.");
	return kilobytes;
}

static int
parse_batch_size(const char *value)
{
	int keys = 0;

	if (value != NULL &&
		(!parse_int(value, &keys, 0, NULL) || keys < 1 || keys > LJ_MAX_BATCH_SIZE))
		lj_report_bad_value("batch_size", value,
							psprintf("Give an integer from 1 to %d.", LJ_MAX_BATCH_SIZE));
	return keys;
}

static void
ttl_error_context(void *unused)
{
	errcontext("option \"ttl\" of a named lookup");
}

/* A bare number is seconds. */
static Interval *
parse_interval(const char *value)
{
	ErrorContextCallback context = {error_context_stack, ttl_error_context};
	Interval *ttl;

	error_context_stack = &context;
	ttl = DatumGetIntervalP(DirectFunctionCall3(interval_in, CStringGetDatum(value),
												ObjectIdGetDatum(InvalidOid),
												Int32GetDatum(-1)));
	error_context_stack = context.previous;
	return ttl;
}

/* An interval cannot be that before PostgreSQL 17. */
static bool
is_infinity(const char *value)
{
	return pg_strcasecmp(value + (*value == '+'), "infinity") == 0;
}

/* A ttl as create_lookup() stores it. */
char *
lj_spell_ttl(const char *value)
{
	if (is_infinity(lj_trim(value)))
		return "infinity";
	return DatumGetCString(
		DirectFunctionCall1(interval_out, IntervalPGetDatum(parse_interval(value))));
}

static int64
parse_ttl(const char *value)
{
	Interval *ttl;
	double microseconds;

	if (value == NULL || is_infinity(value))
		return 0;
	ttl = parse_interval(value);
	microseconds =
		((double) ttl->month * DAYS_PER_MONTH + ttl->day) * USECS_PER_DAY + ttl->time;
	if (microseconds <= 0)
		lj_report_bad_value("ttl", value, "Give a positive interval, such as 5 minutes.");
	return (int64) Min(microseconds, (double) (PG_INT64_MAX / 4));
}

static void
parse_key(OptionValues values, LjOptions *options)
{
	options->key = lj_parse_names("key", values[LJ_OPTION_KEY]);
	options->range = lj_parse_names("range", values[LJ_OPTION_RANGE]);

	if (options->key == NIL && options->range == NIL)
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("a named lookup needs the option \"key\" or \"range\""),
				errhint("Name the key columns, as in OPTIONS (key 'id')."));
	if (list_length(options->range) > 2)
		lj_report_bad_value("range", values[LJ_OPTION_RANGE],
							"Give a start column, or a start column and an end column.");
	if (list_length(options->key) >= INDEX_MAX_KEYS)
		lj_report_bad_value("key", values[LJ_OPTION_KEY],
							psprintf("Give at most %d columns.", INDEX_MAX_KEYS - 1));
	options->inclusive_end = parse_word(values, LJ_OPTION_RANGE_END, range_end_names, 0);
	options->by_prefix = values[LJ_OPTION_RANGE_MATCH] != NULL;
	parse_word(values, LJ_OPTION_RANGE_MATCH, range_match_names, 0);
}

static void
parse_cleaning(const char *value, LjOptions *options)
{
	const char *hint = "Give trim, upper or lower, or several with commas.";
	List *steps;

	if (value == NULL)
		return;
	if (!SplitIdentifierString(pstrdup(value), ',', &steps) || steps == NIL)
		lj_report_bad_value("clean_key", value, hint);
	foreach_ptr(const char, step, steps)
	{
		int word = find_word(cleaning_names, step);

		if (word < 0)
			lj_report_bad_value("clean_key", value, hint);
		else if (word == LJ_CASE_KEPT)
			options->trims = true;
		else if (options->letter_case == LJ_CASE_KEPT || options->letter_case == word)
			options->letter_case = word;
		else
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("option \"clean_key\" cannot have both upper and lower"));
	}
}

static List *
parse_column(OptionValues values, LjOptionId id, const char *hint)
{
	List *names = lj_parse_names(lj_option_names[id], values[id]);

	if (list_length(names) > 1)
		lj_report_bad_value(lj_option_names[id], values[id], hint);
	return names;
}

/* The options that say how long rows are kept, and how they are renewed. */
static void
parse_freshness(OptionValues values, LjOptions *options)
{
	Lifetime lifetime =
		parse_word(values, LJ_OPTION_LIFETIME, lifetime_names, LIFETIME_TRANSACTION);

	options->lifetime_given = values[LJ_OPTION_LIFETIME] != NULL;
	options->session_lifetime = lifetime != LIFETIME_TRANSACTION;
	options->shared = lifetime == LIFETIME_SERVER;
	options->ttl_given = values[LJ_OPTION_TTL] != NULL;
	options->ttl = parse_ttl(values[LJ_OPTION_TTL]);
	options->keeps_on_error =
		parse_word(values, LJ_OPTION_ON_REFRESH_ERROR, on_error_names, 0);
	options->changed_at = parse_column(values, LJ_OPTION_CHANGED_AT, "Give one column.");
	options->changed_lag = values[LJ_OPTION_CHANGED_LAG];
	options->follow = parse_flag(values, LJ_OPTION_FOLLOW, false);
	options->may_follow = parse_flag(
		values, LJ_OPTION_FOLLOW,
		options->source != NULL && options->session_lifetime && !options->ttl_given);
}

/* The options of put() and put_version(). */
static void
parse_versions(OptionValues values, LjOptions *options)
{
	options->overwrite = lj_parse_names("overwrite", values[LJ_OPTION_OVERWRITE]);
	options->current_flag =
		parse_column(values, LJ_OPTION_CURRENT_FLAG, "Give one boolean column.");
	options->confirmed_at =
		parse_column(values, LJ_OPTION_CONFIRMED_AT, "Give one column.");
	options->inferred_flag =
		parse_column(values, LJ_OPTION_INFERRED_FLAG, "Give one boolean column.");
	options->surrogate = lj_parse_names("surrogate", values[LJ_OPTION_SURROGATE]);
	options->audit = lj_parse_names("audit", values[LJ_OPTION_AUDIT]);
	if (values[LJ_OPTION_OPEN_END] != NULL)
		options->open_end = lj_trim(values[LJ_OPTION_OPEN_END]);
}

/* The options that say where the rows come from. */
static void
parse_origin(OptionValues values, LjOptions *options)
{
	List *schemas;

	if (values[LJ_OPTION_SOURCE] != NULL)
		options->source = lj_parse_relation("source", values[LJ_OPTION_SOURCE]);
	options->query = values[LJ_OPTION_QUERY];
	options->order_by = values[LJ_OPTION_ORDER_BY];
	options->search_path = values[LJ_OPTION_SEARCH_PATH];
	options->simple = options->source == NULL && options->query == NULL;
	options->batched = parse_flag(values, LJ_OPTION_BATCHED, false);
	options->read_as =
		parse_word(values, LJ_OPTION_READ_AS, read_as_names, LJ_READ_AS_NEEDED);

	if (options->query != NULL)
	{
		int parameters = lj_count_parameters(lj_parse_query(options->query));

		if (parameters > list_length(options->key))
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("option \"query\" uses $%d, which is no key column", parameters),
				errhint("$1 is the first column of the option \"key\", and so on."));
		options->per_key = parameters > 0;
	}
	if (options->order_by != NULL)
		lj_parse_order_by(options->order_by, 0);
	if (options->search_path != NULL &&
		!SplitIdentifierString(pstrdup(options->search_path), ',', &schemas))
		lj_report_bad_value("search_path", options->search_path,
							"Give schema names, separated by commas.");
}

/* Sharing, "changed_at" and keeping the old rows are all about a whole copy. */
static LjMode
default_mode(const LjOptions *options)
{
	if (options->per_key)
		return LJ_MODE_CACHED;
	return options->simple || (options->key == NIL && !options->asks_prefixes) ||
				   options->shared || options->changed_at != NIL ||
				   options->keeps_on_error
			   ? LJ_MODE_ONCE
			   : LJ_MODE_AUTO;
}

static LjMode
parse_mode(OptionValues values, LjMode fallback)
{
	const LjMode modes[] = {LJ_MODE_ONCE, LJ_MODE_RELOAD, LJ_MODE_CACHED, LJ_MODE_AUTO};
	const char *names[lengthof(modes) + 1] = {0};

	if (values[LJ_OPTION_MODE] == NULL)
		return fallback;
	for (int i = 0; i < lengthof(modes); i++)
		names[i] = lj_mode_name(modes[i]);
	return modes[parse_word(values, LJ_OPTION_MODE, names, 0)];
}

static void
refuse_if(bool contradicts, const char *option, const char *circumstance)
{
	if (contradicts)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"%s\" cannot be used %s", option, circumstance));
}

static void
refuse_contradictions(OptionValues values, const LjOptions *options)
{
	const LjOptionId need_end[] = {LJ_OPTION_RANGE_END, LJ_OPTION_OVERWRITE,
								   LJ_OPTION_OPEN_END, LJ_OPTION_CURRENT_FLAG,
								   LJ_OPTION_CONFIRMED_AT};
	const char *in_mode = psprintf("in mode \"%s\"", lj_mode_name(options->mode));
	const char *no_source = "without \"source\" or \"query\"";
	bool reload = options->mode == LJ_MODE_RELOAD;
	bool by_key = reload || options->mode == LJ_MODE_CACHED;

	refuse_if(options->source != NULL && options->query != NULL, "query",
			  "together with \"source\"");
	refuse_if(options->simple && values[LJ_OPTION_MODE] != NULL, "mode", no_source);
	refuse_if(options->simple && options->ttl_given, "ttl", no_source);
	refuse_if(options->simple && values[LJ_OPTION_READ_AS] != NULL, "read_as", no_source);
	refuse_if(reload && options->ttl_given, "ttl", in_mode);
	refuse_if(reload && values[LJ_OPTION_LIFETIME] != NULL, "lifetime", in_mode);
	refuse_if(by_key && options->spill, "spill", in_mode);
	refuse_if(options->query != NULL && options->writable, "writable",
			  "together with \"query\"");
	for (int i = 0; i < lengthof(need_end); i++)
		refuse_if(values[need_end[i]] != NULL && list_length(options->range) != 2,
				  lj_option_names[need_end[i]], "unless \"range\" names two columns");
	refuse_if(options->inferred_flag != NIL && !options->writable, "inferred_flag",
			  "without \"writable\"");
	refuse_if(options->by_prefix && list_length(options->range) != 1, "range_match",
			  "unless \"range\" names one column");
	refuse_if(options->batched && !options->per_key, "batched",
			  "without a \"query\" that has parameters");
	refuse_if(options->batched && options->match_nulls, "batched",
			  "together with \"match_nulls\"");
	if (options->per_key && !by_key)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a query with parameters cannot be used %s", in_mode),
				errhint("It runs for each key, so its mode is cached or reload."));
}

static void
refuse_odd_freshness(const LjOptions *options)
{
	const char *in_mode =
		psprintf("with \"mode\" set to %s", lj_mode_name(options->mode));
	const char *shared = "with \"lifetime\" set to server";
	bool changes = options->changed_at != NIL;

	refuse_if(options->shared && options->simple, "lifetime",
			  "with the value server, without \"source\" or \"query\"");
	refuse_if(options->shared && options->mode != LJ_MODE_ONCE, "lifetime",
			  psprintf("with the value server, and \"mode\" set to %s",
					   lj_mode_name(options->mode)));
	refuse_if(options->shared && options->writable && !options->may_follow, "writable",
			  psprintf("%s, unless the lookup follows its table, and so has no \"ttl\"",
					   shared));
	refuse_if(options->shared && options->read_as == LJ_READ_AS_CALLER, "read_as",
			  "with the value caller, and \"lifetime\" set to server");
	refuse_if(options->keeps_on_error && options->ttl == 0, "on_refresh_error",
			  "without \"ttl\"");
	refuse_if(changes && options->simple, "changed_at",
			  "without \"source\" or \"query\"");
	refuse_if(changes && options->mode != LJ_MODE_ONCE, "changed_at", in_mode);
	refuse_if(changes && options->writable, "changed_at", "together with \"writable\"");
	refuse_if(options->changed_lag != NULL && !changes, "changed_lag",
			  "without \"changed_at\"");
	refuse_if(options->follow && options->query != NULL, "follow",
			  "together with \"query\"");
	refuse_if(options->follow && options->simple, "follow", "without \"source\"");
	refuse_if(options->follow && options->ttl_given, "follow", "together with \"ttl\"");
	refuse_if(options->follow && changes, "follow", "together with \"changed_at\"");
}

void
lj_parse_options(List *defelems, LjOptions *options)
{
	OptionValues values = {0};
	bool simple;

	memset(options, 0, sizeof(*options));
	collect_values(defelems, values);
	parse_key(values, options);
	parse_cleaning(values[LJ_OPTION_CLEAN_KEY], options);
	parse_versions(values, options);
	parse_origin(values, options);
	simple = options->simple;

	parse_freshness(values, options);
	options->mode_given = values[LJ_OPTION_MODE] != NULL;
	options->mode = parse_mode(values, default_mode(options));
	options->on_duplicate = parse_word(values, LJ_OPTION_ON_DUPLICATE, on_duplicate_names,
									   simple ? LJ_DUPLICATE_LAST : LJ_DUPLICATE_ERROR);
	options->match_nulls = parse_flag(values, LJ_OPTION_MATCH_NULLS, false);
	options->cache_not_found = parse_flag(values, LJ_OPTION_CACHE_NOT_FOUND, true);
	options->writable = parse_flag(values, LJ_OPTION_WRITABLE, simple);
	options->memory_limit = parse_memory_limit(values[LJ_OPTION_MEMORY_LIMIT]);
	options->batch_size = parse_batch_size(values[LJ_OPTION_BATCH_SIZE]);
	options->spill_given = values[LJ_OPTION_SPILL] != NULL;
	options->spill = parse_flag(values, LJ_OPTION_SPILL, false);

	refuse_contradictions(values, options);
	refuse_odd_freshness(options);
}

/* For a lookup without a key, whose prefix has turned out to be a text. */
void
lj_options_ask_prefixes(LjOptions *options)
{
	options->asks_prefixes = true;
	if (!options->mode_given)
		options->mode = default_mode(options);
}

/* For the options of any foreign table, which it does not check. */
bool
lj_options_are_shared(List *defelems)
{
	foreach_ptr(DefElem, option, defelems)
		if (find_word(lj_option_names, option->defname) == LJ_OPTION_LIFETIME)
			return find_word(lifetime_names, lj_trim(defGetString(option))) ==
				   LIFETIME_SERVER;
	return false;
}

/* A simple lookup has no mode. */
const char *
lj_options_mode_name(const LjOptions *options)
{
	return options->simple ? "simple" : lj_mode_name(options->mode);
}

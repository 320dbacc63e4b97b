/*
 * session.c
 *		Sums up the users and settings that a source's rows depend on.
 *
 * No hook tells of set_config(), or of a function's SET clause, so every probe works the
 * sum out again.  It is the same in all sessions that have the same values.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "tsearch/ts_cache.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/memutils.h"
#include "utils/pg_locale.h"
#include "utils/xml.h"

#include "compat.h"
#include "named/freshness/session.h"

static const char *const format_names[] = {"TimeZone",
										   "DateStyle",
										   "IntervalStyle",
										   "extra_float_digits",
										   "bytea_output",
										   "xmlbinary",
										   "xmloption",
										   "lc_monetary",
										   "lc_numeric",
										   "lc_time",
										   "default_text_search_config"};

/* The start of the statement for which list_settings() has its list, or 0. */
static TimestampTz listed_in = 0;

static uint64
hash_setting(const char *name, const char *value)
{
	uint64 seed = hash_bytes((const unsigned char *) name, (int) strlen(name));

	return value == NULL ? 0
						 : hash_bytes_extended((const unsigned char *) value,
											   (int) strlen(value), seed);
}

static const char *
value_of(const char *name)
{
	return GetConfigOption(name, true, false);
}

/* The variables behind format_names are far quicker to compare than to look up. */
static uint64
hash_formats(void)
{
	static intptr_t last_numbers[8];
	static char last_texts[4][2 * NAMEDATALEN + 8];
	static uint64 hash;
	const intptr_t numbers[lengthof(last_numbers)] = {
		(intptr_t) session_timezone, DateStyle,	   DateOrder, IntervalStyle,
		extra_float_digits,			 bytea_output, xmlbinary, xmloption};
	const char *texts[lengthof(last_texts)] = {locale_monetary, locale_numeric,
											   locale_time, TSCurrentConfig};
	bool same = memcmp(numbers, last_numbers, sizeof(numbers)) == 0;

	for (int i = 0; same && i < lengthof(texts); i++)
		same = strcmp(texts[i], last_texts[i]) == 0;
	if (same)
		return hash;
	hash = 0;
	for (int i = 0; i < lengthof(format_names); i++)
		hash += hash_setting(format_names[i], value_of(format_names[i]));
	memcpy(last_numbers, numbers, sizeof(numbers));
	for (int i = 0; i < lengthof(texts); i++)
		strlcpy(last_texts[i], texts[i], sizeof(last_texts[i]));
	return hash;
}

/* Call it for a statement inside another, which may have made up a setting by now. */
void
lj_session_relist(void)
{
	listed_in = 0;
}

/*
 * The names of the settings that applications have made up; with "all", also of those
 * that the session has set.  Listing them is slow, so the list of the former is kept.
 */
static List *
list_settings(bool all)
{
	static MemoryContext context;
	static List *names;
	struct config_generic **settings;
	MemoryContext old;
	int count;

	if (!all && listed_in == GetCurrentStatementStartTimestamp())
		return names;
	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "lookupjoin settings",
										ALLOCSET_DEFAULT_SIZES);
	listed_in = 0;
	names = NIL;
	MemoryContextReset(context);
	old = MemoryContextSwitchTo(context);
	settings = lj_all_settings(&count);
	for (int i = 0; i < count; i++)
		if ((settings[i]->flags & GUC_CUSTOM_PLACEHOLDER) ||
			(all && settings[i]->source == PGC_S_SESSION &&
			 strcmp(settings[i]->name, "search_path") != 0))
			names = lappend(names, pstrdup(settings[i]->name));
	MemoryContextSwitchTo(old);
	listed_in = all ? 0 : GetCurrentStatementStartTimestamp();
	return names;
}

/* A setting that an application has made up and then reset stays, with an empty value. */
static uint64
hash_listed(bool all)
{
	uint64 hash = 0;
	ListCell *cell;

	foreach(cell, list_settings(all))
	{
		const char *value = value_of(lfirst(cell));

		if (value != NULL && *value != '\0')
			hash += hash_setting(lfirst(cell), value);
	}
	return hash;
}

/* Zero if there are no needs. */
uint64
lj_session_hash(const LjSessionNeeds *needs)
{
	uint64 hash = 0;
	ListCell *cell;

	if (needs->flags & LJ_NEEDS_USER)
		hash += GetUserId();
	if (needs->flags & (LJ_NEEDS_SESSION_USER | LJ_NEEDS_UNKNOWN))
		hash += (uint64) GetSessionUserId() << 32;
	if (needs->flags & LJ_NEEDS_FORMATS)
		hash += hash_formats();
	if (needs->flags & (LJ_NEEDS_UNKNOWN | LJ_NEEDS_ANY_SETTING))
		hash += hash_listed(needs->flags & LJ_NEEDS_ANY_SETTING);
	foreach(cell, needs->settings)
		hash += hash_setting(strVal(lfirst(cell)), value_of(strVal(lfirst(cell))));
	return hash;
}

static void
export_setting(StringInfo text, const char *name)
{
	const char *value = value_of(name);

	if (value != NULL)
		appendStringInfo(text, "%s%c%s%c", name, '\0', value, '\0');
}

/* For needs that are not personal: names and values, up to an empty name. */
StringInfo
lj_session_export(const LjSessionNeeds *needs)
{
	StringInfo text = makeStringInfo();
	ListCell *cell;

	Assert(!lj_needs_are_personal(needs));
	for (int i = 0; (needs->flags & LJ_NEEDS_FORMATS) && i < lengthof(format_names); i++)
		export_setting(text, format_names[i]);
	foreach(cell, (needs->flags & LJ_NEEDS_UNKNOWN) ? list_settings(false) : NIL)
		export_setting(text, lfirst(cell));
	appendStringInfoChar(text, '\0');
	return text;
}

/* Gives a new session those values, and empties the made-up settings that it had. */
void
lj_session_import(const char *exported)
{
	ListCell *cell;

	foreach(cell, list_settings(false))
		SetConfigOption(lfirst(cell), "", PGC_USERSET, PGC_S_SESSION);
	while (*exported != '\0')
	{
		const char *value = exported + strlen(exported) + 1;

		SetConfigOption(exported, value, PGC_USERSET, PGC_S_SESSION);
		exported = value + strlen(value) + 1;
	}
	lj_session_relist();
}

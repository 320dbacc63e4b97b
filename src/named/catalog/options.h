/*
 * options.h
 *		The options of a named lookup, parsed but not yet tied to any column.
 */
#ifndef LJ_CATALOG_OPTIONS_H
#define LJ_CATALOG_OPTIONS_H

#include "datatype/timestamp.h"
#include "nodes/parsenodes.h"
#include "nodes/primnodes.h"

#include "settings.h"

typedef enum LjOnDuplicate
{
	LJ_DUPLICATE_ERROR,
	LJ_DUPLICATE_FIRST,
	LJ_DUPLICATE_LAST,
	LJ_DUPLICATE_ALL
} LjOnDuplicate;

typedef enum LjReadAs
{
	LJ_READ_AS_OWNER,
	LJ_READ_AS_CALLER,
	LJ_READ_AS_NEEDED /* the caller, if the rows depend on who reads them */
} LjReadAs;

typedef enum LjLetterCase
{
	LJ_CASE_KEPT,
	LJ_CASE_UPPER,
	LJ_CASE_LOWER
} LjLetterCase;

/* Defaults are filled in, except those that come from a setting or from the source. */
typedef struct LjOptions
{
	List *key;	 /* column names, as C strings */
	List *range; /* none, the start, or the start and the end */
	bool inclusive_end;
	bool by_prefix;		/* is the range a network, or the first part of a text? */
	bool asks_prefixes; /* of a text, in place of a key?  See lj_read_options(). */
	bool trims;			/* this and the next are "clean_key" */
	LjLetterCase letter_case;
	List *overwrite;
	const char *open_end;
	List *current_flag;	 /* one name, or none */
	List *confirmed_at;	 /* likewise */
	List *inferred_flag; /* likewise */
	List *surrogate;
	List *audit;
	RangeVar *source;
	const char *query;
	const char *order_by;
	const char *search_path; /* NULL: the lookup's schema */
	bool simple;			 /* there is neither source nor query */
	bool per_key;			 /* the query has parameters */
	bool batched;			 /* which are arrays of keys */
	LjReadAs read_as;
	LjMode mode;
	bool mode_given;
	bool lifetime_given;
	bool session_lifetime; /* or longer */
	bool shared;		   /* is the lifetime the server's? */
	bool keeps_on_error;
	List *changed_at; /* one name, or none */
	const char *changed_lag;
	bool follow;
	bool may_follow; /* if its source turns out to be a local table */
	bool ttl_given;
	int64 ttl; /* microseconds; 0: none, or infinity */
	LjOnDuplicate on_duplicate;
	bool match_nulls;
	bool cache_not_found;
	bool writable;
	int memory_limit; /* kB; 0: the setting */
	int batch_size;	  /* 0: the setting */
	bool spill_given;
	bool spill;
} LjOptions;

/* Are the rows that its query returns the answer for one key, whatever they hold? */
static inline bool
lj_options_trust_rows(const LjOptions *options)
{
	return options->per_key && !options->batched;
}

static inline bool
lj_options_may_spill(const LjOptions *options)
{
	return options->spill_given ? options->spill : lj_spill;
}

/* Does refresh() read the whole source?  Programs preload a default lookup with it. */
static inline bool
lj_options_load_whole(const LjOptions *options)
{
	return options->mode == LJ_MODE_ONCE || (!options->mode_given && !options->per_key);
}

/* In the order of the arguments of create_lookup(). */
typedef enum LjOptionId
{
	LJ_OPTION_KEY,
	LJ_OPTION_SOURCE,
	LJ_OPTION_QUERY,
	LJ_OPTION_MODE,
	LJ_OPTION_LIFETIME,
	LJ_OPTION_TTL,
	LJ_OPTION_ON_DUPLICATE,
	LJ_OPTION_ORDER_BY,
	LJ_OPTION_RANGE,
	LJ_OPTION_MATCH_NULLS,
	LJ_OPTION_CACHE_NOT_FOUND,
	LJ_OPTION_WRITABLE,
	LJ_OPTION_SEARCH_PATH,
	LJ_OPTION_MEMORY_LIMIT,
	LJ_OPTION_SPILL,
	LJ_OPTION_BATCH_SIZE,
	LJ_OPTION_RANGE_END,
	LJ_OPTION_RANGE_MATCH,
	LJ_OPTION_OVERWRITE,
	LJ_OPTION_OPEN_END,
	LJ_OPTION_CURRENT_FLAG,
	LJ_OPTION_ON_REFRESH_ERROR,
	LJ_OPTION_CHANGED_AT,
	LJ_OPTION_CHANGED_LAG,
	LJ_OPTION_FOLLOW,
	LJ_OPTION_BATCHED,
	LJ_OPTION_READ_AS,
	LJ_OPTION_SURROGATE,
	LJ_OPTION_AUDIT,
	LJ_OPTION_CONFIRMED_AT,
	LJ_OPTION_INFERRED_FLAG,
	LJ_OPTION_CLEAN_KEY,
	LJ_OPTION_COUNT
} LjOptionId;

extern const char *const lj_option_names[];

extern void lj_parse_options(List *defelems, LjOptions *options);
extern void lj_options_ask_prefixes(LjOptions *options);
extern bool lj_options_are_shared(List *defelems);
extern const char *lj_options_mode_name(const LjOptions *options);
extern char *lj_spell_ttl(const char *value);

/* names.c */
extern void lj_report_bad_value(const char *option, const char *value, const char *hint);
extern char *lj_trim(const char *value);
extern List *lj_parse_names(const char *option, const char *value);
extern RangeVar *lj_parse_relation(const char *option, const char *value);
extern Oid lj_find_source(const char *value);

/* sql_options.c */
#define LJ_ORDER_BY "ORDER BY "

extern SelectStmt *lj_parse_query(const char *query);
extern List *lj_parse_order_by(const char *order_by, int offset);
extern int lj_count_parameters(SelectStmt *select);
extern void lj_locate_error_in(const char *sql);

#endif

/*
 * text_list.c
 *		Prints keys as the text of a list, which any PostgreSQL server reads back.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "source/filter/text_list.h"

/* Has values print as any server reads them back, until AtEOXact_GUC(the result). */
int
lj_set_portable_output(void)
{
	static const char *const settings[][2] = {{"DateStyle", "ISO"},
											  {"IntervalStyle", "postgres"},
											  {"extra_float_digits", "3"},
											  {"search_path", "pg_catalog"}};
	int level = NewGUCNestLevel();

	for (int i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

/* Some values as text that any server reads back.  "nulls" may be NULL. */
static char **
print_values(Oid type, const Datum *values, const bool *nulls, int count)
{
	char **strings = palloc(count * sizeof(char *));
	int level = lj_set_portable_output();
	FmgrInfo output;
	Oid function;
	bool varlena;

	getTypeOutputInfo(type, &function, &varlena);
	fmgr_info(function, &output);
	for (int i = 0; i < count; i++)
		strings[i] =
			nulls != NULL && nulls[i] ? NULL : OutputFunctionCall(&output, values[i]);
	AtEOXact_GUC(true, level);
	return strings;
}

static Const *
make_list(char **strings, int count)
{
	ArrayBuildState *texts = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	for (int i = 0; i < count; i++)
		accumArrayResult(texts, strings[i] ? CStringGetTextDatum(strings[i]) : 0,
						 strings[i] == NULL, TEXTOID, CurrentMemoryContext);
	return makeConst(TEXTARRAYOID, -1, InvalidOid, -1,
					 makeArrayResult(texts, CurrentMemoryContext), false, false);
}

/* Some values as a text[]. */
Const *
lj_print_list(Oid type, const Datum *values, const bool *nulls, int count)
{
	return make_list(print_values(type, values, nulls, count), count);
}

/* The same, without NULLs and repeats, by which a planner would misjudge an index. */
Const *
lj_print_set(Oid type, const Datum *values, const bool *nulls, int count)
{
	char **strings = print_values(type, values, nulls, count);
	int kept = 0;

	for (int i = 0; i < count; i++)
		if (strings[i] != NULL)
			strings[kept++] = strings[i];
	qsort(strings, kept, sizeof(char *), pg_qsort_strcmp);
	return make_list(strings,
					 (int) qunique(strings, kept, sizeof(char *), pg_qsort_strcmp));
}

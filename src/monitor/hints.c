/*
 * hints.c
 *		What lookupjoin.advise() suggests: for a reason, or for a key without an index.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "join/plan/join.h"
#include "monitor/advice.h"
#include "reasons.h"

#define TRY_CACHED "To compare, run it after SET lookupjoin.mode = cached."
#define PLAIN_COLUMN "Compare a plain column, of a type that its wrapper sends."
#define ADD_EQUALITY                                                                     \
	"Add an equality to the join, or narrow the table by a condition of its own."

static const struct
{
	const char *reason;
	const char *hint;
} hints[] = {
	{LJ_OTHER_PLAN_IS_CHEAPER, TRY_CACHED},
	{LJ_LOAD_IS_CHEAPER, TRY_CACHED},
	{LJ_NO_KEY_FILTER, PLAIN_COLUMN},
	{LJ_KEY_STAYS_HERE, PLAIN_COLUMN},
	{LJ_NO_EQUALITY, ADD_EQUALITY},
	{LJ_ONLY_RANGE, ADD_EQUALITY},
	{LJ_NO_REMOTE_TABLE, "Check the foreign table's options schema_name and table_name."},
	{LJ_NO_REMOTE_COLUMN, "Check the column's name, or its option column_name."},
	{LJ_OTHER_TYPE, "Declare the column with the type that it has on the remote server."},
	{LJ_MAY_DIFFER,
	 "If the view's functions only read, declare them STABLE there. Take a LIMIT or a lock out of the view."},
	{LJ_PART_READ_WHOLE, "Join the tables of the lookup side on plain columns."},
	{LJ_UNSENT_JOIN, "Join each of its tables on a key that local rows give."},
	{LJ_FULL_JOIN, "If its rows without a match are not needed, use a left join."},
	{LJ_PRESERVED_SIDE, "If its rows without a match are not needed, use an inner join."},
};

static const char *
name_remote_column(const LjBaseColumn *base)
{
	foreach_ptr(DefElem, option, GetForeignColumnOptions(base->relid, base->attnum))
		if (strcmp(option->defname, "column_name") == 0)
			return quote_identifier(defGetString(option));
	return quote_identifier(get_attname(base->relid, base->attnum, false));
}

/*
 * NULL if an index finds the key, or there is no telling.  The catalog is not asked for
 * indexes on expressions, nor for those of single partitions.
 */
static const char *
hint_at_index_for(const LjRemoteKey *key)
{
	const LjBaseColumn *base = key->base;
	const LjRemoteTable *table = lj_remote->last_known_table(base->relid, base->user);
	const char *column = name_remote_column(base);

	if (table == NULL || !table->is_table || table->prunes_wrongly ||
		key->remote.indexed || key->remote.partly_indexed)
		return NULL;
	if (base->computed)
		return psprintf(
			"The key is an expression of column %s. Each request scans the remote table, unless that has an index on the expression.",
			column);
	if (key->remote.reach == LJ_REACH_SCAN)
		return psprintf(
			"Each request scans the remote table. Create an index there for column %s.",
			column);
	if (key->remote.leader != InvalidAttrNumber)
		return psprintf(
			"Column %s is only a later column of a remote index. Unless the query fixes the earlier ones, create an index that starts with it.",
			column);
	return psprintf(
		"No index finds column %s in all of the remote table. Create one there, unless each partition has its own.",
		column);
}

/* One key column with an index is enough, unless the columns are alternatives. */
static const char *
hint_at_index(const LjSource *source, Oid relid)
{
	const char *first = NULL;

	foreach_ptr(LjLeaf, leaf, source->leaves)
		foreach_ptr(const LjRemoteKey, key, leaf->remote_keys)
		{
			const char *hint;

			if (key->base->relid != relid || !lj_leaf_sends(leaf, key->column))
				continue;
			hint = hint_at_index_for(key);
			if (hint == NULL && !source->key->alternatives)
				return NULL;
			first = first != NULL ? first : hint;
		}
	return first;
}

static const char *
add_sentence(const char *text, const char *more)
{
	if (text == NULL || more == NULL)
		return text != NULL ? text : more;
	return psprintf("%s %s", text, more);
}

/* NULL if there is nothing to suggest. */
const char *
lj_hint_for(LjAdvice advice, Oid relid)
{
	Oid at_fault = OidIsValid(advice.culprit) ? advice.culprit : relid;
	const char *hint = advice.hint;

	if ((strcmp(advice.reason, LJ_NO_KEY_FILTER) == 0 ||
		 strcmp(advice.reason, LJ_KEY_STAYS_HERE) == 0) &&
		get_rel_relkind(at_fault) == RELKIND_FOREIGN_TABLE &&
		lj_wrapper_of(at_fault)->max_keys == 0)
		hint =
			"Its wrapper takes no keys. A named lookup can keep its rows between statements.";
	for (int i = 0; hint == NULL && i < lengthof(hints); i++)
		if (strcmp(advice.reason, hints[i].reason) == 0)
			hint = hints[i].hint;
	if (advice.read == LJ_READ_BY_KEY && advice.source != NULL)
		hint = add_sentence(hint, hint_at_index(advice.source, relid));
	if (advice.repeats)
		hint = add_sentence(hint, "To read it only once, put it in a MATERIALIZED CTE.");
	return hint;
}

/*
 * parents.c
 *		Finds the members of a chunk that wait only for each other.
 *
 * In a table with a foreign key to itself, a row fails by itself if its parent has yet to
 * be written.  Such rows can be written together, once those are left out whose parent is
 * missing, and their descendants.  The table has the last word, so it is enough to
 * compare values by their text.
 */
#include "postgres.h"

#include "access/table.h"
#include "parser/parse_relation.h"
#include "utils/lsyscache.h"

#include "named/load/job.h"
#include "shorthand.h"

/* A member that has a row. */
typedef struct Relative
{
	LjMember *member;
	List *children;	 /* that wait */
	bool has_parent; /* by the foreign key that it has failed? */
	bool is_stuck;
} Relative;

typedef struct Entry
{
	const char *text;
	Relative *relative;
} Entry;

static int
compare_entries(const void *a, const void *b)
{
	return strcmp(((const Entry *) a)->text, ((const Entry *) b)->text);
}

/* A row's values in some of the table's attributes.  NULL if it lacks any. */
static const char *
print_attributes(const LjLoadJob *job, Relation table, const LjMember *member,
				 const AttrNumber *attributes, int count)
{
	LjValues row = ((LjIncoming *) linitial(member->rows))->row;
	const char *text = "";

	for (int i = 0; i < count; i++)
	{
		const char *name = NameStr(*attnumAttName(table, attributes[i]));
		int column = job->shape->ncolumns - 1;

		while (column >= 0 &&
			   strcmp(NameStr(lj_column(job->definition, column)->attname), name) != 0)
			column--;
		if (column < 0 || row.nulls[column])
			return NULL;
		text = psprintf("%s\n%s", text,
						lj_print_value(lj_column(job->definition, column)->atttypid,
									   row.values[column]));
	}
	return text;
}

static void
link_by_key(const LjLoadJob *job, Relation table, const ForeignKeyCacheInfo *key,
			const List *relatives)
{
	const char *constraint = get_constraint_name(key->conoid);
	Entry *entries = palloc(list_length(relatives) * sizeof(Entry));
	int count = 0;

	foreach_ptr(Relative, parent, relatives)
	{
		entries[count] = (Entry){
			print_attributes(job, table, parent->member, key->confkey, key->nkeys),
			parent};
		count += entries[count].text != NULL;
	}
	qsort(entries, count, sizeof(Entry), compare_entries);
	foreach_ptr(Relative, child, relatives)
	{
		Entry wanted = {0};
		const Entry *found = NULL;

		if (child->member->awaited != NULL)
			wanted.text =
				print_attributes(job, table, child->member, key->conkey, key->nkeys);
		if (wanted.text != NULL)
			found = bsearch(&wanted, entries, count, sizeof(Entry), compare_entries);
		if (found == NULL)
			continue;
		found->relative->children = lappend(found->relative->children, child);
		child->has_parent |= strcmp(child->member->awaited, constraint) == 0;
	}
}

static List *
link_members(const LjLoadJob *job, const List *members)
{
	Relation table = table_open(job->source, NoLock);
	List *keys = copyObjectImpl(RelationGetFKeyList(table));
	List *relatives = NIL;

	foreach_ptr(LjMember, member, members)
		if (member->rows != NIL)
		{
			relatives = lappend(relatives, palloc(sizeof(Relative)));
			*(Relative *) llast(relatives) = (Relative){member};
		}
	foreach_ptr(const ForeignKeyCacheInfo, key, keys)
		if (key->confrelid == job->source)
			link_by_key(job, table, key, relatives);
	table_close(table, NoLock);
	return relatives;
}

static List *
add_stuck(List *stuck, Relative *relative)
{
	if (relative->is_stuck)
		return stuck;
	relative->is_stuck = true;
	return lappend(stuck, relative);
}

/* Of a chunk without versions, after each of its members has been tried. */
List *
lj_find_mutual(const LjLoadJob *job, const List *members)
{
	bool any_waits = false;
	List *relatives;
	List *stuck = NIL;
	List *mutual = NIL;

	foreach_ptr(const LjMember, member, members)
		any_waits |= member->awaited != NULL;
	if (!any_waits)
		return NIL;
	relatives = link_members(job, members);
	foreach_ptr(Relative, relative, relatives)
	{
		const LjMember *member = relative->member;

		if (member->is_postponed ||
			((LjIncoming *) linitial(member->rows))->reason != NULL ||
			(member->awaited != NULL && !relative->has_parent))
			stuck = add_stuck(stuck, relative);
	}
	for (int i = 0; i < list_length(stuck); i++)
		foreach_ptr(Relative, child, ((Relative *) list_nth(stuck, i))->children)
			stuck = add_stuck(stuck, child);
	foreach_ptr(const Relative, relative, relatives)
		if (relative->member->awaited != NULL && !relative->is_stuck)
			mutual = lappend(mutual, relative->member);
	return mutual;
}

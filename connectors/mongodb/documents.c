/*
 * documents.c
 *		Makes a document's rows: one for each key that was asked for and finds it.
 *
 * A column's name is a path.  As in a filter, a path leads through an array into each of
 * its documents, and a key finds each element of an array at its end.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "mongodb.h"

/* What a path leads to. */
typedef struct Reached
{
	List *fields;	 /* each a bson_iter_t */
	bool fanned_out; /* into the documents of an array */
} Reached;

/* One of the values that a key column has in a document. */
typedef struct Candidate
{
	bson_iter_t field;
	char *identity;
} Candidate;

typedef struct Row
{
	LjDocuments *documents;
	const bson_t *document;
	List **candidates; /* by key column */
	Candidate **chosen;
	bool made; /* have the other columns been read? */
} Row;

/* For what holds a bson_iter_t, which the driver may want aligned beyond MAXALIGN. */
static void *
alloc_aligned(Size size)
{
	Size alignment = __alignof__(bson_iter_t);

	return (void *) TYPEALIGN(alignment, palloc(size + alignment));
}

/* "members" is at the start of a document or an array. */
static void
follow(const bson_iter_t *members, bool in_array, const char *path, bool fanned_out,
	   Reached *reached)
{
	size_t length = strcspn(path, ".");
	bson_iter_t field = *members;
	bson_iter_t inner;

	check_stack_depth();
	if (bson_iter_find_w_len(&field, path, (int) length))
	{
		if (path[length] == '\0')
		{
			reached->fields =
				lappend(reached->fields,
						memcpy(alloc_aligned(sizeof(field)), &field, sizeof(field)));
			reached->fanned_out |= fanned_out;
		}
		else if (bson_iter_recurse(&field, &inner))
			follow(&inner, BSON_ITER_HOLDS_ARRAY(&field), path + length + 1, fanned_out,
				   reached);
	}
	for (field = *members; in_array && bson_iter_next(&field);)
		if (BSON_ITER_HOLDS_DOCUMENT(&field) && bson_iter_recurse(&field, &inner))
			follow(&inner, false, path, true, reached);
}

static Reached
reach(const Row *row, int column)
{
	Reached reached = {NIL};
	bson_iter_t top;

	if (bson_iter_init(&top, row->document))
		follow(&top, false, row->documents->paths[column], false, &reached);
	return reached;
}

/* The values from an array's documents make an array. */
static char *
column_text(const Row *row, int column)
{
	LjDocuments *documents = row->documents;
	Reached reached = reach(row, column);
	bson_iter_t field;
	bson_t array;
	ListCell *cell;

	if (reached.fields == NIL)
		return NULL;
	field = *(bson_iter_t *) linitial(reached.fields);
	if (reached.fanned_out)
	{
		bson_reinit(documents->scratch);
		BSON_APPEND_ARRAY_BEGIN(documents->scratch, "", &array);
		foreach(cell, reached.fields)
		{
			char index[16];

			bson_append_iter(&array, index, pg_ltoa(foreach_current_index(cell), index),
							 lfirst(cell));
		}
		bson_append_array_end(documents->scratch, &array);
		bson_iter_init_find(&field, documents->scratch, "");
	}
	return lj_mongodb_text(&field, documents->result.types[column],
						   documents->uuid_order);
}

static List *
add_candidate(List *candidates, const bson_iter_t *field)
{
	Candidate *candidate = alloc_aligned(sizeof(Candidate));

	candidate->field = *field;
	candidate->identity = lj_mongodb_identify(bson_iter_value(&candidate->field));
	return candidate->identity != NULL ? lappend(candidates, candidate) : candidates;
}

static List *
list_candidates(const Row *row, int column)
{
	List *candidates = NIL;
	ListCell *cell;

	foreach(cell, reach(row, column).fields)
	{
		const bson_iter_t *field = lfirst(cell);
		bson_iter_t item;

		if (!BSON_ITER_HOLDS_ARRAY(field) || !bson_iter_recurse(field, &item))
			candidates = add_candidate(candidates, field);
		else
			while (bson_iter_next(&item))
				candidates = add_candidate(candidates, &item);
	}
	return candidates;
}

static char *
key_text(const Row *row, int column, int key)
{
	const LjDocuments *documents = row->documents;
	bson_iter_t *field = &row->chosen[column]->field;
	Oid type = documents->result.types[column];
	char *text =
		lj_mongodb_spelling(bson_iter_value(field), &documents->keys[column], key);

	return text != NULL && type != JSONOID && type != JSONBOID
			   ? text
			   : lj_mongodb_text(field, type, documents->uuid_order);
}

static void
add_row(Row *row, int key)
{
	LjDocuments *documents = row->documents;
	int end = row->made ? documents->nkeys : documents->result.ncolumns;

	for (int i = 0; i < end; i++)
	{
		documents->column = i;
		documents->result.texts[i] =
			i < documents->nkeys ? key_text(row, i, key) : column_text(row, i);
	}
	documents->column = -1;
	row->made = true;
	lj_result_add(&documents->result);
}

/* Tries each combination of the candidates, from a column on. */
static void
add_matches(Row *row, int column, const char *identity)
{
	LjDocuments *documents = row->documents;
	const LjAsked *asked = NULL;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	if (column == documents->nkeys)
	{
		while ((asked = lj_mongodb_next_asked(documents->asked, identity, asked)) != NULL)
			if (documents->latest[asked->key] != documents->count)
			{
				documents->latest[asked->key] = documents->count;
				add_row(row, asked->key);
			}
		return;
	}
	if (column > 0 && !lj_mongodb_starts_asked(documents->asked, identity))
		return;
	foreach(cell, row->candidates[column])
	{
		char *longer;

		row->chosen[column] = lfirst(cell);
		longer = lj_mongodb_join(identity, row->chosen[column]->identity);
		add_matches(row, column + 1, longer);
		if (identity != NULL)
			pfree(longer);
	}
}

/* Forgets the rows of an earlier try. */
void
lj_mongodb_start_rows(LjDocuments *documents)
{
	tuplestore_clear(documents->result.set->setResult);
	documents->count = documents->surplus = 0;
	if (documents->nkeys > 0)
		documents->latest = palloc0(documents->keys[0].count * sizeof(uint64));
}

void
lj_mongodb_add_rows(LjDocuments *documents, const bson_t *document)
{
	MemoryContext old = MemoryContextSwitchTo(documents->result.row_context);
	Row row = {documents, document, palloc(documents->nkeys * sizeof(List *)),
			   palloc(documents->nkeys * sizeof(Candidate *))};

	documents->count++;
	for (int i = 0; i < documents->nkeys; i++)
		row.candidates[i] = list_candidates(&row, i);
	if (documents->nkeys > 0)
		add_matches(&row, 0, NULL);
	else
		add_row(&row, -1);
	documents->surplus += !row.made;
	MemoryContextSwitchTo(old);
	MemoryContextReset(documents->result.row_context);
}

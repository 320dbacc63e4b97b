/*
 * find.c
 *		mongodb_find(): the documents of some keys, as rows.
 *
 * A column's name is the path of its field, and the first columns are the key.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "mongodb.h"

#define FIRST_KEY_ARGUMENT 2

/* An inexact filter may bring this many documents in vain, and one for each of use. */
#define FREE_SURPLUS 2000

typedef struct Find
{
	LjServer server;
	char *collection_name;
	LjDocuments documents;
	bool exact; /* does the filter ask for nothing but the keys? */

	/* The driver's, to be freed whatever happens. */
	bson_t *filter;
	bson_t *options;
	mongoc_collection_t *collection;
	mongoc_cursor_t *cursor;
} Find;

PG_FUNCTION_INFO_V1(lj_mongodb_validator);

Datum
lj_mongodb_validator(PG_FUNCTION_ARGS)
{
	const char *const names[] = {"uri", "timeout", "uuid_representation", NULL};
	const char *const login[] = {"user", "password", NULL};
	List *options = lj_validate_options(fcinfo, names, login);

	if (lj_find_option(options, "uri") != NULL)
		lj_mongodb_check_uri(lj_find_option(options, "uri"));
	lj_mongodb_uuid_order(options);
	PG_RETURN_VOID();
}

/* Asks for whole top-level fields, since MongoDB refuses two paths that overlap. */
static void
build_options(const Find *find)
{
	const LjDocuments *documents = &find->documents;
	List *fields = NIL;
	bson_t projection;
	ListCell *cell;

	for (int i = 0; i < documents->result.ncolumns; i++)
		fields = list_append_unique(
			fields,
			makeString(pnstrdup(documents->paths[i], strcspn(documents->paths[i], "."))));
	BSON_APPEND_DOCUMENT_BEGIN(find->options, "projection", &projection);
	foreach(cell, fields)
		BSON_APPEND_BOOL(&projection, strVal(lfirst(cell)), true);
	if (!list_member(fields, makeString("_id")))
		BSON_APPEND_BOOL(&projection, "_id", false);
	bson_append_document_end(find->options, &projection);
	BSON_APPEND_INT32(find->options, "batchSize",
					  find->exact ? PG_INT32_MAX
								  : documents->keys[0].count + FREE_SURPLUS);
	if (documents->nkeys > 0)
		BSON_APPEND_INT32(find->options, "maxTimeMS", find->server.timeout);
}

/* To MongoDB, a collection with a misspelt name is an empty one. */
static void
check_collection(Find *find, mongoc_client_t *client)
{
	mongoc_database_t *database = mongoc_client_get_default_database(client);
	const bson_t *document;

	bson_reinit(find->options);
	BCON_APPEND(find->options, "nameOnly", BCON_BOOL(true), "authorizedCollections",
				BCON_BOOL(true), "filter", "{", "name", BCON_UTF8(find->collection_name),
				"}");
	mongoc_cursor_destroy(find->cursor);
	find->cursor = mongoc_database_find_collections_with_opts(database, find->options);
	mongoc_database_destroy(database);
	if (mongoc_cursor_next(find->cursor, &document) ||
		mongoc_cursor_error(find->cursor, NULL))
		return;
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("the collection does not exist on MongoDB server \"%s\"",
				   find->server.name));
}

/* Returns false if it has stopped because the filter is too far from exact. */
static bool
read_documents(Find *find)
{
	LjDocuments *documents = &find->documents;
	const bson_t *document;

	bson_reinit(find->filter);
	bson_reinit(find->options);
	find->exact =
		documents->nkeys == 0 ||
		lj_mongodb_filter(documents->asked, documents->paths, find->exact, find->filter);
	build_options(find);
	lj_mongodb_start_rows(documents);
	mongoc_cursor_destroy(find->cursor);
	find->cursor = mongoc_collection_find_with_opts(find->collection, find->filter,
													find->options, NULL);
	while (mongoc_cursor_next(find->cursor, &document))
	{
		lj_mongodb_add_rows(documents, document);
		if (!find->exact &&
			documents->surplus > FREE_SURPLUS + documents->count - documents->surplus)
			return false;
	}
	return true;
}

/* It waits for no server: closing an open cursor would. */
static void
release(Find *find)
{
	lj_mongodb_waits.abandoning = true;
	mongoc_cursor_destroy(find->cursor);
	lj_mongodb_waits.abandoning = false;
	find->cursor = NULL;
	mongoc_collection_destroy(find->collection);
	bson_destroy(find->options);
	bson_destroy(find->filter);
	bson_destroy(find->documents.scratch);
}

/* An LjAttempt. */
static bool
attempt(void *arg, mongoc_client_t *client, bson_error_t *error)
{
	Find *find = arg;
	bool failed = false;

	find->filter = bson_new();
	find->options = bson_new();
	find->documents.scratch = bson_new();
	find->collection = mongoc_client_get_collection(
		client, mongoc_uri_get_database(mongoc_client_get_uri(client)),
		find->collection_name);
	PG_TRY();
	{
		while (!read_documents(find))
			find->exact = true;
		if (find->documents.count == 0 && !mongoc_cursor_error(find->cursor, NULL))
			check_collection(find, client);
		failed = mongoc_cursor_error(find->cursor, error);
	}
	PG_FINALLY();
	{
		release(find);
	}
	PG_END_TRY();
	return !failed;
}

static void
report_place(void *arg)
{
	const Find *find = arg;
	const char *name = lj_printable(find->collection_name, NAMEDATALEN);

	if (find->documents.column < 0)
		errcontext("MongoDB collection \"%s\"", name);
	else
		errcontext("field \"%s\" of MongoDB collection \"%s\"",
				   lj_column_name(&find->documents.result, find->documents.column), name);
}

static void
read_arguments(LjDocuments *documents, FunctionCallInfo fcinfo)
{
	int ncolumns = documents->result.ncolumns;

	documents->nkeys = PG_NARGS() - FIRST_KEY_ARGUMENT;
	documents->keys = palloc(documents->nkeys * sizeof(LjKeyArray));
	documents->paths = palloc(ncolumns * sizeof(char *));
	for (int i = 0; i < documents->nkeys; i++)
	{
		documents->keys[i] = lj_key_array(fcinfo, FIRST_KEY_ARGUMENT + i);
		if (i >= ncolumns || documents->keys[i].count != documents->keys[0].count)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("the arrays of keys must have one length, and a column each"));
	}
	for (int i = 0; i < ncolumns; i++)
		if (*(documents->paths[i] = lj_to_utf8(lj_column_name(&documents->result, i))) ==
			'$')
			ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("the name of a field cannot start with \"$\""));
	if (documents->nkeys > 0)
		documents->asked =
			lj_mongodb_key_set(documents->keys, documents->nkeys, documents->uuid_order);
}

PG_FUNCTION_INFO_V1(lj_mongodb_find);

Datum
lj_mongodb_find(PG_FUNCTION_ARGS)
{
	Find *find = palloc(sizeof(Find));
	ErrorContextCallback context = {error_context_stack, report_place, find};

	*find = (Find){
		lj_open_server(TextDatumGetCString(PG_GETARG_DATUM(0)), "lookupjoin_mongodb"),
		lj_to_utf8(TextDatumGetCString(PG_GETARG_DATUM(1))),
		{lj_result_begin(fcinfo), .column = -1}};
	if (*find->collection_name == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("the name of a MongoDB collection cannot be empty"));
	find->documents.uuid_order = lj_mongodb_uuid_order(find->server.options);
	read_arguments(&find->documents, fcinfo);
	error_context_stack = &context;
	lj_mongodb_try(&find->server, attempt, find);
	error_context_stack = context.previous;
	return (Datum) 0;
}

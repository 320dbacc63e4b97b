/*
 * get.c
 *		hbase_get(): the rows of some keys, by the REST gateway's multiget.
 *
 * The first column is the row key, and each other is named family:qualifier.  Rows are
 * fetched whole, because the gateway leaves out a row that has none of the named columns.
 *
 * An older multiget also leaves out a row that it has failed to read (HBASE-28523).  A
 * scan does report the failure, so there each key without a row is scanned for.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "hbase.h"

/* Newer gateways take 64 kB with the headers; older ones and proxies take 8 kB. */
#define MAX_URL_LENGTH 60000
#define USUAL_URL_LENGTH 6000

/* A gateway may be replaced while a session lasts. */
#define RECHECK_MS 60000

#define NO_ROWS "No rows found"

typedef struct Get
{
	LjServer server;
	char *table;
	char *table_url;
	LjResult result;
	bytea **names; /* of the columns after the first, in UTF-8 */
	int column;	   /* that is being read, or -1 */
	LjRowKey *keys;
	int nkeys;
	List *bounds; /* where the keys of each request start, and where the last one's end */
	LjReply refusal; /* the reply that has called off the requests */
} Get;

PG_FUNCTION_INFO_V1(lj_hbase_validator);

Datum
lj_hbase_validator(PG_FUNCTION_ARGS)
{
	const char *const names[] = {"url",		"timeout", "connections", "max_url_length",
								 "ca_file", NULL};
	const char *const login[] = {"user", "password", "keytab", "ticket_cache", NULL};
	const char *const files[] = {"ca_file", "keytab", "ticket_cache"};
	List *options = lj_validate_options(fcinfo, names, login);

	if (lj_find_option(options, "url") != NULL)
		lj_hbase_check_url(lj_find_option(options, "url"));
	lj_integer_option(options, "connections", 0, 0);
	lj_integer_option(options, "max_url_length", 0, 0);
	for (int i = 0; i < lengthof(files); i++)
		if (lj_find_option(options, files[i]) != NULL)
			lj_require_superuser(files[i]);
	PG_RETURN_VOID();
}

static void
add_row(Get *get, LjRowKey *key, JsonbValue *row)
{
	LjResult *result = &get->result;
	MemoryContext old = MemoryContextSwitchTo(result->row_context);
	bytea **values = palloc0(result->ncolumns * sizeof(bytea *));

	values[0] = key->bytes;
	lj_hbase_read_cells(row, get->names, result->ncolumns - 1, values + 1);
	for (get->column = 0; get->column < result->ncolumns; get->column++)
		result->texts[get->column] =
			values[get->column] != NULL
				? lj_hbase_text(values[get->column], result->types[get->column])
				: NULL;
	get->column = -1;
	if (!key->found)
		lj_result_add(result);
	key->found = true;
	MemoryContextSwitchTo(old);
	MemoryContextReset(result->row_context);
}

static void
refuse_old_gateway(const Get *get)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg(
			"HBase server \"%s\" cannot be asked for a key that is not UTF-8 or ends in \"*\"",
			get->server.name),
		errdetail(
			"Its gateway does not take keys in base64, as that of HBase 2.6 does."));
}

static bool
says_no_rows(LjReply reply)
{
	return reply.status == 404 && strncmp(reply.body, NO_ROWS, strlen(NO_ROWS)) == 0;
}

static bool
receive_multiget(void *arg, int place, LjReply reply)
{
	Get *get = arg;
	LjRowKey *keys = &get->keys[list_nth_int(get->bounds, place)];
	int count = list_nth_int(get->bounds, place + 1) - list_nth_int(get->bounds, place);
	ListCell *cell;

	if (reply.status != 200 && !says_no_rows(reply))
	{
		get->refusal = reply;
		return false;
	}
	foreach(cell, reply.status == 200 ? lj_hbase_rows(reply) : NIL)
	{
		bytea *name = lj_hbase_row_key(lfirst(cell));
		LjRowKey *key = lj_hbase_find_key(keys, count, name);

		if (key == NULL && keys->binary)
			refuse_old_gateway(get);
		if (key == NULL && (key = lj_hbase_find_echo(keys, count, name)) == NULL)
			ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
					errmsg("HBase server \"%s\" sent a row that was not asked for",
						   get->server.name));
		add_row(get, key, lfirst(cell));
	}
	return true;
}

/* A row that has been written since the multiget is as good as one from before. */
static bool
receive_scan(void *arg, int place, LjReply reply)
{
	Get *get = arg;
	ListCell *cell;

	if (reply.status != 200)
	{
		get->refusal = reply;
		return false;
	}
	foreach(cell, lj_hbase_rows(reply))
	{
		LjRowKey *key =
			lj_hbase_find_key(get->keys, get->nkeys, lj_hbase_row_key(lfirst(cell)));

		if (key != NULL)
			add_row(get, key, lfirst(cell));
	}
	return true;
}

/* Gateways differ in how they say that a table is missing.  Its schema is for admins. */
static void
request_all(Get *get, const List *urls, LjReceiver receive)
{
	long status;

	lj_hbase_fetch_all(&get->server, urls, receive, get);
	status = get->refusal.status;
	if (status == 0)
		return;
	if ((status == 400 || status == 404 || status >= 500) &&
		lj_hbase_fetch(&get->server, psprintf("%s/exists", get->table_url)).status == 404)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table \"%s\" does not exist on HBase server \"%s\"", get->table,
					   get->server.name));
	lj_hbase_report(&get->server, get->refusal);
}

/* No request mixes encodings, or has a key that an echo of another could be taken for. */
static void
multiget(Get *get)
{
	int longest =
		lj_integer_option(get->server.options, "max_url_length", 0, MAX_URL_LENGTH);
	int usual =
		lj_integer_option(get->server.options, "max_url_length", 0, USUAL_URL_LENGTH);
	List *urls = NIL;
	StringInfo url = NULL;
	bool alone = false;

	for (int i = 0; i < get->nkeys; i++)
	{
		LjRowKey *key = &get->keys[i];
		char *parameter = lj_hbase_key_parameter(key);
		bool follows = i > 0 && !alone && key->binary == key[-1].binary;

		CHECK_FOR_INTERRUPTS();
		alone =
			!key->binary && lj_hbase_find_echo(get->keys, get->nkeys, key->bytes) != NULL;
		if (!follows || alone || url->len + strlen(parameter) > usual)
		{
			url = makeStringInfo();
			appendStringInfo(url, "%s/multiget?v=1%s", get->table_url,
							 key->binary ? "&e=b64" : "");
			urls = lappend(urls, NULL);
			get->bounds = lappend_int(get->bounds, i);
		}
		appendStringInfoString(url, parameter);
		llast(urls) = url->data;
		if (url->len > longest)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("a key is too long for a URL of %d characters", longest),
					errhint("The server's option \"max_url_length\" sets that limit."));
	}
	get->bounds = lappend_int(get->bounds, get->nkeys);
	request_all(get, urls, receive_multiget);
}

/* An older gateway takes base64 for the key itself.  A newer one rejects what is none. */
static void
check_base64(Get *get)
{
	LjReply reply = lj_hbase_fetch(
		&get->server, psprintf("%s/multiget?e=b64&row=%%21", get->table_url));

	if (reply.status == 200 || reply.status == 404)
		refuse_old_gateway(get);
	if (reply.status != 400 && reply.status != 500)
		lj_hbase_report(&get->server, reply);
}

/* No version number is to be had, so make a multiget fail, and see if that shows. */
static bool
reports_failures(const Get *get)
{
	LjGateway *gateway = lj_hbase_gateway(&get->server);
	TimestampTz now = GetCurrentTimestamp();

	if (TimestampDifferenceExceeds(gateway->checked, now, RECHECK_MS))
	{
		LjReply reply = lj_hbase_fetch(
			&get->server,
			psprintf("%s/multiget/lookupjoin_probe?row=a&row=b", get->table_url));

		gateway->reports_failures = strstr(reply.body, "NoSuchColumnFamily") != NULL;
		gateway->checked = now;
	}
	return gateway->reports_failures;
}

/* Makes sure that the keys which have got no row have none. */
static void
confirm_misses(Get *get)
{
	int missed[2] = {0, 0}; /* by whether they are binary */
	int found[2] = {0, 0};
	List *urls = NIL;

	for (int i = 0; i < get->nkeys; i++)
		(get->keys[i].found ? found : missed)[get->keys[i].binary]++;
	if (missed[false] + missed[true] == 0 || reports_failures(get))
		return;
	if (missed[true] > 0 && found[true] == 0)
		check_base64(get);
	for (const LjRowKey *key = get->keys; key < get->keys + get->nkeys; key++)
	{
		const char *parameters;

		if (key->found)
			continue;
		if ((parameters = lj_hbase_scan_parameters(key)) == NULL)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"HBase server \"%s\" sent no row for a key, and cannot show that there is none",
					get->server.name),
				errdetail(
					"Its gateway hides failures, and cannot scan for a key that is not UTF-8."),
				errhint("Use the gateway of HBase 2.6.1 or later."));
		urls = lappend(urls, psprintf("%s/*?%s", get->table_url, parameters));
	}
	request_all(get, urls, receive_scan);
}

static void
report_place(void *arg)
{
	const Get *get = arg;

	if (get->column < 0)
		errcontext("HBase table \"%s\"", get->table);
	else
		errcontext("column \"%s\" of HBase table \"%s\"",
				   lj_column_name(&get->result, get->column), get->table);
}

static void
prepare_columns(Get *get, Oid key_type)
{
	LjResult *result = &get->result;

	if (key_type != result->types[0])
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the keys have type %s, but the first column has type %s",
					   format_type_be(key_type), format_type_be(result->types[0])));
	get->names = palloc(result->ncolumns * sizeof(bytea *));
	for (int i = 1; i < result->ncolumns; i++)
	{
		const char *name = lj_column_name(result, i);

		if (strchr(name, ':') == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("column \"%s\" is not named as \"family:qualifier\"", name));
		lj_hbase_check_type(result->types[i]);
		get->names[i - 1] = cstring_to_text(lj_to_utf8(name));
	}
}

static char *
locate_table(const Get *get)
{
	char *url = pstrdup(lj_find_option(get->server.options, "url"));
	char *name = lj_to_utf8(get->table);

	if (strspn(get->table, ".") == strlen(get->table) || strchr(get->table, '/') != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("\"%s\" is not the name of an HBase table", get->table));
	for (char *end = url + strlen(url); end[-1] == '/'; end--)
		end[-1] = '\0';
	return psprintf("%s/%s", url, lj_hbase_escape(name, (int) strlen(name)));
}

PG_FUNCTION_INFO_V1(lj_hbase_get);

Datum
lj_hbase_get(PG_FUNCTION_ARGS)
{
	Get get = {
		lj_open_server(TextDatumGetCString(PG_GETARG_DATUM(0)), "lookupjoin_hbase"),
		TextDatumGetCString(PG_GETARG_DATUM(1)), .result = lj_result_begin(fcinfo),
		.column = -1};
	ErrorContextCallback context = {error_context_stack, report_place, &get};
	LjKeyArray keys = lj_key_array(fcinfo, 2);

	get.table_url = locate_table(&get);
	prepare_columns(&get, keys.type);
	get.keys = lj_hbase_keys(&keys, &get.nkeys);
	error_context_stack = &context;
	multiget(&get);
	confirm_misses(&get);
	error_context_stack = context.previous;
	return (Datum) 0;
}

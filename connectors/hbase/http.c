/*
 * http.c
 *		Makes requests to a REST gateway side by side, over kept connections.
 */
#include "postgres.h"

#include <curl/curl.h>

#include "utils/memutils.h"

#include "hbase.h"

/* Parsing a reply takes several times its size. */
#define MAX_REPLY_MB 64

#define DEFAULT_CONNECTIONS 8

/* A cancel is noticed after this long. */
#define SLICE_MS 100

/* One request under way. */
typedef struct Download
{
	CURL *handle; /* NULL if there is none */
	int place;	  /* of its URL */
	char *data;
	Size length;
	Size room;
	char failure[CURL_ERROR_SIZE];
} Download;

typedef struct Fetch
{
	const LjServer *server;
	CURLM *connections;
	bool kerberos;
	Download *downloads;
	int width; /* how many of those there are */
	uint32 wait_event;
} Fetch;

/* libcurl has Kerberos find its credentials, which looks in the environment. */
static const char *const kerberos_variables[] = {"KRB5CCNAME", "KRB5_CLIENT_KTNAME"};

/* No message repeats the text, in case it does hold a password. */
void
lj_hbase_check_url(const char *url)
{
	if (pg_strncasecmp(url, "http://", 7) != 0 && pg_strncasecmp(url, "https://", 8) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"url\" must start with http:// or https://"));
	if (strpbrk(url, "@?#") != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"url\" must not hold a user, a password or a query"),
				errhint("Everybody can read it. Put a login in a user mapping."));
}

/* It must not raise an error.  Taking nothing ends the transfer. */
static size_t
take_bytes(const char *bytes, size_t unused, size_t count, void *arg)
{
	Download *download = arg;
	Size needed = download->length + count + 1;

	if (needed > (Size) MAX_REPLY_MB * 1024 * 1024)
		return 0;
	if (needed > download->room)
	{
		char *larger = palloc_extended(2 * needed, MCXT_ALLOC_NO_OOM);

		if (larger == NULL)
			return 0;
		memcpy(larger, download->data, download->length);
		pfree(download->data);
		download->data = larger;
		download->room = 2 * needed;
	}
	memcpy(download->data + download->length, bytes, count);
	download->length += count;
	return count;
}

static void
close_gateway(void *arg)
{
	curl_multi_cleanup(((LjGateway *) arg)->connections);
}

static void *
allocated(void *handle)
{
	if (handle == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	return handle;
}

LjGateway *
lj_hbase_gateway(const LjServer *server)
{
	LjGateway *gateway = lj_keep(server, sizeof(LjGateway), close_gateway);

	if (gateway->connections == NULL)
		gateway->connections = allocated(curl_multi_init());
	return gateway;
}

static bool
uses_kerberos(const LjServer *server)
{
	return lj_find_option(server->options, "keytab") != NULL ||
		   lj_find_option(server->options, "ticket_cache") != NULL;
}

static void
start(const Fetch *fetch, Download *download, int place, const char *url)
{
	static struct curl_slist accept = {"Accept: application/json"};
	const LjServer *server = fetch->server;
	const char *user = fetch->kerberos ? "" : lj_utf8_option(server, "user");
	const char *password = fetch->kerberos ? "" : lj_utf8_option(server, "password");
	const char *ca_file = lj_find_option(server->options, "ca_file");
	CURL *handle;

	*download = (Download){NULL, place, palloc(1), 0, 1};
	download->handle = handle = allocated(curl_easy_init());
	curl_easy_setopt(handle, CURLOPT_URL, url);
	curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(handle, CURLOPT_PROXY, "");
	curl_easy_setopt(handle, CURLOPT_HTTPHEADER, &accept);
	curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long) server->timeout);
	curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_bytes);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, download);
	curl_easy_setopt(handle, CURLOPT_PRIVATE, download);
	curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, download->failure);
	curl_easy_setopt(handle, CURLOPT_HTTPAUTH,
					 fetch->kerberos ? CURLAUTH_NEGOTIATE : CURLAUTH_BASIC);
	curl_easy_setopt(handle, CURLOPT_USERNAME, user);
	curl_easy_setopt(handle, CURLOPT_PASSWORD, password);
	if (ca_file != NULL)
		curl_easy_setopt(handle, CURLOPT_CAINFO, ca_file);
	if (curl_multi_add_handle(fetch->connections, handle) != CURLM_OK)
		allocated(NULL);
}

static void
stop(const Fetch *fetch, Download *download)
{
	if (download->handle == NULL)
		return;
	curl_multi_remove_handle(fetch->connections, download->handle);
	curl_easy_cleanup(download->handle);
	download->handle = NULL;
}

/* Waits until a request has its whole reply, whatever the status. */
static Download *
next_finished(const Fetch *fetch, LjReply *reply)
{
	Download *download;
	CURLMsg *message;
	CURLcode code;
	int count;

	for (bool first = true;
		 (message = curl_multi_info_read(fetch->connections, &count)) == NULL;
		 first = false)
	{
		CURLMcode failure;

		pgstat_report_wait_start(fetch->wait_event);
		failure = first ? CURLM_OK
						: curl_multi_poll(fetch->connections, NULL, 0, SLICE_MS, NULL);
		pgstat_report_wait_end();
		CHECK_FOR_INTERRUPTS();
		if (failure != CURLM_OK ||
			(failure = curl_multi_perform(fetch->connections, &count)) != CURLM_OK)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("request to HBase server \"%s\" failed: %s",
						   fetch->server->name, curl_multi_strerror(failure)));
	}
	code = message->data.result;
	curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, (char **) &download);
	if (code == CURLE_WRITE_ERROR)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a reply of HBase server \"%s\" is too long", fetch->server->name),
				errdetail("The most is %d MB.", MAX_REPLY_MB),
				errhint("Lower the lookup's option \"batch_size\"."));
	if (code != CURLE_OK)
		ereport(ERROR,
				errcode(code == CURLE_AUTH_ERROR
							? ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION
							: ERRCODE_CONNECTION_FAILURE),
				errmsg("request to HBase server \"%s\" failed: %s", fetch->server->name,
					   lj_printable(*download->failure ? download->failure
													   : curl_easy_strerror(code),
									CURL_ERROR_SIZE)));
	curl_easy_getinfo(download->handle, CURLINFO_RESPONSE_CODE, &reply->status);
	download->data[download->length] = '\0';
	reply->body = download->data;
	stop(fetch, download);
	return download;
}

static void
run(const Fetch *fetch, const List *urls, LjReceiver receive, void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin HBase reply", ALLOCSET_DEFAULT_SIZES);
	bool wanted = true;

	for (int i = 0; i < fetch->width; i++)
		start(fetch, &fetch->downloads[i], i, list_nth(urls, i));
	for (int next = fetch->width; wanted && next < list_length(urls) + fetch->width;
		 next++)
	{
		LjReply reply;
		Download *download = next_finished(fetch, &reply);
		int place = download->place;
		MemoryContext old;

		if (next < list_length(urls))
			start(fetch, download, next, list_nth(urls, next));
		old = MemoryContextSwitchTo(scratch);
		wanted = receive(arg, place, reply);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
		if (wanted)
			pfree(reply.body);
	}
	MemoryContextDelete(scratch);
}

/* Sets the variables to these values, and leaves their old ones in their place. */
static void
swap_environment(const char **values)
{
	for (int i = 0; i < lengthof(kerberos_variables); i++)
	{
		const char *old = getenv(kerberos_variables[i]);

		if (values[i] != NULL)
			setenv(kerberos_variables[i], values[i], true);
		else
			unsetenv(kerberos_variables[i]);
		values[i] = old != NULL ? pstrdup(old) : NULL;
	}
}

/*
 * Replies are received as they come, in a memory context that is then reset.  The body of
 * one that calls off the others stays.
 */
void
lj_hbase_fetch_all(const LjServer *server, const List *urls, LjReceiver receive,
				   void *arg)
{
	const char *keytab = lj_find_option(server->options, "keytab");
	const char *cache = lj_find_option(server->options, "ticket_cache");
	int width =
		Min(lj_integer_option(server->options, "connections", 0, DEFAULT_CONNECTIONS),
			list_length(urls));
	const Fetch fetch = {server,
						 lj_hbase_gateway(server)->connections,
						 uses_kerberos(server),
						 palloc0(width * sizeof(Download)),
						 width,
						 lj_store_wait_event("LookupJoinHBase")};
	const char **values = palloc(sizeof(kerberos_variables));

	/* Without a cache of its own, a keytab would lose to the account's tickets. */
	values[0] = cache != NULL || keytab == NULL ? cache : psprintf("MEMORY:%s", keytab);
	values[1] = keytab != NULL ? keytab : "FILE:" DEVNULL;
	if (fetch.kerberos)
		swap_environment(values);
	PG_TRY();
	{
		run(&fetch, urls, receive, arg);
	}
	PG_FINALLY();
	{
		for (int i = 0; i < fetch.width; i++)
			stop(&fetch, &fetch.downloads[i]);
		if (fetch.kerberos)
			swap_environment(values);
	}
	PG_END_TRY();
}

static bool
keep_reply(void *arg, int place, LjReply reply)
{
	*(LjReply *) arg = reply;
	return false;
}

LjReply
lj_hbase_fetch(const LjServer *server, char *url)
{
	LjReply reply;

	lj_hbase_fetch_all(server, list_make1(url), keep_reply, &reply);
	return reply;
}

/* For a status that the caller has no use for. */
void
lj_hbase_report(const LjServer *server, LjReply reply)
{
	ereport(
		ERROR,
		errcode(reply.status == 401	  ? ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION
				: reply.status == 403 ? ERRCODE_INSUFFICIENT_PRIVILEGE
									  : ERRCODE_FDW_ERROR),
		errmsg("request to HBase server \"%s\" failed with HTTP status %ld", server->name,
			   reply.status),
		errdetail("The reply starts with: %s", lj_printable(reply.body, 200)),
		reply.status == 414 || reply.status == 431
			? errhint("Lower the server's option \"max_url_length\".")
		: reply.status == 401 && uses_kerberos(server)
			? errhint(
				  "Kerberos may have given no ticket. Try \"curl --negotiate\" as the account that runs PostgreSQL.")
			: 0);
}

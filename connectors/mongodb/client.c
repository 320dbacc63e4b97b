/*
 * client.c
 *		Keeps a session's connections to MongoDB, and tries a request until it is served.
 *
 * Between its own tries the driver would sleep where no cancel reaches it, and it never
 * tries a cursor's later batches again.  So it tries once, and the rest is done here.
 */
#include "postgres.h"

#include "storage/latch.h"
#include "utils/timestamp.h"

#include "mongodb.h"

/*
 * The driver waits for every member of a set to answer, so one that hangs holds up the
 * others.  It is left behind after this long, which doubles with each try.
 */
#define FIRST_PATIENCE_MS 1000

#define PAUSE_MS 100

/* MongoDB's own error codes. */
#define UNAUTHORIZED 13
#define MAX_TIME_EXPIRED 50

/* Those of a member that is out of reach, stops, steps down, or has lost the cursor. */
static const uint32 failover_codes[] = {6,	 7,	   43,	  89,	 91,	134,   189,
										262, 9001, 10107, 11600, 11602, 13435, 13436};

typedef struct Client
{
	mongoc_client_t *handle;
	bool retries;	 /* unless the URI says retryReads=false */
	bool patient;	 /* does the URI have a connectTimeoutMS of its own? */
	bool replicated; /* has it met a replica set or a sharded cluster? */
	bool served;	 /* has it had an answer? */
	int failover_ms; /* how long it waits for another member to take over */
} Client;

/*
 * The driver blames a login for a connection that is lost during it, and itself for a
 * failed greeting.
 */
static bool
is_passing(const bson_error_t *error)
{
	for (int i = 0; error->domain == MONGOC_ERROR_SERVER && i < lengthof(failover_codes);
		 i++)
		if (error->code == failover_codes[i])
			return true;
	return lj_mongodb_waits.was_cut ||
		   (error->domain == MONGOC_ERROR_CLIENT &&
			error->code == MONGOC_ERROR_STREAM_CONNECT) ||
		   error->domain == MONGOC_ERROR_STREAM ||
		   error->domain == MONGOC_ERROR_SERVER_SELECTION;
}

static int
sqlstate_of(const bson_error_t *error)
{
	if (!is_passing(error) && error->domain == MONGOC_ERROR_CLIENT &&
		error->code == MONGOC_ERROR_CLIENT_AUTHENTICATE)
		return ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
	if (error->domain == MONGOC_ERROR_SERVER && error->code == UNAUTHORIZED)
		return ERRCODE_INSUFFICIENT_PRIVILEGE;
	if (is_passing(error) ||
		(error->domain == MONGOC_ERROR_SERVER && error->code == MAX_TIME_EXPIRED))
		return ERRCODE_CONNECTION_FAILURE;
	return ERRCODE_FDW_ERROR;
}

static void
report(const LjServer *server, const bson_error_t *error)
{
	const char *cause =
		lj_printable(lj_mongodb_waits.failure, sizeof(lj_mongodb_waits.failure));

	ereport(ERROR, errcode(sqlstate_of(error)),
			errmsg("request to MongoDB server \"%s\" failed: %s", server->name,
				   lj_printable(error->message, sizeof(error->message))),
			*cause != '\0' && is_passing(error)
				? errdetail("Could not connect to %s.", cause)
				: 0);
}

static void
set_default(mongoc_uri_t *uri, const char *option, int32 value)
{
	if (mongoc_uri_get_option_as_int32(uri, option, 0) <= 0)
		mongoc_uri_set_option_as_int32(uri, option, value);
}

static Client
create_client(const LjServer *server)
{
	mongoc_uri_t *uri = lj_mongodb_uri(server);
	Client client = {
		.retries = mongoc_uri_get_option_as_bool(uri, MONGOC_URI_RETRYREADS, true),
		.patient =
			mongoc_uri_get_option_as_int32(uri, MONGOC_URI_CONNECTTIMEOUTMS, 0) > 0,
		.failover_ms = mongoc_uri_get_option_as_int32(
			uri, MONGOC_URI_SERVERSELECTIONTIMEOUTMS, server->timeout)};
	bson_error_t error;

	set_default(uri, MONGOC_URI_CONNECTTIMEOUTMS, server->timeout);
	set_default(uri, MONGOC_URI_SOCKETTIMEOUTMS, server->timeout);
	mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYREADS, false);
	mongoc_uri_set_option_as_bool(uri, MONGOC_URI_SERVERSELECTIONTRYONCE, true);
	client.handle = mongoc_client_new_from_uri_with_error(uri, &error);
	mongoc_uri_destroy(uri);
	if (client.handle == NULL)
		report(server, &error);
	mongoc_client_set_error_api(client.handle, MONGOC_ERROR_API_VERSION_2);
	mongoc_client_set_stream_initiator(client.handle, lj_mongodb_connect, NULL);
	return client;
}

static void
close_client(void *arg)
{
	lj_mongodb_waits.abandoning = true;
	mongoc_client_destroy(((Client *) arg)->handle);
	lj_mongodb_waits.abandoning = false;
}

static void
note_members(Client *client)
{
	size_t count;
	mongoc_server_description_t **members =
		mongoc_client_get_server_descriptions(client->handle, &count);

	for (size_t i = 0; i < count; i++)
	{
		const char *type = mongoc_server_description_type(members[i]);

		client->replicated |=
			strcmp(type, "Standalone") != 0 && strcmp(type, "Unknown") != 0;
	}
	mongoc_server_descriptions_destroy_all(members, count);
}

/*
 * After a failure the driver shuns a server for five seconds.  A new client does not, but
 * only the old one knows the members that the URI leaves out.
 */
static void
recover(Client *client)
{
	if (!client->replicated)
		lj_drop_kept(client);
}

static bool
try_once(Client *client, LjAttempt attempt, void *arg, bson_error_t *error)
{
	bool served = false;

	PG_TRY();
	{
		served = attempt(arg, client->handle, error);
	}
	PG_CATCH();
	{
		note_members(client);
		recover(client);
		PG_RE_THROW();
	}
	PG_END_TRY();
	if (!served || !client->served)
		note_members(client);
	client->served |= served;
	return served;
}

/*
 * A lost connection is tried once more.  Where another member may take over, tries go on
 * for the failover time, counted from the first failure.
 */
void
lj_mongodb_try(const LjServer *server, LjAttempt attempt, void *arg)
{
	TimestampTz deadline = 0;
	int64 patience = FIRST_PATIENCE_MS;

	for (int tries = 0;; tries++)
	{
		Client *client = lj_keep(server, sizeof(Client), close_client);
		bson_error_t error;
		bool worth_it;

		if (client->handle == NULL)
			*client = create_client(server);
		lj_mongodb_waits =
			(LjWaits){.event = lj_store_wait_event("LookupJoinMongoDB"),
					  .patience = client->patient ? PG_INT32_MAX
												  : (int) Min(patience, PG_INT32_MAX)};
		if (try_once(client, attempt, arg, &error))
			return;
		if (tries == 0)
			deadline =
				TimestampTzPlusMilliseconds(GetCurrentTimestamp(), client->failover_ms);
		worth_it = lj_mongodb_waits.ran_out ||
				   (error.domain == MONGOC_ERROR_SERVER_SELECTION
						? client->replicated
						: client->retries && (client->replicated || tries == 0));
		if (lj_mongodb_waits.ran_out)
			patience = Min(2 * patience, PG_INT32_MAX);
		recover(client);
		CHECK_FOR_INTERRUPTS();
		if (!worth_it || !is_passing(&error) || GetCurrentTimestamp() >= deadline)
			report(server, &error);
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 tries == 0 ? 0 : PAUSE_MS, lj_mongodb_waits.event);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

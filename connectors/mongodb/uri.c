/*
 * uri.c
 *		Checks a server's connection string, and adds a user's login to it.
 *
 * No message repeats the string, in case it does hold a password.
 */
#include "postgres.h"

#include "mongodb.h"

#define EXAMPLE "Give one such as mongodb://localhost:27017/shop."

/* What the driver wants to see in a string before it accepts some mechanisms. */
static const char *const stand_ins[] = {"", "user@", "user:password@"};

/* "needed" is set to how many parts of a login its mechanism calls for. */
static mongoc_uri_t *
parse(const char *text, int *needed)
{
	static bool started = false;
	const char *hosts;

	if (!started)
	{
		/* A process that PostgreSQL ends would leave the driver's counters behind. */
		setenv("MONGOC_DISABLE_SHM", "1", true);
		mongoc_init();
		mongoc_log_set_handler(NULL, NULL);
		started = true;
	}
	text = lj_to_utf8(text);
	hosts = strstr(text, "://");
	for (*needed = 0; hosts != NULL && *needed < lengthof(stand_ins); ++*needed)
	{
		mongoc_uri_t *uri =
			mongoc_uri_new(psprintf("%.*s://%s%s", (int) (hosts - text), text,
									stand_ins[*needed], hosts + strlen("://")));

		if (uri != NULL)
			return uri;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("option \"uri\" is not a MongoDB connection string"),
			errhint(EXAMPLE));
}

/* Would it read this machine's files, or log in as the account that runs PostgreSQL? */
static bool
uses_machine(const mongoc_uri_t *uri)
{
	const char *mechanism = mongoc_uri_get_auth_mechanism(uri);

	for (const mongoc_host_list_t *host = mongoc_uri_get_hosts(uri); host != NULL;
		 host = host->next)
		if (host->family == AF_UNIX)
			return true;
	return mongoc_uri_has_option(uri, MONGOC_URI_TLSCERTIFICATEKEYFILE) ||
		   mongoc_uri_has_option(uri, MONGOC_URI_TLSCAFILE) ||
		   (mechanism != NULL &&
			pg_strncasecmp(mechanism, "SCRAM-", strlen("SCRAM-")) != 0 &&
			pg_strcasecmp(mechanism, "PLAIN") != 0);
}

void
lj_mongodb_check_uri(const char *text)
{
	int needed;
	mongoc_uri_t *uri = parse(text, &needed);
	bool has_login = (needed == 0 && mongoc_uri_get_username(uri) != NULL) ||
					 mongoc_uri_has_option(uri, MONGOC_URI_TLSCERTIFICATEKEYFILEPASSWORD);
	bool has_database = mongoc_uri_get_database(uri) != NULL;
	bool privileged = uses_machine(uri);

	mongoc_uri_destroy(uri);
	if (has_login)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"uri\" must not hold a user or a password"),
				errhint("Everybody can read it. Put them in a user mapping."));
	if (!has_database)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"uri\" names no database"), errhint(EXAMPLE));
	if (privileged)
		lj_require_superuser("uri");
}

/* The caller destroys it. */
mongoc_uri_t *
lj_mongodb_uri(const LjServer *server)
{
	const char *user = lj_utf8_option(server, "user");
	const char *password = lj_utf8_option(server, "password");
	int needed;
	mongoc_uri_t *uri = parse(lj_find_option(server->options, "uri"), &needed);

	if ((needed > 0 && user == NULL) || (needed > 1 && password == NULL))
	{
		mongoc_uri_destroy(uri);
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("the user mapping for MongoDB server \"%s\" lacks the option \"%s\"",
				   server->name, user == NULL ? "user" : "password"),
			errdetail("The server's authMechanism needs it."));
	}
	if (user != NULL)
		mongoc_uri_set_username(uri, user);
	if (password != NULL)
		mongoc_uri_set_password(uri, password);
	return uri;
}

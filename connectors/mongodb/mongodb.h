/*
 * mongodb.h
 *		Shared by the files of the MongoDB connector.
 */
#ifndef LJ_MONGODB_H
#define LJ_MONGODB_H

#include "connector.h"

/* The driver's headers name printf as a format, which port.h has renamed. */
#undef printf
#include <mongoc/mongoc.h>

/* The byte orders in which older drivers write a UUID, as binary of subtype 3. */
typedef enum LjUuidOrder
{
	LJ_UUID_PYTHON,
	LJ_UUID_JAVA,
	LJ_UUID_CSHARP,
	LJ_UUID_UNKNOWN
} LjUuidOrder;

typedef struct LjKeySet LjKeySet;

/* A key that was asked for, in one of the forms that a document may have it in. */
typedef struct LjAsked
{
	char *identity; /* the lj_mongodb_identify() of each column */
	char *spelling; /* tells apart keys of one identity */
	int key;		/* its place in the arrays */
} LjAsked;

/* Makes the rows of documents. */
typedef struct LjDocuments
{
	LjResult result;
	char **paths; /* of the columns, in UTF-8 */
	int column;	  /* that is being read, or -1 */
	LjUuidOrder uuid_order;
	int nkeys; /* the first columns are the key */
	LjKeyArray *keys;
	LjKeySet *asked;
	uint64 count;	/* of the documents so far */
	uint64 surplus; /* those of them that had no key that was asked for */
	uint64 *latest; /* by key: the count at its last row */
	bson_t *scratch;
} LjDocuments;

/* How the driver's waits end early, and why one has. */
typedef struct LjWaits
{
	bool abandoning;   /* if set, all traffic fails at once */
	int patience;	   /* milliseconds for a member to answer a greeting */
	uint32 event;	   /* to show meanwhile */
	bool was_cut;	   /* has a connection failed under a command? */
	bool ran_out;	   /* has a member been given up on for that? */
	char failure[256]; /* why the last connection could not be made */
} LjWaits;

/* Returns false with the driver's error, or raises one of its own. */
typedef bool (*LjAttempt)(void *arg, mongoc_client_t *client, bson_error_t *error);

/* client.c */
extern void lj_mongodb_try(const LjServer *server, LjAttempt attempt, void *arg);

/* documents.c */
extern void lj_mongodb_start_rows(LjDocuments *documents);
extern void lj_mongodb_add_rows(LjDocuments *documents, const bson_t *document);

/* keys.c */
extern LjKeySet *lj_mongodb_key_set(const LjKeyArray *keys, int ncolumns,
									LjUuidOrder order);
extern bool lj_mongodb_filter(const LjKeySet *set, char *const *paths, bool exact,
							  bson_t *filter);
extern bool lj_mongodb_starts_asked(const LjKeySet *set, const char *identity);
extern const LjAsked *lj_mongodb_next_asked(const LjKeySet *set, const char *identity,
											const LjAsked *after);

/* socket.c */
extern LjWaits lj_mongodb_waits;
extern mongoc_stream_t *lj_mongodb_connect(const mongoc_uri_t *uri,
										   const mongoc_host_list_t *host, void *unused,
										   bson_error_t *error);

/* uri.c */
extern void lj_mongodb_check_uri(const char *text);
extern mongoc_uri_t *lj_mongodb_uri(const LjServer *server);

/* values.c */
extern LjUuidOrder lj_mongodb_uuid_order(const List *options);
extern List *lj_mongodb_forms(Oid type, Datum value, LjUuidOrder order);
extern char *lj_mongodb_identify(const bson_value_t *value);
extern char *lj_mongodb_spelling(const bson_value_t *form, const LjKeyArray *keys,
								 int key);
extern char *lj_mongodb_text(const bson_iter_t *field, Oid type, LjUuidOrder order);

/* The identity of two values in a row.  The first is NULL if there is only one. */
static inline char *
lj_mongodb_join(const char *first, char *second)
{
	return first != NULL ? psprintf("%s\377%s", first, second) : second;
}

#endif

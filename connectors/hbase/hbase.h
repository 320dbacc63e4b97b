/*
 * hbase.h
 *		Shared by the files of the HBase connector.
 */
#ifndef LJ_HBASE_H
#define LJ_HBASE_H

#include "datatype/timestamp.h"
#include "utils/jsonb.h"

#include "connector.h"

typedef struct LjReply
{
	long status;
	char *body;
} LjReply;

/* Takes the reply to the URL at some place of a list.  False calls off the others. */
typedef bool (*LjReceiver)(void *arg, int place, LjReply reply);

/* What a session keeps for a gateway and a login. */
typedef struct LjGateway
{
	void *connections;	   /* libcurl's multi handle */
	bool reports_failures; /* or does its multiget leave out a row that it cannot read? */
	TimestampTz checked;   /* when that was found out */
} LjGateway;

typedef struct LjRowKey
{
	bytea *bytes;
	bool binary; /* must it go as base64? */
	bool found;
} LjRowKey;

/* http.c */
extern void lj_hbase_check_url(const char *url);
extern LjGateway *lj_hbase_gateway(const LjServer *server);
extern void lj_hbase_fetch_all(const LjServer *server, const List *urls,
							   LjReceiver receive, void *arg);
extern LjReply lj_hbase_fetch(const LjServer *server, char *url);
extern void lj_hbase_report(const LjServer *server, LjReply reply);

/* keys.c */
extern LjRowKey *lj_hbase_keys(const LjKeyArray *given, int *count);
extern LjRowKey *lj_hbase_find_key(LjRowKey *keys, int count, bytea *bytes);
extern LjRowKey *lj_hbase_find_echo(LjRowKey *keys, int count, bytea *bytes);
extern char *lj_hbase_escape(const char *bytes, int length);
extern char *lj_hbase_key_parameter(const LjRowKey *key);
extern char *lj_hbase_scan_parameters(const LjRowKey *key);

/* reply.c */
extern List *lj_hbase_rows(LjReply reply);
extern bytea *lj_hbase_row_key(JsonbValue *row);
extern void lj_hbase_read_cells(JsonbValue *row, bytea *const *names, int count,
								bytea **values);

/* bytes.c */
extern bytea *lj_hbase_encode(Oid type, Datum value);
extern void lj_hbase_check_type(Oid type);
extern char *lj_hbase_text(const bytea *cell, Oid type);

#endif

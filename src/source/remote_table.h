/*
 * remote_table.h
 *		What the relation behind a postgres_fdw table really is.
 */
#ifndef LJ_REMOTE_TABLE_H
#define LJ_REMOTE_TABLE_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/snapshot.h"

#include "source/remote_column.h"

/* What holds for all that is read over one connection. */
typedef struct LjRemoteServer
{
	int version;
	int encoding;
	int timeout; /* its statement_timeout in ms, or 0 */

	/* The parts of its catalog that we may read. */
	bool shows_tables;
	bool shows_definitions; /* of views, policies and partitions */
	bool shows_database;
	bool shows_statistics;
} LjRemoteServer;

typedef struct LjRemoteTable
{
	Oid relid;
	Oid user;
	LjRemoteServer server;
	uint64 transaction; /* in which this was learnt */
	TimestampTz learnt;
	bool has_statistics;

	/* Does reading it only return stored rows, of one table or its parts? */
	bool is_table;

	/* Why it must be read just as PostgreSQL would, or NULL. */
	const char *why_unrepeatable;

	/* Why a key filter could lose rows, or NULL. */
	const char *why_unfiltered;

	/* Might a filter on it lose the rows of a default partition?  See
	 * lj_prunes_soundly(). */
	bool prunes_wrongly;

	/* By its statistics and its pages.  A view has from 0 to INFINITY rows. */
	double least_rows;
	double most_rows;
	double rows;		/* a guess in between; negative if there is none */
	double stored_rows; /* a guess at those of all the tables that it reads */

	int ncolumns;
	LjRemoteColumn columns[FLEXIBLE_ARRAY_MEMBER]; /* by local attribute number, less 1 */
} LjRemoteTable;

/* A question about a foreign table. */
typedef struct LjInquiry
{
	Oid relid;
	Oid user;			/* whose mapping reads it; InvalidOid for the current one */
	bool must_be_fresh; /* will an answer from an earlier transaction not do? */
	bool wants_statistics;
	LjRemoteTable *answer; /* in the caller's memory */
} LjInquiry;

/* postgres_fdw's own fetch size. */
#define LJ_STOCK_FETCH_SIZE 100

/* remote_table.c */
extern void lj_remote_table_init(void);
extern void lj_forget_remote_tables(void);
extern LjRemoteTable *lj_recall_remote_table(LjInquiry question);
extern LjRemoteTable *lj_last_known_remote_table(Oid relid, Oid user);
extern int lj_learn_remote_tables(List *questions, Snapshot snapshot);
extern bool lj_share_connection(const LjInquiry *a, const LjInquiry *b);
extern bool lj_is_fresh(const LjRemoteTable *table);
extern bool lj_may_time_out(const LjRemoteTable *table);
extern int lj_rows_per_command(const LjRemoteTable *table, bool passes_over_rows);

/* remote_catalog.c */
extern LjRemoteServer lj_ask_about_server(Oid relid, Oid user, Snapshot snapshot);
extern int lj_ask_about_tables(List *tables, Snapshot snapshot);

static inline LjInquiry *
lj_make_inquiry(Oid relid, Oid user)
{
	LjInquiry *question = palloc(sizeof(LjInquiry));

	*question = (LjInquiry){relid, user};
	return question;
}

#endif

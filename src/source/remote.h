/*
 * remote.h
 *		What a source knows of a PostgreSQL server, and the routines that find it out.
 *
 * The routines are in pgfdw/, which has all that depends on the inside of postgres_fdw.
 * They leave the scans of any other wrapper alone.
 */
#ifndef LJ_SOURCE_REMOTE_H
#define LJ_SOURCE_REMOTE_H

#include "catalog/pg_type.h"
#include "datatype/timestamp.h"
#include "nodes/execnodes.h"

#include "source/filter/key_trace.h"

/* How a source finds the rows of a key. */
typedef enum LjReach
{
	LJ_REACH_UNKNOWN,
	LJ_REACH_INDEX,
	LJ_REACH_SCAN
} LjReach;

/* All false is a column of which nothing is known. */
typedef struct LjRemoteColumn
{
	AttrNumber attnum; /* there; 0 if its catalog shows no such column */
	bool comparable;   /* does a filter there keep every row that it would here? */
	bool exact;		   /* and no other? */
	bool computable;   /* does a function of it give the same there? */
	bool same_locale;  /* even one such as lower()? */
	bool same_type;
	bool bounded;  /* do its values have no more bytes than the declared type allows? */
	bool can_fail; /* might computing it raise an error, on a row that a view hides? */

	/* Hints, which may be out of date. */
	LjReach reach;
	bool indexed;		 /* also behind a view, which may have more to do for a key */
	bool partly_indexed; /* does it lead only an index with a predicate on it? */
	bool unique;
	AttrNumber leader; /* of an index in which it is not the first; or 0 */
	double distinct;   /* as pg_stats.n_distinct; 0 if unknown */
} LjRemoteColumn;

/* What holds for all that is read over one connection. */
typedef struct LjRemoteServer
{
	int version;
	int encoding;
	int timeout; /* its statement_timeout in ms, or 0 */

	/* The parts of its catalog that we may read. */
	bool shows_tables;
	bool shows_definitions; /* of views, policies, partitions and triggers */
	bool shows_database;
	bool shows_statistics;

	bool limits_files; /* has it a temp_file_limit? */
} LjRemoteServer;

#define LJ_NO_REMOTE_TABLE "the remote table does not exist"
#define LJ_NO_REMOTE_COLUMN "the remote table has no column for this key"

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

	/* Does reading it call a function that is not built in, even a stable one? */
	bool runs_user_code;

	/* Does writing it change no other table, by a rule, a trigger or a foreign key? */
	bool writes_stay_apart;

	/* Why it must be read just as PostgreSQL would, or NULL. */
	const char *why_unrepeatable;

	/* Why a key filter could lose rows, or NULL. */
	const char *why_unfiltered;

	/* Might a filter lose a default partition's rows?  See lj_prunes_soundly(). */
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

/* How requests lock the remote rows that they bring. */
typedef struct LjLocking
{
	LockClauseStrength strength;
	bool always;	   /* or only where they bring no row that was not asked for? */
	bool forbids_load; /* since PostgreSQL's own plan might lock only some of them? */
} LjLocking;

/* Rows in a fetch, if not all may be wanted: few round trips, and few rows in vain. */
#define LJ_CAUTIOUS_FETCH_SIZE 1000

#define LJ_MAX_FETCH_SIZE 20000

/* Which of a plan's rows a run of it brings. */
typedef enum LjPass
{
	LJ_PASS_ALL,
	LJ_PASS_NARROW, /* in place of any other, a row of NULLs */
	LJ_PASS_WIDE	/* those others */
} LjPass;

typedef struct LjFetching
{
	Size buffer_limit;
	int most_rows;	   /* in a fetch */
	Size row_bytes;	   /* on average; 0 if no row has been seen */
	Size narrow_bytes; /* a row is narrow if its text is shorter */
	bool by_key;
	LjLocking locking;
	LjPass pass;  /* set to LJ_PASS_ALL if the rows cannot be split, or need not be */
	List *tables; /* set to what is known of them, so that a second pass agrees */
	uint64 buffered_rows; /* set to how many its scans hold at most */
} LjFetching;

/* The scans that pgfdw/direct_scan.c runs.  The caller sets the first fields. */
typedef struct LjDirectScans
{
	uint64 expected_rows; /* that no scan is likely to exceed; 0 if there is no telling */
	bool reads_all;		  /* is every row going to be needed? */

	List *list;
	int wasted_queries; /* that had more rows than were expected */
	uint64 wasted_rows;
} LjDirectScans;

/* A query of our own for the server of a foreign table. */
typedef struct LjRemoteQuery
{
	const char *sql;
	List *columns; /* Consts of their types */
	List *params;  /* Consts, for $1..$n */
	int fetch_size;
} LjRemoteQuery;

struct LjSource;

typedef struct LjRemoteRoutines
{
	/* What relations really are. */
	int (*learn_tables)(List *inquiries, Snapshot snapshot);
	LjRemoteTable *(*last_known_table)(Oid relid, Oid user);
	LjRemoteTable *(*recall_table)(LjInquiry question);
	bool (*is_fresh)(const LjRemoteTable *table);
	void (*forget_tables)(void);
	bool (*load_has_more_rows)(struct LjSource *source, Snapshot snapshot, double rows,
							   bool tables_only);

	/* The plan of a request. */
	PlannedStmt *(*plan_query)(Oid relid, Oid user, LjRemoteQuery query);
	void (*fill_in_lists)(PlannedStmt *plan);
	PlannedStmt *(*size_fetches)(PlannedStmt *plan, LjFetching *fetching);

	/* Running it. */
	void (*begin_transactions)(const List *leaves, Snapshot snapshot);
	void (*attach)(LjDirectScans *direct, PlanState *top);
	void (*send)(const LjDirectScans *direct);
	void (*settle)(const LjDirectScans *direct);
	void (*close)(const LjDirectScans *direct);
} LjRemoteRoutines;

extern const LjRemoteRoutines *lj_remote;

extern bool lj_may_time_out(const LjRemoteTable *table);
extern int lj_rows_per_command(const LjRemoteTable *table, bool passes_over_rows);
extern bool lj_size_is_evident(const LjRemoteTable *table, bool filtered, double rows,
							   bool *has_more);
extern bool lj_key_needs_fresh_check(const LjBaseColumn *base, Oid type,
									 const List *values);
extern bool lj_is_encodable(int encoding, Oid type, Datum value);

static inline LjInquiry *
lj_make_inquiry(Oid relid, Oid user)
{
	LjInquiry *question = palloc(sizeof(LjInquiry));

	*question = (LjInquiry){relid, user};
	return question;
}

/* The memory that postgres_fdw takes for a fetched row: its text, and a tuple. */
static inline Size
lj_fetched_row_bytes(Size row_bytes, int ncolumns)
{
	return 3 * row_bytes + 16 * (Size) ncolumns + 64;
}

static inline bool
lj_is_string_type(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

#endif

/*
 * directory.h
 *		The server's list of shared copies.
 */
#ifndef LJ_SHARED_DIRECTORY_H
#define LJ_SHARED_DIRECTORY_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#define LJ_MAX_ERROR_BYTES 1024

/* Of one image: a lookup's rows as they were once read. */
typedef struct LjImageFacts
{
	uint64 version; /* of the lookup's definition and its source's */
	uint64 session; /* of the settings that it was read under */
	uint64 rows;
	Size bytes;
	TimestampTz read_at;
} LjImageFacts;

/* Of a lookup's loads. */
typedef struct LjCopyHistory
{
	Oid database;
	Oid relid;
	bool loading;
	uint64 loads;
	TimestampTz loaded_at;
	int64 load_duration;				 /* in microseconds */
	char last_error[LJ_MAX_ERROR_BYTES]; /* empty after a load that has succeeded */
} LjCopyHistory;

typedef struct LjCopyStats
{
	LjCopyHistory history;
	bool has_image;
	uint64 rows;
	uint64 memory_bytes; /* with those of older images that are still in use */
	uint64 disk_bytes;
	uint64 probes;
	uint64 not_found;
} LjCopyStats;

extern bool lj_directory_exists(void);
extern bool lj_directory_had_other_version(TransactionId writer);
extern void lj_directory_attach(void);
extern List *lj_directory_list(void);
extern void lj_directory_start_load(Oid relid);
extern void lj_directory_end_load(Oid relid, const char *error);

#endif

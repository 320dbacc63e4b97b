/*
 * key_trace.h
 *		Finds out what a source's query reads, and where its key comes from.
 */
#ifndef LJ_FILTER_KEY_TRACE_H
#define LJ_FILTER_KEY_TRACE_H

#include "nodes/parsenodes.h"
#include "utils/relcache.h"

typedef struct LjSurvey
{
	List *foreign_tables; /* their OIDs */
	List *partitions;	  /* and those of its partitioned tables, at every level */
	bool filters;		  /* does it reject any row? */
	bool combines;		  /* or join, group or limit them? */
	bool sorts;
} LjSurvey;

/* A column of a table from which a key column takes its value. */
typedef struct LjBaseColumn
{
	Oid relid;
	AttrNumber attnum;
	Oid user;		   /* whose mapping reads it; InvalidOid for the current one */
	bool computed;	   /* by more than a relabeling? */
	bool only_cleaned; /* as a named lookup cleans its key, and no more? */
	bool can_fail;	   /* in a way that might raise an error? */
	bool by_locale;	   /* as by lower()? */
	bool stays_local;  /* by what no wrapper sends? */
	bool inherited; /* is the table one of several children of the one that was named? */
} LjBaseColumn;

typedef struct LjTrace
{
	List *bases;		/* LjBaseColumns of foreign tables */
	List *local_bases;	/* and of others, without their partitions */
	bool can_fail;		/* might computing the key raise an error? */
	bool splits_groups; /* might a filter tell apart the rows that DISTINCT or the like
						   joins? */
	const char *stop; /* why the planner will not take a filter to the tables, or NULL */
} LjTrace;

extern void lj_survey_entry(RangeTblEntry *rte, LjSurvey *survey);
extern LjSurvey lj_survey_query(Query *query);
extern LjTrace lj_trace_key(Query *query, Expr *key, Oid op, Oid collation, bool respelt);
extern bool lj_base_has_index(const LjBaseColumn *base, Relation table);
extern bool lj_is_plain_except(const Query *query);

#endif

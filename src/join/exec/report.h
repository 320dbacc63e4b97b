/*
 * report.h
 *		The figures of a join for EXPLAIN ANALYZE, and what its parallel workers share.
 */
#ifndef LJ_EXEC_REPORT_H
#define LJ_EXEC_REPORT_H

#include "access/parallel.h"
#include "commands/explain.h"

#include "join/exec/input/input.h"
#include "lookup/totals.h"
#include "store/joint_table.h"
#include "store/stats.h"

/* What EXPLAIN ANALYZE shows. */
typedef struct LjReport
{
	LjStats stats;
	uint64 peak_memory;
	uint64 peak_disk;
	uint64 ranges_indexed;
	uint64 rows_added;	   /* into the groups of an Agg node, and not returned */
	uint64 rows_sifted[2]; /* by LjSide: dropped on their page */
	uint64 joint_bytes;	   /* of a table that all processes share */
	bool turned;		   /* to once, from another mode */

	/* For lookupjoin.statements, and of this process alone. */
	uint64 loads;
	LjCounted counted;
} LjReport;

typedef struct LjWorkers
{
	struct LjSharedReport *shared;
	LjJoint *joint;		  /* if they are to build one table */
	dsm_segment *segment; /* in the leader, while that is attached */
	LjReport report;	  /* of those that have finished */
} LjWorkers;

/* report.c */
extern void lj_report_misses(LjNode *node, uint64 keys);
extern void lj_report_disk(LjNode *node, uint64 bytes);
extern void lj_report_count(LjReport *report);
extern LjReport lj_report_total(LjNode *node);
extern Size lj_report_size(void);
extern void lj_report_share(LjNode *node, dsm_segment *segment, void *space);
extern void lj_report_submit(LjNode *node);

/* workers.c */
extern Size lj_workers_estimate(CustomScanState *state, ParallelContext *context);
extern void lj_workers_prepare(CustomScanState *state, ParallelContext *context,
							   void *space);
extern void lj_workers_prepare_again(CustomScanState *state, ParallelContext *context,
									 void *space);
extern void lj_workers_attach(CustomScanState *state, shm_toc *toc, void *space);

/* explain.c */
extern void lj_explain_traffic(const LjReport *report, ExplainState *es);
extern void lj_explain_report(const LjReport *report, ExplainState *es);
extern void lj_node_explain(CustomScanState *state, List *ancestors, ExplainState *es);

#endif

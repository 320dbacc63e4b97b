/*
 * workers.c
 *		Sets up what the processes of a parallel join share: their figures, and a table.
 */
#include "postgres.h"

#include "access/parallel.h"

#include "join/exec/node.h"

static void
find_joint(LjNode *node, void *space)
{
	if (list_length(node->state.custom_ps) > LJ_PARTIAL_CHILD)
		node->workers.joint = (LjJoint *) ((char *) space + MAXALIGN(lj_report_size()));
}

Size
lj_workers_estimate(CustomScanState *state, ParallelContext *context)
{
	return MAXALIGN(lj_report_size()) +
		   (list_length(state->custom_ps) > LJ_PARTIAL_CHILD ? lj_joint_size() : 0);
}

/* As for a Parallel Hash Join, the table may take the memory of all processes. */
void
lj_workers_prepare(CustomScanState *state, ParallelContext *context, void *space)
{
	LjNode *node = (LjNode *) state;

	lj_report_share(node, context->seg, space);
	lj_node_leave_joint(node);
	find_joint(node, space);
	if (node->workers.joint != NULL)
		lj_joint_init(node->workers.joint, node->memory_limit * (context->nworkers + 1));
}

void
lj_workers_prepare_again(CustomScanState *state, ParallelContext *context, void *space)
{
	LjNode *node = (LjNode *) state;

	lj_node_leave_joint(node);
	if (node->workers.joint != NULL)
		lj_joint_reset(node->workers.joint, lj_node_estate(node)->es_query_dsa);
}

void
lj_workers_attach(CustomScanState *state, shm_toc *toc, void *space)
{
	((LjNode *) state)->workers.shared = space;
	find_joint((LjNode *) state, space);
}

/*
 * probes.c
 *		Has a LookupReadAhead show the calls of get() and its kin their coming keys.
 *
 * Unlike a subquery's, such a request has no savepoint to fail under.  So it is only
 * for keys that the statement is sure to come to.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "correlated/rewrite.h"
#include "named/sql/prefetch.h"
#include "safety/expression.h"

/* A window's last batch is rarely full. */
#define BATCHES_IN_WINDOW 8

static bool
can_foresee(const LjRowCall *call)
{
	return lj_may_compute_for_batch(call->args) &&
		   contain_var_clause((Node *) call->args) &&
		   lj_prefetch_batch_size(call->lookup) > 0;
}

/* The probes that an expression is sure to make, and that could fill batches. */
List *
lj_probes_in(const LjRewrite *rewrite, Node *expr)
{
	List *probes = NIL;
	ListCell *cell;

	foreach(cell, rewrite->probes_allowed ? lj_sure_probes_in(rewrite, expr) : NIL)
		if (can_foresee(lfirst(cell)))
			probes = lappend(probes, lfirst(cell));
	return probes;
}

static Node *
put_arguments(Node *node, const LjRowCall *loop)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC)
		for (int i = 0; i < list_length(loop->params); i++)
			if (list_nth_int(loop->params, i) == ((Param *) node)->paramid)
				return copyObject((Node *) list_nth(loop->args, i));
	return expression_tree_mutator(node, put_arguments, unconstify(LjRowCall *, loop));
}

/* The same for a nested loop over a function, as in LATERAL get(...). */
List *
lj_probes_of_loop(const LjRewrite *rewrite, const LjRowCall *loop)
{
	if (!rewrite->probes_allowed || !IsA(*loop->plan, FunctionScan))
		return NIL;
	return lj_probes_in(
		rewrite, put_arguments((Node *) ((FunctionScan *) *loop->plan)->functions, loop));
}

/* "neighbours" are the lookups that reading the node's child may probe. */
void
lj_serve_probes(List *probes, CustomScan *ahead, List *neighbours)
{
	List *fields = ahead->custom_private;
	int batch_size = 0;

	foreach_ptr(LjRowCall, call, probes)
	{
		ListCell *prefetches = list_nth_cell(fields, LJ_AHEAD_PREFETCHES);
		int guards = list_length(ahead->custom_exprs) - LJ_AHEAD_GUARDS;

		lfirst(prefetches) = lappend(
			lfirst(prefetches), list_make3(list_make1_oid(call->lookup),
										   makeInteger(guards), list_copy(neighbours)));
		ahead->custom_exprs =
			lappend(lappend(ahead->custom_exprs, call->guards), call->args);
		batch_size = Max(batch_size, lj_prefetch_batch_size(call->lookup));
	}
	intVal(list_nth(fields, LJ_AHEAD_WINDOW)) = BATCHES_IN_WINDOW * batch_size;
}

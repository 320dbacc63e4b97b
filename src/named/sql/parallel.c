/*
 * parallel.c
 *		Lets parallel workers probe shared lookups.
 *
 * Whether get() is parallel safe depends on its argument, but PostgreSQL asks only the
 * function's label, before anything is simplified.  So ahead of planning, a call on a
 * shared lookup is given a twin of its function that is labelled safe.
 *
 * A worker loads nothing.  As the statement starts, its leader gets the copy of each
 * shared lookup that the plan depends on, and offers it to them.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/freshness/expiry.h"
#include "named/rows/registry.h"
#include "named/sql/parallel.h"
#include "safety/expression.h"
#include "safety/statement.h"

#define TWIN_PREFIX "parallel_"

/* A query that another server has planned comes with its twins. */
static const char *
twin_name(const char *name)
{
	return strncmp(name, TWIN_PREFIX, strlen(TWIN_PREFIX)) == 0
			   ? name
			   : psprintf(TWIN_PREFIX "%s", name);
}

/* InvalidOid if it has none, or if not everybody may call it. */
static Oid
find_twin(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	const Oid arguments[] = {ANYELEMENTOID, ANYOID};
	Form_pg_proc form;
	Oid twin = InvalidOid;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (heap_attisnull(tuple, Anum_pg_proc_proacl, NULL) &&
		form->pronamespace == get_namespace_oid("lookupjoin", true))
		twin = GetSysCacheOid3(
			PROCNAMEARGSNSP, Anum_pg_proc_oid,
			CStringGetDatum(twin_name(NameStr(form->proname))),
			PointerGetDatum(buildoidvector(arguments, lengthof(arguments))),
			ObjectIdGetDatum(form->pronamespace));
	ReleaseSysCache(tuple);
	return twin;
}

/* get_or_default() runs them. */
static bool
has_plain_defaults(Oid relid)
{
	Relation relation = table_open(relid, AccessShareLock);
	bool plain = true;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(relation); attnum++)
		plain &= TupleDescAttr(RelationGetDescr(relation), attnum - 1)->attisdropped ||
				 lj_is_immutable(build_column_default(relation, attnum));
	table_close(relation, NoLock);
	return plain;
}

/* Not inlined, so that the walk of every statement stays light. */
static pg_noinline void
use_twin(FuncExpr *call, List **lookups)
{
	Oid relid = get_typ_typrelid(exprType(linitial(call->args)));
	Oid twin;

	if (!OidIsValid(relid) || !lj_is_shared_lookup(relid) ||
		!OidIsValid(twin = find_twin(call->funcid)) || !has_plain_defaults(relid))
		return;
	call->funcid = twin;
	*lookups = list_append_unique_oid(*lookups, relid);
}

static bool
use_twins(Node *node, void *lookups)
{
	if (node == NULL || IsA(node, Var) || IsA(node, Const) || IsA(node, Param))
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, use_twins, lookups, 0);
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid >= FirstNormalObjectId &&
		list_length(((FuncExpr *) node)->args) > 1)
		use_twin((FuncExpr *) node, lookups);
	return expression_tree_walker(node, use_twins, lookups);
}

/* Before planning.  Returns the lookups that the plan must be made to depend on. */
List *
lj_use_parallel_twins(Query *query, int options)
{
	List *lookups = NIL;

	if ((options & CURSOR_OPT_PARALLEL_OK) && query->commandType == CMD_SELECT &&
		max_parallel_workers_per_gather > 0)
		use_twins((Node *) query, &lookups);
	return lookups;
}

/*
 * Returns false if the leader has rows that no image has, or no right to have them read.
 * An auditor's hook ignores workers, and the leader may make no call itself.
 */
static bool
offer_copy(Oid relid, EState *estate)
{
	bool may_read = lj_check_permissions(relid, (LjRights){ACL_SELECT}, false);
	LjImage *image = may_read ? lj_named_image(lj_registry_open(relid)) : NULL;

	if (image != NULL)
		lj_image_offer(image, estate->es_query_cxt);
	return image != NULL;
}

/* For a statement that has started, and may have workers. */
void
lj_offer_copies(QueryDesc *query)
{
	List *lookups = NIL;

	foreach_oid(relid, query->plannedstmt->relationOids)
		if (lj_is_shared_lookup(relid))
			lookups = list_append_unique_oid(lookups, relid);
	foreach_oid(member, lookups)
		if (!offer_copy(member, query->estate))
			lj_run_without_workers(query->estate);
}

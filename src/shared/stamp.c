/*
 * stamp.c
 *		Tells this version of the library from another in the same server.
 *
 * Unless the library is preloaded, each process loads the file that is there at the time.
 * After an upgrade, a connection and its own workers thus run different code.  So all
 * that passes between processes has the stamp: shared memory and files in their names, a
 * loader's job at its head, and a plan node that a worker may get as its first item.
 *
 * That item is a node of a type of our own.  Version 0.2.0 checks nothing, but its worker
 * fails to read a plan with such a node.
 *
 * No stamp guards an SQL function.  An old connection may call it after ALTER EXTENSION,
 * so one that gets other columns, or other arguments than last ones, needs a new C name.
 */
#include "postgres.h"

#include "nodes/extensible.h"
#include "nodes/readfuncs.h"

#include "shared/stamp.h"

#define NODE_NAME "LookupJoinStamp"

void
lj_report_replaced(void)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(LJ_REPLACED_MESSAGE), errhint(LJ_REPLACED_HINT));
}

static void
copy_stamp(ExtensibleNode *to, const ExtensibleNode *from)
{
}

static bool
equal_stamps(const ExtensibleNode *a, const ExtensibleNode *b)
{
	return true;
}

static void
write_stamp(StringInfo text, const ExtensibleNode *node)
{
	appendStringInfo(text, " %s", lj_stamp);
}

static void
read_stamp(ExtensibleNode *node)
{
	int length;
	const char *token = pg_strtok(&length);

	if (strcmp(pnstrdup(token, length), lj_stamp) != 0)
		lj_report_replaced();
}

void
lj_stamp_init(void)
{
	static const ExtensibleNodeMethods methods = {NODE_NAME,   sizeof(ExtensibleNode),
												  copy_stamp,  equal_stamps,
												  write_stamp, read_stamp};

	RegisterExtensibleNodeMethods(&methods);
}

Node *
lj_plan_stamp(void)
{
	ExtensibleNode *node = makeNode(ExtensibleNode);

	node->extnodename = NODE_NAME;
	return (Node *) node;
}

/* A plan with another stamp cannot have been read, but one of 0.2.0 has none. */
void
lj_require_plan_stamp(const List *private)
{
	if (private == NIL || linitial(private) == NULL ||
		!IsA(linitial(private), ExtensibleNode))
		lj_report_replaced();
}

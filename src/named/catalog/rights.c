/*
 * rights.c
 *		Checks a caller's privileges on a named lookup, and runs its source as its reader:
 *		the owner, or under "read_as" the caller.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/varlena.h"

#include "named/catalog/options.h"
#include "named/catalog/rights.h"

/* Whether a user has a privilege on each stored column in [from, to). */
bool
lj_has_right(const LjDefinition *definition, Oid user, AclMode right, int from_column,
			 int to_column)
{
	if (pg_class_aclcheck(definition->relid, user, right) == ACLCHECK_OK)
		return true;
	for (int i = from_column; i < to_column; i++)
	{
		if (pg_attribute_aclcheck(definition->relid, definition->attribute_of[i], user,
								  right) != ACLCHECK_OK)
			return false;
	}
	return from_column < to_column;
}

void
lj_report_no_right(const LjDefinition *definition)
{
	aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_TABLE, definition->name);
}

void
lj_require_right(const LjDefinition *definition, AclMode right, int from_column,
				 int to_column)
{
	if (!lj_has_right(definition, GetUserId(), right, from_column, to_column))
		lj_report_no_right(definition);
}

/* The stored columns in [from, to), as the executor takes them for a check. */
Bitmapset *
lj_column_set(const LjDefinition *definition, int from_column, int to_column)
{
	Bitmapset *columns = NULL;

	for (int i = from_column; i < to_column; i++)
		columns = bms_add_member(columns, definition->attribute_of[i] -
											  FirstLowInvalidHeapAttributeNumber);
	return columns;
}

/* For the privileges that columns do not have. */
void
lj_require_table_right(const LjDefinition *definition, AclMode right)
{
	lj_require_right(definition, right, 0, 0);
}

/* Whether the current user could count the rows. */
bool
lj_may_read_some(Oid relid)
{
	return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
		   pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ANY) ==
			   ACLCHECK_OK;
}

/*
 * Searches pg_catalog, then these schemas, then pg_temp, wherever the list puts those
 * two.  Returns the level to give to AtEOXact_GUC().
 */
int
lj_set_search_path(const char *schemas)
{
	int level = NewGUCNestLevel();
	StringInfo path = makeStringInfo();
	List *names;
	ListCell *cell;

	appendStringInfoString(path, "pg_catalog, ");
	SplitIdentifierString(pstrdup(schemas), ',', &names);
	foreach(cell, names)
	{
		if (strncmp(lfirst(cell), "pg_temp", strlen("pg_temp")) != 0)
			appendStringInfo(path, "%s, ", quote_identifier(lfirst(cell)));
	}
	appendStringInfoString(path, "pg_temp");

	set_config_option("search_path", path->data, PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

/*
 * An error raised as the owner shows what the owner may read: a constraint shows the
 * source's whole row, and a failed conversion shows the value.
 */
static void
source_error_context(void *arg)
{
	LjReaderScope *scope = arg;
	int category = ERRCODE_TO_CATEGORY(geterrcode());

	if (category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION && scope->hide_source_rows)
		errdetail("The row is shown only to the lookup's owner.");
	else if (category == ERRCODE_DATA_EXCEPTION && scope->hide_values)
	{
		errmsg("invalid value in the source of lookup \"%s\"", scope->definition->name);
		errdetail("The value is shown only to those who may read every column.");
	}
	lj_locate_error_in(NULL);
	errcontext("source of lookup \"%s\"", scope->definition->name);
}

void
lj_become_reader(const LjDefinition *definition, LjReaderScope *scope)
{
	Oid reader = definition->by_caller ? GetUserId() : definition->owner;

	scope->definition = definition;
	GetUserIdAndSecContext(&scope->caller, &scope->security_context);
	scope->hide_source_rows = !has_privs_of_role(scope->caller, reader);
	scope->hide_values =
		scope->hide_source_rows && !lj_has_right(definition, scope->caller, ACL_SELECT, 0,
												 definition->columns->natts);

	SetUserIdAndSecContext(reader, scope->security_context |
									   SECURITY_LOCAL_USERID_CHANGE |
									   SECURITY_RESTRICTED_OPERATION);
	scope->guc_level = lj_set_search_path(definition->options.search_path);

	scope->error_context =
		(ErrorContextCallback){error_context_stack, source_error_context, scope};
	error_context_stack = &scope->error_context;
}

/*
 * The same, to write the source.  A reader who writes crosses to nobody else's rights,
 * and is no more restricted than in writing the table itself, whose triggers may be
 * deferred.
 */
void
lj_become_writer(const LjDefinition *definition, LjReaderScope *scope)
{
	lj_become_reader(definition, scope);
	if (scope->caller == GetUserId())
		SetUserIdAndSecContext(scope->caller,
							   scope->security_context | SECURITY_LOCAL_USERID_CHANGE);
}

/* Also undoes any SET that the source ran. */
void
lj_become_caller(LjReaderScope *scope)
{
	error_context_stack = scope->error_context.previous;
	AtEOXact_GUC(false, scope->guc_level);
	SetUserIdAndSecContext(scope->caller, scope->security_context);
}

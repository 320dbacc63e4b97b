/*
 * write_guard.h
 *		Keeps requests from seeing foreign writes that their statement must not see.
 */
#ifndef LJ_SOURCE_WRITE_GUARD_H
#define LJ_SOURCE_WRITE_GUARD_H

#include "utils/resowner.h"

#include "safety/statement.h"

/* A scan or join that has requests still to make. */
typedef struct LjGuarded
{
	EState *estate;
	ResourceOwner owner; /* of its statement */
	List *exposure;		 /* the servers whose writes it would see; InvalidOid for all */

	/* Gets now whatever rows it will need, before these foreign tables are written. */
	void (*preserve)(void *arg, const List *written);
	void *arg;
} LjGuarded;

extern void lj_guard_init(void);
extern void lj_guard_before_start(const PlannedStmt *statement);
extern void lj_guard_before_utility(Node *command);
extern void lj_guard_after_last_row(const QueryDesc *query);
extern List *lj_add_written(List *tables, Oid relid);
extern List *lj_servers_of(const List *tables);
extern bool lj_is_exposed(const List *exposure, const List *servers);
extern List *lj_tables_written_by(const PlannedStmt *statement);
extern List *lj_pending_writes(const EState *estate);
extern void lj_guard_watch(LjGuarded guarded);
extern void lj_guard_unwatch(const void *subject);

#endif

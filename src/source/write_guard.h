/*
 * write_guard.h
 *		Keeps requests from seeing foreign writes that their statement must not see.
 */
#ifndef LJ_WRITE_GUARD_H
#define LJ_WRITE_GUARD_H

#include "nodes/execnodes.h"
#include "tcop/dest.h"
#include "utils/resowner.h"

/* A scan or join that has requests still to make. */
typedef struct LjGuarded
{
	EState *estate;
	ResourceOwner owner; /* of its statement */
	List *exposure;		 /* the servers whose writes it would see; InvalidOid for all */

	/* Gets now whatever rows it will need, before these foreign tables are written. */
	void (*freeze)(void *arg, const List *written);
	void *arg;
} LjGuarded;

/* How a statement is being run. */
typedef enum LjPace
{
	LJ_PACE_TO_END,
	LJ_PACE_FIRST_ROWS, /* for those only */
	LJ_PACE_SUSPENDABLE /* a few rows at a time, with other work in between */
} LjPace;

extern void lj_guard_init(void);
extern List *lj_add_written(List *tables, Oid relid);
extern List *lj_servers_of(const List *tables);
extern bool lj_is_exposed(const List *exposure, const List *servers);
extern LjPace lj_statement_pace(const EState *estate);
extern bool lj_is_extensions_receiver(const DestReceiver *receiver);
extern bool lj_feeds_an_extension(void);
extern void lj_run_without_workers(EState *estate);
extern List *lj_tables_written_by(const PlannedStmt *statement);
extern List *lj_pending_writes(const EState *estate);
extern void lj_guard_watch(LjGuarded guarded);
extern void lj_guard_unwatch(const void *subject);

#endif

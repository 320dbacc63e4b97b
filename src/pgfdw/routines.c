/*
 * routines.c
 *		Gives source/ the routines for postgres_fdw.
 */
#include "postgres.h"

#include "pgfdw/pgfdw.h"

static const LjRemoteRoutines routines = {
	.learn_tables = lj_learn_remote_tables,
	.last_known_table = lj_last_known_remote_table,
	.recall_table = lj_recall_remote_table,
	.is_fresh = lj_is_fresh,
	.forget_tables = lj_forget_remote_tables,
	.load_has_more_rows = lj_load_has_more_rows,
	.plan_query = lj_plan_remote_query,
	.fill_in_lists = lj_fill_in_lists,
	.size_fetches = lj_size_fetches,
	.begin_transactions = lj_begin_remote_transactions,
	.attach = lj_direct_attach,
	.send = lj_direct_send,
	.settle = lj_direct_settle,
	.close = lj_direct_close,
};

void
lj_pgfdw_init(void)
{
	lj_remote = &routines;
	lj_remote_table_init();
}

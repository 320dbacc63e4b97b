/*
 * steering.c
 *		Notices that another extension has chosen how one join is to be made.
 *
 * No hook lets it pick a path.  It can only put settings in force while the planner works
 * on that join: one method on and the others off, or all off to rule an order out.  We
 * have no setting among those, and so would win wherever it had meant something else.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "join/plan/level.h"
#include "join/plan/notes.h"

/* Never zero.  A join that is merely allowed has only a deeper nest of settings. */
static int
join_settings(void)
{
	int level = NewGUCNestLevel();

	AtEOXact_GUC(true, level);
	return level << 3 | enable_hashjoin << 2 | enable_mergejoin << 1 | enable_nestloop;
}

/* Call it while a scan is planned, which is under the settings of the whole statement. */
void
lj_note_join_settings(PlannerInfo *root)
{
	if (lj_enabled != LJ_ENABLED_OFF &&
		bms_membership(root->all_baserels) == BMS_MULTIPLE &&
		lj_notes_on(root)->join_settings == 0)
		lj_notes_on(root)->join_settings = join_settings();
}

/* For the join that the planner is working on. */
bool
lj_join_is_steered(PlannerInfo *root)
{
	int usual = lj_notes_on(root)->join_settings;

	return usual != 0 && usual != join_settings();
}

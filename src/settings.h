/*
 * settings.h
 *		The modes, and the lookupjoin.* settings.
 */
#ifndef LJ_SETTINGS_H
#define LJ_SETTINGS_H

typedef enum LjMode
{
	LJ_MODE_AUTO,
	LJ_MODE_ONCE,
	LJ_MODE_RELOAD,
	LJ_MODE_CACHED
} LjMode;

typedef enum LjEnabled
{
	LJ_ENABLED_OFF,
	LJ_ENABLED_FOREIGN,
	LJ_ENABLED_ON
} LjEnabled;

typedef enum LjTotalsMode
{
	LJ_TOTALS_OFF,
	LJ_TOTALS_AUTO,
	LJ_TOTALS_ALWAYS
} LjTotalsMode;

#define LJ_MIN_MEMORY_KB 64
#define LJ_MAX_BATCH_SIZE 1000000

extern int lj_enabled;			   /* an LjEnabled */
extern int lj_mode;				   /* an LjMode */
extern int lj_totals_mode;		   /* an LjTotalsMode */
extern int lj_named_memory_limit;  /* kB */
extern int lj_shared_memory_limit; /* kB */
extern bool lj_spill;
extern bool lj_direct_heap_read;
extern bool lj_direct_remote_read;
extern int lj_batch_size;
extern int lj_progress_interval; /* ms */

extern void lj_settings_init(void);
extern const char *lj_mode_name(LjMode mode);
extern Size lj_join_memory_limit(void);

#endif

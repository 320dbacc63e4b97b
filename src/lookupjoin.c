/*
 * lookupjoin.c
 *		Loads the module: defines the settings and installs the hooks.
 */
#include "postgres.h"

#include "fmgr.h"

PG_MODULE_MAGIC;

/*
 * shard_route.h
 *		Finds the partitions that can hold a key.
 */
#ifndef LJ_SOURCE_SHARD_ROUTE_H
#define LJ_SOURCE_SHARD_ROUTE_H

#include "nodes/pg_list.h"

#include "store/key.h"

typedef struct LjRouter LjRouter;

extern LjRouter *lj_router_create(const LjKey *key, Oid table, List *key_columns,
								  List *leaves);
extern int lj_router_spread(const LjRouter *router);
extern bool lj_router_splits_top(const LjRouter *router);
extern int lj_route(LjRouter *router, const Datum *values, const bool *nulls,
					int *leaves);

#endif

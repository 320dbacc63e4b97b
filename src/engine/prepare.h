/*
 * prepare.h
 *		Plans the queries of a request.
 */
#ifndef LJ_PREPARE_H
#define LJ_PREPARE_H

#include "engine/filter.h"

extern LjPlan lj_prepare_asks(LjSource *source, List *asks, ParamListInfo *params);
extern LjPlan lj_prepare_query(Query *query, bool trusted);
extern int lj_fetch_size(const LjSource *source, int nscans);
extern void lj_set_fetch_size(LjSource *source, LjPlan plan);
extern bool lj_row_width_is_known(const LjSource *source);
extern Size lj_fetch_buffer_bytes(const LjSource *source, LjPlan plan, uint64 rows);

#endif

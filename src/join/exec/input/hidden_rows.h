/*
 * hidden_rows.h
 *		Tells whether a statement reads rows that its user may not see.
 */
#ifndef LJ_INPUT_HIDDEN_ROWS_H
#define LJ_INPUT_HIDDEN_ROWS_H

#include "join/exec/node.h"

extern bool lj_chain_may_hide_rows(const LjNode *node);
extern bool lj_may_hide_rows(const EState *estate);

#endif

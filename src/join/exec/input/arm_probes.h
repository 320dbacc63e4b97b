/*
 * arm_probes.h
 *		Makes several probes of a main row, for a join on an OR of keys or on a list.
 */
#ifndef LJ_INPUT_ARM_PROBES_H
#define LJ_INPUT_ARM_PROBES_H

#include "join/exec/node.h"

extern bool lj_arms_adopt_pair(LjArms *arms, Datum *values, ExprContext *econtext);

#endif

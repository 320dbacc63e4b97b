/*
 * arm_reader.h
 *		Makes several probes of a main row, for a join on an OR of keys or on a list.
 */
#ifndef LJ_ARM_READER_H
#define LJ_ARM_READER_H

#include "join/exec/node.h"

extern bool lj_arms_adopt_pair(LjArms *arms, Datum *values, ExprContext *econtext);

#endif

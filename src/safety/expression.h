/*
 * expression.h
 *		Says when an expression may be computed otherwise than PostgreSQL would.
 */
#ifndef LJ_SAFETY_EXPRESSION_H
#define LJ_SAFETY_EXPRESSION_H

#include "nodes/nodes.h"

/* An "expr" is any expression, a list of them, or NULL. */
extern bool lj_calls_user_function(void *expr);
extern bool lj_can_fail(void *expr);
extern bool lj_may_repeat(void *expr);
extern bool lj_may_repeat_elsewhere(void *expr);
extern bool lj_may_compute_in_vain(void *expr);
extern bool lj_may_test_ahead(void *expr);
extern bool lj_may_compute_for_batch(void *expr);
extern bool lj_is_immutable(void *expr);
extern bool lj_only_draws_from_sequence(void *expr);

extern bool lj_node_can_fail(Node *node);
extern bool lj_builtin_can_fail(Oid function);
extern bool lj_node_calls_user_function(Node *node);
extern bool lj_function_may_repeat(Oid function);
extern bool lj_function_is_immutable(Oid function);
extern bool lj_is_plain_string_function(Oid function);
extern bool lj_has_late_value(void *expr);

#endif

/*
 * joint_table.h
 *		One table for all the processes of a parallel query, which they build together.
 */
#ifndef LJ_STORE_JOINT_TABLE_H
#define LJ_STORE_JOINT_TABLE_H

#include "port/atomics.h"
#include "utils/dsa.h"

#include "store/table.h"

/* Rows and slots are linked in place, which takes the processor's own atomics. */
#define LJ_HAS_JOINT_TABLES                                                              \
	(sizeof(pg_atomic_uint64) == sizeof(LjSlot) &&                                       \
	 sizeof(pg_atomic_uint32) == sizeof(LjRef))

typedef struct LjJoint LjJoint; /* in shared memory */

extern Size lj_joint_size(void);
extern void lj_joint_init(LjJoint *joint, Size limit);
extern void lj_joint_reset(LjJoint *joint, dsa_area *area);
extern bool lj_joint_build(LjJoint *joint, dsa_area *area, LjTable *table,
						   LjProducer produce, void *arg);

#endif

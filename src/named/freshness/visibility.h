/*
 * visibility.h
 *		Tells whether two snapshots are sure to see the same rows.
 */
#ifndef LJ_FRESHNESS_VISIBILITY_H
#define LJ_FRESHNESS_VISIBILITY_H

#include "access/xact.h"
#include "utils/snapshot.h"

#include "store/key.h"

/* All zero is no snapshot's. */
typedef struct LjVisibility
{
	TransactionId xmax;
	uint64 running; /* a hash of the transactions before that which have not ended */

	/* Zero, unless the rows depend on more than what others have committed. */
	uint64 epoch;
	CommandId command;
	TimestampTz statement;
} LjVisibility;

/* A snapshot leaves out its own transaction, which must differ from an ended one. */
static inline LjVisibility
lj_visibility_of(Snapshot snapshot)
{
	TransactionId own = GetTopTransactionIdIfAny();
	bool standby = snapshot->takenDuringRecovery;
	const TransactionId *running = standby ? snapshot->subxip : snapshot->xip;
	LjVisibility visibility = {snapshot->xmax};

	for (int64 i = standby ? snapshot->subxcnt : (int64) snapshot->xcnt; i-- > 0;)
		visibility.running += lj_hash_integer(running[i]);
	if (TransactionIdIsValid(own) && TransactionIdPrecedes(own, snapshot->xmax))
		visibility.running += lj_hash_integer(own);
	return visibility;
}

static inline bool
lj_sees_the_same(const LjVisibility *a, const LjVisibility *b)
{
	return a->xmax == b->xmax && a->running == b->running && a->epoch == b->epoch &&
		   a->command == b->command && a->statement == b->statement;
}

#endif

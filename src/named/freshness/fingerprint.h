/*
 * fingerprint.h
 *		The stamp of all that a source's rows were read under, but for its data.
 */
#ifndef LJ_FRESHNESS_FINGERPRINT_H
#define LJ_FRESHNESS_FINGERPRINT_H

#include "utils/snapshot.h"

#include "named/catalog/definition.h"
#include "named/freshness/survey.h"

typedef struct LjFingerprint
{
	uint64 hash;			 /* of the catalogs */
	uint64 session;			 /* of the users and settings that are needed */
	uint64 refresh;			 /* changes with each refresh of a shared lookup */
	TransactionId refresher; /* that made the latest */
	LjSessionNeeds needs;
	List *relids;	   /* every relation that the source reads, partitions too */
	List *parents;	   /* the tables above those, which may pass rows down */
	List *writers;	   /* the transactions that last altered or rewrote those, as OIDs */
	bool is_private;   /* is any of those temporary, or a simple lookup? */
	bool has_own_scan; /* or scanned by another extension?  See own_scan.c. */
} LjFingerprint;

extern Query *lj_fingerprint_take(LjDefinition *definition, LjFingerprint *fingerprint);
extern void lj_fingerprint_replace(LjFingerprint *kept, const LjFingerprint *taken);
extern bool lj_is_hidden_from(TransactionId writer, Snapshot snapshot);
extern bool lj_fingerprint_postdates(const LjFingerprint *fingerprint, Snapshot snapshot);

#endif

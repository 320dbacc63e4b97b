/*
 * sieve.c
 *		A bit for each of a few keys, to show quickly that others are absent.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "store/sieve.h"
#include "store/table.h"

/* It is of use only while it stays in the processor's cache. */
#define MAX_BYTES ((Size) 128 * 1024)
#define MIN_BYTES 512

#define BITS_PER_KEY 32
#define LEAST_BITS_PER_KEY 4

/* It is given up if most of so many keys in a row pass. */
#define TRIAL_KEYS 16384

/* Does nothing unless the key is one column that is quick to hash, and so many fit. */
void
lj_sieve_start(LjSieve *sieve, MemoryContext context, Size limit, LjKey *key, double keys)
{
	double wanted = Max(keys * BITS_PER_KEY / BITS_PER_BYTE, MIN_BYTES);
	uint64 bytes = pg_prevpower2_64((uint64) Min(wanted, Min(limit, MAX_BYTES)));
	uint64 bits = bytes * BITS_PER_BYTE;

	if (key->ncolumns == 1 && !key->columns[0].match_nulls &&
		key->columns[0].kind != LJ_KEY_GENERIC &&
		keys * LEAST_BITS_PER_KEY <= (double) bits)
		*sieve = (LjSieve){MemoryContextAllocZero(context, bytes), key,
						   64 - pg_leftmost_one_pos64(bits), bits / LEAST_BITS_PER_KEY};
}

void
lj_sieve_end(LjSieve *sieve)
{
	if (sieve->bits != NULL)
		pfree(sieve->bits);
	sieve->bits = NULL;
}

/* A multiplication spreads integers well enough for this, and is the fastest way. */
static inline uint64
spread_integer(const LjSieve *sieve, LjSide side, Datum key)
{
	return (uint64) lj_key_integer(sieve->key->columns, side, key) *
		   UINT64CONST(0x9E3779B97F4A7C15);
}

static inline bool
has_bit(const LjSieve *sieve, uint64 bit)
{
	return sieve->bits[bit / 8] >> bit % 8 & 1;
}

/* One key too many ends it. */
void
lj_sieve_add(LjSieve *sieve, Datum key)
{
	uint64 hash = lj_key_is_integer(sieve->key)
					  ? spread_integer(sieve, LJ_LOOKUP, key)
					  : lj_key_hash(sieve->key, LJ_LOOKUP, &key, &(bool){false});
	uint64 bit = hash >> sieve->shift;

	sieve->room -= !has_bit(sieve, bit);
	sieve->bits[bit / 8] |= 1 << bit % 8;
	if (sieve->room == 0)
		lj_sieve_end(sieve);
}

/* Ends it if it saves too little. */
static void
note_outcome(LjSieve *sieve, int tested, int passed)
{
	sieve->dropped += tested - passed;
	sieve->passed += passed;
	if ((sieve->tested += tested) < TRIAL_KEYS)
		return;
	if (2 * sieve->passed > sieve->tested)
		lj_sieve_end(sieve);
	sieve->tested = sieve->passed = 0;
}

/*
 * Of up to LJ_PROBE_BATCH main keys, lists the places of those that may have been added.
 * Returns how many.
 */
int
lj_sieve_sift(LjSieve *sieve, const Datum *keys, const bool *nulls, int count,
			  uint16 *pg_restrict passed)
{
	uint64 hashes[LJ_PROBE_BATCH];
	int kept = 0;

	Assert(count <= LJ_PROBE_BATCH);
	if (lj_key_is_integer(sieve->key))
		for (int i = 0; i < count; i++)
			hashes[i] = spread_integer(sieve, LJ_MAIN, keys[i]);
	else
		lj_key_hash_many(sieve->key, keys, nulls, 1, count, hashes);
	for (int i = 0; i < count; i++)
	{
		passed[kept] = i;
		kept += !nulls[i] & has_bit(sieve, hashes[i] >> sieve->shift);
	}
	note_outcome(sieve, count, kept);
	return kept;
}

/*
 * sieve.c
 *		A bit for each of a few keys, to show quickly that others are absent.
 *
 * Where rows go through several sieves, each is tried on a number of keys, and they are
 * then sorted with the most selective first.  A sieve that passes too many rows is
 * switched off for a while.  That pause doubles each time, but always ends: a table in
 * order may have all its matches together.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "store/sieve.h"
#include "store/table.h"

#define BITS_PER_KEY 32
#define LEAST_BITS_PER_KEY 4

#define MAX_BYTES (LJ_SIEVE_MOST_KEYS * LEAST_BITS_PER_KEY / BITS_PER_BYTE)
#define MIN_BYTES 512

#define TRIAL_KEYS 16384
#define MOST_SHARE 0.5

/* Does nothing unless the key, of one column, is quick to hash, and so many fit. */
void
lj_sieve_start(LjSieve *sieve, LjMemory *memory, Size limit, LjKey *key, LjSide side,
			   double keys)
{
	double wanted = Max(keys * BITS_PER_KEY / BITS_PER_BYTE, MIN_BYTES);
	Size room = lj_memory_room(memory);
	Size most = Min(Min(limit, room), MAX_BYTES);
	uint64 bits;

	Assert(sieve->bits == NULL && key->ncolumns == 1);
	if (key->columns[0].match_nulls || key->columns[0].kind == LJ_KEY_GENERIC ||
		most < MIN_BYTES)
		return;
	bits = pg_prevpower2_64((uint64) Min(wanted, most)) * BITS_PER_BYTE;
	if (keys * LEAST_BITS_PER_KEY > (double) bits)
		return;
	*sieve = (LjSieve){MemoryContextAllocZero(memory->context, bits / BITS_PER_BYTE),
					   key,
					   side,
					   64 - pg_leftmost_one_pos64(bits),
					   bits / LEAST_BITS_PER_KEY,
					   MOST_SHARE};
	lj_memory_used(memory);
}

static void
take_place(LjSieve *sieve)
{
	LjSieve **place = &sieve->stack->first;

	while (*place != NULL && (*place)->share < sieve->share)
		place = &(*place)->next;
	sieve->next = *place;
	*place = sieve;
}

static void
leave_place(LjSieve *sieve)
{
	LjSieve **place = &sieve->stack->first;

	while (*place != sieve)
		place = &(*place)->next;
	*place = sieve->next;
}

/* Puts a sieve that has all its keys to work, in front until it has been tried. */
void
lj_sieve_stack(LjSieve *sieve, LjSieves *stack, int column, uint64 *dropped)
{
	sieve->stack = stack;
	sieve->column = column;
	sieve->dropped = dropped;
	take_place(sieve);
}

void
lj_sieve_end(LjSieve *sieve)
{
	if (sieve->stack != NULL)
		leave_place(sieve);
	if (sieve->bits != NULL)
		pfree(sieve->bits);
	*sieve = (LjSieve){0};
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

/* Returns whether the key is surely new.  One too many ends the sieve. */
bool
lj_sieve_add(LjSieve *sieve, Datum key)
{
	uint64 hash = lj_key_is_integer(sieve->key)
					  ? spread_integer(sieve, sieve->side, key)
					  : lj_key_hash(sieve->key, sieve->side, &key, &(bool){false});
	uint64 bit = hash >> sieve->shift;
	bool is_new = !has_bit(sieve, bit);

	sieve->room -= is_new;
	sieve->bits[bit / 8] |= 1 << bit % 8;
	if (sieve->room == 0)
		lj_sieve_end(sieve);
	return is_new;
}

/* Moves the sieves whose trial is over. */
void
lj_sieves_review(LjSieves *stack)
{
	for (LjSieve *sieve = stack->first, *next; sieve != NULL; sieve = next)
	{
		next = sieve->next;
		if (sieve->tested < TRIAL_KEYS)
			continue;
		sieve->share = (double) sieve->passed / (double) sieve->tested;
		sieve->last_rest =
			sieve->share > sieve->most_share ? 2 * Max(sieve->last_rest, TRIAL_KEYS) : 0;
		sieve->rest = sieve->last_rest;
		sieve->tested = sieve->passed = 0;
		leave_place(sieve);
		take_place(sieve);
	}
}

/* To fetch or unpack such a key would cost more than anything that a sieve saves. */
static bool
has_toasted_key(const LjSieve *sieve, const Datum *keys, const bool *nulls, int count)
{
	LjKeyKind kind = sieve->key->columns[0].kind;

	for (int i = 0; (kind == LJ_KEY_VARLENA || kind == LJ_KEY_PADDED) && i < count; i++)
		if (!nulls[i] && (VARATT_IS_EXTERNAL(DatumGetPointer(keys[i])) ||
						  VARATT_IS_COMPRESSED(DatumGetPointer(keys[i]))))
			return true;
	return false;
}

/*
 * Of up to LJ_PROBE_BATCH keys, lists the places of those that may have been added, and
 * returns how many.  Only an integer's hash depends on its side.
 */
int
lj_sieve_sift(LjSieve *sieve, const Datum *keys, const bool *nulls, int count,
			  uint16 *pg_restrict passed)
{
	uint64 hashes[LJ_PROBE_BATCH];
	LjSide side = sieve->side == LJ_MAIN ? LJ_LOOKUP : LJ_MAIN;
	int kept = 0;

	Assert(count <= LJ_PROBE_BATCH);
	if (has_toasted_key(sieve, keys, nulls, count))
	{
		for (int i = 0; i < count; i++)
			passed[i] = i;
		return count;
	}
	if (lj_key_is_integer(sieve->key))
		for (int i = 0; i < count; i++)
			hashes[i] = spread_integer(sieve, side, keys[i]);
	else
		lj_key_hash_many(sieve->key, keys, nulls, 1, count, hashes);
	for (int i = 0; i < count; i++)
	{
		passed[kept] = i;
		kept += !nulls[i] & has_bit(sieve, hashes[i] >> sieve->shift);
	}
	sieve->tested += count;
	sieve->passed += kept;
	*sieve->dropped += count - kept;
	sieve->stack->dropped += count - kept;
	return kept;
}

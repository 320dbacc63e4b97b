/*
 * key.h
 *		Hashes and compares keys.
 *
 * A key is the first columns of a row, or of an array of values.  Its two sides may have
 * different types, as in int4 = int8; equal keys hash alike on both.
 */
#ifndef LJ_STORE_KEY_H
#define LJ_STORE_KEY_H

#include "fmgr.h"

#include "store/row.h"

#define LJ_MAX_KEY_COLUMNS 32

typedef enum LjSide
{
	LJ_MAIN,  /* the keys that are probed for */
	LJ_LOOKUP /* the keys of the source's rows */
} LjSide;

/* Where equal values have equal bytes, the type's functions need not be called. */
typedef enum LjKeyKind
{
	LJ_KEY_INTEGER,
	LJ_KEY_VARLENA,
	LJ_KEY_PADDED, /* a varlena, less its trailing spaces */
	LJ_KEY_UUID,
	LJ_KEY_GENERIC
} LjKeyKind;

typedef struct LjKeyColumn
{
	LjKeyKind kind;
	bool match_nulls; /* does NULL equal NULL? */
	Oid collation;
	Oid types[2];	/* by LjSide */
	int shifts[2];	/* LJ_KEY_INTEGER: the unused bits of an int64 */
	Oid request_op; /* lookup = value, in a request */
	Oid request_type;
	int16 request_length;
	FmgrInfo hash[2];
	FmgrInfo equal[2]; /* for two values of one side */
	FmgrInfo cross;	   /* lookup = main */
} LjKeyColumn;

typedef struct LjKey
{
	int ncolumns;
	bool alternatives; /* does each key have just one column, and NULL in the others? */
	MemoryContext scratch; /* for what the types' functions allocate */
	LjKeyColumn columns[FLEXIBLE_ARRAY_MEMBER];
} LjKey;

extern bool lj_key_operator_is_usable(Oid op, Oid lookup_type);
extern LjKeyKind lj_key_kind(Oid op, Oid collation, Oid lookup_type, Oid main_type);
extern LjKey *lj_key_create(int ncolumns);
extern LjLayout *lj_key_layout(const LjKey *key, LjSide side, int more, Oid type);
extern void lj_key_set_column(LjKey *key, int column, Oid op, Oid collation,
							  Oid lookup_type, Oid main_type, bool match_nulls);
extern uint64 lj_key_hash(LjKey *key, LjSide side, const Datum *values,
						  const bool *nulls);
extern void lj_key_hash_many(LjKey *key, const Datum *values, const bool *nulls,
							 Size stride, int count, uint64 *hashes);
extern uint64 lj_key_hash_row(LjKey *key, LjSide side, const LjLayout *layout,
							  const LjRow *row);
extern bool lj_key_equal(LjKey *key, LjSide side, const Datum *values, const bool *nulls,
						 LjSide other_side, const Datum *other_values,
						 const bool *other_nulls);
extern bool lj_key_equal_row(LjKey *key, LjSide side, const Datum *values,
							 const bool *nulls, LjSide row_side, const LjLayout *layout,
							 const LjRow *row);
extern bool lj_key_each_variant(const LjKey *key, uint32 columns, Datum *values,
								bool *nulls, LjConsumer consume, void *arg);
extern bool lj_key_for_request(const LjKey *key, const Datum *values, const bool *nulls,
							   Datum *converted);

/* Has it a NULL that equals nothing?  Such a key need not be stored or looked for. */
static inline bool
lj_key_is_void(const LjKey *key, const bool *nulls)
{
	for (int i = 0; i < key->ncolumns; i++)
		if (nulls[i] && !key->columns[i].match_nulls)
			return true;
	return false;
}

/* Is it one column of this kind, and never NULL? */
static inline bool
lj_key_is_one(const LjKey *key, LjKeyKind kind)
{
	return key->ncolumns == 1 && key->columns[0].kind == kind &&
		   !key->columns[0].match_nulls;
}

/* Those have the fastest paths. */
static inline bool
lj_key_is_integer(const LjKey *key)
{
	return lj_key_is_one(key, LJ_KEY_INTEGER);
}

/* Are two varlenas short, and the same?  A call of memcmp would be most of the work. */
static inline bool
lj_are_same_short(Datum a, Datum b)
{
	const char *x = DatumGetPointer(a);
	const char *y = DatumGetPointer(b);
	Size size = VARSIZE_SHORT(x);

	if (*x != *y || !lj_is_short(a))
		return false;
	if (size >= 8 && size <= 16)
		return memcmp(x, y, 8) == 0 && memcmp(x + size - 8, y + size - 8, 8) == 0;
	return memcmp(x, y, size) == 0;
}

/* The value of an LJ_KEY_INTEGER column, whatever its width. */
static inline int64
lj_key_integer(const LjKeyColumn *column, LjSide side, Datum value)
{
	return (int64) ((uint64) value << column->shifts[side]) >> column->shifts[side];
}

/* The hash of a key of one integer: each of its bits is spread over all the others. */
static inline uint64
lj_hash_integer(int64 value)
{
	const uint64 odd = UINT64CONST(0xD6E8FEB86659FD93);
	uint64 hash = (uint64) value;

	hash = (hash ^ (hash >> 32)) * odd;
	hash = (hash ^ (hash >> 32)) * odd;
	return hash ^ (hash >> 32);
}

#endif

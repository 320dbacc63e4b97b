/*
 * key.c
 *		Hashes and compares keys.
 */
#include "postgres.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/uuid.h"

#include "store/key.h"

/* Can "lookup op main" be a key column? */
bool
lj_key_operator_is_usable(Oid op, Oid lookup_type)
{
	Oid lookup_op;
	Oid main_op;

	return OidIsValid(op) && op_hashjoinable(op, lookup_type) && op_strict(op) &&
		   get_compatible_hash_operators(op, &lookup_op, &main_op);
}

/* Makes a key in the current context.  Each of its columns must then be set. */
LjKey *
lj_key_create(int ncolumns)
{
	LjKey *key = palloc0(sizeof(LjKey) + ncolumns * sizeof(LjKeyColumn));

	Assert(ncolumns <= LJ_MAX_KEY_COLUMNS);
	key->ncolumns = ncolumns;
	key->scratch = AllocSetContextCreate(CurrentMemoryContext, "lookupjoin key",
										 ALLOCSET_SMALL_SIZES);
	return key;
}

LjKeyKind
lj_key_kind(Oid op, Oid collation, Oid lookup_type, Oid main_type)
{
	bool bytewise = OidIsValid(collation) && get_collation_isdeterministic(collation);

	switch (get_opcode(op))
	{
		case F_INT2EQ:
		case F_INT24EQ:
		case F_INT28EQ:
		case F_INT42EQ:
		case F_INT4EQ:
		case F_INT48EQ:
		case F_INT82EQ:
		case F_INT84EQ:
		case F_INT8EQ:
		case F_OIDEQ:
		case F_ENUM_EQ:
		case F_DATE_EQ:
		case F_TIME_EQ:
		case F_TIMESTAMP_EQ:
		case F_TIMESTAMPTZ_EQ:
			if (get_typbyval(main_type) && get_typbyval(lookup_type))
				return LJ_KEY_INTEGER;
			return LJ_KEY_GENERIC;
		case F_BYTEAEQ:
			return LJ_KEY_VARLENA;
		case F_TEXTEQ:
			return bytewise ? LJ_KEY_VARLENA : LJ_KEY_GENERIC;
		case F_BPCHAREQ:
			return bytewise ? LJ_KEY_PADDED : LJ_KEY_GENERIC;
		case F_UUID_EQ:
			return LJ_KEY_UUID;
		default:
			return LJ_KEY_GENERIC;
	}
}

/* Defines a column by its operator, which lj_key_operator_is_usable() must accept. */
void
lj_key_set_column(LjKey *key, int column, Oid op, Oid collation, Oid lookup_type,
				  Oid main_type, bool match_nulls)
{
	LjKeyColumn *c = &key->columns[column];
	MemoryContext context = GetMemoryChunkContext(key);
	Oid ops[2];
	Oid hashes[2];

	if (!get_compatible_hash_operators(op, &ops[LJ_LOOKUP], &ops[LJ_MAIN]) ||
		!get_op_hash_functions(op, &hashes[LJ_LOOKUP], &hashes[LJ_MAIN]))
		elog(ERROR, "could not find hash functions for operator %u", op);

	c->match_nulls = match_nulls;
	c->collation = collation;
	c->types[LJ_LOOKUP] = getBaseType(lookup_type);
	c->types[LJ_MAIN] = getBaseType(main_type);
	c->kind = lj_key_kind(op, collation, lookup_type, main_type);
	fmgr_info_cxt(get_opcode(op), &c->cross, context);
	for (int side = LJ_MAIN; side <= LJ_LOOKUP; side++)
	{
		fmgr_info_cxt(hashes[side], &c->hash[side], context);
		fmgr_info_cxt(get_opcode(ops[side]), &c->equal[side], context);
		if (c->kind == LJ_KEY_INTEGER)
			c->shifts[side] = 64 - BITS_PER_BYTE * get_typlen(c->types[side]);
	}

	/* A source hashes a list of keys, and prunes by it, only in the column's own type. */
	c->request_op = c->kind == LJ_KEY_INTEGER ? ops[LJ_LOOKUP] : op;
	c->request_type = c->types[c->kind == LJ_KEY_INTEGER ? LJ_LOOKUP : LJ_MAIN];
	c->request_length = get_typlen(c->request_type);
}

/*
 * Converts a main key to the columns' request types.  Returns false if the lookup side
 * cannot hold such a key.
 */
bool
lj_key_for_request(const LjKey *key, const Datum *values, const bool *nulls,
				   Datum *converted)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		const LjKeyColumn *column = &key->columns[i];
		int64 value;

		converted[i] = values[i];
		if (nulls[i] || column->kind != LJ_KEY_INTEGER)
			continue;
		value = lj_key_integer(column, LJ_MAIN, values[i]);
		converted[i] = (Datum) value;
		if (lj_key_integer(column, LJ_LOOKUP, converted[i]) != value)
			return false;
	}
	return key->alternatives ? memchr(nulls, false, key->ncolumns) != NULL
							 : !lj_key_is_void(key, nulls);
}

/*
 * With alternatives, a lookup row is found by each of its key columns alone.  So it is
 * kept once for each, with the others NULL.  This passes on those for some columns, and
 * leaves in "nulls" the last that it passed.
 */
bool
lj_key_each_variant(const LjKey *key, uint32 columns, Datum *values, bool *nulls,
					LjConsumer consume, void *arg)
{
	for (int i = 0; i < key->ncolumns; i++)
		columns &= ~((uint32) nulls[i] << i);
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (!(columns >> i & 1))
			continue;
		memset(nulls, true, key->ncolumns);
		nulls[i] = false;
		if (!consume(arg, values, nulls))
			return false;
	}
	return true;
}

/* The bytes that decide a varlena's equality. */
typedef struct Bytes
{
	const char *data;
	Size length;
	struct varlena *copy; /* to be freed, if it had to be detoasted */
} Bytes;

static inline Bytes
get_bytes(const LjKeyColumn *column, Datum value)
{
	struct varlena *varlena = (struct varlena *) DatumGetPointer(value);
	Bytes bytes = {0};

	if (unlikely(VARATT_IS_EXTERNAL(varlena) || VARATT_IS_COMPRESSED(varlena)))
		varlena = bytes.copy = pg_detoast_datum_packed(varlena);
	bytes.data = VARDATA_ANY(varlena);
	bytes.length = VARSIZE_ANY_EXHDR(varlena);
	if (column->kind == LJ_KEY_PADDED)
		while (bytes.length > 0 && bytes.data[bytes.length - 1] == ' ')
			bytes.length--;
	return bytes;
}

static inline void
release_bytes(Bytes bytes)
{
	if (unlikely(bytes.copy != NULL))
		pfree(bytes.copy);
}

static uint32
hash_generic(LjKey *key, LjKeyColumn *column, LjSide side, Datum value)
{
	MemoryContext old = MemoryContextSwitchTo(key->scratch);
	Datum hash = FunctionCall1Coll(&column->hash[side], column->collation, value);

	MemoryContextSwitchTo(old);
	MemoryContextReset(key->scratch);
	return DatumGetUInt32(hash);
}

static inline uint64
hash_column(LjKey *key, LjKeyColumn *column, LjSide side, Datum value)
{
	if (column->kind == LJ_KEY_INTEGER)
		return lj_hash_integer(lj_key_integer(column, side, value));
	if (column->kind == LJ_KEY_VARLENA || column->kind == LJ_KEY_PADDED)
	{
		Bytes bytes = get_bytes(column, value);
		uint64 hash = XXH3_64bits(bytes.data, bytes.length);

		release_bytes(bytes);
		return hash;
	}
	if (column->kind == LJ_KEY_UUID)
		return XXH3_64bits(DatumGetPointer(value), UUID_LEN);
	return lj_hash_integer(hash_generic(key, column, side, value));
}

/* Every bit of the result is well mixed. */
uint64
lj_key_hash(LjKey *key, LjSide side, const Datum *values, const bool *nulls)
{
	uint64 hash = 0;

	if (lj_key_is_integer(key) && !nulls[0])
		return lj_hash_integer(lj_key_integer(key->columns, side, values[0]));
	for (int i = 0; i < key->ncolumns; i++)
	{
		hash *= XXH_PRIME64_1;
		hash += nulls[i] ? XXH_PRIME64_2
						 : hash_column(key, &key->columns[i], side, values[i]);
	}
	return hash;
}

/* The same for main keys that lie "stride" values apart. */
void
lj_key_hash_many(LjKey *key, const Datum *values, const bool *nulls, Size stride,
				 int count, uint64 *pg_restrict hashes)
{
	bool is_integer = lj_key_is_integer(key);
	bool is_varlena = lj_key_is_one(key, LJ_KEY_VARLENA);

	for (Size i = 0, at = 0; i < count; i++, at += stride)
	{
		if (is_integer && !nulls[at])
			hashes[i] =
				lj_hash_integer(lj_key_integer(key->columns, LJ_MAIN, values[at]));
		else if (is_varlena && !nulls[at] && lj_is_short(values[at]))
			hashes[i] =
				XXH3_64bits(VARDATA_SHORT(DatumGetPointer(values[at])),
							VARSIZE_SHORT(DatumGetPointer(values[at])) - VARHDRSZ_SHORT);
		else
			hashes[i] = lj_key_hash(key, LJ_MAIN, &values[at], &nulls[at]);
	}
}

uint64
lj_key_hash_row(LjKey *key, LjSide side, const LjLayout *layout, const LjRow *row)
{
	Datum values[LJ_MAX_KEY_COLUMNS];
	bool nulls[LJ_MAX_KEY_COLUMNS];

	if (lj_key_is_integer(key) && !lj_row_is_null(layout, row, 0))
		return lj_hash_integer(
			lj_key_integer(&key->columns[0], side, lj_row_value(layout, row, 0)));
	lj_row_deform(layout, row, key->ncolumns, values, nulls);
	return lj_key_hash(key, side, values, nulls);
}

static bool
equal_generic(LjKey *key, LjKeyColumn *column, LjSide a_side, Datum a, LjSide b_side,
			  Datum b)
{
	MemoryContext old = MemoryContextSwitchTo(key->scratch);
	FmgrInfo *function = a_side == b_side ? &column->equal[a_side] : &column->cross;
	Datum equal = a_side == LJ_LOOKUP
					  ? FunctionCall2Coll(function, column->collation, a, b)
					  : FunctionCall2Coll(function, column->collation, b, a);

	MemoryContextSwitchTo(old);
	MemoryContextReset(key->scratch);
	return DatumGetBool(equal);
}

static inline bool
equal_bytes(const LjKeyColumn *column, Datum a, Datum b)
{
	Bytes x = get_bytes(column, a);
	Bytes y = get_bytes(column, b);
	bool equal = x.length == y.length && memcmp(x.data, y.data, x.length) == 0;

	release_bytes(x);
	release_bytes(y);
	return equal;
}

static inline bool
equal_column(LjKey *key, int i, LjSide a_side, Datum a, bool a_null, LjSide b_side,
			 Datum b, bool b_null)
{
	LjKeyColumn *column = &key->columns[i];

	if (unlikely(a_null || b_null))
		return a_null && b_null && column->match_nulls;
	if (column->kind == LJ_KEY_INTEGER)
		return lj_key_integer(column, a_side, a) == lj_key_integer(column, b_side, b);
	if (column->kind == LJ_KEY_VARLENA || column->kind == LJ_KEY_PADDED)
		return equal_bytes(column, a, b);
	if (column->kind == LJ_KEY_UUID)
		return memcmp(DatumGetPointer(a), DatumGetPointer(b), UUID_LEN) == 0;
	return equal_generic(key, column, a_side, a, b_side, b);
}

bool
lj_key_equal(LjKey *key, LjSide side, const Datum *values, const bool *nulls,
			 LjSide other_side, const Datum *other_values, const bool *other_nulls)
{
	for (int i = 0; i < key->ncolumns; i++)
		if (!equal_column(key, i, side, values[i], nulls[i], other_side, other_values[i],
						  other_nulls[i]))
			return false;
	return true;
}

bool
lj_key_equal_row(LjKey *key, LjSide side, const Datum *values, const bool *nulls,
				 LjSide row_side, const LjLayout *layout, const LjRow *row)
{
	for (int i = 0; i < key->ncolumns; i++)
		if (!equal_column(key, i, side, values[i], nulls[i], row_side,
						  lj_row_value(layout, row, i), lj_row_is_null(layout, row, i)))
			return false;
	return true;
}

/* For rows of one side's key, followed by one or two more columns of a type, or none. */
LjLayout *
lj_key_layout(const LjKey *key, LjSide side, int more, Oid type)
{
	Oid types[LJ_MAX_KEY_COLUMNS + 2];

	Assert(more <= 2);
	for (int i = 0; i < key->ncolumns + more; i++)
		types[i] = i < key->ncolumns ? key->columns[i].types[side] : type;
	return lj_layout_create(key->ncolumns + more, types);
}

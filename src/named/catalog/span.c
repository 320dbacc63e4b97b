/*
 * span.c
 *		Reads and orders the ends of range values, networks and text prefixes.
 *
 * A prefix is the range of the texts that start with it, in the order of their bytes.
 * All three sort by their start already, so only their ends need an order of ours.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "catalog/pg_type.h"
#include "utils/inet.h"
#include "utils/lsyscache.h"
#include "utils/rangetypes.h"

#include "compat.h"
#include "named/catalog/span.h"

/* The value may point into the range, or into a copy in the current memory context. */
LjSpanEnd
lj_span_end(TypeCacheEntry *type, Datum range, LjBound bound)
{
	RangeBound ends[2];
	bool empty;

	range_deserialize(type, DatumGetRangeTypeP(range), &ends[LJ_START], &ends[LJ_END],
					  &empty);
	return (LjSpanEnd){!empty && !ends[bound].infinite, empty || bound == LJ_START,
					   ends[bound].inclusive, ends[bound].val};
}

static int
compare_range_ends(Datum a, Datum b, SortSupport order)
{
	TypeCacheEntry *type = order->ssup_extra;
	RangeBound lower;
	RangeBound uppers[2];
	bool empty[2];

	range_deserialize(type, DatumGetRangeTypeP(a), &lower, &uppers[0], &empty[0]);
	range_deserialize(type, DatumGetRangeTypeP(b), &lower, &uppers[1], &empty[1]);
	if (empty[0] || empty[1])
		return empty[1] - empty[0];
	return range_cmp_bounds(type, &uppers[0], &uppers[1]);
}

/* One byte of a network's first or last address. */
static int
address_byte(const inet *network, int position, LjBound bound)
{
	int fixed_bits =
		Min(Max(ip_bits(network) - BITS_PER_BYTE * position, 0), BITS_PER_BYTE);
	int host_bits = 0xFF >> fixed_bits;

	return bound == LJ_START ? ip_addr(network)[position] & ~host_bits
							 : ip_addr(network)[position] | host_bits;
}

/* Compares the first, or the last, addresses of two networks.  IPv4 comes before IPv6. */
int
lj_compare_networks(Datum a, Datum b, LjBound bound)
{
	const inet *left = DatumGetInetPP(a);
	const inet *right = DatumGetInetPP(b);
	int order = ip_family(left) - ip_family(right);

	for (int i = 0; order == 0 && i < ip_addrsize(left); i++)
		order = address_byte(left, i, bound) - address_byte(right, i, bound);
	return order;
}

static int
compare_network_ends(Datum a, Datum b, SortSupport order)
{
	return lj_compare_networks(a, b, LJ_END);
}

/* Zero if a text starts with a prefix, or else the side on which it lies of those that
 * do. */
int
lj_compare_with_prefix(Datum value, Datum prefix)
{
	const text *whole = DatumGetTextPP(value);
	const text *part = DatumGetTextPP(prefix);
	int length = VARSIZE_ANY_EXHDR(whole);
	int needed = VARSIZE_ANY_EXHDR(part);
	int order = memcmp(VARDATA_ANY(whole), VARDATA_ANY(part), Min(length, needed));

	return order != 0 ? order : -(length < needed);
}

static bool
starts_with(Datum value, Datum prefix)
{
	return lj_compare_with_prefix(value, prefix) == 0;
}

/* Where one prefix starts with the other, the shorter one ends later. */
static int
compare_prefix_ends(Datum a, Datum b, SortSupport order)
{
	if (starts_with(b, a))
		return !starts_with(a, b);
	return lj_compare_with_prefix(a, b) > 0 ? 1 : -1;
}

/* For a range type, inet, cidr, or the type of a text prefix. */
void
lj_span_prepare_end_order(Oid type, SortSupport order)
{
	if (type == INETOID || type == CIDROID)
		order->comparator = compare_network_ends;
	else
		order->comparator =
			type_is_range(type) ? compare_range_ends : compare_prefix_ends;
	order->ssup_extra =
		type_is_range(type) ? lookup_type_cache(type, TYPECACHE_RANGE_INFO) : NULL;
}

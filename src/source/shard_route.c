/*
 * shard_route.c
 *		Finds the partitions that can hold a key.
 *
 * A router's leaves are the partitions that the statement was planned with.  The
 * catalogs may know more by now, and a key that belongs to one of those goes nowhere.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "source/shard_route.h"

#define NO_LEAF (-1)

/* A partition, at any level of the tree. */
struct LjRouter
{
	int leaf; /* its position in the list of leaves, or NO_LEAF */
	int nparts;
	LjRouter *parts;

	/* Set only if each column of the partition key is a column of ours. */
	PartitionBoundInfo bounds;
	int ncolumns;
	int *columns;
	FmgrInfo *functions;
	Oid *collations;
};

typedef struct Place
{
	Oid relid; /* first, for oid_cmp() */
	int leaf;
} Place;

typedef struct Builder
{
	const LjKey *key;
	List *leaves;
	List *key_columns;
	Place *places; /* of the leaves, by OID */
	List *parents; /* OIDs of the partitioned tables above any leaf, once needed */
	bool useful;   /* does the key decide anything, at any level? */
} Builder;

static bool
is_bytewise(Oid collation)
{
	return !OidIsValid(collation) || get_collation_isdeterministic(collation);
}

/* Which of our key columns decides this column of a partition key, or -1. */
static int
find_key_column(Builder *builder, Relation rel, PartitionKey partkey, int i)
{
	ListCell *cell;

	foreach(cell, builder->key_columns)
	{
		const LjKeyColumn *column = &builder->key->columns[foreach_current_index(cell)];
		Oid left;
		Oid right;

		if (partkey->partattrs[i] == 0 ||
			get_attnum(RelationGetRelid(rel), strVal(lfirst(cell))) !=
				partkey->partattrs[i])
			continue;
		op_input_types(column->request_op, &left, &right);
		if (left == partkey->partopcintype[i] && right == left &&
			op_in_opfamily(column->request_op, partkey->partopfamily[i]) &&
			(column->collation == partkey->partcollation[i] ||
			 is_bytewise(column->collation)))
			return foreach_current_index(cell);
	}
	return -1;
}

static void
copy_bounds(Builder *builder, LjRouter *router, Relation rel, PartitionDesc partdesc)
{
	PartitionKey partkey = RelationGetPartitionKey(rel);
	int ncolumns = partkey->partnatts;

	router->ncolumns = ncolumns;
	router->columns = palloc(ncolumns * sizeof(int));
	router->functions = palloc(ncolumns * sizeof(FmgrInfo));
	router->collations = palloc(ncolumns * sizeof(Oid));
	for (int i = 0; i < ncolumns; i++)
	{
		router->columns[i] = find_key_column(builder, rel, partkey, i);
		if (router->columns[i] < 0)
			return;
		fmgr_info_copy(&router->functions[i], &partkey->partsupfunc[i],
					   CurrentMemoryContext);
		router->collations[i] = partkey->partcollation[i];
	}
	router->bounds = partition_bounds_copy(partdesc->boundinfo, partkey);
	builder->useful = true;
}

static int
find_leaf(const Builder *builder, Oid relid)
{
	Place *place = bsearch(&relid, builder->places, list_length(builder->leaves),
						   sizeof(Place), oid_cmp);

	return place ? place->leaf : NO_LEAF;
}

/* Any other partitioned table has been pruned, and is not ours to lock. */
static bool
is_above_a_leaf(Builder *builder, Oid relid)
{
	foreach_oid(member, builder->parents == NIL ? builder->leaves : NIL)
		builder->parents =
			list_concat_unique_oid(builder->parents, get_partition_ancestors(member));
	return list_member_oid(builder->parents, relid);
}

static void
build_router(Builder *builder, LjRouter *router, Oid relid)
{
	PartitionDirectory directory;
	PartitionDesc partdesc;
	Relation rel;

	check_stack_depth();

	/* The directory keeps the descriptor valid across invalidations. */
	rel = table_open(relid, AccessShareLock);
	directory = CreatePartitionDirectory(CurrentMemoryContext, false);
	partdesc = PartitionDirectoryLookup(directory, rel);
	router->nparts = partdesc->nparts;
	router->parts = palloc0(partdesc->nparts * sizeof(LjRouter));
	if (partdesc->nparts > 0)
		copy_bounds(builder, router, rel, partdesc);
	for (int i = 0; i < partdesc->nparts; i++)
	{
		router->parts[i].leaf = find_leaf(builder, partdesc->oids[i]);
		if (!partdesc->is_leaf[i] && is_above_a_leaf(builder, partdesc->oids[i]))
			build_router(builder, &router->parts[i], partdesc->oids[i]);
	}
	DestroyPartitionDirectory(directory);
	table_close(rel, NoLock);
}

/* Finds a key's partition, or -1 if it has none.  Returns false if we cannot tell. */
static bool
find_partition(LjRouter *router, const Datum *key_values, const bool *key_nulls,
			   int *part)
{
	PartitionBoundInfo bounds = router->bounds;
	Datum values[PARTITION_MAX_KEYS] = {0};
	bool nulls[PARTITION_MAX_KEYS] = {0};
	bool equal = false;
	int offset;

	if (bounds == NULL)
		return false;
	for (int i = 0; i < router->ncolumns; i++)
	{
		values[i] = key_values[router->columns[i]];
		nulls[i] = key_nulls[router->columns[i]];
	}

	if (bounds->strategy == PARTITION_STRATEGY_HASH)
		*part = bounds->indexes[compute_partition_hash_value(
									router->ncolumns, router->functions,
									router->collations, values, nulls) %
								bounds->nindexes];
	else if (memchr(nulls, true, router->ncolumns) != NULL)
		*part = bounds->null_index;
	else if (bounds->strategy == PARTITION_STRATEGY_LIST)
	{
		offset = partition_list_bsearch(router->functions, router->collations, bounds,
										values[0], &equal);
		*part = offset >= 0 && equal ? bounds->indexes[offset] : -1;
	}
	else
	{
		offset = partition_range_datum_bsearch(router->functions, router->collations,
											   bounds, router->ncolumns, values, &equal);
		*part = bounds->indexes[offset + 1];
	}
	if (*part < 0)
		*part = bounds->default_index;
	return true;
}

/* Lists the leaves for a key, or for any key if "values" is NULL. */
int
lj_route(LjRouter *router, const Datum *values, const bool *nulls, int *leaves)
{
	int count = 0;
	int part;

	if (router->leaf != NO_LEAF)
	{
		leaves[0] = router->leaf;
		return 1;
	}
	if (values && find_partition(router, values, nulls, &part))
		return part < 0 ? 0 : lj_route(&router->parts[part], values, nulls, leaves);
	for (int i = 0; i < router->nparts; i++)
		count += lj_route(&router->parts[i], values, nulls, leaves + count);
	return count;
}

/*
 * Makes a router for some partitions of a table, given by OID; or returns NULL if the key
 * cannot tell them apart.  The table is the key's lookup side.  "key_columns" has the
 * name of its column for each column of the key, or "" for an expression.
 */
LjRouter *
lj_router_create(const LjKey *key, Oid table, List *key_columns, List *leaves)
{
	int nleaves = list_length(leaves);
	Builder builder = {key, leaves, key_columns, palloc(nleaves * sizeof(Place))};
	LjRouter *router = palloc0(sizeof(LjRouter));
	int *reached = palloc(nleaves * sizeof(int));

	for (int i = 0; i < nleaves; i++)
		builder.places[i] = (Place){list_nth_oid(leaves, i), i};
	qsort(builder.places, nleaves, sizeof(Place), oid_cmp);
	router->leaf = NO_LEAF;
	build_router(&builder, router, table);

	/* A leaf that is being detached may be out of reach. */
	return builder.useful && lj_route(router, NULL, NULL, reached) == nleaves ? router
																			  : NULL;
}

/* The most leaves that one key goes to. */
int
lj_router_spread(const LjRouter *router)
{
	int spread = router->leaf != NO_LEAF;

	for (int i = 0; i < router->nparts; i++)
	{
		int below = lj_router_spread(&router->parts[i]);

		spread = router->bounds != NULL ? Max(spread, below) : spread + below;
	}
	return spread;
}

/* Does a key belong to just one partition of the table itself? */
bool
lj_router_splits_top(const LjRouter *router)
{
	return router->bounds != NULL;
}

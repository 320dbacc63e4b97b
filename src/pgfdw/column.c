/*
 * column.c
 *		Tells what may be done with a remote column, given its real and its declared type.
 *
 * The two need not be the same: postgres_fdw reads each value from its text.  So a date
 * may stand for a timestamp, and a filter on that date would lose the rows that are not
 * at midnight.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "pgfdw/pgfdw.h"
#include "source/wrapper.h"

static bool
has_name(Oid type, const char *name)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	bool same;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	same = namestrcmp(&((Form_pg_type) GETSTRUCT(tuple))->typname, name) == 0;
	ReleaseSysCache(tuple);
	return same;
}

/* Are two real values equal there whenever they are equal as we read them? */
static bool
is_comparable(Oid type, int32 typmod, LjRealType real)
{
	if (lj_is_integer_type(type))
		return lj_is_integer_type(real.type) || real.type == NUMERICOID;

	/* Only built-in types have the same OID on every server. */
	if (type >= FirstGenbkiObjectId)
		return has_name(type, real.name) && (typmod < 0 || typmod == real.typmod);

	/* Reading a value may round it, or cut spaces off, to fit the declared size. */
	if (lj_is_string_type(type) && lj_is_string_type(real.type))
		return typmod < 0 || (real.typmod >= 0 && real.typmod <= typmod);
	return type == real.type &&
		   (typmod < 0 || typmod == real.typmod || type == BPCHAROID);
}

/* For a column of a foreign table.  Sets what follows from the types. */
LjRemoteColumn
lj_judge_remote_column(Oid relid, AttrNumber attnum, LjRealType real)
{
	bool same_encoding = real.encoding == GetDatabaseEncoding();
	LjRemoteColumn column = {0};
	Oid type;
	int32 typmod;
	Oid collation;

	get_atttypetypmodcoll(relid, attnum, &type, &typmod, &collation);
	type = getBaseTypeAndTypmod(type, &typmod);
	column.comparable = is_comparable(type, typmod, real);
	column.same_type =
		type == real.type || (column.comparable && !lj_is_integer_type(type));
	column.computable = column.same_type && (!OidIsValid(collation) || same_encoding);
	column.same_locale =
		real.same_locale && same_encoding && real.collation == DEFAULT_COLLATION_OID;
	column.bounded =
		(column.comparable && (type != BPCHAROID || typmod == real.typmod)) ||
		(get_typbyval(type) && real.type < FirstGenbkiObjectId &&
		 get_typlen(real.type) > 0);
	column.exact = column.comparable && type < FirstGenbkiObjectId &&
				   (!OidIsValid(real.collation) || real.collation == C_COLLATION_OID ||
					real.collation == DEFAULT_COLLATION_OID);
	return column;
}

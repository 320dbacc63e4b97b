/*
 * remote.c
 *		Tells what may be asked of a remote relation, from what is known of it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/string.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "shorthand.h"
#include "source/remote.h"
#include "source/wrapper.h"

/* What a server is trusted to do in a millisecond of its statement_timeout. */
#define SCANNED_ROWS_PER_MS 200
#define FOUND_ROWS_PER_MS 2

const LjRemoteRoutines *lj_remote;

/*
 * Could a command that goes through all of its rows meet the server's statement_timeout?
 * postgres_fdw's own commands fetch only 100 rows each.
 */
bool
lj_may_time_out(const LjRemoteTable *table)
{
	return table->server.timeout > 0 &&
		   !(table->is_table && table->rows >= 0 &&
			 table->rows <= (double) table->server.timeout * SCANNED_ROWS_PER_MS);
}

/*
 * The most rows that one command may bring, or keys that it may look for.  The command
 * may have a filter that passes over any number of rows for each.
 */
int
lj_rows_per_command(const LjRemoteTable *table, bool passes_over_rows)
{
	if (table == NULL || table->why_unrepeatable != NULL)
		return LJ_STOCK_FETCH_SIZE;
	if (!lj_may_time_out(table))
		return INT_MAX;
	if (!table->is_table || passes_over_rows)
		return LJ_STOCK_FETCH_SIZE;
	return (int) Min(
		Max((int64) table->server.timeout * FOUND_ROWS_PER_MS, LJ_STOCK_FETCH_SIZE),
		INT_MAX);
}

/*
 * Does what is known of a relation settle whether it has more rows than these?  One that
 * must be read whole counts as small.  One that cannot be asked in time is taken to have
 * the rows of its tables.
 */
bool
lj_size_is_evident(const LjRemoteTable *table, bool filtered, double rows, bool *has_more)
{
	double most = table->least_rows > 0 || lj_may_time_out(table) ? table->stored_rows
																  : table->most_rows;

	*has_more = table->why_unrepeatable == NULL && most > rows;
	return !*has_more || (!filtered && table->least_rows > rows) ||
		   lj_may_time_out(table);
}

/*
 * Could a filter for these values lose rows without an error, if the column's real type
 * were no longer the one that we know?  Strings differ only in their trailing spaces.
 */
bool
lj_key_needs_fresh_check(const LjBaseColumn *base, Oid type, const List *values)
{
	Oid declared;
	int32 typmod;
	Oid collation;
	ListCell *cell;

	get_atttypetypmodcoll(base->relid, base->attnum, &declared, &typmod, &collation);
	declared = getBaseTypeAndTypmod(declared, &typmod);
	if (base->computed || !lj_is_string_type(declared) || !lj_is_string_type(type))
		return base->computed || !(lj_is_integer_type(declared) || declared == UUIDOID);
	foreach(cell, values)
	{
		text *string = DatumGetTextPP(PointerGetDatum(lfirst(cell)));
		int length = VARSIZE_ANY_EXHDR(string);

		if ((length > 0 && VARDATA_ANY(string)[length - 1] == ' ') ||
			(typmod >= 0 && length + VARHDRSZ >= typmod))
			return true;
	}
	return false;
}

/* A server refuses a value with a character that its encoding lacks. */
bool
lj_is_encodable(int encoding, Oid type, Datum value)
{
	int ours = GetDatabaseEncoding();
	char *string;
	int length;
	Size room;
	Oid conversion;

	if (encoding == ours || encoding == PG_SQL_ASCII || lj_is_integer_type(type))
		return true;
	string = lj_print_value(type, value);
	length = (int) strlen(string);
	if (pg_is_ascii(string))
		return true;
	if (!PG_VALID_BE_ENCODING(encoding))
		return false;
	if (ours == PG_SQL_ASCII)
		return pg_verify_mbstr(encoding, string, length, true);

	room = (Size) length * MAX_CONVERSION_GROWTH + 1;
	conversion = FindDefaultConversionProc(ours, encoding);
	return OidIsValid(conversion) && AllocSizeIsValid(room) &&
		   pg_do_encoding_conversion_buf(conversion, ours, encoding,
										 (unsigned char *) string, length, palloc(room),
										 (int) room, true) == length;
}

/*
 * keyed_query.c
 *		Finds the keys in a query that postgres_fdw has written.
 *
 * A statement in a function or a loop has a generic plan, whose remote query has
 * parameters, or a new plan for each run, whose query has constants.  Both come to the
 * same form here.  A key is what a column is compared with.  It may be computed from the
 * parameters, as in "id = $1 % 10", and then many values of theirs have one answer.
 *
 * A finished plan has these conditions only as text.  That is regular: each operator has
 * parentheses around it and a space on either side, and keywords are in upper case.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_param.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "pgfdw/compose.h"
#include "pgfdw/keyed_query.h"
#include "safety/expression.h"
#include "source/filter/text_list.h"
#include "source/wrapper.h"

#define DIGITS "0123456789"

/* Of a row in a remote catalog: has it been replaced since the snapshot, or about then?
 */
#define IS_REPLACED(row)                                                                 \
	"age(" row ".xmax) <= "                                                              \
	"age((txid_snapshot_xmin(txid_current_snapshot()) %% 4294967296)::text::xid)"

/* A piece of a query. */
typedef struct Span
{
	const char *start;
	const char *end;
} Span;

typedef struct Rewrite Rewrite;

/* Returns the $n that is to replace one side of a comparison, or NULL. */
typedef char *(*Replacer)(Rewrite *rewrite, Span side, Span other, bool must_equal);

struct Rewrite
{
	StringInfoData sql;
	Replacer replace;
	List *exprs; /* for each new $n */

	/* Of lj_query_form(). */
	Oid relid;
	Bitmapset *untyped;

	/* Of lj_find_keys(). */
	const Oid *types;
	int ninputs;
	List *columns;
};

/* The types of the constants that count as inputs.  No setting changes what they mean. */
static const Oid constant_types[] = {INT4OID,	 INT8OID,	   TEXTOID,		  INT2OID,
									 NUMERICOID, VARCHAROID,   BPCHAROID,	  DATEOID,
									 UUIDOID,	 TIMESTAMPOID, TIMESTAMPTZOID};

static bool
starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static char *
text_of(Span span)
{
	return pnstrdup(span.start, span.end - span.start);
}

/* Steps over a token, or over a parenthesis and all that it encloses. */
static const char *
next_item(const char *sql)
{
	int depth = 0;

	do
	{
		depth += (*sql == '(') - (*sql == ')');
		sql = lj_sql_next_token(sql);
	} while (depth > 0);
	return sql;
}

/* Outside all parentheses.  Returns the span's end if the words are not there. */
static const char *
find_words(Span span, const char *words)
{
	while (span.start < span.end && !starts_with(span.start, words))
		span.start = next_item(span.start);
	return span.start;
}

/* The operator of a comparison, with its spaces.  For anything else it is empty. */
static Span
find_comparison(Span span)
{
	for (const char *item = span.start; item < span.end; item = next_item(item))
	{
		Size length = *item == ' ' ? strspn(item + 1, "<=>") : 0;

		if (length > 0 && item[length + 1] == ' ')
			return (Span){item, item + length + 2};
	}
	return (Span){span.end, span.end};
}

static char *
name_type(Oid type)
{
	return format_type_with_typemod(type, -1);
}

static char *
add_parameter(Rewrite *rewrite, void *expr)
{
	rewrite->exprs = lappend(rewrite->exprs, expr);
	return psprintf("$%d::%s", list_length(rewrite->exprs), name_type(exprType(expr)));
}

static Node *
make_input(const Rewrite *rewrite, int number)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = number;
	param->paramtype = rewrite->types[number - 1];
	param->paramtypmod = -1;
	return (Node *) param;
}

static void rewrite_group(Rewrite *rewrite, Span inside, bool must_hold);

/* A $n that is no side of a comparison is a key as it stands. */
static void
rewrite_span(Rewrite *rewrite, Span span)
{
	check_stack_depth();
	for (const char *item = span.start, *next; item < span.end; item = next)
	{
		next = next_item(item);
		if (*item == '(')
			rewrite_group(rewrite, (Span){item + 1, next - 1}, false);
		else if (*item == '$')
		{
			rewrite->exprs = lappend(
				rewrite->exprs, make_input(rewrite, (int) strtol(item + 1, NULL, 10)));
			rewrite->columns = lappend(rewrite->columns, NULL);
			appendStringInfo(&rewrite->sql, "$%d", list_length(rewrite->exprs));
		}
		else
			appendBinaryStringInfo(&rewrite->sql, item, (int) (next - item));
	}
}

static void
rewrite_side(Rewrite *rewrite, Span side, Span other, bool must_equal)
{
	const char *parameter = rewrite->replace(rewrite, side, other, must_equal);

	if (parameter != NULL)
		appendStringInfoString(&rewrite->sql, parameter);
	else
		rewrite_span(rewrite, side);
}

/*
 * For what is in parentheses.  With "must_hold", that is true of each row that is read.
 */
static void
rewrite_group(Rewrite *rewrite, Span inside, bool must_hold)
{
	Span op = find_comparison(inside);
	Span left = {inside.start, op.start};
	Span right = {op.end, inside.end};
	bool must_equal = must_hold && starts_with(op.start, " = ");

	appendStringInfoChar(&rewrite->sql, '(');
	if (*inside.start == '(' && next_item(inside.start) == inside.end)
		rewrite_group(rewrite, (Span){inside.start + 1, inside.end - 1}, must_hold);
	else if (op.start == op.end)
		rewrite_span(rewrite, inside);
	else
	{
		rewrite_side(rewrite, left, right, must_equal);
		appendBinaryStringInfo(&rewrite->sql, op.start, (int) (op.end - op.start));
		rewrite_side(rewrite, right, left, must_equal);
	}
	appendStringInfoChar(&rewrite->sql, ')');
}

static void
rewrite_query(Rewrite *rewrite, const char *sql)
{
	Span rest = {sql, sql + strlen(sql)};

	initStringInfo(&rewrite->sql);
	rest.start = find_words(rest, " WHERE ");
	rewrite_span(rewrite, (Span){sql, rest.start});
	while (starts_with(rest.start, " WHERE (") || starts_with(rest.start, " AND ("))
	{
		const char *open = strchr(rest.start, '(');

		rewrite_span(rewrite, (Span){rest.start, open});
		rest.start = next_item(open);
		rewrite_group(rewrite, (Span){open + 1, rest.start - 1}, true);
	}
	rewrite_span(rewrite, rest);
}

/* The column of a foreign table that a query of that table alone writes so, or 0. */
AttrNumber
lj_column_written_as(Oid relid, const char *text)
{
	Relation table = table_open(relid, AccessShareLock);
	AttrNumber attnum = RelationGetNumberOfAttributes(table);

	table_close(table, NoLock);
	while (attnum > 0 &&
		   strcmp(quote_identifier(lj_remote_column_name(relid, attnum)), text) != 0)
		attnum--;
	return attnum;
}

/* The text of the constant that a span begins with, which it then loses; or NULL. */
static char *
take_constant(Span *span)
{
	const char *start = span->start + (starts_with(span->start, "(-") ? 1 : 0);
	const char *end = start + (*start == '-');
	StringInfoData text;

	if (*start != '\'')
	{
		end += strspn(end, DIGITS ".");
		if (end == start + (*start == '-') || (start != span->start && *end != ')'))
			return NULL;
		span->start = end + (start != span->start);
		return pnstrdup(start, end - start);
	}
	initStringInfo(&text);
	for (; *span->start == '\''; span->start = end)
	{
		end = lj_sql_next_token(span->start);
		appendBinaryStringInfo(&text, span->start + 1,
							   (int) (end - span->start) - (*end == '\'' ? 1 : 2));
	}
	return text.data;
}

/* The type in a label such as "::bigint", or that type itself, if it is one of ours. */
static Oid
find_constant_type(const char *label, Oid type)
{
	for (int i = 0; i < lengthof(constant_types); i++)
		if (label == NULL
				? type == constant_types[i]
				: strcmp(label, psprintf("::%s", name_type(constant_types[i]))) == 0)
			return constant_types[i];
	return InvalidOid;
}

/* A string has no label if it is compared with a column of its own type. */
static Oid
borrow_type(Rewrite *rewrite, Span other)
{
	AttrNumber attnum = OidIsValid(rewrite->relid)
							? lj_column_written_as(rewrite->relid, text_of(other))
							: 0;
	Oid type = attnum > 0 ? getBaseType(get_atttype(rewrite->relid, attnum)) : InvalidOid;

	type = find_constant_type(NULL, type == VARCHAROID ? TEXTOID : type);
	if (OidIsValid(type))
		rewrite->untyped = bms_add_member(rewrite->untyped, attnum);
	return type;
}

static char *
replace_constant(Rewrite *rewrite, Span side, Span other, bool must_equal)
{
	bool is_string = *side.start == '\'';
	char *text =
		list_length(rewrite->exprs) < LJ_MAX_INPUTS ? take_constant(&side) : NULL;
	Oid type;
	Oid input;
	Oid io_param;

	if (text == NULL)
		return NULL;
	if (side.start < side.end)
		type = find_constant_type(text_of(side), InvalidOid);
	else if (is_string)
		type = borrow_type(rewrite, other);
	else
		type = strchr(text, '.') != NULL ? NUMERICOID : INT4OID;
	if (!OidIsValid(type))
		return NULL;
	getTypeInputInfo(type, &input, &io_param);
	return add_parameter(rewrite,
						 makeConst(type, -1, InvalidOid, get_typlen(type),
								   OidInputFunctionCall(input, text, io_param, -1), false,
								   get_typbyval(type)));
}

/*
 * The inputs are the scan's parameters or, if it has none, the constants that it tests.
 */
LjQueryForm
lj_query_form(const ForeignScan *scan, Oid relid)
{
	Rewrite rewrite = {.replace = replace_constant, .relid = relid};

	if (scan->fdw_exprs != NIL)
		return (LjQueryForm){lj_remote_sql_of(scan), scan->fdw_exprs};
	rewrite_query(&rewrite, lj_remote_sql_of(scan));
	return (LjQueryForm){rewrite.sql.data, rewrite.exprs, rewrite.untyped};
}

/* Is it made of inputs, with nothing but built-in casts, operators and subscripts? */
static bool
is_computed_from_inputs(Span span)
{
	bool has_input = false;
	bool in_label = false;

	for (const char *token = span.start; token < span.end;
		 token = lj_sql_next_token(token))
	{
		has_input |= *token == '$';
		if (starts_with(token, "::"))
		{
			in_label = true;
			token++;
		}
		else if (strchr("+-*/%^|&#:[", *token) != NULL)
			in_label = false;
		else if (strchr(DIGITS "$'() ,]", *token) == NULL &&
				 !(in_label ? *token >= 'a' && *token <= 'z' : *token == '.'))
			return false;
	}
	return has_input;
}

/* With the names resolved as the remote session resolves them. */
static Node *
parse_key(const Rewrite *rewrite, Span span)
{
	int level = lj_set_portable_output();
	RawStmt *raw = linitial(raw_parser(text_of(span), RAW_PARSE_PLPGSQL_EXPR));
	ResTarget *target = linitial(castNode(SelectStmt, raw->stmt)->targetList);
	ParseState *pstate = make_parsestate(NULL);
	Node *key;

	setup_parse_fixed_parameters(pstate, rewrite->types, rewrite->ninputs);
	key = transformExpr(pstate, target->val, EXPR_KIND_SELECT_TARGET);
	assign_expr_collations(pstate, key);
	fix_opfuncids(key);
	AtEOXact_GUC(true, level);
	return key;
}

static char *
replace_key(Rewrite *rewrite, Span side, Span other, bool must_equal)
{
	Node *key = is_computed_from_inputs(side) ? parse_key(rewrite, side) : NULL;

	if (key == NULL || !lj_is_immutable(key))
		return NULL;
	rewrite->columns = lappend(rewrite->columns, must_equal ? text_of(other) : NULL);
	return add_parameter(rewrite, key);
}

/* For the SQL of an LjQueryForm.  Each key is used once in the result. */
LjKeyedQuery
lj_find_keys(const char *sql, const Oid *types, int ninputs)
{
	Rewrite rewrite = {.replace = replace_key, .types = types, .ninputs = ninputs};

	rewrite_query(&rewrite, sql);
	return (LjKeyedQuery){rewrite.sql.data, rewrite.exprs, rewrite.columns};
}

/* Is an item of a span at most compared, or joined to others by a keyword? */
static bool
stands_alone(Span item, Span span)
{
	const char *const words[] = {
		" = ",		" < ",	   " > ",	   " <= ",	  " >= ",	 " <> ",   " = ANY ",
		" <> ALL ", " AND ",   " OR ",	   "NOT ",	  "EXISTS ", " FROM ", " JOIN ",
		" ON ",		" WHERE ", " HAVING ", " LIMIT ", " OFFSET "};
	bool has_start = item.start == span.start;

	for (int i = 0; i < lengthof(words); i++)
		has_start |= item.start - span.start >= strlen(words[i]) &&
					 starts_with(item.start - strlen(words[i]), words[i]);
	return has_start && (find_comparison((Span){item.end, span.end}).start == item.end ||
						 (*item.end == ' ' && item.end[1] >= 'A' && item.end[1] <= 'Z'));
}

static bool
computes_with_keys(const List *keys, Span span)
{
	check_stack_depth();
	for (Span item = {span.start}; item.start < span.end; item.start = item.end)
	{
		item.end = next_item(item.start);
		if (*item.start == '$')
		{
			const Node *key = list_nth(keys, (int) strtol(item.start + 1, NULL, 10) - 1);
			const char *label = psprintf("::%s", name_type(exprType(key)));

			item.end += starts_with(item.end, label) ? strlen(label) : 0;
		}
		else if (*item.start != '(' ||
				 memchr(item.start, '$', item.end - item.start) == NULL)
			continue;
		else if (computes_with_keys(keys, (Span){item.start + 1, item.end - 1}))
			return true;
		if (!stands_alone(item, span))
			return true;
	}
	return false;
}

/*
 * Does a query do more with a key than to compare it?  A server that plans for one key
 * computes what it can beforehand, and may fail.  A batch does so only if it finds a row.
 */
bool
lj_computes_with_keys(LjKeyedQuery query)
{
	return computes_with_keys(query.keys,
							  (Span){query.sql, query.sql + strlen(query.sql)});
}

/* A copy of the scan that has the keys as its parameters, for an LjBatchQuery. */
ForeignScan *
lj_scan_by_keys(const ForeignScan *scan, Oid relid, LjKeyedQuery query)
{
	ForeignScan *copy = copyObject(unconstify(ForeignScan *, scan));

	lj_set_remote_sql(copy, query.sql);
	copy->fdw_exprs = query.keys;

	/* A batch would take the scan's fetch size as safe, whatever the rows' width. */
	if (copy->scan.scanrelid > 0 && lj_table_option(relid, "fetch_size") == NULL)
		lj_set_fetch_size(copy, 1);
	return copy;
}

/*
 * For a query of one table: one for all the values of some of its LjKeyedQuery's columns.
 */
char *
lj_sql_for_values(const char *sql, const List *columns)
{
	Span all = {sql, sql + strlen(sql)};
	StringInfoData result;

	initStringInfo(&result);
	foreach_ptr(const char, column, columns)
		appendStringInfo(&result, "%s%s", result.len > 0 ? ", " : "SELECT DISTINCT ",
						 column);
	appendStringInfoString(
		&result, text_of((Span){find_words(all, " FROM "), find_words(all, " WHERE ")}));
	return result.data;
}

/* Where a query's LIMIT or OFFSET begins, or else its end. */
static const char *
find_limit(Span all)
{
	return Min(find_words(all, " LIMIT "), find_words(all, " OFFSET "));
}

bool
lj_sql_has_limit(const char *sql)
{
	return *find_limit((Span){sql, sql + strlen(sql)}) != '\0';
}

/*
 * Adds a column that is NULL unless a row has a "tie": another that the ORDER BY, if
 * there is any, lets come in its place.  The other one may be beyond the LIMIT.
 */
char *
lj_sql_showing_ties(const char *sql)
{
	Span all = {sql, sql + strlen(sql)};
	const char *from = find_words(all, " FROM ");
	const char *limit = find_limit(all);
	const char *order = find_words((Span){from, limit}, " ORDER BY ");

	return psprintf(
		"%s, nth_value(true, 2) OVER (%s RANGE BETWEEN CURRENT ROW AND CURRENT ROW)%s",
		text_of((Span){sql, from}), text_of((Span){order, limit}), from);
}

/*
 * A query that fails unless a keyed one may still be run, and nobody has changed its
 * tables, their schemas or an enum's label since the remote snapshot.  It locks the
 * tables, but none of their partitions.  It also fails if the server would end an idle
 * transaction so soon that the time between two checks matters.
 *
 * A server checks the rights to a subquery that it never plans.  It resolves a name by
 * the latest catalog, but a query reads that by the snapshot.
 */
char *
lj_sql_for_check(const char *sql, const List *relids)
{
	StringInfoData check;

	initStringInfo(&check);
	appendStringInfoString(
		&check, "SELECT WHERE CASE WHEN NOT EXISTS (SELECT FROM (SELECT FROM (");
	for (const char *token = sql, *next; *token != '\0'; token = next)
	{
		next = lj_sql_next_token(token);
		appendStringInfoString(&check,
							   *token == '$' ? "NULL" : text_of((Span){token, next}));
	}
	appendStringInfoString(&check, ") r OFFSET 0) r WHERE false)");
	foreach_oid(relid, relids)
		appendStringInfo(
			&check,
			" AND EXISTS (SELECT FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace "
			"WHERE c.oid = %s::regclass AND NOT " IS_REPLACED(
				"c") " AND NOT " IS_REPLACED("s") ")",
			quote_literal_cstr(quote_qualified_identifier(lj_remote_schema_name(relid),
														  lj_remote_table_name(relid))));
	appendStringInfo(
		&check,
		" AND NOT EXISTS (SELECT FROM pg_enum e WHERE " IS_REPLACED(
			"e") ") "
				 "AND current_setting('idle_in_transaction_session_timeout')::interval "
				 "NOT BETWEEN '1ms' AND '999ms' "
				 "THEN 'false' ELSE 'lookupjoin keeps no rows of this query' END::boolean");
	return check.data;
}

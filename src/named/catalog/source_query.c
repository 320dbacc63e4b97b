/*
 * source_query.c
 *		Builds the query that reads a named lookup's source.
 *
 * It starts as SELECT columns FROM source ORDER BY order_by, and its output is then
 * replaced by the lookup's stored columns, converted to their declared types.  The caller
 * has set the user and the search path.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "named/catalog/conversion.h"
#include "named/catalog/options.h"
#include "named/catalog/source_query.h"

static Node *
from_item(const LjOptions *options)
{
	RangeSubselect *subquery;

	if (options->source != NULL)
		return (Node *) copyObject(options->source);
	subquery = makeNode(RangeSubselect);
	subquery->subquery = (Node *) lj_parse_query(options->query);
	subquery->alias = makeAlias("query", NIL);
	return (Node *) subquery;
}

/* The field is a column's name, or a star. */
static ResTarget *
select_item(void *field)
{
	ResTarget *target = makeNode(ResTarget);
	ColumnRef *column = makeNode(ColumnRef);

	column->fields = list_make1(field);
	column->location = target->location = -1;
	target->val = (Node *) column;
	return target;
}

/*
 * The text to which the statement's locations refer: errors and hooks look into it.  It
 * is never parsed.  Also gives the offset of its ORDER BY.
 */
static char *
statement_text(const LjOptions *options, int *order_offset)
{
	StringInfo text = makeStringInfo();

	if (options->query != NULL)
		appendStringInfoString(text, options->query);
	else
		appendStringInfo(text, "SELECT * FROM %s",
						 quote_qualified_identifier(options->source->schemaname,
													options->source->relname));
	*order_offset = text->len + 1;
	if (options->order_by != NULL)
		appendStringInfo(text, "\n" LJ_ORDER_BY "%s", options->order_by);
	Assert(*order_offset >= strlen("SELECT "));
	return text->data;
}

static void
analysis_error_context(void *text)
{
	lj_locate_error_in(text);
}

/* Parameters beyond the given types get the type that their use implies. */
static Query *
analyze(const LjOptions *options, List *items, List *locking, Oid **types, int *ntypes)
{
	int order_offset;
	char *text = statement_text(options, &order_offset);
	ErrorContextCallback context = {error_context_stack, analysis_error_context, text};
	SelectStmt *select = makeNode(SelectStmt);
	RawStmt *statement = makeNode(RawStmt);
	Query *query;

	select->targetList = items;
	select->fromClause = list_make1(from_item(options));
	select->lockingClause = locking;
	if (options->order_by != NULL)
		select->sortClause = lj_parse_order_by(options->order_by, order_offset);
	statement->stmt = (Node *) select;

	/* Unknown, and so good for whatever text the query is planned and run with. */
	statement->stmt_location = -1;

	error_context_stack = &context;
	query = parse_analyze_varparams(statement, text, types, ntypes, NULL);
	error_context_stack = context.previous;
	return query;
}

/* Selects every column of the source. */
Query *
lj_analyze_source(const LjOptions *options, Oid **types, int *ntypes)
{
	return analyze(options, list_make1(select_item(makeNode(A_Star))), NIL, types,
				   ntypes);
}

TargetEntry *
lj_find_source_column(Query *query, const char *name)
{
	TargetEntry *found = NULL;

	foreach_ptr(TargetEntry, entry, query->targetList)
	{
		if (entry->resjunk || strcmp(entry->resname, name) != 0)
			continue;
		if (found != NULL)
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
					errmsg("the query has more than one column \"%s\"", name),
					errhint("Give each column its own name with AS."));
		found = entry;
	}
	return found;
}

static char *
list_columns(Query *query)
{
	StringInfo list = makeStringInfo();

	foreach_ptr(TargetEntry, entry, query->targetList)
		if (!entry->resjunk)
			appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "",
							 quote_identifier(entry->resname));
	return list->data;
}

TargetEntry *
lj_require_source_column(Query *query, const char *name, const char *lookup)
{
	TargetEntry *entry = lj_find_source_column(query, name);

	if (entry == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" does not exist in the source of lookup \"%s\"", name,
				   lookup),
			errdetail("The source's columns are: %s.", list_columns(query)),
			errhint(
				"Columns are matched by name, which is in lower case unless quoted."));
	return entry;
}

static Expr *
key_parameter(const LjDefinition *definition, int key)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = key + 1;
	param->paramtype = lj_column(definition, key)->atttypid;
	param->paramtypmod = -1;
	param->paramcollid = lj_column(definition, key)->attcollation;
	param->location = -1;
	return (Expr *) param;
}

/* Deterministic collations agree on what is equal, so only others are imposed. */
static Node *
impose_collation(Node *value, Oid collation)
{
	Oid present = exprCollation(value);

	if (!OidIsValid(collation) || present == collation ||
		(OidIsValid(present) && get_collation_isdeterministic(present) &&
		 get_collation_isdeterministic(collation)))
		return value;
	return (Node *) makeRelabelType((Expr *) value, exprType(value), exprTypmod(value),
									collation, COERCE_IMPLICIT_CAST);
}

/* The key whose parameter a stored column is, or -1.  A query need not return its key. */
static int
parameter_of(const LjDefinition *definition, Query *query, int position)
{
	const char *name = NameStr(lj_column(definition, position)->attname);

	if (!lj_options_trust_rows(&definition->options))
		return -1;
	for (int key = 0; key < definition->nkeys; key++)
	{
		if (definition->attribute_of[key] == definition->attribute_of[position] &&
			(key == position || lj_find_source_column(query, name) == NULL))
			return key;
	}
	return -1;
}

static Expr *
column_expression(const LjDefinition *definition, Query *query, int position)
{
	Form_pg_attribute column = lj_column(definition, position);
	const char *name = NameStr(column->attname);
	int key = parameter_of(definition, query, position);
	Node *value;

	if (key >= 0)
		return key_parameter(definition, key);
	value = copyObject(
		(Node *) lj_require_source_column(query, name, definition->name)->expr);
	return (Expr *) impose_collation(lj_convert_column(definition, position, value),
									 column->attcollation);
}

static List *
stored_columns(const LjDefinition *definition, Query *query)
{
	List *entries = NIL;

	for (int i = 0; i < definition->columns->natts; i++)
		entries = lappend(
			entries,
			makeTargetEntry(column_expression(definition, query, i), i + 1,
							pstrdup(NameStr(lj_column(definition, i)->attname)), false));
	foreach_ptr(TargetEntry, entry, query->targetList)
	{
		if (entry->ressortgroupref == 0)
			continue;
		entry->resno = list_length(entries) + 1;
		entry->resjunk = true;
		entries = lappend(entries, entry);
	}
	return entries;
}

/* Only what the lookup takes, since the owner may have no right to the other columns. */
static List *
shared_columns(const LjDefinition *definition, Query *everything)
{
	List *items = NIL;

	for (int i = 0; i < definition->columns->natts; i++)
	{
		char *name = NameStr(lj_column(definition, i)->attname);

		if (parameter_of(definition, everything, i) >= 0)
			continue;
		lj_require_source_column(everything, name, definition->name);
		items = lappend(items, select_item(makeString(pstrdup(name))));
	}
	return items;
}

static void
inline_function(RangeTblEntry *rte)
{
	PlannerInfo *root = makeNode(PlannerInfo);
	RangeTblEntry call = *rte;

	root->glob = makeNode(PlannerGlobal);
	call.functions = (List *) eval_const_expressions(root, (Node *) rte->functions);
	rte->subquery = inline_set_returning_function(root, &call);
	if (rte->subquery == NULL)
		return;
	rte->rtekind = RTE_SUBQUERY;
	rte->functions = NIL;
}

/*
 * The planner would put the body of an SQL function in its place, and carry a key on to
 * the tables there.  By doing so first, we get to know of them.
 */
static bool
inline_functions(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, inline_functions, context,
								 QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, inline_functions, context);
	check_stack_depth();
	if (((RangeTblEntry *) node)->rtekind == RTE_FUNCTION)
		inline_function((RangeTblEntry *) node);
	return false;
}

Oid
lj_parameter_type(const LjDefinition *definition, int key)
{
	Form_pg_attribute column = lj_column(definition, key);
	Oid array = get_array_type(getBaseType(column->atttypid));

	if (!definition->options.batched)
		return column->atttypid;
	if (!OidIsValid(array))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("option \"batched\" cannot be used with key column \"%s\"",
					   NameStr(column->attname)),
				errdetail("There are no arrays of type %s.",
						  format_type_be(column->atttypid)));
	return array;
}

/* Returns a rewritten query, whose SQL functions have yet to be inlined. */
Query *
lj_rewrite_source_query(const LjDefinition *definition, bool lock_rows)
{
	const LjOptions *options = &definition->options;
	List *locking = NIL;
	int ntypes = definition->nkeys;
	Oid *types = palloc(ntypes * sizeof(Oid));
	Query *query;

	for (int i = 0; i < ntypes; i++)
		types[i] = lj_parameter_type(definition, i);
	query = lj_analyze_source(options, &types, &ntypes);
	if (lock_rows)
	{
		LockingClause *clause = makeNode(LockingClause);

		clause->strength = LCS_FORNOKEYUPDATE;
		locking = list_make1(clause);
	}

	query = analyze(options, shared_columns(definition, query), locking, &types, &ntypes);
	query->targetList = stored_columns(definition, query);
	return linitial_node(Query, QueryRewrite(query));
}

void
lj_inline_functions(Query *query)
{
	inline_functions((Node *) query, NULL);
}

Query *
lj_build_source_query(const LjDefinition *definition, bool lock_rows)
{
	Query *query = lj_rewrite_source_query(definition, lock_rows);

	lj_inline_functions(query);
	return query;
}

/* A rewritten query for the number of the source's rows. */
Query *
lj_build_count_query(const LjDefinition *definition)
{
	LjOptions unordered = definition->options;
	FuncCall *count =
		makeFuncCall(SystemFuncName("count"), NIL, COERCE_EXPLICIT_CALL, -1);
	ResTarget *target = makeNode(ResTarget);
	Oid *types = NULL;
	int ntypes = 0;

	unordered.order_by = NULL;
	count->agg_star = true;
	target->val = (Node *) count;
	target->location = -1;
	return linitial_node(Query, QueryRewrite(analyze(&unordered, list_make1(target), NIL,
													 &types, &ntypes)));
}

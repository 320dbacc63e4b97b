/*
 * advise_join.c
 *		How a LookupJoin or a LookupScan would read its source.
 *
 * The node has been started as for EXPLAIN, and will never run.  So its source may be
 * changed, and is put through the checks of a first request, which is then not sent.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "monitor/advice.h"
#include "source/ask.h"

#define ASKS_FOR_KEYS "a lookup join asks for its keys"

/* Any value of a type.  Returns false if we know of none. */
static bool
make_sample(Oid type, Datum *value)
{
	TYPCATEGORY category;
	Oid input;
	Oid param;

	type = getBaseType(type);
	category = TypeCategory(type);
	if (type >= FirstGenbkiObjectId)
		return false;
	if (get_typlen(type) > 0)
	{
		*value = get_typbyval(type) ? 0 : PointerGetDatum(palloc0(get_typlen(type)));
		return true;
	}
	if (category != TYPCATEGORY_STRING && category != TYPCATEGORY_NUMERIC &&
		type != BYTEAOID)
		return false;
	getTypeInputInfo(type, &input, &param);
	*value = OidInputFunctionCall(input, "1", param, -1);
	return true;
}

/* Keys that have each column between them.  They are all NULL if this returns false. */
static bool
make_sample_keys(const LjKey *key, LjKeys *keys)
{
	int count = key->alternatives ? key->ncolumns : 1;
	int size = count * key->ncolumns;
	Datum *values = palloc0(size * sizeof(Datum));
	bool *nulls = memset(palloc(size), true, size);

	*keys = (LjKeys){values, nulls, count};
	for (int i = 0; i < size; i++)
		if (!make_sample(key->columns[i % key->ncolumns].types[LJ_MAIN], &values[i]))
			return false;
	for (int i = 0; i < size; i++)
		nulls[i] = key->alternatives && i % key->ncolumns != i / key->ncolumns;
	return true;
}

static ParamExternData *
fetch_null(ParamListInfo params, int id, bool speculative, ParamExternData *workspace)
{
	return &params->params[id - 1];
}

/* Stands in for the values of the outer rows, the InitPlans and the caller. */
static ParamListInfo
make_null_params(const List *exprs)
{
	ParamListInfo params = makeParamList(list_length(exprs));

	params->paramFetch = fetch_null;
	foreach_ptr(Node, expr, exprs)
		params->params[foreach_current_index(expr)] =
			(ParamExternData){.isnull = true, .ptype = exprType(expr)};
	return params;
}

/* The sample is to reach every partition, since the real keys might. */
static void
check_source(LjNode *node)
{
	LjSource *source = node->source;
	LjKeys keys;
	bool can_plan = make_sample_keys(source->key, &keys);
	bool needs_plan = false;
	List *asks = NIL;

	source->router = NULL;
	if (node->plan.params != NIL)
		source->params = make_null_params(node->plan.params);
	foreach_ptr(LjLeaf, leaf, source->leaves)
	{
		LjAsk *ask = palloc(sizeof(LjAsk));

		*ask = (LjAsk){leaf, keys, list_make1_int(0)};
		asks = lappend(asks, ask);
		leaf->prunes = false;
		needs_plan |= leaf->must_narrow;
	}
	lj_verify_asks(source, asks, GetActiveSnapshot(), NULL);
	if (can_plan && needs_plan && source->foreign && lj_source_filters(source))
		lj_source_check(source, GetActiveSnapshot(), keys);
}

static LjAdvice
advise_on_requests(const LjNode *node)
{
	LjAdvice advice = {LJ_READ_BY_KEY, ASKS_FOR_KEYS, NULL, node->source};

	if (node->plan.asked_mode == LJ_MODE_RELOAD)
	{
		advice.reason = ASKS_FOR_KEYS " one at a time, since lookupjoin.mode is reload";
		advice.hint = "RESET lookupjoin.mode.";
	}
	else if (!lj_reading_may_be_early(node->plan.main_reading, lj_node_estate(node)))
	{
		advice.reason =
			ASKS_FOR_KEYS " one at a time, since its main side may not be read ahead";
		advice.hint =
			"Move a LIMIT below the join, or take what can fail or is volatile out of the main side and its key.";
	}
	else if (node->plan.asked_mode == LJ_MODE_AUTO)
		advice.reason = ASKS_FOR_KEYS ", and loads it if that turns out cheaper";
	return advice;
}

/* For the whole lookup side.  A named lookup's scan speaks for itself. */
LjAdvice
lj_advise_on_join(LjNode *node)
{
	const char *reason = node->note;

	if (node->named != NULL)
		return (LjAdvice){LJ_READ_UNSAID};
	if (node->plan.start_mode != LJ_MODE_ONCE && node->source != NULL)
	{
		check_source(node);
		if ((reason = lj_why_not_by_key(node)) == NULL)
			return advise_on_requests(node);
	}
	if (node->plan.dimensions != NIL && node->side.loads_by_request)
	{
		LjAdvice narrowed = lj_advise_on_narrowing(node);

		if (narrowed.read == LJ_READ_BY_KEY)
			return narrowed;
	}
	if (reason != NULL)
		return (LjAdvice){LJ_READ_WHOLE, reason, NULL, node->source};
	if (node->plan.asked_mode == LJ_MODE_ONCE)
		return (LjAdvice){LJ_READ_WHOLE, "lookupjoin.mode is once",
						  "RESET lookupjoin.mode."};
	return (LjAdvice){LJ_READ_WHOLE, LJ_LOAD_IS_CHEAPER};
}

/* For a request for all rows, unless it takes parameters, whose values are not known. */
LjAdvice
lj_advise_on_narrowing(LjNode *node)
{
	LjRequest *request;

	if (node->source == NULL || node->plan.params != NIL)
		return (LjAdvice){LJ_READ_UNSAID};
	lj_side_start_narrowing(node);
	request = lj_request_narrowed(node->source, GetActiveSnapshot());
	if (request == NULL && node->plan.dimensions != NIL)
		return (LjAdvice){LJ_READ_UNSAID};
	if (request == NULL)
		return (LjAdvice){
			LJ_READ_WHOLE,
			"it is small, or its filter with a stable value cannot be sent",
			"Compare a plain column, of the type that the remote column really has."};
	lj_request_close(request);
	foreach_ptr(const LjDimension, dimension, node->plan.dimensions)
		if (dimension->was_sent)
			return (LjAdvice){LJ_READ_BY_KEY,
							  psprintf("it is sent the keys or bounds in \"%s\"",
									   strVal(dimension->name))};
	return (LjAdvice){LJ_READ_WHOLE,
					  "no join gives it keys, but its stable values are sent"};
}

/* What the remote catalog has against a key column, or NULL. */
static const char *
find_fault(const LjBaseColumn *base)
{
	const LjRemoteTable *table = lj_remote->last_known_table(base->relid, base->user);

	if (table == NULL || base->attnum > table->ncolumns)
		return NULL;
	return table->why_unrepeatable != NULL ? table->why_unrepeatable
										   : lj_why_not_sent(base, table, false);
}

/* For one table of a side.  One that takes no keys has all the others read whole too. */
LjAdvice
lj_advise_on_member(LjAdvice of_side, Oid relid)
{
	LjAdvice advice = of_side;

	if (of_side.source == NULL || of_side.read != LJ_READ_WHOLE)
		return advice;
	foreach_ptr(const LjLeaf, leaf, of_side.source->leaves)
	{
		LjAdvice found = {LJ_READ_WHOLE, of_side.reason,
						  .culprit = leaf->derived ? InvalidOid : leaf->relid};

		if (leaf->form != LJ_FORM_NONE)
			continue;
		foreach_ptr(const LjRemoteKey, key, leaf->remote_keys)
		{
			const char *fault = find_fault(key->base);

			if (fault != NULL && key->base->relid == relid)
				return (LjAdvice){LJ_READ_WHOLE, fault};
			if (fault != NULL)
				found = (LjAdvice){LJ_READ_WHOLE, fault, .culprit = key->base->relid};
		}
		if (found.culprit == relid)
			return (LjAdvice){LJ_READ_WHOLE, found.reason};
		if (!OidIsValid(advice.culprit))
			advice = found;
	}
	return advice;
}

/*
 * column_rules.c
 *		Works out what each column means to a write, and compares rows by that.
 *
 * A row is compared as the source would store it.  Otherwise a value that the table
 * rounds or fills in would start a new version each time that it is loaded.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "named/catalog/conversion.h"
#include "named/catalog/rights.h"
#include "named/write/column_rules.h"
#include "safety/expression.h"
#include "shorthand.h"

static void
follow_default(LjColumnRules *rules, int column, Node *value)
{
	const LjDefinition *definition = &rules->lookup->shape.definition;

	if (!lj_may_repeat(value))
		rules->drawn = bms_add_member(rules->drawn, column);
	if (!lj_is_immutable(value))
		rules->varying = bms_add_member(rules->varying, column);
	else
		rules->columns[column].fallback = lj_operand_evaluate(
			lj_operand_compile(lj_convert_column(definition, column, value)),
			lj_operand_context(), (NullableDatum){0, true});
}

/* A key that a function is given has its column's base type, and no type modifier. */
static void
follow_type(LjColumnRules *rules, int column, Form_pg_attribute source)
{
	const LjDefinition *definition = &rules->lookup->shape.definition;
	Form_pg_attribute own = lj_column(definition, column);
	bool is_key = column < definition->nkeys;
	Oid type = is_key ? getBaseType(own->atttypid) : own->atttypid;
	Node *operand = lj_operand(type, is_key ? -1 : own->atttypmod);
	Node *value =
		coerce_to_target_type(NULL, operand, type, source->atttypid, source->atttypmod,
							  COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);

	if (value == NULL || value == operand)
		return;
	rules->columns[column].assign =
		lj_operand_compile(lj_convert_column(definition, column, value));
	rules->converts |=
		source->atttypid != type || own->atttypid != type || type >= FirstNormalObjectId;
}

static void
follow_column(LjColumnRules *rules, int column, Relation table,
			  const Bitmapset *primary_key)
{
	const LjDefinition *definition = &rules->lookup->shape.definition;
	int attnum =
		attnameAttNum(table, NameStr(lj_column(definition, column)->attname), false);
	Form_pg_attribute source = TupleDescAttr(RelationGetDescr(table), attnum - 1);
	Node *value = source->attgenerated ? NULL : build_column_default(table, attnum);
	bool is_serial = source->attidentity || lj_only_draws_from_sequence(value);
	bool is_value = column >= definition->nidentity && column != definition->end;
	bool has_duty = column == definition->flag || column == definition->confirmed ||
					column == definition->inferred ||
					bms_is_member(column, definition->overwritten) ||
					bms_is_member(column, definition->audit);

	if (is_value && !has_duty && definition->surrogate == NULL &&
		(is_serial ||
		 bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, primary_key)))
		rules->surrogate = bms_add_member(rules->surrogate, column);
	if (is_value && (source->attgenerated || is_serial))
	{
		rules->generated = bms_add_member(rules->generated, column);
		return;
	}
	rules->columns[column].default_value = value;
	if (source->attnotnull)
		rules->required = bms_add_member(rules->required, column);
	if (is_value && source->attnotnull && value != NULL)
		follow_default(rules, column, value);
	follow_type(rules, column, source);
}

/* As pull_varattnos() numbers them. */
static int
attribute_bit(const LjDefinition *definition, Relation table, int column)
{
	return attnameAttNum(table, NameStr(lj_column(definition, column)->attname), false) -
		   FirstLowInvalidHeapAttributeNumber;
}

/*
 * The attributes in which an index may refuse a copy of a row.  One that looks at any of
 * those that tell versions apart is taken to allow it.
 */
static Bitmapset *
find_unique_attributes(Relation table, const Bitmapset *telling)
{
	Bitmapset *unique = NULL;

	foreach_oid(index_oid, RelationGetIndexList(table))
	{
		Relation index = index_open(index_oid, AccessShareLock);
		Form_pg_index form = index->rd_index;
		Bitmapset *keys = NULL;
		Bitmapset *tested = NULL;

		for (int i = 0; i < form->indnkeyatts; i++)
			if (form->indkey.values[i] != InvalidAttrNumber)
				keys = bms_add_member(keys, form->indkey.values[i] -
												FirstLowInvalidHeapAttributeNumber);
		pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &keys);
		pull_varattnos((Node *) RelationGetIndexPredicate(index), 1, &tested);
		if ((form->indisunique || form->indisexclusion) && !bms_overlap(keys, telling) &&
			!bms_overlap(tested, telling))
			unique = bms_add_members(unique, keys);
		index_close(index, AccessShareLock);
	}
	return unique;
}

/*
 * Does a new version get this default anew?  It does if that is new each time, or is the
 * time of the write.  Others, such as current_user, say something about the member.
 */
static bool
is_renewed(Node *value)
{
	Oid type;

	if (lj_is_immutable(value))
		return false;
	type = getBaseType(exprType(value));
	return !lj_may_repeat(value) || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

/* Not those that the table generates or renews, or that must be unique. */
static List *
find_unlisted(const LjDefinition *definition, Relation table)
{
	TupleDesc desc = RelationGetDescr(table);
	Bitmapset *others = NULL;
	Bitmapset *telling = NULL;
	List *unlisted = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		int bit = attribute->attnum - FirstLowInvalidHeapAttributeNumber;

		if (attribute->attisdropped)
			continue;
		if (attribute->attgenerated || attribute->attidentity ||
			is_renewed(build_column_default(table, attribute->attnum)))
			telling = bms_add_member(telling, bit);
		else
			others = bms_add_member(others, bit);
	}
	for (int i = 0; i < definition->columns->natts; i++)
	{
		int bit = attribute_bit(definition, table, i);

		others = bms_del_member(others, bit);
		if (i == definition->start || i == definition->end || i == definition->flag ||
			bms_is_member(i, definition->surrogate))
			telling = bms_add_member(telling, bit);
	}
	if (!bms_is_empty(others))
		others = bms_del_members(others, find_unique_attributes(table, telling));
	for (int i = -1; (i = bms_next_member(others, i)) >= 0;)
		unlisted = lappend_int(unlisted, i + FirstLowInvalidHeapAttributeNumber);
	return unlisted;
}

static void
follow_source(LjColumnRules *rules)
{
	LjNamed *lookup = rules->lookup;
	LjReaderScope scope;
	Bitmapset *primary_key;
	Relation table;

	lj_origin_resolve(lookup);
	table = table_open(lookup->origin.relid, NoLock);
	primary_key = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	lj_become_reader(&lookup->shape.definition, &scope);
	for (int i = 0; i < lookup->shape.ncolumns; i++)
		follow_column(rules, i, table, primary_key);
	if (lookup->shape.definition.nkeys > 0 && lookup->shape.definition.end >= 0)
		rules->unlisted = find_unlisted(&lookup->shape.definition, table);
	lj_become_caller(&scope);
	table_close(table, NoLock);
}

/* Allocates in the current memory context.  The rules are good for one epoch. */
void
lj_rules_init(LjColumnRules *rules, LjNamed *lookup)
{
	const LjDefinition *definition = &lookup->shape.definition;

	*rules = (LjColumnRules){
		lookup, palloc0(lookup->shape.ncolumns * sizeof(LjColumnRule)),
		.overwritten = definition->overwritten, .audit = definition->audit,
		.surrogate = bms_copy(definition->surrogate)};
	for (int i = 0; i < lookup->shape.ncolumns; i++)
	{
		Oid equality = lj_shape_equality(&lookup->shape, i);

		rules->columns[i].fallback.isnull = true;
		if (OidIsValid(equality))
			fmgr_info(get_opcode(equality), &rules->columns[i].equal);
	}
	if (!definition->options.simple)
		follow_source(rules);
	for (int i = definition->nidentity; i < lookup->shape.ncolumns; i++)
	{
		if (bms_is_member(i, definition->audit) || bms_is_member(i, rules->surrogate) ||
			bms_is_member(i, rules->generated))
			continue;
		rules->compared = bms_add_member(rules->compared, i);
		if (i != definition->end && i != definition->flag && i != definition->confirmed &&
			i != definition->inferred && !bms_is_member(i, definition->overwritten))
			rules->tracked = bms_add_member(rules->tracked, i);
	}
}

/*
 * Says that the incoming rows lack some columns, in which the lookup's own default then
 * comes first.  A member keeps its values there, unless the default is renewed.
 */
void
lj_rules_omit(LjColumnRules *rules, Bitmapset *omitted)
{
	const LjDefinition *definition = &rules->lookup->shape.definition;
	Relation own = table_open(definition->relid, NoLock);

	for (int i = -1; (i = bms_next_member(omitted, i)) >= 0;)
	{
		AttrNumber attnum = definition->attribute_of[i];
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(own), attnum - 1);

		if (!attribute->attgenerated &&
			(attribute->atthasdef || rules->columns[i].default_value == NULL))
			rules->columns[i].default_value = build_column_default(own, attnum);
		if (bms_is_member(i, rules->overwritten) ||
			(bms_is_member(i, rules->tracked) &&
			 !is_renewed(rules->columns[i].default_value)))
			rules->carried = bms_add_member(rules->carried, i);
	}
	table_close(own, NoLock);
	rules->omitted = omitted;
	rules->compared = bms_difference(rules->compared, omitted);
	rules->tracked = bms_difference(rules->tracked, omitted);
	rules->overwritten = bms_difference(rules->overwritten, omitted);
	rules->audit = bms_difference(rules->audit, omitted);
}

/* The lookup's own.  They are good until it next runs a statement. */
const LjColumnRules *
lj_source_rules(LjNamed *lookup)
{
	LjOrigin *origin = &lookup->origin;
	LjColumnRules *rules;
	MemoryContext context;
	MemoryContext old;

	if (!lj_options(lookup)->simple)
		lj_origin_resolve(lookup);
	if (origin->rules != NULL)
		return origin->rules;

	/* Making them may bring a new epoch, and with it a new context for the origin. */
	context = lj_memory_context(CurrentMemoryContext);
	old = MemoryContextSwitchTo(context);
	rules = palloc(sizeof(LjColumnRules));
	lj_rules_init(rules, lookup);
	MemoryContextSwitchTo(old);
	if (origin->context == NULL)
		origin->context = lj_memory_context(lookup->context);
	MemoryContextSetParent(context, origin->context);
	return origin->rules = rules;
}

/* Gives a row's first columns the values that would be stored, leaving NULLs alone. */
void
lj_rules_fit_given(const LjColumnRules *rules, LjValues row, int ncolumns)
{
	LjReaderScope scope;
	bool as_reader = false;

	for (int i = 0; i < ncolumns; i++)
	{
		NullableDatum value = {row.values[i], false};

		if (row.nulls[i] || rules->columns[i].assign == NULL)
			continue;
		if (rules->converts && !as_reader)
			lj_become_reader(&rules->lookup->shape.definition, &scope);
		as_reader = rules->converts;
		value =
			lj_operand_evaluate(rules->columns[i].assign, lj_operand_context(), value);
		row.values[i] = value.value;
		row.nulls[i] = value.isnull;
	}
	if (as_reader)
		lj_become_caller(&scope);
}

/* Gives a version all the values that would be stored, as far as those can be known. */
void
lj_rules_fit_row(const LjColumnRules *rules, LjValues row)
{
	const LjShape *shape = &rules->lookup->shape;

	for (int i = 0; i < shape->ncolumns; i++)
	{
		if (!row.nulls[i] && i != shape->definition.end &&
			!bms_is_member(i, rules->generated))
			continue;
		row.values[i] = rules->columns[i].fallback.value;
		row.nulls[i] = rules->columns[i].fallback.isnull;
	}
	lj_rules_fit_given(rules, row, shape->ncolumns);
}

/* IS DISTINCT FROM.  A type without an equality, such as json, goes by its bytes. */
bool
lj_rules_differ(const LjColumnRules *rules, int column, LjValues a, LjValues b)
{
	const LjShape *shape = &rules->lookup->shape;
	FmgrInfo *equal = &rules->columns[column].equal;
	Datum x = a.values[column];
	Datum y = b.values[column];
	Form_pg_attribute attribute;

	if (a.nulls[column] || b.nulls[column])
		return a.nulls[column] != b.nulls[column];
	if (x == y ||
		(shape->layout->columns[column].length == -1 && lj_are_same_short(x, y)))
		return false;
	attribute = lj_column(&shape->definition, column);
	if (!OidIsValid(equal->fn_oid))
		return !datum_image_eq(x, y, attribute->attbyval, attribute->attlen);
	return !DatumGetBool(FunctionCall2Coll(equal, attribute->attcollation, x, y));
}

/*
 * Would a row change the one that it replaces?  A NULL that is refused changes nothing.
 */
bool
lj_rules_replace(const LjColumnRules *rules, const Bitmapset *kept, LjValues row,
				 LjValues present)
{
	for (int i = -1; (i = bms_next_member(rules->compared, i)) >= 0;)
		if (!bms_is_member(i, kept) &&
			!(row.nulls[i] && bms_is_member(i, rules->required)) &&
			lj_rules_differ(rules, i, row, present))
			return true;
	return false;
}

/* Those in [from, to). */
Bitmapset *
lj_null_columns(LjValues row, int from, int to)
{
	Bitmapset *columns = NULL;

	for (int i = from; i < to; i++)
		if (row.nulls[i])
			columns = bms_add_member(columns, i);
	return columns;
}

/* Has a row, in any of these columns, a value that is distinct from a version's? */
bool
lj_rules_find_change(const LjColumnRules *rules, const Bitmapset *columns, LjValues row,
					 LjValues version)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		if (row.nulls[i] &&
			(bms_is_member(i, rules->varying) || bms_is_member(i, rules->generated)))
			continue;
		if (lj_rules_differ(rules, i, row, version))
			return true;
	}
	return false;
}

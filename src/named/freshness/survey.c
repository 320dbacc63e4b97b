/*
 * survey.c
 *		Finds the relations, functions, roles and settings that a query depends on.
 *
 * PostgreSQL records nothing of what a function's text uses.  So each of its words that
 * names a relation or a function is taken to be a use of that.  Code that builds its
 * queries at run time is "unknown".  A function in C is taken to use only what the
 * strings among its arguments name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/reloptions.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_language.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rowsecurity.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "named/catalog/definition.h"
#include "named/freshness/survey.h"
#include "named/freshness/words.h"
#include "safety/expression.h"

/* Where the search is. */
typedef struct Place
{
	LjDependencies *found;
	List **visited;	 /* see is_first_visit() */
	bool unexpanded; /* has the rewriter not put in views and policies here? */
	bool guessing;	 /* does only a word lead here? */
	bool definer;	 /* is it inside a SECURITY DEFINER function? */
	bool strings;	 /* may a string here be a query or a name? */
} Place;

static bool visit_node(Node *node, Place *place);
static bool visit_function(Oid function, void *arg);

/*
 * What an object adds depends on the way to it, so each kind of place has a list of its
 * own.  The catalog is that of relations or that of functions.
 */
#define VISITED_LISTS 16

static bool
is_first_visit(const Place *place, Oid catalog, Oid object)
{
	List **visited =
		&place->visited[(catalog == RelationRelationId) << 3 | place->unexpanded << 2 |
						place->guessing << 1 | place->definer];

	if (list_member_oid(*visited, object))
		return false;
	*visited = lappend_oid(*visited, object);
	return true;
}

static void
need_user(Place *place)
{
	place->found->per_user |= !place->definer;
}

static void
need_setting(Place *place, char *name)
{
	LjSessionNeeds *needs = &place->found->needs;

	if (name == NULL)
		needs->flags |= LJ_NEEDS_ANY_SETTING;
	else if (pg_strcasecmp(name, "search_path") != 0)
		needs->settings = list_append_unique(needs->settings, makeString(name));
}

/* Do its values read or print differently under other settings? */
static bool
has_formats(Oid type)
{
	Oid input;
	Oid parameter;

	type = getBaseType(type);
	getTypeInputInfo(type, &input, &parameter);
	return type == FLOAT4OID || type == FLOAT8OID || type == BYTEAOID ||
		   (!lj_function_is_immutable(input) && !type_is_enum(type));
}

/* Wrappers read text as this session would.  That of postgres_fdw has a fixed format. */
static bool
parses_formats(Relation table)
{
	ForeignServer *server = GetForeignServer(GetForeignTable(table->rd_id)->serverid);
	const char *handler = get_func_name(GetForeignDataWrapper(server->fdwid)->fdwhandler);
	bool parses = false;

	if (handler == NULL || strcmp(handler, "postgres_fdw_handler") == 0 ||
		lj_is_lookup(table->rd_id))
		return false;
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);

		parses |= !column->attisdropped &&
				  TypeCategory(column->atttypid) != TYPCATEGORY_NUMERIC &&
				  has_formats(column->atttypid);
	}
	return parses;
}

/* Copies, since an invalidation may free the relation's own. */
static List *
view_and_policies(Relation relation)
{
	List *trees = NIL;

	if (relation->rd_rel->relkind == RELKIND_VIEW && relation->rd_rules != NULL)
		trees = list_make1(get_view_query(relation));
	foreach_ptr(RowSecurityPolicy, row_security_policy,
				relation->rd_rsdesc != NULL ? relation->rd_rsdesc->policies : NIL)
		trees = lappend(trees, row_security_policy->qual);
	return copyObject(trees);
}

static void
visit_relation(Oid relid, Place place)
{
	LjDependencies *found = place.found;
	List **list = place.guessing ? &found->guessed : &found->relations;
	Relation relation;
	List *trees = NIL;

	if (!is_first_visit(&place, RelationRelationId, relid) ||
		(relation = try_relation_open(relid, AccessShareLock)) == NULL)
		return;
	*list = list_append_unique_oid(*list, relid);
	if (relation->rd_rel->relrowsecurity || (relation->rd_rel->relkind == RELKIND_VIEW &&
											 RelationHasSecurityInvoker(relation)))
		need_user(&place);
	if (relation->rd_rel->relkind == RELKIND_VIEW)
		found->roles = list_append_unique_oid(found->roles, relation->rd_rel->relowner);
	if (relation->rd_rel->relkind == RELKIND_FOREIGN_TABLE && parses_formats(relation))
		found->needs.flags |= LJ_NEEDS_FORMATS;
	if (place.unexpanded)
		trees = view_and_policies(relation);
	relation_close(relation, NoLock);
	place.strings = false;
	visit_node((Node *) trees, &place);
}

/* Words of SQL or of a procedural language.  Returns false for any other. */
static bool
visit_keyword(const LjWord *word, Place *place)
{
	int *flags = &place->found->needs.flags;

	if (strcmp(word->name, "current_setting") == 0)
		need_setting(place, word->literal);
	else if (strcmp(word->name, "show") == 0)
		need_setting(place, NULL);
	else if (strcmp(word->name, "session_user") == 0)
		*flags |= LJ_NEEDS_SESSION_USER;
	else if (strcmp(word->name, "current_user") == 0 ||
			 strcmp(word->name, "current_role") == 0)
		need_user(place);
	else if (strcmp(word->name, "execute") == 0 || strncmp(word->name, "spi_", 4) == 0 ||
			 (strcmp(word->name, "cursor") == 0 && word->is_called))
		*flags |= LJ_NEEDS_UNKNOWN;
	else
		return false;
	return true;
}

static void
visit_named_functions(const char *name, const List *schemas, Place *place)
{
	CatCList *all = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));

	for (int i = 0; i < all->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&all->members[i]->tuple);

		if (list_member_oid(schemas, form->pronamespace))
			visit_function(form->oid, place);
	}
	ReleaseSysCacheList(all);
}

/* The built-in ones read no table. */
static void
visit_named_operators(const char *name, const List *schemas, Place *place)
{
	CatCList *all = SearchSysCacheList1(OPERNAMENSP, CStringGetDatum(name));

	for (int i = 0; i < all->n_members; i++)
	{
		Form_pg_operator form = (Form_pg_operator) GETSTRUCT(&all->members[i]->tuple);

		if (form->oid >= FirstNormalObjectId &&
			list_member_oid(schemas, form->oprnamespace))
			visit_function(form->oprcode, place);
	}
	ReleaseSysCacheList(all);
}

static void
visit_words(const char *text, const List *path, Place place)
{
	LjDependencies *found = place.found;

	place.guessing = place.unexpanded = true;
	foreach_ptr(const LjWord, word, lj_split_words(text))
	{
		const List *schemas =
			word->qualifier != NULL
				? list_make1_oid(LookupNamespaceNoError(word->qualifier))
				: path;
		Oid server = get_foreign_server_oid(word->name, true);
		Oid relid = InvalidOid;

		if (visit_keyword(word, &place))
			continue;
		visit_named_operators(word->name, schemas, &place);
		if (word->is_called)
			visit_named_functions(word->name, schemas, &place);
		for (int i = 0; !OidIsValid(relid) && i < list_length(schemas); i++)
			relid = get_relname_relid(word->name, list_nth_oid(schemas, i));
		if (OidIsValid(relid) && OidIsValid(get_rel_type_id(relid)))
			visit_relation(relid, place);
		if (OidIsValid(server))
			found->servers = list_append_unique_oid(found->servers, server);
	}
}

/* The schemas that a function's text is read in. */
static List *
search_path_of(HeapTuple function)
{
	bool isnull;
	Datum config = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_proconfig, &isnull);
	int level = NewGUCNestLevel();
	List *path;

	foreach_ptr(DefElem, setting, isnull ? NIL : untransformRelOptions(config))
		if (strcmp(setting->defname, "search_path") == 0)
			set_config_option("search_path", strVal(setting->arg), PGC_USERSET,
							  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	path = fetch_search_path(true);
	AtEOXact_GUC(false, level);
	return path;
}

static void
visit_body(HeapTuple function, Place place)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(function);
	bool isnull;
	Datum defaults =
		SysCacheGetAttr(PROCOID, function, Anum_pg_proc_proargdefaults, &isnull);
	Datum body;
	char *source;

	/* Only the planner puts these into a call, whose caller evaluates them. */
	if (!isnull)
		visit_node(stringToNode(TextDatumGetCString(defaults)), &place);
	body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);
	place.strings = false;
	place.unexpanded = true;
	place.definer |= form->prosecdef;
	if (form->prosecdef)
		place.found->roles = list_append_unique_oid(place.found->roles, form->proowner);
	if (!isnull)
	{
		visit_node(stringToNode(TextDatumGetCString(body)), &place);
		return;
	}
	if (form->provolatile != PROVOLATILE_IMMUTABLE)
		place.found->needs.flags |= LJ_NEEDS_FORMATS;
	if (form->prolang == ClanguageId || form->prolang == INTERNALlanguageId)
		return;
	source = TextDatumGetCString(
		SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));
	visit_words(source, search_path_of(function), place);
	if ((form->prolang == SQLlanguageId ||
		 strcmp(get_language_name(form->prolang, false), "plpgsql") == 0) &&
		lj_has_user_keyword(source))
		need_user(&place);
}

/* Those that ask about the session or the catalogs are restricted, or named so. */
static int
needs_of_built_in(Form_pg_proc form)
{
	const char *name = NameStr(form->proname);

	if (form->oid == F_PG_SHOW_ALL_SETTINGS)
		return LJ_NEEDS_ANY_SETTING;
	if (form->oid == F_SESSION_USER)
		return LJ_NEEDS_SESSION_USER;
	if (form->provolatile == PROVOLATILE_VOLATILE)
		return form->prorettype == XMLOID ? LJ_NEEDS_UNKNOWN | LJ_NEEDS_FORMATS : 0;
	if (form->provolatile == PROVOLATILE_IMMUTABLE)
		return 0;
	if (form->proparallel != PROPARALLEL_SAFE || strncmp(name, "has_", 4) == 0 ||
		strncmp(name, "pg_", 3) == 0)
		return LJ_NEEDS_UNKNOWN | LJ_NEEDS_FORMATS;
	return form->pronargs > 0 ? LJ_NEEDS_FORMATS : 0;
}

/* These take the user as a first argument, or else ask about the current one. */
static bool
asks_about_user(Form_pg_proc form)
{
	const char *name = NameStr(form->proname);

	return form->oid == F_CURRENT_USER || form->oid == F_GETPGUSERNAME ||
		   ((strncmp(name, "has_", 4) == 0 || strcmp(name, "pg_has_role") == 0) &&
			form->pronargs == (strcmp(name, "has_column_privilege") == 0 ? 3 : 2));
}

static void
visit_aggregate(Oid function, Place *place)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		return;
	visit_function(((Form_pg_aggregate) GETSTRUCT(tuple))->aggtransfn, place);
	visit_function(((Form_pg_aggregate) GETSTRUCT(tuple))->aggfinalfn, place);
	ReleaseSysCache(tuple);
}

/* A callback of check_functions_in_node(). */
static bool
visit_function(Oid function, void *arg)
{
	Place *place = arg;
	LjDependencies *found = place->found;
	HeapTuple tuple;

	check_stack_depth();
	if (!is_first_visit(place, ProcedureRelationId, function) ||
		!HeapTupleIsValid(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function))))
		return false;
	found->functions = list_append_unique_oid(found->functions, function);
	if (function < FirstUnpinnedObjectId)
	{
		found->needs.flags |= needs_of_built_in((Form_pg_proc) GETSTRUCT(tuple));
		if (asks_about_user((Form_pg_proc) GETSTRUCT(tuple)))
			need_user(place);
	}
	else if (((Form_pg_proc) GETSTRUCT(tuple))->prokind == PROKIND_AGGREGATE)
		visit_aggregate(function, place);
	else
		visit_body(tuple, *place);
	ReleaseSysCache(tuple);
	return false;
}

static char *
string_of(Node *node)
{
	Const *value = (Const *) node;

	return IsA(node, Const) && value->consttype == TEXTOID && !value->constisnull
			   ? TextDatumGetCString(value->constvalue)
			   : NULL;
}

/* These are stable only because they print values of any type. */
static bool
only_prints(Oid function)
{
	return function == F_TEXTANYCAT || function == F_ANYTEXTCAT || function == F_CONCAT ||
		   function == F_CONCAT_WS || function == F_FORMAT_TEXT_ANY;
}

static void
visit_printed(List *values, Place *place)
{
	ListCell *cell;

	foreach(cell, values)
		if (has_formats(exprType(lfirst(cell))))
			place->found->needs.flags |= LJ_NEEDS_FORMATS;
}

/* A lookup is used through a value of its row type. */
static void
visit_call(Oid function, List *arguments, Place place)
{
	Oid relid = function >= FirstNormalObjectId && arguments != NIL
					? get_typ_typrelid(exprType(linitial(arguments)))
					: InvalidOid;

	if (function == F_CURRENT_SETTING_TEXT || function == F_CURRENT_SETTING_TEXT_BOOL)
		need_setting(&place, string_of(linitial(arguments)));
	else if (only_prints(function))
		visit_printed(arguments, &place);
	else
		visit_function(function, &place);
	if (OidIsValid(relid) && lj_is_lookup(relid))
		visit_relation(relid, place);
	else
		place.strings |=
			!lj_function_is_immutable(function) &&
			(function >= FirstNormalObjectId || get_func_rettype(function) == XMLOID);
	visit_node((Node *) arguments, &place);
}

static void
visit_value_function(const SQLValueFunction *function, Place *place)
{
	if (function->op == SVFOP_SESSION_USER)
		place->found->needs.flags |= LJ_NEEDS_SESSION_USER;
	else if (function->op == SVFOP_CURRENT_USER || function->op == SVFOP_CURRENT_ROLE ||
			 function->op == SVFOP_USER)
		need_user(place);
	else if (TypeCategory(function->type) == TYPCATEGORY_DATETIME &&
			 function->type != TIMESTAMPTZOID)
		place->found->needs.flags |= LJ_NEEDS_FORMATS;
}

/* Only a literal of the lookup's own options has a location.  Each session reads it. */
static void
visit_constant(Const *value, Place *place)
{
	if (place->strings && string_of((Node *) value) != NULL)
		visit_words(string_of((Node *) value), fetch_search_path(true), *place);
	if (value->location >= 0 && !value->constisnull)
		visit_printed(list_make1(value), place);
}

static bool
visit_node(Node *node, Place *place)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Query:
			return query_tree_walker((Query *) node, visit_node, place,
									 QTW_EXAMINE_RTES_BEFORE);
		case T_RangeTblEntry:
			if (OidIsValid(((RangeTblEntry *) node)->relid))
				visit_relation(((RangeTblEntry *) node)->relid, *place);
			return false;
		case T_FuncExpr:
			visit_call(((FuncExpr *) node)->funcid, ((FuncExpr *) node)->args, *place);
			return false;
		case T_OpExpr:
			visit_call(get_opcode(((OpExpr *) node)->opno), ((OpExpr *) node)->args,
					   *place);
			return false;
		case T_Const:
			visit_constant((Const *) node, place);
			break;
		case T_CoerceViaIO:
		case T_XmlExpr:
			visit_printed(IsA(node, XmlExpr)
							  ? list_make1(node)
							  : list_make2(node, ((CoerceViaIO *) node)->arg),
						  place);
			break;
		case T_SQLValueFunction:
			visit_value_function((SQLValueFunction *) node, place);
			break;
		default:
			check_functions_in_node(node, visit_function, place);
			break;
	}
	return expression_tree_walker(node, visit_node, place);
}

/*
 * Of a rewritten query or an expression, under the search path that it runs with.  Locks
 * what it finds.
 */
LjDependencies
lj_survey_dependencies(Node *tree)
{
	LjDependencies found = {0};
	List *visited[VISITED_LISTS] = {0};

	visit_node(tree, &(Place){&found, visited});
	return found;
}

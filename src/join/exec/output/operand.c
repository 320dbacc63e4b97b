/*
 * operand.c
 *		Computes an aggregate's argument or filter for many rows at a time.
 *
 * An operand is a column, a constant, or a function of operands whose result is passed by
 * value.  It may also be any expression of one by-reference column of a lookup row.  The
 * address of that value stands for the row, so the result is remembered by it.
 *
 * Nothing is computed for a row that the Agg node would not have computed it for.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"
#include "utils/fmgroids.h"

#include "join/exec/output/adding.h"
#include "join/exec/output/output.h"
#include "safety/expression.h"
#include "source/relabel.h"

typedef enum Kind
{
	KIND_COLUMN,
	KIND_CONSTANT,
	KIND_CALL,
	KIND_REMEMBERED
} Kind;

typedef struct Entry
{
	Datum address;
	Datum result; /* never NULL */
} Entry;

/* Results by their argument's address.  Neighbouring rows have neighbouring entries. */
typedef struct Memo
{
	const LjNode *owner; /* of the lookup rows */
	const LjTable *table;
	uint64 generation;
	int shift;	 /* the bits of an address that lie within a row */
	Size wanted; /* entries, when it was last made */
	Size size;	 /* a power of two, or 0 */
	Entry *entries;
} Memo;

struct LjOperand
{
	Kind kind;
	int column;	   /* of the join's rows */
	Datum *values; /* by place; a constant has just one */
	bool *nulls;

	/* KIND_CALL */
	FunctionCallInfo call;
	List *arguments;
	LjVector *inputs; /* room for their values */

	/* KIND_REMEMBERED */
	ExprState *expr;
	ExprContext econtext; /* the Agg node's, but what it keeps goes with the operand */
	Memo memo;
};

static LjOperand *
new_operand(Kind kind, int count)
{
	LjOperand *operand = palloc0(sizeof(LjOperand));

	operand->kind = kind;
	operand->values = palloc0(count * sizeof(Datum));
	operand->nulls = palloc0(count);
	return operand;
}

/* The join, this one or a lower one of its chain, whose lookup rows have a column. */
static const LjNode *
owner_of(const LjNode *node, int place)
{
	const LjOutputColumn *column = &node->output.columns[place];

	while (column->side == LJ_MAIN && node->chain.columns != NULL)
	{
		column = &node->chain.columns[column->move->from];
		node = (LjNode *) node->sides[LJ_MAIN].child;
	}
	return column->side == LJ_LOOKUP && node->named == NULL ? node : NULL;
}

static LjOperand *
create_remembered(const LjAdding *adding, Expr *expr)
{
	List *columns = list_concat_unique(NIL, pull_var_clause((Node *) expr, 0));
	const Var *column = list_length(columns) == 1 ? linitial(columns) : NULL;
	const LjNode *owner = column != NULL && !get_typbyval(column->vartype)
							  ? owner_of(adding->node, column->varattno - 1)
							  : NULL;
	LjOperand *operand;

	if (owner == NULL)
		return NULL;
	operand = new_operand(KIND_REMEMBERED, adding->node->output.room.count);
	operand->column = column->varattno - 1;
	operand->expr = ExecInitExpr(expr, NULL);
	operand->econtext = *adding->agg->tmpcontext;
	operand->econtext.ecxt_per_query_memory = CurrentMemoryContext;
	operand->memo.owner = owner;
	return operand;
}

/* Does it take less time than to find a result in a memo of many rows? */
static bool
is_trivial(Oid function, const List *arguments)
{
	foreach_ptr(Expr, argument, arguments)
		if (!IsA(argument, Const) && lj_column_of(argument) == NULL)
			return false;
	return function == F_OCTET_LENGTH_TEXT || function == F_OCTET_LENGTH_BYTEA ||
		   function == F_LENGTH_BYTEA || function == F_TEXTEQ || function == F_TEXTNE;
}

static LjOperand *create_operand(LjAdding *adding, Expr *expr);

static LjOperand *
create_call(LjAdding *adding, Expr *expr, Oid function, List *arguments)
{
	LjOperand *operand = new_operand(KIND_CALL, adding->node->output.room.count);
	FmgrInfo *info = palloc(sizeof(FmgrInfo));
	int count = list_length(arguments);

	foreach_ptr(Expr, argument, arguments)
	{
		operand->arguments =
			lappend(operand->arguments, create_operand(adding, argument));
		if (llast(operand->arguments) == NULL)
			return NULL;
	}
	fmgr_info(function, info);
	fmgr_info_set_expr((Node *) expr, info);
	operand->call = palloc0(SizeForFunctionCallInfo(count));
	InitFunctionCallInfoData(*operand->call, info, count,
							 exprInputCollation((Node *) expr), NULL, NULL);
	operand->inputs = palloc(count * sizeof(LjVector));
	adding->calls++;
	return operand;
}

static LjOperand *
create_operand(LjAdding *adding, Expr *expr)
{
	Oid function = InvalidOid;
	List *arguments = NIL;
	LjOperand *operand;

	check_stack_depth();
	if (IsA(expr, RelabelType))
		return create_operand(adding, ((RelabelType *) expr)->arg);
	if (IsA(expr, Var))
	{
		operand = new_operand(KIND_COLUMN, 0);
		operand->column = ((Var *) expr)->varattno - 1;
		return operand;
	}
	if (IsA(expr, Const))
	{
		operand = new_operand(KIND_CONSTANT, 1);
		operand->values[0] = ((Const *) expr)->constvalue;
		operand->nulls[0] = ((Const *) expr)->constisnull;
		return operand;
	}

	/* The results for many rows could take any amount of memory. */
	if (!get_typbyval(exprType((Node *) expr)))
		return NULL;
	if (IsA(expr, FuncExpr) || IsA(expr, OpExpr))
	{
		function =
			IsA(expr, OpExpr) ? ((OpExpr *) expr)->opfuncid : ((FuncExpr *) expr)->funcid;
		arguments =
			IsA(expr, OpExpr) ? ((OpExpr *) expr)->args : ((FuncExpr *) expr)->args;
	}
	if (!is_trivial(function, arguments) &&
		(operand = create_remembered(adding, expr)) != NULL)
		return operand;
	return OidIsValid(function) ? create_call(adding, expr, function, arguments) : NULL;
}

/* Returns NULL if it is no operand, or if anybody could tell in what order it is run. */
LjOperand *
lj_operand_create(LjAdding *adding, Expr *expr)
{
	return lj_may_repeat_elsewhere(expr) && !lj_calls_user_function(expr)
			   ? create_operand(adding, expr)
			   : NULL;
}

/* The number of arguments is a constant at most calls. */
static pg_attribute_always_inline void
call_for_each(const LjAdding *adding, const LjOperand *operand, LjPicked rows,
			  const LjVector *pg_restrict inputs, int count)
{
	FunctionCallInfo call = operand->call;
	bool is_strict = call->flinfo->fn_strict;
	Datum *pg_restrict values = operand->values;
	bool *pg_restrict nulls = operand->nulls;

	for (int i = 0; i < rows.count; i++)
	{
		Size place = rows.places[i];
		bool has_null = false;

		for (int n = 0; n < count; n++)
		{
			call->args[n].value = inputs[n].values[place * inputs[n].stride];
			call->args[n].isnull = inputs[n].nulls[place * inputs[n].stride];
			has_null |= call->args[n].isnull;
		}
		call->isnull = is_strict && has_null;
		values[place] = call->isnull ? (Datum) 0 : FunctionCallInvoke(call);
		nulls[place] = call->isnull;
		lj_adding_tidy(adding);
		lj_heap_prefetch_slowly(i);
	}
}

static void
compute_call(LjAdding *adding, LjOperand *operand, LjPicked rows)
{
	LjVector *inputs = operand->inputs;
	int count = operand->call->nargs;

	check_stack_depth();
	for (int n = 0; n < count; n++)
		inputs[n] = lj_operand_compute(adding, list_nth(operand->arguments, n), rows);
	if (count == 1)
		call_for_each(adding, operand, rows, inputs, 1);
	else if (count == 2)
		call_for_each(adding, operand, rows, inputs, 2);
	else
		call_for_each(adding, operand, rows, inputs, count);
}

/* Are these rows' values those in the table, or copies that a join above has made? */
static bool
points_into_table(const LjNode *node, const LjOperand *operand)
{
	const LjOutputColumn *column = &node->output.columns[operand->column];

	return column->side == LJ_LOOKUP ||
		   (column->move->from < LJ_MAX_BORROWED &&
			(node->queue.head->borrowed >> column->move->from & 1));
}

/* Empties a memo if its rows have moved, and gives it an entry for each if that pays. */
static void
review_memo(LjAdding *adding, Memo *memo)
{
	const LjTable *table = memo->owner->probed.table;
	double probes = Max(adding->node->state.ss.ps.plan->plan_rows,
						(double) adding->node->output.add_up.rows);
	int shift = pg_leftmost_one_pos64(table->bytes / Max(table->nrows, 1) | 1);
	uint64 places = ((table->bytes + table->dead_bytes) >> shift) + 1;
	Size wanted = pg_nextpower2_size_t((Size) Min((double) places, probes / 2 + 1));
	Size most;

	if (table == memo->table && table->generation == memo->generation &&
		wanted <= memo->wanted)
		return;
	if (memo->entries != NULL)
		pfree(memo->entries);
	*memo = (Memo){memo->owner, table, table->generation, shift, wanted};
	most = lj_adding_room(adding) / 2 / sizeof(Entry);
	if (most == 0)
		return;
	memo->size = Min(wanted, pg_prevpower2_size_t(most));
	memo->entries = lj_memory_alloc(adding->memory.context, memo->size * sizeof(Entry));
	lj_memory_clear(memo->entries, memo->size * sizeof(Entry));
	lj_memory_used(adding->lender);
}

static void
evaluate(LjAdding *adding, LjOperand *operand, LjVector input, Size place)
{
	ExprContext *econtext = &operand->econtext;
	TupleTableSlot *slot = adding->node->output.target;

	slot->tts_values[operand->column] = input.values[place * input.stride];
	slot->tts_isnull[operand->column] = input.nulls[place * input.stride];
	econtext->ecxt_outertuple = slot;
	operand->values[place] =
		ExecEvalExpr(operand->expr, econtext, &operand->nulls[place]);
	lj_adding_tidy(adding);
}

static void
compute_remembered(LjAdding *adding, LjOperand *operand, LjVector input, LjPicked rows)
{
	bool is_known = points_into_table(adding->node, operand);
	Entry *entries[LJ_PROBE_BATCH];
	Memo memo;

	lj_refill_target(adding->node);
	if (is_known)
		review_memo(adding, &operand->memo);
	memo = operand->memo;
	if (!is_known || memo.size == 0)
	{
		for (int i = 0; i < rows.count; i++)
			evaluate(adding, operand, input, rows.places[i]);
		return;
	}
	for (int i = 0; i < rows.count; i++)
	{
		entries[i] =
			&memo.entries[input.values[rows.places[i] * input.stride] >> memo.shift &
						  (memo.size - 1)];
		lj_memory_touch(entries[i]);
	}
	for (int i = 0; i < rows.count; i++)
	{
		Size place = rows.places[i];
		Datum address = input.values[place * input.stride];
		bool has_address = !input.nulls[place * input.stride];

		if (likely(has_address && entries[i]->address == address))
		{
			operand->values[place] = entries[i]->result;
			operand->nulls[place] = false;
			continue;
		}
		evaluate(adding, operand, input, place);
		if (has_address && !operand->nulls[place])
			*entries[i] = (Entry){address, operand->values[place]};
	}
}

/* The values are good until the operand is computed again. */
LjVector
lj_operand_compute(LjAdding *adding, LjOperand *operand, LjPicked rows)
{
	LjVector column = {rows.values + operand->column, rows.nulls + operand->column,
					   adding->node->output.ncolumns};

	if (operand->kind == KIND_COLUMN)
		return column;
	if (operand->kind == KIND_CALL)
		compute_call(adding, operand, rows);
	else if (operand->kind == KIND_REMEMBERED)
		compute_remembered(adding, operand, column, rows);
	return (LjVector){operand->values, operand->nulls, operand->kind != KIND_CONSTANT};
}

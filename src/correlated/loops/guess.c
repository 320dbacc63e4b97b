/*
 * guess.c
 *		Guesses the keys that a place in a function or a loop is going to ask for.
 *
 * At a miss we look through the sights for the row that has led to it, and make keys of
 * the rows after that.  Those are a "lead".  A later miss is looked for in the leads
 * first, then in their sights, further on, and only then in all sights from their start.
 *
 * A wrong guess wastes part of a request, and changes no answer.  The looking is paid
 * from an allowance, which grows by a quarter of a request with each call.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "correlated/loops/guess.h"
#include "correlated/loops/quiet.h"
#include "correlated/loops/savepoints.h"
#include "correlated/loops/sight.h"
#include "source/attempt.h"
#include "source/wrapper.h"

#define FREE_COST (10 * LJ_REQUEST_PLAN_COST)
#define COST_PER_CALL (0.25 * LJ_REQUEST_PLAN_COST)

/* How far the row of a call may be from that of an earlier one, or from the first. */
#define FREE_ROWS 256
#define ROWS_PER_CALL 16
#define FIRST_ROWS_PER_CALL 128

/* A lead has so many keys, or so many for each call that there has been. */
#define LEAST_KEYS 1024
#define KEYS_PER_CALL 8

/* A new lead may take this part of the memory that the others have left. */
#define LEAD_SHARE 0.7

typedef struct Coming
{
	struct Coming *next;
	uint64 row; /* its number in the sight */
	uint64 mark;
	char key[FLEXIBLE_ARRAY_MEMBER];
} Coming;

typedef struct Lead
{
	MemoryContext context;
	const void *owner; /* these two are the sight's */
	int part;
	LjMapping mapping;

	/* At the latest miss that it had the key of. */
	uint64 row;
	uint64 calls;
	Coming *coming;
} Lead;

struct LjGuess
{
	MemoryContext context;
	LjTrail trail;
	List *leads; /* the latest to be of use comes first */
	Cost spent;
	uint64 pause;  /* misses to let pass after the next search that is in vain */
	uint64 paused; /* those still to pass */
};

/* One look at a sight. */
typedef struct Search
{
	LjGuess *guess;
	const LjMiss *miss;
	uint64 mark; /* of the present call */
	Cost allowance;
	List *sights;
	MemoryContext context;
	MemoryContext row_context;

	const LjSight *sight;
	const Lead *earlier; /* to go on from, or NULL */
	LjMatcher *matcher;
	uint64 row;
	Lead *lead; /* once the present call's row has been found */
	Coming **end;
	uint64 room; /* in that, for keys */
	Size memory_limit;
} Search;

LjGuess *
lj_guess_create(const Oid *types, int ninputs)
{
	LjGuess *guess = palloc0(sizeof(LjGuess));

	guess->context = CurrentMemoryContext;
	lj_trail_init(&guess->trail, types, ninputs);
	return guess;
}

/* Call it for each miss. */
void
lj_guess_note(LjGuess *guess, const Datum *values, const bool *nulls)
{
	lj_trail_add(&guess->trail, values, nulls);
}

static void
drop_lead(LjGuess *guess, const Lead *lead)
{
	guess->leads = list_delete_ptr(guess->leads, unconstify(Lead *, lead));
	MemoryContextDelete(lead->context);
}

/* Frees the memory of the coming keys. */
void
lj_guess_forget(LjGuess *guess)
{
	while (guess->leads != NIL)
		drop_lead(guess, linitial(guess->leads));
}

static void
put_first(LjGuess *guess, Lead *lead)
{
	MemoryContext old = MemoryContextSwitchTo(guess->context);

	guess->leads = lcons(lead, list_delete_ptr(guess->leads, lead));
	MemoryContextSwitchTo(old);
}

/* The last row that a miss is looked for in.  Further on, it would be there by chance. */
static uint64
reach_of(const Lead *lead, const LjMiss *miss)
{
	if (lead == NULL)
		return FREE_ROWS + FIRST_ROWS_PER_CALL * miss->calls;
	return lead->row + FREE_ROWS + ROWS_PER_CALL * (miss->calls - lead->calls);
}

static bool
find_in_lead(Lead *lead, const LjMiss *miss, uint64 mark)
{
	uint64 reach = reach_of(lead, miss);

	for (Coming *coming = lead->coming; coming != NULL && coming->row <= reach;
		 coming = coming->next)
		if (coming->mark == mark)
		{
			lead->row = coming->row;
			lead->calls = miss->calls;
			lead->coming = coming->next;
			return lead->coming != NULL;
		}
	return false;
}

/*
 * How many of the coming keys can have been called for before this one?  That is known
 * only if there is one lead, and it has the key near its start.
 */
uint64
lj_guess_passed(const LjGuess *guess, const Datum *values, const bool *nulls)
{
	uint64 mark = lj_mark_of_call(&guess->trail, values, nulls);
	const Coming *coming =
		list_length(guess->leads) == 1 ? ((Lead *) linitial(guess->leads))->coming : NULL;

	for (uint64 passed = 0; coming != NULL && passed < FREE_ROWS; passed++)
	{
		if (coming->mark == mark)
			return passed;
		coming = coming->next;
	}
	return PG_UINT64_MAX;
}

/* It takes the place of one that has the same columns, or else of the stalest. */
static void
start_lead(Search *search, LjMapping mapping)
{
	LjGuess *guess = search->guess;
	Lead lead = {NULL,	  search->sight->owner, search->sight->part,
				 mapping, search->row,			search->miss->calls};
	Size used = 0;

	foreach_ptr(const Lead, other, list_copy(guess->leads))
		if (foreach_current_index(other) == LJ_LONGEST_STRIDE - 1 ||
			memcmp(&other->mapping, &mapping, sizeof(mapping)) == 0)
			drop_lead(guess, other);
		else
			used += MemoryContextMemAllocated(other->context, false);
	lead.context = AllocSetContextCreate(guess->context, "lookupjoin coming keys",
										 ALLOCSET_SMALL_SIZES);
	search->lead =
		memcpy(MemoryContextAlloc(lead.context, sizeof(lead)), &lead, sizeof(lead));
	search->earlier = NULL;
	search->end = &search->lead->coming;
	search->room = Max(LEAST_KEYS, KEYS_PER_CALL * search->miss->calls);
	search->memory_limit =
		(Size) (LEAD_SHARE * (double) (search->miss->memory_limit -
									   Min(used, search->miss->memory_limit)));
	put_first(guess, search->lead);
}

/* Returns false for a row that leads to no call, or to one with a value too large to
 * read. */
static bool
read_inputs(const Search *search, TupleTableSlot *row, const LjMapping *mapping,
			Datum *values, bool *nulls)
{
	int ninputs = search->guess->trail.ninputs;

	memcpy(values, search->miss->values, ninputs * sizeof(Datum));
	memcpy(nulls, search->miss->nulls, ninputs * sizeof(bool));
	if (!lj_matcher_apply(search->matcher, row, mapping, values, nulls))
		return false;
	for (int i = 0; i < ninputs; i++)
		if (!nulls[i] && search->guess->trail.lengths[i] == -1 &&
			toast_raw_datum_size(values[i]) > search->miss->memory_limit)
			return false;
	return true;
}

/* Returns whether there is room for more. */
static bool
add_coming(Search *search, TupleTableSlot *row)
{
	Lead *lead = search->lead;
	Datum values[LJ_MAX_INPUTS];
	bool nulls[LJ_MAX_INPUTS];
	const void *key;
	uint64 mark;
	Coming *coming;

	if (!read_inputs(search, row, &lead->mapping, values, nulls))
		return --search->room > 0;
	mark = lj_mark_of_call(&search->guess->trail, values, nulls);
	key = DatumGetPointer(search->miss->make_key(search->miss->arg, values, nulls));
	if (MemoryContextMemAllocated(lead->context, false) + VARSIZE(key) >
		search->memory_limit)
		return false;
	coming = MemoryContextAlloc(lead->context, sizeof(Coming) + VARSIZE(key));
	*coming = (Coming){NULL, search->row, mark};
	memcpy(coming->key, key, VARSIZE(key));
	*search->end = coming;
	search->end = &coming->next;
	return --search->room > 0;
}

/* Returns whether to go on. */
static bool
look_for_call(Search *search, TupleTableSlot *row)
{
	const Lead *earlier = search->earlier;
	Datum values[LJ_MAX_INPUTS];
	bool nulls[LJ_MAX_INPUTS];
	LjMapping mapping = {0};

	if (search->row > reach_of(earlier, search->miss))
		return false;
	if (earlier == NULL && lj_matcher_learn(search->matcher, row, &mapping))
		start_lead(search, mapping);
	else if (earlier != NULL &&
			 read_inputs(search, row, &earlier->mapping, values, nulls) &&
			 lj_mark_of_call(&search->guess->trail, values, nulls) == search->mark)
		start_lead(search, earlier->mapping);
	return true;
}

static bool
take_row(void *arg, TupleTableSlot *row)
{
	Search *search = arg;
	MemoryContext old;
	bool goes_on;

	CHECK_FOR_INTERRUPTS();
	search->row++;
	if (search->earlier != NULL && search->row < search->earlier->row)
		return true;
	old = MemoryContextSwitchTo(search->context);
	if (search->matcher == NULL)
	{
		search->matcher =
			lj_matcher_create(&search->guess->trail, row->tts_tupleDescriptor);
		if (search->earlier == NULL && lj_matcher_is_hopeless(search->matcher))
		{
			MemoryContextSwitchTo(old);
			return false;
		}
	}
	MemoryContextSwitchTo(search->row_context);
	goes_on = search->lead != NULL ? add_coming(search, row) : look_for_call(search, row);
	MemoryContextSwitchTo(old);
	MemoryContextReset(search->row_context);
	return goes_on;
}

static void
read_sight(void *arg)
{
	Search *search = arg;

	search->sight->read(search->sight->arg,
						&(LjPreview){take_row, search, &search->allowance});
}

/* A sight that fails leaves the keys that it has given by then. */
static bool
search_sight(Search *search, const LjSight *sight, const Lead *earlier)
{
	search->sight = sight;
	search->earlier = earlier;
	search->matcher = NULL;
	search->row = 0;
	lj_try_ahead(read_sight, search, true);
	return search->lead != NULL;
}

/*
 * Has an integer input gone up or down in equal steps, as the variable of a FOR loop
 * does?
 */
static bool
is_counter(const LjTrail *trail, int input)
{
	const uint64 *marks = trail->marks[input];

	for (int i = 2; i < LJ_MATCHED_CALLS; i++)
		if (marks[i - 1] - marks[i] != marks[0] - marks[1])
			return false;
	return lj_is_integer_type(trail->types[input]) && marks[0] != marks[1];
}

/* A sight with a column for each such input, which goes on from the earliest call. */
static void
read_counters(void *arg, const LjPreview *preview)
{
	const LjTrail *trail = arg;
	TupleDesc desc = CreateTemplateTupleDesc(trail->ninputs);
	TupleTableSlot *row;
	uint64 steps = 0;

	for (int i = 0; i < trail->ninputs; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL,
						   is_counter(trail, i) ? INT8OID : VOIDOID, -1, 0);
	row = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));
	do
	{
		for (int i = 0; i < trail->ninputs; i++)
		{
			const uint64 *marks = trail->marks[i];

			row->tts_values[i] = Int64GetDatum(
				(int64) (marks[LJ_MATCHED_CALLS - 1] + steps * (marks[0] - marks[1])));
			row->tts_isnull[i] = false;
		}
		steps++;
	} while (preview->take(preview->arg, row));
}

static void
list_sights(void *arg)
{
	Search *search = arg;
	const LjMiss *miss = search->miss;

	search->sights = lj_add_statement_sights(NIL);

	/* A function's owner may have no right to the values in its caller's array. */
	if (!InLocalUserIdChange())
		search->sights = lj_add_foreach_sights(search->sights);
	if (miss->add_sights != NULL)
		search->sights = miss->add_sights(miss->arg, search->sights);
}

/*
 * When one partition has ended, the next is the likeliest: so begin at the last lead's.
 */
static void
search_all(void *arg)
{
	Search *search = arg;
	LjGuess *guess = search->guess;
	int count;
	int first = 0;

	if (search->allowance > 0)
		lj_try_ahead(list_sights, search, true);
	count = list_length(search->sights);
	foreach_ptr(const Lead, lead, guess->leads)
		foreach_ptr(const LjSight, sight, search->sights)
		{
			if (sight->owner != lead->owner || sight->part != lead->part)
				continue;
			first = Max(first, foreach_current_index(sight));
			if (search_sight(search, sight, lead))
				return;
		}
	for (int i = 0; i < count && search->allowance > 0; i++)
		if (search_sight(search, list_nth(search->sights, (first + i) % count), NULL))
			return;
	search_sight(search, &(LjSight){.read = read_counters, &guess->trail}, NULL);
}

/* Returns whether it has made a lead with any keys. */
static bool
search_for_lead(LjGuess *guess, const LjMiss *miss, uint64 mark)
{
	Cost earned = FREE_COST + COST_PER_CALL * (double) miss->calls;
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "lookupjoin guess", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	Search search = {
		guess,
		miss,
		mark,
		earned - guess->spent,
		NIL,
		context,
		AllocSetContextCreate(context, "lookupjoin row", ALLOCSET_SMALL_SIZES)};

	lj_run_quietly(search_all, &search);
	guess->spent = earned - search.allowance;
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
	return search.lead != NULL && search.lead->coming != NULL;
}

/*
 * For a miss that has been noted.  Returns whether lj_guess_each_key() has keys to give.
 * Rows that are read in vain could make a serializable transaction fail, and a scout
 * makes remote savepoints.
 */
bool
lj_guess_ahead(LjGuess *guess, const LjMiss *miss)
{
	uint64 mark = lj_mark_of_call(&guess->trail, miss->values, miss->nulls);

	if (guess->trail.length < LJ_MATCHED_CALLS || IsolationIsSerializable() ||
		(IsSubTransaction() && lj_has_foreign_cursor()))
		return false;
	foreach_ptr(Lead, lead, guess->leads)
		if (find_in_lead(lead, miss, mark))
		{
			put_first(guess, lead);
			return true;
		}
	if (guess->paused > 0)
	{
		guess->paused--;
		return false;
	}
	if (search_for_lead(guess, miss, mark))
	{
		guess->pause = 0;
		return true;
	}
	guess->paused = guess->pause;
	guess->pause += guess->pause / 2 + 1;
	return false;
}

/* An LjProducer, whose argument is the guess.  Each row is one key. */
void
lj_guess_each_key(void *arg, LjConsumer consume, void *consume_arg)
{
	const Lead *lead = linitial(((LjGuess *) arg)->leads);

	for (Coming *coming = lead->coming; coming != NULL; coming = coming->next)
		if (!consume(consume_arg, (Datum[]){PointerGetDatum(coming->key)},
					 (bool[]){false}))
			return;
}

/*
 * heap_pages.c
 *		Takes rows straight from the page that a child's sequential scan is on.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "join/exec/input/heap_pages.h"
#include "settings.h"
#include "store/table.h"

/* Of a page with fewer tuples, most bytes are not read. */
#define CROWDED_PAGE_TUPLES 32

/* About as many as the processor can have under way. */
#define PREFETCHES_PER_PASS 12

LjComingPages lj_coming_pages;

/* Returns NULL unless the child scans a heap. */
static LjHeap *
create_heap(PlanState *child, int ncolumns)
{
	Relation table;
	LjHeap *heap;
	int offset = 0;

	if (!lj_direct_heap_read || !IsA(child, SeqScanState) ||
		child->state->es_epq_active != NULL)
		return NULL;
	table = ((ScanState *) child)->ss_currentRelation;
	if (table->rd_tableam != GetHeapamTableAmRoutine())
		return NULL;

	heap = palloc0(sizeof(LjHeap) + ncolumns * sizeof(LjHeapColumn));
	heap->child = (ScanState *) child;
	heap->ncolumns = ncolumns;
	for (int i = 0; i < ncolumns; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), i);

		heap->columns[i] =
			(LjHeapColumn){attribute->attlen, att_align_nominal(1, attribute->attalign),
						   attribute->attbyval, -1, -1};
		if (offset < 0 || attribute->attlen < 0)
			offset = -1;
		else
		{
			heap->columns[i].offset = (int) TYPEALIGN(heap->columns[i].alignment, offset);
			offset = heap->columns[i].offset + attribute->attlen;
		}
	}
	return heap;
}

/* Says which columns the rows have; false unless they are distinct table columns. */
static bool
choose_columns(LjHeap *heap, const int *attnos, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (attnos[i] < 0 || heap->columns[attnos[i]].target >= 0)
			return false;
		heap->columns[attnos[i]].target = i;
	}
	heap->attnos = attnos;
	heap->stride = count;
	return count > 0;
}

/*
 * For rows of these columns of a scan's output.  Returns NULL if the scan does more than
 * filter its table and pick columns.
 */
LjHeap *
lj_heap_create(PlanState *scan, const int *attnos, int count)
{
	int *columns;
	int ncolumns = 0;
	LjHeap *heap;

	if (!IsA(scan, SeqScanState))
		return NULL;
	foreach_ptr(TargetEntry, entry, scan->plan->targetlist)
		if (!IsA(entry->expr, Var))
			return NULL;
	columns = palloc(count * sizeof(int));
	for (int i = 0; i < count; i++)
	{
		Var *var =
			attnos[i] < 0
				? NULL
				: (Var *) list_nth_node(TargetEntry, scan->plan->targetlist, attnos[i])
					  ->expr;

		columns[i] = var != NULL ? var->varattno - 1 : -1;
		ncolumns = Max(ncolumns, columns[i] + 1);
	}
	heap = create_heap(scan, ncolumns);
	return heap != NULL && choose_columns(heap, columns, count) ? heap : NULL;
}

/* For an Append: a heap or NULL for each of its plans. */
LjHeap **
lj_heaps_create(PlanState *child, const int *attnos, int count)
{
	AppendState *append = (AppendState *) child;
	LjHeap **heaps = NULL;

	for (int i = 0; IsA(child, AppendState) && i < append->as_nplans; i++)
	{
		PlanState *scan = append->appendplans[i];
		LjHeap *heap;

		if (scan->qual != NULL || (heap = lj_heap_create(scan, attnos, count)) == NULL)
			continue;
		if (heaps == NULL)
			heaps = palloc0(append->as_nplans * sizeof(LjHeap *));
		heap->append = child;
		heaps[i] = heap;
	}
	return heaps;
}

/* Some of a page's tuples, which are gone through a column at a time. */
typedef struct Tuples
{
	int count;
	bool has_nulls;
	HeapTupleHeader headers[MaxHeapTuplesPerPage];
	const char *positions[MaxHeapTuplesPerPage]; /* after the last column */
} Tuples;

/*
 * Steps over a column, and stores it if there are values.  The arguments that decide the
 * loop's branches are constants at most calls.  A tuple's data starts aligned.
 */
static pg_attribute_always_inline void
step(Tuples *pg_restrict tuples, bool has_nulls, int attno, int length, int alignment,
	 bool by_value, Datum *pg_restrict values, bool *pg_restrict nulls, Size stride)
{
	for (Size i = 0, count = tuples->count; i < count; i++)
	{
		const char *at = tuples->positions[i];
		bool isnull = has_nulls && (tuples->headers[i]->t_infomask & HEAP_HASNULL) &&
					  att_isnull(attno, tuples->headers[i]->t_bits);

		if (!isnull && (length != -1 || !VARATT_NOT_PAD_BYTE(at)))
			at += -(uintptr_t) at & (alignment - 1);
		if (values != NULL)
		{
			values[i * stride] = isnull ? (Datum) 0 : fetch_att(at, by_value, length);
			nulls[i * stride] = isnull;
		}
		if (!isnull)
			tuples->positions[i] = att_addlength_pointer(at, length, at);
	}
}

static void
step_over(Tuples *tuples, int attno, LjHeapColumn column, Datum *values, bool *nulls,
		  Size stride)
{
	int alignment = column.alignment;

	if (tuples->has_nulls)
		step(tuples, true, attno, column.length, alignment, column.by_value, values,
			 nulls, stride);
	else if (column.by_value && column.length == sizeof(int32))
		step(tuples, false, attno, sizeof(int32), alignment, true, values, nulls, stride);
	else if (column.by_value && column.length == sizeof(Datum))
		step(tuples, false, attno, sizeof(Datum), alignment, true, values, nulls, stride);
	else if (column.length == -1)
		step(tuples, false, attno, -1, alignment, false, values, nulls, stride);
	else
		step(tuples, false, attno, column.length, alignment, column.by_value, values,
			 nulls, stride);
}

static pg_attribute_always_inline void
fetch_at(const Tuples *tuples, int offset, int length, bool by_value,
		 Datum *pg_restrict values, bool *pg_restrict nulls, Size stride)
{
	for (Size i = 0, count = tuples->count; i < count; i++)
	{
		values[i * stride] = fetch_att(tuples->positions[i] + offset, by_value, length);
		nulls[i * stride] = false;
	}
}

/*
 * Gets one column of the tuples, if there are values.  Call it for each column in turn.
 * Those that lie at known offsets need no steps, so the first step starts after them.
 */
static void
take_column(const LjHeap *heap, Tuples *tuples, int attno, Datum *values, bool *nulls,
			Size stride)
{
	LjHeapColumn column = heap->columns[attno];
	const LjHeapColumn *before = &heap->columns[Max(attno - 1, 0)];

	if (tuples->has_nulls || column.offset < 0)
	{
		for (int i = 0; !tuples->has_nulls && before->offset >= 0 && i < tuples->count;
			 i++)
			tuples->positions[i] += before->offset + before->length;
		step_over(tuples, attno, column, values, nulls, stride);
	}
	else if (values != NULL && column.by_value && column.length == sizeof(int32))
		fetch_at(tuples, column.offset, sizeof(int32), true, values, nulls, stride);
	else if (values != NULL && column.by_value && column.length == sizeof(Datum))
		fetch_at(tuples, column.offset, sizeof(Datum), true, values, nulls, stride);
	else if (values != NULL)
		fetch_at(tuples, column.offset, column.length, column.by_value, values, nulls,
				 stride);
}

static void
rewind_tuples(Tuples *tuples)
{
	for (int i = 0; i < tuples->count; i++)
		tuples->positions[i] =
			(const char *) tuples->headers[i] + tuples->headers[i]->t_hoff;
}

/*
 * Pages that were read one after the other tend to be neighbours in the shared buffers.
 * While the scan finds them so, guess that the next chunk's pages follow this one.
 */
static void
foresee_pages(LjHeap *heap, HeapScanDesc scan)
{
	Buffer buffer = scan->rs_cbuf;

	if (buffer == heap->buffer + 1 && buffer > 0 &&
		scan->rs_ntuples >= CROWDED_PAGE_TUPLES)
	{
		const char *start = (const char *) BufferGetPage(buffer) + BLCKSZ;
		Size count = Min(LJ_PROBE_BATCH / (int) scan->rs_ntuples + 1, NBuffers - buffer);

		lj_coming_pages.end = start + count * BLCKSZ;
		if (lj_coming_pages.next < start || lj_coming_pages.next > lj_coming_pages.end)
			lj_coming_pages.next = start;
	}
	heap->buffer = buffer;
}

/* Lists the page's next tuples, up to one that is older than some of the columns. */
static pg_attribute_always_inline void
list_tuples(LjHeap *heap, Tuples *tuples, int most)
{
	HeapScanDesc scan = (HeapScanDesc) heap->child->ss_currentScanDesc;
	int first = (int) scan->rs_cindex + 1;
	int limit = Min(most, (int) scan->rs_ntuples - first);
	Page page = BufferGetPage(scan->rs_cbuf);
	const OffsetNumber *offsets = &scan->rs_vistuples[first];
	int ncolumns = heap->ncolumns;
	int flags = 0;
	int count = 0;

	if (scan->rs_cbuf != heap->buffer)
		foresee_pages(heap, scan);
	for (int i = 0; i < limit; i++)
		tuples->headers[i] =
			(HeapTupleHeader) PageGetItem(page, PageGetItemId(page, offsets[i]));
	for (int i = 0; i < limit; i++)
		lj_memory_touch(tuples->headers[i]);
	for (; count < limit; count++)
	{
		HeapTupleHeader tuple = tuples->headers[count];

		if (unlikely(HeapTupleHeaderGetNatts(tuple) < ncolumns))
			break;
		flags |= tuple->t_infomask;
		tuples->positions[count] = (const char *) tuple + tuple->t_hoff;
	}
	tuples->count = count;
	tuples->has_nulls = (flags & HEAP_HASNULL) != 0;
}

/* Moves the scan on, as if it had returned so many rows. */
static void
pass_tuples(const LjHeap *heap, int count)
{
	HeapScanDesc scan = (HeapScanDesc) heap->child->ss_currentScanDesc;

	lj_count_heap_rows(scan->rs_base.rs_rd, count);
	scan->rs_cindex += count;
	if (heap->child->ps.instrument != NULL)
		InstrUpdateTupleCount(heap->child->ps.instrument, count);
	if (heap->append != NULL && heap->append->instrument != NULL)
		InstrUpdateTupleCount(heap->append->instrument, count);
}

/* Where few rows are returned, the passes over a page are all that can hide the next. */
static void
prefetch_for_pass(void)
{
	for (int i = 0; i < PREFETCHES_PER_PASS; i++)
		lj_heap_prefetch();
}

static void
apply_sieve(const LjHeap *heap, Tuples *tuples, LjSieve *sieve, OffsetNumber *offsets)
{
	Datum keys[MaxHeapTuplesPerPage];
	bool nulls[MaxHeapTuplesPerPage];
	uint16 passed[MaxHeapTuplesPerPage];

	for (int attno = 0, key = heap->attnos[sieve->column]; attno <= key; attno++)
	{
		take_column(heap, tuples, attno, attno == key ? keys : NULL, nulls, 1);
		prefetch_for_pass();
	}
	tuples->count = lj_sieve_sift(sieve, keys, nulls, tuples->count, passed);
	for (int i = 0; i < tuples->count; i++)
		tuples->headers[i] = tuples->headers[passed[i]];
	for (int i = 0; offsets != NULL && i < tuples->count; i++)
		offsets[i] = offsets[passed[i]];
	rewind_tuples(tuples);
}

/*
 * Drops the tuples with a key that has no match, before any other column is looked at.
 * If there are offsets, one for each tuple, it drops the same of those.
 */
static void
sift_tuples(const LjHeap *heap, Tuples *tuples, LjSieves *sieves, OffsetNumber *offsets)
{
	for (LjSieve *sieve = sieves->first; sieve != NULL; sieve = sieve->next)
	{
		if (sieve->rest > 0)
			sieve->rest -= tuples->count;
		else
			apply_sieve(heap, tuples, sieve, offsets);
	}
	lj_sieves_review(sieves);
}

/* Strikes what the sieves drop off the list of the page's remaining tuples. */
void
lj_heap_thin_page(LjHeap *heap, LjSieves *sieves)
{
	HeapScanDesc scan = (HeapScanDesc) heap->child->ss_currentScanDesc;
	OffsetNumber *offsets = &scan->rs_vistuples[scan->rs_cindex + 1];
	Size coming = scan->rs_ntuples - scan->rs_cindex - 1;
	Tuples tuples;
	int listed;

	list_tuples(heap, &tuples, LJ_PROBE_BATCH);
	listed = tuples.count;
	sift_tuples(heap, &tuples, sieves, offsets);
	memmove(offsets + tuples.count, offsets + listed,
			(coming - listed) * sizeof(*offsets));
	scan->rs_ntuples -= listed - tuples.count;
	lj_count_heap_rows(scan->rs_base.rs_rd, listed - tuples.count);
}

/*
 * Gets up to rows.count of the page's next rows, whose values are good until the child is
 * called.  Returns how many; after 0, the child must be asked.
 */
int
lj_heap_read(LjHeap *heap, LjRows rows, LjSieves *sieves)
{
	static Tuples tuples;

	if (!lj_heap_has_page(heap->child))
		return 0;
	do
	{
		list_tuples(heap, &tuples, rows.count);
		if (tuples.count == 0)
			return 0;
		pass_tuples(heap, tuples.count);
		if (sieves->first != NULL)
			sift_tuples(heap, &tuples, sieves, NULL);
	} while (tuples.count == 0);
	for (int attno = 0; attno < heap->ncolumns; attno++)
	{
		int target = heap->columns[attno].target;

		take_column(heap, &tuples, attno, target >= 0 ? rows.values + target : NULL,
					rows.nulls + Max(target, 0), heap->stride);
	}
	return tuples.count;
}

/*
 * queue.c
 *		Reads main rows ahead, in chunks.
 */
#include "postgres.h"

#include "join/exec/node.h"

/* A chunk and the rows that it leads to should stay in the processor's cache. */
#define MAX_CHUNK_BYTES ((Size) 128 * 1024)
#define MIN_DATA_BYTES ((Size) 512)

/* Copying this much of a main row takes as long as a probe can wait for memory. */
#define WIDE_ROW_BYTES 128

/* If the plan may stop early, read no more than this many times what it has taken. */
#define READ_AHEAD_FACTOR 4

#define STASH_SHARE 16

/* Why a main row is read. */
typedef enum Purpose
{
	FOR_JOINING, /* it is needed now */
	FOR_CHUNK,	 /* it fills a chunk */
	FOR_KEYS	 /* it fills a request */
} Purpose;

static Size
bytes_per_row(const LjNode *node)
{
	return node->sides[LJ_MAIN].ncolumns * (sizeof(Datum) + sizeof(bool)) + sizeof(LjRef);
}

void
lj_queue_init(LjNode *node, Size limit)
{
	LjQueue *queue = &node->queue;

	lj_memory_init(&queue->memory, CurrentMemoryContext, limit, false);
	queue->chunk_limit = Min(limit / 2, MAX_CHUNK_BYTES);
	queue->capacity =
		(int) Max(Min(queue->chunk_limit / 2 / bytes_per_row(node), LJ_PROBE_BATCH), 1);
	queue->data_size = node->sides[LJ_MAIN].layout->by_value ? 0 : MIN_DATA_BYTES;
	queue->values = palloc(node->sides[LJ_MAIN].ncolumns * sizeof(Datum));
	queue->nulls = palloc(node->sides[LJ_MAIN].ncolumns * sizeof(bool));
}

/* Once a join has stopped asking by key, its table gets all but a few chunks. */
void
lj_queue_yield_memory(LjNode *node)
{
	LjQueue *queue = &node->queue;
	Size needed = lj_memory_used(&queue->memory) + 2 * queue->chunk_limit;

	if (node->plan.sifts_load || queue->memory.limit <= needed)
		return;
	node->memory_limit += queue->memory.limit - needed;
	queue->memory.limit = needed;
}

/* Takes the head off, keeping it for reuse. */
static void
drop_head(LjQueue *queue)
{
	LjChunk *chunk = queue->head;

	queue->head = chunk->next;
	queue->rows_done += chunk->count;
	list_free_deep(chunk->overflow);
	if (queue->spare)
		pfree(queue->spare);
	queue->spare = chunk;
}

/* A place to put rows of one side aside, which takes a little of the node's memory. */
LjStash *
lj_node_stash(LjNode *node, LjSide side)
{
	LjStash *stash =
		lj_stash_create(node->memory.context, node->memory_limit / STASH_SHARE,
						node->run.owner, node->key, side, node->sides[side].layout);

	stash->peak_disk = &node->report.peak_disk;
	return stash;
}

/* Empties the queue for another scan. */
void
lj_queue_reset(LjQueue *queue)
{
	while (queue->head)
		drop_head(queue);
	lj_stash_destroy(&queue->backlog);
	lj_leash_rescan(queue->leash);
	queue->rows_read = queue->rows_done = 0;
	queue->ended = queue->drained = queue->passing = false;
}

static LjChunk *
new_chunk(LjNode *node)
{
	LjQueue *queue = &node->queue;
	Size nvalues = (Size) queue->capacity * node->sides[LJ_MAIN].ncolumns;
	Size arrays = MAXALIGN(queue->capacity * bytes_per_row(node));
	LjChunk *chunk = queue->spare;

	queue->spare = NULL;
	if (chunk && chunk->data_size != queue->data_size)
	{
		pfree(chunk);
		chunk = NULL;
	}
	if (chunk == NULL)
	{
		chunk = MemoryContextAlloc(queue->memory.context,
								   MAXALIGN(sizeof(LjChunk)) + arrays + queue->data_size);
		lj_memory_used(&queue->memory);
	}
	*chunk = (LjChunk){.borrowed = PG_UINT64_MAX, .data_size = queue->data_size};
	chunk->values = (Datum *) ((char *) chunk + MAXALIGN(sizeof(LjChunk)));
	chunk->groups = (LjRef *) (chunk->values + nvalues);
	chunk->nulls = (bool *) (chunk->groups + queue->capacity);
	chunk->data = (char *) chunk->values + arrays;
	return chunk;
}

/* Finds room for a value of one of the chunk's last rows, which ends the chunk. */
static char *
overflow(LjQueue *queue, LjChunk *chunk, Size size)
{
	MemoryContext old = MemoryContextSwitchTo(queue->memory.context);
	char *room = palloc(size);

	chunk->overflow = lappend(chunk->overflow, room);
	MemoryContextSwitchTo(old);
	lj_memory_used(&queue->memory);
	queue->data_size = Min(2 * chunk->data_size, queue->chunk_limit / 2);
	return room;
}

/* Copies the by-reference values of new rows, except those of the borrowed columns. */
static pg_attribute_always_inline void
copy_values(LjQueue *queue, LjChunk *chunk, const LjLayout *layout, LjRows rows,
			uint64 borrowed)
{
	Size stride = layout->ncolumns;

	chunk->borrowed &= borrowed;
	chunk->partly_borrowed |= borrowed;
	for (Size i = 0; i < stride && !layout->by_value; i++, borrowed >>= 1)
	{
		int length = layout->columns[i].length;

		if (layout->columns[i].cell != LJ_CELL_OFFSET || (borrowed & 1))
			continue;
		for (Size at = i; at < rows.count * stride; at += stride)
		{
			Size size;
			char *copy;

			if (rows.nulls[at])
				continue;
			size = lj_value_size(rows.values[at], length);
			if (likely(chunk->data_used + size <= chunk->data_size))
			{
				copy = chunk->data + chunk->data_used;
				chunk->data_used += MAXALIGN(size);
			}
			else
				copy = overflow(queue, chunk, size);
			lj_value_copy(rows.values[at], length, copy, size);
			rows.values[at] = PointerGetDatum(copy);
		}
	}
}

/* Gets some of the child's rows, and returns how many; 0 after the last. */
static inline int
read_child(LjNode *node, LjRows rows, uint64 *borrowed)
{
	int count;

	*borrowed = PG_UINT64_MAX;
	if (node->chain.columns != NULL && (count = lj_chain_read(node, rows, borrowed)) != 0)
		return Max(count, 0);
	*borrowed = 0;
	return lj_input_read_many(&node->sides[LJ_MAIN], rows);
}

/* The same under a leash.  Returns -1 if no more is to be read for now. */
static int
read_leashed(LjNode *node, LjRows rows, uint64 *borrowed, Purpose purpose)
{
	LjLeash *leash = node->queue.leash;
	int count;

	if (purpose != FOR_JOINING && !lj_leash_tighten(leash, purpose == FOR_KEYS))
		return -1;
	count = read_child(node, rows, borrowed);
	return lj_leash_release(leash, count) ? count : -1;
}

/*
 * Appends a chunk of up to "most" rows and returns it, or NULL if there were none.
 * Without "read", they are the child's.
 */
static pg_attribute_always_inline LjChunk *
fill_chunk(LjNode *node, int most, Purpose purpose, LjReadRows read, void *arg,
		   bool *ended)
{
	LjQueue *queue = &node->queue;
	const LjLayout *layout = node->sides[LJ_MAIN].layout;
	LjChunk *chunk = new_chunk(node);
	int count = 0;

	while (count < most && chunk->overflow == NIL)
	{
		Size start = (Size) count * layout->ncolumns;
		LjRows rows = {chunk->values + start, chunk->nulls + start, most - count};
		uint64 borrowed = 0;

		if (read != NULL)
			rows.count = read(arg, rows);
		else if (likely(queue->leash == NULL))
			rows.count = read_child(node, rows, &borrowed);
		else
			rows.count = read_leashed(node, rows, &borrowed,
									  count > 0 ? Max(purpose, FOR_CHUNK) : purpose);
		if (rows.count <= 0)
		{
			*ended = rows.count == 0;
			break;
		}
		copy_values(queue, chunk, layout, rows, borrowed);
		count += rows.count;
	}
	if (count == 0)
	{
		queue->spare = chunk;
		return NULL;
	}

	chunk->count = count;
	queue->wide = queue->held_by == NULL &&
				  (chunk->data_used > (Size) count * WIDE_ROW_BYTES ||
				   (queue->leash != NULL && !lj_leash_is_usable(queue->leash)));
	if (queue->head)
		queue->tail->next = chunk;
	else
		queue->head = chunk;
	queue->tail = chunk;
	return chunk;
}

/* How many more rows may be read now. */
static int
rows_allowed(LjNode *node)
{
	LjQueue *queue = &node->queue;
	uint64 waiting = queue->rows_read - queue->rows_done;
	uint64 most = PG_UINT64_MAX;

	if (!node->run.read_ahead || node->mode == LJ_MODE_RELOAD)
		most = 1;
	else if (node->run.may_stop)
		most = Max(READ_AHEAD_FACTOR * queue->rows_done, Max(node->plan.page_rows, 1));
	if (queue->head && lj_memory_room(&queue->memory) < queue->chunk_limit)
		return 0;
	return (int) Min(most - Min(most, waiting), queue->capacity);
}

static int
read_backlog(void *arg, LjRows rows)
{
	LjNode *node = arg;
	LjInput *input = &node->sides[LJ_MAIN];
	Datum *held_values;
	bool *held_nulls;

	if (node->queue.backlog &&
		lj_stash_next(node->queue.backlog, &held_values, &held_nulls))
	{
		memcpy(rows.values, held_values, input->ncolumns * sizeof(Datum));
		memcpy(rows.nulls, held_nulls, input->ncolumns * sizeof(bool));
		return 1;
	}
	lj_stash_destroy(&node->queue.backlog);
	node->queue.ended = node->queue.drained;
	return 0;
}

static LjChunk *
read_main_rows(LjNode *node, int most, Purpose purpose)
{
	LjQueue *queue = &node->queue;
	LjSieves *sieves = &node->sides[LJ_MAIN].sieves;
	LjChunk *chunk = NULL;
	uint64 count;

	if (most == 0 || queue->ended)
		return NULL;
	if (unlikely(queue->backlog != NULL))
		chunk = fill_chunk(node, most, purpose, read_backlog, node, &(bool){false});
	if (chunk == NULL && !queue->ended)
		chunk = fill_chunk(node, most, purpose, NULL, NULL, &queue->ended);
	count = chunk != NULL ? chunk->count : 0;
	queue->rows_read += count;
	node->report.stats.hits += count;
	if (chunk != NULL)
		chunk->taken = chunk->count;
	if (queue->leash != NULL)
		queue->leash->scanned += sieves->dropped;
	if (sieves->dropped > 0)
		lj_progress_advance(&queue->progress, sieves->dropped);
	sieves->dropped = 0;
	return chunk;
}

/* Appends a chunk of the main side.  NULL at its end, or if no more may be held. */
LjChunk *
lj_queue_read(LjNode *node)
{
	return read_main_rows(node, rows_allowed(node),
						  node->queue.head != NULL ? FOR_KEYS : FOR_JOINING);
}

/*
 * While the node above reads ahead, even this one's next row may never be wanted. Returns
 * false, and pulls that node's leash, if the row is too far to get.  The prober must not
 * meet that case, since it takes an empty queue for the end.  A join that has spilled may
 * read many chunks in one step.
 */
bool
lj_queue_can_go_on(LjNode *node)
{
	LjQueue *queue = &node->queue;
	LjLeash *above = queue->held_by;

	if (likely(!lj_leash_is_tight(above)))
		return true;
	if (node->mode == LJ_MODE_ONCE && node->named == NULL && !node->probed.lasts)
		above->has_pulled = true;
	else if (lj_queue_current(queue) == NULL)
		above->has_pulled = !read_main_rows(node, rows_allowed(node),
											above->for_keys ? FOR_KEYS : FOR_CHUNK) &&
							!queue->ended;
	return !above->has_pulled;
}

/*
 * Appends a chunk of main rows that were put aside.  The function may be called past its
 * end.
 */
LjChunk *
lj_queue_read_from(LjNode *node, LjReadRows read, void *arg)
{
	bool ended;

	return fill_chunk(node, node->queue.capacity, FOR_JOINING, read, arg, &ended);
}

/* The first chunk that has rows left to join, or NULL. */
LjChunk *
lj_queue_current(LjQueue *queue)
{
	while (queue->head && queue->head->position == queue->head->count)
	{
		if (queue->head->taken > 0)
			lj_progress_advance(&queue->progress, queue->head->taken);
		drop_head(queue);
	}
	return queue->head;
}

/* The same, reading the main side if need be. */
LjChunk *
lj_queue_head(LjNode *node)
{
	return lj_queue_current(&node->queue) ? node->queue.head : lj_queue_read(node);
}

/*
 * Is there a main row left?  Reads one at most, and leaves the keys of a scan's first for
 * later.  They might fail, and a Hash Join computes none if its table turns out empty.
 */
bool
lj_queue_has_row(LjNode *node)
{
	LjQueue *queue = &node->queue;
	LjInput *input = &node->sides[LJ_MAIN];

	if (input->key_exprs == NULL || queue->rows_read > 0 || queue->backlog != NULL)
		return lj_queue_current(queue) || read_main_rows(node, 1, FOR_JOINING);
	if (input->peeked == NULL && !queue->ended)
		input->peeked = ExecProcNode(input->child);
	queue->ended = TupIsNull(input->peeked);
	return !queue->ended;
}

/* Passes on the main rows that wait.  Returns false if the consumer has had enough. */
bool
lj_queue_each_row(const LjNode *node, LjConsumer consume, void *arg)
{
	Size stride = node->sides[LJ_MAIN].ncolumns;

	for (LjChunk *chunk = node->queue.head; chunk != NULL; chunk = chunk->next)
		for (Size row = chunk->position; row < chunk->count; row++)
			if (!consume(arg, &chunk->values[row * stride], &chunk->nulls[row * stride]))
				return false;
	return true;
}

/* Reads as far ahead as it may. */
void
lj_queue_fill(LjNode *node)
{
	while (lj_queue_read(node) != NULL)
		;
}

/*
 * cost.c
 *		Estimates what a LookupJoin costs, and so chooses the mode that auto starts in.
 *
 * The planner prices a Hash Join well below its real time, and has been tuned around
 * that. So we do not claim our measured advantage, only enough of it to replace a Hash
 * Join.  A plan that beat the Hash Join clearly, such as an index probe for a few rows,
 * still wins.
 */
#include "postgres.h"

#include <math.h>

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/selfuncs.h"

#include "join/plan/cost/cost.h"
#include "join/plan/level.h"
#include "join/plan/side/side.h"
#include "store/joint_table.h"

/* These are in units of cpu_operator_cost. */
#define SETUP_OPERATORS 1000
#define LOCAL_REQUEST_OPERATORS 20000 /* to plan and start a request */
#define LOCAL_KEY_OPERATORS 100		  /* to send a key and keep its rows */

/* What a probe really saves on a Hash Join's, at least, in units of cpu_tuple_cost. */
#define SAVED_TUPLES_PER_PROBE 2

/* Requests could save little on a local load that costs this part of the main side. */
#define CHEAP_LOAD_SHARE 0.25

#define KEYS_PER_LIST 4

/* The comparisons at each level of an interval tree: in a search, and in an insertion. */
#define SEARCH_OPERATORS 2
#define INSERTION_OPERATORS 8

/* The share of a key's rows that the planner takes two inequalities to match. */
#define RANGE_SELECTIVITY (DEFAULT_INEQ_SEL * DEFAULT_INEQ_SEL)

typedef struct Estimate
{
	Cost startup;
	Cost total;
} Estimate;

/* Whoever turns Hash Joins off does not want ours in their place at a discount. */
static double
hash_join_share(void)
{
	return enable_hashjoin ? LJ_HASH_JOIN_SHARE : 1;
}

/* To hash some rows, and to store or join some. */
static Cost
work_cost(int nkeys, double hashed, double handled)
{
	return hash_join_share() *
		   (hashed * nkeys * cpu_operator_cost + handled * cpu_tuple_cost);
}

static double
probes_per_row(const LjJoin *join)
{
	double probes = 0;

	foreach_ptr(LjArm, arm, join->clauses.arms)
		probes += arm->is_list ? KEYS_PER_LIST : 1;
	return Max(probes, 1);
}

static Cost
store_cost(const LjJoin *join, double rows)
{
	return work_cost(list_length(join->clauses.keys), rows, rows);
}

/* If the first match ends the search, the share of main rows that go on.  Else -1. */
static double
first_match_share(const LjJoin *join)
{
	if (join->type == JOIN_ANTI)
		return 1 - join->extra->semifactors.outer_match_frac;
	if (join->type == JOIN_SEMI || join->extra->inner_unique)
		return join->extra->semifactors.outer_match_frac;
	return -1;
}

/* What one worker of a Parallel Hash Join in this path's place would read, or NULL. */
static Path *
shared_part(const LjJoin *join, Path *path)
{
	if (!path->parallel_aware || join->lookup->partial_pathlist == NIL)
		return NULL;
	return linitial(join->lookup->partial_pathlist);
}

/*
 * The same, if our workers can build one table too.  That puts the side in the plan
 * twice, which only a table's scan can bear.  A range's trees are each process's own.
 */
Path *
lj_joint_part(const LjJoin *join, Path *path, Path *lookup)
{
	Path *part = shared_part(join, path);

	if (part == NULL || !LJ_HAS_JOINT_TABLES || join->by_range ||
		!IS_SIMPLE_REL(join->lookup) || join->lookup->rtekind != RTE_RELATION ||
		part->pathtype != lookup->pathtype || lj_has_subplan_filter(join->lookup) ||
		lj_likely_bytes(lookup->rows, lookup) >
			(double) lj_join_memory_limit() * (path->parallel_workers + 1))
		return NULL;
	return part;
}

/*
 * Otherwise each parallel worker loads the whole lookup side, where a Parallel Hash Join
 * shares that work.  As far as faster probes make up for it, we charge the same.
 */
static Cost
load_cost(const LjJoin *join, Path *path, Path *main, Path *lookup)
{
	Cost whole = lookup->total_cost + store_cost(join, lookup->rows);
	Path *part = shared_part(join, path);

	if (part == NULL)
		return whole;
	if (lj_joint_part(join, path, lookup) != NULL)
		return Min(part->total_cost + store_cost(join, part->rows), whole);
	return Max(Min(part->total_cost + store_cost(join, part->rows), whole),
			   whole - SAVED_TUPLES_PER_PROBE * cpu_tuple_cost * main->rows);
}

static Estimate
estimate_once(const LjJoin *join, Path *path, Path *main, Path *lookup)
{
	double paged_rows = lj_rows_if_paged(join, path, lookup);
	double bytes = lj_likely_bytes(Max(lookup->rows, paged_rows), lookup);
	double excess = 1 - (double) lj_join_memory_limit() / bytes;
	Cost load = load_cost(join, path, main, lookup);
	Estimate estimate = {load, load};

	if (excess <= 0 || lj_joint_part(join, path, lookup) != NULL)
		return estimate;

	/* It probes a file, whose keys it must index; or it writes and reads both sides. */
	if (join->clauses.keys == NIL)
		estimate.total += seq_page_cost * (bytes / BLCKSZ + main->rows * excess);
	else if (paged_rows > 0)
	{
		estimate.startup += seq_page_cost * (bytes / BLCKSZ + paged_rows * excess);
		estimate.total =
			estimate.startup + seq_page_cost * main->rows * probes_per_row(join) * excess;
	}
	else
	{
		estimate.total += hash_join_share() * 2 * seq_page_cost *
						  lj_split_passes(join, bytes) *
						  (bytes + lj_likely_bytes(main->rows, main)) / BLCKSZ;
		estimate.startup = estimate.total + main->total_cost - main->startup_cost;
	}
	return estimate;
}

/* Is there so little to gain by asking a local table by key that auto will not? */
static bool
must_load_local(const LjJoin *join, Path *main, Cost load)
{
	return lj_spill && (load < CHEAP_LOAD_SHARE * main->total_cost ||
						(join->side.rows_per_key == 0 &&
						 lj_stock_loop_path(join->main, join->lookup) == NULL));
}

/*
 * The tables of an inner join can be asked one after the other.  To try each set of them
 * as one would slow the planner, and gain only where one server has them all.  Even then
 * their join may be many to many, unless PostgreSQL would send it too.
 */
bool
lj_join_may_be_asked(const LjJoin *join)
{
	if (join->type != JOIN_INNER)
		return true;
	if (lj_notes_on(join->root)->has_floor)
		return lj_notes_on(join->lookup)->is_sent;
	for (int i = -1; join->lookup->fdwroutine != NULL && !join->unique_main &&
					 (i = bms_next_member(join->main->relids, i)) >= 0;)
		if (join->root->simple_rel_array[i] != NULL &&
			join->root->simple_rel_array[i]->serverid == join->lookup->serverid)
			return false;
	return join->lookup->fdwroutine != NULL;
}

/* No LookupJoin this way round is cheaper: it must probe, and load or make a request. */
Cost
lj_least_cost(const LjJoin *join)
{
	double rows = join->main->rows;
	Cost cost = join->main->cheapest_total_path->total_cost -
				lj_most_sifting_credit(join, join->main->cheapest_total_path) +
				SETUP_OPERATORS * cpu_operator_cost +
				work_cost(1, rows, rows * Max(first_match_share(join), 0));
	Cost load = join->lookup->cheapest_total_path->total_cost +
				work_cost(1, join->lookup->rows, join->lookup->rows);

	if (IS_JOIN_REL(join->lookup) && !lj_join_may_be_asked(join))
		return cost + load;
	if (lj_may_sift_load(join) || lj_reads_foreign_table(join->root, join->lookup))
		return cost;
	if (join->lookup->rtekind != RTE_SUBQUERY &&
		must_load_local(join, join->main->cheapest_total_path, load))
		return cost + load;
	return cost + Min(load, LOCAL_REQUEST_OPERATORS * cpu_operator_cost);
}

/* How many keys a cache must ask for. */
double
lj_count_misses(const LjJoin *join, Path *main, Path *lookup)
{
	EstimationInfo info = {0};
	double probes = main->rows * probes_per_row(join);
	double keys = join->clauses.arms != NIL ? probes : lj_count_keys(join, main, &info);
	double held;

	/* Trust a guessed count only for a foreign side that can still turn to a load. */
	if ((info.flags & SELFLAG_USED_DEFAULT) &&
		(!join->side.foreign || lj_choose_locking(join).forbids_load))
		keys = main->rows;
	held = (double) lj_join_memory_limit() / 2 / lj_likely_bytes(keys, lookup);
	return keys + (probes - keys) * Max(1 - held, 0);
}

static Estimate
estimate_requests(const LjJoin *join, Path *main, Path *lookup, double keys,
				  int batch_size)
{
	Cost request = LOCAL_REQUEST_OPERATORS * cpu_operator_cost;
	Path *probe = lj_stock_loop_path(join->main, join->lookup);
	double requests = ceil(keys / batch_size);
	Cost key = 0;

	if (join->side.foreign)
	{
		double scanned = Max(lj_largest_part(join->root, join->lookup), lookup->rows);
		double rows =
			LJ_KEY_PRICE - 1 +
			Max(probe ? probe->rows : 1, Min(lj_count_duplicates(join), scanned / keys));

		request = join->side.derived ? Min(lookup->startup_cost, LJ_REQUEST_PLAN_COST)
									 : lookup->startup_cost;
		key = rows * (lookup->total_cost - request) / scanned;
	}
	else if (probe == NULL && join->side.rows_per_key > 0)
		key = (1 + join->side.rows_per_key) * random_page_cost;
	else if (probe == NULL)
		request += lookup->total_cost;
	else
		key = probe->total_cost + LOCAL_KEY_OPERATORS * cpu_operator_cost +
			  store_cost(join, probe->rows - 1);

	key += store_cost(join, 1);
	return (Estimate){request + key, requests * request + keys * key};
}

/* The pairs of rows that have equal keys, counted as the planner does for a Hash Join. */
static double
count_pairs(const LjJoin *join, Path *path, Path *main, Path *lookup)
{
	SpecialJoinInfo plain = {.type = T_SpecialJoinInfo, .jointype = JOIN_INNER};
	Path *part = shared_part(join, path);
	double share = part ? Min(part->rows / lookup->rows, 1) : 1;
	bool unfiltered = join->clauses.join_filter == NIL && join->clauses.filter == NIL;
	double pairs = share * main->rows * lookup->rows;

	if (join->clauses.keys == NIL)
		return main->rows * lookup->rows;
	if (first_match_share(join) >= 0)
		return main->rows * first_match_share(join);
	if (unfiltered && !IS_JOIN_REL(join->lookup))
		return share * path->rows;
	if (!unfiltered && lj_stock_is_undercharged(join))
		return path->rows / main->rows;

	plain.min_lefthand = plain.syn_lefthand = join->main->relids;
	plain.min_righthand = plain.syn_righthand = join->lookup->relids;
	foreach_ptr(LjJoinKey, key, join->clauses.keys)
		if (join->clauses.arms == NIL || foreach_current_index(key) == 0)
			pairs *= clause_selectivity(join->root, (Node *) key->clause, 0, JOIN_INNER,
										&plain);
	return unfiltered ? Min(pairs, share * path->rows) : pairs;
}

/* Lowers the cost of trying all of these pairs, if interval trees would be cheaper. */
static Cost
search_cost(const LjJoin *join, Path *path, Path *main, Path *lookup, double pairs,
			Cost per_pair)
{
	double levels = log2(Max(pairs / main->rows, 2));
	double found = Min(pairs * RANGE_SELECTIVITY, Max(path->rows, main->rows));
	double excess =
		1 - (double) lj_join_memory_limit() / (2 * lj_likely_bytes(lookup->rows, lookup));
	Cost cost = found * per_pair + main->rows * Max(excess, 0) * seq_page_cost +
				levels * cpu_operator_cost *
					(main->rows * SEARCH_OPERATORS + lookup->rows * INSERTION_OPERATORS);

	return Min(cost, pairs * per_pair);
}

/* Probing, filtering and projecting, which every mode does alike. */
static Estimate
estimate_probing(const LjJoin *join, Path *path, Path *main, Path *lookup)
{
	double pairs = count_pairs(join, path, main, lookup);
	QualCost filters;
	Cost per_pair;
	Estimate estimate;

	cost_qual_eval(&filters,
				   list_concat_copy(join->clauses.join_filter, join->clauses.filter),
				   join->root);
	estimate.startup = SETUP_OPERATORS * cpu_operator_cost + filters.startup +
					   path->pathtarget->cost.startup;
	per_pair = filters.per_tuple + work_cost(0, 0, 1);
	estimate.total =
		estimate.startup + path->rows * path->pathtarget->cost.per_tuple +
		work_cost(list_length(join->clauses.keys), main->rows * probes_per_row(join), 0) +
		(join->by_range ? search_cost(join, path, main, lookup, pairs, per_pair)
						: pairs * per_pair);
	return estimate;
}

/* Requests that must lock go on by key, so they must not be far dearer than a load. */
static bool
saves_locks(const LjJoin *join, Path *main, Path *lookup)
{
	return !join->side.size_known ||
		   lj_count_misses(join, main, lookup) <= Max(lookup->rows, lj_batch_size);
}

/* The mode that the join starts in, and the cost of getting the lookup rows that way. */
static LjMode
choose_mode(const LjJoin *join, Path *path, Path *main, Path *lookup, Estimate *chosen)
{
	Estimate cached;

	*chosen = estimate_once(join, path, main, lookup);
	if (lj_mode == LJ_MODE_ONCE || !join->side.filters ||
		(lj_competes() && lj_settings_force_load(join)))
		return LJ_MODE_ONCE;
	if (lj_mode == LJ_MODE_RELOAD)
	{
		*chosen =
			estimate_requests(join, main, lookup, main->rows * probes_per_row(join), 1);
		return LJ_MODE_RELOAD;
	}
	if (lj_mode == LJ_MODE_AUTO && !join->side.foreign &&
		must_load_local(join, main, chosen->total))
		return LJ_MODE_ONCE;

	/* These requests count as free, or a plan that locks more rows could win. */
	if (lj_choose_locking(join).always ? saves_locks(join, main, lookup)
									   : join->side.locked)
	{
		*chosen = (Estimate){0};
		return LJ_MODE_CACHED;
	}

	/* Of a table of unknown size we ask for an unknown part, but no more than all. */
	if (!join->side.size_known)
	{
		*chosen = (Estimate){join->side.derived
								 ? Min(lookup->startup_cost, LJ_REQUEST_PLAN_COST)
								 : lookup->startup_cost,
							 lookup->total_cost};
		return LJ_MODE_CACHED;
	}
	cached = estimate_requests(join, main, lookup, lj_count_misses(join, main, lookup),
							   lj_may_read_ahead(join) ? lj_batch_size : 1);
	if (lj_mode == LJ_MODE_AUTO && lj_spill &&
		(chosen->total <= cached.total || lj_lookup_may_be_empty(join, main, lookup)))
		return lj_stock_may_read_a_part(join) && !join->side.locked ? LJ_MODE_CACHED
																	: LJ_MODE_ONCE;
	*chosen = cached;
	return LJ_MODE_CACHED;
}

/* Are requests to a foreign side expected to bring, or to cost, a large part of it? */
static bool
asks_for_much(const LjJoin *join, Path *main, Path *lookup)
{
	double keys;

	if (!join->side.size_known)
		return lj_share_asked_for(join, main) * LJ_KEY_PRICE > 1;
	keys = lj_count_misses(join, main, lookup);
	return LJ_KEY_PRICE * keys * lj_count_duplicates(join) >
		   Max(lj_largest_part(join->root, join->lookup), lookup->rows);
}

/* Sets the costs of a path whose rows and order are set, and how it is to start. */
void
lj_cost_path(const LjJoin *join, Path *path, Path *main, Path *lookup, LjPathInfo *info)
{
	Estimate probing = estimate_probing(join, path, main, lookup);
	Estimate reading;
	Cost credit;
	Cost cost;

	info->start_mode = choose_mode(join, path, main, lookup, &reading);
	info->sifts_load = (lj_mode == LJ_MODE_AUTO || info->start_mode == LJ_MODE_ONCE) &&
					   lj_can_sift_load(join, main, lookup);
	if (info->sifts_load && lj_displaces_loop(join, main, lookup, &cost))
	{
		info->start_mode = LJ_MODE_CACHED;
		reading = (Estimate){cost, cost};
	}
	else if (info->sifts_load && info->start_mode == LJ_MODE_ONCE &&
			 lj_stock_may_join_right(join, path, lookup))
		reading.startup = reading.total =
			lookup->total_cost + store_cost(join, path->rows);
	credit = info->start_mode == LJ_MODE_ONCE ? lj_sifting_credit(join, main) : 0;

	info->fetches_much = info->start_mode == LJ_MODE_ONCE ||
						 (join->side.foreign && asks_for_much(join, main, lookup));
	info->sieve_repays_load = credit > reading.total;

	path->startup_cost = main->startup_cost + reading.startup + probing.startup;
	path->total_cost = main->total_cost - credit + reading.total + probing.total;
	if (join->side.written && info->start_mode != LJ_MODE_ONCE)
		path->startup_cost = main->total_cost + reading.total + probing.startup;
}

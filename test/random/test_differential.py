"""Random joins give stock PostgreSQL's answers, and in auto do no harm.

$QUERIES says how many to compare, $SEED at which round of tables to start, and $JOBS on
how many servers at once.  $SIZE keeps the small, large or huge rounds alone, and
WRITES=only the statements that write.  TOTALS=only makes only aggregates, and
PROGRAMS=only stored programs.  $LOCAL has another extension keep the tables.
$CASE names one case to replay.  The test stops once it cannot pass, unless HARM=report or
DIFFERENCES=report has it list every such case.
"""

import itertools
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from differential.case import Case
from differential.dice import Dice, shrink
from differential.program_tester import EVENTS, ProgramTester
from differential.schema import size_of
from differential.storage import STORAGES
from differential.tester import CASES_PER_ROUND, Tester, difference

# Stock's plan may stop early by luck, which no planner can foresee.
JUDGED_PER_HARM = 5000


def reports(variable):
    return os.getenv(variable) == "report"


def only(variable):
    return os.getenv(variable) == "only"


def chosen_seeds():
    sizes = os.environ.get("SIZE", " ".join(CASES_PER_ROUND)).split()
    assert sizes and set(sizes) <= set(CASES_PER_ROUND), "SIZE names no size"
    seeds = itertools.count(int(os.environ.get("SEED", 0)))
    return filter(lambda seed: size_of(seed).name in sizes, seeds)


def total(testers):
    return sum((tester.counts.copy() for tester in testers), Counter())


def is_tolerable(harmful, judged):
    return harmful * JUDGED_PER_HARM <= judged


def run_rounds(testers, queries):
    """The testers share out the rounds, until there are enough cases or no hope."""
    seeds, done = chosen_seeds(), threading.Event()

    def goes_on():
        counts = total(testers)
        has_hope = is_tolerable(counts["harmful"], queries) or reports("HARM")
        return has_hope and counts["same"] < queries

    def work(tester):
        try:
            while not done.is_set() and goes_on():
                tester.run_round(seed := next(seeds))
                print(f"seed {seed}: {dict(total(testers))}", flush=True)
        finally:
            done.set()

    with ThreadPoolExecutor(len(testers)) as pool:
        try:
            list(pool.map(work, testers))
        finally:
            done.set()


def compare(tester_class, storage, start_server, queries, case=None):
    """Returns the counts, or None after replaying a case."""
    listed = ["harmful"] + ["different"] * reports("DIFFERENCES")

    def new_tester(listed):
        return tester_class(start_server(), storage, listed, only("WRITES"))

    if case:
        with new_tester(()) as tester:
            return tester.replay(case)
    with ExitStack() as stack:
        testers = [
            stack.enter_context(new_tester(listed))
            for _ in range(int(os.environ.get("JOBS", 1)))
        ]
        run_rounds(testers, queries)
    counts = total(testers)
    judged = counts["harmless"] + counts["harmful"]
    print(*(line for tester in testers for line in tester.failures), sep="\n")
    print(f"{counts['different']} differ; {counts['harmful']} of {judged} judged do harm")
    assert counts["different"] == 0
    assert not storage.is_stock or judged > 0 and is_tolerable(counts["harmful"], judged)
    return counts


def check_joins(counts, storage):
    assert counts["totalled" if only("TOTALS") else "through the node"] > 0
    if storage.is_stock and not {"SIZE", "WRITES", "TOTALS"} & set(os.environ):
        assert counts["through the node"] > counts["same"] / 2
        assert counts["batched"] > 0 and counts["by range"] > 0
        assert counts["narrowed"] > 0 and counts["added up"] > 0
        assert counts["skipped"] < counts["same"] / 10


def check_programs(counts, _):
    print(f"{counts['kept or batched']} of {counts['same']} used kept or batched rows")
    assert counts["kept or batched"] > counts["same"] / 3
    assert all(counts[event] > 0 for event in EVENTS)
    assert counts["skipped"] < counts["same"] / 10


KINDS = {
    "joins": (Tester, check_joins, 3000),
    "programs": (ProgramTester, check_programs, 600),
}


def chosen_kinds():
    """A run that asks for anything in particular is of one kind."""
    if only("PROGRAMS"):
        return ["programs"]
    particular = {"QUERIES", "CASE", "SIZE", "WRITES", "TOTALS", "LOCAL"} & set(
        os.environ
    )
    return ["joins"] if particular else list(KINDS)


@pytest.mark.parametrize("kind", chosen_kinds())
def test_random_cases_answer_as_stock_does(installation, new_server, kind):
    tester_class, check, usual = KINDS[kind]
    storage = STORAGES[os.getenv("LOCAL", "heaps")]()
    start_server = partial(storage.start, installation, new_server)
    queries = int(os.environ.get("QUERIES", usual))
    if counts := compare(tester_class, storage, start_server, queries, os.getenv("CASE")):
        check(counts, storage)


def test_comparison_allows_only_what_sql_allows():
    rows = [(1, "a"), (1, "b"), (2, "c")]
    assert not difference(Case([]), rows, rows[::-1])
    assert difference(Case([]), rows, rows[:2])
    assert difference(Case([]), rows, rows[:2] + rows[:1])
    assert difference(Case([], sort_columns=1), rows, rows[::-1])
    assert not difference(Case([], sort_columns=1, limit=1), rows, [(1, "b")])
    assert difference(Case([], sort_columns=1, limit=1), rows, [(2, "c")])


def test_shrinking_keeps_only_the_cause():
    def fails(dice):
        return 7 in [dice.below(10) for _ in range(dice.below(50))]

    failing = next(dice for dice in map(Dice, itertools.count()) if fails(dice))
    assert sorted(shrink(failing.tape, fails))[-1] == 7
    assert len(shrink(failing.tape, fails)) == 2

"""Random joins give stock PostgreSQL's answers, and in auto do no harm.

$QUERIES says how many to compare, $SEED at which round of tables to start, and $JOBS on
how many servers at once.  $SIZE keeps the small, large or huge rounds alone, and
WRITES=only the statements that write.  With HARM=report, every harmful case is listed
before the test fails; with DIFFERENCES=report, every wrong answer.
"""

import itertools
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from differential.case import Case
from differential.dice import Dice, shrink
from differential.schema import size_of
from differential.tester import CASES_PER_ROUND, Tester, difference
from harm import COUNTING


def chosen_seeds():
    sizes = os.environ.get("SIZE", " ".join(CASES_PER_ROUND)).split()
    assert sizes and set(sizes) <= set(CASES_PER_ROUND), "SIZE names no size"
    seeds = itertools.count(int(os.environ.get("SEED", 0)))
    return filter(lambda seed: size_of(seed).name in sizes, seeds)


def total(testers):
    return sum((tester.counts.copy() for tester in testers), Counter())


def run_rounds(testers, queries):
    """The testers share out the rounds, until there are enough cases or one fails."""
    seeds, done = chosen_seeds(), threading.Event()

    def work(tester):
        try:
            while not done.is_set() and total(testers)["same"] < queries:
                tester.run_round(seed := next(seeds))
                print(f"seed {seed}: {dict(total(testers))}", flush=True)
        finally:
            done.set()

    with ThreadPoolExecutor(len(testers)) as pool:
        try:
            list(pool.map(work, testers))
        finally:
            done.set()


def test_random_joins_answer_as_stock_does(new_server):
    variables = {"harmful": "HARM", "different": "DIFFERENCES"}
    listed = [kind for kind, name in variables.items() if os.getenv(name) == "report"]
    only_writes = os.getenv("WRITES") == "only"
    with ExitStack() as stack:
        testers = [
            stack.enter_context(Tester(new_server(COUNTING), listed, only_writes))
            for _ in range(int(os.environ.get("JOBS", 1)))
        ]
        run_rounds(testers, int(os.environ.get("QUERIES", 3000)))
    counts = total(testers)
    assert counts["harmful"] == counts["different"] == 0
    assert counts["harmless"] > 0
    if "SIZE" not in os.environ and not only_writes:  # these hold for the usual mix
        assert counts["through the node"] > counts["same"] / 2
        assert counts["batched"] > 0 and counts["by range"] > 0
        assert counts["skipped"] < counts["same"] / 10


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

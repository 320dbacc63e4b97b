"""Random joins give stock PostgreSQL's answers.

$QUERIES says how many to compare, and $SEED at which round of tables to start.
"""

import itertools
import os

from differential.dice import Dice, shrink
from differential.query import Case
from differential.tester import Tester, difference


def test_random_joins_answer_as_stock_does(server, dbname):
    queries = int(os.environ.get("QUERIES", 4000))
    with Tester(server, dbname, server.installation.build_folder) as tester:
        for seed in itertools.count(int(os.environ.get("SEED", 0))):
            tester.run_round(seed)
            print(f"seed {seed}: {dict(tester.counts)}", flush=True)
            if tester.counts["same"] >= queries:
                break
    assert tester.counts["through the node"] > tester.counts["same"] / 2
    assert tester.counts["skipped"] < tester.counts["same"] / 10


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

"""Memory stays flat over many statements in one connection; $STATEMENTS says how many."""

import itertools
import os
import re
from pathlib import Path

import pytest
from joins import MODES, join_to, make_tables, memory_in_use, use, sanitized
from psycopg2 import errors

FEW = "WHERE m.id < 4"
STATEMENTS = [
    *[f"{join_to('dim')} {FEW}", "EXECUTE prepared (3)"] * 8,
    f"{join_to('far')} {FEW}",
    f"{join_to('wide')} {FEW}",  # spills or evicts
    f"SELECT (SELECT count(name) FROM ({join_to('dim')}) j WHERE id = n)"
    " FROM generate_series(1, 3) n",
    f"DECLARE k CURSOR FOR {join_to('dim')}; FETCH 1 k; CLOSE k",
]
FAILING = f"{join_to('dim')} AND 1 / (d.key - 2) < 9"


def footprint(db):
    """In kB: what the memory contexts hold, and what the kernel says is private."""
    status = Path(f"/proc/{db.pid}/status").read_text()
    return memory_in_use(db) / 1024, int(re.search(r"RssAnon:\s*(\d+)", status)[1])


def run_statements(db, count):
    for mode in itertools.islice(itertools.cycle(MODES), count // 100):
        use(db, mode)
        db.run("DISCARD PLANS")
        for sql in STATEMENTS * (100 // len(STATEMENTS)):
            db.run(sql)
        with pytest.raises(errors.DivisionByZero):
            db.run(FAILING)


@pytest.fixture(autouse=True)
def tables(db):
    make_tables(db, rows=20)
    db.run(
        f"""CREATE TABLE wide AS SELECT n % 4 AS key, repeat('x', 1500) AS name
            FROM generate_series(1, 60) n;
        SET lookupjoin.memory_limit = '64kB'; SET plan_cache_mode = force_generic_plan;
        PREPARE prepared (int) AS {join_to('dim')} WHERE m.id < $1"""
    )


def test_memory_is_flat_over_many_statements(db):
    count = int(os.environ.get("STATEMENTS", 4000))
    for mode, sql in itertools.product(MODES, STATEMENTS[:-1]):
        use(db, mode)
        assert db.lookup_nodes(sql), (mode, sql)
    run_statements(db, 1200)
    contexts, private = footprint(db)
    run_statements(db, count)
    after = footprint(db)
    print(f"{count} statements: contexts {contexts:.0f} to {after[0]:.0f} kB,", end=" ")
    print(f"RssAnon {private} to {after[1]} kB")
    assert after[0] - contexts < 32
    assert after[1] - private < 2048 or sanitized(db)


@pytest.mark.parametrize("table", ["dim", "far"])
@pytest.mark.parametrize("mode", MODES)
def test_memory_is_flat_over_rescans_in_one_statement(db, mode, table):
    use(db, mode)
    rescanned = f"SELECT count(name) FROM ({join_to(table)} AND d.key <> n {FEW}) j"
    sql = f"SELECT ({rescanned}) FROM generate_series(1, 1200) n"
    assert db.lookup_nodes(sql, analyze=False)
    db.run(f"BEGIN; DECLARE k NO SCROLL CURSOR FOR {sql}; MOVE 200 k")
    memory_in_use(db)
    before = memory_in_use(db)
    db.run("MOVE 900 k")
    assert memory_in_use(db) - before < 16384

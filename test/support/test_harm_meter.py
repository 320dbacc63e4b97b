"""The meter counts what it says, and the bound tells gains from harm."""

import pytest
from harm import COUNTING, Load, Meter, harm
from sent_keys import keys_in_statement

from harness.server import throwaway

THREE = "'{1,2,3}'"
KEYS = {
    "SELECT c1 FROM t r1": 0,
    "a = $3::integer": 1,
    "a = ANY ($1::integer[])": 3,
    f"a = ANY ({THREE}::integer[])": 3,
    f"a <> ALL ({THREE}::integer[])": 3,
    "a = ANY ('{}')": 0,
    "b = ANY ($2::text[])": 3,
    "(a = ANY ($1)) AND (b = ANY ($2))": 3,
    "(a, b) IN (SELECT * FROM unnest($1::integer[], $2::text[]))": 3,
    "(a = ANY ($1)) OR (b = ANY ($2))": 6,
    "(a = ANY ($1)) OR (b = ANY ($1))": 3,
    "((a = 1) AND (b = 'x OR y')) OR ((a = 2) AND (b = 'it''s'))": 2,
    "((a >= 1) AND (a <= 900)) OR (a = ANY ($1))": 4,
    "a IN (1, 2, $3)": 3,
    "a = ANY (ARRAY[1, 2, $3])": 3,
    "(a, b) IN (VALUES (1, 'x'), (2, 'y'))": 2,
}
PARAMETERS = rf"""$1 = {THREE}, $2 = '{{"x,y","q\",",o''n}}', $3 = '7'"""


@pytest.mark.parametrize("sql", KEYS)
def test_a_key_counts_once_in_any_form(sql):
    assert keys_in_statement(sql, PARAMETERS) == KEYS[sql]


def test_remote_harm_is_a_quarter_more_and_the_allowance():
    stock = Load(rows=600, requests=2, locked=frozenset("ab"))
    assert not harm(Load(rows=1000, keys=1000, requests=10, locked=frozenset("a")), stock)
    assert harm(Load(rows=1001, keys=1000, requests=10), stock)
    assert harm(Load(rows=1000, keys=1001, requests=10), stock)
    assert harm(Load(rows=1000, keys=1000, requests=11), stock)
    assert harm(Load(locked=frozenset("c")), stock)
    assert harm(Load(compiled=1), stock)
    assert harm(Load(by_ctid=1), stock)
    assert not harm(Load(by_ctid=2), Load(by_ctid=2))


def test_local_work_may_replace_dearer_work():
    load = Load(scanned=500000)
    assert not harm(load, Load(scanned=20000, descents=20000, index_rows=20000))
    assert harm(load, Load(scanned=200, descents=200, index_rows=200))
    assert not harm(Load(index_rows=500000, descents=1), load)
    assert not harm(load, Load(rows=100000, requests=1))
    assert not harm(Load(scanned=500000, pages=2000), load)
    assert harm(Load(scanned=500000, pages=50000), load)


@pytest.fixture(scope="module")
def meter_server(installation):
    with throwaway(installation, COUNTING | {"autovacuum": "off"}) as server:
        with server.connect() as admin:
            Meter(admin).add_server("loop")
            Meter(admin).add_server("eager", settings="-c jit=on -c jit_above_cost=0")
            admin.run(
                """CREATE TABLE here AS SELECT generate_series(1, 250) AS id;
                CREATE TABLE there AS TABLE here;
                CREATE INDEX ON here (id);
                CREATE FOREIGN TABLE far (id int) SERVER loop
                    OPTIONS (table_name 'there');
                CREATE FOREIGN TABLE compiled (id int) SERVER eager
                    OPTIONS (table_name 'there')"""
            )
        yield server


@pytest.fixture
def measure(meter_server):
    """measure(sql, *settings) is the load of stock's plan, once caches are warm."""
    with meter_server.connect() as admin, meter_server.connect() as db:
        meter = Meter(admin)
        db.run("SET lookupjoin.enabled = off; SET max_parallel_workers_per_gather = 0")

        def run(sql, *settings):
            for _ in range(2):
                db.run("ROLLBACK; BEGIN" + "".join(f"; SET LOCAL {s}" for s in settings))
                meter.reset(db)
                db.run(sql)
            return meter.read(db)

        yield run


def test_meter_keeps_the_two_sides_apart(measure):
    load = measure("TABLE far; TABLE here FOR UPDATE")
    assert (load.rows, load.requests, load.keys, load.scanned) == (250, 1, 0, 250)
    assert not load.locked


def test_meter_sees_locks_and_writes_by_ctid(measure):
    load = measure("SELECT FROM far WHERE id < 3 FOR SHARE; DELETE FROM far WHERE id = 9")
    assert load.locked == {("there", f"(0,{line})") for line in (1, 2, 9)}
    assert load.by_ctid == 0
    assert measure("DELETE FROM far WHERE id < 4 + 0 * random()").by_ctid == 3


def test_meter_counts_keys_and_savepoints(measure):
    assert measure("SELECT FROM far WHERE id IN (1, 2, 3, 4)").keys == 4
    listed = "SELECT FROM far WHERE id = ANY (ARRAY(SELECT id FROM here))"
    assert measure(listed).keys == 250
    load = measure("SELECT (SELECT id FROM far WHERE id = here.id) FROM here")
    assert (load.requests, load.keys) == (250, 250)
    assert measure("SAVEPOINT s; TABLE far").requests == 2


def test_meter_sees_the_remote_jit(meter_server, measure):
    with meter_server.connect() as db:
        has_jit = db.value("SELECT pg_jit_available()")
    assert bool(measure("SELECT FROM compiled WHERE id % 2 = 0").compiled) == has_jit
    assert not measure("SELECT FROM far WHERE id % 2 = 0").compiled


def test_meter_counts_descents_and_files(measure):
    probes = "SELECT (SELECT id FROM here WHERE id = n) FROM generate_series(241, 260) n"
    load = measure(probes, "enable_seqscan = off")
    assert (load.scanned, load.descents, load.index_rows) == (0, 20, 10)
    spills = "SELECT count(*) FROM generate_series(1, 100000)"
    assert measure(spills, "work_mem = '64MB'").pages < 20
    assert measure(spills, "work_mem = '64kB'").pages > 200
    tight = "lookupjoin.memory_limit = '64kB'"
    assert measure(spills, "work_mem = '64kB'", tight).pages == 0

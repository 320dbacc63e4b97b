"""What the multi-server tests of the node share: comparing with stock, and waiting."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

MODES = ["once", "reload", "cached", "auto"]
BY_KEY = ["reload", "cached"]
WAITING = "SELECT pid FROM pg_locks WHERE NOT granted"
every_mode = pytest.mark.parametrize("mode", MODES)
local_and_foreign = pytest.mark.parametrize("table", ["dim", "far"])
by_key = pytest.mark.parametrize("mode", BY_KEY)


def use(db, mode, **settings):
    """Force a mode, with other lookupjoin settings.  auto is left no rival."""
    db.set({f"lookupjoin.{name}": value for name, value in settings.items()})
    db.set({"lookupjoin.mode": mode})
    for rival in ("hashjoin", "mergejoin", "nestloop"):
        db.set({f"enable_{rival}": mode != "auto"})


def stock_rows(db, sql):
    """By hash join: a merge join would trust a wrapper's idea of sorted."""
    db.run("BEGIN; SET LOCAL lookupjoin.enabled = off")
    db.run("SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = off")
    try:
        return db.run(sql)
    finally:
        db.run("ROLLBACK")


def make_tables(db, rows, width=100):
    """main; dim, with two in three of main's keys; and far, which is dim, foreign."""
    info = db.connection.info
    db.add_server("loop", info.port, info.dbname)
    db.run(
        f"""CREATE TABLE main AS SELECT n AS id, n AS key
            FROM generate_series(1, {rows}) n;
        CREATE TABLE dim AS SELECT key, rpad(key::text, {width}, '.') AS name
            FROM main WHERE key % 3 <> 0;
        CREATE INDEX dim_key ON dim (key);
        CREATE FOREIGN TABLE far (key int, name text)
            SERVER loop OPTIONS (table_name 'dim');
        ANALYZE main, dim"""
    )


def join_to(table):
    return f"SELECT m.id, d.name FROM main m LEFT JOIN {table} d ON d.key = m.key"


def memory_in_use(db):
    return db.value("SELECT sum(used_bytes) FROM pg_backend_memory_contexts")


def sanitized(db):
    """AddressSanitizer holds on to freed memory."""
    return "libasan" in Path(f"/proc/{db.pid}/maps").read_text()


def assert_same_rows(actual, expected):
    actual, expected = Counter(map(repr, actual)), Counter(map(repr, expected))
    extra, missing = list(actual - expected), list(expected - actual)
    assert not extra and not missing, f"extra: {extra[:3]}, missing: {missing[:3]}"


def checked_nodes(db, sql):
    """Check a query's rows against stock's, and return the lookup joins that ran."""
    expected = stock_rows(db, sql)
    assert expected, "the query proves nothing"
    assert_same_rows(db.run(sql), expected)
    nodes = [node for node in db.lookup_nodes(sql) if node["Actual Loops"] > 0]
    assert nodes, "no lookup join ran"
    return nodes


def need_wrapper(db, name):
    if not db.run("SELECT FROM pg_available_extensions WHERE name = %s", name):
        pytest.skip(f"{name} is not installed for this PostgreSQL")
    db.run(f"CREATE EXTENSION {name}")


def wait_for(condition, seconds=30):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def wait_for_event(db, pid, name):
    """Before 17, the waits of all extensions have one name."""
    name = name if db.connection.server_version >= 170000 else "Extension"
    waits = "SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event = %s"
    wait_for(lambda: db.run(waits, pid, name))


@contextmanager
def running(db, sql):
    """Run a statement in the background, and yield the future of its rows."""
    with ThreadPoolExecutor(1) as pool:
        query = pool.submit(db.run, sql)
        try:
            yield query
            query.exception(timeout=30)
        finally:
            if not query.done():
                db.connection.cancel()


class Trace:
    """Counts what a session's nodes have done while client_min_messages is debug2."""

    def __init__(self, db):
        self.joins = self.batches = self.trees = self.narrowed = self.totals = 0
        self.adders = 0
        db.connection.notices = self

    def append(self, notice):
        self.joins += "lookup join ran" in notice
        self.batches += "lookup batch ran" in notice
        self.trees += "lookup join indexed ranges" in notice
        self.narrowed += "lookup request narrowed" in notice
        self.totals += "lookup totals ran" in notice
        self.adders += "lookup join adds up" in notice

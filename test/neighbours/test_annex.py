"""Beside an extension with the habits of the large ones: see annex/annex.c."""

import io
from pathlib import Path

import pytest
from joins import Trace, checked_nodes, every_mode, make_tables, stock_rows, use

from harness.server import throwaway
from harness.session import plan_nodes

TABLES = """
CREATE EXTENSION lookupjoin;
CREATE FUNCTION pump(text) RETURNS bigint AS 'annex', 'annex_pump' LANGUAGE c;
CREATE TABLE wanted AS SELECT n * 7 AS key FROM generate_series(1, 200) n;
CREATE TABLE split (key int PRIMARY KEY, name text);
CREATE TABLE parent (LIKE split);
CREATE TABLE child (LIKE split INCLUDING INDEXES) INHERITS (parent);
CREATE TABLE split_annex (LIKE split);
CREATE TABLE child_annex (LIKE split);
INSERT INTO split SELECT n, 'heap' FROM generate_series(1, 20000, 2) n;
INSERT INTO split_annex SELECT n, 'annex' FROM generate_series(2, 20000, 2) n;
INSERT INTO child SELECT * FROM split WHERE name = 'heap';
INSERT INTO child_annex TABLE split_annex;
ANALYZE"""
NAME_OF = "SELECT (lookupjoin.get(NULL::l, %s)).name"
NAMES = "SELECT (lookupjoin.get(NULL::l, key)).name FROM wanted"
SUBQUERY = "SELECT id, (SELECT name FROM far f WHERE f.key = m.key) FROM main m"
SOURCES = [
    "source => 'split'",
    "source => 'parent'",
    "source => 'split', mode => 'once'",
    "source => 'split', mode => 'cached'",
    "source => 'split', mode => 'reload'",
    "source => 'split', lifetime => 'session', mode => 'once'",
    "source => 'parent', lifetime => 'session', follow => true",
    "source => 'split', lifetime => 'server'",
    "query => 'SELECT name FROM split WHERE key = $1'",
    "query => 'SELECT * FROM split WHERE key = ANY ($1)', batched => true",
]
every_source = pytest.mark.parametrize("source", SOURCES)


@pytest.fixture(scope="module", params=["annex,lookupjoin", "lookupjoin,annex"])
def shared_server(request, installation):
    installation.install(Path(__file__).parent / "annex")
    with throwaway(installation, {"shared_preload_libraries": request.param}) as running:
        yield running


@pytest.fixture(autouse=True)
def tables(db):
    db.run(TABLES)


def declare(db, source):
    db.run(f"SELECT lookupjoin.create_lookup('l', key => 'key', {source})")


def providers(db, sql):
    nodes = plan_nodes(db.plan(sql, analyze=False))
    return {node.get("Custom Plan Provider") for node in nodes} - {None}


def subtransactions(db):
    return [notice for notice in db.connection.notices if "annex follows" in notice]


@every_mode
@pytest.mark.parametrize(
    "side",
    [
        "split",
        "parent",
        "(SELECT key, max(name) AS name FROM parent GROUP BY key)",
        "(TABLE split UNION ALL TABLE parent)",
    ],
)
def test_a_join_finds_the_rows_outside_the_heap(db, mode, side):
    use(db, mode)
    sql = f"SELECT key, name FROM wanted LEFT JOIN {side} s USING (key)"
    checked_nodes(db, sql)
    assert {name for _, name in db.run(sql)} == {"heap", "annex"}


def test_a_parent_is_still_asked_by_key(db):
    use(db, "cached")
    (node,) = checked_nodes(db, "SELECT * FROM wanted LEFT JOIN parent USING (key)")
    assert node["Lookup Keys Sent"] == node["Lookup Rows Fetched"] == 200


def test_a_table_that_is_scanned_that_way_itself_is_read_by_its_plan(db):
    use(db, "cached")
    (node,) = checked_nodes(db, "SELECT * FROM wanted LEFT JOIN split USING (key)")
    assert node["Lookup Note"] == "another extension scans the lookup side"


@pytest.mark.parametrize("table", ["split", "parent"])
def test_a_sieve_on_the_main_side_loses_no_row(db, table):
    use(db, "once")
    checked_nodes(db, f"SELECT * FROM {table} t WHERE key IN (TABLE wanted)")


@every_mode
@pytest.mark.parametrize("table", ["split", "parent"])
def test_the_join_under_a_write_of_such_a_table_is_postgresqls(db, mode, table):
    use(db, mode)
    delete = "DELETE FROM {} t USING wanted w WHERE w.key = t.key"
    assert "LookupJoin" not in providers(db, delete.format(table))
    assert "LookupJoin" in providers(db, delete.format("split_annex"))
    cte = "WITH d AS (DELETE FROM {} RETURNING key) SELECT FROM d JOIN wanted USING (key)"
    assert "LookupJoin" not in providers(db, cte.format(table))
    assert "LookupJoin" in providers(db, cte.format("split_annex"))


@every_source
def test_a_named_lookup_finds_the_rows_outside_the_heap(db, source):
    declare(db, source)
    assert db.run(NAMES) == [("heap",), ("annex",)] * 100
    assert db.value("SELECT count(name) FROM wanted JOIN l USING (key)") == 200


@every_source
def test_a_change_outside_the_heap_is_seen(db, connect, source):
    declare(db, source)
    assert db.run(NAMES) and db.value(NAME_OF, 14) == "annex"
    connect().run(
        "UPDATE split_annex SET name = 'new'; UPDATE child_annex SET name = 'new'"
    )
    assert db.value(NAME_OF, 14) == "new"


def test_a_followed_table_may_get_its_own_scan_later(db):
    db.run("ALTER TABLE split_annex RENAME TO later")
    declare(db, "source => 'split', lifetime => 'session', mode => 'once'")
    assert db.value(NAME_OF, 14) is None
    db.run("ALTER TABLE later RENAME TO split_annex; GRANT SELECT ON split TO PUBLIC")
    assert db.value(NAME_OF, 14) == "annex"


def test_the_size_of_the_heap_is_not_taken_for_the_tables(db):
    db.run("TRUNCATE split; ANALYZE split")
    declare(db, "source => 'split'")
    db.run(NAMES)
    ((requests, rows),) = db.run("SELECT requests, rows_fetched FROM lookupjoin.stats")
    assert rows == 100 and requests < 5


def test_writes_are_seen_without_a_result_relation_or_a_utility_hook(db):
    db.run("CREATE TABLE plain (LIKE split)")
    declare(db, "source => 'plain', mode => 'once'")
    db.run("BEGIN")
    assert db.value(NAME_OF, 1) is None
    db.run("INSERT INTO plain VALUES (1, 'inserted')")
    assert db.value(NAME_OF, 1) == "inserted" and db.value(NAME_OF, 2) is None
    db.connection.cursor().copy_expert(
        "COPY plain FROM STDIN", io.StringIO("2\tcopied\n")
    )
    assert db.value(NAME_OF, 2) == "copied"


@pytest.mark.parametrize(
    "sql",
    [
        NAMES,
        "SELECT name_of(key) FROM wanted",
        "SELECT name_in(chr(108), key) FROM wanted",
        "SELECT name FROM wanted JOIN l USING (key)",
    ],
)
def test_rows_are_held_back_while_a_lookup_needs_the_extension(db, sql):
    declare(db, "source => 'split', mode => 'reload'")
    db.run(
        """CREATE FUNCTION name_of(int) RETURNS text LANGUAGE plpgsql
        AS 'BEGIN RETURN (lookupjoin.get(NULL::l, $1)).name; END';
        CREATE FUNCTION name_in(text, int, OUT name text) LANGUAGE plpgsql AS $$BEGIN
            EXECUTE format('SELECT (lookupjoin.get(NULL::%I, $1)).name', $1)
                INTO name USING $2;
        END$$"""
    )
    for _ in "12":  # before the lookup has been opened, and after
        assert db.value("SELECT pump(%s)", sql) == 200


def test_a_batch_needs_no_subtransaction(db):
    make_tables(db, 3000)
    db.run("SET lookupjoin.mode = cached")
    assert "LookupBatch" in providers(db, SUBQUERY)
    assert db.value("SELECT pump(%s)", SUBQUERY) == 3000
    assert db.run(SUBQUERY) == stock_rows(db, SUBQUERY)
    assert not subtransactions(db)
    trace = Trace(db)
    db.run(f"SET client_min_messages = debug2; {SUBQUERY}")
    assert trace.batches > 0


def test_planning_takes_no_subtransaction_while_the_extension_is_busy(db):
    make_tables(db, 10)
    db.run(
        """CREATE FUNCTION star(int) RETURNS bigint LANGUAGE plpgsql AS $$BEGIN
            IF $1 = 1 THEN RETURN 0; END IF;
            RETURN (SELECT count(*) FROM main JOIN far USING (key) JOIN dim USING (name));
        END$$"""
    )
    assert db.value("SELECT pump('SELECT star(id) FROM main')") == 10
    assert not subtransactions(db)
    db.run(
        "DISCARD PLANS; ALTER SERVER loop OPTIONS (ADD fetch_size '7'); SELECT star(2)"
    )
    assert subtransactions(db), "the query would not have taken one anyway"


@pytest.mark.parametrize("table", ["dim", "far"])
@pytest.mark.parametrize(
    "off",
    [
        "enable_hashjoin, enable_mergejoin",
        "enable_nestloop, enable_mergejoin",
        "enable_hashjoin, enable_mergejoin, enable_nestloop",
        "geqo",
    ],
)
def test_a_join_that_another_hook_steers_is_left_to_it(db, table, off):
    make_tables(db, 30000)
    sql = f"SELECT count(name) FROM main JOIN {table} USING (key)"
    db.run("SET max_parallel_workers_per_gather = 0")
    assert providers(db, sql) - {"LookupTotals"} == {"LookupJoin"}
    db.set({"annex.for_joins": off})
    assert not providers(db, sql)


def test_settings_that_another_hook_makes_for_a_statement_count(db):
    make_tables(db, 3000)
    join = "SELECT name FROM main JOIN far USING (key)"
    db.set({"annex.for_planning": "enable_mergejoin"})
    assert "LookupBatch" in providers(db, SUBQUERY) and providers(db, join)
    db.set({"annex.for_planning": "lookupjoin.enabled"})
    assert not providers(db, SUBQUERY) and not providers(db, join)

"""A shared lookup's refresh by changed_at, which patches the copy that it has."""

import random

import pytest
from joins import WAITING, running, wait_for
from psycopg2 import errors

from harness.session import plan_nodes

ROWS = 3000
REFRESH = "SELECT lookupjoin.refresh_changed('l')"
SIZE = """
    SELECT memory_bytes + disk_bytes FROM lookupjoin.shared_stats
    WHERE lookup = 'l'::regclass"""
PLACES = "SELECT memory_bytes > 0, disk_bytes > 0 FROM lookupjoin.shared_stats"
KEYS = {"dense": "n", "sparse": "n * 1000", "text": "'key ' || n::text"}
# A load waits while anybody has advisory lock 1.
SOURCE = """
    CREATE EXTENSION lookupjoin;
    CREATE TABLE t (n int, serial serial, edition int DEFAULT 0, pad text,
                    id {type} GENERATED ALWAYS AS ({key}) STORED);
    INSERT INTO t (n, pad) SELECT g, repeat('x', {pad}) FROM generate_series(1, {rows}) g;
    CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql AS
        $$ SELECT pg_advisory_xact_lock_shared(1); SELECT true $$;
    CREATE VIEW v AS SELECT id, serial, edition, pad FROM t WHERE (SELECT gate());
    CREATE TABLE main AS SELECT {key} AS id FROM generate_series(-300, {rows} + 300) n;
    ANALYZE;
    UPDATE t SET edition = 1 WHERE n = 1;
    SELECT lookupjoin.create_lookup('l', 'id', 'v', lifetime => 'server',
                                    changed_at => 'edition' {options})"""
ANSWERS = [
    "SELECT id, serial, edition, md5(pad) FROM {} ORDER BY 1, 2",
    "SELECT id, serial, edition FROM main JOIN {} USING (id) ORDER BY 1, 2",
]
GETS = """
    SELECT id, serial, edition FROM (SELECT id AS key FROM main) m,
        lookupjoin.get_all(NULL::l, key) ORDER BY 1, 2"""


def declare(db, key="n", options="", rows=ROWS, pad=40):
    kind = "text" if key == KEYS["text"] else "int"
    db.run(SOURCE.format(key=key, type=kind, options=options, rows=rows, pad=pad))
    db.run("SELECT lookupjoin.refresh('l')")


def change(db, edition, condition="n % 1000 = 0"):
    db.run(f"UPDATE t SET edition = {edition}, pad = 'new' WHERE {condition}")


def check(db, truth="v"):
    for sql in ANSWERS:
        rows = db.run(sql.format(truth))
        assert db.run(sql.format("l")) == rows
    assert db.run(GETS) == rows


def settled_size(db):
    """A connection lets go of an old copy when it next looks for a row."""
    db.run("SELECT FROM l LIMIT 1")
    return db.value(SIZE)


@pytest.mark.parametrize("place", ["", ", memory_limit => '200kB'"])
@pytest.mark.parametrize("policy", ["error", "all", "first", "last"])
@pytest.mark.parametrize("key", KEYS)
def test_patch_upon_patch_gives_the_sources_rows(db, key, policy, place):
    order = ", order_by => 'serial'" * (policy != "error")
    options = f", on_duplicate => '{policy}' {order} {place}"
    declare(db, KEYS[key], options)
    db.run(
        f"""SELECT lookupjoin.create_lookup('whole', 'id', 'v',
                                            lifetime => 'server' {options})"""
    )
    direction = {"first": "ASC", "last": "DESC"}.get(policy)
    truth = "v"
    if direction:
        truth = f"(SELECT DISTINCT ON (id) * FROM v ORDER BY id, serial {direction}) v"
    chance, patched = random.Random(1), []
    for edition in range(2, 14):
        keys = chance.sample(range(-20, ROWS + 20), 60) + [-edition * 20, ROWS + edition]
        # A count vouches for updates, or for rows that displace others, but not for both.
        updates = not direction or edition != 3
        unique = policy == "error" or (direction is not None and edition == 2)
        change(db, edition, f"{updates} AND (n = ANY (ARRAY{keys[:30]}) OR n < 3)")
        taken = "WHERE k NOT IN (SELECT n FROM t)" * unique
        db.run(
            f"""INSERT INTO t (n, edition, pad) SELECT k, {edition}, repeat('y', 60)
                FROM (SELECT DISTINCT unnest(ARRAY{keys[20:]})) keys (k) {taken};
                UPDATE t SET edition = {edition}, pad = repeat('z', 20)
                WHERE {updates} AND n = ANY (ARRAY{keys[:20]})"""
        )
        assert db.value(REFRESH) == db.value(f"SELECT count(*) FROM {truth}")
        check(db, truth)
        db.run("SELECT lookupjoin.refresh('whole')")
        patched.append(db.value(SIZE) > db.value(SIZE.replace("'l'", "'whole'")) + 10000)
    assert patched[0] and patched[1] and not all(patched)


@pytest.mark.parametrize("key", KEYS)
def test_an_old_reader_and_a_new_one_share_the_unchanged_rows(db, connect, key):
    declare(db, KEYS[key])
    whole, old = settled_size(db), connect()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM l LIMIT 1")
    change(db, 2)
    db.run(REFRESH)
    assert whole < settled_size(db) < whole * 1.4
    check(old)
    check(db)
    db.run("SELECT lookupjoin.refresh('l')")
    check(old)
    old.run("COMMIT")
    wait_for(lambda: settled_size(db) <= whole)


@pytest.mark.parametrize("limit", ["", ", memory_limit => '8MB'"])
def test_a_base_of_several_blocks(db, limit):
    declare(db, KEYS["text"], limit, rows=20000, pad=1777)
    whole = settled_size(db)
    for edition in (2, 3):
        change(db, edition, f"n % 1000 = {edition} OR n = 20000")
        db.run(REFRESH)
        check(db)
    assert db.value(SIZE) > whole


@pytest.mark.parametrize("key", [10**9, -(10**9), "NULL"])
def test_a_key_that_the_old_index_has_no_place_for(db, key):
    declare(db)
    db.run(
        f"INSERT INTO t (n, edition) VALUES ({key}, 2); INSERT INTO main VALUES ({key})"
    )
    db.run(REFRESH)
    check(db)


def test_a_duplicate_comes_and_goes(db):
    declare(db)
    db.run("INSERT INTO t (n, edition) VALUES (0, 2), (0, 2)")
    db.run(REFRESH)
    with pytest.raises(errors.CardinalityViolation):
        db.run("TABLE l")
    db.run("DELETE FROM t WHERE serial = (SELECT max(serial) FROM t)")
    db.run(REFRESH)
    check(db)


def test_a_patch_that_does_not_fit_gives_way_to_a_whole_copy(new_server):
    with new_server({"lookupjoin.spill": "off"}).connect() as db:
        declare(db)
        whole = settled_size(db)
        db.run(f"ALTER SYSTEM SET lookupjoin.shared_memory_limit = {whole // 1024 + 2}")
        db.run("SELECT pg_reload_conf()")
        wait_for(lambda: db.value("SHOW lookupjoin.shared_memory_limit") != "1GB")
        change(db, 2)
        db.run(REFRESH)
        check(db)
        assert db.run(PLACES) == [(True, False)] and db.value(SIZE) <= whole


@pytest.mark.parametrize("limit", ["1GB", "0"])
def test_free_overtakes_a_patch(new_server, limit):
    server = new_server({"lookupjoin.shared_memory_limit": limit})
    with server.connect() as db, server.connect() as caller:
        declare(db)
        change(db, 2)
        db.run(REFRESH)
        change(db, 3)
        db.run("SELECT pg_advisory_lock(1)")
        with running(caller, REFRESH) as refresh:
            wait_for(lambda: db.run(WAITING))
            db.run("SELECT lookupjoin.free('l'), pg_advisory_unlock(1)")
        assert refresh.result() == [(ROWS,)]
        check(db)
        db.run("DROP FOREIGN TABLE l")
        wait_for(lambda: not list(server.data.glob("base/pgsql_tmp/*lookupjoin*")))


def test_workers_use_their_leaders_patch_after_its_base_is_replaced(db, connect):
    declare(db)
    change(db, 2)
    db.run(REFRESH)
    db.set({"parallel_setup_cost": 0, "min_parallel_table_scan_size": 0})
    db.set({"parallel_leader_participation": "off"})
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM l LIMIT 1")
    other = connect()
    change(other, 3)
    other.run("SELECT lookupjoin.refresh('l')")
    total = "SELECT sum((lookupjoin.get(NULL::l, id)).edition) FROM main"
    assert db.value(total) == db.value("SELECT sum(edition) FROM t") == 7
    assert any(node.get("Workers Launched") for node in plan_nodes(db.plan(total)))


def test_a_standby_patches_its_own_copy(new_server):
    primary = new_server({})
    with primary.connect() as db:
        declare(db)
        with new_server({}, primary).connect() as standby:
            whole = settled_size(standby)
            change(db, 2)
            wait_for(lambda: standby.value("SELECT max(edition) FROM t") == 2)
            standby.run(REFRESH)
            check(standby)
            assert settled_size(standby) > whole

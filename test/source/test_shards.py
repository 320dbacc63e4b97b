"""A lookup side partitioned over three servers and a local table; and a hot standby."""

import re
from contextlib import ExitStack

import psycopg2
import pytest
from joins import BY_KEY, MODES, WAITING, checked_nodes, every_mode, running, use
from joins import wait_for

from harness.server import throwaway

KEYS = 400
BOUNDS = {
    "hash": [f"WITH (MODULUS 4, REMAINDER {n})" for n in range(4)],
    "range": [f"FROM ({n * 100}) TO ({n * 100 + 100})" for n in range(4)],
    "list": [f"IN {tuple(range(n, KEYS, 4))}" for n in range(4)],
}
JOIN = "SELECT key, name FROM main LEFT JOIN sharded USING (key)"


@pytest.fixture(scope="module")
def shards(installation):
    with ExitStack() as stack:
        settings = {"log_statement": "all"}
        yield [stack.enter_context(throwaway(installation, settings)) for _ in range(3)]


def make_sharded(db, shards, method, **options):
    db.run(f"CREATE TABLE sharded (key int, name text) PARTITION BY {method} (key)")
    for number, (shard, bound) in enumerate(zip(shards, BOUNDS[method])):
        with shard.connect() as remote:
            remote.run(
                "DROP TABLE IF EXISTS part CASCADE;"
                " CREATE TABLE part (key int, name text)"
            )
        name = f"shard{number}"
        db.add_server(name, shard.port, "postgres", **options)
        db.run(
            f"""CREATE FOREIGN TABLE {name} PARTITION OF sharded FOR VALUES {bound}
            SERVER {name} OPTIONS (table_name 'part', batch_size '100')"""
        )
    db.run(
        f"""CREATE TABLE home PARTITION OF sharded FOR VALUES {BOUNDS[method][3]};
        INSERT INTO sharded SELECT n, 'n' || n FROM generate_series(0, {KEYS} - 1) n;
        CREATE TABLE main AS SELECT nullif(n * 7, 70) AS key
            FROM generate_series(0, 70) n;
        ANALYZE main"""
    )


def keys_sent(shard):
    """The keys in the requests that a shard has logged since the last call."""
    keys = set()
    for request in re.findall(
        r"SELECT .* FROM public\.part.*(?:\n.*parameters.*)?", shard.read_log()
    ):
        assert "WHERE" in request, "a shard was read whole"
        values = re.findall(r"'([{}\d,]+)'|= \(?(\d+)", request)
        keys.update(map(int, re.findall(r"\d+", str(values))))
    return keys


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("method", BOUNDS)
def test_each_shard_is_sent_only_its_own_keys(db, shards, method, asynchronous):
    make_sharded(db, shards, method, async_capable=str(asynchronous))
    asked = {key for (key,) in db.run("TABLE main")}
    owned = [{key for (key,) in db.run(f"SELECT key FROM shard{n}")} for n in range(3)]
    for mode in MODES:
        use(db, mode, batch_size=25)
        checked_nodes(db, JOIN)
    for mode in BY_KEY:
        use(db, mode)
        for shard in shards:
            shard.read_log()
        db.run(f"{JOIN} WHERE main.key + 0 < {KEYS}")
        assert [keys_sent(shard) for shard in shards] == [asked & keys for keys in owned]


@pytest.mark.parametrize("write", ["", "INSERT INTO shard1"])
def test_a_shard_that_gets_no_key_does_not_keep_auto_from_loading(db, shards, write):
    make_sharded(db, shards, "range")
    db.run("TRUNCATE main; INSERT INTO main SELECT generate_series(100, 299)")
    sql = f"{write} {JOIN.replace('key,', 'key / 2 + 50,')}"
    use(db, "auto", batch_size=1)
    shards[0].read_log()
    (node,) = db.lookup_nodes(sql)
    assert node["Actual Rows"] == 200 and node["Final Lookup Mode"] == "once"
    assert node["Lookup Requests"] < 20
    assert "public.part" not in shards[0].read_log()
    assert sorted(db.run(JOIN + " WHERE key > 199")) == [
        (key, f"n{key}") for key in range(200, 300)
    ]


def test_auto_loads_although_one_shard_has_nearly_all_rows(db, shards):
    make_sharded(db, shards, "hash")
    db.run(
        """INSERT INTO sharded SELECT 1, 'many' FROM generate_series(1, 3000);
        TRUNCATE main; INSERT INTO main SELECT generate_series(1, 2000)"""
    )
    use(db, "auto", batch_size=1)
    (node,) = db.lookup_nodes(JOIN)
    assert node["Actual Rows"] == 5000 and node["Lookup Requests"] < 30


@pytest.mark.parametrize("mode", ["cached", "once"])
@pytest.mark.parametrize("direct", ["on", "off"])
def test_shards_are_asked_at_the_same_time(db, shards, mode, direct):
    """Each shard answers only once all three have been asked."""
    make_sharded(db, shards, "hash", **{} if direct == "on" else {"async_capable": "on"})
    with ExitStack() as stack:
        gates = [stack.enter_context(shard.connect()) for shard in shards]
        for gate in gates:
            gate.run(
                """ALTER TABLE part RENAME TO held;
                CREATE VIEW part AS SELECT * FROM held
                    WHERE (SELECT pg_advisory_xact_lock_shared(1)::text) IS NOT NULL;
                SELECT pg_advisory_lock(1)"""
            )
            stack.callback(gate.run, "DROP TABLE held CASCADE")
        use(db, mode, direct_remote_read=direct)
        with running(db, JOIN) as query:
            try:
                wait_for(lambda: all(gate.run(WAITING) for gate in gates), seconds=10)
            finally:
                for gate in gates:
                    gate.run("SELECT pg_advisory_unlock(1)")
        assert len(query.result()) == 71


@every_mode
def test_a_shard_that_is_down_is_an_error_that_names_it(db, shards, mode):
    make_sharded(db, shards, "range")
    use(db, mode)
    shards[1].stop(immediate=True)
    try:
        with pytest.raises(psycopg2.Error, match='"shard1"'):
            db.run(JOIN)
    finally:
        shards[1].start()
    checked_nodes(db, JOIN)


def test_joins_run_on_a_hot_standby(new_server, shards):
    primary = new_server()
    with primary.connect() as db:
        make_sharded(db, shards, "hash")
        db.run(
            "CREATE TABLE wide AS SELECT n AS key, md5(n::text)"
            " FROM generate_series(0, 9999) n"
        )
    with new_server(primary=primary).connect() as db:
        assert db.value("SELECT pg_is_in_recovery()")
        for mode in MODES:
            use(db, mode, memory_limit="64kB")
            checked_nodes(db, JOIN)
        use(db, "once")
        (node,) = checked_nodes(
            db, "SELECT * FROM main m LEFT JOIN wide w ON w.key + 0 = m.key"
        )
        assert node["Disk Usage"] > 0

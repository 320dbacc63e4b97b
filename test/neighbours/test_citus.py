"""A Citus cluster of a coordinator and two workers."""

import itertools
from contextlib import ExitStack

import psycopg2
import pytest
from joins import WAITING, running, wait_for
from neighbours import beside, join_cluster
from pages import EXAMPLES, check_examples

from harness.server import throwaway

TABLES = """
CREATE TABLE dim (id int PRIMARY KEY, name text);
CREATE TABLE event (id int, tag int);
CREATE TABLE fact (id int, name text);
SELECT create_distributed_table(t, 'id') FROM unnest('{dim,event,fact}'::regclass[]) t;
INSERT INTO dim SELECT n, 'n' || n FROM generate_series(1, 20000) n;
INSERT INTO event SELECT n, n % 120 FROM generate_series(1, 1200) n;
CREATE TABLE stage AS SELECT n * 7 AS id FROM generate_series(1, 200) n;
CREATE TABLE tag AS SELECT n AS id, 't' || n AS name FROM generate_series(1, 100) n;
SELECT lookupjoin.create_lookup('tags', key => 'id', source => 'tag')"""
SOURCES = [
    "source => 'dim'",
    "source => 'dim', mode => 'once'",
    "source => 'dim', mode => 'cached'",
    "source => 'dim', mode => 'reload'",
    "source => 'dim', lifetime => 'session', mode => 'once'",
    "source => 'dim', lifetime => 'session', mode => 'cached', follow => true",
    "source => 'dim', lifetime => 'server'",
    "query => 'SELECT name FROM dim WHERE id = $1'",
    "query => 'SELECT * FROM dim WHERE id = ANY ($1)', batched => true",
]
NAME = "(lookupjoin.get(NULL::dims, id)).name"
FIFTH = "SELECT (lookupjoin.get(NULL::dims, 5)).name"
GET = "SELECT count((lookupjoin.get(NULL::tags, tag)).name) FROM event"
JOINS = {
    "SELECT count(*) FROM event e JOIN tags t ON t.id = e.tag": 1000,
    "SELECT count(*) FROM event e LEFT JOIN tags t ON t.id = e.tag": 1200,
    "SELECT count(*) FROM event WHERE NOT EXISTS (SELECT FROM tags WHERE id = tag)": 200,
    "SELECT count(*) FROM event WHERE tag IN (SELECT id FROM tags WHERE id < 13)": 120,
}
STEP = "Run SELECT lookupjoin.distribute('public.tags')"
numbers = itertools.count()
every_source = pytest.mark.parametrize("source", SOURCES)


@pytest.fixture(scope="module")
def servers(installation):
    settings = beside(installation, "citus", {"citus.shard_count": 4})
    with ExitStack() as stack:
        yield [stack.enter_context(throwaway(installation, settings)) for _ in "123"]


@pytest.fixture
def db(servers):
    name = f"cluster_{next(numbers)}"
    for server in servers:
        server.psql("-c", f"CREATE DATABASE {name}")
    join_cluster(servers, name)
    with servers[0].connect(name) as session:
        session.run("CREATE EXTENSION lookupjoin")
        for statement in TABLES.split(";"):
            session.run(statement)
        yield session
    for server in servers:
        server.psql("-c", f"DROP DATABASE {name} WITH (FORCE)")
        server.check_log()


def declare(db, source):
    db.run(f"SELECT lookupjoin.create_lookup('dims', key => 'id', {source})")


def on_workers(db, sql):
    return [r for (r,) in db.run("SELECT result FROM run_command_on_workers(%s)", sql)]


def explain(db, sql):
    return str(db.run(f"EXPLAIN {sql}"))


@every_source
def test_a_distributed_table_is_a_source(db, source):
    declare(db, source)
    assert db.value(FIFTH) == "n5"
    assert db.value(f"SELECT count({NAME}) FROM stage") == 200
    assert db.value("SELECT count(name) FROM stage JOIN dims USING (id)") == 200
    db.run("UPDATE dim SET name = 'committed' WHERE id = 5")
    assert db.value(FIFTH) == "committed"


@every_source
def test_a_transaction_sees_its_own_writes(db, source):
    declare(db, source)
    db.run("BEGIN")
    assert db.value(FIFTH) == "n5"
    for write, name in [
        ("UPDATE dim SET name = 'one' WHERE id = 5", "one"),
        (
            "WITH w AS (UPDATE dim SET name = 'all' RETURNING 1) SELECT count(*) FROM w",
            "all",
        ),
        ("DELETE FROM dim WHERE id = 5", None),
        ("INSERT INTO dim SELECT id, 'again' FROM event WHERE id = 5", "again"),
    ]:
        db.run(write)
        assert db.value(FIFTH) == name


@every_source
def test_one_distributed_table_is_loaded_through_another(db, source):
    declare(db, source)
    db.run(f"INSERT INTO fact SELECT id, {NAME} FROM stage")
    db.run("INSERT INTO fact SELECT id, name FROM stage JOIN dims USING (id)")
    assert db.value("SELECT count(*) FROM fact WHERE name = 'n' || id") == 400


@pytest.mark.parametrize("source", [SOURCES[0], *SOURCES[2:4], *SOURCES[-2:]])
def test_only_the_shard_that_owns_the_keys_is_asked(db, source):
    declare(db, source)
    db.run(
        """CREATE TABLE few AS SELECT id FROM stage
        WHERE get_shard_id_for_distribution_column('dim', id)
            = get_shard_id_for_distribution_column('dim', 7) LIMIT 10"""
    )
    shard = db.value("SELECT get_shard_id_for_distribution_column('dim', 7)")
    db.run("SET citus.log_remote_commands = on")
    assert db.value(f"SELECT count({NAME}) FROM few") == 10
    asked = [notice for notice in db.connection.notices if "public.dim_" in notice]
    assert asked and all(f"public.dim_{shard}" in n and "WHERE" in n for n in asked)


def test_a_batched_subquery_feeds_the_shards(db):
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        "CREATE FOREIGN TABLE far (id int, name text) SERVER loop"
        " OPTIONS (table_name 'tag')"
    )
    query = "SELECT id, (SELECT name FROM far WHERE far.id = s.id) FROM stage s"
    assert "LookupBatch" in explain(db, query)
    db.run(f"INSERT INTO fact {query}")
    joined = "SELECT count(x.name) FROM x JOIN fact USING (id)"
    assert db.value(f"WITH x AS MATERIALIZED ({query}) {joined}") == 14


@pytest.mark.parametrize("sql", [GET, list(JOINS)[2]])
def test_without_the_step_the_error_names_it(db, sql):
    with pytest.raises(psycopg2.Error) as raised:
        db.run(sql)
    assert STEP in raised.value.diag.message_hint


def test_a_lookup_that_is_no_longer_shared_needs_the_step_again(db):
    db.run("SELECT lookupjoin.distribute('tags')")
    db.run("SELECT lookupjoin.create_lookup('tags', 'id', 'tag', replace => true)")
    with pytest.raises(psycopg2.Error) as raised:
        db.run(GET)
    assert STEP in raised.value.diag.message_hint
    db.run("SELECT lookupjoin.distribute('tags')")
    assert db.value(GET) == 1000


@pytest.mark.parametrize(
    "change", ["DELETE FROM tag", "SELECT lookupjoin.refresh('tags')"]
)
@pytest.mark.parametrize("sql", [GET, next(iter(JOINS))])
def test_workers_are_not_asked_past_the_transactions_own_change(db, change, sql):
    db.run("SELECT lookupjoin.distribute('tags')")
    db.run("BEGIN")
    assert db.value(sql) == 1000
    db.run(change)
    with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState):
        db.run(sql)


@pytest.mark.parametrize("function", ["refresh", "invalidate"])
def test_a_refresh_does_not_wait_for_its_own_readers_on_the_workers(db, function):
    db.run("SELECT lookupjoin.distribute('tags'); GRANT SELECT ON tags TO PUBLIC")
    db.run("SET citus.force_max_query_parallelization = on")
    db.run("BEGIN")
    assert db.value(GET) == 1000
    db.run(f"DELETE FROM tag; SELECT lookupjoin.{function}('tags'); COMMIT")
    assert db.value(GET) == 0
    assert db.value("SELECT has_table_privilege('public', 'tags', 'SELECT')")


def test_whole_rows_and_dropped_columns_on_the_workers(db):
    db.run("ALTER FOREIGN TABLE tags DROP name")
    db.run("SELECT lookupjoin.distribute('tags')")
    sql = "SELECT count(t), min(t::text) FROM event LEFT JOIN tags t ON t.id = tag"
    assert db.run(sql) == [(1000, "(1)")]


def test_refreshes_wait_for_each_other(db, servers):
    db.run("SELECT lookupjoin.distribute('tags')")
    refresh = "SELECT lookupjoin.refresh('tags')"
    with ExitStack() as stack:
        others = [servers[0].connect(db.connection.info.dbname) for _ in "12"]
        db.run("BEGIN; SELECT lookupjoin.has(NULL::tags, 1)")
        queries = [
            stack.enter_context(running(stack.enter_context(other), refresh))
            for other in others
        ]
        wait_for(lambda: len(db.run(WAITING)) == 2)
        db.run("COMMIT")
        assert [query.result() for query in queries] == [[(100,)]] * 2


@pytest.mark.parametrize("source", ["tags", "frozen"])
def test_a_source_that_workers_cannot_read_is_refused(db, source):
    db.run("CREATE MATERIALIZED VIEW frozen AS TABLE tag")
    declare(db, f"source => '{source}'")
    with pytest.raises(psycopg2.errors.FeatureNotSupported, match=f'uses "{source}"'):
        db.run("SELECT lookupjoin.distribute('dims')")


@pytest.mark.parametrize("lifetime", ["transaction", "session"])
def test_own_writes_are_seen_inside_one_statement_and_on_a_local_shard(db, lifetime):
    db.run("SELECT citus_add_local_table_to_metadata('tag')")
    for table in "tag", "dim":
        declare(db, f"source => '{table}', lifetime => '{lifetime}', replace => true")
        for write in "{}", "WITH w AS ({} RETURNING id) SELECT count(*) FROM w":
            update = write.format(f"UPDATE {table} SET name = 'new' WHERE id = 5")
            db.run(
                f"""DO $$BEGIN
                    ASSERT ({FIFTH}) <> 'new';
                    EXECUTE %s;
                    ASSERT ({FIFTH}) = 'new';
                    ROLLBACK;
                END$$""",
                update,
            )


def test_workers_probe_and_join_their_own_copies(db):
    for _ in "12":
        db.run("SELECT lookupjoin.distribute('tags')")
    assert db.value(GET) == 1000
    for sql, count in JOINS.items():
        assert db.value(sql) == count
        assert "worker_rows" in explain(db, sql) and "Subplan" not in explain(db, sql)
    assert on_workers(db, "SELECT rows FROM lookupjoin.shared_stats") == ["100", "100"]


@pytest.mark.parametrize("function", ["refresh", "invalidate"])
def test_a_refresh_reaches_the_workers(db, function):
    db.run("SELECT lookupjoin.distribute('tags')")
    assert db.value(GET) == 1000
    db.run("DELETE FROM tag WHERE id > 50")
    db.run(f"SELECT lookupjoin.{function}('tags')")
    assert db.value(GET) == db.value(next(iter(JOINS))) == 500
    assert db.value("SELECT count(*) FROM tags") == 50


def test_rights_hold_on_the_workers(db):
    role = f"reader_{next(numbers)}"
    db.run("SELECT lookupjoin.distribute('tags')")
    db.run(f"CREATE ROLE {role} LOGIN")
    db.run(f"GRANT SELECT ON event TO {role}")
    db.run(f"SET ROLE {role}")
    for sql in GET, *JOINS:
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            db.run(sql)
    db.run(f"RESET ROLE; GRANT SELECT ON tags TO {role}")
    db.run(f"SET ROLE {role}")
    assert db.value(GET) == db.value(next(iter(JOINS))) == 1000


def test_what_citus_would_leave_behind_is_refused(db):
    db.run(
        "CREATE FUNCTION first_tag() RETURNS tags RETURN lookupjoin.get(NULL::tags, 1)"
    )
    with pytest.raises(psycopg2.errors.DependentObjectsStillExist, match="first_tag"):
        db.run("SELECT lookupjoin.distribute('tags')")
    assert db.value("SELECT (first_tag()).name") == "t1"


def test_a_simple_lookup_is_refused_in_the_metadata(db):
    db.run(
        """CREATE FOREIGN TABLE seen (id int) SERVER lookupjoin
        OPTIONS (key 'id', lifetime 'session')"""
    )
    db.run("SELECT citus_add_local_table_to_metadata('seen')")
    with pytest.raises(psycopg2.errors.FeatureNotSupported, match="has no source"):
        db.run("SELECT lookupjoin.put(ROW(1)::seen)")


def test_workers_use_the_node_and_take_its_settings(db):
    sql = "SELECT count(name) FROM event JOIN dim USING (id)"
    db.run("SET citus.propagate_set_commands = local")
    db.run("BEGIN")
    db.run("SET LOCAL lookupjoin.mode = cached")
    assert db.value(sql) == 1200 and "Lookup Mode: cached" in explain(db, sql)


def test_the_examples_of_the_manual(installation, new_server):
    servers = [new_server(beside(installation, "citus")) for _ in "123"]
    join_cluster(servers)
    check_examples(servers[0], EXAMPLES["neighbours.md"])

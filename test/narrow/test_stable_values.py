"""A filter with a stable value narrows the scan, and changes no answer."""

import pytest
from harm import KINDS
from joins import assert_same_rows, need_wrapper, stock_rows

from harness.mariadb import mariadb
from harness.session import plan_nodes

ROWS = 6000
EVENTS = f"""
SET timezone = 'Pacific/Auckland';
CREATE TABLE remote.event AS
SELECT n AS id, nullif(n % 200, 199) AS tenant, current_date - n % 300 AS day,
       now() - n * interval '1 hour' AS at, 'user' || n % 100 AS owner,
       localtimestamp - n * interval '1 hour' AS wall, n % 1000 = 0 AS shared
FROM generate_series(1, {ROWS}) n;
ALTER TABLE remote.event ADD PRIMARY KEY (id);
CREATE INDEX ON remote.event (day); CREATE INDEX ON remote.event (tenant);
CREATE TABLE main AS SELECT n AS tenant FROM generate_series(1, 30) n;
CREATE FUNCTION tenant() RETURNS int STABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN current_setting('app.tenant'); END $$;
ANALYZE remote.event, main"""
FILTERS = [
    "day > current_date - 3",
    "current_date - 3 <= day",
    "day BETWEEN current_date - 9 AND current_date - 7",
    "day IN (current_date, current_date - 5, NULL)",
    "day > now() - interval '3 days'",
    "day = date_trunc('day', now())",
    "at > current_date - 3",
    "at >= '2001-01-01'::date AND at < now() - interval '248 days'",
    "at::date = current_date - 2",
    "wall > now() - interval '2 days'",
    "tenant = current_setting('app.tenant')::int",
    "tenant = current_setting('app.tenant')::bigint",
    "tenant = tenant() OR tenant IS NULL OR shared",
    "tenant = tenant() OR current_user = 'nobody'",
    "tenant = ANY (string_to_array(current_setting('app.tenant') || ',3', ',')::int[])",
    "owner = 'user' || current_setting('app.tenant')",
    "id < coalesce((SELECT max(tenant) FROM main), 0)",
    "day > current_date - (SELECT tenant FROM main ORDER BY 1 LIMIT 1)",
    "id > coalesce((SELECT max(id) FROM remote.event WHERE id < 5990), 0)",
    "(id < 10 AND id <> tenant()) OR day = current_date",
]


@pytest.fixture
def client(metered):
    client = metered(EVENTS)
    client.db.set({"app.tenant": "17", "timezone": "Pacific/Auckland"})
    return client


def scans(db, sql):
    nodes = plan_nodes(db.plan(sql))
    return [node for node in nodes if node.get("Custom Plan Provider") == "LookupScan"]


@pytest.mark.parametrize("kind", KINDS)
def test_only_rows_that_may_pass_are_fetched(metered, kind):
    client = metered(EVENTS, kind)
    client.db.set({"app.tenant": "17", "timezone": "Pacific/Auckland"})
    for condition in FILTERS:
        assert (
            client.check(f"SELECT id FROM event WHERE {condition}").rows < 150
        ), condition


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), max(owner) FROM event WHERE day > current_date - 3",
        "SELECT e FROM event e WHERE day > current_date - 3",
        "SELECT id FROM event WHERE day > current_date - 3 FOR UPDATE",
        "UPDATE event SET owner = owner || id WHERE day > current_date - 3 RETURNING *",
        "DELETE FROM event WHERE day > current_date - 3 RETURNING id",
        """CREATE TEMP TABLE copy (n serial, id int);
        INSERT INTO copy (id) SELECT id FROM event WHERE tenant = tenant()
        RETURNING id""",
        """SELECT (SELECT count(*) FROM main WHERE tenant < id), random() < 2
        FROM event WHERE day > current_date - 3""",
        """UPDATE event SET (owner, shared) = (SELECT id::text, true FROM main LIMIT 1)
        WHERE day > current_date - 3 RETURNING owner, shared""",
        """INSERT INTO event SELECT -id FROM event
            WHERE day > current_date - 3 RETURNING id""",
        "SELECT id FROM main JOIN event USING (tenant) WHERE day > current_date - 3",
        "SELECT (SELECT sum(id) FROM event WHERE day > current_date - 3) FROM main",
    ],
)
def test_any_statement_is_narrowed(client, sql):
    assert client.check(sql).rows < 150


def test_a_parallel_plan_is_narrowed(client):
    client.db.set({"parallel_setup_cost": 0, "parallel_tuple_cost": 0})
    client.db.set({"min_parallel_table_scan_size": 0})
    sql = """SELECT id, (SELECT count(*) FROM remote.event) FROM event
        WHERE day > current_date - 3"""
    assert any(n["Node Type"] == "Gather" for n in plan_nodes(client.db.plan(sql)))
    assert client.check(sql).rows < 150


def test_a_write_locks_only_its_rows(client):
    sql = "DELETE FROM event WHERE day > current_date - 3 AND id::text LIKE concat('%1')"
    rows, load = client.measure(f"{sql} RETURNING id")
    assert 0 < len(rows) == len(load.locked) < 60


@pytest.mark.parametrize("order", ["id DESC", "owner DESC, id", "tenant NULLS FIRST, id"])
def test_the_server_still_sorts(client, order):
    sql = (
        f"SELECT id FROM event WHERE day > current_date - 200 ORDER BY {order} LIMIT 150"
    )
    assert client.db.run(sql) == stock_rows(client.db, sql)
    assert client.check(sql).rows < 250
    assert scans(client.db, sql)[0]["Lookup Conditions Sent"] == ["day >= ?"]


def test_a_cached_plan_computes_its_values_again(client):
    client.db.set({"plan_cache_mode": "force_generic_plan"})
    client.db.run(
        "PREPARE q (int) AS SELECT tenant FROM event WHERE tenant = tenant() + $1"
    )
    for tenant, shift in [(17, 0), (18, 0), (18, 4)]:
        client.db.set({"app.tenant": tenant})
        rows, load = client.measure(f"EXECUTE q ({shift})")
        assert set(rows) == {(tenant + shift,)} and load.rows < 150


def test_a_value_that_fails_raises_only_where_the_scan_would(client):
    sql = "SELECT count(*) FROM event WHERE id < $1 AND tenant = tenant()"
    client.db.set({"plan_cache_mode": "force_generic_plan"})
    assert client.db.run(f"PREPARE q AS {sql}; EXECUTE q (20)") == [(1,)]
    client.db.set({"app.tenant": "none"})
    assert client.db.run("EXECUTE q (0)") == [(0,)]
    with pytest.raises(Exception, match="invalid input syntax"):
        client.db.run("EXECUTE q (5)")


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT tenant FROM main",
        "SELECT max(1 / (tenant - 9)) FROM main",
        "SELECT max(tenant) FROM main WHERE 1 / (tenant - 9) > 0",
        "SELECT (SELECT tenant FROM main) FROM main LIMIT 1",
    ],
)
def test_a_subquery_that_might_fail_is_not_run_early(client, subquery):
    sql = f"SELECT count(*) FROM event WHERE id < 0 AND id > coalesce(({subquery}), 0)"
    assert client.check(sql).rows < 10


def test_a_setting_that_changes_between_rows_is_followed(client):
    db = client.db

    def read(enabled):
        db.run(f"BEGIN; SET LOCAL lookupjoin.enabled = {enabled}")
        db.run("DECLARE c CURSOR FOR SELECT id FROM event WHERE tenant = tenant()")
        rows = db.run("FETCH 2 FROM c")
        rows += db.run("SET LOCAL app.tenant = 18; FETCH ALL FROM c")
        db.run("ROLLBACK")
        return rows

    assert read("on") == read("off")
    changing = "SELECT set_config('app.tenant', (tenant + 1)::text, true) FROM event"
    assert client.check(f"{changing} WHERE tenant = tenant()").rows >= ROWS


@pytest.mark.parametrize(
    "condition, is_narrowed",
    [
        ("day < current_date - 280", True),
        ("day = current_date - 7", True),
        (
            "day BETWEEN now() - interval '9 days' AND localtimestamp - interval '7d'",
            True,
        ),
        ("at::date = current_date - 9", True),
        ("at::date = (now() - interval '220 hours')::date", True),
        ("at <= current_date - 240", True),
        ("wall < now() - interval '5800 hours'", True),
        ("wall <= date_trunc('week', current_date - interval '7 months')", True),
        ("at < date_trunc('day', now()) - interval '240 days'", True),
        ("day IN (current_date - 3, current_date - 8)", False),
        ("tenant = extract(hour FROM now())::int + 100", False),
        ("day < current_date - 280 OR id > 100 * extract(hour FROM now())", False),
        ("at > (SELECT max(day) - 3 FROM main, current_date day)", False),
    ],
)
def test_a_time_zone_that_changes_between_rows_is_followed(
    client, condition, is_narrowed
):
    db = client.db
    sql = f"SELECT id FROM event WHERE id = 1 OR {condition} ORDER BY id"
    zones = ["Etc/GMT+12", "Pacific/Kiritimati"]
    for first, then in zones, reversed(zones):
        script = f"""SET LOCAL timezone = '{first}'; DECLARE c CURSOR FOR {sql};
            FETCH 1 FROM c; SET LOCAL timezone = '{then}'; FETCH ALL FROM c"""
        db.run("BEGIN; SET LOCAL lookupjoin.enabled = off")
        expected = db.run(script)
        db.run("ROLLBACK")
        rows, load = client.measure(script)
        assert rows == expected
        assert (load.rows < ROWS / 3) == is_narrowed


def test_a_loop_that_writes_is_narrowed_by_the_date(client):
    """It gets the 20 rows of each of eight days, and of two more for other zones."""
    loop = """DO $$ DECLARE r record; BEGIN
        FOR r IN SELECT id FROM event WHERE day > current_date - 8 LOOP
            INSERT INTO event (id, day) VALUES (-r.id, current_date);
        END LOOP; END $$; SELECT count(*) FROM event WHERE id < 0"""
    assert client.check(loop).rows < 220


@pytest.mark.parametrize(
    "zone, day",
    [
        ("Europe/Berlin", "2024-03-31"),
        ("Europe/Berlin", "2024-10-27"),
        ("America/Havana", "2023-11-05"),
        ("America/Sao_Paulo", "2018-11-04"),
        ("Pacific/Apia", "2011-12-30"),
    ],
)
def test_no_row_is_lost_where_the_clocks_change(metered, zone, day):
    client = metered(
        f"""CREATE TABLE remote.t AS
        SELECT wall, wall::date AS day, wall AT TIME ZONE 'UTC' AS at
        FROM generate_series(timestamp '{day}' - interval '4 days',
                             timestamp '{day}' + interval '4 days', '20 min') wall"""
    )
    db = client.db
    db.set({"timezone": zone, "lookupjoin.mode": "cached"})
    instants = f"""SELECT (timestamptz '{day} 00:00' + n * interval '50 min')::text
        FROM generate_series(-2, 5) n"""
    for (instant,) in db.run(instants):
        for op in ("<", ">=", "="):
            for test in (
                f"wall {op} timestamptz '{instant}'",
                f"day {op} timestamptz '{instant}'",
                f"at {op} timestamp '{instant}'",
                f"at::date {op} date '{instant}'",
            ):
                sql = f"SELECT wall FROM t WHERE {test}"
                assert_same_rows(db.run(sql), stock_rows(db, sql))
    assert scans(db, sql)[0]["Lookup Conditions Sent"]


def test_what_is_not_known_to_be_safe_stays_here(metered):
    client = metered(
        f"""{EVENTS};
        CREATE SEQUENCE s;
        CREATE VIEW remote.numbered AS SELECT day, nextval('public.s') FROM remote.event;
        CREATE TABLE remote.mistyped AS SELECT id, wall AS day FROM remote.event"""
    )
    client.db.run("ALTER FOREIGN TABLE mistyped ALTER day TYPE date")
    for sql in (
        "SELECT id FROM mistyped WHERE day = current_date - 1",
        "SELECT day FROM numbered WHERE day = current_date - 1",
        "SELECT id FROM event WHERE owner > current_user",
        "SELECT id FROM event WHERE day > current_date - 3 AND random() < 2",
    ):
        assert client.check(sql).rows >= ROWS, sql


def test_partitions_share_a_look_at_the_catalog(client):
    client.db.run("CREATE TABLE parts (id int, day date) PARTITION BY LIST (id)")
    for n in range(20):
        client.db.run(
            f"""CREATE FOREIGN TABLE part{n} PARTITION OF parts FOR VALUES IN ({n})
            SERVER plain OPTIONS (schema_name 'remote', table_name 'event')"""
        )
    load = client.check("SELECT count(*) FROM parts WHERE day > current_date - 1")
    assert load.rows < 500 and load.requests <= 23


@pytest.mark.parametrize("key", ["id = 1", "id IN (1, 2)", "tenant = 1"])
def test_a_few_rows_cost_no_look_at_the_catalog(client, key):
    sql = f"SELECT id FROM event WHERE {key} AND day > current_date - 3"
    client.check(sql)
    assert client.check(sql).requests == 1


def rows_sent(maria):
    return int(maria.run("SHOW GLOBAL STATUS LIKE 'Rows_sent'").split()[-1])


def test_mariadb_gets_the_values_as_constants(db):
    need_wrapper(db, "mysql_fdw")
    with mariadb() as maria:
        maria.declare(db, "s")
        maria.run(
            f"""CREATE TABLE event AS
            SELECT seq AS id, concat('User', seq % 100) AS owner,
            timestamp '{db.value("SELECT current_date")} 12:00' - INTERVAL seq DAY AS day
            FROM seq_1_to_{ROWS}"""
        )
        db.run(
            """CREATE FOREIGN TABLE event (id int, owner text, day date)
            SERVER s OPTIONS (dbname 'test'); SET app.n = 7"""
        )
        for condition in (
            "day = current_date - 3",
            "day <= current_date - 5990",
            "day > now() - interval '5 days'",
            "id < current_setting('app.n')::int",
            "owner = 'User' || current_setting('app.n')",
        ):
            sql = f"SELECT id FROM event WHERE {condition}"
            expected = stock_rows(db, sql)
            before = rows_sent(maria)
            assert expected
            assert_same_rows(db.run(sql), expected)
            assert rows_sent(maria) - before < 100, condition
        for last in ("infinity", "12000-01-01"):
            db.set({"app.last": last})
            sql = (
                "SELECT count(*) FROM event WHERE day < current_setting('app.last')::date"
            )
            assert db.value(sql) == ROWS


def test_a_cursor_outlasts_a_rollback_of_its_first_fetch(client):
    sql = "SELECT id FROM event WHERE day > current_date - 30"
    client.db.run(f"BEGIN; DECLARE c CURSOR FOR {sql}; SAVEPOINT s; FETCH 1 FROM c")
    assert len(client.db.run("ROLLBACK TO s; FETCH ALL FROM c")) == 599
    client.db.run("ROLLBACK")

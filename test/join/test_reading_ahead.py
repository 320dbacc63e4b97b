"""Nobody can tell that a main row was read early.  Where none could, it is batched."""

import pytest
from joins import MODES, Trace, assert_same_rows, by_key, checked_nodes, every_mode
from joins import join_to, local_and_foreign, make_tables, stock_rows, use
from psycopg2 import errors

from harness.session import plan_nodes

ROWS = 900
BIG = 100_000
FEW_REQUESTS = 8
SUBQUERY = "SELECT m.id, (SELECT name FROM far d WHERE d.key = m.key) FROM main m"


@pytest.fixture(autouse=True)
def tables(db):
    make_tables(db, ROWS, width=10)
    db.run(
        """CREATE TABLE kept (id int, name text);
        CREATE FOREIGN TABLE far_kept (id int, name text)
            SERVER loop OPTIONS (table_name 'kept');
        CREATE SEQUENCE s; CREATE SEQUENCE t;
        SET app.tenant = 0; SET max_parallel_workers_per_gather = 0;
        SET join_collapse_limit = 1; SET client_min_messages = debug2"""
    )


def agrees(db, sql):
    """Compare a script's last rows with stock's, and see that a join ran."""
    sql = f"ALTER SEQUENCE s RESTART; {sql}"
    # A hash join might hash the main side.
    by_loop = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_nestloop = on"
    expected = stock_rows(db, f"{by_loop}; {sql}")
    assert expected, "the script proves nothing"
    trace = Trace(db)
    assert_same_rows(db.run(f"BEGIN; {sql}"), expected)
    db.run("ROLLBACK")
    assert trace.joins or SUBQUERY in sql


def loop(query, body):
    return f"""DO $$ DECLARE r record; BEGIN FOR r IN {query} LOOP
        INSERT INTO kept VALUES (r.id, r.name); {body}; END LOOP; END $$; TABLE kept"""


def requests(db, sql):
    """The most that any of the statement's joins makes."""
    nodes = db.lookup_nodes(sql)
    assert {node["Final Lookup Mode"] for node in nodes} == {"cached"}, nodes
    return max(node["Lookup Requests"] for node in nodes)


@pytest.mark.parametrize(
    "sql",
    [
        "{join} ORDER BY name LIMIT 3",
        "SELECT name, count(*) FROM ({join}) j GROUP BY 1 LIMIT 3",
        "SELECT DISTINCT name FROM ({join}) j LIMIT 3",
        "SELECT * FROM ({join} WHERE m.id + 1 > 0 OFFSET 0) j ORDER BY name LIMIT 3",
        "WITH j AS MATERIALIZED ({join}) SELECT * FROM j ORDER BY name LIMIT 3",
    ],
)
def test_a_limit_above_all_rows_is_no_early_end(db, sql):
    use(db, "cached")
    assert requests(db, sql.format(join=join_to("far"))) == 1


# Each fails at its 12th row.
FAILING = [
    "{join} WHERE 1 / (m.id - 12) < 5",
    "{join} + 0 / (m.id - 12)",
    "{join} WHERE m.id < 12 OR m.id > (SELECT id FROM main)",
    "SELECT m.id, d.name FROM (SELECT id + 0 / (id - 12) AS id, key FROM main OFFSET 0) m"
    " LEFT JOIN {table} d ON d.key = m.key",
    "{join} + 0 / (m.id - 12) LEFT JOIN {table} e ON e.key = m.id",
]


@local_and_foreign
@every_mode
def test_a_row_past_the_end_raises_no_error(db, mode, table):
    use(db, mode)
    for query in FAILING:
        query = query.format(join=join_to(table), table=table)
        print(query)
        agrees(db, f"{query} LIMIT 10")
        agrees(db, f"DECLARE k CURSOR FOR {query}; FETCH 4 k; FETCH 6 k")
        agrees(db, loop(query, "EXIT WHEN r.id = 3"))  # it fetches ten rows at first
        agrees(db, f"SELECT EXISTS (SELECT name FROM ({query} OFFSET 9) j)")
        agrees(
            db,
            f"SELECT 10 = ANY (SELECT id + n FROM ({query} OFFSET 0) j)"
            " FROM generate_series(0, 1) n",
        )


@pytest.fixture
def far_main(db):
    """Fails in its third fetch."""
    db.run(
        """CREATE VIEW failing AS SELECT id + 0 / (id - 201) AS id, key FROM main;
        CREATE FOREIGN TABLE far_main (id int, key int)
            SERVER loop OPTIONS (table_name 'failing')"""
    )


@pytest.mark.parametrize("condition", ["true", "m.id > 190 OR random() >= 0"])
def test_a_foreign_main_side_is_read_as_far_as_it_has_fetched(db, far_main, condition):
    sql = f"{join_to('dim')} WHERE {condition} LIMIT 200".replace("main", "far_main")
    for mode in MODES:
        use(db, mode)
        agrees(db, sql)
    use(db, "cached")
    assert requests(db, sql) <= FEW_REQUESTS


HARMLESS = [
    "m.id % 7 <> 0",
    "m.id::numeric > 1.5",
    "m.id::text LIKE '%1%'",
    "m.id > (SELECT avg(id) / 100 FROM main)",
    "m.id NOT IN (SELECT id * 50 FROM main)",
    "random() < 2",
    "clock_timestamp() > to_timestamp(0) OR m.id > 0",
]


@pytest.mark.parametrize("condition", HARMLESS)
def test_what_cannot_fail_is_batched_under_a_limit(db, condition):
    use(db, "cached")
    assert requests(db, f"{join_to('far')} WHERE {condition} LIMIT 150") <= FEW_REQUESTS


@pytest.fixture
def watchers(db):
    db.run(
        """CREATE FUNCTION is_new(int) RETURNS boolean LANGUAGE plpgsql AS
            $$ BEGIN RETURN NOT EXISTS (SELECT FROM kept WHERE id = $1); END $$;
        CREATE FUNCTION is_new_there(int) RETURNS boolean STABLE LANGUAGE plpgsql AS
            $$ BEGIN RETURN NOT EXISTS (SELECT FROM far_kept WHERE id = $1); END $$;
        CREATE FUNCTION keep(int) RETURNS int LANGUAGE sql AS
            $$ INSERT INTO kept VALUES ($1) RETURNING id $$;
        CREATE TABLE switching (id int, name text) PARTITION BY RANGE (id);
        CREATE TABLE only_part PARTITION OF switching DEFAULT;
        CREATE FUNCTION switch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM set_config('app.tenant', (NEW.id % 3)::text, true);
            RETURN NEW; END $$;
        CREATE TRIGGER switch BEFORE INSERT ON only_part
            FOR EACH ROW EXECUTE FUNCTION switch()"""
    )


OWN = "m.id % 3 <> current_setting('app.tenant')::int"
NUMBERED = "(SELECT nextval('s') AS id, key FROM main) m LEFT JOIN {table} d USING (key)"
INTERLEAVED = [
    "INSERT INTO kept SELECT m.id % 10, name {tail} WHERE is_new(m.id % 10); TABLE kept",
    "SELECT keep(m.id % 10), name {tail} WHERE is_new(m.id % 10)",
    "INSERT INTO far_kept SELECT m.id % 10, name {tail}"
    " WHERE m.id < 50 AND is_new_there(m.id % 10); TABLE far_kept",
    f"SELECT id, nextval('s'), name FROM {NUMBERED}",
    f"SELECT id, currval('s'), name FROM {NUMBERED}",
    f"SELECT sum(id * currval('s')), max(name) FROM {NUMBERED}",
    f"WITH j AS (SELECT id, name FROM {NUMBERED}) SELECT *, currval('s') FROM j",
    f"SELECT set_config('app.tenant', (m.id % 3)::text, true), name {{tail}} WHERE {OWN}",
    "SELECT current_setting('app.tenant'), name {tail}"
    " WHERE set_config('app.tenant', m.id::text, true) <> ''",
    f"INSERT INTO switching SELECT m.id, name {{tail}} WHERE {OWN}; TABLE switching",
    "MERGE INTO kept USING (SELECT m.id % 10 id, name {tail} WHERE is_new(m.id % 10))"
    " s ON false WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.name); TABLE kept",
    "WITH j AS MATERIALIZED (SELECT m.id % 10, name {tail} WHERE is_new(m.id % 10))"
    " INSERT INTO kept TABLE j RETURNING *",
    "SELECT j.id, keep FROM (SELECT m.id, name {tail} WHERE is_new(m.id % 10)) j,"
    " keep(j.id % 10 + 0 * num_nulls(name))",
]


@local_and_foreign
@every_mode
def test_the_main_side_and_what_is_above_take_turns(db, watchers, mode, table):
    use(db, mode)
    tail = f"FROM main m LEFT JOIN {table} d ON d.key = m.key"
    for sql in INTERLEAVED:
        print(sql)
        agrees(db, sql.format(tail=tail, table=table))


@pytest.mark.parametrize(
    "sql",
    [
        "{join} WHERE is_new(m.id)",
        "INSERT INTO kept {join} WHERE random() < 2",
        f"INSERT INTO kept {{join}} WHERE {OWN}",
        f"INSERT INTO kept SELECT id, name || nextval('t') FROM {NUMBERED}",
        "SELECT keep(id), name FROM ({join} WHERE m.id + 1 > 0) j",
        "INSERT INTO kept {join} WHERE is_new(m.id) ORDER BY name",
    ],
)
def test_what_cannot_show_is_batched(db, watchers, sql):
    use(db, "cached")
    assert requests(db, sql.format(join=join_to("far"), table="far")) == 1


# A filter, and a statement that changes what it lets through.
SETTINGS = [
    (OWN, "SET LOCAL app.tenant = 1"),
    ("extract(hour FROM to_timestamp(m.id * 3600)) < 9", "SET LOCAL timezone = 7"),
    ("(current_user = 'pg_monitor') = (m.id % 2 = 0)", "SET LOCAL ROLE pg_monitor"),
]


@pytest.mark.parametrize("condition, change", SETTINGS, ids=["custom", "zone", "role"])
@pytest.mark.parametrize("mode", ["once", "cached", "auto"])
def test_later_rows_see_later_settings(db, mode, condition, change):
    db.run("GRANT ALL ON kept, far_kept, main, far TO pg_monitor")
    use(db, mode)
    for query in (join_to("far"), join_to("dim"), SUBQUERY):
        query = f"{query} WHERE {condition}"
        cursor = f"DECLARE k NO SCROLL CURSOR FOR {query}; FETCH 30 k"
        agrees(db, f"{cursor}; {change}; FETCH ALL k")
        agrees(db, f"{cursor}; DELETE FROM far_kept; {change}; FETCH ALL k")
        agrees(db, loop(query, change))


def test_each_run_of_an_as_of_subquery_sees_its_own_settings(db):
    use(db, "once")
    db.run("DROP INDEX dim_key")
    query = f"""SELECT id, (SELECT name FROM dim d WHERE d.key <= m.key
        AND {OWN.replace("m.id", "d.key")} ORDER BY d.key DESC LIMIT 1)
        FROM main m WHERE id < 50"""
    agrees(db, loop(query, "SET LOCAL app.tenant = 1"))


@by_key
@pytest.mark.parametrize("side", ["m", "d"])
def test_no_filter_runs_under_a_writers_settings(db, mode, side):
    db.run(
        """CREATE FUNCTION audit() RETURNS int LANGUAGE sql SET app.tenant = 1 AS
            $$ DELETE FROM far_kept WHERE id = 0; SELECT 1 $$"""
    )
    use(db, mode, batch_size=10)
    own = OWN.replace("m.id", f"{side}.key")
    query = f"{join_to('far')} {'AND' if side == 'd' else 'WHERE'} {own}"
    agrees(db, loop(query, "PERFORM audit()"))
    agrees(db, f"SELECT *, audit() FROM ({query}) j")


@pytest.mark.parametrize("mode", ["cached", "auto"])
@pytest.mark.parametrize("policy", [OWN, "current_user <> 'pg_monitor' OR m.id < 99"])
def test_no_policy_runs_as_a_writer(db, mode, policy):
    db.run(
        f"""ALTER TABLE main ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON main USING ({policy.replace("m.id", "id")});
        CREATE VIEW customer AS TABLE far;
        GRANT ALL ON main, customer, kept TO pg_monitor;
        CREATE FUNCTION audit() RETURNS void LANGUAGE sql SECURITY DEFINER
            SET app.tenant = 1 AS $$ DELETE FROM far_kept WHERE id = 0 $$"""
    )
    use(db, mode, batch_size=10)
    script = loop(join_to("customer"), "PERFORM audit()")
    agrees(db, f"SET LOCAL ROLE pg_monitor; {script}")


@by_key
def test_a_write_does_not_raise_a_later_rows_error(db, mode):
    use(db, mode)
    query = f"{join_to('far')} WHERE 1 / (m.id - 500) < 5"
    agrees(db, loop(query, "DELETE FROM far_kept WHERE id = 0; EXIT WHEN r.id = 20"))


def test_an_error_of_the_lookup_side_is_not_lost_in_a_writers_handler(db):
    use(db, "cached", batch_size=10)
    query = f"{join_to('far')} AND 1 / (d.key - 500) < 5 WHERE m.id + 0 < 100"
    body = "BEGIN DELETE FROM far_kept; EXCEPTION WHEN division_by_zero THEN END"
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        db.run(loop(query, body))


@pytest.fixture
def big(db):
    db.run(
        f"""CREATE TABLE big AS SELECT n AS id, n % {ROWS} + 1 AS key
            FROM generate_series(0, {BIG - 1}) n;
        ANALYZE big"""
    )


def scanned(db, sql):
    count = "SELECT pg_stat_get_xact_tuples_returned('big'::regclass)"
    db.run("BEGIN")
    before = db.value(count)
    db.run(sql)
    after = db.value(count)
    db.run("ROLLBACK")
    return after - before


SPARSE = [
    "{join} WHERE m.id < 10",
    "{join} WHERE m.id / 10 = 0",
    "{join} LEFT JOIN {table} e ON e.key = m.id WHERE m.id < 10",
    "SELECT m.id, e.name FROM big m LEFT JOIN ten ON ten.key = m.id"
    " LEFT JOIN {table} e ON e.key = m.key WHERE coalesce(ten.key, -1) >= 0",
    "SELECT m.id, d.name FROM (SELECT * FROM big WHERE id < 5 UNION ALL SELECT * FROM big"
    " WHERE id < 5 AND id % 2 = 7) m LEFT JOIN {table} d ON d.key = m.key",
    "{join} OR d.key = m.id WHERE m.id < 10",
]


@local_and_foreign
@pytest.mark.parametrize("mode", ["once", "cached"])
def test_a_limit_does_not_scan_on_to_fill_a_batch(db, big, mode, table):
    db.run(
        """CREATE TABLE ten AS SELECT generate_series(0, 9) AS key;
        CREATE INDEX ON ten (key); ANALYZE ten"""
    )
    use(db, mode)
    for query in SPARSE:
        query = query.format(join=join_to(table).replace("main", "big"), table=table)
        sql = f"{query} LIMIT {5 if 'UNION' in query else 10}"
        print(sql)
        assert db.lookup_nodes(sql)
        assert scanned(db, sql) < 5000


def test_nor_does_a_subquery(db, big):
    sql = f"{SUBQUERY.replace('main', 'big')} WHERE m.id < 10 LIMIT 10"
    assert "LookupBatch" in str(db.plan(sql)) and scanned(db, sql) < 5000


GAPS = "m.id % 9000 < 40"
STOPPED = [
    f"{{join}} WHERE {GAPS}",
    f"{{join}} OR d.key = m.id WHERE {GAPS}",
    "{join} LEFT JOIN far e ON e.key = m.id % 9000 LEFT JOIN dim f ON f.key = e.key"
    " WHERE coalesce(e.key, 0) > 0",
    f"{{join}} JOIN dim e ON e.key = m.id LEFT JOIN far f ON f.key = m.key WHERE {GAPS}",
    f"SELECT id, name FROM (SELECT * FROM big m WHERE {GAPS} UNION ALL"
    " SELECT * FROM big m WHERE id % 5000 = 0) m LEFT JOIN far USING (key)",
    f"SELECT id, name FROM (SELECT * FROM big m WHERE {GAPS} OFFSET 0) m"
    " LEFT JOIN far USING (key) WHERE id % 2 = 0",
]


@pytest.mark.parametrize("memory_limit", ["64kB", "4MB"])
@pytest.mark.parametrize("mode", ["once", "cached"])
def test_a_scan_that_was_stopped_loses_and_gains_no_row(db, big, mode, memory_limit):
    use(db, mode, memory_limit=memory_limit)
    for query in STOPPED:
        sql = query.format(join=join_to("far").replace("main", "big"))
        print(sql)
        checked_nodes(db, f"{sql} LIMIT {BIG}")
    sql = f"{SUBQUERY.replace('main', 'big')} WHERE {GAPS} LIMIT {BIG}"
    assert_same_rows(db.run(sql), stock_rows(db, sql))


def test_explain_counts_the_rows_of_a_scan_that_was_stopped(db, big):
    use(db, "cached")
    plan = db.plan(f"{join_to('far').replace('main', 'big')} WHERE {GAPS} LIMIT {BIG}")
    (scan,) = [node for node in plan_nodes(plan) if node.get("Relation Name") == "big"]
    assert (scan["Actual Rows"], scan["Rows Removed by Filter"]) == (480, BIG - 480)


def test_a_chain_under_a_limit_is_batched(db, big):
    use(db, "cached")
    sql = """SELECT d.name, e.name FROM big m LEFT JOIN far d ON d.key = m.key
        LEFT JOIN dim e ON e.key = d.key WHERE m.id % 2 = 0 AND coalesce(d.key, 0) > 0
        LIMIT 200"""
    assert requests(db, sql) <= FEW_REQUESTS

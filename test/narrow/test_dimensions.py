"""The keys and bounds of local tables narrow a foreign one, and change no answer."""

import pytest
from harm import KINDS
from joins import assert_same_rows, stock_rows
from psycopg2 import errors

ROWS = 20000
TABLES = f"""
CREATE TABLE remote.sale AS
SELECT n AS id, n % 50 AS store, date '2024-01-01' + n % 199 AS day,
       nullif(n % 41, 40) AS qty, 'item ' || n % 97 AS item
FROM generate_series(1, {ROWS}) n;
ALTER TABLE remote.sale ADD PRIMARY KEY (id);
CREATE INDEX ON remote.sale (store, id); CREATE INDEX ON remote.sale (day);
CREATE TABLE remote.refund AS SELECT * FROM remote.sale;
CREATE TABLE store AS
SELECT n::bigint AS id, n % 10 AS region FROM generate_series(0, 54) n;
CREATE TABLE calendar AS
SELECT date '2024-01-01' + n AS day, n / 10 AS period FROM generate_series(0, 199) n;
CREATE TABLE item AS
SELECT 'item ' || n AS name, n % 8 AS brand FROM generate_series(0, 96) n;
CREATE TABLE region AS SELECT n AS id, 'r' || n AS name FROM generate_series(0, 9) n;
CREATE TABLE mark AS SELECT 19950 AS last, NULL::int AS unset;
CREATE TABLE span AS
SELECT n, n % 7 AS store, nullif(n * 150, 300) AS low, n * 150 + n % 5 * 50 - 40 AS high
FROM generate_series(1, 60) n;
ANALYZE region, store, calendar, item, mark, span, remote.sale, remote.refund"""
STAR = "JOIN store t ON t.id = s.store JOIN calendar c USING (day)"
FILTERED = "t.region = 1 AND c.period = 3"
NARROWED = {
    f"SELECT s.id FROM sale s {STAR} WHERE {FILTERED}": 150,
    f"""SELECT s.id FROM (SELECT * FROM sale UNION ALL SELECT * FROM refund) s {STAR}
        WHERE {FILTERED}""": 300,
    """SELECT id FROM sale WHERE store IN (SELECT id FROM store WHERE region = 1)
        AND item IN (SELECT name FROM item WHERE brand = 2 GROUP BY name)""": 300,
    f"""SELECT s.id FROM sale s {STAR} JOIN region r ON r.id = t.region
        WHERE r.name = 'r1' AND c.period = 3""": 150,
    """SELECT s.id FROM sale s JOIN calendar c USING (day)
        WHERE c.period = 3 AND s.store IN (SELECT t.id FROM store t
            JOIN region r ON r.id = t.region WHERE name = 'r1')""": 150,
    """SELECT id FROM (VALUES (5, 9), (900, 903)) v (a, b)
        JOIN sale ON id BETWEEN a AND b""": 20,
    """SELECT id FROM generate_series(1, 5) n
        JOIN sale ON id BETWEEN n * 99 AND n * 99 + 1""": 20,
    "SELECT id FROM (SELECT max(last) FROM mark) m JOIN sale ON id > max": 100,
    "SELECT s.id FROM mark m JOIN sale s ON s.id > m.last": 100,
    "SELECT s.id FROM mark m LEFT JOIN sale s ON s.id > coalesce(m.unset, m.last)": 100,
    "SELECT s.id FROM mark m LEFT JOIN sale s ON s.id > m.unset": 10,
    "SELECT id FROM sale WHERE EXISTS (SELECT FROM mark WHERE id > last)": 100,
    "SELECT n, id FROM span JOIN sale ON id BETWEEN low AND high": 4200,
    "SELECT n, id FROM span LEFT JOIN sale ON id >= low AND id < low + 2": 150,
    """SELECT n, id FROM span p JOIN sale s
        ON s.store = p.store AND s.id >= low AND s.id < high""": 150,
    """SELECT n, id FROM span p LEFT JOIN sale s
        ON s.store = p.store AND s.id > low + 18000""": 300,
    """SELECT n FROM span p WHERE EXISTS
        (SELECT FROM sale s WHERE s.store = p.store AND s.qty > p.n)""": 80,
    """SELECT n FROM span p WHERE NOT EXISTS (SELECT FROM sale s
        WHERE s.store = p.store AND s.qty >= p.n AND s.id <> low)""": 80,
    "SELECT n FROM span p WHERE EXISTS (SELECT FROM sale s WHERE s.store = p.n)": 80,
}
# Each needs rows that pass with no row of the local table.
WHOLE = [
    "SELECT s.id, m.last FROM sale s LEFT JOIN mark m ON s.id > m.last",
    "SELECT id FROM sale WHERE NOT EXISTS (SELECT FROM mark WHERE id > last)",
    "SELECT s.id, t.id FROM sale s FULL JOIN store t ON t.id = s.store AND s.qty > t.id",
    "SELECT s.id FROM sale s LEFT JOIN store t ON t.id = s.store AND t.region = 1",
    """SELECT s.id FROM sale s, (item i LEFT JOIN mark m ON i.brand = m.last)
        WHERE s.id > coalesce(m.last, 0) AND i.name = 'item 1'""",
    """SELECT t.id, s.id FROM store t LEFT JOIN sale s ON s.store = t.id, mark m
        WHERE coalesce(s.id, 99999) > m.last""",
    """SELECT s.id, i.name FROM (mark m LEFT JOIN sale s ON true)
        LEFT JOIN item i ON s.id > m.last AND i.name = s.item""",
    """SELECT n FROM span p WHERE EXISTS (SELECT FROM sale s
        WHERE s.store = p.store AND s.qty > p.n AND (s.id + p.n) % 293 = 0)""",
    """SELECT n FROM span p WHERE EXISTS (SELECT FROM sale s
        WHERE s.store = p.store AND s.qty > p.n AND concat(s.id) LIKE '19%')""",
]


@pytest.mark.parametrize("kind", KINDS)
def test_only_rows_that_can_be_joined_are_fetched(metered, kind):
    client = metered(TABLES, kind)
    for sql, most in NARROWED.items():
        assert client.check(sql).rows <= most, sql
    for sql in WHOLE:
        client.check(sql)


@pytest.mark.parametrize("mode", ["cached", "reload"])
@pytest.mark.parametrize("memory", ["64kB", "16MB"])
def test_a_forced_mode_gives_the_same_answers(metered, mode, memory):
    db = metered(TABLES).db
    db.set({"lookupjoin.mode": mode, "lookupjoin.memory_limit": memory})
    db.set({"lookupjoin.batch_size": 3})
    for sql in NARROWED:
        assert_same_rows(db.run(sql), stock_rows(db, sql))


def test_a_list_that_drops_too_little_stays_here(metered):
    client = metered(TABLES)
    load = client.check(f"SELECT s.id FROM sale s {STAR} WHERE region = 1 AND period > 0")
    assert load.keys < 50


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT DISTINCT ON (store) low FROM span",
        "SELECT (array_agg(low))[1] FROM span GROUP BY store",
        "SELECT first_value(low) OVER (PARTITION BY store) FROM span",
        "SELECT (SELECT low FROM span WHERE n < last LIMIT 1) FROM mark GROUP BY last",
    ],
)
def test_rows_that_depend_on_the_plan_are_not_read_again(metered, rows):
    sql = f"SELECT id FROM ({rows}) r (low) LEFT JOIN sale ON id BETWEEN low AND low + 1"
    assert metered(TABLES).check(sql).keys == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_foreign_table_in_a_cte_is_no_dimension(metered, kind):
    sql = """SELECT count(*) FROM sale s JOIN (WITH w AS MATERIALIZED
        (SELECT id, qty FROM refund WHERE qty < 30) TABLE w) r
        ON r.id::text = to_char(s.id, 'FM99999') AND s.qty <= r.qty"""
    assert metered(TABLES, kind).check(sql).rows < 2 * ROWS


@pytest.mark.parametrize(
    "rows",
    [
        "store t LEFT JOIN sale s ON s.id BETWEEN t.id * 9 AND t.id * 9 + 1 WHERE",
        """store t WHERE NOT EXISTS (SELECT FROM sale s JOIN item i ON i.name = s.item
            WHERE brand = 1 AND s.store = t.id) AND""",
    ],
)
def test_a_dimension_follows_a_setting_between_the_rows_of_a_cursor(metered, rows):
    db = metered(TABLES).db
    columns = "t.id, s.id" if "LEFT" in rows else "t.id"
    script = f"""BEGIN; SET LOCAL app.region = 1; DECLARE c CURSOR FOR
        SELECT {columns} FROM {rows} t.region = current_setting('app.region')::int;
        FETCH 1 FROM c; SET LOCAL app.region = 2; FETCH ALL FROM c"""
    answers = []
    for enabled in "on", "off":
        db.set({"lookupjoin.enabled": enabled})
        answers.append(db.run(script))
        db.run("ROLLBACK")
    assert_same_rows(*answers)


def test_an_error_in_a_row_that_is_never_reached_is_not_raised(metered):
    client = metered(TABLES)
    client.check(
        """SELECT count(*) FROM span p JOIN sale s
        ON s.store = p.store + 50 * (p.n = 9)::int AND s.id > 19000 / (p.n - 9)"""
    )


def test_a_dimension_is_read_under_its_policy_and_the_snapshot(metered):
    client = metered(TABLES)
    db = client.db
    db.run(
        """CREATE POLICY own ON calendar
            USING (period = current_setting('app.period')::int);
        ALTER TABLE calendar ENABLE ROW LEVEL SECURITY; SET app.period = 2;
        CREATE USER MAPPING IF NOT EXISTS FOR pg_read_all_data SERVER plain
            OPTIONS (user 'postgres', password_required 'false');
        SET ROLE pg_read_all_data"""
    )
    sql = f"SELECT s.id FROM sale s {STAR} WHERE t.region = 1"
    assert client.check(sql).rows < 150
    db.run("RESET ROLE")
    sql += " AND c.period = 3"
    expected = stock_rows(db, sql)
    db.run(f"BEGIN; DECLARE c CURSOR FOR {sql}; DELETE FROM calendar; DELETE FROM store")
    assert_same_rows(db.run("FETCH ALL FROM c"), expected)
    db.run("ROLLBACK")


@pytest.mark.parametrize(
    "sql, read, reason",
    [
        ("SELECT FROM mark JOIN sale ON id > last", "by key", 'bounds in "mark"'),
        ("SELECT FROM sale WHERE day > current_date", "whole", "stable values are sent"),
        ("SELECT FROM sale WHERE item > current_user", "whole", "cannot be sent"),
    ],
)
def test_advise_tells_what_is_sent(metered, sql, read, reason):
    db = metered(f"{TABLES}; CREATE EXTENSION lookupjoin").db
    (advice,) = db.run("SELECT read, reason FROM lookupjoin.advise(%s)", sql)
    assert advice[0] == read and reason in advice[1]


@pytest.mark.parametrize("is_async", ["true", "false"])
def test_each_shard_is_narrowed(metered, is_async):
    client = metered(TABLES, async_capable=is_async)
    client.db.run(
        """CREATE TABLE shards (LIKE sale) PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE low PARTITION OF shards FOR VALUES FROM (0) TO (10000)
            SERVER plain OPTIONS (schema_name 'remote', table_name 'low');
        CREATE FOREIGN TABLE high
            (item text, qty int, day date, store int, id int NOT NULL)
            SERVER plain OPTIONS (schema_name 'remote', table_name 'high');
        ALTER TABLE shards ATTACH PARTITION high DEFAULT;
        CREATE TABLE remote.low AS SELECT * FROM remote.sale WHERE id < 10000;
        CREATE TABLE remote.high AS SELECT * FROM remote.sale WHERE id >= 10000"""
    )
    recent = "day > (current_date - current_date) + date '2024-07-15'"
    for sql in (
        f"SELECT s.id FROM shards s {STAR} WHERE {FILTERED}",
        "SELECT s.id FROM mark m JOIN shards s ON s.id > m.last",
        f"SELECT s FROM shards s WHERE {recent} ORDER BY qty, id",
        f"UPDATE shards SET qty = 0 WHERE {recent} RETURNING id",
    ):
        assert client.check(sql).rows < 300, sql


def test_no_value_shows_in_a_plan_or_an_error(metered):
    db = metered(TABLES).db
    db.connection.notices = []
    db.set({"client_min_messages": "log", "debug_print_plan": "on"})
    with pytest.raises(errors.DivisionByZero) as raised:
        db.run("SELECT FROM mark JOIN sale ON id > last WHERE 1 / (store - 7) > -5")
    assert "id >= $1" in str(raised.value) and "1995" not in str(raised.value)
    plans = " ".join("".join(db.connection.notices).split())
    assert "id >= $1" in plans.replace("\\", "")
    assert f":constvalue 4 [ {19951 % 256 - 256} {19951 // 256} " not in plans


@pytest.mark.parametrize(
    "test",
    [
        "s.store = k.n AND s.item <> k.item",
        "s.store = k.n AND s.qty BETWEEN k.n AND k.n + 3",
        "s.store = k.n % 3 AND s.item <> k.item AND s.qty > k.n",
        "s.store = k.n % 3 AND s.id > k.n AND s.qty = 39",
    ],
)
def test_the_server_goes_through_its_table_only_a_few_times(metered, test):
    """It would rather scan for a key that a third of the rows have."""
    client = metered(
        f"""{TABLES}; UPDATE remote.sale SET store = store % 3; ANALYZE remote.sale;
        CREATE TABLE k AS SELECT n, 'x' AS item FROM generate_series(0, 300) n;
        ANALYZE k"""
    )
    db = client.db
    db.run(
        """CREATE VIEW remote.reads AS SELECT seq_tup_read + idx_tup_fetch AS n
        FROM pg_stat_xact_user_tables WHERE relid = 'remote.sale'::regclass"""
    )
    db.run("IMPORT FOREIGN SCHEMA remote LIMIT TO (reads) FROM SERVER plain INTO plain")
    sql = f"SELECT count(*) FROM k WHERE EXISTS (SELECT FROM sale s WHERE {test})"
    expected = stock_rows(db, sql)
    db.run("BEGIN")
    before = db.value("TABLE reads")
    assert db.run(sql) == expected
    assert 0 < db.value("TABLE reads") - before <= 5 * ROWS
    db.run("ROLLBACK")

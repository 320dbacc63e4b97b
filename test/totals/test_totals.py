"""Remote servers add up an aggregate's rows, and the answer is stock's to the digit."""

import re

import psycopg2
import pytest
from harm import Client, Meter, harm
from joins import assert_same_rows, running, wait_for

from harness.session import plan_nodes

TABLES = """
CREATE EXTENSION lookupjoin;
CREATE TYPE state AS ENUM ('open', 'paid', 'void');
CREATE SCHEMA remote;
CREATE TABLE remote.sale AS
SELECT n AS id, nullif(n % 41, 40) AS store, n % 600 AS item, 'S' || n % 41 AS code,
       date '2024-01-01' + n % 365 AS day,
       timestamp '2024-01-01' + n * interval '20 min' AS at, nullif(n % 9, 0) AS qty,
       (n % 997 / 10.0)::numeric(9, 2) AS amount, round(n / 7.0, n % 4) AS loose,
       CASE n WHEN 7 THEN 'NaN' WHEN 8 THEN 'Infinity' ELSE n::numeric END AS odd,
       9000000000000000000 + n AS big, (n % 8)::float4 AS light, n % 5 = 0 AS rush,
       (enum_range(NULL::state))[1 + n % 3] AS state, n % 3000 AS buyer
FROM generate_series(1, 24000) n;
ALTER TABLE remote.sale ADD PRIMARY KEY (id);
CREATE TABLE remote.old_sale AS SELECT * FROM remote.sale WHERE id % 3 = 0;
CREATE TABLE remote.buyer AS
SELECT n AS id, n % 4 AS tier FROM generate_series(0, 2500) n;
CREATE VIEW remote.kept AS SELECT store, 90 / qty AS share FROM remote.sale WHERE qty > 0;
CREATE VIEW remote.drawn AS SELECT store, qty FROM remote.sale WHERE random() < 2;

CREATE TABLE store AS
SELECT n AS id, 'S' || n AS code, nullif('r' || n % 4, 'r3') AS region, n % 7 AS zone,
       round(1.0, n % 2) AS rate, date '2024-01-01' + n * 5 AS opened
FROM generate_series(3, 45) n;
ALTER TABLE store ADD PRIMARY KEY (id);
CREATE TABLE zone AS SELECT n AS id, n % 2 AS half FROM generate_series(0, 5) n;
CREATE TABLE item AS SELECT n AS id, n % 6 AS brand, n % 4 AS weight
FROM generate_series(0, 599) n;
CREATE TABLE tag AS SELECT n % 30 AS store, n % 4 AS label, n % 7 AS weight
FROM generate_series(1, 150) n;
CREATE TABLE gappy AS
SELECT CASE WHEN n < 40 THEN n END AS id FROM generate_series(0, 99) n;
CREATE TABLE calendar AS
SELECT date '2024-01-01' + n AS day FROM generate_series(0, 365) n;
CREATE TABLE person AS SELECT n AS id, n % 3 AS kind FROM generate_series(0, 2999) n;
CREATE TABLE parent (id int PRIMARY KEY, name text);
CREATE TABLE child () INHERITS (parent);
INSERT INTO parent SELECT id, 'a' FROM store; INSERT INTO child VALUES (3, 'b');
CREATE TABLE home AS SELECT store, qty FROM remote.sale WHERE id <= 500;
ANALYZE"""
VIEWS = """
CREATE VIEW placed AS SELECT coalesce(t.region, '?') AS region, s.qty * 2 AS twice
FROM plain.sale s LEFT JOIN store t ON t.id = s.store;
CREATE VIEW regional AS SELECT region, sum(twice) AS total FROM placed GROUP BY 1;
CREATE FOREIGN TABLE askew (store int, at date, loose numeric(9, 1), big int, qty bigint)
    SERVER plain OPTIONS (schema_name 'remote', table_name 'sale')"""

JOINED = "FROM sale s JOIN store t ON t.id = s.store"
BY_REGION = f"SELECT t.region, {{}} {JOINED} GROUP BY 1"
TAGGED = "SELECT g.label, {} FROM sale s JOIN tag g USING (store) GROUP BY 1"
RECODING = "WHEN 1 THEN 2 WHEN 2.0 THEN 3 WHEN 3 THEN 4 WHEN 4 THEN 5 ELSE 1 END "
REGION_SUMS = BY_REGION.format("sum(s.qty)")

# Each with the most rows that may travel.
TOTALLED = {
    "counts": (BY_REGION.format("count(*), count(qty), count(region), count(s.code)"), 4),
    "sums": (BY_REGION.format("sum(qty), sum(big), sum(amount), sum(loose)"), 4),
    "averages": (BY_REGION.format("avg(qty), avg(big), avg(amount), avg(loose)"), 4),
    "floats": (BY_REGION.format("sum(light), avg(light), max(light::float8)"), 4),
    "minus zero": (BY_REGION.format("avg(-light * 0), sum(-light * 0)"), 4),
    "NaN": (BY_REGION.format("sum(odd), avg(odd), min(odd), max(odd)"), 4),
    "extremes": (BY_REGION.format("min(day), max(at), max(amount), min(opened)"), 4),
    "truths": (BY_REGION.format("bool_and(rush), bool_or(rush), every(qty > 0)"), 4),
    "filter": (BY_REGION.format("sum(qty) FILTER (WHERE rush AND t.zone = 9)"), 4),
    "case": (BY_REGION.format("sum(CASE t.zone WHEN 1 THEN amount ELSE 0 END)"), 4),
    "nested case": (BY_REGION.format(f"sum({'CASE ' * 12}qty {RECODING * 12})"), 4),
    "product": (BY_REGION.format("sum(s.qty * t.zone), avg(s.amount * t.rate)"), 4),
    "local sums": (BY_REGION.format("sum(t.rate), avg(t.zone), max(t.code)"), 40),
    "text here": (BY_REGION.format("min(s.code), sum(ascii(s.code))"), 40),
    "distinct count": (BY_REGION.format("count(DISTINCT buyer), sum(DISTINCT qty)"), 4),
    "duplicates": (
        TAGGED.format("count(*), sum(qty * weight), count(DISTINCT buyer)"),
        4,
    ),
    "plain distinct": (f"SELECT DISTINCT t.region, s.rush {JOINED} ORDER BY 1, 2", 8),
    "no aggregate": (f"SELECT t.region {JOINED} GROUP BY 1", 4),
    "no group": (f"SELECT count(*), avg(qty) {JOINED}", 1),
    "no row": (f"SELECT count(*), avg(qty), max(day) {JOINED} WHERE qty > 99", 0),
    "remote keys": (
        f"SELECT state, extract(year FROM at), count(*) {JOINED} GROUP BY 1, 2",
        3,
    ),
    "determined": (f"SELECT t.id, t.rate, count(DISTINCT buyer) {JOINED} GROUP BY 1", 40),
    "text key": ("SELECT zone, count(*) FROM sale JOIN store USING (code) GROUP BY 1", 7),
    "few keys": (
        """SELECT t.region, sum(qty) FROM sale s JOIN store t USING (code)
        JOIN item i ON i.id = s.item WHERE t.zone < 3 AND i.id < 280 GROUP BY 1""",
        4,
    ),
    "array and list": (
        f"""SELECT s.rush, t.region, c.day, count(*) {JOINED} JOIN calendar c USING (day)
        WHERE c.day < '2024-03-01' GROUP BY 1, 2, 3""",
        480,
    ),
    "months": (
        """SELECT to_char(c.day, 'Mon'), t.region, sum(amount) FROM sale s
        JOIN store t ON t.id = s.store JOIN calendar c USING (day) GROUP BY 1, 2""",
        48,
    ),
    "snowflake": (
        f"SELECT half, sum(qty) {JOINED} JOIN zone z ON z.id = t.zone GROUP BY 1",
        2,
    ),
    "bound": (f"SELECT region, count(*) {JOINED} AND s.day >= t.opened GROUP BY 1", 4),
    "range": (
        """SELECT t.region, count(*) FROM sale s
        JOIN store t ON s.day BETWEEN t.opened AND t.opened + 9 GROUP BY 1""",
        365,
    ),
    "from the dimension": (
        """SELECT t.zone, count(*), count(s.id), sum(coalesce(qty, 1)),
               count(DISTINCT buyer)
        FROM store t LEFT JOIN sale s ON s.store = t.id AND s.rush GROUP BY 1""",
        7,
    ),
    "to the dimension": (
        """SELECT t.region, count(t.id), count(DISTINCT buyer)
        FROM sale s LEFT JOIN store t ON t.id = s.store GROUP BY 1""",
        4,
    ),
    "key for a NULL": (
        """SELECT t.zone, count(*) FROM sale s
        LEFT JOIN store t ON coalesce(t.id, 0) = s.store GROUP BY 1""",
        8,
    ),
    "in": ("SELECT sum(qty) FROM sale WHERE store IN (SELECT store FROM tag)", 1),
    "not exists": (
        """SELECT count(*) FROM sale s
        WHERE NOT EXISTS (SELECT FROM tag g WHERE g.store = s.store)""",
        1,
    ),
    "two remote": (
        f"""SELECT region, tier, sum(qty) {JOINED}
        JOIN buyer b ON b.id = s.buyer GROUP BY 1, 2""",
        16,
    ),
    "remote left join": (
        f"""SELECT region, count(tier) {JOINED}
        LEFT JOIN buyer b ON b.id = s.buyer GROUP BY 1""",
        4,
    ),
    "union all": (
        """SELECT t.region, count(DISTINCT qty), sum(qty) FROM store t JOIN (
            SELECT store, qty FROM sale WHERE rush
            UNION ALL SELECT store, -qty FROM old_sale
        ) s ON t.id = s.store GROUP BY 1""",
        4,
    ),
    "arms of other types": (
        """SELECT t.region, avg(n), count(*) FROM store t JOIN (
            SELECT store, qty AS n FROM sale
            UNION ALL SELECT store::int2, big FROM old_sale
            UNION ALL SELECT store::int8, amount FROM old_sale WHERE rush
            UNION ALL SELECT store, NULL FROM home
        ) s ON t.id = s.store GROUP BY 1""",
        4,
    ),
    "local arm": (
        """SELECT t.region, count(*), avg(qty * zone) FROM store t LEFT JOIN (
            SELECT store, qty FROM sale UNION ALL TABLE home
        ) s ON t.id = s.store GROUP BY 1""",
        360,
    ),
    "having": (f"{REGION_SUMS} HAVING avg(amount) > 0 AND min(t.zone) = 0", 4),
    "rollup": (
        f"""SELECT region, rush, grouping(region, rush), avg(qty), count(DISTINCT state)
        {JOINED} GROUP BY ROLLUP (1, 2)""",
        24,
    ),
    "no dimension": ("SELECT rush, state, sum(qty) FROM sale GROUP BY CUBE (1, 2)", 6),
    "window": (BY_REGION.format("rank() OVER (ORDER BY sum(amount))"), 4),
    "top": (f"{REGION_SUMS} ORDER BY 2 DESC LIMIT 2", 4),
    "cte": (f"WITH w AS MATERIALIZED ({REGION_SUMS}) TABLE w UNION ALL TABLE w", 4),
    "views": ("TABLE regional", 4),
    "remote view": (
        "SELECT region, sum(share) FROM kept s JOIN store t ON t.id = s.store GROUP BY 1",
        4,
    ),
    "stable value": (
        f"""SELECT count(*) {JOINED}
        WHERE day < current_date AND qty > (SELECT max(id) FROM zone)""",
        1,
    ),
    "time zone": (
        f"""SELECT count(*) {JOINED} WHERE day > timestamptz '2024-05-31 22:00+00'
        AND at <= timestamptz '2024-09-01 12:00+00'""",
        1,
    ),
    "widths": ("SELECT count(*) FROM askew s JOIN store t ON t.id = s.store", 1),
}
LEFT_ALONE = {
    "ordered": BY_REGION.format("array_agg(qty ORDER BY s.id)"),
    "volatile": BY_REGION.format("sum(qty + (random() * 0)::int)"),
    "interval": BY_REGION.format("avg(at - day)"),
    "equal keys": f"SELECT count(*) {JOINED} GROUP BY t.rate",
    "equal remote keys": f"SELECT count(*) {JOINED} GROUP BY round(1.0, qty)",
    "inherited key": """SELECT p.id, length(p.name), count(DISTINCT qty)
        FROM sale s JOIN parent p ON p.id = s.store GROUP BY 1""",
    "union": """SELECT count(*) FROM store t JOIN (
        SELECT store FROM sale UNION SELECT store::int8 FROM old_sale) s
        ON t.id = store""",
    "many groups": f"SELECT s.id, count(*) {JOINED} GROUP BY 1",
    "large modulus": f"SELECT s.id % 99999, count(*) {JOINED} GROUP BY 1",
    "seconds": f"SELECT extract(epoch FROM at), count(*) {JOINED} GROUP BY 1",
    "few rows": f"SELECT count(*) {JOINED} WHERE s.id = 5",
    "unique key": "SELECT kind, sum(qty) FROM sale JOIN person USING (id) GROUP BY 1",
    "long list": """SELECT sum(kind) FROM sale s JOIN person p ON p.id = s.buyer
        WHERE s.id < 99""",
    "no rows beside": f"""SELECT count(*) {JOINED}
        JOIN zone z ON qty < z.id AND half + 0 = 2""",
    "no rows across": f"SELECT count(*) {JOINED}, zone WHERE half + 0 = 2",
    "no keys": f"SELECT count(*) {JOINED} WHERE t.zone + 0 > 99",
    "volatile view": "SELECT sum(qty) FROM drawn s JOIN store t ON t.id = s.store",
    "cut to a date": """SELECT count(DISTINCT at)
        FROM askew s JOIN store t ON t.id = s.store""",
    "rounded": "SELECT sum(loose) FROM askew s JOIN store t ON t.id = s.store",
    "wider": "SELECT sum(qty * 999999999) FROM askew s JOIN store t ON t.id = s.store",
    "clocks change": f"""SELECT count(*) {JOINED}
        WHERE at < timestamptz '2024-03-31 01:10+00'""",
    "guarded": f"SELECT sum(9 / (s.store - 3)) {JOINED} AND ascii(s.code) + t.id <> 86",
}


@pytest.fixture(scope="module")
def database(counting_server):
    with counting_server.connect() as owner:
        owner.run("CREATE DATABASE totals")
        with counting_server.connect("totals") as admin:
            admin.run(TABLES)
            Meter(admin).import_schema("remote", "plain")
            admin.run(VIEWS)
        yield "totals"
        owner.run("DROP DATABASE totals WITH (FORCE)")


@pytest.fixture
def client(counting_server, database):
    with counting_server.connect(database) as admin:
        with counting_server.connect(database) as db:
            db.set({"timezone": "Europe/Berlin"})
            yield Client(admin, db, "plain")
    counting_server.check_log()


def totals_nodes(db, sql, analyze=True):
    nodes = plan_nodes(db.plan(sql, analyze))
    return [node for node in nodes if node.get("Custom Plan Provider") == "LookupTotals"]


def described(db, sql):
    """The rows, with the types and type modifiers of their columns."""
    with db.connection.cursor() as cursor:
        cursor.execute(sql)
        return [tuple(cursor.description), *cursor]


def both(client, statements):
    """Runs statements without us and with us.  Returns the last one's rows."""
    answers = []
    for enabled in ("off", "on"):
        client.db.run(f"DEALLOCATE ALL; BEGIN; SET LOCAL lookupjoin.enabled = {enabled}")
        answers.append([client.db.run(sql) for sql in statements])
        client.db.run("ROLLBACK")
    for expected, actual in zip(*answers):
        assert_same_rows(actual, expected)
    assert answers[0][-1], "the statements prove nothing"
    return answers[1][-1]


@pytest.mark.parametrize("name", TOTALLED)
def test_only_totals_travel(client, name):
    sql, most_rows = TOTALLED[name]
    client.check(sql)
    assert client.trace.totals == 1
    (node,) = totals_nodes(client.db, sql)
    assert node["Lookup Rows Fetched"] <= most_rows
    assert node["Plans"][-1]["Actual Loops"] == 0
    types = described(client.db, sql)[0]
    client.db.set({"lookupjoin.enabled": "off"})
    assert types == described(client.db, sql)[0]


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_other_aggregates_are_left_alone(client, name):
    client.check(LEFT_ALONE[name])
    assert client.trace.totals == 0


@pytest.mark.parametrize("order", ["", "DESC", "NULLS FIRST"])
def test_groups_keep_the_order_of_the_plan(client, order):
    client.db.set({"enable_hashagg": "off"})
    sql = f"{REGION_SUMS} ORDER BY 1 {order}"
    assert client.db.plan(sql)["Custom Plan Provider"] == "LookupTotals"
    assert client.measure(sql)[0] == client.measure(sql, "off")[0]
    assert client.trace.totals == 2


@pytest.mark.parametrize(
    "sql",
    [
        BY_REGION.format("sum(s.qty * (t.zone + 2147483000))"),
        BY_REGION.format("sum(s.big + s.big)"),
        BY_REGION.format("sum(s.qty / t.zone)"),
        BY_REGION.format("avg(qty * 1e200::float8)"),
        BY_REGION.format("sum(light * 3e37::float4)"),
        f"SELECT 1 / t.zone, count(*) {JOINED} GROUP BY 1",
        f"{REGION_SUMS} HAVING 1 / min(t.zone) > 0",
        "SELECT sum(big) FROM askew s JOIN store t ON t.id = s.store",
    ],
)
def test_an_error_is_stocks(client, sql):
    errors = []
    for enabled in ("off", "on"):
        client.db.set({"lookupjoin.enabled": enabled})
        with pytest.raises(psycopg2.DataError) as raised:
            client.db.run(sql)
        errors.append((raised.value.pgcode, raised.value.diag.message_primary[-25:]))
    assert errors[0] == errors[1]
    assert totals_nodes(client.db, sql, analyze=False)


def test_a_value_that_stock_never_computes_raises_no_error(client):
    both(client, [BY_REGION.format("sum(coalesce(s.id, (SELECT id FROM zone)))")])
    never = "sum(coalesce(s.id, 1 / (current_date - current_date)))"
    both(client, [BY_REGION.format(never)])


def test_a_prepared_statement_sends_each_execution_its_values(client):
    sql = f"""SELECT region, sum(qty * $1) {JOINED}
        WHERE s.item > $1 AND coalesce(t.zone, 0) <> $1 GROUP BY 1 HAVING count(*) > $1"""
    client.db.set({"plan_cache_mode": "force_generic_plan"})
    runs = [f"EXECUTE p ({value})" for value in (1, "NULL", 2)]
    both(client, [f"PREPARE p (int) AS {sql}", *runs])
    assert client.trace.totals >= 2


@pytest.mark.parametrize(
    "joins",
    [
        "store t LEFT JOIN sale s ON t.id = coalesce($1, s.store)",
        "sale s LEFT JOIN store t ON s.store = coalesce($1, t.id)",
        """store t LEFT JOIN sale s ON t.id = s.store
        LEFT JOIN zone z ON z.id = coalesce($1, s.qty, 0)""",
        "sale s LEFT JOIN store t ON s.loose * $1 = t.rate",
    ],
)
def test_a_value_may_make_a_constant_of_a_key(client, joins):
    client.db.set({"plan_cache_mode": "force_generic_plan"})
    client.db.set({"lookupjoin.totals": "always"})
    sql = f"PREPARE p (int) AS SELECT region, count(*), sum(qty) FROM {joins} GROUP BY 1"
    both(client, [sql, "EXECUTE p (NULL)", "EXECUTE p (4)"])


def test_a_list_has_no_rows_whose_computed_key_is_null(client):
    sql = """SELECT count(g.id), sum(qty) FROM sale s
        LEFT JOIN gappy g ON s.store = coalesce(g.id, g.id + 1)"""
    client.check(sql)
    (node,) = totals_nodes(client.db, sql)
    assert node["Lookup Keys Sent"] == 40


def test_a_list_with_a_placeholder_key_is_not_joined_there(client):
    sql = """SELECT kind, sum(qty) FROM sale s
        JOIN (SELECT CASE WHEN id < 2000 THEN id ELSE 0 END AS id, kind FROM person) p
        ON p.id = s.store WHERE NOT EXISTS (SELECT FROM zone z WHERE z.id = s.store)
        GROUP BY 1"""
    client.check(sql)
    (node,) = totals_nodes(client.db, sql)
    assert node["Lookup Keys Sent"] <= 6


def test_a_users_function_is_called_for_no_more_rows_than_by_stock(client):
    function = """SET LOCAL track_functions = 'all';
        CREATE FUNCTION rate(int) RETURNS int STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN $1; END'"""
    sql = """SELECT brand, sum(qty * rate(i.id)) FROM sale s JOIN item i ON i.id = s.item
        WHERE s.id + 0 <= 5 GROUP BY 1"""
    calls = "SELECT pg_stat_get_xact_function_calls('rate'::regproc)"
    assert both(client, [function, sql, calls]) == [(5,)]


def test_a_rescan_asks_no_more(client):
    client.db.set({"enable_material": "off"})
    sql = f"SELECT * FROM zone z LEFT JOIN ({REGION_SUMS}) r ON r.sum > z.id"
    client.check(sql)
    (node,) = totals_nodes(client.db, sql)
    assert node["Actual Loops"] == 6 and node["Lookup Requests"] == 1


def test_a_cursor_goes_back_and_sees_no_later_write(client):
    declare = f"DECLARE k SCROLL CURSOR FOR {REGION_SUMS} ORDER BY 1"
    write = "UPDATE sale SET qty = 0 WHERE id < 99"
    both(client, [declare, "FETCH 1 k", write, "FETCH ALL k", "FETCH BACKWARD ALL k"])
    assert client.trace.totals == 1


def test_the_transactions_own_writes_are_counted(client):
    writes = ["DELETE FROM sale WHERE rush", "UPDATE store SET region = 'x' WHERE id = 9"]
    both(client, [*writes, BY_REGION.format("sum(qty * zone)")])
    assert client.trace.totals == 1


def test_a_failed_request_leaves_the_remote_transaction_whole(client):
    write = "DELETE FROM sale WHERE rush"
    both(client, [write, LEFT_ALONE["guarded"], "SELECT count(*) FROM sale"])
    (node,) = totals_nodes(client.db, LEFT_ALONE["guarded"])
    assert "error" in node["Lookup Note"]


def test_a_changed_remote_type_is_seen_at_once(client):
    admin = client.meter.admin
    sql = "SELECT count(DISTINCT day) FROM old_sale s JOIN store t ON t.id = s.store"
    client.check(sql)
    admin.run("ALTER TABLE remote.old_sale ALTER day TYPE timestamp USING day + at::time")
    try:
        client.check(sql)
    finally:
        admin.run(
            "ALTER TABLE remote.old_sale ALTER day TYPE date; ANALYZE remote.old_sale"
        )
    assert client.trace.totals == 1


def test_rights_and_policies_hold(client):
    as_reader = """CREATE ROLE totals_reader;
        GRANT USAGE ON SCHEMA plain TO totals_reader;
        GRANT SELECT ON store, regional TO totals_reader;
        ALTER TABLE store ENABLE ROW LEVEL SECURITY;
        CREATE POLICY zones ON store USING (zone > 0);
        GRANT SELECT (store, qty) ON sale TO totals_reader; SET ROLE totals_reader"""
    both(client, [as_reader, BY_REGION.format("sum(qty / zone)"), "TABLE regional"])
    assert client.trace.totals == 2
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        both(client, [as_reader, BY_REGION.format("sum(amount)")])


def test_a_dimension_that_does_not_fit_is_grouped_by_its_key(client):
    sql = "SELECT kind, sum(qty) FROM sale s JOIN person p ON p.id = s.buyer GROUP BY 1"
    for limit, keys, rows in (2048, 3000, 3), (400, 0, 3000):
        client.db.set({"lookupjoin.memory_limit": f"{limit}kB"})
        client.check(sql)
        (node,) = totals_nodes(client.db, sql)
        assert (node["Lookup Keys Sent"], node["Lookup Rows Fetched"]) == (keys, rows)
        assert node["Peak Memory Usage"] <= limit


@pytest.mark.parametrize(
    "key", ["store", "store::int2", "CASE WHEN store > 35 THEN 9000000000 ELSE store END"]
)
def test_dense_keys_go_as_subscripts(client, key):
    sql = f"""SELECT t.region, count(*), count(DISTINCT qty) FROM sale
        JOIN store t ON t.id = {key} AND t.zone <> 2 GROUP BY 1"""
    client.check(sql)
    (node,) = totals_nodes(client.db, sql)
    assert "unnest" not in node["Remote Totals"][0]
    assert node["Lookup Rows Fetched"] == 4


def test_explain_shows_the_remote_query_without_values(client):
    sql = BY_REGION.format("sum(qty * 4711) FILTER (WHERE s.code <> 'secret')")
    for analyze in (False, True):
        (node,) = totals_nodes(client.db, sql, analyze)
        (remote,) = node["Remote Totals"]
        assert "FROM remote.sale" in remote and "GROUP BY" in remote
        assert "4711" not in remote and "secret" not in remote and "r1'" not in remote


MISJUDGED = "(SELECT * FROM sale WHERE id % 2 = 0 AND store % 2 = 0 AND qty + 0 = 2) s"


@pytest.mark.parametrize(
    "joins",
    [
        "JOIN item i ON i.id = s.item JOIN calendar c USING (day)",
        "LEFT JOIN item i ON i.id = s.item AND i.weight > s.qty",
        "RIGHT JOIN item i ON i.id = s.item LEFT JOIN calendar c USING (day)",
        "JOIN calendar USING (day) WHERE (item, qty) IN (SELECT id, weight FROM item)",
        "WHERE NOT EXISTS (SELECT FROM item i WHERE i.id = s.item AND i.weight > 0)",
    ],
)
def test_a_server_that_expects_few_rows_runs_no_loop_over_a_list(client, joins):
    """Its plans come back in its log, which is ours."""
    client.db.set({"lookupjoin.totals": "always"})
    client.db.run(
        """BEGIN; ALTER SERVER plain OPTIONS (SET options
        '-c session_preload_libraries=auto_explain -c auto_explain.log_min_duration=0')"""
    )
    sql = f"SELECT count(*), count(s.id) FROM {MISJUDGED} {joins}"
    rows = client.db.run(sql)
    client.meter.reset()
    client.db.run(sql)
    client.meter.read(client.db)
    client.db.run("ROLLBACK")
    assert "ProjectSet" in client.meter.last_log
    assert "Nested Loop" not in client.meter.last_log
    assert rows == client.measure(sql, "off")[0]


@pytest.mark.parametrize(
    "rows, keys",
    [
        ("sale s WHERE NOT EXISTS (SELECT FROM tag g WHERE g.store = s.store)", 30),
        (
            """sale s WHERE NOT EXISTS (
                SELECT FROM tag g WHERE g.store = s.store AND g.label <> s.qty)""",
            0,
        ),
        ("sale s WHERE NOT EXISTS (SELECT FROM item i WHERE i.id % 9 = s.store)", 9),
        ("sale s JOIN gappy g ON g.id = s.store WHERE s.item > 0", 40),
        ("gappy g LEFT JOIN sale s ON g.id = s.store", 0),
    ],
)
def test_no_list_makes_a_server_compare_pairs_in_vain(client, rows, keys):
    """It would, for the repeated keys of an anti join, and for NULLs on both sides."""
    sql = f"SELECT s.rush, count(*) FROM {rows} GROUP BY 1"
    client.check(sql)
    (node,) = totals_nodes(client.db, sql)
    assert node["Lookup Keys Sent"] == keys


def test_a_part_of_a_sum_may_overflow_where_the_whole_does_not(metered):
    client = metered(
        """CREATE TABLE remote.sale AS SELECT n % 2 AS k,
            CASE WHEN n <= 4 THEN (2 * (n % 2) - 1) * 9e131071 ELSE 0 END AS amount
        FROM generate_series(1, 6000) n;
        CREATE TABLE kind AS SELECT generate_series(0, 1) AS k; ANALYZE"""
    )
    sql = "SELECT sum(amount) FROM sale s JOIN kind d ON s.k >= d.k AND s.k <= d.k"
    assert both(client, [sql]) == [(0,)]
    (node,) = totals_nodes(client.db, sql)
    assert "error" in node["Lookup Note"]


def test_a_limit_that_stops_after_one_group_gets_no_totals(metered):
    client = metered(
        """CREATE TABLE remote.sale AS
        SELECT n / 200 AS day FROM generate_series(0, 59999) n;
        CREATE INDEX ON remote.sale (day);
        CREATE TABLE calendar AS SELECT generate_series(0, 199) AS day; ANALYZE"""
    )
    sql = "SELECT day, count(*) FROM sale JOIN calendar USING (day) GROUP BY 1 ORDER BY 1"
    client.check(f"{sql} LIMIT 1")
    assert client.trace.totals == 0
    client.check(sql)
    assert client.trace.totals == 1
    client.db.run("ANALYZE sale; SET enable_hashagg = off; SET enable_sort = off")
    numbered = sql.replace("count(*)", "count(*), row_number() OVER (ORDER BY day) AS n")
    client.check(f"SELECT * FROM ({numbered}) days WHERE n <= 1")
    assert client.trace.totals == 1, "no further total was sent"


def test_a_partition_that_one_scan_prunes_gives_that_scan_no_rows(metered):
    """Nothing keeps a remote row within its partition's bounds."""
    client = metered(
        """CREATE TABLE remote.early AS SELECT 1 AS year FROM generate_series(1, 5000);
        CREATE TABLE remote.late AS
        SELECT 1 + (n > 9)::int AS year FROM generate_series(1, 5000) n; ANALYZE"""
    )
    client.db.run(
        """CREATE TABLE public.sale (year int) PARTITION BY LIST (year);
        ALTER TABLE sale ATTACH PARTITION early FOR VALUES IN (1);
        ALTER TABLE sale ATTACH PARTITION late FOR VALUES IN (2); SET app.year = 2"""
    )
    arm = "SELECT * FROM sale WHERE year = current_setting('app.year')::int"
    sql = f"SELECT year, count(*) FROM ({arm} UNION ALL {arm} - 1) s GROUP BY 1"
    assert sorted(client.db.run(sql)) == [(1, 5000), (2, 4991)]
    (node,) = totals_nodes(client.db, sql)
    assert "not in all" in node["Lookup Note"]


LONG_LIST = """SELECT kind, count(*) FROM sale s JOIN person p ON p.id = s.buyer
    WHERE {} GROUP BY 1"""


@pytest.mark.parametrize(
    "condition, looks, keys",
    [
        ("s.id > 2000", 1, 3000),
        ("s.id > 23900", 1, 0),
        ("s.day < '2024-01-02'", 0, 0),
        ("s.id > 2000 AND s.day < '2024-01-02'", 0, 0),
        ("s.id % 500 = 1", 0, 0),
    ],
)
def test_only_an_index_is_asked_whether_a_long_list_pays(client, condition, looks, keys):
    sql = LONG_LIST.format(condition)
    client.check(sql)
    log = client.meter.last_log
    assert log.count("OFFSET 12000 LIMIT 1") == looks
    (node,) = totals_nodes(client.db, sql)
    assert node.get("Lookup Keys Sent", 0) == keys
    client.db.set({"lookupjoin.totals": "off"})
    client.check(sql)
    scan = "FROM remote.sale"
    assert log.count(scan) <= client.meter.last_log.count(scan) + looks


def test_a_dimension_that_cannot_be_sent_is_not_read_to_its_end(client):
    client.db.run("BEGIN")
    client.db.run(LONG_LIST.format("s.day < '2024-01-02'"))
    read = "SELECT pg_stat_get_xact_tuples_returned('person'::regclass)"
    assert 3000 < client.db.value(read) <= 3000 + 1001
    client.db.run("ROLLBACK")


def test_a_dear_function_is_not_called_for_a_whole_dimension_in_vain(client):
    client.db.run(
        """BEGIN; SET LOCAL track_functions = 'all';
        CREATE FUNCTION dear(int) RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 % 3; END';
        SELECT dear(p.id), count(*) FROM sale s JOIN person p ON p.id = s.buyer
        WHERE s.id % 2400 = 0 GROUP BY 1"""
    )
    assert client.db.value("SELECT calls FROM pg_stat_xact_user_functions") <= 10
    client.db.run("ROLLBACK")


def test_keys_without_statistics_can_be_found_by_an_index(client):
    sql = "SELECT half, count(*) FROM kept s JOIN zone z ON z.id = s.store GROUP BY 1"
    client.check(sql)
    (node,) = totals_nodes(client.db, sql)
    assert "= ANY" in node["Remote Totals"][0]


@pytest.mark.parametrize("match", ["BETWEEN v.id AND v.id + 1", "IN (v.id, v.id + 100)"])
def test_a_few_searches_of_an_index_are_not_given_up_for_a_scan(metered, match):
    client = metered(
        """CREATE TABLE remote.sale AS
        SELECT n % 2000 AS item FROM generate_series(1, 60000) n;
        CREATE INDEX ON remote.sale (item);
        CREATE TABLE vip AS SELECT generate_series(1, 3) AS id; ANALYZE""",
        "estimate",
    )
    client.check(f"SELECT count(*) FROM vip v JOIN sale s ON s.item {match}")
    assert client.trace.totals == 0


@pytest.mark.parametrize(
    "sql",
    [
        f"""WITH r AS ({REGION_SUMS})
        SELECT t.id, r.sum FROM store t JOIN r USING (region)""",
        """SELECT t.id, r.sum FROM store t JOIN (
            SELECT store, sum(qty * weight) FROM sale s JOIN item i ON i.id = s.item
            GROUP BY 1) r ON r.store = t.id""",
    ],
)
def test_a_subquery_that_is_asked_by_key_is_added_up_too(client, sql):
    assert client.check(sql).rows < 60
    (join, *_) = client.db.lookup_nodes(sql)
    assert join["Final Lookup Mode"] == "cached" and client.trace.totals


def test_groups_of_unbounded_text_are_fetched_as_stock_would(client):
    client.check(f"SELECT s.code, s.qty, count(*) {JOINED} GROUP BY 1, 2")
    assert client.trace.totals == 1
    assert set(re.findall(r"FETCH (\d+)", client.meter.last_log)) == {"100"}


def test_a_domain_that_gains_a_constraint_is_checked(client):
    client.db.run(
        """BEGIN; CREATE DOMAIN few AS int;
        CREATE FOREIGN TABLE checked (store int, qty few)
            SERVER plain OPTIONS (schema_name 'remote', table_name 'sale');
        PREPARE p AS SELECT sum(qty) FROM checked s JOIN store t ON t.id = s.store;
        EXECUTE p; ALTER DOMAIN few ADD CHECK (VALUE < 5) NOT VALID"""
    )
    assert client.trace.totals == 1
    with pytest.raises(psycopg2.errors.CheckViolation):
        client.db.run("EXECUTE p")
    client.db.run("ROLLBACK")


def test_a_query_too_large_to_send_is_left_alone(client):
    arms = " ".join(f"WHEN {n} THEN {n % 7}" for n in range(400))
    rows = " UNION ALL ".join(["SELECT item, store FROM old_sale"] * 20)
    sql = f"""SELECT max(CASE item {arms} END)
        FROM ({rows}) s JOIN store t ON t.id = s.store"""
    assert not totals_nodes(client.db, sql, analyze=False)
    assert totals_nodes(client.db, sql.replace(arms, "WHEN 1 THEN 2"), analyze=False)


def test_a_remote_limit_on_files_raises_no_error(metered):
    client = metered(
        """CREATE TABLE remote.sale AS
        SELECT n % 9 AS store, n AS buyer FROM generate_series(1, 120000) n;
        CREATE TABLE store AS SELECT generate_series(0, 8) AS id; ANALYZE""",
        settings="-c temp_file_limit=64kB -c work_mem=2MB",
    )
    sql = f"SELECT count(DISTINCT buyer) {JOINED}"
    assert client.db.value(sql) == 120000
    (node,) = totals_nodes(client.db, sql)
    assert "error" in node["Lookup Note"]


def test_a_table_that_is_known_to_be_small_gets_no_node(client):
    client.db.run("BEGIN; ANALYZE old_sale")
    sql = "SELECT count(*) FROM old_sale s JOIN store t ON t.id = s.store"
    assert totals_nodes(client.db, sql)
    assert not totals_nodes(client.db, f"{sql} WHERE s.id < 99")
    client.db.run("ROLLBACK")


def test_explain_alone_asks_nothing(client):
    client.meter.reset()
    assert totals_nodes(client.db, REGION_SUMS, analyze=False)
    assert client.meter.read(client.db).requests == 0


def test_advise_says_totals_where_they_would_be_sent(client):
    advice = "SELECT read FROM lookupjoin.advise(%s)"
    assert client.db.value(advice, REGION_SUMS) == "totals"
    assert client.db.value(advice, LEFT_ALONE["unique key"]) != "totals"


def test_the_setting_turns_totals_off_or_forces_them(client):
    client.db.set({"lookupjoin.totals": "off"})
    assert not totals_nodes(client.db, REGION_SUMS)
    client.db.set({"lookupjoin.totals": "always"})
    both(client, [LEFT_ALONE["few rows"]])
    assert client.trace.totals == 1


@pytest.mark.parametrize(
    "setting, reason",
    [
        ("statement_timeout=400", "statement_timeout"),
        ("array_nulls=off", "does not show"),
    ],
)
def test_a_remote_setting_can_rule_totals_out(metered, setting, reason):
    client = metered(
        """CREATE TABLE remote.sale AS
        SELECT n % 9 AS store FROM generate_series(1, 99000) n;
        CREATE TABLE store (id) AS VALUES (1), (NULL); ANALYZE""",
        settings=f"-c {setting}",
    )
    (node,) = totals_nodes(client.db, f"SELECT count(*) {JOINED}")
    assert reason in node["Lookup Note"]


SHARDED = "FROM sharded s JOIN store t ON t.id = s.store"


@pytest.fixture
def shards(client):
    """A copy of the sales on four servers, whose sessions each have a name."""
    admin = client.meter.admin
    admin.run(
        """CREATE TABLE remote.whole (LIKE remote.sale) PARTITION BY HASH (id);
        CREATE TABLE sharded (LIKE remote.sale) PARTITION BY HASH (id)"""
    )
    for n in range(4):
        bound = f"FOR VALUES WITH (MODULUS 4, REMAINDER {n})"
        client.meter.add_server(f"shard{n}", application_name=f"shard{n}")
        admin.run(
            f"""CREATE TABLE remote.part{n} PARTITION OF remote.whole {bound};
            CREATE FOREIGN TABLE part{n} PARTITION OF sharded {bound}
                SERVER shard{n} OPTIONS (schema_name 'remote')"""
        )
    admin.run("INSERT INTO remote.whole TABLE remote.sale; ANALYZE remote.whole")
    yield client
    admin.run("DROP SERVER shard0, shard1, shard2, shard3 CASCADE")
    admin.run("DROP TABLE sharded, remote.whole")


def test_no_shard_sends_more_rows_than_there_are_groups(shards):
    sql = f"""SELECT t.region, i.brand, count(*), avg(amount), sum(qty * weight)
        {SHARDED} JOIN item i ON i.id = s.item GROUP BY 1, 2"""
    expected, stock = shards.measure(sql, "off")
    actual, load = shards.measure(sql)
    assert_same_rows(actual, expected)
    assert not harm(load, stock)
    sent = shards.meter.admin.run(
        r"SELECT rows FROM pg_stat_statements WHERE query ~ 'remote\.part\d.*GROUP BY'"
    )
    assert len(sent) == 4 and all(0 < rows <= len(expected) for (rows,) in sent)


def test_shards_give_no_distinct_count_or_outer_join_of_their_own(shards):
    shards.check(f"SELECT t.region, count(DISTINCT qty) {SHARDED} GROUP BY 1")
    shards.check(
        """SELECT t.region, count(*), count(s.id)
        FROM store t LEFT JOIN sharded s ON s.store = t.id GROUP BY 1"""
    )
    assert shards.trace.totals == 2


def test_a_shard_that_is_pruned_is_not_read(shards):
    """One has a row that is not its own, which shows if it is read."""
    shards.meter.admin.run(
        """ALTER TABLE remote.whole DETACH PARTITION remote.part0;
        INSERT INTO remote.part0 SELECT * FROM remote.sale WHERE id = 5"""
    )
    shards.db.set({"lookupjoin.totals": "always"})
    try:
        for value in ("(SELECT 5)", "5 + current_date - current_date"):
            assert both(shards, [f"SELECT count(*) {SHARDED} WHERE s.id = {value}"]) == [
                (1,)
            ]
    finally:
        shards.meter.admin.run("DROP TABLE remote.part0")
    assert shards.trace.totals == 1


def test_shards_work_at_the_same_time(shards):
    """The first waits for a lock, and meanwhile the others have all been asked."""
    admin = shards.meter.admin
    sql = f"SELECT count(*) {SHARDED}"
    asked = """SELECT pg_stat_clear_snapshot(); SELECT count(*) = 4 FROM pg_stat_activity
        WHERE application_name ~ '^shard' AND query ~ 'HAVING'"""
    shards.db.run("BEGIN; SELECT lookupjoin.advise(%s)", sql)
    admin.run("BEGIN; LOCK remote.part0")
    with running(shards.db, sql) as query:
        try:
            wait_for(lambda: admin.value(asked))
        finally:
            admin.run("ROLLBACK")
        assert query.result(30)[0][0] > 0
    shards.db.run("ROLLBACK")

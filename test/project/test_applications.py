"""The programs of docs/applications.md, run with the real drivers, and its rules."""

import re

import psycopg
import pytest
import sqlalchemy
from pages import PAGES, run_examples

from harness.process import HOST, ROOT, run
from harness.server import PRELOAD, throwaway

PAGE = (ROOT / "docs/applications.md").read_text()
EXAMPLE = re.compile(r"^```(python|java)\n(.*?)^```\n\n```text\n(.*?)^```$", re.M | re.S)
JDBC_DRIVER = "/usr/share/java/postgresql.jar"
REQUESTS = "SELECT sum(requests)::int FROM lookupjoin.stats"
JOIN = "SELECT o.id, c.name FROM orders o JOIN customer c ON c.id = o.customer_id"
GET = "SELECT (lookupjoin.get(NULL::customer, {})).name"
JAVA = """
import java.sql.*;

class Example {
    public static void main(String[] arguments) throws SQLException {
        try (var conn = DriverManager.getConnection(arguments[0])) {
            %s
            var requests = conn.createStatement().executeQuery("%s");
            requests.next();
            System.out.println(requests.getInt(1));
        }
    }
}"""
# Each example, by words that only it has, and the requests that the page promises.
FEW = range(2, 10)
PYTHON_EXAMPLES = {"%s::int)": [2], "unnest": [1], "joinedload": [1], "itersize": FEW}
JAVA_EXAMPLES = {"setInt": [1], "setObject": [1], "setFetchSize": FEW}


def example(words):
    (found,) = [(code, out) for _, code, out in EXAMPLE.findall(PAGE) if words in code]
    return found


@pytest.fixture(scope="module")
def shop(installation):
    with throwaway(installation, PRELOAD) as server:
        run_examples(server, PAGES["applications.md"][0])
        yield server
        server.check_log()


@pytest.fixture
def conn(shop):
    with psycopg.connect(shop.conninfo(), autocommit=True) as connection:
        yield connection


@pytest.fixture
def engine(shop):
    """Of one connection."""
    url = f"postgresql://postgres@{HOST}:{shop.port}/postgres"
    made = sqlalchemy.create_engine(url, poolclass=sqlalchemy.pool.StaticPool)
    yield made
    made.dispose()


@pytest.fixture
def java(shop, tmp_path):
    """java(statements) returns what they print, and the requests that they made."""

    def run_statements(code):
        (tmp_path / "Example.java").write_text(JAVA % (code, REQUESTS))
        url = f"jdbc:postgresql://{HOST}:{shop.port}/postgres?user=postgres"
        printed = run("java", "-cp", JDBC_DRIVER, tmp_path / "Example.java", url)
        *lines, requests = printed.splitlines(keepends=True)
        return "".join(lines), int(requests)

    return run_statements


def value(conn, query, *parameters):
    return conn.execute(query, parameters or None).fetchone()[0]


def requests_of(engine):
    with engine.connect() as connection:
        return connection.exec_driver_sql(REQUESTS).scalar()


def test_every_program_is_run():
    programs = re.findall(r"^```(?:python|java)$", PAGE, re.M)
    assert len(programs) == len({example(w) for w in PYTHON_EXAMPLES | JAVA_EXAMPLES})


@pytest.mark.parametrize("words", PYTHON_EXAMPLES)
def test_python(conn, engine, capsys, words):
    code, shown = example(words)
    exec(code, {"conn": conn, "engine": engine})
    assert capsys.readouterr().out == shown
    assert (value(conn, REQUESTS) or requests_of(engine)) in PYTHON_EXAMPLES[words]


@pytest.mark.parametrize("words", JAVA_EXAMPLES)
def test_java(java, words):
    code, shown = example(words)
    printed, requests = java(code)
    assert printed == shown and requests in JAVA_EXAMPLES[words]


def test_an_orms_join_to_the_foreign_table(engine, capsys):
    code, shown = example("joinedload")
    sent = []
    sqlalchemy.event.listen(
        engine, "before_cursor_execute", lambda *event: sent.append(event[2])
    )
    exec(code.replace('"public"', '"erp"'), {"engine": engine})
    assert capsys.readouterr().out == shown
    with engine.connect() as connection:
        plan = connection.exec_driver_sql(f"EXPLAIN ANALYZE {sent[-1]}").scalars().all()
    assert "Lookup Requests: 1  Lookup Keys Sent: 1000" in "".join(plan)


@pytest.mark.parametrize(
    "key, name",
    [("42", "Customer 42"), (42, "Customer 42"), (2**40, None), (None, None)],
)
def test_psycopg_without_the_cast(conn, key, name):
    assert value(conn, GET.format("%s"), key) == name


def test_jdbc_without_the_cast(java):
    """Often enough for the driver to prepare the statement on the server."""
    calls = ["setInt(1, 42)", 'setString(1, "42")', 'setObject(1, "42", Types.OTHER)']
    calls += ["setLong(1, 1L << 40)", "setNull(1, Types.INTEGER)"]
    code = f'var query = conn.prepareStatement("{GET.format("?")}");'
    for call in calls:
        code += f"""for (int n = 0; n < 12; n++) {{
            query.{call};
            var rows = query.executeQuery();
            rows.next();
            System.out.println(rows.getString(1));
        }}"""
    assert java(code)[0] == "Customer 42\n" * 36 + "null\n" * 24


@pytest.mark.parametrize(
    "columns, cast, key",
    [(["k"], "bytea", r"\x01ff"), (["a", "b", "c", "d"], "int", "1")],
)
def test_parameters_that_need_the_cast(conn, columns, cast, key):
    listed = ", ".join(f"'{key}'::{cast} AS {column}" for column in columns)
    has = f"SELECT lookupjoin.has(NULL::l{', %s' * len(columns)})"
    keys = [key] * len(columns)
    with conn.transaction(force_rollback=True):
        create = "SELECT lookupjoin.create_lookup('l', %s, query => %s)"
        conn.execute(create, [", ".join(columns), f"SELECT {listed}"])
        assert value(conn, has.replace("%s", f"%s::{cast}"), *keys) is True
        with pytest.raises(psycopg.errors.lookup("42P18")):
            value(conn, has, *keys)


def test_keys_that_are_missing_or_invalid(conn):
    def rows(query):
        return conn.execute(query, ["0"]).fetchall()

    assert rows("SELECT * FROM lookupjoin.get(NULL::customer, %s)") == [(None, None)]
    assert rows("SELECT * FROM customer WHERE id = %s") == []
    with pytest.raises(psycopg.errors.lookup("P0002")):
        rows("SELECT lookupjoin.get_or_error(NULL::customer, %s)")
    with pytest.raises(psycopg.errors.lookup("22P02")):
        value(conn, GET.format("%s"), "forty-two")


@pytest.mark.parametrize("table", ["customer", "erp.customer"])
def test_a_prepared_statement_keeps_no_rows(conn, table):
    query = f"SELECT c.name FROM unnest(%s::int[]) k JOIN {table} c ON c.id = k"
    replace = """SELECT lookupjoin.create_lookup('customer', 'id', 'erp.customer',
                                                 replace => true)"""
    conn.execute("SET plan_cache_mode = force_generic_plan")
    for n in range(12):
        conn.execute("UPDATE remote.customer SET name = %s WHERE id = 1", [f"Ada {n}"])
        assert sorted(conn.execute(query, [[1, n + 2]])) == [
            (f"Ada {n}",),
            (f"Customer {n + 2}",),
        ]
        if n == 8:
            conn.execute(replace)
    prepared = "SELECT name FROM pg_prepared_statements WHERE statement ~ 'unnest'"
    plan = value(conn, f"EXPLAIN EXECUTE {value(conn, prepared)}('{{1}}')")
    assert "LookupJoin" in plan


COMPUTED = JOIN.replace("o.customer_id", "o.customer_id::text::int")
SORTED_FIRST = """SELECT o.id, c.name
    FROM (SELECT id, customer_id::text::int AS key FROM orders ORDER BY key) o
    JOIN customer c ON c.id = o.key"""


@pytest.mark.parametrize(
    "query, requests",
    [
        (GET.format("customer_id") + " FROM orders", [1000]),
        (COMPUTED, [1000]),
        (SORTED_FIRST, FEW),
    ],
    ids=["get", "computed", "sorted first"],
)
def test_what_a_cursor_asks_one_key_at_a_time(conn, query, requests):
    whole = conn.execute(query).fetchall()
    assert value(conn, REQUESTS) == 1
    with conn.transaction(), conn.cursor("pieces") as cursor:
        assert list(cursor.execute(query)) == whole
    assert value(conn, REQUESTS) - 1 in requests


def test_kinds_of_cursor(conn):
    query = JOIN.replace("customer c", "erp.customer c")
    first, second = (1, "Customer 501"), (2, "Customer 1002")
    assert "LookupJoin" in value(conn, f"EXPLAIN DECLARE c CURSOR FOR {query}")
    with conn.cursor("held", withhold=True) as cursor:
        assert len(cursor.execute(query).fetchall()) == 998
    with conn.transaction(), conn.cursor("both_ways", scrollable=True) as cursor:
        assert cursor.execute(query).fetchmany(2) == [first, second]
        cursor.scroll(-2)
        assert cursor.fetchone() == first
    with conn.transaction(force_rollback=True), conn.cursor("locking") as cursor:
        assert cursor.execute(f"{query} FOR UPDATE OF o").fetchmany(2)[1] == second
        delete = "DELETE FROM orders WHERE CURRENT OF locking RETURNING id"
        assert value(conn, delete) == 2

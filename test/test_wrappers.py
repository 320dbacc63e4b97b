"""Lookup sides behind other wrappers: MariaDB, SQLite, a CSV file, a key-value store."""

import csv
import itertools
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from joins import MODES, assert_same_rows, by_key, checked_nodes, every_mode, use
from psycopg2 import errors

from tools.mariadb import mariadb

WORDS = ["a", "A", "a ", "o'n", "''", 'q"', "b\\s", "end\\", "x,y", "{a,b}", "é", "É"]
WORDS += ["😀", "", " ", "NULL", "two\nlines", "?", "%", "$1", "') OR ('1'='1"]
# column: its type in PostgreSQL, MariaDB and SQLite; keys stored; keys only asked for
COLUMNS = {
    "word": ("text", "varchar(20)", "TEXT", WORDS, ["B", "e"]),
    "code": ("varchar(20)", "varchar(20)", "TEXT", WORDS, ["a  "]),
    "padded": ("char(5)", "char(5)", "TEXT", ["a", "A", "abcde", ""], ["b"]),
    "small": ("int", "int", "INTEGER", ["-5", "0", "7"], ["2147483647"]),
    "big": (
        "bigint",
        "bigint",
        "BIGINT",
        [str(2**63 - 1), str(2**53 + 1)],
        [str(2**53)],
    ),
    "amount": (
        "numeric",
        "decimal(30, 10)",
        "REAL",
        ["1.5", "-0.1", "12345678901234567890.0123456789"],
        ["1.50", "NaN", "Infinity"],
    ),
    "ratio": ("real", "float", "REAL", ["0.1", "2"], ["NaN"]),
    "measure": ("float8", "double", "REAL", ["0.30000000000000004"], ["0.3", "Infinity"]),
    "day": ("date", "date", "DATE", ["2020-02-03"], ["infinity", "0044-03-15 BC"]),
    "moment": ("timestamp", "datetime(6)", "DATETIME", ["2020-02-03 04:05:06.789"], []),
    "flag": ("boolean", "boolean", "BOOLEAN", ["0", "1"], []),
}
FILLER_ROWS = 1000


def declared(position):
    return ", ".join(["id int", *(f"{k} {v[position]}" for k, v in COLUMNS.items())])


def key_rows(*positions):
    columns = [[key for p in positions for key in v[p]] for v in COLUMNS.values()]
    return [(n, *keys) for n, keys in enumerate(itertools.zip_longest(*columns))]


def stored_rows():
    """Each awkward key twice, NULLs, and then plain keys that few main rows ask for."""
    filler = [
        (n, f"w{n}", f"c{n}", None, n, n, *[None] * (len(COLUMNS) - 5))
        for n in range(100, 100 + FILLER_ROWS)
    ]
    return key_rows(3, 3) + filler


@pytest.fixture(scope="module")
def maria():
    """MariaDB's default collation ignores case and trailing spaces."""

    def quoted(value):
        return "NULL" if value is None else f"_utf8mb4 X'{str(value).encode().hex()}'"

    rows = ", ".join(f"({', '.join(map(quoted, row))})" for row in stored_rows())
    with mariadb() as running:
        running.run("ALTER DATABASE test CHARSET utf8mb4")
        running.run(f"CREATE TABLE things ({declared(1)}, KEY (small), KEY (word))")
        running.run(f"INSERT INTO things VALUES {rows}")
        yield running


# Each of these makes the server "s", and returns the options of a table on it.


def mysql_fdw(request, db, folder):
    request.getfixturevalue("maria").declare(db, "s")
    db.run("ALTER SERVER s OPTIONS (character_set 'utf8mb4')")
    return "dbname 'test', table_name 'things'"


def ogr_fdw(request, db, folder):
    with closing(sqlite3.connect(folder / "erp.sqlite")) as file, file:
        file.execute(f"CREATE TABLE things ({declared(2)})")
        file.execute("CREATE INDEX by_word ON things (word)")
        marks = ", ".join("?" * (1 + len(COLUMNS)))
        file.executemany(f"INSERT INTO things VALUES ({marks})", stored_rows())
    options = f"datasource '{folder}/erp.sqlite', format 'SQLite'"
    db.run(f"CREATE SERVER s FOREIGN DATA WRAPPER ogr_fdw OPTIONS ({options})")
    return "layer 'things'"


def file_fdw(request, db, folder):
    with open(folder / "things.csv", "w", newline="", encoding="utf-8") as file:
        rows = [["-" if value is None else value for value in r] for r in stored_rows()]
        csv.writer(file).writerows(rows)
    db.run("CREATE SERVER s FOREIGN DATA WRAPPER file_fdw")
    return f"filename '{folder}/things.csv', format 'csv', null '-'"


@pytest.fixture
def things(request, db, scratch):
    """The foreign table "things", and "main", which holds keys found and not found."""
    name = request.param.__name__
    if not db.run("SELECT FROM pg_available_extensions WHERE name = %s", name):
        pytest.skip(f"{name} is not installed for this PostgreSQL")
    db.run(f"CREATE EXTENSION {name}")
    options = request.param(request, db, scratch)
    db.run(
        f"""CREATE FOREIGN TABLE things ({declared(0)}) SERVER s OPTIONS ({options});
        CREATE TABLE main ({declared(0)});
        INSERT INTO main SELECT * FROM things WHERE id < 100 + 5"""
    )
    for row in key_rows(3, 4):
        db.run("INSERT INTO main VALUES %s", row)
    db.run("ANALYZE main")


def wrappers(*which):
    return pytest.mark.parametrize("things", which, indirect=True)


def join_on(*conditions, main="main"):
    on = " AND ".join(conditions)
    return f"SELECT m.id, t.id, t.word FROM {main} m LEFT JOIN things t ON {on}"


def check_every_mode(db, sql):
    """Stock's hash join sends no keys, so its answer is not the wrapper's opinion."""
    for mode, batch_size in [("cached", 3), *((mode, 10000) for mode in MODES)]:
        print(mode, batch_size, sql)
        use(db, mode, batch_size=batch_size)
        checked_nodes(db, sql)


@wrappers(mysql_fdw, ogr_fdw, file_fdw)
def test_keys_of_every_type(db, things):
    for column in COLUMNS:
        check_every_mode(db, join_on(f"t.{column} = m.{column}"))


@wrappers(mysql_fdw, ogr_fdw, file_fdw)
def test_composite_cross_type_and_null_keys(db, things):
    check_every_mode(db, join_on("t.word = m.word", "t.small = m.small"))
    check_every_mode(db, join_on("t.code = m.word", "t.day = m.day", "t.id > 0"))
    check_every_mode(db, join_on("t.small = m.big"))
    check_every_mode(db, join_on("t.word IS NOT DISTINCT FROM m.word"))
    check_every_mode(db, join_on("t.small IS NOT DISTINCT FROM m.small", "t.id = m.id"))


@wrappers(mysql_fdw, ogr_fdw)
def test_datestyle_does_not_lose_rows(db, things):
    db.run("SET DateStyle = 'SQL, DMY'")
    check_every_mode(db, join_on("t.day = m.day"))
    check_every_mode(db, join_on("t.moment = m.moment"))


@wrappers(mysql_fdw, ogr_fdw)
def test_requests_fetch_little_and_warn_of_nothing(db, things):
    use(db, "cached")
    db.connection.notices.clear()
    for column in ("small", "word", "code"):
        (node,) = checked_nodes(db, join_on(f"t.{column} = m.{column}"))
        assert node["Final Lookup Mode"] == "cached", column
        assert node["Lookup Requests"] < 5, column
        assert node["Lookup Rows Fetched"] < FILLER_ROWS / 10, column
    assert not db.connection.notices


@wrappers(mysql_fdw, ogr_fdw)
def test_many_keys_and_long_keys_fit_in_requests(db, things):
    use(db, "cached", memory_limit="64MB")
    db.run(
        "CREATE TABLE many AS SELECT id, 'w' || id AS word"
        " FROM generate_series(1, 2500) id"
    )
    db.run(
        "CREATE TABLE long AS SELECT id, repeat(word, 4000) AS word FROM many LIMIT 1200"
    )
    checked_nodes(db, join_on("t.small = m.id", main="many"))
    checked_nodes(db, join_on("t.word = m.word", main="many"))
    checked_nodes(db, join_on("t.word = m.word", "t.small = m.id", main="many"))
    checked_nodes(db, join_on("t.word = m.word", main="long"))


def assert_request_fails_with_advice(db, error):
    sql = join_on("t.word = m.word")
    use(db, "cached")
    with pytest.raises(error, match="SET lookupjoin.mode = once"):
        db.run(sql)
    use(db, "once")
    checked_nodes(db, sql)


@wrappers(mysql_fdw)
def test_a_key_that_mariadb_cannot_encode_is_explained(db, things, maria):
    maria.run("CREATE OR REPLACE TABLE latin (id int, word varchar(9)) CHARSET latin1")
    maria.run("INSERT INTO latin VALUES (1, 'a'), (2, 'é')")
    db.run("ALTER FOREIGN TABLE things OPTIONS (SET table_name 'latin')")
    assert_request_fails_with_advice(db, errors.FdwUnableToCreateExecution)


def test_a_key_that_a_remote_database_cannot_encode_is_explained(db, new_server):
    remote = new_server({})
    remote.client("createdb", "-ELATIN1", "-lC", "-Ttemplate0", "latin")
    with remote.connect("latin") as latin:
        latin.run("CREATE TABLE things (id, word) AS VALUES (1, 'a'), (2, 'é')")
    db.add_server("s", remote.port, "latin")
    db.run("CREATE FOREIGN TABLE things (id int, word text) SERVER s")
    db.run("CREATE TABLE main AS SELECT 1 AS id, unnest(%s) AS word", WORDS)
    assert_request_fails_with_advice(db, errors.UntranslatableCharacter)


@wrappers(file_fdw)
@by_key
def test_a_file_is_read_once(db, things, mode):
    use(db, mode, batch_size=2)
    (node,) = checked_nodes(db, join_on("t.word = m.word"))
    assert node["Final Lookup Mode"] == "once"
    assert node["Lookup Note"]
    assert node["Lookup Rows Fetched"] == len(stored_rows())


@pytest.fixture(scope="module")
def kv_library(installation):
    installation.install(Path(__file__).parent / "kv_fdw")


def visit_store(db, filter_option, keys):
    """Join so many distinct keys, each twice, to the store; count its gets and scans."""
    db.run(
        f"""CREATE FUNCTION kv_fdw_handler() RETURNS fdw_handler AS 'kv_fdw' LANGUAGE c;
        CREATE FOREIGN DATA WRAPPER kv HANDLER kv_fdw_handler;
        CREATE SERVER kv FOREIGN DATA WRAPPER kv;
        CREATE FOREIGN TABLE store (key int, value int)
            SERVER kv OPTIONS (filter '{filter_option}');
        CREATE TABLE main AS SELECT n % {keys} AS key
            FROM generate_series(1, 2 * {keys}) n;
        ANALYZE main"""
    )
    sql = "SELECT key, value FROM main LEFT JOIN store USING (key)"
    assert db.lookup_nodes(sql, analyze=False)
    assert_same_rows(db.run(sql), [(key, key * 10 or None) for key in range(keys)] * 2)
    return Counter(notice.split()[-1] for notice in db.connection.notices)


@pytest.mark.parametrize("filter_option", ["take", "keep"])
@pytest.mark.parametrize("mode, gets", [("reload", 40), ("cached", 20), ("auto", 20)])
def test_a_store_is_asked_key_by_key(db, kv_library, filter_option, mode, gets):
    use(db, mode)
    visits = visit_store(db, filter_option, keys=20)
    assert visits["get"] == gets
    assert visits["scan"] <= 1, "it takes one try to learn that the store ignores ORs"


@every_mode
def test_a_store_that_cannot_filter_is_not_scanned_for_each_key(db, kv_library, mode):
    use(db, mode, batch_size=2)
    assert visit_store(db, "none", keys=20) in ({"scan": 1}, {"scan": 2})

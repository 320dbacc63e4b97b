"""Lookup sides behind real wrappers: MariaDB, SQLite and a CSV file."""

import csv
import itertools
import sqlite3
from contextlib import closing

import pytest
from joins import MODES, assert_same_rows, by_key, checked_nodes, need_wrapper
from joins import stock_rows, use

from harness.mariadb import mariadb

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
    "day": (
        "date",
        "date",
        "DATE",
        ["2020-02-03", "9999-12-31"],
        ["infinity", "0044-03-15 BC"],
    ),
    "moment": (
        "timestamp",
        "datetime(6)",
        "DATETIME",
        ["2020-02-03 04:05:06.789", "1969-12-31 00:00:00"],
        ["infinity", "0044-03-15 12:00 BC", "12020-02-03"],
    ),
    "flag": ("boolean", "boolean", "BOOLEAN", ["0", "1"], []),
}
FILLER_ROWS = 1000
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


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
    need_wrapper(db, request.param.__name__)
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


@wrappers(mysql_fdw)
@pytest.mark.parametrize(
    "column, coarser",
    [
        ("moment", "date"),
        ("moment", "timestamp(0)"),
        ("moment", "timestamp(2)"),
        ("amount", "numeric(30, 0)"),
        ("amount", "numeric(30, 3)"),
    ],
)
def test_a_column_that_is_declared_coarser_loses_no_row(db, things, column, coarser):
    db.run(
        f"""ALTER FOREIGN TABLE things ALTER {column} TYPE {coarser};
        CREATE TABLE seen AS SELECT id, {column} FROM things WHERE id < 100"""
    )
    sql = join_on(f"t.{column} = m.{column}", main="seen")
    check_every_mode(db, sql)
    use(db, "cached")
    assert checked_nodes(db, sql)[0]["Lookup Rows Fetched"] < 10


@wrappers(mysql_fdw)
@pytest.mark.parametrize(
    "real, stored, declared, is_sent",
    [
        ("varchar(9)", ["007", "7", " 8", "+9"], "int", False),
        ("enum('30', '20', '10')", ["10", "20", "30"], "int", False),
        ("varchar(20)", ["20240105", "2024-1-6", "Jan 7 2024"], "date", False),
        ("year", ["1999", "2025"], "int", False),
        ("float", ["0.1", "1234.5678"], "numeric", False),
        ("binary(8)", ["ab", "c"], "text", False),
        ("int", ["5", "60"], "char(4)", False),
        ("char(32)", ["a" * 32], "uuid", False),
        ("char(36) COLLATE utf8mb4_bin", [UUID.upper()], "uuid", False),
        ("char(36)", [UUID.upper()], "uuid", True),
        ("uuid", [UUID], "uuid", True),
        ("enum('30', '20', '10')", ["10", "20", "30"], "text", True),
        ("decimal(9) unsigned zerofill", ["7", "8"], "int", True),
        ("double", ["0.1", "1234.5678"], "numeric", True),
    ],
)
def test_a_column_that_is_declared_as_another_type_loses_no_row(
    db, things, maria, real, stored, declared, is_sent
):
    maria.run(
        f"""CREATE OR REPLACE TABLE `o'dd` (id int, K {real}, word text);
        INSERT INTO `o'dd` (id) SELECT seq FROM seq_1_to_3000;
        INSERT INTO `o'dd` VALUES {", ".join(f"(0, '{v}', '{v}')" for v in stored)}"""
    )
    db.run(
        f"""DROP FOREIGN TABLE things;
        CREATE FOREIGN TABLE things (id int, k {declared}, word text)
            SERVER s OPTIONS (dbname 'test', table_name 'o''dd');
        CREATE TABLE seen AS SELECT id, k FROM things WHERE id = 0"""
    )
    sql = join_on("t.k = m.k", main="seen")
    check_every_mode(db, sql)
    use(db, "cached")
    assert (checked_nodes(db, sql)[0].get("Lookup Keys Sent", 0) > 0) == is_sent
    for (value,) in db.run("SELECT k::text FROM seen"):
        db.set({"app.k": value})
        for op in ("=", ">=", "<="):
            sql = f"""SELECT word FROM things
                WHERE k {op} current_setting('app.k')::{declared}"""
            assert_same_rows(db.run(sql), stock_rows(db, sql))


@wrappers(mysql_fdw)
def test_a_change_of_the_real_type_is_seen(db, things, maria):
    maria.run("CREATE OR REPLACE TABLE changing (id int, small int, word text)")
    db.run("ALTER FOREIGN TABLE things OPTIONS (SET table_name 'changing')")
    sql = join_on("t.small = m.small")
    check_every_mode(db, sql)
    maria.run(
        """ALTER TABLE changing MODIFY small varchar(9);
        INSERT INTO changing VALUES (1, '007', 'found')"""
    )
    check_every_mode(db, sql)
    assert "found" in {word for *_, word in db.run(sql)}


@wrappers(mysql_fdw, ogr_fdw)
def test_requests_fetch_little_and_warn_of_nothing(db, things):
    use(db, "cached")
    db.run("DELETE FROM main WHERE word !~ '^[ -~]*$' OR code !~ '^[ -~]*$'")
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


@wrappers(mysql_fdw)
def test_a_key_that_mariadb_cannot_encode(db, things, maria):
    maria.run("CREATE OR REPLACE TABLE latin (id int, word varchar(9)) CHARSET latin1")
    maria.run("INSERT INTO latin VALUES (1, 'a'), (2, 'é')")
    db.run(
        """DROP FOREIGN TABLE things;
        CREATE FOREIGN TABLE things (id int, word text)
            SERVER s OPTIONS (dbname 'test', table_name 'latin')"""
    )
    check_every_mode(db, join_on("t.word = m.word"))
    check_named_lookups(db, "word")


def test_a_key_that_a_remote_database_cannot_encode(db, new_server):
    remote = new_server({})
    remote.client("createdb", "-ELATIN1", "-lC", "-Ttemplate0", "latin")
    with remote.connect("latin") as latin:
        latin.run("CREATE TABLE things (id, word) AS VALUES (1, 'a'), (2, 'é')")
    db.add_server("s", remote.port, "latin")
    db.run(
        """CREATE TABLE things (id int, word text) PARTITION BY LIST (id);
        CREATE FOREIGN TABLE shard PARTITION OF things DEFAULT
            SERVER s OPTIONS (table_name 'things');
        CREATE TABLE main AS SELECT 1 AS id, text 'é' AS word"""
    )
    use(db, "cached")
    (node,) = checked_nodes(db, join_on("t.word = m.word"))
    assert node["Lookup Rows Fetched"] == 1

    db.run("INSERT INTO main SELECT 2, unnest(%s)", WORDS)
    check_every_mode(db, join_on("t.word = m.word"))
    check_named_lookups(db, "word", per_key=False)


@wrappers(file_fdw)
@by_key
def test_a_file_is_read_once(db, things, mode):
    use(db, mode, batch_size=2)
    (node,) = checked_nodes(db, join_on("t.word = m.word"))
    assert node["Final Lookup Mode"] == "once"
    assert node["Lookup Note"]
    assert node["Lookup Rows Fetched"] == len(stored_rows())


def check_named_lookups(db, column, per_key=True):
    """Lookups that are asked by a filter, and by $1, against a local copy."""
    db.run("CREATE EXTENSION IF NOT EXISTS lookupjoin")
    db.run("CREATE TABLE IF NOT EXISTS copy AS TABLE things")
    join = f"SELECT m.id, t.id FROM main m JOIN {{}} t USING ({column})"
    probes = f"SELECT m.id, t.id FROM main m, lookupjoin.get_all(NULL::l, m.{column}) t"
    expected = stock_rows(db, join.format("copy"))
    assert expected
    select = f"SELECT id, {column} FROM things"
    # What such a query returns is its answer, so it does its own second check.
    matches = f"WHERE {column} = $1"
    takes_key = f"SELECT * FROM ({select} {matches} OFFSET 0) t {matches}"
    for query in [select, takes_key] if per_key else [select]:
        for mode, sql in ("cached", join.format("l")), ("reload", probes):
            print(mode, query)
            db.run(
                """DROP FOREIGN TABLE IF EXISTS l;
                SELECT lookupjoin.create_lookup('l', %s, query => %s, mode => %s,
                                                on_duplicate => 'all')""",
                *(column, query, mode),
            )
            assert_same_rows(db.run(sql), expected)


@wrappers(mysql_fdw, ogr_fdw, file_fdw)
def test_named_lookups_with_keys_of_every_type(db, things):
    for column in COLUMNS:
        check_named_lookups(db, column)


@wrappers(mysql_fdw)
def test_a_query_with_a_parameter_finds_what_it_finds_with_a_literal(db, things):
    db.run("CREATE EXTENSION lookupjoin")
    for column, key in ("word", "a"), ("word", "é"), ("code", "É"), ("padded", "a"):
        query = f"SELECT id FROM things WHERE {column} = "
        db.run(
            """SELECT lookupjoin.create_lookup('l', 'k', query => %s, replace => true,
                                               on_duplicate => 'all')""",
            f"{query} $1",
        )
        expected = db.run(f"{query} %s", key)
        assert len(expected) > 2  # the key's own rows, and those in another case
        found = db.run("SELECT id FROM lookupjoin.get_all(NULL::l, %s)", key)
        assert_same_rows(found, expected)


@wrappers(mysql_fdw, ogr_fdw)
def test_a_parameter_reaches_the_server(db, things):
    """The rows that the scans of a request drop are those that were sent in vain."""
    db.run(
        """CREATE EXTENSION lookupjoin;
        SELECT lookupjoin.create_lookup('l', 'word',
            query => 'SELECT id FROM things WHERE word = $1');
        LOAD 'auto_explain'"""
    )
    explain = {"min_duration": 0, "analyze": True, "nested_statements": True}
    db.set({f"auto_explain.log_{name}": value for name, value in explain.items()})
    db.set({"auto_explain.log_level": "notice"})
    db.connection.notices.clear()
    assert db.value("SELECT (lookupjoin.get(NULL::l, 'w500')).id") == 500
    (request,) = [plan for plan in db.connection.notices if "Foreign Scan" in plan]
    assert "Rows Removed by Filter" not in request


def test_a_file_in_another_encoding(db, scratch):
    """ogr_fdw converts its rows, but not a filter."""
    need_wrapper(db, "ogr_fdw")
    rows = "".join(f"{n},{word}\n" for n, word in enumerate(["a", "é", "Éa", "b"]))
    (scratch / "things.csv").write_text(f"id,word\n{rows}", encoding="latin-1")
    db.run(
        f"""CREATE SERVER s FOREIGN DATA WRAPPER ogr_fdw OPTIONS (format 'CSV',
            datasource '{scratch}/things.csv', character_encoding 'LATIN1');
        CREATE FOREIGN TABLE things (id text, word text)
            SERVER s OPTIONS (layer 'things');
        CREATE TABLE main AS TABLE things"""
    )
    assert db.value("SELECT id FROM main WHERE word = 'é'") == "1"
    check_every_mode(db, join_on("t.word = m.word"))
    check_named_lookups(db, "word")

"""Text keys and subqueries behind mysql_fdw, in the ways that people set MariaDB up."""

import pytest
from joins import assert_same_rows, checked_nodes, need_wrapper, stock_rows, use
from joins import wait_for

from harness.mariadb import mariadb
from harness.session import plan_nodes

LATIN = [
    "Müller",
    "MÜLLER",
    "muller",
    "Œuvre€",
    "Ÿves",
    "o'n",
    'q"',
    "x,y",
    "{a}",
    "NULL",
]
LATIN += ["b\\s", "end\\", "", " ", "Pad", "Pad  ", "100%", "a_b", "IDA@x.de", "Straße"]
BEYOND = ["Łukasz", "Жанна", "İz", "\u212aelvin"]
FILLER_ROWS = 3000
COLUMNS = {
    "varchar(20) CHARSET latin1": LATIN,
    "char(20) CHARSET latin1 COLLATE latin1_bin": LATIN,
    "varchar(20) CHARSET utf8mb3": LATIN + BEYOND,
    "varchar(20) CHARSET utf8mb4": LATIN + BEYOND + ["😀"],
    "varchar(20) COLLATE utf8mb4_nopad_bin": LATIN + BEYOND + ["😀"],
    "varchar(20) COLLATE utf8mb4_unicode_520_nopad_ci": LATIN + BEYOND + ["😀"],
    "varchar(20) CHARSET ascii": [word for word in LATIN if word.isascii()],
    "varchar(20) COLLATE utf8mb4_turkish_ci": LATIN + BEYOND,
    "varchar(20) CHARSET utf16": LATIN + BEYOND,
    "varbinary(20)": LATIN + BEYOND,
}
KEYS = {
    "text": ["t.word = m.word", "lower(t.word) = lower(m.word)"],
    "varchar(20)": ["t.word = m.padded", "upper(t.word) = upper(m.word)"],
    "char(20)": ["t.word = m.padded", "t.word = m.word", "lower(t.word) = lower(m.word)"],
}
# Where these can find no better filter, they may fetch the table.
UNUSUAL = ("ascii", "turkish", "binary")


@pytest.fixture(scope="module")
def maria():
    with mariadb() as running:
        yield running


@pytest.fixture
def words(maria, db):
    """words(column, stored) makes the foreign table of that name, and "main"."""
    need_wrapper(db, "mysql_fdw")
    maria.declare(db, "s")
    db.run("ALTER SERVER s OPTIONS (character_set 'utf8mb4')")

    def make(column, stored):
        rows = [f"({n}, _utf8mb4 X'{w.encode().hex()}')" for n, w in enumerate(stored)]
        maria.run(
            f"""CREATE OR REPLACE TABLE words (id int KEY, word {column}, KEY (word));
            INSERT INTO words VALUES {", ".join(rows)}, (99, NULL);
            INSERT INTO words SELECT 100 + seq, concat('W', seq)
            FROM seq_1_to_{FILLER_ROWS}"""
        )
        db.run(
            """CREATE FOREIGN TABLE words (id int, word text) SERVER s
                OPTIONS (dbname 'test');
            CREATE TABLE main AS SELECT id::int, word, word::char(20) AS padded
            FROM unnest(%s) WITH ORDINALITY u (word, id)""",
            LATIN + BEYOND + ["😀", None] + [f"W{n}" for n in range(100)],
        )

    return make


def check_keys(db, by_key):
    for declared, conditions in KEYS.items():
        db.run(f"ALTER FOREIGN TABLE words ALTER word TYPE {declared}")
        for condition in conditions:
            sql = f"SELECT m.id, t.id FROM main m LEFT JOIN words t ON {condition}"
            print(declared, sql)
            use(db, "reload")
            checked_nodes(db, sql.replace("main", "(SELECT * FROM main LIMIT 30)"))
            use(db, "cached")
            (node,) = checked_nodes(db, sql)
            if by_key:
                assert node["Final Lookup Mode"] == "cached", node
                assert node["Lookup Requests"] < 3 and node["Lookup Rows Fetched"] < 200


@pytest.mark.parametrize("column", COLUMNS)
def test_text_is_asked_by_key(db, words, column):
    words(column, COLUMNS[column])
    check_keys(db, by_key=not any(word in column for word in UNUSUAL))


@pytest.mark.parametrize(
    "mode",
    [
        "no_backslash_escapes",
        "ANSI,EMPTY_STRING_IS_NULL",
        "ORACLE",
        "ALL",
        "PAD_CHAR_TO_FULL_LENGTH",
        "",
    ],
)
def test_no_sql_mode_loses_a_row(db, words, mode):
    words("char(20) CHARSET utf8mb4", LATIN)
    db.run("ALTER SERVER s OPTIONS (sql_mode %s)", mode)
    db.run("CREATE EXTENSION lookupjoin; CREATE TABLE copy AS TABLE words")
    db.run(
        """SELECT lookupjoin.create_lookup('l', 'k', on_duplicate => 'all',
            query => 'SELECT id FROM words WHERE word = $1')"""
    )
    for id, word in db.run("SELECT id, word FROM copy WHERE id < 99"):
        assert (id,) in db.run("SELECT id FROM lookupjoin.get_all(NULL::l, %s)", word)
    check_keys(db, by_key="PAD" not in mode and mode != "ALL")


@pytest.mark.parametrize("mode", ["", "ALL"])
def test_many_keys_that_no_list_can_hold(db, words, mode):
    stored = [f"{n}{mark} J_" for n in range(20) for mark in ",'\"\\"]
    words("varchar(20) CHARSET utf8mb4", stored)
    db.run("ALTER SERVER s OPTIONS (sql_mode %s)", mode)
    db.run("INSERT INTO main SELECT 0, unnest(%s)", stored)
    use(db, "cached")
    sql = "SELECT t.id FROM main m JOIN words t USING (word)"
    assert checked_nodes(db, sql)[0]["Lookup Rows Fetched"] < 300
    assert len(db.run(sql)) == len(stored) + 99


@pytest.mark.parametrize("charset", ["utf8mb4", "utf16"])
def test_a_narrow_connection_garbles_alike(db, words, charset):
    words(f"varchar(20) CHARSET {charset}", ["hi😀", "hi?", "hit"])
    db.run("ALTER SERVER s OPTIONS (SET character_set 'utf8')")
    db.run("INSERT INTO main VALUES (0, 'hi?')")
    use(db, "cached")
    sql = "SELECT t.id FROM main m JOIN words t USING (word) WHERE m.id = 0"
    checked_nodes(db, sql)
    assert sorted(db.run(sql)) == [(0,), (1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM main JOIN words USING (word)",
        """SELECT CASE WHEN id < 3 + 0 * random()
           THEN (SELECT count(*) FROM words t WHERE t.word = m.word) END FROM main m""",
    ],
)
def test_a_refused_query_leaves_no_statement_behind(db, words, maria, sql):
    words("varchar(20) CHARSET latin1", LATIN)
    use(db, "cached")
    for _ in range(20):
        db.run(sql)
    count = "SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'"
    wait_for(lambda: maria.run(count).split()[1] == "0")


def test_a_character_set_may_change(db, words, maria):
    words("varchar(20) CHARSET latin1", LATIN)
    db.run("CREATE EXTENSION lookupjoin")
    db.run("SELECT lookupjoin.create_lookup('l', 'word', 'words', mode => 'reload')")
    has = "SELECT lookupjoin.has(NULL::l, '😀')"
    assert not db.value(has)
    maria.run(
        "ALTER TABLE words CONVERT TO CHARSET utf8mb4; INSERT INTO words VALUES (98, '😀')"
    )
    assert db.value(has)


@pytest.mark.parametrize("output", ["hex", "escape"])
def test_a_key_of_bytes(db, words, output):
    words("varbinary(20)", LATIN)
    db.run("ALTER FOREIGN TABLE words ALTER word TYPE bytea")
    use(db, "cached")
    db.set({"bytea_output": output})
    key = "convert_to(m.word, 'UTF8')"
    sql = f"SELECT m.id, t.id FROM main m JOIN words t ON t.word = {key}"
    (node,) = checked_nodes(db, sql)
    assert (node["Lookup Rows Fetched"] < 200) == (output == "hex")


@pytest.fixture
def parameters(db, words):
    if db.value("SELECT mysql_fdw_version()") >= 20900:
        pytest.skip("this mysql_fdw sends no value of an outer row")


def check_batches(db, sql):
    """Returns the node, having compared its answer with stock's."""
    assert_same_rows(db.run(sql), stock_rows(db, sql))
    plan = db.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")[0]["Plan"]
    (node,) = [n for n in plan_nodes(plan) if "Lookup Requests" in n]
    return node


@pytest.mark.parametrize(
    "subquery",
    [
        "(SELECT word FROM words t WHERE t.id = m.id)",
        "(SELECT count(*) FROM words t WHERE t.word = m.word)",
        "(SELECT max(id) FROM words t WHERE t.word = m.word AND t.word <> ' FROM ')",
        "ARRAY(SELECT id FROM words t WHERE t.word = m.word ORDER BY id DESC)",
        "ARRAY(SELECT count(*) FROM words t WHERE t.word = m.word GROUP BY id)",
        "(SELECT id FROM words t WHERE t.id <= m.id ORDER BY id DESC LIMIT 1)",
        "(SELECT 1 FROM words t WHERE t.word = m.word AND t.id <> m.id LIMIT 1)",
        "(SELECT t FROM words t WHERE t.id = m.id)::text",
    ],
)
def test_subqueries_are_batched(db, words, parameters, subquery):
    """The collation ignores case, so "muller" finds three rows."""
    words("varchar(20) CHARSET utf8mb4", LATIN + BEYOND)
    db.run("INSERT INTO main SELECT n, 'w' || n FROM generate_series(200, 2000) n")
    db.run("ANALYZE main")
    node = check_batches(db, f"SELECT id, {subquery} FROM main m")
    assert node["Lookup Requests"] < 100 and "Lookup Note" not in node


@pytest.mark.parametrize(
    "subquery",
    [
        "(SELECT sum(id) FROM words t WHERE {})",
        "(SELECT max(id) FROM words t WHERE {})",
        "(SELECT count(*) || m.word FROM words t WHERE {} AND t.id > 3)",
        "ARRAY(SELECT t.id + m.id FROM words t WHERE {} ORDER BY t.id DESC LIMIT 2)",
        "ARRAY(SELECT t FROM words t WHERE {} AND t.word <> 'W2' ORDER BY id)::text",
        "m.id < 5 OR EXISTS (SELECT FROM words t WHERE {} OFFSET 0)",
    ],
)
def test_a_condition_that_the_wrapper_keeps_is_sent(db, words, subquery):
    """This wrapper keeps one with a collation, and from 2.9 all on an outer row."""
    words("varchar(20) CHARSET utf8mb4", LATIN + BEYOND)
    subquery = subquery.format('lower(t.word) = lower(m.word) COLLATE "C"')
    db.run("ANALYZE main")
    node = check_batches(db, f"SELECT id, {subquery} FROM main m")
    assert node["Lookup Requests"] < 20 and node["Lookup Rows Fetched"] < 400


@pytest.mark.parametrize("mode", ["", "ORACLE", "ALL"])
def test_a_batch_keeps_the_text_of_a_value(db, words, maria, parameters, mode):
    words("varchar(20) CHARSET utf8mb4", LATIN)
    maria.run("ALTER TABLE words ADD z int(6) ZEROFILL, ADD f float, ADD d datetime(2)")
    maria.run("UPDATE words SET z = id, f = id / 7, d = '2020-01-01 10:00:00.5'")
    db.run("ALTER FOREIGN TABLE words ADD z text, ADD f text, ADD d text")
    db.run("ALTER SERVER s OPTIONS (sql_mode %s)", mode)
    sql = """SELECT m.id, t.* FROM main m,
             LATERAL (SELECT {} FROM words t WHERE t.id = m.id OFFSET 0) t"""
    for columns in ("word, z, f, d", "max(id), count(*), sum(id + 2)"):
        assert check_batches(db, sql.format(columns))["Lookup Requests"] < 10
    totals = sql.format("max(z), count(*)")
    assert_same_rows(db.run(totals), stock_rows(db, totals))


KEPT = "FROM words t WHERE t.id = coalesce(m.id, 0)"


def test_a_subquery_fetches_no_other_column(db, words):
    words("varchar(20) CHARSET utf8mb4", LATIN)
    db.run("ALTER FOREIGN TABLE words ALTER word TYPE int")
    node = check_batches(db, f"SELECT (SELECT count(*) {KEPT}) FROM main m")
    assert node["Custom Plan Provider"] == "LookupJoin"


def test_text_stays_in_the_order_of_the_server(db, words, maria):
    words("varchar(20) CHARSET utf8mb4", ["apple", "Banana"])
    maria.run("ALTER TABLE words DROP PRIMARY KEY; UPDATE words SET id = 1 WHERE id = 0")
    first = f"SELECT (SELECT word {KEPT} ORDER BY word LIMIT 1) FROM main m ORDER BY id"
    assert db.run(first)[0] == ("apple",)


@pytest.mark.parametrize("by_trigger", [False, True])
def test_a_subquery_sees_the_writes_before_it(db, words, by_trigger):
    words("varchar(20) CHARSET utf8mb4", ["a"])
    add = "INSERT INTO words VALUES ({} + 1, 'new')"
    db.run(
        f"""DELETE FROM main WHERE id > 20;
        CREATE FUNCTION add(id int) RETURNS int LANGUAGE sql
            AS $$ {add.format("id")}; SELECT id $$;
        CREATE FUNCTION on_insert() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {add.format("NEW.id")}; RETURN NEW; END $$;
        CREATE TABLE seen (id int, found int)"""
    )
    if by_trigger:
        db.run(
            "CREATE TRIGGER t BEFORE INSERT ON seen FOR ROW EXECUTE FUNCTION on_insert()"
        )
    id = "id" if by_trigger else "add(id)"
    db.run(f"INSERT INTO seen SELECT {id}, (SELECT count(*) {KEPT}) FROM main m")
    assert db.value("SELECT sum(found) FROM seen") == 19


@pytest.mark.parametrize("type", ["text", "int"])
def test_a_batch_raises_no_error_of_a_key_that_is_never_reached(
    db, words, parameters, type
):
    """One key is not latin1, and no word is an integer."""
    words("varchar(20) CHARSET latin1", ["1", "2", "x"])
    db.run(f"ALTER FOREIGN TABLE words ALTER word TYPE {type}")
    db.run("CREATE TABLE few (id, word) AS VALUES (0, '1'), (1, '2'), (2, '😀')")
    key = "word" if type == "text" else "id"
    subquery = f"SELECT t.word FROM words t WHERE t.{key} = m.{key}"
    use(db, "cached")
    sql = f"SELECT CASE WHEN m.id + 0 * random() < 2 THEN ({subquery}) END FROM few m"
    assert check_batches(db, sql)["Lookup Note"] == "a batch raised an error"

"""lookupjoin.advise() says how each foreign table would be read, and is right."""

import re

import pytest
from psycopg2 import errors

JOIN = "SELECT * FROM main m JOIN {} f ON {}"
GROUPED = "(SELECT id, count(*) FROM {} GROUP BY id)"
SUBQUERY = (
    "SELECT (SELECT min(f.id + random()) FROM {} f WHERE {}) FROM main m WHERE id < 4"
)
PARTITIONED = "PARTITION BY LIST (a); CREATE TABLE rest PARTITION OF big DEFAULT"
OTHER = "CREATE FOREIGN TABLE other (id int) SERVER s OPTIONS (table_name 'there')"
NOISY = """CREATE FUNCTION holds() RETURNS bool LANGUAGE plpgsql
    AS 'BEGIN RETURN true; END';
    CREATE VIEW calls AS SELECT id FROM there WHERE holds();
    CREATE FOREIGN TABLE noisy (id int) SERVER s OPTIONS (table_name 'calls')"""


@pytest.fixture
def advise(db, server, dbname):
    """advise(sql) is its rows, with the relations' names."""
    db.add_server("s", server.port, dbname)
    db.run(
        """CREATE EXTENSION lookupjoin;
        CREATE TABLE there AS SELECT n AS id, n AS loose, n::text AS word
            FROM generate_series(1, 20000) n;
        ALTER TABLE there ADD PRIMARY KEY (id);
        CREATE SEQUENCE counter;
        CREATE VIEW counted AS SELECT *, nextval('public.counter') FROM there;
        CREATE FOREIGN TABLE far (id int, loose int, word text) SERVER s
            OPTIONS (table_name 'there');
        CREATE FOREIGN TABLE effects (id int) SERVER s OPTIONS (table_name 'counted');
        CREATE TABLE main AS SELECT n AS id FROM generate_series(1, 100) n;
        ANALYZE main, there"""
    )
    db.run("ANALYZE far")
    query = "SELECT relation::text, read, reason, hint FROM lookupjoin.advise(%s)"
    return lambda sql: db.run(query, sql)


@pytest.mark.parametrize(
    "sql, read, reason",
    [
        (JOIN.format("far", "f.id = m.id"), "by key", "a lookup join asks"),
        (JOIN.format("far", "f.id = m.id + $1"), "by key", "a lookup join asks"),
        (
            "SELECT (SELECT word FROM far WHERE id = m.id) FROM main m",
            "by key",
            "batches",
        ),
        ("UPDATE main m SET id = f.loose FROM far f WHERE f.id = m.id", "by key", "asks"),
        ("SELECT count(*) FROM far", "totals", "aggregates"),
        ("DELETE FROM far WHERE id < 5", "totals", "runs the write"),
        ("UPDATE far SET loose = 0 RETURNING *", "whole", "returns its rows"),
        ("SELECT * FROM far WHERE id > (SELECT 0)", "whole", "own conditions"),
        ("SELECT * FROM far WHERE id > $1", "whole", "own conditions"),
        ("TABLE far", "whole", "only its own conditions"),
        ("SELECT max(id) FROM far", "whole", "few rows"),
        (JOIN.format("far", "f.id <> m.id"), "whole", "no hashable equality"),
        (JOIN.format("far", "f.id + (random() * 0)::int = m.id"), "whole", "equality"),
        (JOIN.format("far", "f.word = to_char(m.id, '9') OR false"), "by key", "asks"),
        (JOIN.format("far", "to_char(f.id, '9') = m.id::text"), "whole", "not filter"),
        ("SELECT * FROM main FULL JOIN far USING (id)", "whole", "full join needs all"),
        ("SELECT * FROM far LEFT JOIN main USING (id)", "whole", "preserved side"),
        (JOIN.format("far", "f.id = m.id WHERE m.id = 14"), "whole", "fixes its key"),
        ("SELECT * FROM far ORDER BY id LIMIT 5", "totals", "applies the LIMIT"),
        ("SELECT * FROM far WHERE word > ' LIMIT 5'", "whole", "own conditions"),
        ("SELECT FROM main WHERE id NOT IN (SELECT id FROM far)", "by key", "asks"),
        (
            """SELECT FROM main a
            JOIN main b ON a.id = (b.id NOT IN (SELECT id FROM far))::int""",
            "whole",
            "own conditions narrow it$",
        ),
        (JOIN.format(GROUPED.format("far"), "f.id = m.id"), "by key", "asks"),
        (JOIN.format(GROUPED.format("far"), "f.id = m.id + $1"), "by key", "asks"),
        (JOIN.format("far", "f.id = m.id AND f.loose > $1"), "by key", "asks"),
        (JOIN.format("far", "f.id = m.id OR f.word = m.id::text"), "by key", "asks"),
        ("SELECT * FROM there t JOIN far USING (id)", "whole", "cheaper|cost less"),
    ],
)
def test_each_table_has_its_reason(db, advise, sql, read, reason):
    ((relation, found_read, found_reason, _),) = advise(sql)
    assert (relation, found_read) == ("far", read)
    assert db.value("SELECT %s ~ %s", found_reason, reason), found_reason
    assert db.value("SELECT count(*) FROM far") == 20000, "nothing has been run"


def test_the_reason_is_the_one_that_the_join_gives(db, advise):
    sql = JOIN.format("effects", "f.id = m.id")
    ((_, read, reason, _),) = advise(sql)
    assert not db.value("SELECT is_called FROM counter")
    (node,) = db.lookup_nodes(sql)
    assert (read, reason) == ("whole", node["Lookup Note"])


@pytest.mark.parametrize(
    "side, reading",
    [
        (GROUPED.format("noisy"), "totals"),
        ("(SELECT DISTINCT ON (id) * FROM noisy)", "whole"),
        ("noisy", "whole"),
    ],
)
def test_a_volatile_view_gets_no_keys_in_any_side(db, advise, side, reading):
    db.run(NOISY)
    sql = JOIN.format(side, "f.id = m.id")
    ((_, read, reason, hint),) = advise(sql)
    (node,) = db.lookup_nodes(sql)
    assert (read, reason) == (reading, node["Lookup Note"]) and "STABLE" in hint
    db.run("ALTER FUNCTION holds STABLE")
    assert advise(sql)[0][1] == "by key"


def test_a_side_whose_requests_would_read_a_table_whole(db, advise):
    db.run(f"{OTHER}; ANALYZE other")
    sql = """SELECT * FROM main m LEFT JOIN (far f LEFT JOIN other o
        ON to_char(o.id, 'FM99999') = coalesce(f.word, '')) ON f.id = m.id"""
    rows = advise(sql)
    note = db.lookup_nodes(sql)[0]["Lookup Note"]
    assert sorted(row[:2] for row in rows) == [("far", "whole"), ("other", "whole")]
    assert note in [row[2] for row in rows] and all(row[3] for row in rows)


def test_a_join_of_two_servers_gives_each_tables_own_reason(db, advise, server, dbname):
    db.add_server("t", server.port, dbname)
    db.run(OTHER.replace("SERVER s", "SERVER t") + "; ANALYZE other")
    rows = advise(
        """SELECT * FROM there t JOIN far f ON to_char(f.id, '99999') = t.word
        JOIN other o ON to_char(o.id, '99999') = to_char(f.loose, '99999')"""
    )
    assert len(rows) == 2 and not [row for row in rows if "is a join" in row[2]]


@pytest.mark.parametrize(
    "table, condition, read, reason",
    [
        (
            "far",
            "to_char(f.id, 'FM9') = m.id::text",
            "whole",
            "cannot be sent|not filter",
        ),
        (
            "far",
            "to_char(f.id, 'FM9') = m.id::text AND f.loose <> m.id",
            "whole",
            "cannot be sent, and it is read again for each outer row",
        ),
        ("far", "to_char(f.id, 'FM9') > m.id::text", "whole", "for each outer row"),
        ("noisy", "f.id = m.id", "by key", "request for each value.*is volatile"),
        ("lost", "f.id = m.id", "whole", "does not exist"),
    ],
)
def test_a_subquery_that_gets_no_batches(db, advise, table, condition, read, reason):
    db.run(
        f"{NOISY}; CREATE FOREIGN TABLE lost (id int) SERVER s OPTIONS (table_name 'x')"
    )
    ((_, found_read, found, hint),) = advise(SUBQUERY.format(table, condition))
    assert found_read == read and re.search(reason, found) and hint, found


def test_the_inner_side_of_a_loop_is_read_for_each_row(db, advise):
    sql = "SELECT * FROM main m LEFT JOIN far f ON f.id <> m.id"
    assert "each outer row" not in advise(sql)[0][2]
    db.set({"enable_material": "off"})
    ((_, read, reason, hint),) = advise(sql)
    assert read == "whole" and "each outer row" in reason and "MATERIALIZED" in hint


def test_a_request_for_each_key_is_foretold(db, advise):
    join = "SELECT * FROM main m LEFT JOIN far f ON f.id = 1000 / m.id"
    db.set({"lookupjoin.mode": "cached"})
    for sql, requests in {join: 1, f"{join} LIMIT 9": 9}.items():
        ((_, read, reason, hint),) = advise(sql)
        assert db.lookup_nodes(sql)[0]["Lookup Requests"] == requests
        assert read == "by key"
        assert ("one at a time" in reason) == (hint is not None) == (requests > 1)


@pytest.mark.parametrize(
    "option, read, reason",
    [
        ("mode => 'cached'", "by key", "named lookup"),
        ("mode => 'once'", "whole", "mode once"),
        ("lifetime => 'server'", "whole", "shared"),
    ],
)
def test_a_named_lookup_is_read_as_its_mode_says(db, advise, option, read, reason):
    db.run(
        f"""SELECT lookupjoin.create_lookup('named', key => 'id', source => 'far',
            {option})"""
    )
    for sql in (JOIN.format("named", "f.id = m.id"), "SELECT FROM named WHERE id = 4"):
        (row,) = advise(sql)
        assert row[:2] == ("named", read) and reason in row[2]


def test_a_column_of_another_type_is_named(db, advise):
    db.run("ALTER FOREIGN TABLE far ALTER id TYPE text")
    sql = JOIN.format("far", "f.id = m.id::text")
    ((_, read, reason, hint),) = advise(sql)
    assert (read, reason) == ("whole", db.lookup_nodes(sql)[0]["Lookup Note"])
    assert "another type" in reason and "Declare" in hint


def test_a_range_whose_bounds_are_sent(db, advise):
    sql = JOIN.format("far", "m.id BETWEEN f.id AND f.loose")
    ((_, read, reason, _),) = advise(sql)
    assert read == "by key" and "bounds" in reason
    assert db.lookup_nodes(sql)[0]["Lookup Rows Fetched"] == 100


def test_a_range_alone_has_a_hint(advise):
    join = "SELECT * FROM (SELECT id + random() AS id FROM main) m JOIN far f ON "
    for condition in ("m.id::int BETWEEN f.id AND f.loose", "f.id > m.id"):
        ((_, read, _, hint),) = advise(join + condition)
        assert read == "whole" and "Add an equality" in hint


@pytest.mark.parametrize(
    "side, culprit, reason",
    [
        ("family", "noisy", "volatile"),
        ("(SELECT id FROM far UNION ALL SELECT id FROM noisy)", "noisy", "volatile"),
        ("(SELECT id FROM far UNION SELECT id FROM noisy)", "noisy", "volatile"),
        ("(SELECT id FROM far UNION ALL SELECT id FROM file)", "file", "not filter"),
    ],
)
def test_a_siblings_fault_is_said_to_be_its_own(db, advise, side, culprit, reason):
    db.run(
        f"""{NOISY}; CREATE TABLE family (id int);
        ALTER TABLE far INHERIT family; ALTER TABLE noisy INHERIT family;
        CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE file (id int) SERVER files OPTIONS (filename '/dev/null')"""
    )
    rows = {row[0]: row[1:] for row in advise(JOIN.format(side, "f.id = m.id"))}
    _, own, hint = rows[culprit]
    assert ("takes no keys" in hint) == (culprit == "file")
    assert reason in own and "together" not in own
    assert rows["far"][:2] == (
        "whole",
        f"it is read together with {culprit}, where {own}",
    )


def test_a_missing_index_is_named(db, advise):
    def hint(condition):
        ((_, read, _, found),) = advise(JOIN.format("far", condition))
        assert read == "by key"
        return found

    assert hint("f.id = m.id") is None
    assert "for column loose" in hint("f.loose = m.id")
    assert "expression of column word" in hint("lower(f.word) = m.id::text")
    db.run(
        """ALTER TABLE far RENAME loose TO alias;
        ALTER TABLE far ALTER alias OPTIONS (column_name 'loose')"""
    )
    assert "for column loose" in hint("f.alias = m.id")


@pytest.mark.parametrize(
    "shape, hint",
    [
        ("; CREATE INDEX ON big (a, id)", "id is only a later column"),
        (PARTITIONED, "No index finds column id"),
        (f"{PARTITIONED}; CREATE INDEX ON big (id)", None),
    ],
)
def test_an_index_that_does_not_find_the_key(db, advise, shape, hint):
    db.run(
        f"""CREATE TABLE big (a int, id int) {shape};
        INSERT INTO big SELECT id, id FROM there;
        CREATE FOREIGN TABLE away (id int) SERVER s OPTIONS (table_name 'big')"""
    )
    ((_, read, _, found),) = advise(JOIN.format("away", "f.id = m.id"))
    assert read == "by key" and (hint in found if hint else found is None)


def test_a_rule_may_notify(db, advise):
    db.run("CREATE RULE tell AS ON INSERT TO main DO ALSO NOTIFY somebody")
    (row,) = advise("INSERT INTO main SELECT count(*) FROM far")
    assert row[:2] == ("far", "totals")


@pytest.mark.parametrize(
    "change, reason, option",
    [
        ("OPTIONS (SET table_name 'absent')", "does not exist", "table_name"),
        ("OPTIONS (schema_name 'absent')", "does not exist", "schema_name"),
        ("ALTER id OPTIONS (column_name 'absent')", "has no column", "column_name"),
    ],
)
def test_what_the_remote_server_lacks_is_named(db, advise, change, reason, option):
    db.run(f"ALTER FOREIGN TABLE far {change}")
    for _ in ("asked", "remembered"):
        ((_, _, found, hint),) = advise(JOIN.format("far", "f.id = m.id"))
        assert reason in found and option in hint


@pytest.mark.parametrize("name, value", [("enabled", "off"), ("mode", "once")])
def test_a_setting_is_a_reason(db, advise, name, value):
    db.set({f"lookupjoin.{name}": value})
    ((_, read, reason, hint),) = advise(JOIN.format("far", "f.id = m.id"))
    assert (read, reason) == ("whole", f"lookupjoin.{name} is {value}") and name in hint


def test_each_use_of_a_table_has_a_row(advise):
    sql = JOIN.format("far", "f.id = m.id WHERE m.id < (SELECT sum(id) FROM far)")
    assert sorted(row[1] for row in advise(sql)) == ["by key", "totals"]
    assert advise("TABLE main") == []


def test_a_parameter_prunes_no_partition(db, advise):
    db.run(
        """CREATE TABLE parts (id int, loose int, word text) PARTITION BY RANGE (id);
        CREATE TABLE near PARTITION OF parts DEFAULT;
        ALTER TABLE parts ATTACH PARTITION far FOR VALUES FROM (1) TO (20001)"""
    )
    assert [row[0] for row in advise("SELECT * FROM parts WHERE id = $1")] == ["far"]


def test_bad_input_and_rights(db, advise):
    for sql, error in {
        "": errors.InvalidParameterValue,
        "TABLE far; TABLE far": errors.InvalidParameterValue,
        "DROP TABLE main": errors.FeatureNotSupported,
        "TABLE absent": errors.UndefinedTable,
    }.items():
        with pytest.raises(error):
            advise(sql)
    db.run("SET ROLE pg_monitor")
    with pytest.raises(errors.InsufficientPrivilege, match="main|far"):
        advise(JOIN.format("far", "f.id = m.id"))

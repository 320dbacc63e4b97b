"""lookupjoin.advise() says how each foreign table would be read, and is right."""

import pytest
from psycopg2 import errors

JOIN = "SELECT * FROM main m JOIN {} f ON {}"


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
        ("SELECT * FROM main FULL JOIN far USING (id)", "whole", "not an inner"),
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


def test_a_missing_index_is_named(advise):
    assert advise(JOIN.format("far", "f.id = m.id"))[0][3] is None
    assert "for column loose" in advise(JOIN.format("far", "f.loose = m.id"))[0][3]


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

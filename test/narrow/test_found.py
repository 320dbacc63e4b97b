"""Narrowed statements in which the differential tester has found a fault."""

import pytest
from joins import assert_same_rows, need_wrapper, stock_rows

from harness.mariadb import mariadb

TABLES = """
CREATE TABLE remote.sale AS
SELECT n AS id, n % 100 AS store, n % 41 AS qty FROM generate_series(1, 20000) n;
ALTER TABLE remote.sale ADD PRIMARY KEY (id);
CREATE INDEX ON remote.sale (store, id);
CREATE TABLE region AS SELECT n AS id, 'r' || n AS name FROM generate_series(0, 19) n;
ANALYZE region, remote.sale"""


@pytest.mark.parametrize(
    "parent, child",
    [
        ("PARTITION BY RANGE (id)", "ALTER TABLE store ATTACH PARTITION rest DEFAULT"),
        ("", "ALTER TABLE rest INHERIT store"),
    ],
)
def test_the_middle_of_a_snowflake_may_have_children(metered, parent, child):
    client = metered(
        f"""{TABLES};
        CREATE TABLE store (id int, region int) {parent};
        CREATE TABLE rest (region int, id int); {child};
        INSERT INTO rest SELECT n % 20, n FROM generate_series(0, 99) n;
        ANALYZE store, rest"""
    )
    load = client.check(
        """SELECT s.id FROM region r JOIN store t ON t.region = r.id
        JOIN sale s ON s.store = t.id AND s.id > t.id + 19000 WHERE r.name = 'r3'"""
    )
    assert load.rows <= 50


def test_a_value_is_compared_under_the_cast_of_its_filter(metered):
    client = metered(
        """CREATE TABLE remote.word AS
        SELECT n AS id, ('k' || n % 100)::varchar AS code
        FROM generate_series(1, 20000) n"""
    )
    client.db.run("SET app.word = 'k7'")
    sql = "SELECT id FROM word WHERE code = current_setting('app.word')::char(5)"
    assert client.check(sql).rows < 250


def test_an_equality_that_is_sent_does_not_replace_its_filter(db):
    """MariaDB ignores case and trailing spaces."""
    need_wrapper(db, "mysql_fdw")
    with mariadb() as maria:
        maria.declare(db, "s")
        maria.run(
            """CREATE TABLE word AS SELECT seq AS id,
            concat(elt(seq % 3 + 1, 'k', 'K', 'k'), seq % 100, space(seq % 3 DIV 2))
            AS code FROM seq_1_to_6000"""
        )
        db.run(
            """CREATE FOREIGN TABLE word (id int, code text)
            SERVER s OPTIONS (dbname 'test'); SET app.word = 'k7'"""
        )
        sql = "SELECT id FROM word WHERE code = current_setting('app.word')"
        assert "Conditions Sent: code = ?" in str(db.run(f"EXPLAIN ANALYZE {sql}"))
        expected = stock_rows(db, sql)
        assert len(expected) == 20
        assert_same_rows(db.run(sql), expected)


def test_one_row_is_found_for_a_key_that_is_an_array(metered):
    client = metered(
        """CREATE TABLE remote.tagged AS
        SELECT ARRAY[n % 100, 1] AS tags FROM generate_series(1, 20000) n;
        CREATE INDEX ON remote.tagged (tags);
        CREATE TABLE wanted AS
        SELECT ARRAY[n, n % 2] AS tags FROM generate_series(1, 9) n;
        ANALYZE wanted, remote.tagged"""
    )
    load = client.check_node("SELECT * FROM wanted WHERE tags IN (TABLE tagged)")
    assert load.rows <= 10

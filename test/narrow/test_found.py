"""Narrowed statements in which the differential tester has found a fault."""

import pytest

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

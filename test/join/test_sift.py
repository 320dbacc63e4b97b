"""Rows that one side's keys rule out are dropped in the other side's scan."""

import pytest
from joins import checked_nodes, use

REMOVED = "Main Rows Removed in Scan"
FACTS = 100000
# Bottom up: a third of the facts have a match in "some", and one in 50 in "few".
CHAIN = """SELECT f.id, s.name, o.name, w.name FROM fact f
    JOIN some_keys s ON s.key = f.a LEFT JOIN all_keys o ON o.key = f.b
    JOIN few_keys w ON w.key = f.c"""


def make_star(db, key_type="int"):
    """The joins stay in the order that they are written in."""
    db.run(
        f"""CREATE TABLE fact AS
            SELECT n AS id, nullif(n % 300, 3)::{key_type} AS a, (n % 7)::text AS note,
                   (n % 11)::{key_type} AS b, nullif(n % 499, 50)::{key_type} AS c
            FROM generate_series(1, {FACTS}) n;
        CREATE TABLE all_keys AS
            SELECT n, n::{key_type} AS key, 'n' || n AS name
            FROM generate_series(0, 499) n;
        CREATE TABLE some_keys AS SELECT * FROM all_keys WHERE n % 3 = 0;
        CREATE TABLE few_keys AS SELECT * FROM all_keys WHERE n % 50 = 0;
        ANALYZE fact, all_keys, some_keys, few_keys;
        SET join_collapse_limit = 1"""
    )
    use(db, "once")


def removed(db, sql):
    """From the top of the chain down."""
    return [node.get(REMOVED, 0) for node in checked_nodes(db, sql)]


@pytest.mark.parametrize("key_type", ["int", "text", "char(5)"])
def test_the_most_selective_lookup_goes_first_at_the_top_of_a_chain(db, key_type):
    make_star(db, key_type)
    top, middle, bottom = checked_nodes(db, CHAIN)
    assert top[REMOVED] > 0.8 * FACTS and REMOVED not in middle
    assert bottom["Actual Rows"] < 0.02 * FACTS
    assert top["Cache Hits"] == top[REMOVED] + middle["Actual Rows"]


def test_it_goes_first_at_the_bottom_too(db):
    make_star(db)
    sql = CHAIN.replace("some_keys s ON s.key = f.a", "few_keys s ON s.key = f.c")
    top, _, bottom = removed(
        db, sql.replace("few_keys w ON w.key = f.c", "some_keys w ON w.key = f.a")
    )
    assert bottom > 0.8 * FACTS and 0 < top < 0.15 * FACTS


@pytest.mark.parametrize(
    "old, new",
    [
        ("JOIN few_keys", "LEFT JOIN few_keys"),
        ("w.key = f.c", "w.key = s.n"),
        ("w.key = f.c", "w.key = f.c + 1"),
        ("w.key = f.c", "w.key IS NOT DISTINCT FROM f.c"),
        ("w.key = f.c", "w.key IN (f.c, f.b)"),
        ("o.key = f.b", "o.key = f.b AND random() < 2 + f.id + o.n"),
    ],
    ids=["left", "snowflake", "expression", "NULL", "list", "volatile"],
)
def test_no_row_is_dropped_early_that_could_matter(db, old, new):
    make_star(db)
    assert removed(db, CHAIN.replace(old, new))[0] == 0


@pytest.mark.parametrize("changing", ["w", "s"])
def test_each_scan_of_a_chain_drops_by_its_own_keys(db, changing):
    make_star(db)
    rows = f"{CHAIN} WHERE {changing}.n / 100 = x"
    sql = f"""SELECT x, (SELECT count(j::text) FROM ({rows} OFFSET 0) j)
        FROM unnest('{{2, 0, 9, 1, 2}}'::int[]) x"""
    assert sum(removed(db, sql)) > 3 * FACTS


def test_a_foreign_table_below_is_not_asked_for_the_dropped_rows(db):
    make_star(db)
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        """CREATE INDEX ON fact (id);
        CREATE FOREIGN TABLE far (id int, note text)
            SERVER loop OPTIONS (table_name 'fact');
        RESET ALL; SET join_collapse_limit = 1; SET lookupjoin.batch_size = 500"""
    )
    top, bottom = checked_nodes(
        db,
        """SELECT r.note, w.name FROM fact f LEFT JOIN far r ON r.id = f.id
            JOIN few_keys w ON w.key = f.c""",
    )
    assert top[REMOVED] > 0.9 * FACTS and bottom["Lookup Keys Sent"] < 0.06 * FACTS


def test_more_keys_than_were_expected_drop_rows_too(db):
    make_star(db)
    sql = "SELECT f.id FROM fact f JOIN fact d ON d.id = f.id WHERE d.id % 20 = d.a % 1"
    assert removed(db, sql)[0] > 0.8 * FACTS


def test_a_table_that_workers_have_built_drops_rows_in_each(db):
    make_star(db)
    db.run(
        """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
        SET min_parallel_table_scan_size = 0"""
    )
    (node,) = checked_nodes(
        db, "SELECT f.id FROM fact f JOIN fact d ON d.id = f.id WHERE d.c = 7"
    )
    assert node["Shared Table Size"] > 0 and node[REMOVED] > 0.9 * FACTS

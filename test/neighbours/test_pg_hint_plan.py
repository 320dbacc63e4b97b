"""A hinted join is made as it would be without us."""

import pytest
from joins import make_tables
from neighbours import beside

from harness.server import throwaway

THREE = "SELECT count(d.name) FROM few f JOIN dim d USING (key) JOIN main m USING (key)"
HINTED = [
    ("HashJoin(m d)", "SELECT count(name) FROM main m JOIN dim d USING (key)"),
    ("Leading((d m))", "SELECT count(name) FROM main m JOIN dim d USING (key)"),
    ("Leading((m d))", "SELECT count(name) FROM main m JOIN dim d USING (key)"),
    ("Leading(((f d) m)) NestLoop(f d) MergeJoin(f d m)", THREE),
    ("MergeJoin(f r)", "SELECT count(name) FROM few f JOIN far r USING (key)"),
    ("NoHashJoin(f r)", "SELECT count(name) FROM few f JOIN far r USING (key)"),
    (
        "Leading(((f r) s))",
        "SELECT r.name, s.name FROM few f JOIN far r USING (key) JOIN far s USING (key)",
    ),
    (
        "Set(lookupjoin.enabled off)",
        "SELECT (SELECT name FROM far WHERE far.key = few.key) FROM few",
    ),
]


@pytest.fixture(scope="module", params=[True, False], ids=["first", "last"])
def shared_server(request, installation):
    settings = beside(installation, "pg_hint_plan", first=request.param)
    with throwaway(installation, settings) as running:
        yield running


@pytest.fixture(autouse=True)
def tables(db):
    make_tables(db, 100000, width=10)
    db.run(
        "CREATE TABLE few AS SELECT key FROM main WHERE key % 100 = 0; ANALYZE few, far"
    )
    db.run("SET max_parallel_workers_per_gather = 0")


def explain(db, hint, sql):
    return str(db.run(f"/*+ {hint} */ EXPLAIN (COSTS off) {sql}"))


@pytest.mark.parametrize("hint, sql", HINTED)
def test_a_hint_gives_the_plan_that_it_would_without_us(db, hint, sql):
    assert "Lookup" in explain(db, "", sql)
    ours = explain(db, hint, sql)
    db.run("SET lookupjoin.enabled = off")
    assert ours == explain(db, hint, sql)


def test_the_joins_that_no_hint_names_may_be_ours(db):
    sql = "SELECT * FROM few f JOIN dim d USING (key) LEFT JOIN far r USING (key)"
    db.run("SET join_collapse_limit = 1")
    plan = explain(db, "MergeJoin(f d)", sql)
    assert "Merge Join" in plan and "LookupJoin" in plan


def test_a_hint_can_set_the_mode(db):
    sql = "SELECT * FROM few JOIN far USING (key)"
    assert "Lookup Mode: reload" in explain(db, "Set(lookupjoin.mode reload)", sql)

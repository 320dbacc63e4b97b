"""Nothing that a role can see of a join depends on the values in rows hidden from it."""

import pytest
from joins import checked_nodes, use

OWN = "owner = current_user"
POLICY = f"""ALTER TABLE patients ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON patients USING ({OWN});
    CREATE VIEW seen WITH (security_invoker) AS TABLE patients"""
BARRIER = "CREATE VIEW seen WITH (security_barrier) AS SELECT p.* FROM patients p"
GUARDS = {
    "policy": POLICY,
    "barrier": f"{BARRIER} WHERE {OWN}",
    "barrier with a join": f"{BARRIER} JOIN readers r ON r.name = p.owner",
}
PARTITIONS = """PARTITION BY RANGE (code);
    CREATE TABLE low PARTITION OF patients FOR VALUES FROM (0) TO (5000);
    CREATE TABLE high PARTITION OF patients DEFAULT"""


def fill(code):
    """A quarter of the hidden rows have this code."""
    return f"""INSERT INTO patients
        SELECT n, CASE n % 5 WHEN 0 THEN 'pg_monitor' ELSE 'x' END,
               CASE n % 5 WHEN 1 THEN {code} ELSE 100 + n % 9973 END
        FROM generate_series(1, 50000) n"""


def make_patients(db, guard, layout=""):
    db.run(
        f"""CREATE TABLE patients (id int, owner text, code int) {layout};
        {fill(11)};
        CREATE TABLE readers AS SELECT 'pg_monitor' AS name;
        CREATE TABLE guess AS SELECT generate_series(7, 9) AS code UNION SELECT 105;
        CREATE TABLE codes AS
            SELECT n AS code, md5(n::text) AS name FROM generate_series(1, 11000) n;
        {GUARDS[guard]};
        ANALYZE;
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO pg_monitor;
        SET join_collapse_limit = 1"""
    )


def counts(plan):
    own = {key: plan[key] for key in plan if "Actual" in key or "Removed" in key}
    return own, [counts(child) for child in plan.get("Plans", [])]


@pytest.mark.parametrize("layout", ["", PARTITIONS], ids=["plain", "partitioned"])
@pytest.mark.parametrize("guard", GUARDS)
def test_explain_does_not_count_hidden_rows_by_key(db, guard, layout):
    make_patients(db, guard, layout)
    use(db, "once")
    queries = [
        "SELECT s.id FROM seen s JOIN guess g USING (code)",
        "SELECT s.id FROM guess g LEFT JOIN seen s USING (code)",
        """SELECT s.id, c.name FROM seen s LEFT JOIN codes c USING (code)
            JOIN guess g ON g.code = s.code""",
    ]
    seen = []
    for code in (7, 11):
        db.run(f"RESET ROLE; TRUNCATE patients; {fill(code)}; SET ROLE pg_monitor")
        for sql in queries:
            checked_nodes(db, sql)
        seen.append([counts(db.plan(sql)) for sql in queries])
    assert seen[0] == seen[1]


@pytest.mark.parametrize("guard", ["policy", "barrier"])
def test_the_order_of_rows_does_not_show_the_frequent_hidden_keys(db, guard):
    make_patients(db, guard)
    use(db, "once", memory_limit="256kB")
    sql = "SELECT s.id, c.name FROM seen s LEFT JOIN codes c USING (code)"
    orders = []
    for code in (105, 110):
        db.run(
            f"""RESET ROLE; UPDATE patients SET code = {code} WHERE owner = 'x';
            SET default_statistics_target = 1000; ANALYZE patients; SET ROLE pg_monitor"""
        )
        assert checked_nodes(db, sql)[0]["Disk Usage"] > 0
        orders.append(db.run(sql))
    assert orders[0] == orders[1]

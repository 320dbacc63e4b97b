"""A join tells a role no more than stock does about the rows that are hidden from it."""

import re

import pytest
from joins import MODES, checked_nodes, make_tables, use

from harness.session import plan_nodes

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


BEHIND = "CREATE VIEW seen WITH (security_barrier) AS"
FAR_POLICY = """CREATE TABLE seen (key int, name text) PARTITION BY RANGE (key);
    ALTER TABLE seen ATTACH PARTITION far DEFAULT;
    ALTER TABLE seen ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON seen USING"""
LOCAL_POLICY = """CREATE TABLE seen AS TABLE dim;
    ALTER TABLE seen ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON seen USING"""
FEW = "key IN (SELECT id FROM main WHERE id < 5)"
HIDERS = {
    "filter": f"{BEHIND} SELECT key FROM far WHERE shown(key)",
    "remote filter": f"{BEHIND} SELECT key FROM far WHERE name < '2'",
    "subquery": f"{BEHIND} SELECT key FROM far WHERE {FEW}",
    "join": f"{BEHIND} SELECT key FROM far JOIN main USING (key) WHERE shown(id)",
    "group": f"{BEHIND} SELECT key FROM far GROUP BY 1 HAVING shown(max(key))",
    "except": f"{BEHIND} SELECT key FROM far EXCEPT SELECT key FROM far WHERE key > 4",
    "window": f"""{BEHIND} SELECT key FROM (SELECT key, max(key) OVER (PARTITION BY key)
        FROM far) s WHERE shown(max)""",
    "not leakproof": f"{BEHIND} SELECT key::numeric FROM far WHERE shown(key)",
    "policy": f"{FAR_POLICY} (shown(key))",
    "policy with a subquery": f"{FAR_POLICY} ({FEW})",
    "local policy": f"{LOCAL_POLICY} (shown(key))",
    "local policy with a subquery": f"{LOCAL_POLICY} ({FEW})",
    "the same with an index": f"{LOCAL_POLICY} ({FEW}); CREATE INDEX ON seen (key)",
}


def figures(plan):
    return [
        {key: node[key] for key in node if re.search("Actual [RL]|Removed|Fetched", key)}
        for node in plan_nodes(plan)
    ]


@pytest.mark.parametrize("hider", HIDERS)
def test_rows_fetched_tell_no_more_than_stock(db, hider):
    """Key 500 has a hidden row and 501 has none.  Stock is asked for each in a WHERE."""
    make_tables(db, 1000)
    db.run(
        f"""CREATE FUNCTION shown(int) RETURNS bool STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 < 5; END';
        {HIDERS[hider]};
        CREATE TABLE guess AS SELECT 0 AS key;
        ANALYZE;
        GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor;
        SET ROLE pg_monitor"""
    )

    def tells(sql):
        seen = []
        for key in (500, 501):
            db.run(f"TRUNCATE guess; INSERT INTO guess VALUES ({key})")
            seen.append(figures(db.plan(sql.format(key))))
        return seen[0] != seen[1]

    db.set({"lookupjoin.enabled": "off", "enable_seqscan": "off"})
    stock_tells = False
    for others in ("on", "off"):
        db.set({"enable_hashjoin": others, "enable_mergejoin": others})
        stock_tells |= tells("SELECT * FROM seen WHERE key = {}")
    db.run("RESET lookupjoin.enabled; RESET enable_seqscan")
    join = "SELECT count(s.key) FROM guess LEFT JOIN seen s USING (key)"
    subquery = "SELECT (SELECT count(*) FROM seen s WHERE s.key = g.key) FROM guess g"
    for mode in MODES:
        use(db, mode)
        assert db.lookup_nodes(join)
        assert stock_tells or not (tells(join) or tells(subquery)), mode

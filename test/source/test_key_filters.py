"""A key filter is one that the remote server can hash, or search an index for."""

import re

import pytest
from harm import KINDS
from sent_keys import ENTRY, PARAMETER

from harness.session import plan_nodes

# For each: what to create first, the remote key, and the local one; from the number n.
KEYS = {
    "composite": ("", "n AS a, 3 * n AS b", "n AS a, 3 * n AS b"),
    "composite text": ("", "n || '\"{,' AS a, n AS b", "n || '\"{,' AS a, n AS b"),
    "real against double": ("", "n::real AS a", "n::float8 AS a"),
    "domain": (
        "CREATE DOMAIN ident AS int CHECK (VALUE > 0);",
        "n::ident AS a",
        "n AS a",
    ),
    "two domains": (
        "CREATE DOMAIN code AS text NOT NULL;",
        "n::text::code AS a",
        "n::text::code AS a",
    ),
    "citext and integer": (
        "CREATE EXTENSION citext;",
        "('User' || n)::citext AS a, n AS b",
        "('uSER' || n)::citext AS a, n AS b",
    ),
    "citext, with another delimiter": (
        "CREATE EXTENSION citext;"
        "UPDATE pg_type SET typdelim = ':' WHERE typname IN ('citext', '_citext');",
        "('User' || n)::citext AS a",
        "('uSER' || n)::citext AS a",
    ),
    "array and integer": ("", "ARRAY[n, 1] AS a, n AS b", "ARRAY[n, 1] AS a, n AS b"),
    "citext": (
        "CREATE EXTENSION citext;",
        "('User' || n)::citext AS a",
        "('uSER' || n)::citext AS a",
    ),
}
# The server takes this to leave one row.
MISJUDGED = "lower(p) = 'x' AND lower(q) = 'y'"


def loops_over_keys(client):
    """Would the server compare each row with each key of the last request?"""
    requests = [
        entry for entry in ENTRY.findall(client.meter.last_log) if "remote.t" in entry[0]
    ]
    sql, parameters = requests[-1]
    for name, value in reversed(PARAMETER.findall(parameters)):
        sql = sql.replace(name, value)
    plan = client.meter.admin.plan(re.sub(r"^DECLARE \w+ CURSOR FOR", "", sql))
    for node in plan_nodes(plan):
        if node["Node Type"] == "Function Scan" and node["Actual Loops"] > 1:
            return True
        scanned = node.get("Filter", "")
        if len(re.findall(" OR ", scanned)) > 2 or "::double precision[]" in scanned:
            return True
    return "Nested Loop" in str(plan) or "Materialize" in str(plan)


@pytest.mark.parametrize("indexed", [False, True], ids=["no index", "index"])
@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_sent_in_a_form_that_is_not_tried_one_by_one(metered, key, indexed):
    setup, remote, local = KEYS[key]
    client = metered(
        f"""{setup}
        CREATE TABLE remote.t AS SELECT {remote}, 'X' AS p, 'Y' AS q
            FROM generate_series(1, 30000) n;
        {"CREATE INDEX ON remote.t (a);" if indexed else ""}
        CREATE TABLE wanted AS SELECT {local} FROM generate_series(1, 30000, 30) n;
        ANALYZE remote.t, wanted""",
        settings="-c jit=on",
        **({"extensions": "citext"} if "citext" in key else {}),
    )
    load = client.check_node(
        f"SELECT count(*) FROM wanted NATURAL JOIN t WHERE {MISJUDGED}"
    )
    assert 1000 <= load.rows < 1010
    assert not loops_over_keys(client)


@pytest.mark.parametrize("kind", KINDS)
def test_a_filter_that_would_stay_here_is_not_made(metered, kind):
    client = metered(
        """CREATE EXTENSION citext;
        CREATE TABLE remote.t AS SELECT n::text::citext AS a
            FROM generate_series(1, 5000) n;
        CREATE TABLE wanted AS SELECT a FROM remote.t LIMIT 500; ANALYZE wanted""",
        kind,
    )
    sql = "SELECT count(t.a) FROM wanted LEFT JOIN t USING (a)"
    client.db.run("SET lookupjoin.mode = cached")
    client.check_node(sql)
    (node,) = client.db.lookup_nodes(sql)
    assert node["Final Lookup Mode"] == "once" and node["Lookup Rows Fetched"] == 5000


@pytest.mark.parametrize("key", ["a", "a, b"])
def test_a_load_leaves_out_the_rows_that_have_come(metered, key):
    client = metered(
        """CREATE TABLE remote.t AS SELECT nullif(n % 2000, 0) AS a, n % 2 AS b,
            'X' AS p, 'Y' AS q FROM generate_series(1, 40000) n;
        CREATE TABLE wanted AS SELECT n AS a, n % 2 AS b FROM generate_series(1, 9000) n;
        CREATE INDEX ON remote.t (a); ANALYZE remote.t, wanted"""
    )
    load = client.check_node(
        f"""SELECT a, p FROM wanted LEFT JOIN (SELECT * FROM t WHERE {MISJUDGED}) t
        USING ({key}) LIMIT 1000000"""
    )
    assert "IS NOT TRUE" in client.meter.last_log and load.rows < 40100
    assert not loops_over_keys(client)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM wanted NATURAL JOIN t",
        "SELECT a, (SELECT max(b) FROM t WHERE t.a = w.a) FROM wanted w",
    ],
)
def test_a_remote_cast_from_text_does_not_change_the_keys(metered, sql):
    client = metered(
        """CREATE TABLE remote.t AS
        SELECT n AS a, n AS b FROM generate_series(1, 20000) n;
        CREATE INDEX ON remote.t (a);
        CREATE TABLE wanted AS SELECT * FROM remote.t WHERE a % 100 = 0; ANALYZE;
        CREATE FUNCTION zero(text) RETURNS int RETURN 0;
        CREATE CAST (text AS int) WITH FUNCTION zero"""
    )
    assert client.check_node(sql).rows < 1000

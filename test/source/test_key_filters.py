"""A key filter is one that the remote server can hash, or search an index for."""

import pytest
from harm import KINDS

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
    "citext": (
        "CREATE EXTENSION citext;",
        "('User' || n)::citext AS a",
        "('uSER' || n)::citext AS a",
    ),
}


def commands(client):
    return client.meter.admin.run(
        "SELECT query FROM pg_stat_statements WHERE query ~ '^DECLARE'"
    )


@pytest.mark.parametrize("indexed", [False, True], ids=["no index", "index"])
@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_sent_in_a_form_that_is_not_tried_one_by_one(metered, key, indexed):
    setup, remote, local = KEYS[key]
    client = metered(
        f"""{setup}
        CREATE TABLE remote.t AS SELECT {remote} FROM generate_series(1, 30000) n;
        {"CREATE INDEX ON remote.t (a);" if indexed else ""}
        CREATE TABLE wanted AS SELECT {local} FROM generate_series(1, 30000, 30) n;
        ANALYZE remote.t, wanted""",
        settings="-c jit=on",
        **({"extensions": "citext"} if key == "citext" else {}),
    )
    load = client.check_node("SELECT count(*) FROM wanted NATURAL JOIN t")
    assert 1000 <= load.rows < 1010
    ((sql,),) = (command for command in commands(client) if "remote.t" in command[0])
    assert " OR " not in sql.partition("remote.t")[2]
    if not indexed and "domain" not in key:
        assert "unnest" in sql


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

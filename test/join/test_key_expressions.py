"""A foreign table is asked by a key that is made with COALESCE or ||."""

import pytest
from joins import BY_KEY

DATA = """
CREATE TABLE remote.t AS
SELECT n AS id, nullif(n, 7) AS num, (n % 100)::smallint AS shelf, n / 100 AS aisle,
       nullif('c' || n, 'c8') AS code, nullif('v' || n, 'v9')::varchar(12) AS short,
       'x-' || n % 50 AS head, '-é' || n / 50 AS tail, md5(n::text)::uuid AS token,
       (n / 10.0)::numeric(9, 1) AS amount,
       nullif(date '2000-01-01' + n, '2000-01-05') AS day
FROM generate_series(1, 20000) n;
INSERT INTO remote.t (id, num, code, head, tail) VALUES (0, 0, '', '', repeat('-', 30));
CREATE INDEX ON remote.t (id); CREATE INDEX ON remote.t (num);
CREATE UNIQUE INDEX ON remote.t (code); CREATE INDEX ON remote.t (aisle, shelf);
ANALYZE remote.t;
"""
KEYS = [
    "coalesce(code, '')",
    "coalesce(code, 'no such row')",
    "coalesce(short, 'v1')",
    "coalesce(num, 0)",
    "coalesce(num, 0::bigint)",
    "coalesce(day, '2000-01-02')",
    "coalesce(num::text, 'none')",
    "coalesce(num, -1)::text",
    "coalesce(code, short)",
    "coalesce(code, short, '?')",
    "coalesce('#' || num, '#')",
    "lower(coalesce(code, 'C3'))",
    "'c' || id",
    "'<' || token || '>'",
    "code || '/' || 'é'",
    "'\\' || amount",
    "head || '-' || tail",
    "head || tail",
    "aisle || '-' || shelf",
    "aisle || '1' || shelf",
    "aisle || '\\é' || coalesce(num, 0)",
    "shelf || ':' || short",
    "head || '-' || id",
    "coalesce(code, '') || '|' || coalesce(short, '')",
]


def make_keys(client, key):
    """Some keys that match, each twice, and some that nearly do."""
    client.db.run(
        f"""DROP TABLE IF EXISTS m;
        CREATE TABLE m AS SELECT {key} AS k, id AS n FROM remote.t, generate_series(1, 2)
            WHERE id < 10 OR id % 997 = 0;
        INSERT INTO m VALUES (NULL); ANALYZE m"""
    )
    if client.db.value("SELECT pg_typeof(k) = 'text'::regtype FROM m LIMIT 1"):
        client.db.run("INSERT INTO m SELECT unnest(ARRAY[k || '0', '0' || k, '']) FROM m")


def test_only_the_rows_of_the_keys_travel(metered):
    client = metered(DATA)
    for key in KEYS:
        make_keys(client, key)
        for mode in [*BY_KEY, "auto"]:
            client.db.set({"lookupjoin.mode": mode})
            sql = f"SELECT k, id FROM m LEFT JOIN t ON {key} = k"
            sql += " WHERE n < 10" if mode == "reload" else ""
            expected, _ = client.measure(sql, "off")
            actual, load = client.measure(sql)
            assert sorted(map(repr, actual)) == sorted(map(repr, expected)), (key, mode)
            assert load.rows < 200, (key, mode)


@pytest.mark.parametrize(
    "condition",
    [
        "coalesce(code, '') = k AND shelf IS NOT DISTINCT FROM n % 100",
        "coalesce(code, '') = k AND coalesce(num, 0) = n",
        "coalesce(code, '') = k AND 'c' || id = 'c' || n",
        "coalesce(code, '') = k AND aisle || '-' || shelf = n / 100 || '-' || n % 100",
        "coalesce(code, '') = k OR id = n",
        "coalesce(code, '') IS NOT DISTINCT FROM k",
    ],
)
def test_it_may_be_a_part_of_a_key(metered, condition):
    client = metered(DATA)
    make_keys(client, "coalesce(code, '')")
    assert client.check_node(f"SELECT k, id FROM m JOIN t ON {condition}").rows < 200


def test_nulls_are_asked_for_only_with_their_key(metered):
    client = metered(DATA + "UPDATE remote.t SET code = NULL WHERE id > 10000;")
    make_keys(client, "code")
    sql = "SELECT k, id FROM m JOIN t ON coalesce(code, 'none') = k"
    assert client.check_node(sql).rows < 200
    assert "(code = ANY" in client.meter.last_log
    client.db.run("INSERT INTO m VALUES ('none')")
    assert client.check_node(sql).rows > 10000


def test_a_load_after_requests_repeats_no_row(metered):
    client = metered(DATA)
    client.db.run("CREATE TABLE m AS SELECT generate_series(0, 20000) AS n")
    client.db.set({"lookupjoin.batch_size": 100})
    for condition in ["coalesce(num, 0) = n", "'-' || code = '-c' || n"]:
        client.check_node(f"SELECT n, id FROM m LEFT JOIN t ON {condition}")


def test_the_ends_of_a_concatenation_are_sent_for_an_index(metered):
    client = metered(DATA)
    make_keys(client, "aisle || '-' || shelf")
    client.check_node("SELECT k, id FROM m JOIN t ON aisle || '-' || shelf = k")
    assert "(aisle = ANY" in client.meter.last_log
    assert "(shelf = ANY" in client.meter.last_log


def test_a_collation_that_ignores_case_keeps_its_matches(metered):
    client = metered(
        DATA
        + """CREATE COLLATION loose
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"""
    )
    make_keys(client, "upper('c' || id)")
    for key in ["'c' || id", "coalesce(code, 'c8')"]:
        client.check(f"SELECT k, id FROM m JOIN t ON ({key}) COLLATE loose = k")

"""A cursor that says nothing of SCROLL goes backward wherever stock's would."""

import pytest

DATA = """
CREATE TABLE remote.far AS SELECT n AS k, md5(n::text) FROM generate_series(1, 30000) n;
ALTER TABLE remote.far ADD PRIMARY KEY (k);
CREATE TABLE near AS SELECT * FROM remote.far WHERE k <= 1000;
CREATE TABLE m AS SELECT n AS id, 1 + n % 1000 AS k FROM generate_series(1, 50000) n;
CREATE INDEX ON m (id);
ANALYZE m, near, remote.far;
"""
JOIN = "SELECT id, md5 FROM m JOIN {} USING (k) ORDER BY id"
QUERIES = [
    JOIN,
    JOIN.replace("JOIN", "LEFT JOIN") + " DESC",
    f"{JOIN} OFFSET 3",
    f"SELECT upper(md5) FROM ({JOIN}) ordered",
    f"WITH ordered AS ({JOIN}) TABLE ordered",
]
MOVES = ["BACKWARD 10", "FIRST", "ABSOLUTE 7", "RELATIVE -2"]
both_sides = pytest.mark.parametrize("side", ["near", "far"])


def top_node(client, declaration):
    ((explained,),) = client.db.run(f"EXPLAIN (FORMAT JSON) {declaration}")
    return explained[0]["Plan"]["Node Type"]


@both_sides
def test_an_ordered_join_goes_backward(metered, side):
    client = metered(DATA)
    for query in QUERIES:
        for move in MOVES:
            cursor = f"DECLARE k CURSOR FOR {query.format(side)}"
            client.check_node(f"{cursor}; MOVE 20 k; FETCH {move} k")


@both_sides
def test_so_does_a_cursor_of_plpgsql(metered, side):
    client = metered(
        f"""{DATA} CREATE FUNCTION last_but_one() RETURNS text LANGUAGE plpgsql AS $$
        DECLARE k refcursor; r record;
        BEGIN
            OPEN k FOR {JOIN.format(side)};
            MOVE LAST IN k; FETCH PRIOR FROM k INTO r; CLOSE k;
            RETURN r;
        END $$;"""
    )
    client.check_node("DISCARD PLANS; SELECT last_but_one()")


def test_rows_are_stored_only_where_stock_would_have(metered):
    client = metered(DATA)
    cursor = f"CURSOR FOR {JOIN.format('near')}"
    assert top_node(client, f"DECLARE k {cursor}") == "Materialize"
    assert top_node(client, f"DECLARE k NO SCROLL {cursor}") == "Custom Scan"
    client.db.run("CREATE UNIQUE INDEX ON near (k)")  # for a nested loop, with no sort
    client.db.run("SET lookupjoin.mode = once")
    assert top_node(client, f"DECLARE k {cursor}") == "Custom Scan"

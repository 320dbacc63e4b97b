"""A batch reads each value as postgres_fdw would, and only if its row is reached."""

import psycopg2
import pytest
from joins import stock_rows

from harness.session import plan_nodes

# The remote type, the declared one, a value that it reads, and one that it refuses.
TYPES = [
    ("bigint", "int", "7", "3000000000"),
    ("text", "int", " 7 ", "seven"),
    ("text", "varchar(3)", "ab    ", "abcd"),
    ("varchar(9)", "char(3)", "a", "abcd"),
    ("numeric", "numeric(3, 1)", "1.25", "100"),
    ("numeric(5, 2)", "numeric(3, 1)", "1.25", "100"),
    ("float8", "float4", "0.1", "1e300"),
    ("timestamp", "timestamp(0)", "2020-01-01 00:00:00.6", None),
    ("int", "bigint", "7", None),
    ("int", "positive", "7", "-7"),
    ("int", "positive", "7", "NULL"),
    ("text", "colour", "red", "mauve"),
    ("text[]", "int[]", "{1,2}", "{a}"),
    ("text", "jsonb", '{"a": 1.0}', "{"),
]


@pytest.mark.parametrize("remote, declared, good, bad", TYPES)
def test_only_a_value_that_is_reached_can_fail(db, remote, declared, good, bad):
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        f"""CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
        CREATE TYPE colour AS ENUM ('red');
        CREATE TABLE main AS SELECT generate_series(1, 200) AS id;
        CREATE TABLE dim (id int PRIMARY KEY, value {remote});
        CREATE FOREIGN TABLE far (id int, value {declared})
            SERVER loop OPTIONS (table_name 'dim');
        INSERT INTO dim SELECT id, %s FROM main;
        UPDATE dim SET value = nullif(%s, 'NULL')::{remote} WHERE id = 100;
        ANALYZE main""",
        good,
        bad or good,
    )
    db.run("SET lookupjoin.mode = cached")
    sql = "SELECT id, (SELECT value FROM far WHERE far.id = main.id)::text FROM main"
    before_it = f"SELECT * FROM ({sql} OFFSET 0) s WHERE id % 9 = 0 LIMIT 11"
    assert db.run(before_it) == stock_rows(db, before_it)
    (batch,) = [n for n in plan_nodes(db.plan(before_it)) if "Lookup Keys Sent" in n]
    assert batch["Lookup Keys Sent"] >= 100 and "Lookup Note" not in batch
    if bad is None:
        return
    with pytest.raises(psycopg2.Error) as ours:
        db.run(sql)
    with pytest.raises(psycopg2.Error) as stocks:
        stock_rows(db, sql)
    assert ours.value.pgerror == stocks.value.pgerror


@pytest.mark.parametrize("code", ["22012", "40001", "40P01", "08006"])
def test_no_kind_of_remote_error_is_raised_for_a_key_that_is_not_reached(db, code):
    db.add_server("loop", db.connection.info.port, db.connection.info.dbname)
    db.run(
        f"""CREATE FUNCTION checked(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN
            IF id = 20 THEN RAISE SQLSTATE '{code}'; END IF;
            RETURN id;
        END$$;
        CREATE TABLE main AS SELECT generate_series(1, 200) AS id;
        CREATE VIEW dim AS SELECT id, checked(id) AS value FROM main;
        CREATE FOREIGN TABLE far (id int, value int) SERVER loop
            OPTIONS (table_name 'dim');
        ANALYZE main"""
    )
    sql = (
        "SELECT id FROM main m WHERE (SELECT value FROM far WHERE id = m.id) = {} LIMIT 1"
    )
    notes = [node.get("Lookup Note") for node in plan_nodes(db.plan(sql.format(15)))]
    assert "a batch raised an error" in notes and db.value(sql.format(15)) == 15
    with pytest.raises(psycopg2.Error) as raised:
        db.run(sql.format(25))
    assert raised.value.pgcode == code

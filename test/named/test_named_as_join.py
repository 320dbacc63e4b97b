"""A get() that every row of a large table reaches runs as a join, and nobody can tell."""

import socket
import struct

import psycopg2
import pytest

DATA = """
CREATE EXTENSION IF NOT EXISTS lookupjoin;
CREATE TABLE source AS
SELECT n AS id, ('k' || n)::varchar(9) AS code, nullif(n % 7, 0) AS size
FROM generate_series(1, 300) n;
INSERT INTO source VALUES (500, 'twice', 1), (500, 'twice', 2), (NULL, NULL, 9);
CREATE TABLE fact AS
SELECT n, nullif(n % 400, 5)::bigint AS id, 'k' || n % 400 AS code
FROM generate_series(1, 20000) n;
INSERT INTO fact VALUES (0, 500, 'twice'), (-1, 5000000000, 'K1 ');
ANALYZE source, fact"""
SIZE = "(lookupjoin.get(NULL::l, id)).size"
CODE = "(lookupjoin.get(NULL::l, id)).code"


def declare(db, options="key => 'id'"):
    db.run(DATA)
    db.run(f"SELECT lookupjoin.create_lookup('l', source => 'source', {options})")


def outcome(db, sql):
    try:
        return sorted(db.run(sql), key=repr)
    except psycopg2.Error as error:
        return error.pgcode


def count_joins(db, sql):
    """After checking the answer against that of the calls."""
    db.run("SET lookupjoin.enabled = off")
    expected = outcome(db, sql)
    db.run("RESET lookupjoin.enabled")
    assert outcome(db, sql) == expected, sql
    return str(db.run(f"EXPLAIN {sql}")).count("(LookupJoin)")


@pytest.mark.parametrize("mode", ["auto", "once", "cached"])
def test_calls_that_every_row_reaches_are_joined(db, mode):
    declare(db, f"key => 'id', mode => '{mode}'")
    for columns, rest, joins in [
        (f"n, {SIZE}, {CODE}", "", 1),
        (f"sum({SIZE}), max(length({CODE}) + 1), count(*)", "", 1),
        (f"n % 3, avg(coalesce({SIZE}, 0))", "GROUP BY ROLLUP (1)", 1),
        (f"DISTINCT {SIZE} IS NULL, (lookupjoin.get(NULL::l, n % 9)).code", "", 2),
        (f"id, {CODE}, sum({SIZE})", "GROUP BY id HAVING count(*) > 1", 1),
        (f"{SIZE}, CASE WHEN n < 9 THEN (lookupjoin.get(NULL::l, n)).code END", "", 1),
    ]:
        for test in "n <> 0", "true":
            sql = f"SELECT {columns} FROM fact WHERE {test} {rest}"
            assert count_joins(db, sql) == joins, sql
        assert outcome(db, sql) == "21000"


def test_a_call_that_a_row_may_not_reach_stays(db):
    declare(db)
    for sql in [
        f"SELECT CASE WHEN n <> 0 THEN {SIZE} END FROM fact",
        f"SELECT coalesce(nullif(n, 7), {SIZE}) FROM fact",
        f"SELECT sum({SIZE}) FILTER (WHERE n <> 0) FROM fact",
        f"SELECT {SIZE} FROM fact ORDER BY n DESC LIMIT 3",
        f"SELECT {SIZE} FROM fact GROUP BY id HAVING count(*) > 1",
        f"SELECT {SIZE} FROM fact, generate_series(1, 2) g WHERE n > g",
        f"SELECT {SIZE} FROM fact WHERE n IN (SELECT generate_series(1, 9))",
        f"SELECT DISTINCT ON (n % 5) {SIZE} FROM fact ORDER BY n % 5, n DESC",
        f"SELECT {SIZE} + nullif(1, 1) FROM fact",
        f"DECLARE c CURSOR WITH HOLD FOR SELECT {SIZE} FROM fact",
    ]:
        assert "on l" not in str(db.run(f"EXPLAIN {sql}")), sql


@pytest.mark.parametrize(
    "options, key, joins",
    [
        ("key => 'code', on_duplicate => 'last', order_by => 'size'", "code", 1),
        ("key => 'code, id', on_duplicate => 'first', order_by => 'size'", "code, id", 1),
        ("key => 'id', on_duplicate => 'first', order_by => 'size'", "id::text", 0),
        ("key => 'id', on_duplicate => 'all', order_by => 'size'", "id", 0),
        ("key => 'id', on_duplicate => 'all', match_nulls => true", "id", 0),
        ("key => 'code', on_duplicate => 'first', clean_key => 'trim, lower'", "code", 0),
        ("key => 'id', range => 'size'", "id, 3", 0),
        ("key => 'id', mode => 'reload'", "id", 0),
    ],
)
def test_only_a_lookup_that_joins_as_it_is_called_is_joined(db, options, key, joins):
    declare(db, options)
    call = f"(lookupjoin.get(NULL::l, {key})).size"
    assert count_joins(db, f"SELECT n, {call} FROM fact WHERE n < 900") == joins


def test_a_call_sees_what_its_statement_writes(db):
    db.run(
        f"""{DATA}; CREATE FOREIGN TABLE l (id bigint, size int) SERVER lookupjoin
            OPTIONS (key 'id', lifetime 'transaction')"""
    )
    sql = f"SELECT count({SIZE}), count(lookupjoin.put((n % 400, 1)::l)) FROM fact"
    assert count_joins(db, sql) == 0 and db.run(sql)[0][0] > 19000


def test_a_kept_plan_needs_the_rights_of_the_call(db):
    declare(db)
    db.run(
        f"""GRANT SELECT ON fact, l TO pg_monitor;
        PREPARE q AS SELECT sum({SIZE}) FROM fact WHERE n > 0"""
    )
    for change in [
        "REVOKE SELECT ON l FROM pg_monitor; GRANT SELECT (id, size) ON l TO pg_monitor",
        "REVOKE ALL ON ALL FUNCTIONS IN SCHEMA lookupjoin FROM PUBLIC",
    ]:
        db.run("DISCARD PLANS; BEGIN; SET LOCAL ROLE pg_monitor")
        assert "LookupJoin" in str(db.run("EXPLAIN EXECUTE q"))
        db.run(f"RESET ROLE; {change}; SET LOCAL ROLE pg_monitor")
        assert outcome(db, "EXECUTE q") == "42501"
        db.run("ROLLBACK")


def test_a_portal_that_may_be_fetched_in_pieces_keeps_its_calls(db):
    """No driver of ours sends a Bind message, so this speaks the protocol."""
    declare(db)
    info = db.connection.info

    def message(kind, text):
        return kind + struct.pack("!I", len(text) + 4) + text.encode()

    query = f"EXPLAIN SELECT {SIZE} FROM fact WHERE n > 0"
    assert "LookupJoin" in str(db.run(query))
    with socket.create_connection((info.host, info.port)) as wire:
        wire.sendall(
            message(b"", f"\0\3\0\0user\0{info.user}\0database\0{info.dbname}\0\0")
            + message(b"Q", "LOAD 'lookupjoin'; SET debug_print_plan = on\0")
            + message(b"Q", "SET client_min_messages = log\0")
            + message(b"P", f"\0{query.removeprefix('EXPLAIN')}\0\0\0")
            + message(b"B", "\0" * 8)
            + message(b"S", "")
            + message(b"X", "")
        )
        plan = wire.makefile("rb").read()
    assert b"SEQSCAN" in plan and b"LookupJoin" not in plan

"""pgaudit has a record of each statement that uses a lookup, with its name."""

import csv

import pytest
from neighbours import beside

from harness.server import throwaway

PAY = "(lookupjoin.get(NULL::pay, id)).amount"
every_lifetime = pytest.mark.parametrize("lifetime", ["transaction", "session", "server"])


@pytest.fixture(scope="module", params=[True, False], ids=["first", "last"])
def shared_server(request, installation):
    settings = beside(installation, "pgaudit", first=request.param)
    with throwaway(installation, settings) as running:
        with running.connect() as db:
            db.run("CREATE ROLE auditor")
        yield running


def start_auditing(db, options):
    db.run(
        f"""CREATE EXTENSION lookupjoin;
        CREATE EXTENSION pgaudit;
        CREATE TABLE salary (id int PRIMARY KEY, amount int);
        INSERT INTO salary SELECT n, n * 1000 FROM generate_series(1, 100) n;
        CREATE TABLE staff AS SELECT id FROM salary;
        SELECT lookupjoin.create_lookup('pay', key => 'id', source => 'salary',
                                        {options});
        CREATE FUNCTION pay_of(id int) RETURNS int LANGUAGE plpgsql
            AS 'BEGIN RETURN {PAY}; END';
        GRANT ALL ON pay TO auditor"""
    )
    db.run("SELECT lookupjoin.refresh('pay')")
    db.set(
        {
            "pgaudit.log_client": "on",
            "pgaudit.log_level": "notice",
            "pgaudit.log_relation": "on",
            "pgaudit.role": "auditor",
            "pgaudit.log": "read, write",
        }
    )


def audit(db, sql):
    """The type, class and object of a statement's records."""
    del db.connection.notices[:]
    db.run(sql)
    lines = [notice.partition("AUDIT: ")[2] for notice in db.connection.notices]
    return [(row[0], row[3], row[6]) for row in csv.reader(filter(None, lines))]


@every_lifetime
@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT {PAY} FROM (SELECT 42 AS id) s",
        f"SELECT sum({PAY}) FROM staff",
        "SELECT lookupjoin.has(NULL::pay, 42)",
        "SELECT * FROM lookupjoin.get_all(NULL::pay, 42)",
        "SELECT pay_of(id) FROM staff",
        "SELECT amount FROM pay WHERE id = 42",
    ],
)
def test_each_statement_names_the_lookup_once(db, lifetime, sql):
    start_auditing(db, f"lifetime => '{lifetime}'")
    db.run("BEGIN")
    for _ in "12":
        records = audit(db, sql)
        assert records.count(("OBJECT", "READ", "public.pay")) == 1
        assert ("SESSION", "READ", "public.pay") in records


def test_a_statement_that_never_makes_its_call_has_a_record(db):
    start_auditing(db, "lifetime => 'server'")
    sql = f"SELECT {PAY} FROM generate_series(1, 0) id"
    assert audit(db, sql) == [("SESSION", "READ", "")]


def test_calls_in_parallel_workers_alone_are_named(db):
    start_auditing(db, "lifetime => 'server'")
    db.set({"parallel_leader_participation": "off", "min_parallel_table_scan_size": 0})
    db.set({"parallel_setup_cost": 0, "parallel_tuple_cost": 0})
    sql = f"SELECT {PAY} FROM staff"
    assert db.plan(sql)["Workers Launched"] > 0
    assert ("OBJECT", "READ", "public.pay") in audit(db, sql)


def test_a_write_names_the_lookup_and_its_source(db):
    start_auditing(db, "writable => true")
    records = audit(db, "SELECT lookupjoin.put(ROW(101, 5)::pay)")
    assert ("OBJECT", "WRITE", "public.pay") in records
    assert ("SESSION", "WRITE", "public.salary") in records

"""The nightly job in examples/: what it loads, and that it survives being killed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from joins import WAITING, wait_for

from harness.process import ROOT, CommandFailed

TABLES = ["dim_customer", "fact_sales", "rejected_changes", "rejected_orders", "progress"]
SALES_IN_PLAIN_SQL = """
    SELECT o.id, coalesce(c.sk, -1), o.product, o.day, quantity * price
    FROM demo.orders o JOIN demo.products p ON p.code = o.product
    LEFT JOIN dw.dim_customer c
        ON c.code = o.customer AND daterange(valid_from, valid_to) @> o.day
    WHERE quantity > 0 ORDER BY 1"""
START_OVER = """
    TRUNCATE dw.fact_sales, dw.rejected_changes, dw.rejected_orders;
    DELETE FROM dw.dim_customer WHERE sk > 0;
    UPDATE dw.progress SET last_change = 0, last_order = 0"""
# The job waits for a lock in the middle of each table.
TRAPS = """
    CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(TG_ARGV[0]::int); RETURN NEW; END';
    CREATE TRIGGER trap BEFORE INSERT ON dw.dim_customer FOR EACH ROW
        WHEN (NEW.sk = 5500) EXECUTE FUNCTION trap(1);
    CREATE TRIGGER trap BEFORE INSERT ON dw.fact_sales FOR EACH ROW
        WHEN (NEW.order_id = 7001) EXECUTE FUNCTION trap(2)"""


@pytest.fixture
def run_job(server, dbname):
    return lambda: server.psql("-f", ROOT / "examples/nightly_job.sql", dbname=dbname)


@pytest.fixture
def loaded(server, dbname, db, run_job):
    server.psql("-f", ROOT / "examples/setup.sql", dbname=dbname)
    run_job()
    return db


def contents(db):
    return [db.run(f"TABLE dw.{table} ORDER BY 1") for table in TABLES]


def test_each_order_is_loaded_or_rejected(loaded):
    assert loaded.run("TABLE dw.fact_sales ORDER BY 1") == loaded.run(SALES_IN_PLAIN_SQL)
    ids = "SELECT order_id FROM dw.fact_sales UNION ALL SELECT id FROM dw.rejected_orders"
    assert sorted(loaded.run(ids)) == sorted(loaded.run("SELECT id FROM demo.orders"))
    assert loaded.value("SELECT count(DISTINCT reason) FROM dw.rejected_orders") == 2
    unknown = """SELECT DISTINCT customer IS NULL FROM dw.fact_sales
        JOIN demo.orders ON id = order_id WHERE customer_sk = -1"""
    assert loaded.run(unknown) == [(True,)]


def test_bad_changes_are_put_aside(loaded):
    bad = loaded.run("SELECT * FROM demo.customer_changes WHERE day = 'n/a' ORDER BY id")
    reason = 'column "valid_from": invalid input syntax for type date: "n/a"'
    assert bad and contents(loaded)[2] == [(*row, reason) for row in bad]


def test_early_facts_keep_their_customer(loaded, run_job):
    sales = """SELECT order_id, sk, city, is_inferred FROM dw.fact_sales
        JOIN dw.dim_customer ON sk = customer_sk WHERE code = 'C2050' ORDER BY 1"""
    early = loaded.run(sales)
    assert {row[2:] for row in early} == {(None, True)}
    change = "(20001, 'C2050', 'Bonn', '1', '2025-01-01')"
    loaded.run(f"INSERT INTO demo.customer_changes VALUES {change}")
    run_job()
    assert loaded.run(sales) == [(*row[:2], "Bonn", False) for row in early]


def test_killed_and_run_again(loaded, run_job):
    expected = contents(loaded)
    loaded.run(f"{START_OVER}; {TRAPS}; SELECT pg_advisory_lock(1), pg_advisory_lock(2)")
    empty = contents(loaded)
    for trap in (1, 2):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(run_job)
            ((pid,),) = wait_for(lambda: loaded.run(WAITING))
            loaded.run("SELECT pg_terminate_backend(%s, 30000)", pid)
        assert isinstance(job.exception(), CommandFailed)
        assert contents(loaded) == empty
        loaded.run("SELECT pg_advisory_unlock(%s)", trap)
    for _ in range(2):
        run_job()
        assert contents(loaded) == expected


def test_changes_that_arrive_late(loaded, run_job):
    """The feed is not in order of day.  Each member is current as on its latest one."""
    latest = """SELECT DISTINCT ON (code) code, city, phone FROM demo.customer_changes
        WHERE day <> 'n/a' ORDER BY code, day DESC, id DESC"""
    current = """SELECT code, city, phone FROM dw.dim_customer
        WHERE is_current AND sk > 0 AND NOT is_inferred"""
    assert loaded.run(f"{current} ORDER BY code") == loaded.run(latest)

    loaded.run(
        """INSERT INTO demo.customer_changes VALUES
            (20001, 'N', 'Bonn', 'old', '2024-01-01'),
            (20002, 'N', 'Bonn', 'new', '2024-03-01')"""
    )
    run_job()
    late = "(20003, 'N', 'Lyon', 'old', '2024-02-01')"
    loaded.run(f"INSERT INTO demo.customer_changes VALUES {late}")
    run_job()
    history = (
        "SELECT city, phone FROM dw.dim_customer WHERE code = 'N' ORDER BY valid_from"
    )
    assert loaded.run(history) == [("Bonn", "new"), ("Lyon", "new"), ("Bonn", "new")]

"""Runs the files in programs/, and checks what they leave against plain SQL."""

import random
from concurrent.futures import ThreadPoolExecutor

from harness.process import ROOT

PROGRAMS = ROOT / "test/named/programs"

NIGHTLY_IN_PLAIN_SQL = """
    SELECT o.id, c.name, coalesce(n.region, 'unknown'), s.city, quantity * price * euros
    FROM orders o
    JOIN customers c ON c.id = o.customer_id
    JOIN prices p ON p.product = o.product AND daterange(valid_from, valid_to) @> o.day
    CROSS JOIN LATERAL (SELECT euros FROM rates r
                        WHERE r.currency = o.currency AND r.day <= o.day
                        ORDER BY r.day DESC LIMIT 1) r
    LEFT JOIN countries n ON n.code = c.country
    LEFT JOIN stores s ON s.id = o.store_id
    WHERE c.id NOT IN (SELECT id FROM blocked_customers)
    ORDER BY 1"""


def run_program(server, name, dbname="postgres", **variables):
    settings = [f"-v{variable}={value}" for variable, value in variables.items()]
    server.psql(*settings, "-f", PROGRAMS / f"{name}.sql", dbname=dbname)


def test_six_lookups(server, dbname, db):
    run_program(server, "six_lookups", dbname)
    db.set({"search_path": "nightly"})
    assert db.run("TABLE sales ORDER BY 1") == db.run(NIGHTLY_IN_PLAIN_SQL)
    assert db.run(
        "SELECT id FROM sales UNION ALL SELECT id FROM order_rejects ORDER BY 1"
    ) == db.run("SELECT id FROM orders ORDER BY 1")
    assert db.value("SELECT count(DISTINCT reject_reason) FROM order_rejects") == 4
    assert db.value("SELECT count(*) FROM sales WHERE region = 'unknown'") > 0


def amounts_by_product(db):
    """An orphan on either side shows as None."""
    rows = db.run(
        """SELECT code, sum(amount) FROM loader.products
           FULL JOIN loader.sales ON product_sk = sk GROUP BY sk, code"""
    )
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def test_surrogate_keys(server, dbname, db, scratch):
    run_program(server, "surrogate_keys", dbname, folder=scratch)
    assert amounts_by_product(db) == {"tea": 4, "cup": 9, "pot": 6}
    failed = db.run("SELECT error IS NOT NULL FROM loader.load_log ORDER BY file")
    assert failed == [(False,), (True,), (False,)]


def test_surrogate_keys_from_two_connections(server, dbname, db, connect, scratch):
    run_program(server, "surrogate_keys", dbname, folder=scratch)
    expected = amounts_by_product(db)
    chance = random.Random(1)
    paths = []
    for number in range(60):
        codes = [f"p{number * 10 + chance.randrange(80)}" for _ in range(100)]
        bad = number % 7 == 3
        path = scratch / f"{number}.csv"
        path.write_text("".join(f"{code},1\n" for code in codes) + "bad,0\n" * bad)
        path.chmod(0o644)
        paths.append(str(path))
        for code in [] if bad else codes:
            expected[code] = expected.get(code, 0) + 1

    with ThreadPoolExecutor() as pool:
        call = "CALL loader.load_files(%s)"
        loads = [pool.submit(connect().run, call, paths[i::2]) for i in range(2)]
    assert [load.result() for load in loads] == [[], []]
    assert amounts_by_product(db) == expected


def test_reload(server, dbname, db, new_server):
    run_program(server, "reload", dbname, remote=new_server().conninfo())
    assert db.run("TABLE live.seen ORDER BY 1") == [
        (1, None, 10, 10, 10),
        (2, None, None, 20, 20),
        (3, None, None, 30, 30),
    ]


def test_lookup_tables_and_a_crash(new_server):
    server = new_server()
    run_program(server, "lookup_tables")
    unfinished = server.connect()
    unfinished.run("BEGIN; DELETE FROM mailing.subscriber")
    server.stop(immediate=True)
    server.start()
    unfinished.connection.close()
    assert "automatic recovery" in server.read_log()
    with server.connect() as db:
        assert db.run("TABLE mailing.contact") == []
        assert db.run("TABLE mailing.subscriber ORDER BY 1") == [
            ("ada@example.com", "Ada", "shop"),
            ("ben@example.com", "Ben", "shop"),
            ("cleo@example.com", "Cleo", "newsletter"),
        ]

"""Readers, writers, refreshes and terminated backends, all at once, for $SECONDS_OF_SOAK.

A writer gives all rows of "editions" one new number, so a mixture shows as two numbers.
In "trickle" it does so for every hundredth row, so that the copy is patched.
"""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg2
from joins import memory_in_use, wait_for

SETUP = """
    CREATE EXTENSION lookupjoin;
    CREATE TABLE editions (id int PRIMARY KEY, n int);
    INSERT INTO editions SELECT generate_series(1, 12000), 0;
    CREATE TABLE followed (LIKE editions INCLUDING ALL);
    INSERT INTO followed TABLE editions;
    CREATE TABLE trickle (LIKE editions INCLUDING ALL);
    INSERT INTO trickle SELECT id, (id % 100 = 0)::int - 1 FROM editions;
    CREATE TABLE main AS SELECT id FROM editions;
    ANALYZE;
    SELECT lookupjoin.create_lookup('e', 'id', 'editions', lifetime => 'server',
                                    ttl => '200 ms', changed_at => 'n'),
           lookupjoin.create_lookup('p', 'id', 'trickle', lifetime => 'server',
                                    ttl => '200 ms', changed_at => 'n'),
           lookupjoin.create_lookup('f', 'id', 'followed', lifetime => 'server',
                                    follow => true)"""
EDITION = """
    SELECT min(least(e.n, g.n)), max(greatest(e.n, g.n)), count(*)
    FROM main JOIN e USING (id), lookupjoin.get(NULL::e, id) g"""
PATCHED = """
    SELECT min(least(p.n, g.n)), max(greatest(p.n, g.n)), count(*) * 100
    FROM p, lookupjoin.get(NULL::p, id) g WHERE p.id % 100 = 0"""
DIFFERENCES = [
    """SELECT count(*) FROM main LEFT JOIN f USING (id) LEFT JOIN followed t USING (id)
       WHERE f.n IS DISTINCT FROM t.n""",
    """SELECT count(*) FROM followed WHERE id < 20
       AND n IS DISTINCT FROM (lookupjoin.get(NULL::f, id)).n""",
]
KILL = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = 'mortal' OR backend_type = 'lookupjoin loader'
    ORDER BY random() LIMIT 1"""
IS_SETTLED = "SELECT bool_and(state = 'ready') FROM lookupjoin.shared_stats"
LOST = {None, "57P01", "55000"}  # its connection, or its loader


class Soak:
    def __init__(self, server):
        self.server, self.counts, self.done = server, Counter(), threading.Event()
        self.published = {EDITION: 0, PATCHED: 0}

    def read(self, db):
        for sql, floor in list(self.published.items()):
            ((low, high, rows),) = db.run(sql)
            assert (low, rows) == (high, 12000), "a mixture"
            assert low >= floor, "a stale copy"
        assert db.value(random.choice(DIFFERENCES)) == 0, "not as the table has it"

    def refresh(self, db):
        edition = db.run("UPDATE editions SET n = n + 1 RETURNING n")[0][0]
        db.run(f"SELECT lookupjoin.{random.choice(['refresh', 'refresh_changed'])}('e')")
        self.published[EDITION] = edition

    def patch(self, db):
        edition = db.run("UPDATE trickle SET n = n + 1 WHERE n >= 0 RETURNING n")[0][0]
        db.run("SELECT lookupjoin.refresh_changed('p')")
        self.published[PATCHED] = edition

    def write(self, db):
        share = random.choice([1000] * 20 + [3])
        db.run(f"BEGIN; UPDATE followed SET n = n + 1 WHERE id % {share} = 1")
        db.run(random.choice(["COMMIT", "COMMIT", "ROLLBACK"]))
        time.sleep(0.02)

    def kill(self, db):
        db.run(KILL)
        time.sleep(0.2)

    def repeat(self, step, db=None):
        """Without a connection of its own, it makes ones that may be terminated."""
        mortal = db is None
        try:
            while not self.done.is_set():
                try:
                    if db is None or db.connection.closed:
                        db = self.server.connect()
                        db.set({"application_name": "mortal"})
                    step(db)
                    self.counts[step.__name__] += 1
                except psycopg2.Error as error:
                    assert error.pgcode in LOST, error
        finally:
            self.done.set()
            if mortal and db:
                db.connection.close()

    def run(self, seconds, survivor, killer):
        self.done.clear()
        jobs = [(self.read, survivor), (self.kill, killer)]
        jobs += [
            (step, None)
            for step in (self.read, self.read, self.refresh, self.patch, self.write)
        ]
        with ThreadPoolExecutor(len(jobs)) as pool:
            results = [pool.submit(self.repeat, *job) for job in jobs]
            self.done.wait(seconds)
            self.done.set()
        for result in results:
            result.result()


def footprint(server, db):
    """In kB, at rest: all dynamic shared memory, and the connection's own."""
    db.run("SELECT lookupjoin.refresh(l) FROM unnest('{e, p, f}'::regclass[]) l")
    wait_for(lambda: db.value(IS_SETTLED))
    for sql in (EDITION, PATCHED, *DIFFERENCES):
        db.run(sql)
    segments = list(Path(server.data / "pg_dynshmem").iterdir())
    return (
        sum(file.stat().st_size for file in segments) // 1024,
        memory_in_use(db) // 1024,
    )


def test_no_mixed_or_stale_answer_and_no_growth(new_server):
    seconds = float(os.environ.get("SECONDS_OF_SOAK", 6))
    server = new_server({"dynamic_shared_memory_type": "mmap"})  # so that it shows
    with server.connect() as db, server.connect() as killer:
        db.run(SETUP)
        soak = Soak(server)
        soak.run(2, db, killer)
        shared, private = footprint(server, db)
        soak.run(seconds, db, killer)
        wait_for(lambda: footprint(server, db)[0] <= shared + 1024)
        after = footprint(server, db)
        print(f"{dict(soak.counts)}; kB from {shared, private} to {after}")
        assert after[1] - private < 256
        assert len(soak.counts) == 5

"""Lookups as hours pass, and when /dev/shm is full.  stage.c feigns both."""

import os

import pytest
from joins import WAITING, running, wait_for
from psycopg2 import errors

from harness.process import ROOT, run, scratch_folder

GET = "SELECT (lookupjoin.get(NULL::l, 1)).v"
MINUTE = 60


@pytest.fixture
def folder():
    with scratch_folder() as made:
        yield made


@pytest.fixture
def advance(folder):
    """advance(seconds) puts the server's clock forward."""
    clock = folder / "clock"
    clock.touch()
    return lambda seconds: os.truncate(clock, clock.stat().st_size + seconds)


@pytest.fixture
def server(folder, new_server, monkeypatch):
    library = folder / "stage.so"
    run("cc", "-shared", "-fPIC", "-o", library, ROOT / "test/named/stage.c")
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(library))
        patch.setenv("STAGE_CLOCK", str(folder / "clock"))
        patch.setenv("ASAN_OPTIONS", "detect_leaks=0:verify_asan_link_order=0")
        return new_server({"autovacuum": "off"})


@pytest.fixture
def db(server):
    with server.connect() as session:
        session.run(
            """CREATE EXTENSION lookupjoin;
            CREATE TABLE t (id int, v int, changed int, filler text);
            INSERT INTO t VALUES (1, 1, 1), (2, 1, 2);
            CREATE VIEW source AS TABLE t"""
        )
        yield session


def declare(db, options):
    db.run(f"SELECT lookupjoin.create_lookup('l', 'id', 'source', {options})")


@pytest.mark.parametrize("lifetime", ["session", "server"])
def test_the_default_ttl_is_five_minutes(server, db, advance, lifetime):
    declare(db, f"lifetime => '{lifetime}'")
    assert db.value(GET) == 1
    server.psql("-c", "UPDATE t SET v = 2")
    advance(4 * MINUTE)
    assert db.value(GET) == 1
    advance(MINUTE + 1)
    assert db.value(GET) == 2


@pytest.mark.parametrize("lifetime", ["session", "server"])
def test_a_change_without_a_stamp_is_seen_within_an_hour(server, db, advance, lifetime):
    declare(db, f"lifetime => '{lifetime}', changed_at => 'changed'")
    assert db.value(GET) == 1
    server.psql("-c", "UPDATE t SET v = 2")
    for _ in range(5):
        advance(11 * MINUTE)
        assert db.value(GET) == 1
    assert db.value("SELECT (lookupjoin.get(NULL::l, 2)).v") == 2
    advance(5 * MINUTE + 1)
    assert db.value(GET) == 2


def test_a_copy_long_past_its_ttl_is_not_used_during_the_reload(server, db, advance):
    declare(db, "lifetime => 'server'")
    with server.connect() as first, server.connect() as second:
        assert first.value(GET) == second.value(GET) == 1
        advance(6 * MINUTE)
        db.run("BEGIN; LOCK t; UPDATE t SET v = 2")
        with running(first, GET) as reloaded:
            wait_for(lambda: db.run(WAITING))
            assert second.value(GET) == 1
            advance(4 * MINUTE + 1)
            with running(second, GET) as waited:
                waits = f"SELECT pg_blocking_pids({second.pid})"
                wait_for(lambda: waited.done() or db.value(waits))
                db.run("COMMIT")
    assert reloaded.result() == waited.result() == [(2,)]


def test_a_copy_goes_to_a_file_when_shared_memory_is_full(db):
    declare(db, "lifetime => 'server'")
    place = "SELECT memory_bytes > 0, disk_bytes > 0 FROM lookupjoin.shared_stats"
    assert db.value(GET) == 1
    assert db.run(place) == [(True, False)]
    db.run(
        "INSERT INTO t SELECT g, 1, 1, repeat('x', 999) FROM generate_series(3, 4000) g"
    )
    assert db.value("SELECT lookupjoin.refresh('l')") == 4000
    assert db.value("SELECT sum(v) FROM l") == 4000
    assert db.run(place) == [(False, True)]
    db.run("SET lookupjoin.spill = off")
    with pytest.raises(errors.DiskFull):
        db.run("SELECT lookupjoin.refresh('l')")

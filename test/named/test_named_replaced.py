"""The library's file is replaced under a running server that does not preload it.

The other version is this build with another stamp, or 0.2.0 if the history is at hand.
"""

import re
from contextlib import ExitStack

import pytest
from joins import wait_for
from psycopg2 import errors

from harness.installation import staged
from harness.process import ROOT, CommandFailed, run
from harness.server import throwaway

RELEASED = "482016c"
SETTINGS = {
    "session_preload_libraries": "lookupjoin",
    "parallel_setup_cost": 0,
    "min_parallel_table_scan_size": 0,
    "parallel_leader_participation": "off",
}
SETUP = """
    CREATE EXTENSION lookupjoin VERSION '0.2.0';
    CREATE TABLE t AS SELECT n AS id, 1 AS v FROM generate_series(1, 20000) n;
    CREATE TABLE m AS SELECT n AS id FROM generate_series(1, 20000) n;
    ANALYZE t, m;
    SELECT lookupjoin.create_lookup('l', 'id', 't', lifetime => 'server', ttl => 999),
           lookupjoin.create_lookup('on_disk', 'id', 't', lifetime => 'server',
                                    ttl => 999, memory_limit => '64kB')"""
GET = "SELECT (lookupjoin.get(NULL::l, 1)).v"
REFRESH = "SELECT lookupjoin.refresh('l')"
PARALLEL = {
    "join": "SELECT sum(v) FROM m JOIN t USING (id)",
    "scan": "SELECT count(*) FROM m WHERE -id NOT IN (SELECT id FROM l)",
    "get": "SELECT sum((lookupjoin.get(NULL::l, id)).v) FROM m",
    "named join": "SELECT sum(v) FROM m JOIN l USING (id)",
}
REFUSED = errors.ObjectNotInPrerequisiteState


def library(installation):
    return installation.copied(installation.original("pkglibdir")) / "lookupjoin.so"


def restamped(installation):
    code = library(installation).read_bytes()
    (stamp,) = set(re.findall(rb"\d+\.\d+\.\d+-\d+(?=\0\0\0\0)", code))
    return code.replace(stamp, b"9" + stamp[1:])


def released(installation):
    folder = installation.build_folder / RELEASED
    if not (folder / "Makefile").exists():
        folder.mkdir(exist_ok=True)
        try:
            run("git", "archive", "-o", folder / "source.tar", RELEASED, cwd=ROOT)
        except CommandFailed:
            pytest.skip("0.2.0 is built from the project's history, which is not here")
        run("tar", "xf", "source.tar", cwd=folder)
    installation.make(folder, "with_llvm=no", "COPT=")
    return (folder / "lookupjoin.so").read_bytes()


class Swap:
    """A server, and the two versions that it may find installed."""

    def __init__(self, stack, installation, other):
        self.stack, self.installation = stack, installation
        self.this, self.other = library(installation).read_bytes(), other(installation)
        self.other_is_stamped = other is restamped
        stack.callback(self.install, self.this)
        self.server = self.start()
        self.connect(self.other).run(SETUP)

    def start(self, primary=None):
        server = self.stack.enter_context(throwaway(self.installation, SETTINGS, primary))
        self.stack.callback(server.check_log)
        return server

    def install(self, code):
        """As a package manager does: processes keep the file that they have mapped."""
        library(self.installation).unlink()
        library(self.installation).write_bytes(code)

    def connect(self, code, server=None):
        self.install(code)
        return self.stack.enter_context((server or self.server).connect())


@pytest.fixture(scope="module")
def own_installation():
    with staged() as installation:
        yield installation


@pytest.fixture(params=[restamped, released])
def swap(request, own_installation):
    with ExitStack() as stack:
        yield Swap(stack, own_installation, request.param)


def test_each_version_has_copies_of_its_own(swap):
    both = "SELECT sum(l.v), sum(d.v) FROM l JOIN on_disk d USING (id)"
    old = swap.connect(swap.other)
    assert old.run(both) == [(20000, 20000)]
    old.run("UPDATE t SET v = 2")
    new = swap.connect(swap.this)
    new.run("ALTER EXTENSION lookupjoin UPDATE")
    assert new.run("TABLE lookupjoin.statements") == []
    assert new.run(both) == [(40000, 40000)]
    assert new.value("SELECT sum(loads) FROM lookupjoin.shared_stats") == 2
    assert len(list(swap.server.data.glob("base/pgsql_tmp/*lookupjoin*"))) == 2
    assert old.run(both) == [(20000, 20000)]
    old.run("SELECT lookupjoin.create_lookup('later', 'id', 't')")
    assert old.value("SELECT (lookupjoin.get(NULL::later, 1)).v") == 2
    assert old.value("SELECT sum(loads) FROM lookupjoin.shared_stats") == 2


@pytest.mark.parametrize("function", ["refresh", "free", "invalidate"])
def test_the_old_copy_is_voided(swap, function):
    old = swap.connect(swap.other)
    assert old.value(GET) == 1
    new = swap.connect(swap.this)
    assert new.value(GET) == 1
    new.run("UPDATE t SET v = 2")
    new.run(f"SELECT lookupjoin.{function}('l')")
    assert new.value(GET) == 2
    with pytest.raises(REFUSED):
        old.run(GET)

    declared = "SELECT xmin::text FROM pg_foreign_table WHERE ftrelid = 'l'::regclass"
    version = new.value(declared)
    assert (new.value(REFRESH), new.value(declared)) == (20000, version)


def test_a_standby_cannot_void_the_old_copy(swap):
    standby = swap.start(swap.server)
    assert swap.connect(swap.other, standby).value(GET) == 1
    new = swap.connect(swap.this, standby)
    assert new.value(GET) == 1
    with pytest.raises(REFUSED, match="invalidate"):
        new.run(REFRESH)
    primary = swap.connect(swap.this)
    primary.run("UPDATE t SET v = 2; SELECT lookupjoin.invalidate('l')")
    wait_for(lambda: new.value(GET) == 2)
    assert new.value(REFRESH) == 20000


@pytest.mark.parametrize("back", [False, True])
def test_a_loader_of_another_version_refuses(swap, back):
    before, after = (swap.this, swap.other) if back else (swap.other, swap.this)
    old = swap.connect(before)
    assert old.value(GET) == 1
    swap.install(after)
    with pytest.raises(REFUSED, match="Reconnect" if swap.other_is_stamped else "log"):
        old.run(REFRESH)
    assert old.value(GET) == 1
    assert swap.connect(after).value(GET) == 1


@pytest.mark.parametrize("back", [False, True])
def test_a_parallel_worker_of_another_version_refuses(swap, back):
    before, after = (swap.this, swap.other) if back else (swap.other, swap.this)
    old = swap.connect(before)
    old.run("SET lookupjoin.mode = once")
    for sql in PARALLEL.values():
        assert old.value(sql) == 20000
    swap.install(after)
    refusal, words = REFUSED, "(?s)Reconnect.*parallel worker"
    if back and not swap.other_is_stamped:
        refusal = (errors.UndefinedObject, errors.InvalidTransactionState)
        words = "parallel worker"
    for sql in PARALLEL.values():
        with pytest.raises(refusal, match=words):
            old.run(sql)
    assert old.value("SELECT count(*) FROM m") == 20000
    old.run("SET max_parallel_workers_per_gather = 0")
    for sql in PARALLEL.values():
        assert old.value(sql) == 20000

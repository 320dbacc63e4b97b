"""Fixtures: throwaway servers that hold the current build.  $PG_CONFIG picks PostgreSQL.

A crash, a failed assertion or a leak warning in a server's log fails the test.  A test
that causes one on purpose calls read_log() on that server afterwards.
"""

import itertools
from contextlib import ExitStack

import pytest
from harm import COUNTING, Client, Meter

from harness.installation import staged
from harness.process import prepare_process, scratch_folder
from harness.server import PRELOAD, throwaway

database_numbers = itertools.count()


def pytest_configure():
    prepare_process()


@pytest.fixture(scope="session")
def installation():
    with staged() as copy:
        yield copy


@pytest.fixture(scope="session")
def shared_server(installation):
    with throwaway(installation, PRELOAD) as running:
        yield running


@pytest.fixture
def server(shared_server):
    """The server that tests share, with the library preloaded."""
    shared_server.wait_until_ready()
    yield shared_server
    shared_server.check_log()


@pytest.fixture
def dbname(server):
    """The name of a new, empty database on the shared server."""
    name = f"test_{next(database_numbers)}"
    with server.connect() as admin:
        admin.run(f"CREATE DATABASE {name}")
    yield name
    server.wait_until_ready()
    with server.connect() as admin:
        admin.run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def connect(server, dbname):
    """connect(user) opens one more session in the test's database."""
    with ExitStack() as stack:
        yield lambda user="postgres": stack.enter_context(server.connect(dbname, user))


@pytest.fixture
def db(connect):
    """A superuser's session in the test's database."""
    return connect()


@pytest.fixture
def new_server(installation):
    """new_server(settings, primary) starts a server, or a standby, for this test."""
    with ExitStack() as stack:

        def start(settings=PRELOAD, primary=None):
            started = stack.enter_context(throwaway(installation, settings, primary))
            stack.callback(started.check_log)
            return started

        yield start


@pytest.fixture(scope="session")
def counting_server(installation):
    with throwaway(installation, COUNTING | {"autovacuum": "off"}) as running:
        yield running


@pytest.fixture
def metered(counting_server):
    """metered(sql, kind, **server) runs SQL in a new database, imports its schema
    "remote" from a foreign server, and returns a Client."""
    with ExitStack() as stack:

        def make(sql, kind="plain", **server):
            name = f"test_{next(database_numbers)}"
            owner = stack.enter_context(counting_server.connect())
            owner.run(f"CREATE DATABASE {name}")
            stack.callback(owner.run, f"DROP DATABASE {name} WITH (FORCE)")
            admin, db = (stack.enter_context(counting_server.connect(name)) for _ in "12")
            admin.run(f"CREATE SCHEMA remote; {sql}")
            Meter(admin).import_schema("remote", kind, **server)
            return Client(admin, db, kind)

        yield make
    counting_server.check_log()


@pytest.fixture
def scratch():
    """Like tmp_path, but servers can read and write it."""
    with scratch_folder() as folder:
        yield folder

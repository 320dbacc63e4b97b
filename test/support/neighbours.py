"""Servers with other extensions.  A test skips if $PG_CONFIG's installation lacks one."""

import pytest

from harness.no_skips import UNPACKAGED
from harness.process import HOST

PACKAGED = ["pgaudit"]
SETTINGS = {
    "timescaledb": {"timescaledb.max_background_workers": 0},
    "citus": {
        "citus.enable_statistics_collection": "off",
        "citus.local_hostname": HOST,
        "citus.node_conninfo": "sslmode=disable",
        "max_prepared_transactions": 50,
        "max_worker_processes": 20,
    },
}


def beside(installation, name, settings=None, first=True):
    """The settings of a server that loads an extension before us, or after us."""
    if not (installation.original("pkglibdir") / f"{name}.so").exists():
        remark = "" if name in PACKAGED else f"; {UNPACKAGED}"
        pytest.skip(f"{name} is not installed for this PostgreSQL{remark}")
    settings = {"shared_preload_libraries": "lookupjoin"} | (settings or {})
    ours = settings["shared_preload_libraries"]
    libraries = f"{name},{ours}" if first else f"{ours},{name}"
    return settings | SETTINGS.get(name, {}) | {"shared_preload_libraries": libraries}


def join_cluster(servers, dbname="postgres"):
    """Make the first server the coordinator of the others, in a database of each."""
    for server in servers:
        with server.connect(dbname) as db:
            db.run("CREATE EXTENSION citus")
    coordinator, *workers = servers
    with coordinator.connect(dbname) as db:
        db.run("SELECT citus_set_coordinator_host(%s, %s)", HOST, coordinator.port)
        for worker in workers:
            db.run("SELECT citus_add_node(%s, %s)", HOST, worker.port)

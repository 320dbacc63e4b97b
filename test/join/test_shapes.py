"""Everyday queries get stock's answer, do no harm, and keep budgets.

A shape's heading gives its group, its name, and its budget: the rows that the remote
server may return, and the requests that it may get.  One without a budget must only do no
harm.
"""

import re
from collections import namedtuple
from pathlib import Path

import pytest
from harm import COUNTING, KINDS, Meter, harm
from joins import assert_same_rows

from harness.server import throwaway

FOLDER = Path(__file__).with_name("shapes")
SHAPE = re.compile(
    r"^-- (\w+) (\S+)(?: rows=(\d+) requests=(\d+))?\n(.*?)(?=^-- |\Z)", re.DOTALL | re.M
)
Shape = namedtuple("Shape", "group name most_rows most_requests statement")
SHAPES = [
    Shape(group, name, float(rows or "inf"), float(requests or "inf"), statement)
    for file in sorted(FOLDER.glob("groups/*.sql"))
    for group, name, rows, requests, statement in SHAPE.findall(file.read_text())
]


@pytest.fixture(scope="module")
def shapes_server(installation):
    with throwaway(installation, COUNTING | {"autovacuum": "off"}) as server:
        server.psql("-f", FOLDER / "remote.sql")
        server.psql("-f", FOLDER / "local.sql")
        with server.connect() as admin:
            for kind in KINDS:
                Meter(admin).import_schema("erp", kind)
        yield server


def measure(server, kind, shape, enabled):
    """A shape's rows and its load.  Every effect is undone."""
    with server.connect() as admin, server.connect() as db:
        meter = Meter(admin)
        db.set({"lookupjoin.enabled": enabled, "search_path": f"{kind}, public"})
        db.run("SET jit = off; SET statement_timeout = '60s'")
        db.run("SET max_parallel_workers_per_gather = 0; BEGIN")
        meter.reset(db)
        rows = db.run(shape.statement)
        load = meter.read(db)
        db.run("ROLLBACK")
        db.run("VACUUM FULL orders")  # dead rows would change the next shape's estimates
    server.check_log()
    return rows, load


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"{shape.group}-{shape.name}")
def test_shape_answers_as_stock_does_without_harm(shapes_server, shape, kind):
    expected, stock = measure(shapes_server, kind, shape, "off")
    assert expected and stock.requests, "the shape proves nothing"
    actual, load = measure(shapes_server, kind, shape, "on")
    assert_same_rows(actual, expected)
    assert not (found := harm(load, stock)), found
    assert load.rows <= shape.most_rows and load.requests <= shape.most_requests, load

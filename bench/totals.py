"""The workloads of aggregates that a remote server adds up."""

from typing import Iterator

from bench.model import Contender, Target, Workload
from bench.workloads import LOADED, faster
from harness.server import Settings

REPORT = """SELECT t.region, p.category, count(*), sum(s.quantity) FROM {} s
    JOIN store t ON t.id = s.store_id JOIN product p ON p.id = s.product_id
    GROUP BY 1, 2 ORDER BY 1, 2"""
BY_SALE = """SELECT count(*), sum(quantity) FROM (SELECT s.id, sum(s.quantity) AS quantity
    FROM far s JOIN store t ON t.id = s.store_id WHERE t.id <= 20 GROUP BY 1) groups"""


def totals() -> Iterator[Workload]:
    """Two workers are PostgreSQL's default, which the other workloads do without."""
    for name, server, workers in ("totals", "parallel", 2), ("totals-serial", "far", 0):
        settings: Settings = {"max_parallel_workers_per_gather": workers}
        contenders = [
            Contender("lookupjoin", REPORT.format(server), settings | LOADED),
            Contender("tuned", REPORT.format(f"{server}_tuned"), settings),
            Contender("all local", REPORT.format("here"), settings),
        ]
        targets = [faster(8, "tuned"), Target(1.3, ("all local",))]
        yield Workload(name, "reports", contenders, targets)

    contenders = [
        Contender("lookupjoin", BY_SALE, LOADED),
        Contender("turned off", BY_SALE, LOADED | {"lookupjoin.totals": "off"}),
    ]
    yield Workload(
        "totals-in-vain", "reports", contenders, [Target(1.1, ("turned off",))]
    )

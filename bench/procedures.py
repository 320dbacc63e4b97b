"""The workloads of stored code that looks rows up one at a time, 1 ms away."""

from typing import Iterator

from bench import meters
from bench.model import Workload
from bench.workloads import faster, pair

DATA = "customers,streams,routines"


def procedures() -> Iterator[Workload]:
    enriched = meters.writing(
        "routines.enriched", "SELECT sum(hashtext(name)) FROM enriched"
    )
    for name, contenders in {
        "row-loop": pair("SELECT walk()"),
        "row-function": pair("SELECT sum(hashtext(name_of(customer_id))) FROM sparse"),
        "row-trigger": pair("INSERT INTO enriched TABLE sparse", meter=enriched),
    }.items():
        yield Workload(name, DATA, contenders, [faster(100)])

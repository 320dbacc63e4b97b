"""The workloads of untidy keys and text prefixes, against SQL written by hand."""

from typing import Iterator

from bench.model import Contender, Target, Workload
from bench.workloads import LOADED
from harness.server import Settings

# Room for every hash table, and no time spent on compiling a long plan.
BY_HAND: Settings = {"work_mem": "256MB", "jit": "off"}
LONGEST_PREFIX = 7


def cleaned(column: str) -> str:
    """Trims only the characters that the data has, which is faster than all."""
    return f"upper(btrim({column}, U&' \\0009\\00A0'))"


def against(name: str, ours: str, by_hand: dict[str, str]) -> Workload:
    contenders = [Contender(how, sql, BY_HAND) for how, sql in by_hand.items()]
    contenders.append(Contender("lookupjoin", ours, LOADED | {"jit": "off"}))
    return Workload(name, "untidy", contenders, [Target(2, tuple(by_hand), speedup=True)])


def untidy() -> Iterator[Workload]:
    join = "SELECT sum(a.price) FROM line l LEFT JOIN {} a ON {} = " + cleaned("l.code")
    yield against(
        "clean-key",
        "SELECT sum((lookupjoin.get(NULL::article_lookup, code)).price) FROM line",
        {
            "by hand": join.format("article", cleaned("a.code")),
            "cleaned table": join.format("clean_article", "a.code"),
        },
    )

    lengths = range(LONGEST_PREFIX, 0, -1)
    starts = ", ".join(f"left(c.number, {n})" for n in lengths)
    joins = "".join(
        f""" LEFT JOIN tariff t{n}
            ON t{n}.prefix = left(c.number, {n}) AND length(t{n}.prefix) = {n}"""
        for n in lengths
    )
    prices = ", ".join(f"t{n}.price" for n in lengths)
    yield against(
        "prefix",
        "SELECT sum((lookupjoin.get(NULL::tariff_lookup, number)).price) FROM call",
        {
            "hash joins": f"SELECT sum(coalesce({prices})) FROM call c {joins}",
            "indexed subquery": f"""SELECT sum((SELECT price FROM tariff
                WHERE prefix IN ({starts}) ORDER BY prefix DESC LIMIT 1)) FROM call c""",
        },
    )

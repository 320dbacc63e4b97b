"""load() against the same work in set-based SQL."""

from typing import Iterator

from bench import meters
from bench.model import Contender, Workload
from bench.workloads import LOADED, faster

# The fastest that we have found.  It joins once, ends versions by their place, and writes
# in the order of the index.  Both rivals count on what load() checks: that no key comes
# twice, late or NULL, and that nobody else writes.
BY_SETS = """WITH
    changed AS MATERIALIZED (
        SELECT s.*, m.ctid AS place
        FROM staged s LEFT JOIN members m ON m.code = s.code AND valid_to IS NULL
        WHERE m.code IS NULL OR m.city IS DISTINCT FROM s.city
        ORDER BY s.code COLLATE "C"),
    ended AS (UPDATE members SET valid_to = '2024-06-01'
              WHERE ctid = ANY (ARRAY(SELECT place FROM changed))),
    added AS (INSERT INTO members (code, city, valid_from)
              SELECT code, city, day FROM changed)
    SELECT count(*) FROM changed"""
# As it is commonly written.
IN_TWO_STEPS = """UPDATE members m SET valid_to = s.day FROM staged s
        WHERE m.code = s.code AND valid_to IS NULL AND m.city IS DISTINCT FROM s.city;
    WITH added AS (
        INSERT INTO members (code, city, valid_from) SELECT code, city, day FROM staged s
        WHERE NOT EXISTS (SELECT FROM members WHERE code = s.code AND valid_to IS NULL)
        RETURNING 1)
    SELECT count(*) FROM added"""
LOAD = """SELECT inserted + versioned
    FROM lookupjoin.load('member', 'SELECT code, city, day AS valid_from FROM staged')"""
OUTCOME = """SELECT count(*), sum(hashtext(ROW(code, city, valid_from, valid_to)::text))
    FROM members"""


def loading() -> Iterator[Workload]:
    meter = meters.writing("dimensions.members", OUTCOME)
    contenders = [
        Contender("set-based", BY_SETS, meter=meter),
        Contender("two statements", IN_TWO_STEPS, meter=meter),
        Contender("lookupjoin", LOAD, LOADED, meter),
    ]
    targets = [faster(2, "set-based"), faster(2, "two statements")]
    yield Workload("load", "dimensions", contenders, targets)

"""Random operations on a named lookup, against a plain table that plays its part.

Both get every write in the same transaction, so PostgreSQL's own rollback and cursors
say what the lookup must show.  The memory limit is small enough to spill and evict.
$LOOKUPJOIN_MODEL_STEPS makes the run longer.
"""

import itertools
import os
import random
from dataclasses import dataclass

import psycopg2
import pytest

STEPS = int(os.environ.get("LOOKUPJOIN_MODEL_STEPS", 1200))
KEYS = 400
SOURCED = "source 'source', writable 'true'"
KEPT = f"{SOURCED}, lifetime 'session', ttl 'infinity'"


@dataclass
class Kind:
    name: str
    policy: str
    options: str = "lifetime 'session'"
    ranged: bool = False

    @property
    def simple(self):
        return "source" not in self.options


KINDS = [
    Kind("simple_last", "last"),
    Kind("simple_first", "first"),
    Kind("simple_all", "all"),
    Kind("simple_range", "last", ranged=True),
    Kind("simple_range_all", "all", ranged=True),
    Kind("once", "last", f"{KEPT}, mode 'once'"),
    Kind("once_transaction", "first", f"{SOURCED}, mode 'once'"),
    Kind("default", "last", SOURCED),
    Kind("followed", "last", f"{SOURCED}, lifetime 'session'"),
    Kind("once_range", "last", f"{KEPT}, mode 'once'", ranged=True),
    Kind("cached", "last", f"{KEPT}, mode 'cached'"),
    Kind("cached_range", "first", f"{SOURCED}, mode 'cached'", ranged=True),
    Kind("auto", "last", f"{KEPT}, mode 'auto'"),
    Kind("reload", "last", f"{SOURCED}, mode 'reload'"),
]


class Machine:
    """The lookup "l" and its model.  Without a range, "since" is always 0."""

    def __init__(self, db, kind, seed):
        self.db = db
        self.kind = kind
        self.chance = random.Random(seed)
        self.cursors = []  # (name, depth of the savepoint that it belongs to)
        self.depth = 0  # 0: no transaction; 1: a transaction; more: savepoints
        self.serial = 0
        identity = "k, since" if kind.ranged else "k"
        span = "range 'since, until'," if kind.ranged else ""
        unique = "" if kind.policy == "all" else "UNIQUE"
        db.run(
            f"""CREATE EXTENSION lookupjoin;
            SET search_path = public, lookupjoin;
            CREATE TABLE source (k text, since int, until int, v text,
                                 UNIQUE ({identity}));
            CREATE TABLE model (LIKE source, arrival serial);
            CREATE {unique} INDEX ON model (k, since)
                WHERE {self.is_rival("since", "until")};
            CREATE FOREIGN TABLE l (k text, since int, until int, v text)
                SERVER lookupjoin OPTIONS (key 'k', {span} memory_limit '64kB',
                    on_duplicate '{kind.policy}', {kind.options})"""
        )

    def is_rival(self, since, until):
        """An empty range is nobody's duplicate, except to a source's unique index."""
        if self.kind.simple and self.kind.ranged:
            return f"({until} > {since}) IS NOT FALSE"
        return "true"

    def key(self):
        return f"'k{self.chance.randrange(self.chance.choice([5, KEYS]))}'"

    def row(self):
        self.serial += 1
        since = self.chance.randrange(30) if self.kind.ranged else 0
        until = self.chance.choice(["NULL::int", *(since + n for n in (-1, 0, 1, 3, 10))])
        width = self.chance.choice([1, 10, 100, 300])
        return f"{self.key()}, {since}, {until}, repeat('{self.serial} ', {width})"

    def probe(self):
        """Arguments for a function, and the condition that they mean."""
        key = self.key()
        if not self.kind.ranged:
            return key, f"k = {key}"
        point = self.chance.randrange(35)
        holds = f"since <= {point} AND (until IS NULL OR until > {point})"
        return f"{key}, {point}", f"k = {key} AND {holds}"

    def put_in_model(self, row):
        """Returns whether the key was new."""
        rivals = f"""(k, since) = (column1, column2)
            AND {self.is_rival("since", "until")}
            AND {self.is_rival("column2", "column3")}"""
        known = self.db.value(
            f"SELECT count(*) FROM model, (VALUES ({row})) new WHERE {rivals}"
        )
        if known == 0 or self.kind.policy == "all":
            self.db.run(f"INSERT INTO model VALUES ({row})")
        elif self.kind.policy == "last":
            self.db.run(
                f"""UPDATE model SET until = column3, v = column4
                    FROM (VALUES ({row})) new WHERE {rivals}"""
            )
        return known == 0

    def on_both(self, statement):
        """Run it with {} as the lookup and as the model, and compare the rows."""
        got, wanted = (self.db.run(statement.format(name)) for name in ("l", "model"))
        assert sorted(got, key=str) == sorted(wanted, key=str), statement

    def put(self):
        row = self.row()
        assert self.db.value(f"SELECT put(({row})::l)") == self.put_in_model(row)

    def insert(self):
        rows = [self.row() for _ in range(self.chance.choice([2, 60]))]
        self.db.run(f"INSERT INTO l VALUES ({'), ('.join(rows)})")
        for row in rows:
            self.put_in_model(row)

    def remove(self):
        arguments, condition = self.probe()
        removed = self.db.run(f"DELETE FROM model WHERE {condition} RETURNING 1")
        assert self.db.value(f"SELECT remove(NULL::l, {arguments})") == len(removed)

    def some_rows(self):
        return self.chance.choice(
            [f"k = {self.key()}", f"length(v) % 7 = {self.chance.randrange(7)}"]
        )

    def change(self, statement):
        """In a savepoint of its own, as it locks the source's rows.  PostgreSQL fails an
        assertion if a row's locker updates it after a subtransaction's update is undone.
        """
        self.db.run("SAVEPOINT change" if self.depth else "BEGIN")
        self.on_both(f"{statement} WHERE {self.some_rows()} RETURNING k, v")
        self.db.run("RELEASE change" if self.depth else "COMMIT")

    def update(self):
        self.change("UPDATE {} SET v = v || '+'")

    def delete(self):
        self.change("DELETE FROM {}")

    def get(self):
        arguments, condition = self.probe()
        order = "DESC" if self.kind.policy == "last" else ""
        limit = "" if self.kind.policy == "all" else "LIMIT 1"
        wanted = self.db.run(
            f"SELECT v FROM model WHERE {condition} ORDER BY since {order} {limit}"
        )
        got = self.db.run(f"SELECT v FROM get_all(NULL::l, {arguments})")
        first = self.db.value(f"SELECT (get(NULL::l, {arguments})).v")
        assert sorted(got) == sorted(wanted)
        assert self.db.value(f"SELECT match_count(NULL::l, {arguments})") == len(wanted)
        assert first == (got[0][0] if got else None)

    def query(self):
        stride = self.chance.choice([1, 9])
        join = f"""SELECT g, v FROM generate_series(0, {KEYS}, {stride}) g
                   LEFT JOIN {{}} ON k = 'k' || g"""
        at_point = f"{join} AND since <= g % 30 AND (until > g % 30 OR until IS NULL)"
        return self.chance.choice(["SELECT k, since, until, v FROM {}", join, at_point])

    def scan(self):
        self.on_both(self.query())

    def declare(self):
        if self.depth == 0 or len(self.cursors) >= 3:
            return
        self.serial += 1
        name, query = f"c{self.serial}", self.query()
        for table in "l", "model":
            self.db.run(f"DECLARE {name}_{table} CURSOR FOR {query.format(table)}")
        started = (
            self.db.run(f"FETCH {self.chance.choice([1, 20])} {name}_l")
            if self.chance.random() < 0.7
            else []
        )
        self.cursors.append((name, self.depth, started))

    def finish_cursor(self):
        if not self.cursors:
            return
        name, _, started = self.cursors.pop(self.chance.randrange(len(self.cursors)))
        got = started + self.db.run(f"FETCH ALL {name}_l")
        assert sorted(got, key=str) == sorted(
            self.db.run(f"FETCH ALL {name}_model"), key=str
        )
        self.db.run(f"CLOSE {name}_l; CLOSE {name}_model")

    def begin(self):
        self.db.run(f"SAVEPOINT s{self.depth}" if self.depth else "BEGIN")
        self.depth += 1

    def end(self):
        if self.depth == 0:
            return
        commit = self.chance.random() < 0.55
        self.depth = self.chance.choice(
            [self.depth - 1, self.chance.randrange(self.depth)]
        )
        if self.depth == 0:
            self.db.run("COMMIT" if commit else "ROLLBACK")
        else:
            undo = "" if commit else f"ROLLBACK TO s{self.depth};"
            self.db.run(f"{undo} RELEASE s{self.depth}")
        self.cursors = [
            (name, min(depth, self.depth), started)
            for name, depth, started in self.cursors
            if self.depth > 0 and (commit or depth <= self.depth)
        ]

    def release(self):
        """free() is for good, so the model can follow it only outside a transaction."""
        if self.cursors or (self.kind.simple and self.chance.random() < 0.8):
            return
        if not self.kind.simple:
            self.db.run(f"SELECT {self.chance.choice(['free', 'refresh'])}('l')")
        elif self.depth == 0:
            self.db.run("SELECT free('l'); DELETE FROM model")
        else:
            self.db.run("TRUNCATE l; DELETE FROM model")

    def step(self):
        weights = {
            self.put: 20,
            self.insert: 5,
            self.remove: 8,
            self.update: 3,
            self.delete: 2,
            self.get: 25,
            self.scan: 4,
            self.declare: 4,
            self.finish_cursor: 3,
            self.begin: 8,
            self.end: 8,
            self.release: 1,
        }
        self.chance.choices(list(weights), list(weights.values()))[0]()


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_lookup_follows_its_model(db, kind):
    machine = Machine(db, kind, seed=f"{kind.name} {STEPS}")
    passed_limit = False
    for number in range(STEPS):
        machine.step()
        if number % 20 == 0:
            passed_limit |= bool(
                db.value("SELECT sum(disk_bytes + evictions) FROM lookupjoin.stats")
            )
    machine.on_both("SELECT k, since, until, v FROM {}")
    assert passed_limit or kind.name == "reload"


MODES = ["once", "cached", "reload", "auto"]
AT_POINT = "since <= point AND (until > point OR until IS NULL)"


def versions_kept(rows, policy):
    """Of (since, until, n) in order of n: those with a point in them, by start."""
    rows = [row for row in rows if row[1] is None or row[1] > row[0]]
    if policy in ("first", "last"):
        rows = {r[0]: r for r in (rows if policy == "last" else reversed(rows))}.values()
    return sorted(rows, key=lambda row: (row[0], row[2]))


def expected_answers(rows, policy, point):
    """What get() and a join give: the numbers of the rows, or a SQLSTATE."""
    held = [
        (since, n)
        for since, until, n in versions_kept(rows, policy)
        if since <= point and (until is None or until > point)
    ]
    got = [n for _, n in (held[-1:] if policy == "last" else held[:1])] or [None]
    joined = sorted(n for _, n in held)
    if policy != "error":
        return got, joined
    return (
        "21000" if len(held) > 1 else got,
        "21000" if len(dict(held)) < len(held) else joined,
    )


def answer(db, query):
    try:
        return [n for (n,) in db.run(query)]
    except psycopg2.Error as error:
        return error.pgcode


@pytest.mark.parametrize("policy", ["error", "first", "last", "all"])
def test_modes_agree_on_untidy_versions(db, policy):
    """Versions that are empty, share a start or overlap; few to a key, and many."""
    chance = random.Random(policy)
    db.run(
        """CREATE EXTENSION lookupjoin;
        CREATE TABLE source (k int, since int, until int, n int);
        CREATE TABLE main (k int, point int)"""
    )
    for mode in MODES:
        db.run(
            f"""SELECT lookupjoin.create_lookup('{mode}', 'k', 'source', mode => '{mode}',
                    range => 'since, until', order_by => 'n',
                    on_duplicate => '{policy}')"""
        )
    outcomes = set()
    for key in range(40):
        count = chance.choice([2, 4, 40])
        rows = []
        for n in range(count):
            since, length = chance.randrange(count), chance.choice([-1, 0, 0, 1, 1, 2])
            rows.append((since, since + length if chance.random() < 0.9 else None, n))
            db.run("INSERT INTO source VALUES (%s, %s, %s, %s)", key, *rows[-1])
        for point in chance.sample(range(count + 1), 3):
            db.run("TRUNCATE main; INSERT INTO main VALUES (%s, %s)", key, point)
            wanted = expected_answers(rows, policy, point)
            outcomes.add(wanted[1] == "21000")
            for mode, node in itertools.product(MODES, ["on", "off"]):
                db.set({"lookupjoin.enabled": node})
                get = f"SELECT (lookupjoin.get(NULL::{mode}, k, point)).n FROM main"
                join = f"""SELECT n FROM main JOIN {mode} USING (k)
                    WHERE {AT_POINT} ORDER BY n"""
                assert (answer(db, get), answer(db, join)) == wanted, (mode, rows, point)
    assert outcomes == {False, policy == "error"}

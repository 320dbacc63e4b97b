"""Runs random cases with and without lookup joins, and compares the answers."""

from collections import Counter
from contextlib import ExitStack

import psycopg2
from joins import Trace
from psycopg2 import extensions
from psycopg2.errorcodes import QUERY_CANCELED

from .dice import Dice, shrink
from .query import Generator
from .schema import CASELESS, PRELUDE, Schema

CASES_PER_ROUND = 500
CASES_PER_LARGE_ROUND = 60
# A case that stock cannot answer quickly is skipped, as is one that it refuses.
STOCK = ["lookupjoin.enabled = off", "statement_timeout = '250ms'"]
# Some servers wrongly prune the default partition of a table with a two-column key.
REFERENCE = [*STOCK, "enable_partition_pruning = off"]
TRACED = ["client_min_messages = debug2", "statement_timeout = '60s'"]
AS_TEXT = extensions.new_type(tuple(extensions.string_types), "AS_TEXT", lambda v, _: v)


class Difference(Exception):
    """The answers differ; the message says how to see it again."""


def difference(case, expected, actual):
    """Describe how the rows differ, or return None."""
    wanted = expected[: case.limit]
    extra = Counter(actual) - Counter(expected)
    if extra or len(actual) != len(wanted):
        missing = Counter(expected) - Counter(actual)
        return (
            f"{len(actual)} rows instead of {len(wanted)}\n"
            f"extra: {list(extra)!r:.400}\nmissing: {list(missing)!r:.400}"
        )
    width = case.sort_columns
    if width and [row[:width] for row in actual] != [row[:width] for row in wanted]:
        return "the rows are in another order"
    return None


class Tester(ExitStack):
    """Works in an empty database.  `counts` says what the cases came to."""

    __test__ = False

    def __init__(self, server, dbname, folder):
        super().__init__()
        self.server, self.dbname, self.folder = server, dbname, folder
        self.counts = Counter()
        with server.connect(dbname) as admin:
            for name in ("loopback0", "loopback1"):
                admin.add_server(
                    name, server.port, dbname, options="-c lookupjoin.enabled=off"
                )
            self.has_icu = admin.value(
                "SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'"
            )
            self.prelude = PRELUDE + CASELESS * self.has_icu
            admin.run(self.prelude)
        self._connect()

    def _connect(self):
        self.server.wait_until_ready()
        self.session = self.enter_context(self.server.connect(self.dbname))
        self.session.run("SET search_path = round, public; SET jit = off")
        self.session.run("SET max_parallel_workers_per_gather = 0")
        self.trace = Trace(self.session)
        extensions.register_type(AS_TEXT, self.session.connection)

    def _answer(self, settings, statements):
        if self.session.connection.closed:
            self._connect()
        start = ["ROLLBACK", "DEALLOCATE ALL", "BEGIN", "SET LOCAL ROLE pg_monitor"]
        start += [f"SET LOCAL {setting}" for setting in settings]
        first = "; ".join([*start, statements[0]])
        # The next case's ROLLBACK must not run under this one's timeout.
        rest = [*statements[1:], "RESET statement_timeout"]
        return [row for sql in [first, *rest] for row in self.session.run(sql)]

    def _outcome(self, case, expected, settings):
        try:
            actual = self._answer(settings, case.statements)
        except psycopg2.Error as error:
            return f"{error.pgcode}: {error}"
        return difference(case, expected, actual) or "same"

    def _compare(self, case):
        """Return "skipped" or "same", or else what went wrong."""
        try:
            expected = self._answer(REFERENCE, case.reference or case.statements)
        except psycopg2.Error as error:
            return "skipped" if error.pgcode else f"stock failed: {error}"
        self.trace.joins = 0
        outcome = self._outcome(case, expected, TRACED + case.settings)
        if outcome == "same" or outcome.startswith(QUERY_CANCELED):
            return outcome
        # Under the case's planner settings, stock may go wrong in the very same way.
        again = self._outcome(case, expected, case.settings + STOCK)
        return "skipped" if again == outcome else outcome

    def _report(self, seed, schema, tape, outcome):
        outcomes = {tuple(tape): outcome}

        def fails(dice):
            outcome = self._compare(Generator(schema, dice).case())
            if outcome not in ("same", "skipped"):
                outcomes[tuple(dice.tape)] = outcome
            return tuple(dice.tape) in outcomes

        tape = shrink(tape, fails)
        case = Generator(schema, Dice(replay=tape)).case()
        lines = ["BEGIN", "SET LOCAL ROLE pg_monitor"]
        lines += [f"SET LOCAL {setting}" for setting in case.settings] + case.statements
        script = self.folder / f"differential-{seed}.sql"
        script.write_text(";\n".join([self.prelude, *schema.script, *lines, ""]))
        query = ";\n".join(lines)
        return f"seed {seed}: {outcomes[tuple(tape)]}\n{query};\nwith tables: {script}"

    def run_round(self, seed):
        """Make the seed's tables and run its cases; raise at the first difference."""
        schema = Schema(seed, self.has_icu)
        self._answer([], ["ROLLBACK"])
        for statement in schema.script:
            self.session.run(statement)
        for number in range(CASES_PER_LARGE_ROUND if schema.large else CASES_PER_ROUND):
            dice = Dice(f"{seed}/{number}")
            outcome = self._compare(Generator(schema, dice).case())
            if outcome not in ("same", "skipped"):
                raise Difference(self._report(seed, schema, dice.tape, outcome))
            self.counts[outcome] += 1
            if outcome == "same":
                self.counts["through the node"] += self.trace.joins > 0
                self.counts["lookup joins"] += self.trace.joins

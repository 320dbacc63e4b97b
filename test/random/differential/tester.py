"""Runs random cases with and without lookup joins, and compares answers and loads."""

from collections import Counter
from contextlib import ExitStack

import psycopg2
from harm import Load, Meter, harm
from joins import Trace, wait_for
from psycopg2 import extensions
from psycopg2.errorcodes import QUERY_CANCELED

from tools.server import FAULT

from .dice import Dice, shrink
from .query import Generator
from .schema import CASELESS, PRELUDE, SESSION, Schema

CASES_PER_ROUND = {"small": 500, "large": 60, "huge": 80}
# A case that stock cannot answer quickly is skipped, as is one that it refuses.
STOCK = ["lookupjoin.enabled = off", "statement_timeout = '250ms'"]
# Some servers wrongly prune the default partition of a table with a two-column key.
REFERENCE = [*STOCK, "enable_partition_pruning = off"]
TRACED = ["client_min_messages = debug2", "statement_timeout = '60s'"]
# What a statement has cost so far may prove harm, and save waiting for its end.
IMPATIENT = "statement_timeout = '2s'"
# postgres_fdw fails this when it rescans an asynchronous scan while another is waiting.
STOCK_ASSERTION = "areq->callback_pending"
PASSED = ("same", "skipped")
HARM = "harm: "
AS_TEXT = extensions.new_type(tuple(extensions.string_types), "AS_TEXT", lambda v, _: v)


class Difference(Exception):
    """The answers differ, or one does harm; the message says how to see it again."""


def difference(case, expected, actual):
    """Describe how the rows differ, or return None."""
    wanted = expected[: case.limit]
    extra = Counter(actual) - Counter(expected)
    if extra or len(actual) != len(wanted):
        missing = Counter(expected) - Counter(actual)
        return (
            f"{len(actual)} rows instead of {len(wanted)}\n"
            f"extra: {sorted(extra, key=repr)!r:.400}\n"
            f"missing: {sorted(missing, key=repr)!r:.400}"
        )
    width = case.sort_columns
    if width and [row[:width] for row in actual] != [row[:width] for row in wanted]:
        return "the rows are in another order"
    return None


def kind_of(failure):
    return "harmful" if failure.startswith(HARM) else "different"


class Tester(ExitStack):
    """Works in an empty database of a counting server.

    `counts` says what the cases came to.  A failure of a kind in `listed`, "harmful" or
    "different", is printed and counted, and the round goes on.
    """

    __test__ = False

    def __init__(self, server, listed=(), only_writes=False):
        super().__init__()
        self.server, self.listed, self.only_writes = server, listed, only_writes
        self.counts = Counter()
        self._connect()
        for name in ("loopback0", "loopback1"):
            self.meter.add_server(name)
        self.has_icu = self.meter.admin.value(
            "SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'"
        )
        self.prelude = PRELUDE + CASELESS * self.has_icu
        self.meter.admin.run(self.prelude)

    def _connect(self):
        self.server.wait_until_ready()
        self.meter = Meter(self.enter_context(self.server.connect()))
        self.session = self.enter_context(self.server.connect())
        self.session.run(f"{SESSION}; SET jit = off")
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

    def _check(self, case):
        return [row for sql in case.checks for row in self.session.run(sql)]

    def _outcome(self, case, expected, settings, metered=False):
        """How a run's answer compares, and its load if that is metered."""
        load = None
        try:
            if metered:
                self.meter.reset()
            actual = self._answer(settings, case.statements)
            load = metered and self.meter.read(self.session)
            actual += self._check(case)
        except psycopg2.Error as error:
            if metered and error.pgcode == QUERY_CANCELED:
                load = self.meter.read(self.session)
            return f"{error.pgcode}: {error}", load
        return difference(case, expected, actual) or "same", load

    def _stock_outcome(self, case, expected):
        return self._outcome(case, expected, [*case.settings, *STOCK, IMPATIENT])[0]

    def _harm(self, case, expected, load):
        """Describe a load's harm, or return None.  A light one needs no run of stock."""
        if not load or not harm(load, Load()):
            return None
        settings = [*case.settings, *STOCK, IMPATIENT]
        outcome, stock = self._outcome(case, expected, settings, metered=True)
        self.counts["weighed against stock"] += outcome == "same"
        return harm(load, stock) if outcome == "same" else None

    def _run(self, case, expected):
        settings = TRACED + case.settings
        if not case.is_judged_for_harm:
            return self._outcome(case, expected, settings)[0]
        for patience in [IMPATIENT], []:
            outcome, load = self._outcome(case, expected, settings + patience, True)
            cut_short = outcome.startswith(QUERY_CANCELED)
            if outcome != "same" and not cut_short:
                break
            if found := self._harm(case, expected, load):
                return HARM + found + " (cut short)" * cut_short
            if not cut_short:
                break
            if self._stock_outcome(case, expected).startswith(QUERY_CANCELED):
                return "skipped"
        return outcome

    def _stock_crashed_as_it_does_alone(self):
        log = []

        def has_recovered():
            log.append(self.server.read_log())
            since = "".join(log).rpartition("terminated by signal")
            return since[1] and "ready to accept connections" in since[2]

        wait_for(has_recovered)
        self.counts["stock crashed"] += 1
        first = FAULT.search("".join(log))
        return first is not None and STOCK_ASSERTION in first.group()

    def _compare(self, case):
        """Return "skipped" or "same", or else what went wrong."""
        try:
            expected = self._answer(REFERENCE, case.reference or case.statements)
            expected += self._check(case)
        except psycopg2.Error as error:
            known = error.pgcode or self._stock_crashed_as_it_does_alone()
            return "skipped" if known else f"stock failed: {error}"
        self.trace.joins = self.trace.batches = self.trace.trees = 0
        outcome = self._run(case, expected)
        if outcome.startswith((*PASSED, HARM)) or case.named:
            return outcome
        # Under the case's planner settings, stock may go wrong in the very same way.
        alike = self._stock_outcome(case, expected) == outcome
        if alike and outcome.startswith("None"):  # a lost connection has no code
            alike = self._stock_crashed_as_it_does_alone()
        return "skipped" if alike else outcome

    def _case(self, schema, dice):
        return Generator(schema, dice).case(self.only_writes)

    def _shrunk(self, schema, tape, outcome, seconds):
        """The simplest case found that does harm, or that differs, as this one does."""
        outcomes = {tuple(tape): outcome}
        topic = self._case(schema, Dice(replay=tape)).topic

        def fails(dice):
            case = self._case(schema, dice)
            found = self._compare(case) if case.topic == topic else "skipped"
            if found not in PASSED and kind_of(found) == kind_of(outcome):
                outcomes[tuple(dice.tape)] = found
            return tuple(dice.tape) in outcomes

        counts = self.counts.copy()
        tape = shrink(tape, fails, seconds)
        self.counts = counts
        return self._case(schema, Dice(replay=tape)), outcomes[tuple(tape)]

    def _report(self, name, schema, case, outcome):
        lines = ["BEGIN", "SET LOCAL ROLE pg_monitor"]
        lines += [f"SET LOCAL {setting}" for setting in case.settings]
        lines += case.statements + case.checks
        script = self.server.installation.build_folder / f"differential-{name}.sql"
        script.write_text(";\n".join([self.prelude, *schema.script, *lines, ""]))
        query = ";\n".join(lines)
        return f"case {name}: {outcome}\n{query};\nwith tables: {script}"

    def _run_case(self, schema, seed, number):
        dice = Dice(f"{seed}/{number}")
        case = self._case(schema, dice)
        outcome = self._compare(case)
        if outcome in PASSED:
            self.counts[outcome] += 1
            if outcome == "same":
                self.counts["through the node"] += self.trace.joins > 0
                self.counts["lookup joins"] += self.trace.joins
                self.counts["batched"] += self.trace.batches > 0
                self.counts["by range"] += self.trace.trees > 0
                self.counts["harmless"] += case.is_judged_for_harm
            return
        listed = kind_of(outcome) in self.listed
        shrunk = self._shrunk(schema, dice.tape, outcome, 3 if listed else 40)
        report = self._report(f"{seed}-{number}", schema, *shrunk)
        if not listed:
            raise Difference(report)
        print(f"\n{report}\n", flush=True)
        self.counts[kind_of(outcome)] += 1

    def run_round(self, seed):
        """Make the seed's tables and run its cases; raise at the first that fails."""
        schema = Schema(seed, self.has_icu)
        self._answer([], ["ROLLBACK"])
        for statement in schema.script:
            self.session.run(statement)
        for number in range(CASES_PER_ROUND[schema.size.name]):
            self._run_case(schema, seed, number)

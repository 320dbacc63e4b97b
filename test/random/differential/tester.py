"""Runs random cases with and without lookup joins, and compares answers and loads."""

import json
import os
import re
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import psycopg2
from harm import Load, Meter, harm
from joins import Trace, wait_for
from psycopg2 import extensions
from psycopg2.errorcodes import QUERY_CANCELED, UNTRANSLATABLE_CHARACTER
from sent_keys import ENTRY

from harness.server import FAULT
from harness.session import plan_nodes

from .dice import Dice, shrink
from .query import Generator
from .remote import ABROAD, BEHIND, CREATE_ABROAD, SERVERS
from .routines import FUNCTIONS
from .schema import CASELESS, PRELUDE, SESSION, TYPES, Schema
from .totals import ONLY_TOTALS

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
# Every plan that runs, in a function or a cursor too, comes back as a notice.
EXPLAINING = {
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_level": "notice",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
    "auto_explain.log_verbose": "on",
    "auto_explain.log_nested_statements": "on",
}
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


def abridged(plan):
    """Without the statement and the lists of columns, and with long lines cut."""
    lines = plan.rstrip().splitlines()
    top = next(n for n, line in enumerate(lines) if "(cost=" in line)
    return "\n".join(f"  {line:.260}" for line in lines[top:] if "Output:" not in line)


def kind_of(failure):
    return "harmful" if failure.startswith(HARM) else "different"


class Tester(ExitStack):
    """Works in an empty database of a counting server.

    `counts` says what the cases came to, and `failures` has a line for each failure.  One
    of a kind in `listed`, "harmful" or "different", is printed, and the round goes on.
    Any other raises Difference.
    """

    __test__ = False
    trace_class = Trace
    replay_options = ""

    def __init__(self, server, storage, listed=(), only_writes=False):
        super().__init__()
        self.storage = storage
        self.server, self.listed, self.only_writes = server, listed, only_writes
        self.counts, self.failures = Counter(), []
        self._connect()
        admin = self.meter.admin
        for name, options in SERVERS.items():
            self.meter.add_server(name, **options)
        admin.add_server(
            BEHIND, server.port, "postgres", options="-c lookupjoin.enabled=off"
        )
        self.has_icu = admin.value(
            "SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'"
        )
        types = TYPES + CASELESS * self.has_icu
        admin.run(CREATE_ABROAD)
        with server.connect(ABROAD) as other:
            other.run(types)
        self.prelude = storage.prelude + types + PRELUDE + FUNCTIONS
        admin.run(self.prelude)

    def _connect(self):
        self.server.wait_until_ready()
        self.meter = Meter(self.enter_context(self.server.connect()))
        self._open_session()

    def _open_session(self):
        self.session = self.enter_context(self.server.connect())
        self.session.run(f"{SESSION}; SET jit = off")
        self.session.run("SET max_parallel_workers_per_gather = 0")
        self.trace = self.trace_class(self.session)
        extensions.register_type(AS_TEXT, self.session.connection)

    def _answer(self, settings, statements, metered=False):
        if self.session.connection.closed:
            self._connect()
        start = ["ROLLBACK", "DEALLOCATE ALL", "BEGIN", "SET LOCAL ROLE pg_monitor"]
        start += [f"SET LOCAL {setting}" for setting in settings]
        first = ["; ".join([*start, statements[0]])]
        if metered:
            self.session.run("; ".join(start))
            self.meter.reset(self.session)
            first = statements[:1]
        elif not self.storage.is_stock:  # Citus sends a SET on with all of its line
            first = [*start, statements[0]]
        # The next case's ROLLBACK must not run under this one's timeout.
        rest = [*statements[1:], "RESET statement_timeout"]
        return [row for sql in first + rest for row in self.session.run(sql)]

    def _check(self, case):
        return [row for sql in case.checks for row in self.session.run(sql)]

    def _outcome(self, case, expected, settings, metered=False):
        """How a run's answer compares, and its load if that is metered."""
        load = None
        try:
            actual = self._answer(settings, case.statements, metered)
            load = metered and self.meter.read(self.session)
            actual += self._check(case)
        except psycopg2.Error as error:
            if metered and error.pgcode == QUERY_CANCELED:
                load = self.meter.read(self.session)
            return f"{error.pgcode}: {error}", load
        return difference(case, expected, actual) or "same", load

    def _stock_outcome(self, case, expected, *more):
        settings = [*case.settings, *STOCK, IMPATIENT, *more]
        return self._outcome(case, expected, settings)[0]

    def _harm(self, case, expected, load):
        """Describe a load's harm, or return None.  A light one needs no run of stock."""
        if not load or not harm(load, Load()):
            return None
        settings = [*case.settings, *STOCK, IMPATIENT]
        outcome, stock = self._outcome(case, expected, settings, metered=True)
        self.counts["weighed against stock"] += outcome == "same"
        found = outcome == "same" and harm(load, stock)
        if found and found.startswith("works"):
            load = self._with_pairs(load, case, case.settings)
            return harm(load, self._with_pairs(stock, case, [*case.settings, *STOCK]))
        return found

    def _is_judged(self, case):
        return case.is_judged_for_harm and self.storage.is_stock

    def _run(self, case, expected):
        settings = TRACED + case.settings
        if not self._is_judged(case):
            return self._outcome(case, expected, settings)[0]
        for patience in [IMPATIENT], []:
            outcome, load = self._outcome(case, expected, settings + patience, True)
            cut_short = outcome.startswith(QUERY_CANCELED)
            if outcome != "same" and not cut_short:
                break
            if (found := self._harm(case, expected, load)) and not cut_short:
                # A write leaves dead rows, which may have changed the next run's plan.
                load = self._outcome(case, expected, settings + patience, True)[1]
                found = self._harm(case, expected, load)
            if found:
                return HARM + "cut short, and " * cut_short + found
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
        if not self.storage.is_stock:  # the other extension has crashes of its own
            return True
        first = FAULT.search("".join(log))
        return first is not None and STOCK_ASSERTION in first.group()

    def _stock_sends_whole(self, case):
        plan = self._answer(REFERENCE, [f"EXPLAIN {case.statements[0]}"])
        return re.search("Foreign (Update|Delete)", str(plan))

    def _stock_takes_citext_for_text(self, case):
        """postgres_fdw cannot name the schema of the operator in IS DISTINCT FROM."""
        explain = f"EXPLAIN VERBOSE {case.query or case.statements[0]}"
        types = (
            "SELECT atttypid::regtype FROM pg_attribute WHERE attrelid = 't1'::regclass"
        )
        with suppress(psycopg2.Error):
            plan = self._answer(REFERENCE, [explain])
            is_sent = re.search(r"Remote SQL: [^\]]*\.[ab] IS DISTINCT FROM", str(plan))
            return is_sent and "citext" in str(self._answer(REFERENCE, [types]))

    def _stock_would_crash(self, case):
        """After a crash of ours.  Only another extension makes such a plan."""
        if self.storage.broken_plan is None:
            return False
        self._stock_crashed_as_it_does_alone()
        with suppress(psycopg2.Error):
            explain = [f"EXPLAIN {case.query or case.statements[0]}"]
            plan = self._answer([*case.settings, *STOCK], explain)
            return re.search(self.storage.broken_plan, str(plan))

    def _compare(self, case):
        """Return "skipped" or "same", or else what went wrong."""
        try:
            if case.only_whole and not self._stock_sends_whole(case):
                return "skipped"
            settings = REFERENCE + self.storage.reference
            expected = self._answer(settings, case.reference or case.statements)
            expected += self._check(case)
        except psycopg2.Error as error:
            known = error.pgcode or self._stock_crashed_as_it_does_alone()
            return "skipped" if known else f"stock failed: {error}"
        self.trace.joins = self.trace.batches = self.trace.trees = 0
        self.trace.narrowed = self.trace.totals = self.trace.adders = 0
        outcome = self._run(case, expected)
        if outcome.startswith((*PASSED, HARM)):
            return outcome
        if outcome.startswith("None") and self._stock_would_crash(case):
            self.counts["excused"] += 1
            return "skipped"
        if self._is_excused(case, expected, outcome):
            self.counts["excused"] += 1
            return "skipped"
        if case.named:
            return outcome
        if " rows instead of " in outcome and self._stock_takes_citext_for_text(case):
            return "skipped"
        # A forced join order may have postgres_fdw itself send a key that is refused.
        if outcome.startswith(UNTRANSLATABLE_CHARACTER) and "lookup join" not in outcome:
            if "lookupjoin.mode = auto" not in case.settings:
                return "skipped"
        # Under the case's planner settings, stock may go wrong in the very same way.
        stock = self._stock_outcome(case, expected)
        if case.only_once and stock != "same":
            return "skipped"
        # A merge join may end before the group whose aggregate fails.
        if stock == "same" and case.form == "total" and outcome.startswith("22012"):
            stock = self._stock_outcome(case, expected, "enable_mergejoin = off")
        alike = stock.partition("CONTEXT:")[0] == outcome.partition("CONTEXT:")[0]
        if alike and outcome.startswith("None"):  # a lost connection has no code
            alike = self._stock_crashed_as_it_does_alone()
        return "skipped" if alike else outcome

    def _is_excused(self, case, expected, outcome):
        """With one of the other extension's faults avoided, a case may meet the next."""
        excuse = self.storage.excuse(outcome, case)
        if excuse:
            outcome = self._outcome(case, expected, case.settings + excuse)[0]
            return outcome == "same" or self.storage.excuse(outcome, case) == []
        return excuse is not None

    def _case(self, schema, dice):
        case = Generator(schema, dice).case(self.only_writes)
        if not self.storage.is_stock and dice.one_in(2):  # a write may take a short cut
            case.statements[0] = re.sub(r" RETURNING [\w., ]*$", "", case.statements[0])
        return case

    def _shrunk(self, schema, tape, outcome, seconds):
        """The simplest case found that does harm, or that differs, as this one does."""
        outcomes = {tuple(tape): outcome}
        first = self._case(schema, Dice(replay=tape))

        def fails(dice):
            case = self._case(schema, dice)
            alike = (case.form, case.topic) == (first.form, first.topic)
            found = self._compare(case) if alike else "skipped"
            if found not in PASSED and kind_of(found) == kind_of(outcome):
                outcomes[tuple(dice.tape)] = found
            return tuple(dice.tape) in outcomes

        counts = self.counts.copy()
        tape = shrink(tape, fails, seconds)
        self.counts = counts
        return self._case(schema, Dice(replay=tape)), outcomes[tuple(tape)]

    @contextmanager
    def _explained(self, case, settings, style="text"):
        """Run a case in a session of its own, and yield the plans that it has run."""
        self._answer([], ["ROLLBACK"])
        usual = self.session, self.trace
        self._open_session()
        with self.session as session:
            session.run("LOAD 'auto_explain'")
            session.set(EXPLAINING | {"auto_explain.log_format": style})
            session.connection.notices = notices = deque()
            with suppress(psycopg2.Error):
                self._answer([*settings, IMPATIENT], [*case.statements, "CLOSE ALL"])
            yield [
                notice.partition("plan:")[2] for notice in notices if "plan:" in notice
            ]
            with suppress(psycopg2.Error):
                session.run("ROLLBACK")
        self.session, self.trace = usual

    def _with_pairs(self, load, case, settings):
        """Adds the pairs that only a plan shows.  That takes another run."""
        with self._explained(case, settings, "json") as plans:
            nodes = [n for plan in plans for n in plan_nodes(json.loads(plan)["Plan"])]
        pairs = (
            n.get("Rows Removed by Join Filter", 0) * n["Actual Loops"] for n in nodes
        )
        return replace(load, pairs=round(sum(pairs)))

    def _plans(self, case, settings):
        """The longest plans that a case runs or, if it fails, the one that it would."""
        with self._explained(case, settings) as plans:
            plans = [plan for plan in plans if re.search(r"round\.|public\.", plan)]
            if not plans and not self.session.connection.closed:
                with suppress(psycopg2.Error):
                    explain = f"EXPLAIN VERBOSE {case.query or case.statements[0]}"
                    plans = ["\n".join(r[0] for r in self._answer(settings, [explain]))]
        longest = sorted(dict.fromkeys(map(abridged, plans)), key=len, reverse=True)
        return "\n\n".join(longest[:2]) or "  none"

    def _report(self, name, schema, case, outcome):
        lines = ["BEGIN", "SET LOCAL ROLE pg_monitor"]
        lines += [f"SET LOCAL {setting}" for setting in case.settings]
        lines += case.statements + case.checks
        script = self.server.installation.build_folder / f"differential-{name}.sql"
        script.write_text(";\n".join([self.prelude, *schema.script, *lines, ""]))
        query = ";\n".join(lines)
        return (
            f"case {name}: {outcome.strip()}\n{query};\n"
            f"our plan:\n{self._plans(case, case.settings)}\n"
            f"stock's plan:\n{self._plans(case, [*case.settings, *STOCK])}\n"
            f"foreign tables: {schema.describe(query)}\n"
            f"script: {script}\nreplay: make test-random CASE={name}"
            + " WRITES=only" * self.only_writes
            + " TOTALS=only" * ONLY_TOTALS
            + self.replay_options
        )

    def _count(self, case, outcome):
        self.counts[outcome] += 1
        if outcome == "same":
            self.counts["through the node"] += self.trace.joins > 0
            self.counts["lookup joins"] += self.trace.joins
            self.counts["batched"] += self.trace.batches > 0
            self.counts["by range"] += self.trace.trees > 0
            self.counts["narrowed"] += self.trace.narrowed > 0
            self.counts["totalled"] += self.trace.totals > 0
            self.counts["added up"] += self.trace.adders > 0
            self.counts["harmless"] += self._is_judged(case)

    def _run_case(self, schema, seed, number, shrinking=True):
        """Returns whether the case passed."""
        dice = Dice(f"{seed}/{number}")
        case = self._case(schema, dice)
        outcome = self._compare(case)
        if outcome in PASSED:
            self._count(case, outcome)
            return True
        name, kind = f"{seed}-{number}", kind_of(outcome)
        self.counts[kind] += 1
        self.failures.append(f"{name} ({case.form}): {outcome.splitlines()[0]}")
        print(self.failures[-1], flush=True)  # a crash may cut the report short
        if shrinking:
            seconds = float(os.getenv("SHRINK", 3 if kind in self.listed else 40))
            case, outcome = self._shrunk(schema, dice.tape, outcome, seconds)
        report = self._report(name, schema, case, outcome)
        if kind not in self.listed:
            raise Difference(report)
        print(f"\n{report}\n", flush=True)
        return False

    def _schema(self, seed):
        return Schema(seed, self.has_icu, self.storage)

    def _cases_in(self, schema):
        return CASES_PER_ROUND[schema.size.name]

    def _make_tables(self, seed):
        schema = self._schema(seed)
        self._answer([], ["ROLLBACK"])
        for statement in schema.script:
            self.session.run(statement)
        return schema

    def _check_and_empty_log(self, seed):
        """The remote sessions' statements would add up to gigabytes."""
        fault = FAULT.search(ENTRY.sub("", self.server.read_log()))
        os.truncate(self.server.log, 0)
        self.server.log_offset = 0
        if fault:
            self.counts["different"] += 1
            self.failures.append(f"round {seed}: the server logged: {fault.group()}")
            if "different" not in self.listed:
                raise Difference(self.failures[-1])

    def run_round(self, seed):
        """Make the seed's tables and run its cases."""
        schema = self._make_tables(seed)
        for number in range(self._cases_in(schema)):
            self._run_case(schema, seed, number)
        self._check_and_empty_log(seed)

    def replay(self, name):
        """Run one case, unshrunk.  If it passes, run it again after those before it,
        whose dead rows can change its plan.
        """
        seed, number = map(int, name.split("-"))
        schema = self._make_tables(seed)
        if self._run_case(schema, seed, number, shrinking=False):
            for earlier in range(number):
                self._compare(self._case(schema, Dice(f"{seed}/{earlier}")))
            self._run_case(schema, seed, number, shrinking=False)

"""The tester, for random stored programs: see programs.py."""

from harm import harm
from joins import Trace

from .programs import OUTSIDE_TRANSACTION, ROLES, ProgramGenerator, ProgramSchema
from .schema import SESSION
from .tester import REFERENCE, Tester

CASES_PER_SESSION = 50

# What a program's lookups did, by the messages that say so.
EVENTS = {
    "used kept rows": "lookup used kept rows",
    "guessed keys": "lookup keys were guessed",
    "loaded a table": "lookup table was loaded",
}


class ProgramTrace(Trace):
    def __init__(self, db):
        super().__init__(db)
        self.events = set()

    def append(self, notice):
        self.events.update(name for name, text in EVENTS.items() if text in notice)


class ProgramTester(Tester):
    __test__ = False
    trace_class = ProgramTrace
    replay_options = " PROGRAMS=only"
    has_committed, cases = False, 0

    def __init__(self, server, storage, listed=(), only_writes=False):
        super().__init__(server, storage, listed)
        self.prelude += ROLES
        self.meter.admin.run(ROLES)

    def _schema(self, seed):
        return ProgramSchema(seed, SESSION)

    def _cases_in(self, schema):
        return 200

    def _case(self, schema, dice):
        return ProgramGenerator(schema, dice).case()

    def _answer(self, settings, statements, metered=False):
        """The reference is metered too, which mostly saves another run of stock."""
        if settings != REFERENCE:
            return self._run_program(settings, statements, metered)
        rows = self._run_program(settings + self.plan_settings, statements, True)
        self.reference_load = self.meter.read(self.session)
        return rows

    def _harm(self, case, expected, load):
        if load and not harm(load, self.reference_load):
            return None
        return super()._harm(case, expected, load)

    def _run_program(self, settings, statements, metered):
        self.trace.events.clear()
        if not statements[0].startswith(OUTSIDE_TRANSACTION):
            return super()._answer(settings, statements, metered)
        self.session.run("ROLLBACK")
        self.session.run("; SET ".join(["SET ROLE pg_monitor", *settings]))
        try:
            if metered:
                self.meter.reset()
            return [row for sql in statements for row in self.session.run(sql)]
        finally:
            names = (setting.partition(" =")[0] for setting in settings)
            if not self.session.connection.closed:
                self.session.run("; RESET ".join(["RESET ROLE", *names]))
                self.has_committed = True

    def _outcome(self, case, expected, settings, metered=False):
        outcome = super()._outcome(case, expected, settings, metered)
        self.events |= self.trace.events
        return outcome

    def _compare(self, case):
        """A session leaves a query alone for longer if its last transaction was short."""
        self.events = set()
        self.plan_settings = [s for s in case.settings if not s.startswith("lookupjoin.")]
        self.cases += 1
        if self.has_committed and self.cases >= CASES_PER_SESSION:
            self.session.connection.close()
            self._open_session()
            self.has_committed, self.cases = False, 0
        return super()._compare(case)

    def _count(self, case, outcome):
        self.counts[outcome] += 1
        if outcome == "same":
            self.counts["harmless"] += self._is_judged(case)
            self.counts["kept or batched"] += bool(self.events)
            self.counts.update(self.events)

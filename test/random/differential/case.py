"""What the generator makes and the tester runs."""

import re
from dataclasses import dataclass, field


@dataclass
class Case:
    """Statements whose rows, taken together, must be the ones that stock gives."""

    statements: list
    reference: list = None  # what stock runs, when it is not the statements
    sort_columns: int = 0  # this many leading columns must come in stock's order
    limit: int = None  # the statements return any so many of the reference's rows
    settings: list = field(default_factory=list)
    checks: list = field(default_factory=list)  # read what was written, and cost nothing
    named: bool = False  # it reads a named lookup, so stock cannot run the statements
    only_whole: bool = False  # stock is right only if it sends the statement whole
    only_once: bool = False  # stock is right only if it reads each side once
    query: str = None  # the one to explain, where the statements wrap it
    form: str = ""  # the generator's name for its kind of statement
    topic: object = None  # shrinking must not trade this for another fault

    @property
    def is_judged_for_harm(self):
        """Whether the node competes on cost with all of PostgreSQL's join methods."""
        no_rival = re.search("enable_(hashjoin|mergejoin|nestloop)", str(self.settings))
        is_forced = no_rival or "lookupjoin.totals = always" in self.settings
        return "lookupjoin.mode = auto" in self.settings and not (is_forced or self.named)

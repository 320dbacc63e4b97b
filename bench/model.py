"""What a workload is, and how its contenders are run against each other."""

import statistics
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from bench import meters
from bench.lab import Lab, Unavailable
from harness.process import CommandFailed
from harness.server import Settings

Medians = dict[str, float]


@dataclass
class Contender:
    name: str
    sql: str
    settings: Settings = field(default_factory=dict)
    meter: meters.Meter = meters.elapsed
    question: str = ""  # contenders with the same question must give the same answer


@dataclass
class Target:
    """With "speedup", the subject is at least bound times as fast as the best of the
    references.  Otherwise its figure is at most bound times theirs, or bound itself."""

    bound: float
    references: tuple[str, ...] = ("stock",)
    speedup: bool = False
    subject: str = "lookupjoin"

    def reference(self, medians: Medians) -> str:
        return min(self.references, key=medians.__getitem__, default="")

    def ratio(self, medians: Medians) -> float:
        share = medians[self.subject] / medians.get(self.reference(medians), 1)
        return 1 / share if self.speedup else share

    def met(self, medians: Medians) -> bool:
        ratio = self.ratio(medians)
        return ratio >= self.bound if self.speedup else ratio <= self.bound


@dataclass
class Workload:
    name: str
    data: str  # the data sets that it needs, separated by commas
    contenders: list[Contender]
    targets: list[Target]
    unit: str = "s"
    repeats: int = 5

    def run(self, lab: Lab, seconds: float) -> Medians:
        """Run the contenders in turn, each until its repeats or its seconds are used."""
        for name in self.data.split(","):
            lab.provide(name)
        figures: dict[str, list[float]] = {}
        answers: dict[str, meters.Answer] = {}
        spent = {contender.name: 0.0 for contender in self.contenders}
        with ExitStack() as stack:
            entrants = self.prepare(lab, stack)
            for _ in range(self.repeats):
                for contender, measure in [
                    e for e in entrants if spent[e[0].name] < seconds
                ]:
                    start = time.monotonic()
                    figure, answer = measure()
                    spent[contender.name] += time.monotonic() - start
                    figures.setdefault(contender.name, []).append(figure)
                    self.check(
                        contender, answer, answers.setdefault(contender.question, answer)
                    )
                entrants.reverse()  # so that no contender always follows the same one
        return {name: statistics.median(values) for name, values in figures.items()}

    def prepare(self, lab: Lab, stack: ExitStack) -> list[tuple[Contender, meters.Run]]:
        entrants = []
        for contender in self.contenders:
            settings = {"search_path": f"{self.data},public"} | contender.settings
            with suppress(Unavailable):
                meter = contender.meter(lab, contender.sql, settings)
                entrants.append((contender, stack.enter_context(meter)))
        return entrants

    def check(self, who: Contender, answer: meters.Answer, first: meters.Answer) -> None:
        if answer != first:
            raise CommandFailed(f"{self.name}: {who.name} gave {answer}, not {first}")

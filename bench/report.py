"""The figures as Markdown tables, and the speedups as an SVG chart."""

import math
import os
import re
from pathlib import Path

from bench.groups import GROUPS
from bench.model import Medians, Target, Workload
from harness.process import ROOT, CommandFailed

Results = dict[str, Medians]  # by workload

PAGE = ROOT / "docs" / "benchmarks.md"
CHARTED = ("remote", "stores", "local", "named")
SUMMARIZED = {
    "sparse-near": "10,000 rows joined to 3 million remote ones",
    "skewed-near": "A million rows with 20,000 keys, joined to the same",
    "dense": "5 million rows joined to a million remote ones without an index",
    "remote-aggregate": "10,000 rows joined to a remote `GROUP BY`",
    "subquery": "10,000 correlated subqueries, to a server 1 ms away",
    "row-loop": "10,000 turns of a loop with `SELECT … INTO`, 1 ms away",
    "totals": "3 million remote rows, added up by two local dimensions",
    "update": "An `UPDATE` of 10,000 of 3 million remote rows, 1 ms away",
    "mariadb": "10,000 rows joined to a million in MariaDB",
    "mongodb": "10,000 rows joined to a million in MongoDB",
    "integer": "5 million rows joined to a million local ones",
    "ranges": "A million rows joined to 100,000 local ranges",
    "loop": "500,000 calls of `get()` in a PL/pgSQL loop",
    "one-row-join": "A local join of one row, where it cannot help",
    "planning-sides": "Planning a join of 12 foreign tables",
}
HEADER = (
    "| Workload | Measured | Against | Result | Target | Also measured |\n"
    "|---|---|---|--:|---|---|"
)


def quantity(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.0f} {unit}"
    factor, name = (
        (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    )
    return f"{value * factor:.3g} {name}"


def verdict(workload: Workload, target: Target, medians: Medians) -> list[str]:
    """The cells for a target's result and for the target itself."""
    ratio = target.ratio(medians)
    if not target.references:
        result, goal = quantity(ratio, workload.unit), f"≤ {target.bound:g}"
    elif target.speedup:
        result, goal = (
            f"{ratio:.{1 if ratio >= 2 else 2}f}× as fast",
            f"≥ {target.bound:g}×",
        )
    else:
        kind = "time" if workload.unit == "s" else "size"
        result, goal = f"{ratio:.2f}× the {kind}", f"≤ {target.bound:g}×"
    return [result, goal if target.met(medians) else f"{goal} **missed**"]


def rows(workload: Workload, medians: Medians) -> str:
    """A line for each of a workload's targets."""
    shown = {name: f"{name} {quantity(m, workload.unit)}" for name, m in medians.items()}
    targets = [t for t in workload.targets if set(t.references) <= set(medians)]
    compared = [(t.subject, t.reference(medians)) for t in targets]
    others = [text for name, text in shown.items() if name not in sum(compared, ())]
    lines: list[str] = []
    for target, (subject, reference) in zip(targets, compared):
        cells = [workload.name, shown[subject], shown.get(reference, "")]
        cells += [*verdict(workload, target, medians), "" if lines else "; ".join(others)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def table(results: Results, version: str, published: str) -> str:
    """A workload without results keeps its published lines."""
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    machine = f"{version}; {os.cpu_count()} cores, {''.join(cpu[:1])}; {memory:.0f} GB."
    lines = [machine, "", HEADER]
    for group, workloads in GROUPS.items():
        lines.append(f"| **{group}** | | | | | |")
        for workload in workloads:
            if workload.name in results:
                lines.append(rows(workload, results[workload.name]))
            else:
                lines += re.findall(rf"^\| {workload.name} \|.*", published, re.M)
    return "\n".join(lines) + "\n"


def summary(figures: str) -> str:
    """A few workloads in words, each with its first line of the full table."""
    lines = [
        "| Task | Workload | lookupjoin | Against | Result |",
        "|---|---|--:|--:|--:|",
    ]
    for name, task in SUMMARIZED.items():
        for line in re.findall(rf"^\| {name} \| (.*)", figures, re.M)[:1]:
            ours, theirs, result, *_ = line.removeprefix("lookupjoin ").split(" | ")
            lines.append(f"| {task} | {name} | {ours} | {theirs} | {result} |")
    return "\n".join(lines) + "\n"


def chart(results: Results, major: str) -> str:
    """A bar for each headline speedup, on a logarithmic axis that starts from 1×."""
    bars = [
        (w.name, target.references[0], target.ratio(results[w.name]))
        for group in CHARTED
        for w in GROUPS[group]
        for target in w.targets[:1]
        if target.speedup and w.name in results
    ]
    origin, decade, bottom = 270, 170, 44 + 22 * len(bars)
    title = f"How many times as fast as PostgreSQL {major} alone (log scale)"
    shapes = [f'<text x="10" y="22" font-weight="bold">{title}</text>']
    for tick in (1, 3, 10, 30, 100):
        x = round(origin + decade * math.log10(tick))
        shapes.append(f'<path d="M{x} 36V{bottom}" stroke="#ddd"/>')
        shapes.append(
            f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}×</text>'
        )
    for number, (name, reference, speedup) in enumerate(bars):
        y, length = 52 + 22 * number, round(decade * math.log10(max(speedup, 0.4)))
        color = "#336791" if speedup >= 1 else "#c0392b"
        shapes += [
            f'<text x="10" y="{y + 4}">{name}, against {reference}</text>',
            f'<path d="M{origin} {y}h{length}" stroke="{color}" stroke-width="14"/>',
            f'<text x="{origin + max(length, 0) + 6}" y="{y + 4}">{speedup:.1f}×</text>',
        ]
    frame = f'width="720" height="{bottom + 28}" font-family="sans-serif" font-size="13"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>']
        + ['<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"]
    )


def markers(name: str) -> tuple[str, str]:
    return f"<!-- {name} -->\n", f"<!-- end of {name} -->"


def section(page: str, name: str) -> str:
    """A generated part of the page."""
    opening, closing = markers(name)
    if opening not in page or closing not in page:
        raise CommandFailed(f"{PAGE} needs the lines {opening.strip()} and {closing}")
    return page.partition(opening)[2].partition(closing)[0]


def with_section(page: str, name: str, text: str) -> str:
    opening, closing = markers(name)
    return page.replace(opening + section(page, name) + closing, opening + text + closing)


def publish(results: Results, version: str, major: str) -> None:
    """Replace the summary, the figures and the chart in the manual."""
    page = PAGE.read_text()
    figures = table(results, version, section(page, "figures"))
    page = with_section(page, "figures", figures)
    PAGE.write_text(with_section(page, "summary", summary(figures)))
    if all(any(w.name in results for w in GROUPS[group]) for group in CHARTED):
        PAGE.with_suffix(".svg").write_text(chart(results, major))

"""The figures as a Markdown table, and the speedups as an SVG chart."""

import math
import os
import re
from pathlib import Path

from bench.model import Medians, Target, Workload
from bench.workloads import GROUPS
from harness.process import ROOT, CommandFailed

Results = dict[str, Medians]  # by workload

PAGE = ROOT / "docs" / "benchmarks.md"
CHARTED = ("remote", "stores", "local", "named")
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


def publish(results: Results, version: str, major: str) -> None:
    """Replace the figures and the chart in the manual."""
    opening, closing = "<!-- figures -->\n", "<!-- end of figures -->"
    before, found, rest = PAGE.read_text().partition(opening)
    if not found:
        raise CommandFailed(f"{PAGE} needs the lines {opening.strip()} and {closing}")
    published, _, after = rest.partition(closing)
    PAGE.write_text(
        before + opening + table(results, version, published) + closing + after
    )
    if all(any(w.name in results for w in GROUPS[group]) for group in CHARTED):
        PAGE.with_suffix(".svg").write_text(chart(results, major))

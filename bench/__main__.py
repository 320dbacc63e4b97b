"""Measure lookupjoin beside stock PostgreSQL.  $PG_CONFIG picks the PostgreSQL."""

import argparse
import json
import re
import signal
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

from bench import report
from bench.groups import GROUPS
from bench.lab import Lab, Unavailable
from bench.model import Workload
from harness.installation import staged
from harness.process import CommandFailed, run_program, scratch_folder


def parse_options() -> argparse.Namespace:
    listing = (
        textwrap.fill(
            f"{g}: {' '.join(w.name for w in ws)}",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
        for g, ws in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description=__doc__,
        epilog="groups and their workloads:\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads or groups; default: all")
    add("--scale", type=positive, default=1.0, help="multiplies the sizes of the tables")
    add(
        "--seconds",
        type=positive,
        default=5,
        help="no repeat after this long (default 5)",
    )
    add("--keep", type=Path, metavar="FOLDER", help="keep the data there between runs")
    add("--hold", action="store_true", help="leave the servers running until Ctrl-C")
    add("--publish", action="store_true", help="write the figures to docs/benchmarks.md")
    return parser.parse_args()


def positive(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def choose(names: list[str]) -> list[Workload]:
    everything = [(g, workload) for g, group in GROUPS.items() for workload in group]
    unknown = set(names) - set(GROUPS) - {workload.name for _, workload in everything}
    if unknown:
        raise CommandFailed(f"no such workload: {', '.join(unknown)}; see ARGS=--help")
    return [w for g, w in everything if not names or g in names or w.name in names]


def measure(
    lab: Lab, workloads: list[Workload], seconds: float, file: Path
) -> report.Results:
    """Print each result as it comes.  Returns the latest of each workload ever run."""
    results: report.Results = json.loads(file.read_text()) if file.exists() else {}
    start = time.monotonic()
    print(report.HEADER)
    for workload in workloads:
        try:
            results[workload.name] = workload.run(lab, seconds)
        except Unavailable as reason:
            print(f"| {workload.name} | skipped: {reason} |")
            continue
        print(report.rows(workload, results[workload.name]), flush=True)
        file.write_text(json.dumps(results, indent=1))
    print(f"\nThe answers agree.  This took {time.monotonic() - start:.0f} s.")
    return results


def main() -> int:
    options = parse_options()
    workloads = choose(options.names)
    with ExitStack() as stack:
        installation = stack.enter_context(staged())
        major = re.findall(r"\d+", installation.version)[0]
        folder = options.keep or stack.enter_context(scratch_folder())
        lab = Lab(installation, folder.resolve() / major, options.scale, stack)
        file = installation.build_folder / f"bench-scale-{options.scale:g}.json"
        results = measure(lab, workloads, options.seconds, file)
        if options.publish:
            report.publish(results, installation.version, major)
        if options.hold:
            print(f"psql '{lab.local.conninfo()}'\nCtrl-C stops the servers.", flush=True)
            signal.pause()
    return 0


if __name__ == "__main__":
    run_program(main)

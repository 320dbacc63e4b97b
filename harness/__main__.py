"""Try the current build on a throwaway server.  $PG_CONFIG picks the PostgreSQL."""

import argparse
import shutil
import signal
import subprocess

from harness import regress
from harness.installation import staged
from harness.process import ROOT, CommandFailed, run_program
from harness.server import PRELOAD, Server, throwaway


def run_regress(server: Server, patterns: list[str], accept: bool) -> int:
    """Run the tests whose names hold a pattern, and print the differences."""
    scripts = regress.test_files()
    names = [name for name in scripts if any(p in name for p in patterns or [""])]
    if not names:
        raise CommandFailed(f"no such test; there are: {' '.join(scripts)}")
    failed = 0
    for name in names:
        expected = regress.expected_file(scripts[name])
        if accept:
            expected.touch()
        try:
            regress.run_test(server, scripts[name])
            print(f"ok      {name}")
        except CommandFailed as failure:
            failed += 1
            print(f"FAILED  {name}\n{failure}")
            server.wait_until_ready()
            if accept:
                results = regress.output_folder(server) / "results"
                shutil.copyfile(results / expected.name, expected)
    print(f"{len(names) - failed} passed, {failed} failed")
    return int(failed > 0)


def run_psql(server: Server, arguments: list[str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is psql's, to cancel a query
    command = [str(server.installation.program("psql")), "-X", *arguments]
    status = subprocess.call(command, env=server.client_environment(), cwd=ROOT)
    server.check_log()
    return status


def serve(server: Server) -> int:
    print(f"psql '{server.conninfo()}'\nlog: {server.log}\nCtrl-C stops it.", flush=True)
    signal.pause()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    tests = commands.add_parser("regress", help="run regression and isolation tests")
    tests.add_argument("names", nargs="*", help="parts of test names; default: all")
    tests.add_argument("--accept", action="store_true", help="rewrite expected files")
    commands.add_parser("psql", add_help=False, help="run psql with these arguments")
    commands.add_parser("serve", help="hold a server open until Ctrl-C")
    options, rest = parser.parse_known_args()
    if rest and options.command != "psql":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")

    settings = {} if options.command == "regress" else PRELOAD
    with staged() as installation, throwaway(installation, settings) as server:
        if options.command == "regress":
            return run_regress(server, options.names, options.accept)
        return run_psql(server, rest) if options.command == "psql" else serve(server)


if __name__ == "__main__":
    run_program(main)

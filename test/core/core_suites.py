"""PostgreSQL's own test suites, with each mode forced.  Not part of the default run.

$PG_CONFIG must name a build whose source tree is still there.  Each suite first runs with
lookup joins off, and must pass.  Every other run is compared with that one: only plans
and the order of unordered rows may differ, and what core_differences.toml explains.
Each run's output stays under build/.
"""

import difflib
import functools
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from joins import MODES

from harness.process import CommandFailed, give_to_server, run, scratch_folder
from harness.server import PRELOAD, throwaway

# suite: its folder, its driver, and its tests
SUITES = {
    "regress": ("src/test/regress", "regress/pg_regress", "--schedule=parallel_schedule"),
    "isolation": (
        "src/test/isolation",
        "isolation/pg_isolation_regress",
        "--schedule=isolation_schedule",
    ),
    "postgres_fdw": ("contrib/postgres_fdw", "regress/pg_regress", "postgres_fdw"),
}
SERVER = PRELOAD | {"log_min_messages": "debug2"}
KNOWN = tomllib.loads(Path(__file__).with_name("core_differences.toml").read_text())
RULE = r"-[-+]*\n"
TABLE = re.compile(rf"^(.*)\n{RULE}((?:(?!{RULE}).*\n)*?)\(\d+ rows?\)$", re.MULTILINE)
NOTICES = re.compile(r"(^NOTICE: .*\n)+", re.MULTILINE)
PLAN_HEADING = re.compile(r"QUERY PLAN|explain_\w+")


def run_suite(installation, suite, settings):
    """Return each test's output, pg_regress's diffs, and how many lookup joins ran."""
    folder, driver, tests = SUITES[suite]
    makefiles = installation.original("pgxs").parent.parent
    configured = (makefiles / "Makefile.global").read_text()
    tree = Path(re.search(r"abs_top_srcdir = (.*)", configured)[1])
    with scratch_folder() as scratch, throwaway(
        installation, SERVER | settings
    ) as server:
        copy = shutil.copytree(tree / folder, scratch / "suite")
        (copy / "results").mkdir(exist_ok=True)
        give_to_server(copy / "results")
        command = [makefiles / "test" / driver, f"--bindir={installation.bindir}"]
        command += ["--dlpath=.", "--max-connections=4", tests]
        try:
            # The server overwrites files that psql has made.
            run(*command, cwd=copy, env=server.client_environment(), umask=0)
            complaint = None
        except CommandFailed:
            complaint = (copy / "regression.diffs").read_text(errors="replace")
        joins = server.log.read_bytes().count(b"lookup join ran")
        kept = installation.build_folder / "-".join([suite, *settings.values()])
        shutil.copytree(copy / "results", kept, dirs_exist_ok=True)
        server.check_log()
        outputs = {
            path.stem: path.read_text(errors="replace").replace(str(copy), "")
            for path in copy.glob("results/*.out")
        }
    return outputs, complaint, joins


@functools.cache
def stock_outputs(installation, suite):
    outputs, complaint, _ = run_suite(installation, suite, {"lookupjoin.enabled": "off"})
    if complaint:
        pytest.fail(complaint, pytrace=False)
    return outputs


def statement_before(text):
    """The last statement echoed in some output."""
    body = re.sub(r"--.*", "", text[: max(text.rfind(";"), 0)][-4000:])
    return " ".join(re.split(r";|\(\d+ rows?\)\n", body)[-1].split())


def is_ordered(statement):
    while (outer := re.sub(r"\([^()]*\)", "", statement)) != statement:
        statement = outer
    return "order by" in statement.lower()


def normalized(output):
    """The lines of an output, with plans dropped, and unordered rows sorted.

    A statement's notices come in the order of its rows, so they are sorted too.
    """

    def table(match):
        if PLAN_HEADING.search(match[1]):
            return "(a plan)"
        if is_ordered(
            statement_before(output[max(match.start() - 8000, 0) : match.start()])
        ):
            return match[0]
        return "\n".join([match[1], *sorted(match[2].splitlines()), "(0 rows)"])

    def notices(match):
        return "".join(sorted(match[0].splitlines(keepends=True)))

    return NOTICES.sub(notices, TABLE.sub(table, output)).splitlines()


def differences(expected, actual):
    """Yield the statement and the changed lines of each difference that counts."""
    if expected == actual:
        return
    old, new = normalized(expected), normalized(actual)
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            lines = [f"-{line}" for line in old[a:b]] + [f"+{line}" for line in new[c:d]]
            yield statement_before("\n".join(old[:a])), lines


def is_known(test, memory_limit, statement, lines):
    return any(
        known["test"] == test
        and known.get("memory_limit", memory_limit) == memory_limit
        and known["statement"] in statement
        and all(re.search(known["lines"], line) for line in lines)
        for known in KNOWN["difference"]
    )


@pytest.mark.parametrize("memory_limit", ["-1", "64kB"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("suite", SUITES)
def test_only_plans_and_row_order_differ(installation, suite, mode, memory_limit):
    expected = stock_outputs(installation, suite)
    settings = {"lookupjoin.mode": mode, "lookupjoin.memory_limit": memory_limit}
    actual, _, joins = run_suite(installation, suite, settings)
    known, unknown = set(), []
    for test, output in expected.items():
        for statement, lines in differences(output, actual[test]):
            if is_known(test, memory_limit, statement, lines):
                known.add((test, statement))
            else:
                unknown.append("\n".join([f"{test}: {statement}", *lines[:30]]))
    print(
        f"\n{suite}, {mode}, memory limit {memory_limit}: {len(expected)} tests,"
        f" {joins} lookup joins, {len(known)} known differences"
    )
    if unknown:
        pytest.fail("\n\n".join(unknown), pytrace=False)
    assert joins > 0 or mode == "auto"

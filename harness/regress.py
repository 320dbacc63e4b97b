"""Runs the pg_regress and isolation tests, as make installcheck does."""

from pathlib import Path

from harness.process import ROOT, CommandFailed, run
from harness.server import Server

TESTS = ROOT / "test"


def test_files() -> dict[str, Path]:
    """Every test's script, by the test's name."""
    files = sorted(ROOT.glob("sql/*.sql")) + sorted(TESTS.glob("*/specs/*.spec"))
    return {path.stem: path for path in files}


def expected_file(script: Path) -> Path:
    return script.parent.parent / "expected" / f"{script.stem}.out"


def output_folder(server: Server) -> Path:
    return server.installation.build_folder / "regress"


def run_test(server: Server, script: Path) -> None:
    """Run one test in a new database.  On failure, raise with the differences."""
    installation = server.installation
    drivers = installation.original("pgxs").parent.parent / "test"
    is_spec = script.suffix == ".spec"
    output = output_folder(server)
    output.mkdir(parents=True, exist_ok=True)
    differences = output / "regression.diffs"
    try:
        run(
            drivers
            / ("isolation/pg_isolation_regress" if is_spec else "regress/pg_regress"),
            f"--bindir={installation.bindir}",
            f"--inputdir={script.parent.parent}",
            f"--outputdir={output}",
            "--dbname=contrib_regression",
            script.stem,
            cwd=ROOT,
            env=server.client_environment(),
        )
    except CommandFailed as failure:
        found = differences.read_text(errors="replace") if differences.exists() else ""
        raise CommandFailed(found or str(failure)) from None
    finally:
        server.check_log()

"""Without a store's server its tests are skipped, with the reason; in CI they fail."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import mariadb
from harness.process import ROOT, NoServer, environment

(AS_IN_CI,) = re.findall(r"step make test ARGS='(.*)'", (ROOT / ".ci/run").read_text())
NEEDS_MONGODB = """
import pytest
from harness.mongodb import mongodb

@pytest.fixture(scope="module")
def mongo():
    with mongodb() as server:
        yield server

def test_store(mongo):
    assert mongo.port
"""
SKIPS = "import pytest\ndef test_it():\n    pytest.skip({!r})"


@pytest.fixture
def run_pytest(tmp_path):
    """Runs a test module where there is no micromamba, and nothing that it fetched."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("flock", "mkdir", "rm"):
        (programs / name).symlink_to(Path("/usr/bin") / name)
    bare = {"PATH": os.fspath(programs), "XDG_CACHE_HOME": os.fspath(tmp_path / "cache")}

    def run(module, arguments=""):
        (tmp_path / "test_it.py").write_text(module)
        command = [sys.executable, "-m", "pytest", "-ra", *arguments.split(), tmp_path]
        done = subprocess.run(
            command, cwd=ROOT, env=environment() | bare, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    return run


def test_mongodb_is_skipped_without_micromamba(run_pytest):
    status, output = run_pytest(NEEDS_MONGODB)
    assert status == 0 and "1 skipped" in output
    assert re.search("no MongoDB server: .*micromamba", output)


def test_mariadb_is_skipped_without_its_server(monkeypatch, tmp_path):
    monkeypatch.setattr(mariadb, "PROGRAM", tmp_path / "mariadbd")
    with pytest.raises(NoServer, match="no MariaDB server"), mariadb.mariadb():
        pass


@pytest.mark.parametrize(
    "module, reason",
    [
        (NEEDS_MONGODB, "no MongoDB server"),
        (SKIPS.format("ogr_fdw is not installed"), "ogr_fdw is not installed"),
        ("import pytest\npytest.importorskip('no_such_driver')", "no_such_driver"),
    ],
    ids=["server", "wrapper", "module"],
)
def test_a_skip_fails_in_ci(run_pytest, module, reason):
    status, output = run_pytest(module, AS_IN_CI)
    assert status != 0 and re.search(f"No test may be skipped.*{reason}", output)
    assert re.search(r"=+ 1 (failed|error) in", output)


def test_ci_needs_no_right_to_mount(run_pytest):
    status, output = run_pytest(SKIPS.format("this user may not mount a tmpfs"), AS_IN_CI)
    assert status == 0 and "1 skipped" in output

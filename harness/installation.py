"""A private copy of a PostgreSQL installation, with the extension installed in it.

PostgreSQL finds its libraries and data files relative to its executable, so a copy
that keeps the folders' relative positions is a working installation, and DESTDIR
installs into it.  The original is only read.
"""

import fcntl
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from harness.process import ROOT, CommandFailed, environment, run, scratch_folder

MODULE = ("Makefile", "*.mk", "*.control", "*.[ch]", "*.sql")
SOURCES = {
    ROOT: (*MODULE, "src/**/*.[ch]", "sql/install/*"),
    ROOT / "connectors": tuple(f"**/{pattern}" for pattern in MODULE),
}
NOT_COPIED = shutil.ignore_patterns("lookupjoin*", "*.a", "bitcode", "gcc", "*-conda-*")


class Installation:
    def __init__(self, pg_config: str, stage: Path) -> None:
        self.pg_config = pg_config
        self.stage = stage
        self.bindir = self.original("bindir")
        self.version = run(pg_config, "--version").strip()
        self.build_folder = ROOT / "build" / "-".join(self.bindir.parent.parts[1:])

    def original(self, name: str) -> Path:
        """A path of the original installation, by its name in pg_config."""
        return Path(run(self.pg_config, f"--{name}").strip())

    def copied(self, path: Path) -> Path:
        """Where a path of the original installation lies in the copy."""
        return self.stage / path.relative_to("/")

    def program(self, name: str) -> Path:
        return self.copied(self.bindir) / name

    def copy_server(self) -> None:
        for folder in map(self.original, ("bindir", "pkglibdir", "sharedir")):
            shutil.copytree(folder, self.copied(folder), True, NOT_COPIED)
        for name in ("postgres", "initdb"):
            self.relocate(self.program(name))

    def relocate(self, program: Path) -> None:
        """Conda's programs hold absolute paths instead, padded to be rewritten."""
        stage = bytes(self.stage)
        folders = [re.escape(bytes(self.original(n))) for n in ("pkglibdir", "sharedir")]
        padded = rb"((?:%b)[\w/]*)\0{%d}(?=\0{64})" % (b"|".join(folders), len(stage))
        program.write_bytes(re.sub(padded, stage + rb"\1", program.read_bytes()))

    def make(self, folder: Path, *arguments: str) -> str:
        """Run make against this installation; conda keeps its compiler in bindir."""
        env = environment()
        env["PATH"] = f"{self.bindir}{os.pathsep}{env['PATH']}"
        choice = f"PG_CONFIG={self.pg_config}"
        return run(
            "make", "-s", f"-j{os.cpu_count()}", choice, *arguments, cwd=folder, env=env
        )

    def own_compiler(self, folder: Path) -> list[str]:
        """For a module that needs the machine's libraries, which conda's does not see."""
        (folder / "xlocale.h").touch()  # conda's headers expect an older C library
        flags = run(self.pg_config, "--cflags").split()
        known = [flag for flag in flags if flag != "-Wmissing-variable-declarations"]
        return ["CC=gcc", f"CFLAGS={' '.join(known)} $(COPT)"]

    def install(self, source: Path) -> None:
        """Build the PGXS module in a folder, incrementally, and add it to the copy."""
        folder = self.build_folder / ("extension" if source == ROOT else source.name)
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            link_sources(source, folder)
            options = [f"DESTDIR={self.stage}", "with_llvm=no"]
            if source == ROOT / "connectors":
                options += self.own_compiler(folder)
            self.make(folder, "install", *options)


def link_sources(source: Path, folder: Path) -> None:
    """Mirror sources as links.  VPATH would also find an in-tree build's objects."""
    for old in [path for path in folder.rglob("*") if path.is_symlink()]:
        old.unlink()
    for pattern in SOURCES.get(source, MODULE):
        for path in source.glob(pattern):
            link = folder / path.relative_to(source)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


@contextmanager
def staged(with_extension: bool = True) -> Iterator[Installation]:
    """A temporary copy of the installation that $PG_CONFIG names."""
    name = os.environ.get("PG_CONFIG", "pg_config")
    pg_config = shutil.which(name)
    if not pg_config:
        raise CommandFailed(f"{name} not found; install PostgreSQL or set PG_CONFIG")
    with scratch_folder() as stage:
        installation = Installation(os.path.abspath(pg_config), stage)
        installation.copy_server()
        if with_extension:
            installation.install(ROOT)
        yield installation

"""The top level is that of a PGXS extension, and the source depends one way."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

from tools.process import ROOT

SRC = ROOT / "src"
# Each may include its own headers, those before it, and those that lie in src/ itself.
FOLDERS = [
    "store",
    "source",
    "lookup",
    "shared",
    "named/catalog",
    "named/data",
    "named/sql",
    "named/fdw",
    "safety",
    "join/plan",
    "join/exec",
    "correlated",
    "neighbours",
]
CODE = {
    path.relative_to(SRC): re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
    for path in SRC.rglob("*.[ch]")
}


def test_top_level_is_that_of_a_pgxs_extension():
    for name in ("Makefile", "lookupjoin.control", "README.md", "CHANGELOG.md"):
        assert (ROOT / name).is_file()
    for name in ("sql", "src", "expected", "test"):
        assert (ROOT / name).is_dir()


def test_pg_regress_files_lie_in_sql_and_expected():
    scripts = {path.stem for path in ROOT.glob("sql/*.sql")}
    outputs = {re.sub(r"_\d$", "", path.stem) for path in ROOT.glob("expected/*.out")}
    assert scripts and scripts == outputs
    assert not [*ROOT.glob("test/regress/**/*.sql"), *ROOT.glob("test/regress/**/*.out")]


def test_includes_point_to_earlier_folders():
    rank = {folder: n for n, folder in enumerate([".", *FOLDERS])}
    includes = [
        (path, header)
        for path, code in CODE.items()
        for header in CODE
        if f'#include "{header}"' in code and path.name not in ("lookupjoin.c", "hooks.c")
    ]
    assert includes
    assert not [
        f"{path} includes {header}"
        for path, header in includes
        if rank[str(header.parent)] > rank[str(path.parent)]
    ]


def test_no_files_call_each_other():
    definition = re.compile(r"^(?:\w[\w *]* \*?(?=lj_\w+ =))?(lj_\w+)(?:\(| =)", re.M)
    units = defaultdict(str)  # a file and the header of the same name
    for path, code in CODE.items():
        units[path.with_suffix("")] += code
    homes = {name: unit for unit in units for name in definition.findall(units[unit])}
    assert "lj_lookup_fetch" in homes and "lj_once_prober" in homes
    uses = {}
    for unit, code in units.items():
        bodies = re.sub(r"^extern [^;]*;", "", code, flags=re.M)
        names = re.findall(r'(?<!")\blj_\w+', bodies)
        uses[unit] = {homes[name] for name in names if name in homes} - {unit}
    TopologicalSorter(uses).prepare()  # raises, and names the circle, if there is one

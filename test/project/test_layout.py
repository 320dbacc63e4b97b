"""The top level is that of a PGXS extension, and the source depends one way."""

import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

from harness.process import ROOT

SRC = ROOT / "src"
# A folder may include the headers of its layer, of earlier ones, and of src/ itself.
LAYERS = [
    ". store store/range",
    "safety",
    "source source/filter source/narrow",
    "pgfdw",
    "shared",
    "lookup",
    "named/catalog",
    "named/rows named/freshness named/shared",
    "named/write named/load named/scan",
    "named/sql",
    "named/fdw",
    "safety/plan",
    "join/plan join/plan/clauses join/plan/side join/plan/cost",
    "join/plan/restate",
    "join/exec join/exec/input join/exec/probe join/exec/output",
    "correlated correlated/loops",
    "totals",
    "neighbours monitor",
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


def test_includes_point_to_earlier_layers():
    rank = {f: n for n, layer in enumerate(LAYERS) for f in layer.split()}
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


def files_with(pattern):
    return {str(path) for path, code in CODE.items() if re.search(pattern, code)}


def test_no_folder_has_over_thirty_files():
    assert max(Counter(path.parent for path in CODE).values()) <= 30


def test_hooks_are_installed_in_one_file():
    hooks = r"\b(planner|Executor\w+|ProcessUtility|[gs]et_\w+|\w+_(access|search|paths))"
    assert files_with(hooks + r"_hook\b") == {"hooks.c"}


def test_volatility_is_tested_in_safety():
    tests = r"\b(contain_(volatile|mutable)_functions\w*|(func|op)_volatile)\("
    assert files_with(tests) == {"safety/expression.c", "safety/plan/hazards.c"}


def test_only_pgfdw_knows_the_inside_of_postgres_fdw():
    users = files_with(r"\b(LjFdwScan|lj_pq|lj_set_remote_sql)\b")
    assert {name.split("/")[0] for name in users} == {"pgfdw"}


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

"""The project as a user gets it: an archive, a clone or a package."""

import json
import re
import shutil
import zipfile

import pytest
from pages import PAGES, run_examples

from harness.installation import staged
from harness.process import ROOT, environment, run
from harness.server import throwaway

META = json.loads((ROOT / "META.json").read_text())
RELEASE = f"lookupjoin-{META['version']}"
JOIN = """SELECT count(*) FROM generate_series(1, 10) m (k)
          JOIN generate_series(6, 20) d (k) USING (k)"""
CATALOGS = """pg_namespace pg_class pg_proc pg_type pg_event_trigger pg_description
              pg_foreign_data_wrapper pg_foreign_server pg_user_mapping""".split()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as the one commit of a new repository."""
    folder = tmp_path_factory.mktemp("origin") / "lookupjoin"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", "build"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Everything"]):
        run("git", *author, *command, cwd=folder)
    return folder


def from_archive(repository, folder):
    run("make", "dist", cwd=repository)
    with zipfile.ZipFile(repository / f"{RELEASE}.zip") as archive:
        archive.extractall(folder)
    return folder / RELEASE


def from_clone(repository, folder):
    run("git", "clone", "-q", repository.as_uri(), folder)
    return folder


def files_under(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize(
    "fetch, options",
    [(from_archive, []), (from_clone, ["with_llvm=no", "CFLAGS=-O0"])],  # one quick build
    ids=["archive", "clone"],
)
def test_install_join_and_uninstall(repository, tmp_path, fetch, options):
    source = fetch(repository, tmp_path)
    with staged(with_extension=False) as bare:
        before = files_under(bare.stage)
        bare.make(source, "install", f"DESTDIR={bare.stage}", *options)
        with throwaway(bare, {}) as server, server.connect() as db:
            db.run("CREATE EXTENSION lookupjoin; LOAD 'lookupjoin'")
            db.set({"lookupjoin.mode": "once"})
            assert len(db.lookup_nodes(JOIN)) == 1
            assert db.value(JOIN) == 5
            client = [f"{k}={v}" for k, v in server.client_variables().items()]
            bare.make(source, "installcheck", "REGRESS=case_null_keys", *client)
        bare.make(source, "uninstall", f"DESTDIR={bare.stage}")
        assert files_under(bare.stage) == before


def test_debian_packages_run_the_readme(repository, tmp_path):
    """They are unpacked into a copy of Debian's PostgreSQL, not into the machine's."""
    source = from_clone(repository, tmp_path / "source")
    quickly = {
        "DEB_BUILD_OPTIONS": "noopt noautodbgsym",
        "PG_SUPPORTED_VERSIONS": "installed",
    }
    run("make", "deb", cwd=source, env=environment() | quickly)
    packages = sorted(source.glob("build/deb/*.deb"))
    (upload,) = source.glob("build/deb/*.changes")  # names every package
    strictly = ("--no-cfg", "--no-override", "--fail-on=error,warning")
    assert run("lintian", "--allow-root", *strictly, upload) == ""
    with staged(with_extension=False) as bare:
        for package in packages:
            run("dpkg-deb", "--extract", package, bare.stage)
        shutil.rmtree(source)
        with throwaway(bare, {}) as server, server.connect() as db:
            setup, first_query, *_ = PAGES["README.md"]
            assert "(LookupJoin)" in run_examples(server, setup + first_query)
            for name in ("mongodb", "hbase"):
                db.run(f"CREATE EXTENSION lookupjoin_{name} CASCADE")


def test_drop_extension_leaves_nothing(db):
    def sizes():
        return {name: db.value(f"SELECT count(*) FROM {name}") for name in CATALOGS}

    before = sizes()
    db.run("CREATE EXTENSION lookupjoin")
    assert sizes() != before
    db.run("DROP EXTENSION lookupjoin")
    assert sizes() == before


def test_every_object_has_a_comment(db):
    db.run("CREATE EXTENSION lookupjoin")
    members = db.run(
        """SELECT pg_describe_object(classid, objid, 0),
                  obj_description(objid, classid::regclass::name)
           FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
           WHERE extname = 'lookupjoin' AND deptype = 'e'
             AND classid <> 'pg_type'::regclass"""
    )
    assert members
    assert [name for name, comment in members if not comment] == []


def test_meta_json_describes_this_release():
    required = {"name", "version", "abstract", "maintainer", "license", "provides"}
    assert required | {"meta-spec"} <= set(META)
    assert re.fullmatch(r"\d+\.\d+\.\d+", META["version"])
    control = (ROOT / "lookupjoin.control").read_text()
    assert f"default_version = '{META['version']}'" in control
    provided = META["provides"]["lookupjoin"]
    assert provided["version"] == META["version"]
    assert (ROOT / provided["file"]).exists() and (ROOT / provided["docfile"]).exists()


def test_help_lists_the_targets_without_postgresql():
    text = run("make", "help", "PG_CONFIG=absent", cwd=ROOT)
    standalone = re.search(r"^STANDALONE = (.*)", (ROOT / "Makefile").read_text(), re.M)
    targets = {"install", "uninstall", "installcheck", *standalone[1].split()} - {"help"}
    assert targets <= set(re.findall(r"^make (\S+)", text, re.M))

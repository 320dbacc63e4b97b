"""The extension at its released versions: left there, updated, and restored."""

import re

import pytest
from psycopg2 import errors

from harness.process import ROOT


OLD = """
    CREATE EXTENSION lookupjoin VERSION '0.1.0';
    CREATE TABLE t (k int PRIMARY KEY, n int);
    INSERT INTO t VALUES (1, 1);
    SELECT lookupjoin.create_lookup('l', 'k', 't', NULL, 'cached', 'session', '1 h',
                                    writable => true, memory_limit => '1MB');
    CREATE VIEW v AS SELECT (lookupjoin.get(NULL::l, 1)).n;
    CREATE MATERIALIZED VIEW m AS TABLE l"""
MEMBERS = """
    SELECT pg_describe_object(classid, objid, 0)
    FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
    WHERE extname = 'lookupjoin' AND deptype = 'e' ORDER BY 1"""


def use_lookup(db):
    assert db.run("TABLE v") == [(1,)]
    assert db.value("SELECT lookupjoin.get_or_insert(NULL::l, 2)::text") == "(2,)"
    db.run(
        """SELECT lookupjoin.create_lookup('l', 'k', 't'::regclass, replace => true,
                      lifetime => 'session', ttl => interval '1 min');
        ALTER TABLE t ALTER n TYPE numeric"""
    )
    assert db.run("TABLE l ORDER BY k") == [(1, 1), (2, None)]
    db.run("UPDATE t SET n = 1.6")
    with pytest.raises(errors.ErrorInAssignment):
        db.run("SELECT lookupjoin.refresh('l')")


def test_a_conversion_asks_for_the_update(db):
    db.run(OLD)
    assert db.run("TABLE v") == [(1,)]
    db.run("ALTER TABLE t ALTER n TYPE numeric")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="EXTENSION.*UPDATE"):
        db.run("TABLE v")
    db.run("ALTER EXTENSION lookupjoin UPDATE")
    assert db.run("TABLE v") == [(1,)]


def test_update(server, dbname, db):
    db.run("CREATE EXTENSION lookupjoin")
    members = db.run(MEMBERS)
    db.run(f"DROP EXTENSION lookupjoin; {OLD}; TABLE v")
    db.run(
        """REVOKE ALL ON FUNCTION lookupjoin.create_lookup FROM PUBLIC;
        GRANT EXECUTE ON FUNCTION lookupjoin.create_lookup TO pg_monitor"""
    )
    acl = "SELECT proacl::text FROM pg_proc WHERE proname = 'create_lookup'"
    grants = db.value(acl)
    db.run("ALTER EXTENSION lookupjoin UPDATE")
    assert (db.run(MEMBERS), db.value(acl)) == (members, grants)
    dump = server.client("pg_dump", dbname=dbname)
    assert "REVOKE ALL ON FUNCTION lookupjoin.create_lookup" in dump
    assert db.run("SELECT * FROM lookupjoin.check()") == []
    use_lookup(db)


def test_an_old_dump_restores(server, dbname, db, new_server, scratch):
    db.run(OLD)
    dump = scratch / "dump.sql"
    dump.write_text(server.client("pg_dump", dbname=dbname))
    target = new_server({})
    target.psql("-f", dump)
    with target.connect() as restored:
        assert restored.run("SELECT * FROM lookupjoin.check()") == []
        assert restored.run("TABLE m") == [(1, 1)]
        use_lookup(restored)


ANSWERS = {
    "0.1.0": ("Ada", "Ada", "Ada", "Ada", "Ben", 2, "BEN", 2, 4, 5, "Ada", "none"),
    "0.2.0": (
        "Ada",
        "Ben",
        True,
        True,
        "Ada",
        "Ben",
        "Ada",
        "Ben",
        True,
        "narrow",
        "Bonn",
    ),
}


def choose_lifetimes(db):
    """As the hints of check() say.  Only lookups without a source may need it."""
    failures = db.run("SELECT sqlstate, hint FROM lookupjoin.check()")
    assert failures and {state for state, _ in failures} == {"55000"}
    for _, hint in failures:
        db.run(re.search(r"ALTER .*\)", hint).group())


@pytest.mark.parametrize("release", ANSWERS)
def test_every_kind_of_released_lookup(server, dbname, db, new_server, scratch, release):
    released_dump = ROOT / f"test/named/released/{release}.sql"
    db.run(f"CREATE EXTENSION lookupjoin VERSION '{release}'")
    server.psql("-f", released_dump, dbname=dbname)
    db.run("ALTER EXTENSION lookupjoin UPDATE")
    assert db.run("SELECT * FROM lookupjoin.check()") == []
    assert db.run("TABLE answers") == [ANSWERS[release]]
    later_dump = scratch / "dump.sql"
    later_dump.write_text(server.client("pg_dump", dbname=dbname))

    for dump in (released_dump, later_dump):
        target = new_server({})
        target.psql("-f", dump)
        with target.connect() as restored:
            if dump == released_dump:
                choose_lifetimes(restored)
            assert restored.run("SELECT * FROM lookupjoin.check()") == []
            assert restored.run("TABLE answers") == [ANSWERS[release]]


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_check_that_probes_a_lookup_restores(
    server, dbname, db, new_server, scratch, release
):
    """The checked tables are restored before the source, by their names."""
    db.run(
        f"""CREATE EXTENSION lookupjoin VERSION '{release}';
        CREATE TABLE z AS SELECT 1 AS id;
        SELECT lookupjoin.create_lookup('l', 'id', 'z', lifetime => 'server', ttl => 999);
        CREATE FUNCTION known(id int) RETURNS boolean LANGUAGE plpgsql
            AS 'BEGIN RETURN lookupjoin.has(NULL::public.l, id); END';
        CREATE DOMAIN known_id int CHECK (known(VALUE));
        CREATE TABLE a (id int CHECK (lookupjoin.has(NULL::l, id)),
                        plain int CHECK (plain > 0)) PARTITION BY LIST (id);
        CREATE TABLE b PARTITION OF a DEFAULT;
        CREATE TABLE c (id known_id);
        INSERT INTO a VALUES (1); INSERT INTO c VALUES (1);
        ALTER EXTENSION lookupjoin UPDATE"""
    )
    dump = scratch / "dump.sql"
    dump.write_text(server.client("pg_dump", dbname=dbname))
    target = new_server({})
    target.psql("-f", dump)
    with target.connect() as restored:
        assert restored.run("SELECT a.id, c.id, l.id FROM a, c, l") == [(1, 1, 1)]
        valid = """SELECT DISTINCT conname FROM pg_constraint
            WHERE contype = 'c' AND convalidated AND conrelid <> 0"""
        assert restored.run(valid) == [("a_plain_check",)]
        for table in "abc":
            with pytest.raises(errors.CheckViolation):
                restored.run(f"INSERT INTO {table} VALUES (2)")

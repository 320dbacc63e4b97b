"""How much of a source check() and refresh() read.  sql/named_check.sql has the rest."""

import pytest


def declare(db, rows, mode, lifetime):
    """Only a load of the whole source meets its last row, which is a duplicate."""
    db.run(
        f"""CREATE EXTENSION lookupjoin;
        CREATE TABLE t AS SELECT n AS id FROM generate_series(1, {rows}) n;
        INSERT INTO t VALUES ({rows}); CREATE INDEX ON t (id); ANALYZE t"""
    )
    db.run(
        "SELECT lookupjoin.create_lookup('l', 'id', 't', mode => %s, lifetime => %s)",
        mode,
        lifetime,
    )


@pytest.mark.parametrize("lifetime", ["transaction", "session"])
@pytest.mark.parametrize("mode", [None, "auto", "once"])
@pytest.mark.parametrize("rows", [50, 50000])
def test_check_loads_a_large_source_only_in_mode_once(db, rows, mode, lifetime):
    declare(db, rows, mode, lifetime)
    failures = [("21000",)] if rows == 50 or mode == "once" else []
    assert db.run("SELECT sqlstate FROM lookupjoin.check()") == failures


@pytest.mark.parametrize("mode, loaded", [(None, 49999), ("auto", 0)])
def test_refresh_preloads_a_default_lookup(db, mode, loaded):
    declare(db, 50000, mode, "transaction")
    db.run("DELETE FROM t WHERE id = 50000")
    assert db.value("SELECT lookupjoin.refresh('l')") == loaded

import psycopg2
import pytest

from harness.process import ROOT


@pytest.fixture(scope="session")
def connectors(installation):
    installation.install(ROOT / "connectors")


@pytest.fixture
def failure(db):
    """failure(sql) is the SQLSTATE and the message that a statement must raise."""

    def run(sql, *arguments):
        with pytest.raises(psycopg2.Error) as caught:
            db.run(sql, *arguments)
        return f"{caught.value.pgcode} {caught.value.pgerror}"

    return run


@pytest.fixture
def walk(db):
    """walk(probe, keys) has a loop probe the lookup "l" for each row `r` of a query.

    It returns the values, and how many requests the lookup has made by then.
    """

    def run(probe, keys):
        db.run(
            f"""CREATE FUNCTION walk() RETURNS SETOF text LANGUAGE plpgsql AS $$
            DECLARE r record; BEGIN FOR r IN {keys} LOOP RETURN NEXT {probe}; END LOOP;
            END $$"""
        )
        values = [value for (value,) in db.run("SELECT walk()")]
        return values, db.value("SELECT requests FROM lookupjoin.stats")

    return run

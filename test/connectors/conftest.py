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

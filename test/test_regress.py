"""Each regression and isolation test alone, on a server that preloads nothing."""

import pytest

from tools import regress
from tools.server import throwaway

SCRIPTS = regress.test_files()


@pytest.fixture(scope="module")
def plain_server(installation):
    with throwaway(installation, {}) as running:
        yield running


@pytest.mark.parametrize("name", SCRIPTS)
def test_output_is_as_expected(plain_server, name):
    plain_server.wait_until_ready()
    regress.run_test(plain_server, SCRIPTS[name])

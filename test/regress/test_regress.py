"""Each regression and isolation test, on a server that preloads nothing, and on servers
where other libraries' hooks run inside and outside ours.
"""

import pytest

from harness import regress
from harness.server import throwaway

SCRIPTS = regress.test_files()
NEIGHBOURS = "pg_stat_statements,auto_explain"
WATCHING = {
    "compute_query_id": "regress",  # keeps the identifier out of EXPLAIN
    "pg_stat_statements.track": "all",
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_analyze": "on",
    "auto_explain.log_nested_statements": "on",
    "auto_explain.log_level": "debug5",  # each plan is printed, and then dropped
}
SERVERS = {
    "alone": {},
    "loaded_first": WATCHING | {"shared_preload_libraries": f"lookupjoin,{NEIGHBOURS}"},
    "loaded_last": WATCHING | {"shared_preload_libraries": f"{NEIGHBOURS},lookupjoin"},
}


@pytest.fixture(scope="module", params=SERVERS)
def regress_server(installation, request):
    with throwaway(installation, SERVERS[request.param]) as running:
        yield running


@pytest.mark.parametrize("name", SCRIPTS)
def test_output_is_as_expected(regress_server, name):
    regress_server.wait_until_ready()
    regress.run_test(regress_server, SCRIPTS[name])

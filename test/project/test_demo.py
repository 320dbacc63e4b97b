"""make demo runs to its end, and shows what it promises."""

import sys

from harness.process import ROOT, environment, run


def test_demo(installation):
    env = environment() | {"PG_CONFIG": installation.pg_config}
    output = run(sys.executable, "-m", "demo", cwd=ROOT, env=env)
    assert output.count("Custom Scan (LookupJoin)") == 2
    assert output.count("The answers agree.") == 3
    assert "FOR o IN SELECT * FROM orders LOOP" in output
    assert "the totals agree" in output
    assert "Weidmüller" in output
    assert "5,000 rows read" in output

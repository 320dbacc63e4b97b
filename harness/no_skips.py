"""A pytest plugin that fails a test which would be skipped: -p harness.no_skips."""

from typing import Any, Generator

import pytest

# No package gives this right, and containers seldom have it.
NO_TMPFS = "may not mount a tmpfs"
UNPACKAGED = "Debian has no package of it"


def fail_if_skipped(report: Any) -> None:
    if report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if NO_TMPFS not in reason and UNPACKAGED not in reason:
            report.outcome = "failed"
            report.longrepr = f"No test may be skipped in this run.  {reason}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[misc]
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[misc]
def pytest_make_collect_report() -> Generator[None, Any, None]:
    fail_if_skipped((yield).get_result())

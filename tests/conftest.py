"""Adds `--expected-skips FILE`, which fails the run if a test skips for an unlisted reason.

Without it, a missing program or package would silently turn its tests off.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--expected-skips",
        type=Path,
        metavar="FILE",
        help="fail if a test skips for a reason that starts with no line of this file",
    )


def unexpected_skips(config):
    """Returns a line for each skipped test or module whose reason is not listed."""
    if not (path := config.getoption("--expected-skips")):
        return []
    lines = path.read_text("utf-8").splitlines()
    expected = tuple(line for line in lines if line and not line.startswith("#"))
    skipped = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    reasons = {report.nodeid: report.longrepr[2].removeprefix("Skipped: ") for report in skipped}
    return [f"{test}: {why}" for test, why in reasons.items() if not why.startswith(expected)]


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and unexpected_skips(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for line in unexpected_skips(config):
        terminalreporter.line(f"UNEXPECTED SKIP {line}", red=True)

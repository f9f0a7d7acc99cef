"""The services that tests and benchmarks run on, all on loopback."""

import os

import pytest


def need(condition, reason):
    """Skip the test unless `condition` holds. Fail it in CI, where nothing may be missing."""
    __tracebackhide__ = True
    if condition:
        return
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason} (a skip is a failure when CI=true)", pytrace=False)
    pytest.skip(reason)

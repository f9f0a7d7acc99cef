"""The short fault run, and proof that it can fail. docs/faults.md has the long one."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.services import need


@pytest.fixture
def fault_run(real_kafka):
    def run(*options):
        command = [sys.executable, "-m", "tests.faults", *options]
        root = Path(__file__).parents[2]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)

    return run


@pytest.mark.timeout(600)
@pytest.mark.long
def test_three_workers_stay_exact_under_each_kind_of_fault(fault_run, postgres_server):
    result = fault_run()
    assert result.stdout.endswith("PASSED\n"), result.stdout + result.stderr


def test_three_workers_stay_exact_under_a_few_faults(fault_run, real_kafka, postgres_server):
    kills = ["SIGKILL batch: fact", "SIGKILL batch: index", "SIGKILL settle: rollup"]
    others = ["SIGSTOP", "Store fails in mid-insert", "Store loses its reply"]
    result = fault_run("--kafka", real_kafka.address, "--only", *kills, *others)
    assert result.stdout.endswith("6  All\nPASSED\n"), result.stdout + result.stderr


def test_the_embedded_store_stays_exact_under_kills_and_a_full_disk(fault_run, real_kafka):
    probe = "unshare --map-root-user --mount mount -t tmpfs tmpfs /tmp"
    can_mount = subprocess.run(probe, shell=True, capture_output=True, check=False).returncode == 0
    need(can_mount, "needs user namespaces, for a small disk")
    only = ["--only", "Full disk", "batch: fact", "post: fact", "any moment"]
    result = fault_run("--embedded", "--kafka", real_kafka.address, *only)
    assert result.stdout.endswith("PASSED\n"), result.stdout + result.stderr
    assert "Full disk" in result.stdout


@pytest.mark.parametrize(
    ("bug", "fault", "caught"),
    [
        ("early-commit", "batch: raw", "committed and not stored"),
        ("dropped-mark", "settle: rollup", "differs from the recount"),
        ("unmarked-retraction", "SIGKILL of erase", "differs from the recount"),
    ],
)
@pytest.mark.long(but="early-commit")
def test_a_planted_bug_is_caught(fault_run, real_kafka, postgres_server, bug, fault, caught):
    options = ["--workers", "1", "--kafka", real_kafka.address, "--faults", "4"]
    result = fault_run("--bug", bug, "--only", fault, *options)
    assert result.returncode == 1
    assert caught in result.stdout, result.stdout + result.stderr

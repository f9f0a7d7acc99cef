"""`demo`, from the checkout and from an installed wheel."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest

from tests.services import need
from tests.support import eventually

ROOT = Path(__file__).parents[2]


def ledger(output):
    """Each stream's arrived, accepted, skipped, rejected and parked."""
    lines = re.findall(r"(?m)^\w+((?: +[\d,]+){5}) *$", output)
    return [[int(number.replace(",", "")) for number in line.split()] for line in lines]


@pytest.mark.parametrize("example", ["learning", "listings"])
@pytest.mark.long
def test_a_demo_accounts_for_every_message_and_serves_live_traffic(work, example):
    demo = work.spawn("demo", example, "--days", 5)
    url = eventually(lambda: re.search(r"Dashboard: +(\S+)\n(?s:.*)Ctrl-C", work.log()), 120)[1]
    sent = int(re.search(r"Consuming ([\d,]+) messages", work.log())[1].replace(",", ""))
    streams = ledger(work.log())
    assert sum(arrived for arrived, *_ in streams) == sent
    assert all(arrived == sum(outcomes) for arrived, *outcomes in streams)
    assert "mock cluster" in work.log()
    assert httpx.get(f"{url}/api/v1/catalogue").json()["metrics"]
    folder = Path(re.search(r"--project (\S+)", work.log())[1])
    demo.terminate()
    assert (demo.wait(60), folder.exists()) == (0, False)


def test_the_demo_runs_from_a_wheel(tmp_path):
    need(shutil.which("uv"), "needs uv, to build the wheel")

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run("uv", "build", "--out-dir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    run("uv", "pip", "install", "--no-deps", "--python", sys.executable, "--target", "site", wheel)
    # Without `site`, Python finds the dependencies but not the checkout.
    paths = [str(tmp_path / "site"), sysconfig.get_path("purelib")]
    start = f"import sys; sys.path += {paths}; from tallystream.cli import main; main()"
    output = run(sys.executable, "-S", "-c", start, "demo", "--days", "3", "--seconds", "0")
    assert len(ledger(output)) == 2
    assert (tmp_path / "site" / "tallystream" / "web" / "static" / "dashboard.html").is_file()

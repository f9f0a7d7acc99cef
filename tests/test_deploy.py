"""The deployment files, as far as they can be checked without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal
from tests.services import need

ROOT = Path(__file__).resolve().parents[1]
PINNED = re.compile(r"[\w/-]+:v?\d+\.\d+\.\d+[\w.-]*")


def run(program, *arguments, env=None, cwd=ROOT):
    need(shutil.which(program), f"needs {program}")
    environment = os.environ | (env or {})
    done = subprocess.run([program, *arguments], cwd=cwd, env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode()


@pytest.fixture(scope="module")
def secrets():
    return dict(line.split("=") for line in run("sh", "deploy/secrets.sh").splitlines())


def services(file, secrets):
    config = run("docker-compose", "--file", file, "config", "--format", "json", env=secrets)
    return json.loads(config)["services"]


def test_the_workflow_passes_actionlint():
    assert run("actionlint", *ROOT.glob(".github/workflows/*.yml")) == ""


@pytest.mark.parametrize("file", ["deploy/compose.yaml", ".github/clickhouse/compose.yaml"])
def test_a_compose_file_is_valid_pinned_and_on_loopback(file, secrets):
    for service in services(file, secrets).values():
        assert "build" in service or PINNED.fullmatch(service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        bound = [each for each in service.get("volumes", []) if each["type"] == "bind"]
        assert all(Path(each["source"]).exists() for each in bound)


def test_the_image_is_pinned_and_does_not_run_as_root():
    text = (ROOT / "Dockerfile").read_text()
    assert all(map(PINNED.fullmatch, re.findall(r"(?m)^FROM (\S+)", text)))
    assert int(re.findall(r"(?m)^USER (\d+)", text)[-1]) > 0
    admitted = (ROOT / ".dockerignore").read_text().split()
    for sources in re.findall(r"(?m)^COPY (?!--)(.*) \S+$", text):
        assert all((ROOT / s).exists() and f"!{s}" in admitted for s in sources.split())


def test_setup_fills_the_volumes_that_the_other_services_mount(tmp_path, secrets):
    stack = services("deploy/compose.yaml", secrets)
    mounts = {each["target"]: each["source"] for each in stack["setup"]["volumes"]}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = stack["setup"]["environment"] | {"PATH": path}
    run("sh", mounts["/setup.sh"], tmp_path, env=environment, cwd=mounts["/project"])
    for service in ("clickhouse", "prometheus", "grafana"):
        assert any((tmp_path / service).iterdir())
        assert mounts[f"/generated/{service}"] in [v["source"] for v in stack[service]["volumes"]]
    targets = re.findall(r"([\w-]+):8000", (tmp_path / "prometheus/prometheus.yml").read_text())
    assert set(targets) == {name for name, s in stack.items() if "build" in s} - {"setup"}
    *_, writer, analyst = statements = (tmp_path / "clickhouse/users.sql").read_text().splitlines()
    assert writer.endswith("ROLE `shop_writer`;") and analyst.endswith("ROLE `shop_analyst`;")
    with Engine() as engine:
        assert all(engine.rows(f"SELECT formatQuery({literal(each)})") for each in statements)

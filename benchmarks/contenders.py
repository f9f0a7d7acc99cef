"""Runs one contender on one topic, in a process of its own, and checks its totals."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, nullcontext
from datetime import datetime
from pathlib import Path

from benchmarks.projects import write_items, write_project
from benchmarks.workloads import Totals
from scripts.kafka import CACHE
from tallystream.query.client import Client
from tallystream.query.model import Scope
from tallystream.runtime.workspace import open_database

ROOT = Path(__file__).parents[1]
QUIX = "quixstreams[avro]==3.28.1"
TALLYSTREAM = [sys.executable, "-m", "tallystream"]


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="tallystream-benchmark-") as folder:
        yield Path(folder)


def run_tallystream(topic, lookup=True, environment=None):
    with scratch() as folder:
        write_project(folder, topic.cluster.address, topic.names, topic.workload, lookup)
        return drain(folder, topic.messages, topic.distinct, environment)


def drain(folder, messages, expected, environment=None):
    """The clock runs from the group's assignment until all is committed and settled."""
    run, _, log = _measure([*TALLYSTREAM, "run", "--drain", "--project", folder], environment)
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    start, stop = (
        datetime.fromisoformat(next(x["timestamp"] for x in lines if x["event"] == event))
        for event in ("assigned", "drained")
    )
    with open_database(folder) as db:
        _check("tallystream", totals(db), expected)
        [parts] = db.store.rows("""
            SELECT sum(bytes_on_disk) AS stored, sumIf(bytes_on_disk, table = '_raw') AS raw
            FROM system.parts WHERE active AND database = currentDatabase()""")
    return _timed(run, messages, start.timestamp(), stop.timestamp()) | parts


def totals(db):
    client = Client(db, Scope.operator())
    return Totals(*(int(client.query(name)["value"][0].as_py()) for name in ("count", "amount")))


def run_peer(name, topic):
    """The clock runs from the first message in hand until the last is dealt with."""
    python = _quix_python() if name == "quix" else sys.executable
    with scratch() as folder, _redis(folder) if name == "redis_counters" else nullcontext():
        write_items(folder, topic.workload.items)
        job = {
            "brokers": topic.cluster.address,
            "topics": topic.names,
            "group": uuid.uuid4().hex,
            "workload": topic.workload.kind,
            "messages": topic.messages,
            "folder": str(folder),
        }
        run, out, _ = _measure([python, "-m", f"benchmarks.peers.{name}", json.dumps(job)])
    told = json.loads(out)
    amount = topic.delivered.amount if name == "bare" else told["amount"]
    _check(name, Totals(told["count"], amount), topic.delivered)
    return _timed(run, topic.messages, told["start"], told["stop"])


def _check(name, found, expected):
    if found != expected:
        raise SystemExit(f"{name} counted {found}, and the topic holds {expected}.")


def _timed(run, messages, start, stop):
    return {
        "messages": messages,
        "rate": messages / (stop - start),
        "process_rate": messages / (run["ended"] - run["launched"]),
        "cpu_rate": messages / run["cpu"],
        "start_up": start - run["launched"],
        "peak": run["peak"],
    }


def _measure(command, environment=None):
    """Runs a command. Gives its times and peak memory, its output and its log."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        launched, peak = time.time(), 0
        env = os.environ | {"TALLYSTREAM_LOG": "info"} | (environment or {})
        process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=out, stderr=log)
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                # A child's `ru_maxrss` begins at its parent's, so the kernel is asked as it runs.
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *(1024 * int(n) for n in re.findall(r"VmHWM:\s*(\d+)", status))])
                time.sleep(0.05)
        finally:
            process.kill()
        cpu = ended[2].ru_utime + ended[2].ru_stime
        run = {"launched": launched, "ended": time.time(), "cpu": cpu, "peak": peak}
        out.seek(0)
        log.seek(0)
        if ended[1]:
            raise SystemExit(f"{command[2]} failed:\n{log.read()[-3000:]}")
        return run, out.read(), log.read()


def _quix_python():
    """Quix Streams needs an older Kafka client than ours, so it has its own environment."""
    python = CACHE / "quix" / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, CACHE / "quix"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, QUIX], check=True)
    return python


@contextmanager
def _redis(folder):
    socket = folder / "redis.socket"
    options = ["--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder]
    with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as server:
        try:
            while not socket.exists() and server.poll() is None:
                time.sleep(0.05)
            yield
        finally:
            server.terminate()

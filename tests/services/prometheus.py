"""A real Prometheus server on a free port, and its `promtool`."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx

from tests.services import need
from tests.support import eventually


def promtool(*arguments, text=None):
    need(shutil.which("promtool"), "needs promtool (install the system's prometheus package)")
    command = ["promtool", *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(config):
    """Yields a function from PromQL to the samples that it gives now."""
    need(shutil.which("prometheus"), "needs Prometheus (install the system's package)")
    log = config.with_name("prometheus.log")
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={config.with_name('data')}",
        "--web.listen-address=127.0.0.1:0",
    ]

    def address():
        text = log.read_text()
        assert server.poll() is None, text
        return "Server is ready" in text and re.search(r'Listening on" address=(\S+)', text)

    def query(expression):
        reply = httpx.get(f"http://{place}/api/v1/query", params={"query": expression}, timeout=60)
        assert reply.status_code == 200, reply.text
        return [
            (each["metric"], float(each["value"][1])) for each in reply.json()["data"]["result"]
        ]

    with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            place = eventually(address)[1]
            yield query
        finally:
            server.kill()

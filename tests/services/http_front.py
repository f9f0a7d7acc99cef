"""A stand-in for a ClickHouse server: its HTTP interface on chDB, in a process of its own.

Unlike a server, it has one user and no replicas, it sends a result only when the query
has ended, and it goes on with a query whose client has left. `front_cluster` has its clusters.
"""

import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import clickhouse_connect
import httpx
from clickhouse_connect.driver.exceptions import OperationalError

ROOT = Path(__file__).resolve().parents[2]
FAULTS = ("down", "slow", "partial_insert", "lose_reply", "error", "status")


class Front:
    """With `tls`, clients must trust the file `certificate`, and may log in with it and its `key`.

    `grants`, as GRANT statements without a TO, are all that the user may do, and `profile` then
    holds the user's default settings. `version` is one to claim in place of the engine's.
    """

    def __init__(self, user="default", password="", tls=False, grants=(), profile=(), version=None):
        self._options = {"grants": list(grants), "profile": dict(profile), "version": version}
        self.user, self.password = user, password
        self.host, self.port = "127.0.0.1", 0
        self._directory = Path(tempfile.mkdtemp(prefix="tallystream-front-"))
        self._process = None
        self._scheme = "https" if tls else "http"
        self.certificate = _make_certificate(self._directory) if tls else None
        self.key = str(self._directory / "key.pem")

    @property
    def url(self):
        credentials = httpx.URL(username=self.user, password=self.password).userinfo.decode()
        return f"{self._scheme}://{credentials}@{self.host}:{self.port}"

    def client(self, **options):
        """Return a clickhouse-connect HTTP client for this front."""
        place = {"interface": self._scheme, "host": self.host, "port": self.port}
        access = {"username": self.user, "password": self.password, "ca_cert": self.certificate}
        return clickhouse_connect.get_client(**(place | access | options))

    def fault(self, kind, match="", times=None, seconds=1.0, code=252):
        """Spoil the next `times` statements that contain `match`; all, until `heal`, by default.

        down            closes the connection and runs nothing (`stop` refuses connections)
        slow            waits for `seconds`, then runs the statement, even if its client has left
        partial_insert  writes half of an INSERT's rows, rounded down, then answers with `code`
        lose_reply      runs the statement, then closes the connection
        error           runs nothing and answers with `code`, by default TOO_MANY_PARTS
        status          runs nothing and answers as a proxy would, with the HTTP status `code`
        """
        if kind not in FAULTS:
            raise ValueError(f"{kind!r} is not one of {FAULTS}")
        fault = {"kind": kind, "match": match, "times": times, "seconds": seconds, "code": code}
        self._control("POST", fault)

    def spoil_at_random(self, chance):
        """Spoil this share of the inserts that have a `log_comment`, until the front restarts.

        Return the kind of each such fault since the last call, and the first word of its table.
        """
        return self._control("PATCH", chance)

    def heal(self):
        self._control("DELETE")

    @property
    def fired(self):
        """How often each kind of fault has struck since the last start or reset."""
        return self._control("GET")

    @property
    def statements(self):
        """The latest statements received, without data: each one's sql, settings and encoding."""
        return self._control("GET", "statements")

    def start(self):
        if self._process:
            return
        options = {
            "directory": str(self._directory),
            "port": self.port,
            "user": self.user,
            "password": self.password,
            "tls": bool(self.certificate),
            **self._options,
        }
        python = os.environ.get("TALLYSTREAM_TEST_FRONT_PYTHON", sys.executable)
        command = [python, "-m", "tests.services.front_server", json.dumps(options)]
        self._process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        port = self._process.stdout.readline()
        if not port:
            self.stop()
            raise RuntimeError("The HTTP front did not start: see its standard error")
        self.port = int(port)

    def stop(self):
        """Kill the process. The port and the data stay for the next start; faults do not."""
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def reset(self):
        """Be running, with no faults, sessions or tables."""
        self.start()
        self._control("PUT")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def _control(self, method, body=None):
        url = f"{self._scheme}://{self.host}:{self.port}/control"
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.certificate:
            trust.load_verify_locations(self.certificate)
        reply = httpx.request(method, url, json=body, verify=trust, trust_env=False, timeout=60)
        return reply.raise_for_status().json()


@contextmanager
def scratch_database(url, cluster=None):
    """Store settings for a database of its own on a front or a real server, dropped afterwards."""
    database = f"test_{uuid.uuid4().hex}"
    yield {"url": url, "database": database, "cluster": cluster or None}
    where = f"ON CLUSTER `{cluster}`" if cluster else ""
    # A test may leave the front stopped or failing, and its reset drops everything.
    with (
        suppress(OperationalError),
        clickhouse_connect.get_client(dsn=url, interface=url.split(":")[0]) as client,
    ):
        for each in (database, f"{database}_local"):
            client.command(f"DROP DATABASE IF EXISTS {each} {where} SYNC")


def _make_certificate(directory):
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 30 -keyout key.pem -out certificate.pem"
        " -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return str(directory / "certificate.pem")

"""A throwaway Postgres server."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg


def find_programs():
    """Return the folder that holds initdb and postgres, or None."""
    folders = []
    if shutil.which("pg_config"):
        found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        folders.append(Path(found.stdout.strip()))
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return next((folder for folder in folders if (folder / "postgres").is_file()), None)


class Postgres:
    def __init__(self, *options):
        self._options = options
        self._programs = find_programs()
        self._directory = Path(tempfile.mkdtemp(prefix="tallystream-postgres-"))
        self._process = None
        self._process_options = {"cwd": self._directory, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:
            # Postgres refuses to run as root.
            shutil.chown(self._directory, "postgres")
            self._process_options["user"] = "postgres"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def execute(self, sql, parameters=None):
        """Run and commit SQL on a connection of its own. Return its rows, if it gives any."""
        with psycopg.connect(self.url, autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else []

    def start(self):
        if self._process:
            return
        if not (self._directory / "data").exists():
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
            if self._launch("initdb", "--no-sync", *options).wait():
                raise RuntimeError(f"initdb failed:\n{self._log()}")
        self._process = self._launch(
            "postgres",
            f"--port={self.port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
            *self._options,
        )
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self.execute("SELECT 1")
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"Postgres did not start:\n{self._log()}")

    def stop(self):
        """Cut off every client and stop. The port and the data stay for the next start."""
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def _launch(self, program, *options):
        command = [self._programs / program, "-D", "data", *options]
        with (self._directory / "log").open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, **self._process_options)

    def _log(self):
        return (self._directory / "log").read_text(errors="replace")[-3000:]

"""A project folder, driven as a user would drive it."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tallystream.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def encode(message):
    if message is None or isinstance(message, bytes):
        return message
    return (message if isinstance(message, str) else json.dumps(message)).encode()


def eventually(condition, seconds=60):
    """Waits for another process, and returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.2)
    return value


class Work:
    """With `store`, a dict of store settings, a project that names no store uses that one."""

    def __init__(self, folder, store=None):
        self.folder = folder
        self.store = store
        self.processes = []
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, text, name="tallystream.yaml"):
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
        self._choose_store()
        return self.folder / name

    def _choose_store(self):
        file = self.folder / "tallystream.yaml"
        if self.store and file.is_file() and not re.search(rb"(?m)^store:", file.read_bytes()):
            with file.open("a") as project:
                project.write(f"\nstore: {json.dumps(self.store)}\n")

    def cli(self, *arguments, check=True):
        """Runs a command in this process."""
        self._choose_store()
        out, err = io.StringIO(), io.StringIO()
        status = 0
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            try:
                main([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code or 0
        assert status == 0 or not check, err.getvalue()
        return Result(status, out.getvalue(), err.getvalue())

    def rows(self, *arguments):
        return self.cli(*arguments, "--format", "json").json["rows"]

    def status(self, stream):
        return self.cli("status", "--format", "json").json["streams"][stream]

    def spawn(self, *arguments, env=None, **options):
        """Starts a command in a process of its own. Its log goes to `self.log()`."""
        self._choose_store()
        with (self.folder / "stderr.log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "tallystream", *map(str, arguments)],
                cwd=self.folder,
                env={**os.environ, **(env or {})},
                **{"stderr": log, "stdout": log, **options},
            )
        self.processes.append(process)
        return process

    def log(self):
        return (self.folder / "stderr.log").read_text(errors="replace")

    def open(self):
        from tallystream.runtime.workspace import open_database

        self._choose_store()
        return open_database(self.folder)

    def batch(self, stream, messages, first=0, **columns):
        from tallystream.batch.model import Batch

        now = datetime.now(UTC)
        offsets = range(first, first + len(messages))
        columns = {"source": 1, "offset": offsets, "sent_at": now, "arrived_at": now, **columns}
        return Batch.of(stream, value=[encode(message) for message in messages], **columns)

    def feed(self, db, stream, messages, first=0, **columns):
        """Sends messages through the batch path, at consecutive offsets of one partition."""
        from tallystream.ingest.pipeline import Pipeline

        with Pipeline(db, stream) as pipeline:
            return pipeline.process(self.batch(stream, messages, first, **columns))

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

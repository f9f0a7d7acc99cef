"""Writes project.tar.xz, backup.zip and answers.json. They are never made by a later commit.

Copy tests/released into a checkout of 4ef6100, and run there, with Postgres installed:

    python -m tests.released.store.make
"""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.released.store import ANSWERS, ARCHIVE, BACKUP, HERE, inputs, unpack
from tests.released.store.answers import ask
from tests.services.kafka import Cluster
from tests.services.postgres import Postgres
from tests.support import Work

# Kills a load once its second batch is in the facts: the mark is open, and the ledger lacks it.
KILLED_LOAD = """
import signal, sys
from tallystream.cli import main
from tallystream.state.marks import Writer

close = Writer.close
Writer.close = lambda self: close(self) if self.attempt < 2 else signal.raise_signal(signal.SIGKILL)
main(["load", "clicks", sys.argv[1], "--load-id", "killed"])
"""


def fill(work, cluster):
    cluster.produce("products", inputs.PRODUCTS, partition=1)
    cluster.produce("orders", inputs.ORDERS[:6], partition=0)
    cluster.produce("orders", inputs.ORDERS[6:], partition=1)
    work.cli("run", "--drain", "--load-id", "drained")
    work.cli("load", "clicks", "clicks-1.jsonl", "--load-id", "first")
    work.cli("load", "tickets", "tickets-1.avro", "--load-id", "first")
    work.cli("load", "searches", "searches.jsonl", "--load-id", "first")
    work.cli("load", "orders", "orders-mistake.jsonl", "--load-id", "mistake")
    work.cli("unload", "mistake")
    work.cli("load", "clicks", "clicks-2.jsonl", "--load-id", "second")
    work.cli("load", "tickets", "tickets-2.avro", "--load-id", "moved")
    work.cli("audit")
    # This comes last. Its hours stay unsettled, and opening the store would close its mark.
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_LOAD, inputs.HALF_LOADED], cwd=work.folder
    )
    assert killed.returncode == -signal.SIGKILL


def pack(folder):
    def without_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            if path.name != "tallystream.yaml":
                archive.add(path, path.name, filter=without_owner)


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        pytest.MonkeyPatch.context() as environment,
        Cluster() as cluster,
        Postgres() as postgres,
    ):
        work = Work(Path(scratch, "written"))
        shutil.copy(HERE / "tallystream.yaml", work.folder)
        inputs.write_files(work.folder)
        inputs.use_services(environment, cluster, postgres)
        fill(work, cluster)
        pack(work.folder)
        BACKUP.unlink(missing_ok=True)
        work.cli("store", "backup", BACKUP.resolve())
        answers = ask(Work(unpack(Path(scratch, "unpacked"))))
    ANSWERS.write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Logs that are cut back and grow again, on a broker whose files are changed while it is stopped.

A restart takes seconds, so one test takes all the cases through the same two restarts. Each case is
a stream with its own topic and a fact without a key, which would show a message counted twice.
"""

import json
import re
import shutil
import struct
from collections import defaultdict
from itertools import count

import pytest

from scripts.kafka import Broker, missing_program
from tallystream.errors import Error, Unavailable
from tallystream.runtime.draining import drain_database
from tallystream.sources.kafka.topics import Topic
from tallystream.storage.ledger import Ledger
from tests.services import need
from tests.services.kafka import Cluster
from tests.support import eventually
from tests.topics import consuming

STREAMS = (
    # Partitions 0 to 2 regrow to less than, exactly and more than their old end. 3 is not cut.
    "wide",
    # Its consumer runs throughout.
    "events",
    # Its messages can be read again only from Kafka.
    "secret",
    # Its raw rows expire.
    "bare",
    # As a store of the first release has it, with no checkpoints.
    "released",
    # It ends in a transaction's aborted messages, and only those are cut off.
    "aborted",
    # Its last batch reaches the facts and not the ledger.
    "crashed",
)
STOPPED = [name for name in STREAMS if name != "events"]


class Scene:
    def __init__(self, work, broker, kafka):
        self.work, self.broker, self.kafka = work, broker, kafka
        self.data = broker.directory / "data"
        self.sent = defaultdict(list)
        self._numbers = count()
        for name in STREAMS:
            kafka.topic(4 if name == "wide" else 1, name=name)
        self.write_project("int")

    def write_project(self, size):
        settings = {"bootstrap.servers": self.kafka.address, "reconnect.backoff.max.ms": 300}
        streams = {}
        for name in STREAMS:
            who = {"type": "string", "private": name == "secret"}
            fields = {"n": "int", "at": "timestamp", "who": who, "size": size}
            streams[name] = {"topic": name, "fields": fields, "batch": {"interval": "50ms"}}
        columns = {"n": "n", "at": "at"}
        facts = {name: {"time": "at", "from": {name: {"columns": columns}}} for name in STREAMS}
        self.work.write(f"kafka: {json.dumps(settings)}\nstreams: {json.dumps(streams)}\n"
                        f"facts: {json.dumps(facts)}\n")  # fmt: skip

    def messages(self, number, **fields):
        fields = {"at": "2026-03-01T00:00:00Z", "who": "someone", "size": 1, **fields}
        return [{"n": next(self._numbers), **fields} for _ in range(number)]

    def send(self, stream, *sizes, partition=0):
        """A log can be cut between the sizes."""
        for size in sizes:
            messages = self.messages(size)
            self.kafka.produce(stream, messages, partition)
            self.sent[stream] += [message["n"] for message in messages]

    def start(self):
        self.broker.start()
        eventually(self._has_leaders)

    def _has_leaders(self):
        try:
            with Topic({"bootstrap.servers": self.kafka.address}, "wide") as topic:
                return topic.offsets() and topic.committed() is not None
        except Unavailable:
            return False

    def epoch(self):
        with Topic({"bootstrap.servers": self.kafka.address}, "wide") as topic:
            return topic.epochs([0])[0]

    def stored(self, db, stream):
        return [row["n"] for row in db.store.rows(f"SELECT n FROM {stream} ORDER BY n")]

    def check(self, db, streams):
        for stream in streams:
            assert self.stored(db, stream) == sorted(self.sent[stream]), stream

    def audit(self, *flags):
        """The rows that fail, and the notes."""
        printed = self.work.cli("audit", *flags, "--format", "json", check=False).out
        # The running consumer's log lines begin with their date.
        rows = json.loads(re.sub(r"(?m)^\d{4}-.*", "", printed))["rows"]
        return [row for row in rows if row["fails"]], [row for row in rows if not row["fails"]]


def cut(data, topic, offset, partition=0):
    """Drops a log's end, as a disk does that was never synced."""
    [segment] = (data / f"{topic}-{partition}").glob("*.log")
    content, size = segment.read_bytes(), 0
    while (header := struct.unpack_from(">qi", content, size))[0] < offset:
        size += 12 + header[1]
    assert header[0] == offset, "a log can be cut only between two batches"
    segment.write_bytes(content[:size])
    for index in segment.parent.glob("*index"):
        index.unlink()


def delete(db, table, condition):
    db.store.execute(f"ALTER TABLE {table} DELETE WHERE {condition}", {"mutations_sync": 2})


def cuts_in(notes, stream):
    rows = [row for row in notes if (row["kind"], row["stream"]) == ("cut", stream)]
    return sorted((row["partition"], *row["offsets"][0]) for row in rows)


@pytest.fixture
def scene(work):
    need(not missing_program(), "needs a real Kafka broker (install Java 17 and Maven)")
    with Broker() as broker, Cluster(broker.address) as kafka:
        yield Scene(work, broker, kafka)


@pytest.mark.timeout(600)
@pytest.mark.long
def test_logs_that_are_cut_back_and_regrow(scene, monkeypatch, tmp_path):
    backup = tmp_path / "backup"
    with scene.work.open() as db, consuming(db, sleep=lambda event, _: event.wait(0.2)):
        read_the_first_messages(scene, db, monkeypatch)

        # The broker loses the ends of its logs. Its restart raises the leader epochs.
        scene.broker.stop()
        whole = shutil.copytree(scene.data / "wide-0", tmp_path / "wide-0")
        for partition in range(3):
            cut(scene.data, "wide", 60, partition)
        for stream in ("events", "secret", "bare", "released", "crashed"):
            cut(scene.data, stream, 60)
        cut(scene.data, "aborted", 60)
        shutil.copytree(scene.data, backup)
        # In the backup, one partition is shorter still, and one has the messages that were cut off.
        cut(backup, "wide", 40, partition=2)
        shutil.copytree(whole, backup / "wide-0", dirs_exist_ok=True)
        scene.start()
        epoch = scene.epoch()
        follow_a_cut_with_a_new_epoch(scene, db)

        # The whole broker comes back from the backup, and has the same epochs a second time.
        scene.broker.stop()
        shutil.rmtree(scene.data)
        backup.rename(scene.data)
        scene.start()
        assert scene.epoch() == epoch > 0
        follow_a_cut_with_the_same_epoch(scene, db)
    read_messages_again(scene)


def read_the_first_messages(scene, db, monkeypatch):
    for partition in range(4):
        scene.send("wide", 40, 20, 40, partition=partition)
    for stream in ("events", "bare", "released"):
        scene.send(stream, 60, 40)
    scene.send("secret", 59)
    # Rejects at the offsets 59, which stays in the log, and 60, which is cut off.
    scene.rejects = scene.messages(2, size=1.5)
    for reject in scene.rejects:
        scene.kafka.produce("secret", [reject])
    scene.send("secret", 39)
    scene.send("aborted", 60)
    with scene.kafka.transaction(abort=True) as send:
        send("aborted", scene.messages(5))
    scene.send("crashed", 50)
    drain_database(db, STOPPED)
    eventually(lambda: len(scene.stored(db, "events")) == 100)

    def crash(*_):
        raise Error("killed")

    scene.send("crashed", 10, 40)
    with monkeypatch.context() as patch, pytest.raises(Error, match="killed"):
        patch.setattr(Ledger, "write", crash)
        drain_database(db, ["crashed"])
    scene.check(db, STREAMS)
    delete(db, "_raw", "stream = 'bare'")
    delete(db, "_ledger", "stream = 'released' AND entry = 'checkpoint'")


def follow_a_cut_with_a_new_epoch(scene, db):
    for partition, size in enumerate((20, 40, 60, 20)):
        scene.send("wide", size, partition=partition)
    for stream in ("events", "secret", "bare", "released", "crashed"):
        scene.send(stream, 40)
    scene.send("aborted", 3)
    # No new message follows the old end, so nothing is fetched that would show the cut.
    eventually(lambda: len(scene.stored(db, "events")) == 140)

    failures, _ = scene.audit()
    found = [row for row in failures if row["kind"] == "cut"]
    assert sorted(row["subject"] for row in found) == sorted([*STOPPED, "wide", "wide"])
    assert all("back to offset 60. Run or drain" in row["what"] for row in found)
    # The message at 60 is now another, and would pass the contract.
    scene.work.cli("replay", "secret")
    assert scene.work.status("secret")["rejected"] == 2

    drain_database(db, STOPPED)
    scene.check(db, STREAMS)
    # The crashed batch's messages from 60 on are now in raw alone.
    [failure], _ = scene.audit()
    assert (failure["kind"], failure["stream"]) == ("unrecorded", "crashed")
    assert failure["offsets"] == [[60, 99]]


def follow_a_cut_with_the_same_epoch(scene, db):
    delete(db, "_raw", "stream = 'bare'")
    for partition, size in enumerate((10, 40, 90, 30)):
        scene.send("wide", size, partition=partition)
    for stream in ("events", "secret", "bare"):
        scene.send(stream, 50)
    eventually(lambda: len(scene.stored(db, "events")) == 190)
    drain_database(db, [name for name in STOPPED if name != "bare"])

    # With no raw rows, the last message read shows that there was a cut, and nothing shows where.
    for command in (["run", "--drain", "bare"], ["seek", "bare", "earliest"]):
        stopped = scene.work.cli(*command, check=False)
        assert stopped.status == 1 and "`tallystream seek bare 0:OFFSET`" in stopped.err
    scene.work.cli("seek", "bare", "0:60")
    # Going back reads across the cuts, and changes no number.
    scene.work.cli("seek", "wide", "earliest")
    drained = drain_database(db, ["bare", "wide"])
    assert [(each.accepted, each.redelivered) for each in drained] == [(50, 0), (0, 470)]
    scene.check(db, STREAMS)


def read_messages_again(scene):
    """`replay`, `rebuild` and a repair never take a reused offset's message for another."""
    work = scene.work
    scene.write_project("float")
    work.cli("apply")
    work.cli("replay", "secret")
    scene.sent["secret"].append(scene.rejects[0]["n"])
    assert work.status("secret")["rejected"] == 1
    work.cli("rebuild", "secret")
    with work.open() as db:
        scene.check(db, STREAMS)
        # Offset 70 has had three messages, and Kafka holds only the last.
        rows = db.store.rows("SELECT n FROM secret WHERE _offset = 70 ORDER BY n")
        delete(db, db.fact_table("secret"), "_offset = 70")
    assert len(rows) == 3
    for row in rows[:2]:
        scene.sent["secret"].remove(row["n"])

    failures, notes = scene.audit("--repair")
    with work.open() as db:
        scene.check(db, STREAMS)
    missing = [row["offsets"] for row in failures if row["kind"] == "missing"]
    assert missing == [[[70, 70]]] * 2 == [row["offsets"] for row in failures]
    assert cuts_in(notes, "wide") == [
        *[(0, 60, 79), (1, 60, 99), (1, 60, 99)],
        *[(2, 40, 99), (2, 60, 119), (3, 100, 119)],
    ]

"""A copy of an example's own folder, on topics and a group that no other test uses."""

import json
import re
import shutil
import uuid
from pathlib import Path

from tallystream.monitoring.status import stream_status
from tallystream.project.loader import load_project
from tallystream.query.client import Client
from tallystream.query.model import Scope
from tallystream.runtime.draining import drain_database
from tallystream.storage.rejects import list_rejects
from tests.support import Work

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Example(Work):
    """`variables` take the place of the environment. Inside `with`, `db` is open."""

    def __init__(self, name, folder, kafka=None, partitions=1, **variables):
        super().__init__(folder)
        self.kafka = kafka
        shutil.copytree(
            EXAMPLES / name, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
        )
        variables["KAFKA"] = kafka.address if kafka else ""
        text = re.sub(
            r"\$\{(\w+):-(.*?)\}",
            lambda found: json.dumps(str(variables.get(found[1], found[2]))),
            (folder / "tallystream.yaml").read_text(),
        )
        own = rf"\g<0>.{uuid.uuid4().hex[:12]}"
        self.write(re.sub(r"(?m)^    (topic|group|dead_letters): \S+", own, text))
        self.streams = load_project(folder).streams
        for stream in self.streams.values() if kafka else ():
            for topic in filter(None, (stream.topic, stream.dead_letters)):
                kafka.topic(partitions, name=topic)

    def __enter__(self):
        self._opened = self.open()
        self.db = self._opened.__enter__()
        self.client = Client(self.db, Scope.operator())
        return self

    def __exit__(self, *failure):
        self._opened.__exit__(*failure)
        self.close()

    def send(self, stream, messages):
        self.kafka.produce(self.streams[stream].topic, messages)

    def drain(self, load_id=None, **messages):
        """Sends each stream its messages, and consumes those streams to their ends."""
        for stream, own in messages.items():
            self.send(stream, own)
        return drain_database(self.db, messages, load_id)

    def committed(self, stream):
        return self.kafka.committed(self.db.group(stream), self.streams[stream].topic)

    def dead_letters(self, stream):
        return self.kafka.read(self.streams[stream].dead_letters)

    def sql(self, statement):
        return self.client.sql(statement).to_pylist()

    def ledger(self, stream):
        return stream_status(self.db, stream)

    def rejects(self, stream):
        return list_rejects(self.db, [stream])

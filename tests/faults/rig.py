"""The services and the traffic of one run."""

import json
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from string import Template

from ruamel.yaml import YAML

from scripts.kafka import Broker
from tests.faults.traffic import SEGMENTS, Traffic
from tests.services.http_front import Front
from tests.services.kafka import Cluster
from tests.services.postgres import Postgres
from tests.services.registry import Registry
from tests.support import Work


class Rig(ExitStack):
    """Without `kafka`, the address of a broker, it starts its own, which it may restart."""

    def __init__(self, folder, seed, *, embedded=False, cluster=None, kafka=None, posts=False):
        super().__init__()
        self.work = Work(folder)
        self.seed, self.posts = seed, posts
        self.failures = []
        self.broker = self.front = self.postgres = None
        self._embedded, self._cluster, self._address = embedded, cluster, kafka

    def start(self):
        if not self._address:
            self.broker = self.enter_context(Broker())
        self.kafka = self.enter_context(Cluster(self._address or self.broker.address))
        self.registry = self.enter_context(Registry())
        run = f"faults-{uuid.uuid4().hex[:8]}"
        self.topics = {
            stream: self.kafka.topic(partitions, name=f"{run}.{stream}")
            for stream, partitions in {"actions": 3, "payments": 3, "products": 2}.items()
        }
        self.dead_letters = self.kafka.topic(name=f"{run}.dead")
        self.traffic = Traffic(self.seed, self.kafka.address, self.topics, self.registry)
        self._write_project(RUN=run, KAFKA=self.kafka.address, REGISTRY=self.registry.url)

    def _write_project(self, **values):
        text = Template(Path(__file__).with_name("tallystream.yaml").read_text())
        project = YAML(typ="safe").load(text.safe_substitute(values))
        if self.posts:
            for key, more in YAML(typ="safe").load(Path(__file__).with_name("posts.yaml")).items():
                project[key] |= more
        users = project["dimensions"]["users"]
        if self._embedded:
            del project["store"], users["postgres"], users["refresh"]
            users["file"] = "users.csv"
            lines = [f"{user},{segment}\n" for user, segment in SEGMENTS.items()]
            self.work.write("id,segment\n" + "".join(lines), users["file"])
        else:
            self.front = self.enter_context(Front())
            self.postgres = self.enter_context(Postgres())
            self.postgres.execute(
                "CREATE TABLE users (id, segment) AS SELECT unnest(%s::int[]), unnest(%s::text[])",
                [list(SEGMENTS), list(SEGMENTS.values())],
            )
            users["postgres"]["url"] = self.postgres.url
            project["store"] |= {"url": self.front.url, "cluster": self._cluster}
        self.work.write(json.dumps(project, indent=2))

    @contextmanager
    def sending(self, size, seconds):
        """Sends a tick of traffic every so often, and ends when Kafka has all of it."""

        def send():
            self.traffic.tick(size)

        with repeating(send, seconds):
            yield
        self.traffic.flush()


@contextmanager
def repeating(function, seconds):
    stop = threading.Event()

    def repeat():
        while not stop.wait(seconds):
            function()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()

"""One run of the demo: a broker, a copy of the example, its history and then live traffic."""

import itertools
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

from confluent_kafka import Producer

from tallystream.demo.broker import MockBroker
from tallystream.demo.folder import copy_example
from tallystream.demo.learning import Learning
from tallystream.demo.listings import Listings
from tallystream.demo.shop import Shop
from tallystream.demo.traffic import Traffic, World
from tallystream.errors import Error, UsageError, suggest
from tallystream.project.loader import load_project
from tallystream.runtime.draining import drain_database
from tallystream.runtime.service import Service
from tallystream.storage.database import Database

WORLDS: dict[str, type[World]] = {"shop": Shop, "listings": Listings, "learning": Learning}
PARTITIONS = 4
"""The mock keeps about 5 MB of each, which holds a year once it is compressed."""
VISIT_EVERY, DRAIN_EVERY, TICK = 4, 30, 0.25
"""Seconds."""


class Session:
    def __init__(self, example: str, folder: Path, broker: MockBroker) -> None:
        world = WORLDS[example](random.Random(example))
        self.folder = folder
        self.stand_ins = copy_example(example, folder, broker.address, world.tables())
        self._project = load_project(folder)
        self._topics = {name: str(it.topic) for name, it in self._project.streams.items()}
        self._traffic = Traffic(world)
        self._loads = (f"demo-{number}" for number in itertools.count(1))
        for stream in self._project.streams.values():
            for topic in filter(None, (stream.topic, stream.dead_letters)):
                broker.create_topic(topic, PARTITIONS)
        self._producer = Producer(
            {
                "bootstrap.servers": broker.address,
                "compression.type": "zstd",
                "linger.ms": 200,
                "queue.buffering.max.messages": 0,
                "log_level": 2,
            }
        )

    def send_history(self, days: int) -> int:
        """Returns the number of messages."""
        self._traffic.add_history(time.time(), ZoneInfo(self._project.timezone), days)
        return self._send()

    def load_history(self, db: Database, stop: threading.Event) -> None:
        self._drain(db, list(self._topics), stop)

    def go_live(self, service: Service, stop: threading.Event, seconds: float) -> None:
        """Sends traffic until `stop` is set, the service ends or the time is up."""
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(1, "scheduler") as thread:
            scheduler = thread.submit(self._schedule, service, stop)
            try:
                while time.monotonic() < end and not (service.ended.done() or scheduler.done()):
                    if random.random() < TICK / VISIT_EVERY:
                        self._traffic.add_visit(time.time())
                    self._send()
                    stop.wait(TICK)
            finally:
                stop.set()
        scheduler.result()

    def close(self) -> None:
        self._producer.close()

    def _schedule(self, service: Service, stop: threading.Event) -> None:
        streams = [name for name in self._topics if name not in service.streams()]
        while not stop.wait(DRAIN_EVERY):
            if streams:
                self._drain(service.db, streams, stop)

    def _drain(self, db: Database, streams: list[str], stop: threading.Event) -> None:
        try:
            drain_database(db, streams, next(self._loads), stop)
        except Error:
            if not stop.is_set():
                raise

    def _send(self) -> int:
        messages = list(self._traffic.due(time.time()))
        for message in messages:
            self._producer.produce(
                self._topics[message.stream],
                message.value,
                message.key,
                timestamp=int(message.due * 1000),
                headers=list(message.headers),
            )
        self._producer.flush()
        return len(messages)


@contextmanager
def open_session(example: str) -> Iterator[Session]:
    """Everything that it makes is gone when the block ends."""
    if example not in WORLDS:
        raise UsageError(f"There is no example {example!r}. {suggest(example, WORLDS)}")
    with (
        TemporaryDirectory(prefix="tallystream-demo-") as scratch,
        closing(MockBroker()) as broker,
        closing(Session(example, Path(scratch) / example, broker)) as session,
    ):
        yield session

"""What `run` does: consume, keep up and serve, through changes of the project."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import structlog

from tallystream.errors import Unavailable
from tallystream.ingest.kafka.consumer import Task, consume
from tallystream.ingest.kafka.topics import check_topics
from tallystream.ingest.kafka.worker import backoff
from tallystream.runner.threads import together
from tallystream.runner.upkeep import upkeep
from tallystream.state.database import Database, SchemaChanged
from tallystream.store.shared import share
from tallystream.web.server import serving
from tallystream.workspace import open_database, reattach

log = structlog.get_logger()


class Service:
    url: str
    ended: Future[None]
    """Done once the service has been stopped, or has failed."""

    def __init__(self, db: Database, consuming: bool) -> None:
        self.db = db
        """It is replaced when the project changes."""
        self._consuming = consuming
        self._tasks: list[Task] = []
        self._changing = False

    def streams(self) -> list[str]:
        streams = self.db.project.streams.items() if self._consuming else ()
        return [name for name, each in streams if each.topic and each.consume == "always"]

    def troubles(self) -> list[str]:
        """Why the service is not ready. The causes are in the log."""
        if self._changing:
            return ["The project is being changed."]
        return [f"The stream {t.stream} is waiting to retry." for t in self._tasks if t.trouble()]

    def work(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._tasks = [Task(stream) for stream in self.streams()]
            consumers = [partial(consume, self.db, task) for task in self._tasks]
            try:
                together([*consumers, *upkeep(self.db, self._consuming)], stop)
            except SchemaChanged:
                self._follow_change(stop)

    def _follow_change(self, stop: threading.Event) -> None:
        log.info("the project has changed")
        self._changing = True
        while not stop.is_set():
            try:
                self.db, self._changing = reattach(self.db), False
                return
            except (Unavailable, SchemaChanged):
                stop.wait(1)


@contextmanager
def running(
    project: Path,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    consuming: bool = True,
    stop: threading.Event | None = None,
) -> Iterator[Service]:
    """Works in threads until the block ends or `stop` is set, then raises what failed, if any."""
    stop = stop or threading.Event()
    with ExitStack() as held:
        service = Service(_open_patiently(project, held, stop), consuming)
        held.enter_context(share(service.db.store))
        check_topics(service.db, service.streams())
        service.url = held.enter_context(serving(lambda: service.db, host, port, service.troubles))
        service.ended = held.enter_context(ThreadPoolExecutor(1)).submit(service.work, stop)
        try:
            yield service
        finally:
            stop.set()
        service.ended.result()


def _open_patiently(project: Path, held: ExitStack, stop: threading.Event) -> Database:
    waits = backoff()
    while True:
        try:
            return held.enter_context(open_database(project))
        except Unavailable as error:
            seconds = next(waits)
            log.warning("cannot open the store", why=str(error), retry_in=seconds)
            if stop.wait(seconds):
                raise

"""What `run` does: consume, keep up and serve, through changes of the project."""

import threading
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import structlog

from tallystream.errors import Unavailable
from tallystream.retry import backoff
from tallystream.runtime.consuming import consume
from tallystream.runtime.threads import together
from tallystream.runtime.upkeep import upkeep
from tallystream.runtime.workspace import open_database, reattach
from tallystream.sources.kafka.consumer import Task
from tallystream.storage.database import Database, SchemaChanged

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


def open_with_retries(project: Path, held: ExitStack, stop: threading.Event) -> Database:
    waits = backoff()
    while True:
        try:
            return held.enter_context(open_database(project))
        except Unavailable as error:
            seconds = next(waits)
            log.warning("cannot open the store", why=str(error), retry_in=seconds)
            if stop.wait(seconds):
                raise

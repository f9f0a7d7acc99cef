"""What `run` does: runs the consumers and the upkeep, and follows changes to the project."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TypeVar

import structlog

from tallystream.batch.attempts import ALL
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.errors import Unavailable
from tallystream.monitoring.state import fed_by
from tallystream.retry import retry
from tallystream.runtime.consuming import consume
from tallystream.runtime.intake import Intake
from tallystream.runtime.threads import Job, map_in_threads, run_in_threads
from tallystream.runtime.upkeep import upkeep
from tallystream.runtime.workspace import open_database, reattach
from tallystream.sources.http.posts import Inbox
from tallystream.sources.kafka.consumer import Task
from tallystream.sources.kafka.topics import check_topics
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.workers import Role

T = TypeVar("T")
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
        self._intakes: dict[str, Intake] = {}
        self._changing = False
        self._update_intakes(db)

    def inbox(self, stream: str) -> Inbox:
        """For a stream that has `http` in the project of `db`."""
        return self._intakes[stream].inbox

    def streams(self) -> list[str]:
        streams = self.db.project.streams.items() if self._consuming else ()
        return [name for name, each in streams if each.topic and each.consume == "always"]

    def roles(self, db: Database) -> dict[str, Role]:
        """What this process does for each stream, for its reports."""
        roles: dict[str, Role] = {}
        for name, stream in db.project.streams.items():
            if self._consuming and fed_by(stream) in ("topic", "http"):
                roles[name] = "ingesting"
            elif stream.topic or (self._consuming and db.plans[name].parks):
                roles[name] = "watching"
        return roles

    def reasons_not_ready(self) -> list[str]:
        """Why the service is not ready. The causes are in the log."""
        if self._changing:
            return ["The project is being changed."]
        waiting = [task.stream for task in self._tasks if task.retry_reason()]
        waiting += [intake.stream for intake in self._posted() if intake.inbox.refusal]
        return [f"The stream {stream} is waiting to retry." for stream in waiting]

    def check_topics(self, stop: threading.Event) -> None:
        """A mistake in the Kafka settings ends `run` at once, while the store is waited for."""
        check = partial(check_topics, self.db)
        _waiting(lambda: map_in_threads(check, self.streams()), StoreUnavailable, stop)

    def work(self, stop: threading.Event) -> None:
        try:
            self._work(stop)
        finally:
            for intake in self._intakes.values():
                intake.close("The server is stopping, and none of these events was stored.")

    def _work(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._tasks = [Task(stream) for stream in self.streams()]
            consumers = [partial(consume, self.db, task) for task in self._tasks]
            consumers += [partial(intake.work, self.db) for intake in self._posted()]
            try:
                self._run([*consumers, *upkeep(self.db, self._consuming)], stop)
            except SchemaChanged:
                self._follow_change(stop)

    def _run(self, jobs: list[Job], stop: threading.Event) -> None:
        try:
            run_in_threads(jobs, stop)
        except EngineError:
            # A job may have used a table that `apply` has dropped, before any saw the change.
            self.db.check_current()
            raise

    def _posted(self) -> list[Intake]:
        streams = self.db.project.streams.items() if self._consuming else ()
        return [self._intakes[name] for name, each in streams if each.http]

    def _update_intakes(self, db: Database) -> None:
        """Before `db` is in use. None is removed, since a request may be about to use it."""
        wanted = {name for name, stream in db.project.streams.items() if stream.http}
        self._intakes |= {name: Intake(name) for name in wanted - self._intakes.keys()}
        for name in self._intakes.keys() - wanted:
            self._intakes[name].close("The stream no longer takes events. None was stored.")

    def _follow_change(self, stop: threading.Event) -> None:
        log.info("the project has changed")
        self._changing = True
        errors = Unavailable, SchemaChanged
        # `retry` raises them only once the service is stopping.
        with suppress(*errors):
            if not stop.is_set():
                attempt = self.db.attempts.watch(ALL, "change")(partial(reattach, self.db))
                db = retry(attempt, errors, repeat(1), sleep=stop.wait)
                self._update_intakes(db)
                self.db = db
                self._changing = False


def open_with_retries(project: Path, held: ExitStack, stop: threading.Event) -> Database:
    return _waiting(lambda: held.enter_context(open_database(project)), Unavailable, stop)


def _waiting(work: Callable[[], T], errors: type[Exception], stop: threading.Event) -> T:
    def warn(error: Exception, wait: float) -> None:
        log.warning("cannot open the store", why=str(error), retry_in=wait)

    return retry(work, errors, on_retry=warn, sleep=stop.wait)

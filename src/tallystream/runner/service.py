"""What `run` does: consume, keep up and serve, through changes of the project."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import structlog

from tallystream import workspace
from tallystream.errors import Unavailable
from tallystream.ingest.kafka.consumer import Task, consume
from tallystream.ingest.kafka.topics import check_topics
from tallystream.runner.threads import together
from tallystream.runner.upkeep import upkeep, watch
from tallystream.state.database import Database, SchemaChanged
from tallystream.store.shared import HolderGone, share
from tallystream.web.server import serving

log = structlog.get_logger()


class Service:
    url: str
    db: Database
    """It is replaced when the project changes."""
    ended: Future[None]
    """Done once the service has been stopped, or has failed."""

    def __init__(self, project: Path, consuming: bool, stop: threading.Event) -> None:
        self._project = project
        self._consuming = consuming
        self._stop = stop
        self._held = ExitStack()
        self._tasks: list[Task] = []
        self._waiting: str | None = None
        self._open()

    def streams(self) -> list[str]:
        streams = self.db.project.streams.items() if self._consuming else ()
        return [name for name, each in streams if each.topic and each.consume == "always"]

    def troubles(self) -> list[str]:
        """Why the service is not ready. The causes are in the log."""
        found = [f"The stream {t.stream} is waiting to retry." for t in self._tasks if t.trouble()]
        return [self._waiting] if self._waiting else found

    def work(self) -> None:
        while not self._stop.is_set():
            self._tasks = [Task(stream) for stream in self.streams()]
            jobs = [watch(self.db), *(partial(consume, self.db, task) for task in self._tasks)]
            try:
                together(jobs + upkeep(self.db) if self._consuming else jobs, self._stop)
            except (SchemaChanged, HolderGone) as error:
                self._reopen(held_elsewhere=isinstance(error, HolderGone))

    def close(self) -> None:
        self._held.close()

    def _open(self) -> None:
        with ExitStack() as held:
            self.db = held.enter_context(workspace.open_database(self._project))
            held.enter_context(share(self.db.store))
            self._held = held.pop_all()

    def _reopen(self, held_elsewhere: bool) -> None:
        self._waiting = "The store is being changed."
        log.info("reopening the store")
        while not self._stop.is_set():
            try:
                if held_elsewhere:
                    self.close()
                    self._open()
                else:
                    self.db = workspace.reattach(self.db)
                break
            except HolderGone:
                held_elsewhere = True
            except (Unavailable, SchemaChanged):
                self._stop.wait(1)
        self._waiting = None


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
    with closing(Service(project, consuming, stop)) as service:
        check_topics(service.db, service.streams())
        with (
            serving(lambda: service.db, host, port, service.troubles) as service.url,
            ThreadPoolExecutor(1, "service") as thread,
        ):
            service.ended = thread.submit(service.work)
            try:
                yield service
            finally:
                stop.set()
        service.ended.result()

"""A scheduled load: consume to the end offsets seen at the start, and settle."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import structlog

from tallystream.clickhouse.shared import share
from tallystream.errors import Error, UsageError
from tallystream.logs import configure_logs_if_unset
from tallystream.runtime.consuming import consume
from tallystream.runtime.load_steps import checked_load_id, finish_load
from tallystream.runtime.reporting import reporting
from tallystream.runtime.threads import map_in_threads, run_in_threads
from tallystream.runtime.workspace import open_database
from tallystream.sources.kafka.consumer import DrainEnd, Task
from tallystream.sources.kafka.positions import resume
from tallystream.sources.kafka.topics import Topic, check_topics
from tallystream.storage.database import Database
from tallystream.storage.workers import DRAINED, Role, WorkerReport, write_reports


@dataclass(frozen=True)
class Drained:
    """The messages that one drain read of one stream."""

    stream: str
    load_id: str
    accepted: int
    skipped: int
    rejected: int
    parked: int
    redelivered: int
    """Messages that an earlier run had completed. They are in none of the other counts."""


def drain(
    project: str | Path = ".", streams: str | Iterable[str] = (), *, load_id: str | None = None
) -> list[Drained]:
    """Consumes streams to the end offsets seen at the start, as `tallystream run --drain` does.

    With no `streams`, it takes those that have a topic and are not `on_demand`. Rejected messages
    are a result, not a failure. After a failure, call it again: nothing is lost or counted twice.
    """
    configure_logs_if_unset()
    with open_shared(Path(project)) as db:
        return drain_database(db, [streams] if isinstance(streams, str) else streams, load_id)


@contextmanager
def open_shared(project: Path) -> Iterator[Database]:
    with open_database(project) as db, share(db.store) if db.store.exclusive else nullcontext():
        yield db


def drain_database(
    db: Database,
    streams: Iterable[str] = (),
    load_id: str | None = None,
    stop: threading.Event | None = None,
) -> list[Drained]:
    load_id, stop = checked_load_id(load_id), stop or threading.Event()
    chosen = list(dict.fromkeys(streams)) or _continuous(db)
    roles: dict[str, Role] = {name: "ingesting" for name in chosen if db.project.stream(name).topic}
    began = datetime.now(UTC)
    with reporting(lambda: db, lambda _: roles):
        map_in_threads(partial(check_topics, db), chosen)
        tasks = map_in_threads(partial(_task, db, load_id), chosen)
        _consume_all(db, tasks, stop)
    write_reports(db.store, [WorkerReport(name, DRAINED, "drained", began) for name in chosen])
    finish_load(db)
    structlog.get_logger().info("drained", streams=chosen, load_id=load_id)
    return [_result(task) for task in tasks]


def _consume_all(db: Database, tasks: list[Task], stop: threading.Event) -> None:
    # Streams that feed dimensions go first, so that the others find their rows.
    for feeds in (True, False):
        group = [task for task in tasks if bool(db.plans[task.stream].feeds) == feeds]
        run_in_threads([partial(consume, db, task) for task in group if not task.done], stop)
        if not all(task.done for task in group):
            raise Error("The drain was stopped before the end. Run it again to go on.")


def _continuous(db: Database) -> list[str]:
    with_topic = {name: stream for name, stream in db.project.streams.items() if stream.topic}
    if not with_topic:
        raise UsageError("No stream has a topic. Give one a `topic`, or use `load` for files.")
    if chosen := [name for name, stream in with_topic.items() if stream.consume == "always"]:
        return chosen
    raise UsageError(f"Every stream is on demand. Name those to drain: {', '.join(with_topic)}.")


def _task(db: Database, load_id: str, stream: str) -> Task:
    with Topic.of(db, stream) as topic:
        position = resume(db, stream, topic)
    end = DrainEnd(position.source, {number: held.stable for number, held in position.held.items()})
    return Task(stream, end, load_id, done=end.reached(position.next))


def _result(task: Task) -> Drained:
    report = task.report
    counts = report.accepted, report.skipped, report.rejected, report.parked, report.redelivered
    return Drained(task.stream, task.load_id, *counts)

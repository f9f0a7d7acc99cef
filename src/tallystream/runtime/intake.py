"""Connects a stream's posted events to the batch path, and answers their senders."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
import structlog

from tallystream.audit.findings import inside, runs
from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.clickhouse.errors import reason
from tallystream.errors import Error, Unavailable
from tallystream.ingest.pipeline import Pipeline
from tallystream.retry import backoff, retry
from tallystream.runtime.interrupted_posts import InterruptedPosts, store_from_raw
from tallystream.sources.http import HttpSource, source_id
from tallystream.sources.http.offsets import Offsets
from tallystream.sources.http.placing import Placed, place
from tallystream.sources.http.posts import Inbox, NotStored, Post, Receipt
from tallystream.sources.http.receipts import receipts
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.event_keys import KeyTable
from tallystream.storage.ranges import subtract_ranges
from tallystream.storage.raw import as_first_arrived
from tallystream.storage.reservations import Reservation, incomplete_offsets
from tallystream.telemetry.metrics import record_retry

T = TypeVar("T")
log = structlog.get_logger()

IDLE_SECONDS = 0.5
LONGEST_WAIT = 5
"""Between attempts, in seconds. It is short, since senders are refused meanwhile."""
UNREACHABLE = "The store cannot take events now, and none of these was stored. Try again."
UNCERTAIN = (
    "The events are not confirmed, but some or all may still be stored. Send them again with the "
    "same Idempotency-Key or messageId, and they count once."
)


@dataclass
class _Unfinished:
    """A batch that has its offsets. It keeps them through outages and changes of the project."""

    placed: Placed
    reservations: list[Reservation]
    deliveries: list[Batch]
    resuming: bool
    report: Report = field(default_factory=Report)


class Intake:
    """For one stream. It outlives a change of the project, during which posts wait."""

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.inbox = Inbox()
        self._offsets = Offsets(stream)
        self._unfinished: _Unfinished | None = None
        self._interrupted = InterruptedPosts(stream)
        self._has_source = False

    def work(self, db: Database, stop: threading.Event) -> None:
        """Stores posts until `stop` is set."""
        self.inbox.refusal, self._has_source = None, False
        with Pipeline(db, self.stream) as pipeline, db.store.engine() as engine:
            pipeline.prepare()
            keys = KeyTable(db.store, self.stream, engine)
            bounds = db.project.streams[self.stream].batch
            # `retry` raises it only once `stop` is set.
            with suppress(Unavailable):
                while not stop.is_set():
                    if not self._unfinished:
                        self._interrupted.look(db, pipeline)
                        if posts := self.inbox.take(bounds, IDLE_SECONDS):
                            self._begin(db, keys, posts, stop)
                        else:
                            self._retrying(db, partial(self._offsets.write, db.store), stop)
                    if self._unfinished:
                        self._finish(db, pipeline, self._unfinished, stop)
                self._offsets.write(db.store)

    def close(self, why: str) -> None:
        """Answers every sender that still waits. Call it when `work` is not running."""
        self.inbox.refuse(why)
        if self._unfinished:
            _fail(list(self._unfinished.placed.posts), NotStored(UNCERTAIN))
            self._unfinished = None

    def _begin(
        self, db: Database, keys: KeyTable, posts: list[Post], stop: threading.Event
    ) -> None:
        """Gives the events their offsets. If that fails, none of them is stored."""
        own = None
        try:
            if not self._has_source:
                db.add_source(self.stream, source_id(self.stream), HttpSource.kind, HttpSource.kind)
                self._has_source = True
            with db.attempts.watch(self.stream, "intake"):
                own = self._offsets.reserve(db.store, sum(len(post.events) for post in posts))
                placed = place(db, keys, self.stream, posts, own)
            again = [Reservation(each.start, each.stop) for each in runs(placed.resumed)]
            if again:
                self._offsets.write(db.store, *again)
        except BaseException as error:
            _fail(posts, NotStored(UNREACHABLE))
            self._offsets.close(own or Reservation(0, 0))
            if not isinstance(error, Unavailable):
                raise
            # Senders are refused until the store has taken this write.
            self._refuse(db, error, 0)
            self._retrying(db, partial(self._offsets.write, db.store), stop)
        else:
            deliveries = list(filter(None, [placed.batch, placed.duplicates]))
            self._unfinished = _Unfinished(placed, [own, *again], deliveries, bool(again))

    def _finish(
        self, db: Database, pipeline: Pipeline, batch: _Unfinished, stop: threading.Event
    ) -> None:
        try:
            answers = self._retrying(db, partial(self._store, db, pipeline, batch), stop)
        except (Unavailable, SchemaChanged):
            raise
        except Error as error:
            # Its reservations stay open, so it is tried again like the batch of a crashed worker.
            why = reason(error, db.plans[self.stream].private)
            log.error("cannot store posted events", stream=self.stream, why=why)
            _fail(list(batch.placed.posts), NotStored(UNCERTAIN))
        else:
            for post, receipt in answers.items():
                post.receipt.set_result(receipt)
            self._offsets.close(*batch.reservations)
        self._unfinished = None

    def _store(self, db: Database, pipeline: Pipeline, batch: _Unfinished) -> dict[Post, Receipt]:
        """After a failure, it goes on from the step that failed."""
        placed = batch.placed
        if batch.resuming:
            # The text that an earlier attempt stored comes first, since it may have given rows.
            store_from_raw(db, pipeline, self.stream, placed.resumed)
            batch.resuming = False
        while batch.deliveries:
            batch.report += pipeline.process(batch.deliveries[0])
            del batch.deliveries[0]
        if len(placed.batch) and (db.plans[self.stream].private or placed.repeated.any()):
            self._complete(db, pipeline, placed.batch)
        all_accepted = batch.report.accepted == len(placed.offsets)
        return receipts(db, placed, all_accepted=all_accepted)

    def _complete(self, db: Database, pipeline: Pipeline, batch: Batch) -> None:
        """Stores again the events that the ledger has from `InterruptedPosts` without their text.

        This check comes after the ledger is written, so it also serves a worker that was only slow.
        """
        offsets = batch.rows["offset"].to_numpy()
        if ranges := incomplete_offsets(db.store, self.stream, int(offsets.min())):
            rows = np.flatnonzero(inside(offsets, subtract_ranges(ranges, [])))
            if len(rows):
                pipeline.process(as_first_arrived(db, batch.take(rows)), reprocess=True)

    def _retrying(self, db: Database, work: Callable[[], T], stop: threading.Event) -> T:
        waits = (min(wait, LONGEST_WAIT) for wait in backoff())
        attempt = db.attempts.watch(self.stream, "intake")(work)
        try:
            return retry(
                attempt, Unavailable, waits, on_retry=partial(self._refuse, db), sleep=stop.wait
            )
        finally:
            self.inbox.refusal = None

    def _refuse(self, db: Database, error: Exception, seconds: float) -> None:
        self.inbox.refuse(UNREACHABLE)
        record_retry(self.stream, type(error).__name__)
        why = reason(error, db.plans[self.stream].private)
        log.warning("failed", stream=self.stream, why=why, retry_in=seconds)


def _fail(posts: list[Post], error: Exception) -> None:
    for post in posts:
        if not post.receipt.done():
            post.receipt.set_exception(error)

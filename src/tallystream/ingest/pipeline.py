"""The one path that every message takes, whether from Kafka, a file, a replay or parking."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import Batch
from tallystream.batch.outcomes import PARKED, REJECTED, UNKNOWN, WITHDRAWN
from tallystream.batch.report import Report
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.clickhouse.memory import BatchTooLarge
from tallystream.errors import Unavailable
from tallystream.ingest import batch_log
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.key_sampler import KeySampler
from tallystream.ingest.release import Lot
from tallystream.sources.originals import with_text
from tallystream.storage import parked
from tallystream.storage.batches import BATCHES
from tallystream.storage.database import Database
from tallystream.storage.holding import Holding
from tallystream.storage.ledger import LedgerState, Span
from tallystream.storage.marks import witnesses
from tallystream.storage.raw import RawWriter, as_first_arrived
from tallystream.storage.rejects import REJECTS
from tallystream.storage.row_writer import RowWriter
from tallystream.telemetry.metrics import record_batch
from tallystream.telemetry.spans import span

if TYPE_CHECKING:
    from tallystream.sources.kafka.dead_letters import DeadLetters

Commit = Callable[[], object]


@dataclass
class _Delivery:
    """What outlasts a failed attempt at a batch, so that a retry is not taken for a redelivery."""

    batch: Batch
    before: LedgerState
    id: int = field(default_factory=lambda: secrets.randbits(63))
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    landing: Future[None] | None = None
    halves: list["_Delivery"] = field(default_factory=list)
    """Of a batch that is too large as a whole, the halves that are still to be stored."""
    stored: Report = field(default_factory=Report)
    """Of the halves that are stored."""

    def split(self) -> None:
        if self.landing:
            self.landing.result()
        first = np.arange(len(self.batch)) < len(self.batch) // 2
        self.halves = [
            _Delivery(
                self.batch.take(np.flatnonzero(half)), self.before.take(half), landing=self.landing
            )
            for half in (first, ~first)
        ]


class Pipeline:
    """For one stream, and one thread at a time."""

    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream
        self._plan = db.plans[stream]
        self._held = ExitStack()
        self._classifier = self._held.enter_context(Classifier(db, stream))
        self._engine = self._classifier.engine
        self._raw = self._held.enter_context(closing(RawWriter(db)))
        self._facts = RowWriter(db, self._engine)
        self._holding = Holding(db, stream, self._engine)
        self._lot = Lot(db, self._classifier, self._holding)
        self._keys = KeySampler(db, stream)
        self._log = batch_log.BatchLog(db, stream)
        self._delivery: _Delivery | None = None

    def process(
        self,
        batch: Batch,
        spans: Sequence[Span] = (),
        commit: Commit | None = None,
        *,
        reprocess: bool = False,
    ) -> Report:
        """Stores a batch, then commits. After `Unavailable`, call it again with the same batch.

        `reprocess` judges messages again although the ledger holds them.
        """
        if not len(batch):
            self._db.ledger.write_spans(self._stream, spans)
            if commit:
                commit()
            return Report()
        if self._delivery is None or self._delivery.batch is not batch:
            self._delivery = _Delivery(batch, self._db.ledger.states(self._stream, batch.rows))
        report = self._process_in_parts(self._delivery, spans, commit, reprocess)
        self._delivery = None
        return report

    def _process_in_parts(
        self, delivery: _Delivery, spans: Sequence[Span], commit: Commit | None, reprocess: bool
    ) -> Report:
        """Nearly always in one part. The spans and the commit go with the last."""
        if not delivery.halves:
            try:
                return self._process_whole(delivery, spans, commit, reprocess)
            except BatchTooLarge:
                delivery.split()
        while delivery.halves:
            ending = (spans, commit) if len(delivery.halves) == 1 else ((), None)
            delivery.stored += self._process_in_parts(delivery.halves[0], *ending, reprocess)
            del delivery.halves[0]
        return delivery.stored

    def _process_whole(
        self, delivery: _Delivery, spans: Sequence[Span], commit: Commit | None, reprocess: bool
    ) -> Report:
        batch, started = delivery.batch, time.perf_counter()
        with self._guarded():
            if reprocess:
                classified, before = (
                    self._classifier.classify(batch, divisible=True),
                    delivery.before,
                )
            else:
                classified, before = self._land(delivery)
            report = self._store(classified, before, spans)
        report.redelivered = len(batch) - report.delivered
        report.delivered = len(batch)
        self._record(delivery, classified, Report(written=report.written) if reprocess else report)
        if commit:
            commit()
        self._tell(classified, report, started, arrived=not reprocess)
        return report

    def prepare(self) -> None:
        """Does ahead of the first batch what it would wait for: imports, and reading dimensions.

        A dimension that is away is left for that batch to report.
        """
        with suppress(Unavailable), self._guarded(), span("prepare", stream=self._stream):
            # On their first rows, Arrow and the engine import pandas.
            self._engine.stage("warmed", pa.table({"row": [0]}))
            for cache in self._classifier.caches.values():
                cache.refresh()

    def preview(self, batch: Batch) -> Report:
        """What today's project makes of a batch. Nothing is written."""
        return self._classifier.classify(batch).report() if len(batch) else Report()

    def release(self) -> Report:
        """Tries the parked messages whose row has come, or whose wait is over."""
        total = Report()
        with self._guarded():
            for classified, before, attempts in self._lot.retries():
                started = time.perf_counter()
                report = self._store(classified, before, (), attempts)
                self._record(
                    _Delivery(classified.batch, before), classified, Report(written=report.written)
                )
                self._tell(classified, report, started, arrived=False)
                total += report
        return total

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A table may be gone because another process has applied a change."""
        try:
            with self._classifier.redact_errors():
                yield
        except StoreUnavailable:
            raise
        except EngineError:
            self._db.check_current()
            raise

    def _record(self, delivery: _Delivery, classified: ClassifiedBatch, report: Report) -> None:
        if report.delivered or report.written:
            row = batch_log.batch_row(delivery.batch, report, classified.snapshots)
            self._db.store.insert(BATCHES.name, [{**row, "at": delivery.at, "id": delivery.id}])

    def _land(self, delivery: _Delivery) -> tuple[ClassifiedBatch, LedgerState]:
        """Writes every delivery to raw, and judges those that have no outcome yet."""
        batch, before = delivery.batch, delivery.before
        is_new = (before.outcomes == UNKNOWN) | (before.outcomes == WITHDRAWN)
        new = batch if is_new.all() else batch.take(np.flatnonzero(is_new))
        before = before.take(is_new)
        unstamped = self._plan.reads_sent_at and new.rows["sent_at"].null_count
        if (self._plan.reads_arrival or unstamped) and len(new) and before.revisions.max() < 0:
            new = as_first_arrived(self._db, new)
        if delivery.landing is None or delivery.landing.exception():
            delivery.landing = self._raw.start(batch, ~is_new)
        classified = (
            self._classifier.classify(new, divisible=True) if len(new) else ClassifiedBatch(new)
        )
        delivery.landing.result()
        if not len(new):
            return classified, before
        for seen in (new, *classified.transcoded):
            self._keys.observe(seen)
        if classified.faults:
            self._keys.observe(replace(new, faults=classified.faults).take(list(classified.faults)))
        return classified, before

    def _store(
        self,
        classified: ClassifiedBatch,
        before: LedgerState,
        spans: Sequence[Span],
        attempts: np.ndarray | None = None,
    ) -> Report:
        """The order of writes. The ledger comes last: what it holds is never done again.

        `attempts` is given for messages that come out of parking.
        """
        positions, outcomes, report = (
            classified.batch.rows,
            classified.outcomes,
            classified.report(),
        )
        # A message that stays parked keeps its entry.
        moved = (outcomes != PARKED) | (attempts is None)
        after = LedgerState(outcomes, before.revisions + moved)
        # After raw and before the facts: that is how `apply` finds the batches under way.
        self._db.check_current()
        with span("insert", stream=self._stream, rows=report.written):
            self._facts.write(classified, witnesses(positions, before.revisions + 1))
            self._holding.reject(classified, after.revisions)
            tried = np.zeros(len(outcomes), np.int64) if attempts is None else attempts
            self._holding.park(classified, after.revisions, tried)
            report.dead_letters = self._send_dead_letters(classified, before)
            self._db.check_current()
            entries = batch_log.ledger_entries(classified, after.revisions, moved)
            self._db.ledger.write(self._stream, entries, spans, self._engine)
            for table, outcome in ((REJECTS, REJECTED), (parked.PARKED, PARKED)):
                left = (before.outcomes == outcome) & (outcomes != outcome)
                if left.any():
                    self._holding.resolve(table, positions.filter(left), after.take(left))
        return report

    def _send_dead_letters(self, classified: ClassifiedBatch, before: LedgerState) -> int:
        if not classified.faults or not self._db.project.streams[self._stream].dead_letters:
            return 0
        rows = np.flatnonzero((classified.outcomes == REJECTED) & (before.outcomes != REJECTED))
        letters = with_text(
            self._db, replace(classified.batch, faults=classified.faults).take(rows)
        )
        if len(letters):
            self._dead_letters.send(letters)
        return len(letters)

    @cached_property
    def _dead_letters(self) -> "DeadLetters":
        from tallystream.sources.kafka.dead_letters import DeadLetters

        return self._held.enter_context(closing(DeadLetters(self._db, self._stream)))

    def _tell(
        self, classified: ClassifiedBatch, report: Report, started: float, *, arrived: bool
    ) -> None:
        seconds = time.perf_counter() - started
        self._log.tell(classified, report, seconds)
        record_batch(self._stream, report if arrived else replace(report, delivered=0), seconds)

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Stores a batch of messages: classifies them, writes their rows, and records their outcomes.

This is the batch path, which every message takes. `Pipeline._store` has its steps in order, and
docs/architecture.md explains them and lists where batches come from.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import Batch
from tallystream.batch.outcomes import REJECTED, UNKNOWN, WITHDRAWN
from tallystream.batch.report import Report
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.clickhouse.memory import BatchTooLarge
from tallystream.clickhouse.quoting import literal
from tallystream.errors import Unavailable
from tallystream.ingest.batch_log import BatchLog
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.earlier_rows import EarlierRows
from tallystream.ingest.erasure.worker import ErasureGuard
from tallystream.ingest.key_sampler import KeySampler
from tallystream.ingest.pending import PendingBatch
from tallystream.ingest.release import ParkedRetries
from tallystream.sources.originals import with_text
from tallystream.storage.batches import write_batch
from tallystream.storage.database import Database
from tallystream.storage.failed_snapshots import write_failed_snapshots
from tallystream.storage.ledger import LedgerState, Span
from tallystream.storage.marks import last_messages
from tallystream.storage.parked import PARKED, ParkedTable
from tallystream.storage.positions import within
from tallystream.storage.raw import RAW, RawWriter, as_first_arrived
from tallystream.storage.rejects import REJECTS, RejectsTable
from tallystream.storage.row_writer import RowWriter
from tallystream.telemetry.metrics import record_batch
from tallystream.telemetry.spans import span

if TYPE_CHECKING:
    from tallystream.sources.kafka.dead_letters import DeadLetters

Commit = Callable[[], object]


class Pipeline(AbstractContextManager["Pipeline"]):
    """For one stream, and one thread at a time."""

    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream
        self._plan = db.plans[stream]
        self._resources = ExitStack()
        self._classifier = self._resources.enter_context(Classifier(db, stream))
        self._engine = self._classifier.engine
        self._raw = self._resources.enter_context(closing(RawWriter(db)))
        self._rows = RowWriter(db, self._engine)
        self._rejects = RejectsTable(db, stream, self._engine)
        self._parked = ParkedTable(db, stream, self._engine)
        self._earlier = EarlierRows(db, stream, self._engine, self._rejects)
        self._retries = ParkedRetries(db, self._classifier, self._parked)
        self._keys = KeySampler(db, stream)
        self._erasures = ErasureGuard(db, self._classifier)
        self._log = BatchLog(db, stream)
        self._pending: PendingBatch | None = None

    def process(
        self,
        batch: Batch,
        spans: Sequence[Span] = (),
        commit: Commit | None = None,
        *,
        reprocess: bool = False,
    ) -> Report:
        """Stores a batch, then calls `commit`. After `Unavailable`, call it again with that batch.

        `spans` are the offsets that the batch covers. With `reprocess`, messages are classified
        and stored again although the ledger has an outcome for them.
        """
        if not len(batch):
            self._db.ledger.write_spans(self._stream, spans)
            if commit:
                commit()
            return Report()
        if self._pending is None or self._pending.batch is not batch:
            self._pending = PendingBatch(batch, arrived=not reprocess)
        with self._explaining_errors():
            report = self._store_in_parts(self._pending, spans, commit)
        self._pending = None
        return report

    def replace(self, line: Batch, *, arrived: bool) -> Report:
        """Stores a line in place of its half-written text and all that came of it.

        `arrived` says that the ledger has no outcome for it. If it is interrupted, call it again.
        """
        own = f"stream = {literal(self._stream)} AND {within(line.rows)}"
        for table in (REJECTS, PARKED, RAW):
            if self._db.store.rows(f"SELECT 1 FROM {table.name} WHERE {own} LIMIT 1"):
                self._db.store.delete(table.name, own, rewrite=False)
        raw_write = self._raw.start(line, redelivered=np.zeros(len(line), bool))
        self._pending = PendingBatch(line, arrived, raw_write=raw_write, replaces=True)
        return self.process(line)

    def release(self) -> Report:
        """Retries the parked messages whose row has come, or whose wait is over."""
        total = Report()
        with self._explaining_errors():
            for retry in self._retries.due():
                total += self._store(PendingBatch(retry.batch, False, retry.before, retry))
        return total

    def preview(self, batch: Batch) -> Report:
        """The outcomes that a batch would have. Nothing is written."""
        return self._classifier.classify(batch).report() if len(batch) else Report()

    def prepare(self) -> None:
        """Does the imports and reads the dimensions, so that the first batch need not wait.

        A dimension that is unreachable is left for that batch to report.
        """
        with suppress(Unavailable), self._explaining_errors(), span("prepare", stream=self._stream):
            # On their first rows, Arrow and the engine import pandas.
            self._engine.stage("warmed", pa.table({"row": [0]}))
            for cache in self._classifier.caches.values():
                cache.refresh()

    def _store(
        self, pending: PendingBatch, spans: Sequence[Span] = (), commit: Commit | None = None
    ) -> Report:
        """The batch path. After a crash at any step, the whole batch is done again."""
        db, stream, started = self._db, self._stream, time.perf_counter()
        pending.attempts += 1

        # 1. Look up the positions in the ledger. A message that has an outcome reaches raw only.
        pending.before = pending.before or db.ledger.states(stream, pending.batch.rows)
        is_new = np.isin(pending.before.outcomes, (UNKNOWN, WITHDRAWN)) | (not pending.arrived)
        batch, before = self._new_messages(pending, is_new), pending.before.take(is_new)

        # 2. Write every delivery to raw. Meanwhile, classify the new messages.
        #    Once anyone is erased, raw has to wait, since it must not get their text.
        if not (any_erased := self._erasures.begin(pending.batch, is_new)):
            self._start_raw(pending, pending.batch, is_new)
        classified = self._classify(batch, pending)
        if any_erased:
            screened = self._erasures.for_raw(pending.batch, is_new, classified)
            self._start_raw(pending, screened, is_new)
        if pending.raw_write:
            pending.raw_write.result()
            self._keys.sample(classified)
        report = classified.report()
        # A released message that gives no row and has to wait again keeps its ledger entry.
        needs_ledger_entry = ~classified.still_waiting() | (pending.parked is None)
        after = LedgerState(classified.outcomes, before.revisions + needs_ledger_entry)

        with span("insert", stream=stream, rows=report.written):
            # 3. Write facts and dimensions, between an open and a closed mark. First take back
            #    any rows that these messages must not keep. The project is checked after raw is
            #    written, which is how `apply` finds the batches under way.
            db.check_current()
            self._earlier.take_back(pending, classified, after.revisions)
            self._rows.write(classified, last_messages(batch.rows, before.revisions + 1))

            # 4. Write rejects and parked messages, and send dead letters.
            self._rejects.write(classified, after.revisions)
            attempts = pending.parked.attempts if pending.parked else None
            # No release reads a parked row that is ahead of the ledger, as a crash would leave it.
            self._parked.write(
                classified, (before if pending.parked else after).revisions, attempts
            )
            report.dead_letters = self._send_dead_letters(classified, before)

            # 5. Write the ledger. From here on, these messages are never done again. Then resolve
            #    the rejects and parked rows of those whose outcome has changed.
            db.check_current()
            entries = classified.ledger_entries(after.revisions, needs_ledger_entry)
            db.ledger.write(stream, entries, spans, self._engine)
            self._rejects.resolve_changed(batch.rows, before, after)
            self._parked.resolve_changed(batch.rows, before, after)
            self._erasures.end(classified, before, pending.batch)

        # 6. Record the batch's counts, then let the consumer commit its offsets.
        report.redelivered, report.delivered = int((~is_new).sum()), len(pending.batch)
        counts = report if pending.arrived else Report(written=report.written)
        write_batch(db.store, pending.batch, pending.id, pending.at, counts, classified.snapshots)
        if pending.arrived:
            write_failed_snapshots(db.store, classified, pending.at)
        if commit:
            commit()

        seconds = time.perf_counter() - started
        self._log.log_batch(classified, report, seconds)
        record_batch(stream, replace(report, delivered=counts.delivered), seconds)
        return report

    def _store_in_parts(
        self, pending: PendingBatch, spans: Sequence[Span], commit: Commit | None
    ) -> Report:
        """Halves a batch whose rows do not fit in memory. The last part has the commit."""
        if not pending.halves:
            try:
                return self._store(pending, spans, commit)
            except BatchTooLarge:
                pending.split()
        while pending.halves:
            ending = (spans, commit) if len(pending.halves) == 1 else ((), None)
            pending.stored += self._store_in_parts(pending.halves[0], *ending)
            del pending.halves[0]
        return pending.stored

    def _start_raw(self, pending: PendingBatch, batch: Batch, is_new: np.ndarray) -> None:
        if pending.arrived and (pending.raw_write is None or pending.raw_write.exception()):
            pending.raw_write = self._raw.start(batch, redelivered=~is_new)

    def _new_messages(self, pending: PendingBatch, is_new: np.ndarray) -> Batch:
        """If expressions read the time of arrival, a crashed attempt's time is used again."""
        assert pending.before
        batch = pending.batch if is_new.all() else pending.batch.take(np.flatnonzero(is_new))
        reads_arrival = self._plan.reads_arrival or (
            self._plan.reads_sent_at and batch.rows["sent_at"].null_count
        )
        is_first = pending.arrived and len(batch) and pending.before.revisions[is_new].max() < 0
        return as_first_arrived(self._db, batch) if reads_arrival and is_first else batch

    def _classify(self, batch: Batch, pending: PendingBatch) -> ClassifiedBatch:
        if pending.parked:
            return self._retries.classify(pending.parked)
        if not len(batch):
            return ClassifiedBatch(batch)
        return self._classifier.classify(batch, divisible=True)

    def _send_dead_letters(self, classified: ClassifiedBatch, before: LedgerState) -> int:
        if not classified.faults or not self._db.project.streams[self._stream].dead_letters:
            return 0
        rows = np.flatnonzero((classified.outcomes == REJECTED) & (before.outcomes != REJECTED))
        rejects = replace(classified.batch, faults=classified.faults).take(rows)
        if len(letters := with_text(self._db, rejects)):
            self._dead_letters.send(letters)
        return len(letters)

    @cached_property
    def _dead_letters(self) -> "DeadLetters":
        from tallystream.sources.kafka.dead_letters import DeadLetters

        return self._resources.enter_context(closing(DeadLetters(self._db, self._stream)))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Raises SchemaChanged if a statement failed because `apply` has replaced its table."""
        try:
            with self._classifier.redact_errors():
                yield
        except StoreUnavailable:
            raise
        except EngineError:
            self._db.check_current()
            raise

    def close(self) -> None:
        self._resources.close()

    def __exit__(self, *_: object) -> None:
        self.close()

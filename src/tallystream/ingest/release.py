"""Finds the parked messages that are worth another attempt, and classifies them again."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import Batch
from tallystream.compiler.plans import DIMENSION_GAP, Fault
from tallystream.ingest.classifier import Classifier
from tallystream.storage.database import Database
from tallystream.storage.ledger import LedgerState
from tallystream.storage.parked import ParkedTable


@dataclass(frozen=True)
class ParkedRetry:
    """Some parked messages, for one attempt."""

    batch: Batch
    before: LedgerState
    waiting: dict[str, np.ndarray]
    """The messages that each route waits with, by the route's id."""
    attempts: np.ndarray
    """How many each message has had, with this one. One before its wait is over is not counted."""


class ParkedRetries:
    def __init__(self, db: Database, classifier: Classifier, table: ParkedTable) -> None:
        self._db = db
        self._classifier = classifier
        self._table = table
        self._last_state: object = None

    def due(self) -> Iterator[ParkedRetry]:
        """The messages whose dimension row has come, or whose wait is over."""
        now = datetime.now(UTC)
        if not (summary := self._table.summary(now)):
            return
        caches = self._classifier.caches.values()
        for cache in caches:
            cache.refresh()
        state = summary["fingerprint"], [cache.version for cache in caches]
        if state == self._last_state and not summary["due"]:
            return
        for rows, before in self._table.due(now, self._found_keys(now)):
            yield self._retry(rows, before, now)
        self._last_state = state

    def classify(self, retry: ParkedRetry) -> ClassifiedBatch:
        """A message that still waits after its last attempt is rejected."""
        classified = self._classifier.resume(retry.batch, retry.waiting)
        for row, waits in list(classified.waits.items()):
            for wait in waits:
                parking = self._db.project.dimensions[wait.dimension].parking
                if retry.attempts[row] >= parking.attempts:
                    failure = self._classifier.caches[wait.dimension].failure(wait.key)
                    reason = f"the query fails: {failure}" if failure else "no row came"
                    classified.reject({row: Fault(DIMENSION_GAP, wait.dimension, reason)})
                    classified.waits.pop(row, None)
        return classified

    def _found_keys(self, now: datetime) -> list[tuple[str, str]]:
        """The dimensions and keys that messages wait for, and that now have a row."""
        found = []
        for group in self._table.awaited_keys(now):
            if cache := self._classifier.caches.get(group["dimension"]):
                if group["due"]:
                    cache.fetch(group["due"])
                found += [(group["dimension"], key) for key in cache.found(group["keys"])]
        return found

    def _retry(self, rows: pa.Table, before: LedgerState, now: datetime) -> ParkedRetry:
        waiting: dict[str, list[int]] = {}
        for row, waits in enumerate(rows["waits"].to_pylist()):
            for wait in waits:
                waiting.setdefault(wait["route"].decode(), []).append(row)
        is_due = np.array([at <= now for at in rows["due_at"].to_pylist()])
        return ParkedRetry(
            Batch.stored(self._classifier.plan.name, rows),
            before,
            {route: np.array(own) for route, own in waiting.items()},
            rows["attempts"].to_numpy().astype(np.int64) + is_due,
        )

"""Finds the parked messages that are worth another attempt, and makes it."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from tallystream.batch import outcomes
from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import SCHEMA, Batch
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.plans import DIMENSION_GAP, Fault
from tallystream.ingest.classifier import Classifier
from tallystream.storage import ledger, positions, resolvable
from tallystream.storage.database import Database
from tallystream.storage.holding import Holding
from tallystream.storage.parked import PARKED

Retry = tuple[ClassifiedBatch, ledger.LedgerState, np.ndarray]
"""A classified, how its messages stood before it, and the attempts that each has now had."""


class Lot:
    def __init__(self, db: Database, classifier: Classifier, holding: Holding) -> None:
        self._db = db
        self._classifier = classifier
        self._holding = holding
        self._stream = classifier.plan.name
        self._standing = resolvable.unresolved(PARKED, [self._stream])
        self._looked_at: object = None

    def retries(self) -> Iterator[Retry]:
        # This is asked every second, and a bare count costs the engine next to nothing.
        if not self._db.store.rows(f"SELECT count() AS stored FROM {PARKED.name}")[0]["stored"]:
            return
        now = datetime.now(UTC)
        (summary,) = self._db.store.rows(f"""
            SELECT count() AS parked, countIf(due_at <= {literal(now)}) AS due,
                sum(cityHash64(source, partition, offset, revision)) AS fingerprint
            FROM {self._standing}""")
        if not summary["parked"]:
            return
        for cache in self._classifier.caches.values():
            cache.refresh()
        state = (
            summary["fingerprint"],
            [cache.version for cache in self._classifier.caches.values()],
        )
        if state == self._looked_at and not summary["due"]:
            return
        condition = f"due_at <= {literal(now)} OR {self._has_come(now)}"
        columns = [*SCHEMA.names, "revision", "waits", "attempts", "due_at"]
        after = None
        while rows := resolvable.page(
            self._db.store, PARKED, self._stream, columns, after=after, condition=condition
        ):
            after = positions.last_position(rows)
            rows, before = self._still_parked(rows)
            if len(rows):
                yield self._retry(rows, before, now)
        self._looked_at = state

    def _has_come(self, now: datetime) -> str:
        """A condition for messages that wait for a row that is now there."""
        found = []
        for group in self._db.store.rows(f"""
            SELECT wait.dimension AS dimension, groupUniqArray(wait.key) AS keys,
                groupUniqArrayIf(wait.key, due_at <= {literal(now)}) AS due
            FROM (SELECT due_at, arrayJoin(waits) AS wait FROM {self._standing})
            GROUP BY dimension"""):
            if cache := self._classifier.caches.get(group["dimension"]):
                if group["due"]:
                    cache.fetch(group["due"])
                found += [(group["dimension"], key) for key in cache.found(group["keys"])]
        if not found:
            return "false"
        return f"arrayExists(wait -> (wait.dimension, wait.key) IN {literal(found)}, waits)"

    def _still_parked(self, rows: pa.Table) -> tuple[pa.Table, ledger.LedgerState]:
        """The ledger decides. A crash or another worker may have left a row behind or ahead."""
        standing = self._db.ledger.states(self._stream, rows)
        recorded = standing.revisions >= resolvable.ledger_revisions(rows)
        parked = standing.outcomes == outcomes.PARKED
        gone = recorded & ~parked
        self._holding.resolve(PARKED, rows.filter(gone), standing.take(gone))
        return rows.filter(recorded & parked), standing.take(recorded & parked)

    def _retry(self, rows: pa.Table, before: ledger.LedgerState, now: datetime) -> Retry:
        waiting: dict[str, list[int]] = {}
        for row, waits in enumerate(rows["waits"].to_pylist()):
            for wait in waits:
                waiting.setdefault(wait["route"].decode(), []).append(row)
        batch = Batch.stored(self._stream, rows)
        classified = self._classifier.resume(
            batch, {name: np.array(own) for name, own in waiting.items()}
        )
        due = np.array([at <= now for at in rows["due_at"].to_pylist()])
        attempts = rows["attempts"].to_numpy().astype(np.int64) + due
        for row, waits in list(classified.waits.items()):
            for wait in waits:
                if attempts[row] >= self._db.project.dimensions[wait.dimension].parking.attempts:
                    failure = self._classifier.caches[wait.dimension].failure(wait.key)
                    reason = f"the query fails: {failure}" if failure else "no row came"
                    classified.reject({row: Fault(DIMENSION_GAP, wait.dimension, reason)})
                    classified.waits.pop(row, None)
        return classified, before, attempts

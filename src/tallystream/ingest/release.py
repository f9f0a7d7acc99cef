"""Reads the parked messages whose dimension row has come or whose wait is over, and classifies
them again. Nothing is stored here: `Pipeline.release` sends the result through the batch path.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import TIMESTAMP, Batch
from tallystream.batch.outcomes import OUTCOMES, PARKED
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.plans import DIMENSION_GAP, Fault
from tallystream.ingest.classifier import Classifier
from tallystream.storage.database import Database
from tallystream.storage.ledger import BLOCK_BITS, LedgerState, outcome_entries
from tallystream.storage.ledger_notes import started_revisions
from tallystream.storage.parked import ParkedTable
from tallystream.storage.positions import index_in, within
from tallystream.storage.rejects import REJECTS
from tallystream.storage.resolvable import unresolved


@dataclass(frozen=True)
class ParkedRetry:
    """Some parked messages, for one attempt."""

    batch: Batch
    before: LedgerState
    waiting: dict[str, np.ndarray]
    """The messages that each route waits with, by the route's id."""
    attempts: np.ndarray
    """How many each message has had, with this one. One before its wait is over is not counted."""
    interrupted: np.ndarray
    """Whether an earlier attempt began to write for the message, and never reached the ledger."""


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
        for page in self._table.waiting():
            if len(ready := page.filter(self._is_ready(page, now))):
                for rows, before in self._table.read(ready):
                    yield self._retry(rows, before, now)
        self._last_state = state

    def classify(self, retry: ParkedRetry) -> ClassifiedBatch:
        """A message that still waits after its last attempt is rejected."""
        classified = self._classifier.resume(retry.batch, retry.waiting, self._rejected(retry))
        classified.earlier = self._earlier_routes(retry)
        for row, waits in list(classified.waits.items()):
            for wait in waits:
                parking = self._db.project.dimensions[wait.dimension].parking
                if retry.attempts[row] >= parking.attempts:
                    failure = self._classifier.caches[wait.dimension].failure(wait.key)
                    reason = f"the query fails: {failure}" if failure else "no row came"
                    classified.reject({row: Fault(DIMENSION_GAP, wait.dimension, reason)})
                    classified.waits.pop(row, None)
        return classified

    def _rejected(self, retry: ParkedRetry) -> dict[int, Fault]:
        """The messages that an interrupted attempt rejected. Their other rows may be gone."""
        if not retry.interrupted.any():
            return {}
        rows = retry.batch.rows
        found = self._db.store.query(f"""
            SELECT source, partition, offset, bitShiftRight(revision, 32) AS planned,
                toString(class) AS kind, field, toString(reason) AS why
            FROM {unresolved(REJECTS, [retry.batch.stream])}
                AND {within(rows)} AND class != {literal(DIMENSION_GAP)}""")
        if not found:
            return {}
        return {
            row: Fault(reject["kind"], reject["field"], reject["why"])
            for row, reject in zip(index_in(found, rows).tolist(), found.to_pylist(), strict=True)
            if row >= 0 and reject["planned"] > retry.before.revisions[row]
        }

    def _earlier_routes(self, retry: ParkedRetry) -> dict[str, np.ndarray]:
        """The messages that each route has taken while another waited, by the ledger."""
        plan, rows = self._classifier.plan, retry.batch.rows
        if len(plan.routes) + len(plan.feeds) < 2:
            return {}
        found = self._db.store.query(f"""
            SELECT source, partition, revision, label,
                bitShiftLeft(block, {BLOCK_BITS}) + arrayJoin(bitmapToArray(offsets)) AS offset
            FROM {outcome_entries(plan.name)} AND entry = {literal(OUTCOMES[PARKED])}
                AND label != '' AND {within(rows)}""")
        taken: dict[str, set[int]] = {}
        if found:
            columns = index_in(found, rows).tolist(), *found.select([2, 3]).to_pydict().values()
            for row, revision, label in zip(*columns, strict=True):
                if row >= 0 and revision == retry.before.revisions[row]:
                    for route in label.split(","):
                        taken.setdefault(route, set()).add(row)
        return {route: np.array(sorted(own)) for route, own in taken.items()}

    def _is_ready(self, page: pa.Table, now: datetime) -> np.ndarray:
        """Which messages have waited long enough, or wait for a key that now has a row."""
        is_due = pc.less_equal(page["due_at"], pa.scalar(now, TIMESTAMP)).to_numpy()
        ready: np.ndarray = is_due.copy()
        waits, owners = pc.list_flatten(page["waits"]), pc.list_parent_indices(page["waits"])
        for dimension, cache in self._classifier.caches.items():
            own = pc.equal(pc.struct_field(waits, "dimension"), dimension)
            keys, rows = pc.struct_field(waits, "key").filter(own), owners.filter(own).to_numpy()
            if due := keys.filter(is_due[rows]).unique().to_pylist():
                cache.fetch(due)
            if len(keys):
                found = pa.array(cache.found(keys.unique().to_pylist()), pa.string())
                ready[rows[pc.is_in(keys, found).to_numpy()]] = True
        return ready

    def _retry(self, rows: pa.Table, before: LedgerState, now: datetime) -> ParkedRetry:
        waiting: dict[str, list[int]] = {}
        for row, waits in enumerate(rows["waits"].to_pylist()):
            for wait in waits:
                waiting.setdefault(wait["route"].decode(), []).append(row)
        is_due = np.array([at <= now for at in rows["due_at"].to_pylist()])
        stream = self._classifier.plan.name
        return ParkedRetry(
            Batch.stored(stream, rows),
            before,
            {route: np.array(own) for route, own in waiting.items()},
            rows["attempts"].to_numpy().astype(np.int64) + is_due,
            started_revisions(self._db.ledger, stream, rows) > before.revisions,
        )

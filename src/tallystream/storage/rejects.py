"""The table `_rejects`: each rejected message, with its class and reason."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from tallystream.batch import outcomes
from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.columns import POSITION_COLUMNS, RESOLVABLE_COLUMNS
from tallystream.clickhouse.base import Row, Table
from tallystream.clickhouse.quoting import one_of
from tallystream.clickhouse.types import LABEL, TIME
from tallystream.compiler.plans import CLASSES
from tallystream.errors import UsageError, suggest
from tallystream.rendering import plain
from tallystream.storage.database import Database
from tallystream.storage.ledger import LedgerState
from tallystream.storage.resolvable import AS_BYTES, ResolvableTable, unresolved

REJECTS = Table(
    "_rejects",
    {
        **RESOLVABLE_COLUMNS,
        "class": LABEL,
        "field": "String",
        "reason": LABEL,
        "rejected_at": TIME,
        "expires_at": "DateTime('UTC')",
    },
    order_by=list(POSITION_COLUMNS),
    engine="ReplacingMergeTree(revision)",
    ttl="expires_at",
)


class RejectsTable(ResolvableTable):
    table, outcome, usable_when_ahead = REJECTS, outcomes.REJECTED, True

    def write(self, classified: ClassifiedBatch, revisions: np.ndarray) -> None:
        """`revisions` are those that the ledger will give the batch's messages."""
        if not len(rows := classified.with_outcome(self.outcome)):
            return
        faults = [classified.faults[row] for row in rows.tolist()]
        self._insert(
            self._storable(classified.batch.take(rows)),
            LedgerState(classified.outcomes, revisions).take(rows),
            {
                "class": pa.array([fault.kind for fault in faults]),
                "field": pa.array([fault.field for fault in faults]),
                "reason": pa.array([fault.reason for fault in faults]),
            },
            {"rejected_at": datetime.now(UTC)},
        )

    def _times(self) -> Mapping[str, object]:
        kept = self._db.project.streams[self._stream].retention.rejects
        return {"expires_at": datetime.now(UTC) + kept}


def list_rejects(
    db: Database, streams: Sequence[str], kind: str | None = None, limit: int | None = None
) -> list[Row]:
    """Rejects in the order of their arrival. With a `limit`, the latest."""
    if kind is not None and kind not in CLASSES:
        raise UsageError(f"There is no class {kind!r}. {suggest(kind, CLASSES)}")
    rows = db.store.rows(
        f"""SELECT stream, source, partition, offset, class, field, reason, value AS raw, load_id,
            arrived_at
        FROM {unresolved(REJECTS, streams)} AND class IN {one_of([kind] if kind else CLASSES)}
        ORDER BY arrived_at DESC, stream DESC, source DESC, partition DESC, offset DESC
        {f"LIMIT {limit}" if limit else ""}""",
        AS_BYTES,
    )
    sources = {stream: db.sources(stream) for stream in streams}
    for row in rows:
        row |= {column: plain(value) for column, value in row.items() if isinstance(value, bytes)}
        row["source"] = sources[row["stream"]].get(row["source"], {}).get("name", "")
    return rows[::-1]

"""What is recorded and logged about a batch."""

import time
from collections import Counter

import numpy as np
import pyarrow as pa
import structlog

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.clickhouse.base import Row
from tallystream.compiler.plans import DIMENSION_GAP
from tallystream.storage.database import Database
from tallystream.storage.positions import POSITION

log = structlog.get_logger()

QUIET_SECONDS = 60
"""One warning is repeated no sooner than this."""
_COUNTS = ("delivered", "redelivered", "accepted", "skipped", "rejected", "parked", "written")


def ledger_entries(
    classified: ClassifiedBatch, revisions: np.ndarray, wanted: np.ndarray
) -> pa.Table:
    entries = classified.batch.rows.select([*POSITION, "load_id"])
    entries = entries.append_column("label", classified.labels())
    entries = entries.append_column("revision", pa.array(revisions))
    entries = entries.append_column("outcome", pa.array(classified.outcomes))
    return entries if wanted.all() else entries.filter(wanted)


def batch_row(batch: Batch, report: Report, snapshots: list[str]) -> Row:
    return {
        "stream": batch.stream,
        "load_id": batch.rows["load_id"][0].as_py(),
        "from_topic": batch.rows["sent_at"].null_count < len(batch),
        **{count: getattr(report, count) for count in _COUNTS},
        "snapshots": snapshots if report.delivered else [],
    }


class BatchLog:
    """No line holds a value of a message, but for the label of a skip, which is never private."""

    def __init__(self, db: Database, stream: str) -> None:
        self._log = log.bind(stream=stream)
        self._skips = db.project.streams[stream].skips
        self._said: dict[object, float] = {}
        self._unsaid: Counter[object] = Counter()

    def tell(self, classified: ClassifiedBatch, report: Report, seconds: float) -> None:
        if report.routed:
            self._log.debug("routed", rows=dict(report.routed))
            tables = sorted(
                {output.route.target for output in classified.outputs if len(output.rows)}
            )
            self._log.debug("flushed", rows=report.written, facts=tables, seconds=round(seconds, 3))
        dimensions = Counter(w.dimension for waits in classified.waits.values() for w in waits)
        for dimension, count in dimensions.items():
            self._warn("parked", count, dimension=dimension)
        for fault, count in Counter(classified.faults.values()).items():
            event = "dimension gap" if fault.kind == DIMENSION_GAP else "rejected"
            self._warn(
                event, count, **{"class": fault.kind}, field=fault.field, reason=fault.reason
            )
        for warning, count in report.warnings.items():
            self._warn("warning", count, check=warning)
        if self._skips and self._skips.expected is not None:
            for label, count in report.skips.items():
                if label not in self._skips.expected:
                    self._warn(
                        "skipped an unexpected value", count, field=self._skips.by, value=label
                    )

    def _warn(self, event: str, count: int, **details: str) -> None:
        """Counts that are held back are added to the next line."""
        key, now = (event, *details.values()), time.monotonic()
        if len(self._unsaid) > 1000:
            self._said, self._unsaid = {}, Counter()
        self._unsaid[key] += count
        if now - self._said.get(key, -QUIET_SECONDS) >= QUIET_SECONDS:
            self._log.warning(event, messages=self._unsaid[key], **details)
            self._said[key], self._unsaid[key] = now, 0

"""The log lines of a batch."""

import time
from collections import Counter

import structlog

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.report import Report
from tallystream.compiler.plans import DIMENSION_GAP
from tallystream.storage.database import Database
from tallystream.storage.erasures import ERASED

log = structlog.get_logger()

QUIET_SECONDS = 60
"""One warning is repeated no sooner than this."""


class BatchLog:
    """No line holds a value of a message, except the label of a skip, which is never private."""

    def __init__(self, db: Database, stream: str) -> None:
        self._log = log.bind(stream=stream)
        self._skips = db.project.streams[stream].skips
        self._logged_at: dict[object, float] = {}
        self._unlogged: Counter[object] = Counter()

    def log_batch(self, classified: ClassifiedBatch, report: Report, seconds: float) -> None:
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
                if label not in (*self._skips.expected, ERASED):
                    self._warn(
                        "skipped an unexpected value", count, field=self._skips.by, value=label
                    )

    def _warn(self, event: str, count: int, **details: str) -> None:
        """Counts that are not logged now are added to the next line."""
        key, now = (event, *details.values()), time.monotonic()
        if len(self._unlogged) > 1000:
            self._logged_at, self._unlogged = {}, Counter()
        self._unlogged[key] += count
        if now - self._logged_at.get(key, -QUIET_SECONDS) >= QUIET_SECONDS:
            self._log.warning(event, messages=self._unlogged[key], **details)
            self._logged_at[key], self._unlogged[key] = now, 0

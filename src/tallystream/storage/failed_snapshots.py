"""The table `_failed_snapshots`: those of which a batch had only rejects.

monitoring/panels.py lists one as failed until `_batches` has a message of it that passed.
"""

from datetime import datetime

from tallystream.batch.classified import ClassifiedBatch
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.types import LABEL, TIME

FAILED_SNAPSHOTS = Table(
    "_failed_snapshots",
    {"stream": LABEL, "snapshot": "String", "at": TIME, "load_id": LABEL},
    order_by=["stream", "snapshot", "at"],
    engine="ReplacingMergeTree()",
    ttl="toDateTime(at) + INTERVAL 400 DAY",
)
"""`snapshot` is empty where no message of the batch gave a readable one."""


def write_failed_snapshots(store: Store, classified: ClassifiedBatch, at: datetime) -> None:
    batch = classified.batch
    rows = [
        {"stream": batch.stream, "snapshot": name, "load_id": batch.rows["load_id"][0].as_py()}
        for name in classified.failed_snapshots
    ]
    store.insert(FAILED_SNAPSHOTS.name, [{**row, "at": at} for row in rows])

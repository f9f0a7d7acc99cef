"""The table `_batches`: the counts of each batch, for the health page."""

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.types import LABEL, TIME

BATCHES = Table(
    "_batches",
    {
        "stream": LABEL,
        "at": TIME,
        "id": "UInt64",
        "load_id": LABEL,
        "from_topic": "Bool",
        "delivered": "UInt64",
        "redelivered": "UInt64",
        "accepted": "UInt64",
        "skipped": "UInt64",
        "rejected": "UInt64",
        "parked": "UInt64",
        "written": "UInt64",
        "snapshots": "Array(String)",
    },
    order_by=["stream", "at", "id"],
    engine="ReplacingMergeTree()",
    partition_by="toYYYYMM(at)",
)

"""The table `_keys`: undeclared keys and failing values seen in samples."""

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.types import LABEL, TIME

KEYS = Table(
    "_keys",
    {
        "stream": LABEL,
        "path": "Array(String)",
        "type": "String",
        "unit": "String",
        "example": "SimpleAggregateFunction(anyLast, String)",
        "first_seen": f"SimpleAggregateFunction(min, {TIME})",
        "last_seen": f"SimpleAggregateFunction(max, {TIME})",
    },
    order_by=["stream", "path", "type", "unit"],
    engine="AggregatingMergeTree()",
    ttl="toDateTime(last_seen) + INTERVAL 3 DAY",
)

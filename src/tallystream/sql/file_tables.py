"""The tables that remember loaded files, and what messages hold beyond their contract."""

from tallystream.sql.tables import LABEL, TIME
from tallystream.store.base import Table

FILES = Table(
    "_files",
    {
        "stream": LABEL,
        "digest": "UInt64",
        "last": "Int64",
        "size": "UInt64",
        "unfinished": "UInt64",
        "sources": "Array(UInt64)",
        "firsts": "Array(Int64)",
        "name": "String",
    },
    order_by=["stream", "digest"],
    engine="ReplacingMergeTree()",
)
FILE_LINES = Table(
    "_file_lines",
    {
        "stream": LABEL,
        "line": "Int64 CODEC(Delta, LZ4)",
        "file": "UInt64",
        "digest": "UInt64",
    },
    order_by=["stream", "line", "file"],
    engine="ReplacingMergeTree()",
)
FILE_SAMPLES = Table(
    "_file_samples",
    {"stream": LABEL, "file": "UInt64", "hashes": "Array(UInt64)", "up_to": "UInt64"},
    order_by=["stream", "file"],
    engine="ReplacingMergeTree()",
)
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
TABLES = (FILES, FILE_LINES, FILE_SAMPLES, KEYS)

"""The tables `_files`, `_file_lines` and `_file_samples`, which recognise a loaded file."""

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.types import LABEL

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

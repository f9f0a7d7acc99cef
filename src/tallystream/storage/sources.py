"""The table `_sources`: the topics and files that each stream has read."""

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.types import LABEL, TIME

SOURCES = Table(
    "_sources",
    {"stream": LABEL, "source": "UInt64", "kind": LABEL, "name": "String", "seen_at": TIME},
    order_by=["stream", "source"],
    engine="ReplacingMergeTree()",
)

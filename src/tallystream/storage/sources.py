"""The table `_sources`: the topics and files that each stream has read."""

from datetime import UTC, datetime

from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import LABEL, TIME

SOURCES = Table(
    "_sources",
    {"stream": LABEL, "source": "UInt64", "kind": LABEL, "name": "String", "seen_at": TIME},
    order_by=["stream", "source"],
    engine="ReplacingMergeTree()",
)


def read_sources(store: Store, stream: str) -> dict[int, Row]:
    """The `kind` (`topic` or `file`), `name` and `seen_at` of each source, oldest first."""
    rows = store.rows(f"""
        SELECT source, kind, name, seen_at FROM {SOURCES.name} FINAL
        WHERE stream = {literal(stream)} ORDER BY seen_at""")
    return {row["source"]: row for row in rows}


def add_source(store: Store, stream: str, source: int, kind: str, name: str) -> None:
    if source not in read_sources(store, stream):
        row = {"stream": stream, "source": source, "kind": kind, "name": name}
        store.insert(SOURCES.name, [{**row, "seen_at": datetime.now(UTC)}])

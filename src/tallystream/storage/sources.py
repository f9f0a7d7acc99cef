"""The table `_sources`: the topics, files and HTTP intake that each stream has read."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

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
    """The `kind` (`topic`, `file` or `http`), `name` and `seen_at` of each source, oldest first."""
    rows = store.rows(f"""
        SELECT source, kind, name, seen_at FROM {SOURCES.name} FINAL
        WHERE stream = {literal(stream)} ORDER BY seen_at""")
    return {row["source"]: row for row in rows}


def add_sources(store: Store, stream: str, kind: str, names: Mapping[int, str]) -> None:
    """Each new source gets a later `seen_at`, since their order decides ties in a dimension."""
    known, now = read_sources(store, stream), datetime.now(UTC)
    new = [source for source in names if source not in known]
    rows = [
        {
            "stream": stream,
            "source": source,
            "kind": kind,
            "name": names[source],
            "seen_at": now + timedelta(microseconds=index),
        }
        for index, source in enumerate(new)
    ]
    store.insert(SOURCES.name, rows)

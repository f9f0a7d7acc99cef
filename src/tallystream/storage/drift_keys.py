"""The table `_keys`: undeclared keys and failing values seen in samples."""

from datetime import datetime

from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import EPOCH, literal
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


def write_keys(store: Store, rows: list[Row]) -> None:
    store.insert(KEYS.name, rows)


def read_keys(store: Store, stream: str, since: datetime = EPOCH) -> list[Row]:
    """Each `path`, `type` and `unit` that was seen after a time, with an example as `shown`."""
    return store.rows(f"""
        SELECT path, type, unit, max(example) AS shown, min(first_seen) AS since FROM {KEYS.name}
        WHERE stream = {literal(stream)} GROUP BY ALL HAVING max(last_seen) > {literal(since)}
        ORDER BY path, since""")


def delete_keys(store: Store, stream: str) -> None:
    store.delete(KEYS.name, f"stream = {literal(stream)}")

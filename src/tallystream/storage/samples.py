"""The table `_samples`: each topic's end offsets over time. monitoring/panels.py also reads it."""

from collections.abc import Sequence
from datetime import datetime

from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import LABEL, TIME

SAMPLES = Table(
    "_samples",
    {
        "stream": LABEL,
        "at": f"{TIME} CODEC(Delta, ZSTD)",
        "source": "UInt64",
        "consumer_group": LABEL,
        "ends": "Array(Int64) CODEC(ZSTD)",
        "produced": "Int64 CODEC(Delta, ZSTD)",
        "landed": "Int64 CODEC(Delta, ZSTD)",
        "lag": "Int64",
        "waiting_since": f"{TIME} CODEC(Delta, ZSTD)",
    },
    order_by=["stream", "at"],
    partition_by="toYYYYMM(at)",
    ttl="toDateTime(at) + INTERVAL 90 DAY",
    settings={"ttl_only_drop_parts": 1},
)
"""A topic's end offsets, by partition, beside how far the ledger and the group were just before.

`produced` and `landed` are running totals of offsets within one source. `waiting_since` is the
first sample that saw an offset which is still unread.
"""


def write_samples(store: Store, rows: list[Row]) -> None:
    store.insert(SAMPLES.name, rows)


def latest_samples(store: Store, streams: Sequence[str]) -> list[Row]:
    """The newest sample of each stream that has one."""
    selects = [
        f"""(SELECT *, dateDiff('second', waiting_since, at) AS lag_seconds
            FROM {SAMPLES.name} WHERE stream = {literal(stream)} ORDER BY at DESC LIMIT 1)"""
        for stream in streams
    ]
    return store.rows(" UNION ALL ".join(selects)) if streams else []


def last_read_whole(store: Store, latest: Sequence[Row]) -> dict[str, datetime]:
    """By stream, the time of the last sample whose end offsets have all been read."""
    selects = [
        f"""(SELECT stream, at FROM {SAMPLES.name}
            WHERE stream = {literal(row["stream"])} AND at < {literal(row["waiting_since"])}
            ORDER BY at DESC LIMIT 1)"""
        for row in latest
        if row["lag"]
    ]
    earlier = store.rows(" UNION ALL ".join(selects)) if selects else []
    return {row["stream"]: row["at"] for row in (*earlier, *(it for it in latest if not it["lag"]))}


def first_beyond(store: Store, previous: Row, source: int, positions: list[int]) -> datetime | None:
    """The time of the first sample with an end offset beyond its partition's position."""
    since: datetime | None = store.rows(f"""
        SELECT minOrNull(at) AS since FROM {SAMPLES.name}
        WHERE stream = {literal(previous["stream"])} AND source = {source}
            AND at >= {literal(previous["waiting_since"])}
            AND arrayExists((end, position) -> end > position,
                ends, arrayResize({literal(positions)}, length(ends)))""")[0]["since"]
    return since

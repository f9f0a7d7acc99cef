"""The table `_batches`: the counts of each batch. monitoring/panels.py also selects from it."""

from collections.abc import Sequence
from datetime import UTC, datetime

from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import literal, micros, one_of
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
_COUNTS = ("delivered", "redelivered", "accepted", "skipped", "rejected", "parked", "written")
_TOTAL = 2**64 - 1
"""The `id` of a row that holds all of a stream's redeliveries up to its time."""
MAX_OLD = 50_000
"""How many old rows a stream may gather before they are dropped. Dropping rewrites a month's."""


def write_batch(
    store: Store, batch: Batch, number: int, at: datetime, counts: Report, snapshots: list[str]
) -> None:
    """A retry has the same `number` and time, and replaces the row."""
    if counts.delivered or counts.written or snapshots:
        row = {
            "stream": batch.stream,
            "load_id": batch.rows["load_id"][0].as_py(),
            "from_topic": batch.rows["sent_at"].null_count < len(batch),
            **{count: getattr(counts, count) for count in _COUNTS},
            "snapshots": snapshots,
        }
        store.insert(BATCHES.name, [{**row, "at": at, "id": number}])


def write_reprocessed(store: Store, stream: str, written: int, snapshots: list[str]) -> None:
    """For what a change has written from stored messages, so that Freshness counts it."""
    if written or snapshots:
        row = {"stream": stream, "at": datetime.now(UTC), "written": written}
        store.insert(BATCHES.name, [{**row, "snapshots": snapshots}])


def redeliveries(store: Store, stream: str, condition: str = "true") -> int:
    [row] = store.rows(f"""
        WITH maxIf(at, id = {_TOTAL}) AS totalled
        SELECT argMaxIf(redelivered, at, id = {_TOTAL}) + arraySum(
            (n, time) -> n * (time > totalled), groupArray(redelivered), groupArray(at)) AS count
        FROM {BATCHES.name} FINAL
        WHERE stream = {literal(stream)} AND redelivered > 0 AND {condition}""")
    return int(row["count"])


def drop_old_batches(store: Store, before: datetime) -> None:
    """Keeps each stream's total of redeliveries, its last rows, and each snapshot's first."""
    old = f"at < {literal(before)}"
    for crowded in store.rows(f"""
        SELECT stream FROM {BATCHES.name} WHERE {old} GROUP BY stream
        HAVING count() > {MAX_OLD} + uniqExactArray(snapshots)"""):
        stream = crowded["stream"]
        own = f"stream = {literal(stream)} AND {old}"
        [last] = store.rows(f"""
            SELECT maxIf(at, redelivered > 0) AS repeat, maxIf(at, delivered > 0) AS delivery,
                maxIf(at, written > 0) AS write, max(at) AS batch
            FROM {BATCHES.name} WHERE {own}""")
        if total := redeliveries(store, stream, old):
            row = {"stream": stream, "at": last["repeat"], "id": _TOTAL}
            store.insert(BATCHES.name, [{**row, "delivered": total, "redelivered": total}])
        firsts = store.rows(f"""
            SELECT min(at) AS first FROM {BATCHES.name} ARRAY JOIN snapshots AS snapshot
            WHERE {own} GROUP BY snapshot""")
        kept = {*last.values(), *(row["first"] for row in firsts)}
        times = one_of(map(micros, kept))
        store.delete(BATCHES.name, f"{own} AND toUnixTimestamp64Micro(at) NOT IN {times}")


def last_deliveries(store: Store, streams: Sequence[str]) -> dict[str, datetime]:
    """When the last batch of messages was stored, for each stream that has had one."""
    selects = [
        f"SELECT {literal(stream)} AS name, at FROM ({last_batch_at(stream, 'delivered > 0')})"
        for stream in streams
    ]
    rows = store.rows(" UNION ALL ".join(selects)) if streams else []
    return {row["name"]: row["at"] for row in rows}


def last_batch_at(stream: str, condition: str = "true") -> str:
    """SQL for the time `at`. For one stream, the engine reads backwards and stops at once."""
    return f"""
        SELECT at FROM {BATCHES.name} WHERE stream = {literal(stream)} AND {condition}
        ORDER BY at DESC LIMIT 1"""

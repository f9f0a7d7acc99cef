"""The table `_raw`: every delivery, as it came. monitoring/panels.py also selects from it."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.columns import MESSAGE_COLUMNS, POSITION_COLUMNS
from tallystream.batch.model import SCHEMA, WITHHELD, Batch
from tallystream.batch.staging import typed
from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import literal, one_of
from tallystream.storage.database import Database
from tallystream.storage.ledger import Span
from tallystream.storage.messages import AS_BYTES
from tallystream.storage.positions import POSITION, Position, within

RAW = Table(
    "_raw",
    {**MESSAGE_COLUMNS, "redelivered": "Bool", "expires_at": "DateTime('UTC')"},
    order_by=list(POSITION_COLUMNS),
    partition_by="toDate(expires_at)",
    ttl="expires_at",
    shard_by=["source", "partition"],
    settings={"ttl_only_drop_parts": 1},
)


class RawWriter:
    """Writes on a thread and a connection of its own, while the batch is being classified."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._engine = db.store.engine()
        self._thread = ThreadPoolExecutor(1, "raw")

    def start(self, batch: Batch, redelivered: np.ndarray) -> Future[None]:
        return self._thread.submit(self._write, batch, redelivered)

    def _write(self, batch: Batch, redelivered: np.ndarray) -> None:
        """Of a private stream it stores positions and times alone."""
        stream = batch.stream
        private = self._db.plans[stream].private
        stored = [c for c in SCHEMA.names if not (private and c in ("value", "key", "headers"))]
        rows, columns = typed(batch.rows, stored)
        kept = int(self._db.project.streams[stream].retention.raw.total_seconds())
        arrived = f"toUnixTimestamp64Second({columns['arrived_at']})"
        columns |= {
            "stream": literal(stream),
            "redelivered": "toBool(assumeNotNull(again))",
            "expires_at": f"toDateTime({arrived} + {kept}, 'UTC')",
        }
        if private:
            columns["encoding"] = literal(WITHHELD)
        # chDB finds the table by the name of this variable.
        raw_rows = rows.append_column("again", pa.array(redelivered))  # noqa: F841
        select = f"SELECT {', '.join(columns.values())} FROM Python(raw_rows)"
        self._db.store.write(RAW.name, list(columns), select, self._engine)

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.close()


def as_first_arrived(db: Database, batch: Batch) -> Batch:
    """Gives messages that came before, with no outcome yet, that arrival's time and load id.

    Rows that a crashed attempt wrote are then written again with the same values.
    """
    found = db.store.query(f"""
        SELECT source, partition, offset, min(arrived_at) AS first_at,
            toString(argMin(load_id, arrived_at)) AS first_load
        FROM {RAW.name} WHERE stream = {literal(batch.stream)} AND {within(batch.rows)}
        GROUP BY source, partition, offset""")
    if not len(found):
        return batch
    ours = batch.rows.select(POSITION).append_column("row", pa.array(np.arange(len(batch))))
    joined = ours.join(found, list(POSITION)).sort_by("row")
    for column, first in (("arrived_at", "first_at"), ("load_id", "first_load")):
        given = batch.rows[column]
        batch = batch.with_column(column, pc.coalesce(joined[first].cast(given.type), given))
    return batch


def delivered_twice(store: Store, stream: str, positions: pa.Table) -> pa.Table:
    """The positions, among these and between them, that have more than one delivery."""
    return store.query(f"""
        SELECT source, partition, offset FROM {RAW.name}
        WHERE stream = {literal(stream)} AND {within(positions)}
        GROUP BY source, partition, offset HAVING count() > 1""")


def deliveries(store: Store, stream: str, position: Position) -> list[Row]:
    """The `arrived_at`, `load_id` and `value` of each delivery of one message, oldest first."""
    select = f"""
        SELECT arrived_at, load_id, value FROM {RAW.name}
        WHERE (stream, source, partition, offset) = {literal((stream, *position))}
        ORDER BY arrived_at"""
    return [row | {"load_id": row["load_id"].decode()} for row in store.rows(select, AS_BYTES)]


def first_deliveries(store: Store, batch: Batch) -> dict[int, Row]:
    """By offset, for a batch of one partition."""
    rows = store.query(
        f"""SELECT offset, sent_at, key, value, toBool(encoding = '{WITHHELD}') AS withheld
        FROM {RAW.name} WHERE stream = {literal(batch.stream)} AND {within(batch.rows)}
        ORDER BY redelivered, arrived_at LIMIT 1 BY offset""",
        AS_BYTES,
    )
    return {row["offset"]: row for row in rows.to_pylist()}


def raw_ends(store: Store, stream: str, spans: Sequence[Span]) -> dict[int, int]:
    """For each partition with a row in one of some spans, the offset after the last."""
    conditions = [
        f"(source = {span.source} AND partition = {span.partition} "
        f"AND offset >= {span.first} AND offset < {span.until})"
        for span in spans
    ]
    rows = store.rows(f"""
        SELECT partition, max(offset) + 1 AS until FROM {RAW.name}
        WHERE stream = {literal(stream)} AND ({" OR ".join(conditions) or "false"})
        GROUP BY partition""")
    return {row["partition"]: row["until"] for row in rows}


def count_shared(store: Store, stream: str, sources: list[int], sha256s: set[str]) -> list[Row]:
    """For each `source`: its `messages`, and how many of some values are `shared` with it."""
    return store.rows(f"""
        SELECT source, count() AS messages,
            uniqExactIf(value, hex(SHA256(value)) IN {one_of(sha256s)}) AS shared
        FROM {RAW.name} WHERE stream = {literal(stream)} AND source IN {one_of(sources)}
        GROUP BY source""")

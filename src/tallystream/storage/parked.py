"""The table `_parked`: messages that wait for a dimension's row."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from tallystream.batch import outcomes
from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.columns import POSITION_COLUMNS, RESOLVABLE_COLUMNS
from tallystream.batch.model import PARKED_VALUES, SCHEMA, TIMESTAMP
from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import literal, names
from tallystream.clickhouse.types import TIME
from tallystream.project.model import Parking
from tallystream.storage.copies import insert_copies, list_rows
from tallystream.storage.ledger import LedgerState
from tallystream.storage.positions import POSITION, rows_at, within
from tallystream.storage.resolvable import ResolvableTable, pages, unresolved

PARKED = Table(
    "_parked",
    {
        **RESOLVABLE_COLUMNS,
        "waits": "Array(Tuple(route String, dimension String, key String))",
        "attempts": "UInt32",
        "due_at": TIME,
        "written_at": "DateTime('UTC')",
    },
    order_by=list(POSITION_COLUMNS),
    engine="ReplacingMergeTree(revision)",
    ttl="written_at + INTERVAL 1 DAY WHERE resolved",
)
_WAITS = pa.list_(pa.struct(dict.fromkeys(("route", "dimension", "key"), pa.string())))


class ParkedTable(ResolvableTable):
    table, outcome, usable_when_ahead = PARKED, outcomes.PARKED, False

    def write(
        self, classified: ClassifiedBatch, revisions: np.ndarray, attempts: np.ndarray | None = None
    ) -> None:
        """`revisions` are those that the ledger will give the batch's messages."""
        if not len(rows := classified.with_outcome(self.outcome)):
            return
        tried = np.zeros(len(rows), np.int64) if attempts is None else attempts[rows]
        waits = [classified.waits[row] for row in rows.tolist()]
        now, dimensions = datetime.now(UTC), self._db.project.dimensions
        due = [
            now + min(_wait_after(dimensions[wait.dimension].parking, count) for wait in own)
            for own, count in zip(waits, tried.tolist(), strict=True)
        ]
        self._insert(
            self._messages(classified, rows),
            LedgerState(classified.outcomes, revisions).take(rows),
            {
                "waits": pa.array([[tuple(wait) for wait in own] for own in waits], _WAITS),
                "attempts": pa.array(tried),
                "due_at": pa.array(due, TIMESTAMP),
            },
            {},
        )

    def summary(self, now: datetime) -> Row | None:
        """How many messages are `due`, and a `fingerprint` of all. None if none is parked."""
        # This is asked every second, and a bare count costs the engine next to nothing.
        if not self._db.store.rows(f"SELECT count() AS stored FROM {PARKED.name}")[0]["stored"]:
            return None
        [summary] = self._db.store.rows(f"""
            SELECT count() AS parked, countIf(due_at <= {literal(now)}) AS due,
                sum(cityHash64(source, partition, offset, revision)) AS fingerprint
            FROM {unresolved(PARKED, [self._stream])}""")
        return summary if summary["parked"] else None

    def waiting(self) -> Iterator[pa.Table]:
        """Pages of each parked message's position, `waits` and `due_at`."""
        return pages(self._db.store, PARKED, self._stream, [*POSITION, "waits", "due_at"])

    def read(self, positions: pa.Table) -> Iterator[tuple[pa.Table, LedgerState]]:
        """The whole rows of some parked messages."""
        columns = [*SCHEMA.names, "waits", "attempts", "due_at"]
        return self.confirmed(columns, f"{within(positions)} AND {rows_at(positions, prefix='')}")

    def _messages(self, classified: ClassifiedBatch, rows: np.ndarray) -> pa.Table:
        """A private stream parks the values that its routes need, in place of the text."""
        batch, plan = classified.batch.take(rows), self._db.plans[self._stream]
        stored = self._storable(batch)
        if not plan.private:
            return stored
        texts = [f"{{{','.join(classified.parked_values[row])}}}".encode() for row in rows.tolist()]
        stored = stored.drop_columns("encoding").append_column("value", pa.array(texts))
        stored = stored.append_column("encoding", pa.repeat(PARKED_VALUES, len(rows)))
        return stored.append_column("key", batch.rows["key"]) if plan.reads_key else stored

    def _times(self) -> Mapping[str, object]:
        return {"written_at": datetime.now(UTC)}


def _wait_after(parking: Parking, attempts: int) -> timedelta:
    seconds = parking.wait.total_seconds() * 2 ** min(attempts, 40)
    return timedelta(seconds=min(seconds, parking.longest_wait.total_seconds()))


def count_with_values(store: Store, stream: str, kept_keys: Sequence[str]) -> int:
    """The parked messages that hold values under another key than these."""
    rows = f"{unresolved(PARKED)} AND {_has_values(stream, kept_keys)}"
    return int(store.rows(f"SELECT count() AS n FROM {rows}")[0]["n"])


def list_with_values(store: Store, stream: str, kept_keys: Sequence[str]) -> str | None:
    """A condition for the rows that now hold such values, which no later row meets. Or None."""
    identity = f"{names(POSITION)}, revision, ifNull(value, '')"
    return list_rows(store, PARKED, _has_values(stream, kept_keys), identity)


def delete_values(store: Store, rows: str) -> None:
    """The messages stay parked, with an attempt due that rejects them for lack of their values."""
    emptied = {
        "value": literal("{}"),
        "key": "NULL",
        "waits": "arrayMap(wait -> (wait.1, wait.2, ''), waits)",
        "due_at": literal(datetime.now(UTC)),
    }
    insert_copies(store, PARKED, emptied, f"FINAL WHERE {rows}")
    store.delete(PARKED.name, rows)


def _has_values(stream: str, kept_keys: Sequence[str]) -> str:
    return (
        f"stream = {literal(stream)} AND encoding = {literal(PARKED_VALUES)} "
        f"AND NOT hasAll({literal(list(kept_keys))}, JSONExtractKeys(ifNull(value, '')))"
    )


def parked_groups(store: Store, streams: Sequence[str]) -> list[Row]:
    """The keys that messages wait for, the one with the most messages first."""
    return store.rows(f"""
        SELECT stream, wait.dimension AS dimension, wait.key AS key,
            uniqExact({names(POSITION)}) AS messages, max(attempts) AS attempts,
            min(arrived_at) AS since
        FROM (
            SELECT stream, {names(POSITION)}, attempts, arrived_at, arrayJoin(waits) AS wait
            FROM {unresolved(PARKED, streams)})
        GROUP BY stream, dimension, key
        ORDER BY messages DESC, stream, dimension, key LIMIT 1000""")


def parked_by_dimension(store: Store, streams: Sequence[str] | None = None) -> list[Row]:
    return store.rows(f"""
        SELECT stream, arrayJoin(arrayDistinct(waits.dimension)) AS dimension, count() AS messages,
            min(arrived_at) AS since, max(attempts) AS attempts, min(due_at) AS due_at
        FROM {unresolved(PARKED, streams)}
        GROUP BY ALL ORDER BY messages DESC, stream, dimension""")

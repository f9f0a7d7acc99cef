"""Writes rejected and parked messages, and resolves those that have moved on."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from tallystream.batch import outcomes
from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import PARKED as PARKED_VALUES
from tallystream.batch.model import TIMESTAMP, WITHHELD, Batch
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name
from tallystream.project.model import Parking
from tallystream.storage import ledger
from tallystream.storage.database import Database
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import POSITION
from tallystream.storage.rejects import REJECTS
from tallystream.storage.resolvable import row_revisions

_WAITS = pa.list_(pa.struct(dict.fromkeys(("route", "dimension", "key"), pa.string())))


def wait_after(parking: Parking, attempts: int) -> timedelta:
    seconds = parking.wait.total_seconds() * 2 ** min(attempts, 40)
    return timedelta(seconds=min(seconds, parking.longest_wait.total_seconds()))


class Holding:
    def __init__(
        self, db: Database, stream: str, engine: Engine, into: Mapping[str, str] | None = None
    ) -> None:
        """`into` names other tables to write to, by the names of those that they stand in for."""
        self._into = into or {}
        self._db = db
        self._plan = db.plans[stream]
        self._engine = engine
        self._retention = db.project.streams[stream].retention.rejects

    def reject(self, classified: ClassifiedBatch, revisions: np.ndarray) -> None:
        rows = classified.with_outcome(outcomes.REJECTED)
        if not len(rows):
            return
        faults = [classified.faults[row] for row in rows.tolist()]
        held = self._storable(classified.batch.take(rows))
        now = datetime.now(UTC)
        self._write(
            REJECTS,
            held,
            {
                "revision": pa.array(row_revisions(revisions[rows], classified.outcomes[rows])),
                "class": pa.array([fault.kind for fault in faults]),
                "field": pa.array([fault.field for fault in faults]),
                "reason": pa.array([fault.reason for fault in faults]),
            },
            {"rejected_at": now, "expires_at": now + self._retention},
        )

    def park(
        self, classified: ClassifiedBatch, revisions: np.ndarray, attempts: np.ndarray
    ) -> None:
        rows = classified.with_outcome(outcomes.PARKED)
        if not len(rows):
            return
        batch = classified.batch.take(rows)
        held = self._storable(batch)
        if self._plan.private:
            memos = [
                f"{{{','.join(classified.parked_values[row])}}}".encode() for row in rows.tolist()
            ]
            held = held.drop_columns("encoding").append_column("value", pa.array(memos))
            held = held.append_column("encoding", pa.repeat(PARKED_VALUES, len(rows)))
            if self._plan.reads_key:
                held = held.append_column("key", batch.rows["key"])
        waits = [classified.waits[row] for row in rows.tolist()]
        now, dimensions = datetime.now(UTC), self._db.project.dimensions
        due = [
            now + min(wait_after(dimensions[wait.dimension].parking, tried) for wait in own)
            for own, tried in zip(waits, attempts[rows].tolist(), strict=True)
        ]
        revision = row_revisions(revisions[rows], classified.outcomes[rows], attempts[rows])
        self._write(
            PARKED,
            held,
            {
                "revision": pa.array(revision),
                "waits": pa.array([[tuple(wait) for wait in own] for own in waits], _WAITS),
                "attempts": pa.array(attempts[rows]),
                "due_at": pa.array(due, TIMESTAMP),
            },
            {"written_at": now},
        )

    def resolve(self, table: Table, positions: pa.Table, standing: ledger.LedgerState) -> None:
        """Records that these messages now stand otherwise in the ledger."""
        if len(positions):
            now = datetime.now(UTC)
            times = (
                {"written_at": now} if table is PARKED else {"expires_at": now + self._retention}
            )
            revision = pa.array(row_revisions(standing.revisions, standing.outcomes))
            constants = {"resolved": True, **times}
            self._write(table, positions.select(POSITION), {"revision": revision}, constants)

    def _storable(self, batch: Batch) -> pa.Table:
        if not self._plan.private:
            return batch.rows
        withheld = batch.with_column("encoding", pa.repeat(WITHHELD, len(batch)))
        return withheld.rows.drop_columns(["value", "key", "headers"])

    def _write(
        self,
        table: Table,
        rows: pa.Table,
        columns: dict[str, pa.Array],
        constants: dict[str, object],
    ) -> None:
        for column, values in columns.items():
            rows = rows.append_column(column, values)
        self._engine.stage("held", rows)
        given = {column: name(column) for column in rows.column_names}
        given |= {
            c: literal(value) for c, value in {"stream": self._plan.name, **constants}.items()
        }
        select = ", ".join(
            f"CAST({sql}, {literal(table.type_of(column))}) AS _{column}"
            for column, sql in given.items()
        )
        target = self._into.get(table.name, table.name)
        self._db.store.write(target, list(given), f"SELECT {select} FROM held", self._engine)

"""What `_rejects` and `_parked` share.

Each holds a row for every message that has its outcome. When the message gets another outcome, a
row of a higher revision with `resolved` set replaces it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tallystream.batch.model import WITHHELD, Batch
from tallystream.batch.outcomes import precedence
from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name, names, one_of
from tallystream.storage.database import Database
from tallystream.storage.ledger import LedgerState
from tallystream.storage.messages import AS_BYTES
from tallystream.storage.positions import POSITION, Position, last_position

PAGE_ROWS = 10_000


def unresolved(table: Table, streams: Sequence[str] | None = None) -> str:
    """What follows FROM to read the messages that are rejected, or parked, now."""
    chosen = "true" if streams is None else f"stream IN {one_of(streams)}"
    return f"{table.name} FINAL WHERE {chosen} AND NOT resolved"


def row_at(
    store: Store, table: Table, stream: str, position: Position, columns: Sequence[str]
) -> Row | None:
    """One message's unresolved row."""
    rows = store.rows(
        f"""SELECT {names(columns)} FROM {unresolved(table, [stream])}
        AND ({names(POSITION)}) = {literal(position)}""",
        AS_BYTES if "value" in columns else None,
    )
    return rows[0] if rows else None


def pages(
    store: Store, table: Table, stream: str, columns: Sequence[str], condition: str = "true"
) -> Iterator[pa.Table]:
    """A stream's unresolved rows, in the order of their positions."""
    beyond = "true"
    while rows := store.query(
        f"""SELECT {names(columns)} FROM {unresolved(table, [stream])}
        AND {beyond} AND ({condition}) ORDER BY stream, {names(POSITION)} LIMIT {PAGE_ROWS}""",
        AS_BYTES if "value" in columns else None,
    ):
        source, partition, offset = last_position(rows)
        # Spelled out, since the index cannot use a comparison of tuples.
        beyond = f"""(source > {source} OR source = {source} AND (
            partition > {partition} OR partition = {partition} AND offset > {offset}))"""
        yield rows


class ResolvableTable(ABC):
    """One stream's rows in such a table."""

    table: ClassVar[Table]
    outcome: ClassVar[int]
    usable_when_ahead: ClassVar[bool]
    """Whether a row can be used although the ledger does not have its revision yet."""

    def __init__(self, db: Database, stream: str, engine: Engine, into: str | None = None) -> None:
        """With `into`, rows are written to a scratch table of the same columns."""
        self._db = db
        self._stream = stream
        self._engine = engine
        self._into = into or self.table.name

    def resolve_changed(self, positions: pa.Table, before: LedgerState, after: LedgerState) -> None:
        """Resolves the messages that had this table's outcome, and now have another."""
        changed = (before.outcomes == self.outcome) & (after.outcomes != self.outcome)
        self._resolve(positions, after, changed)

    def confirmed(
        self, columns: Sequence[str], condition: str = "true", *, resolve_others: bool = True
    ) -> Iterator[tuple[pa.Table, LedgerState]]:
        """Pages of the rows that the ledger agrees with, and the ledger's state for them.

        A crash or another worker can leave a row behind the ledger, or ahead of it.
        """
        wanted = [*columns, "revision"]
        for rows in pages(self._db.store, self.table, self._stream, wanted, condition):
            state = self._db.ledger.states(self._stream, rows)
            recorded = state.revisions >= rows["revision"].to_numpy().astype(np.int64) >> 32
            agreed = state.outcomes == self.outcome
            if resolve_others:
                self._resolve(rows, state, recorded & ~agreed)
            if (kept := agreed & (recorded | self.usable_when_ahead)).any():
                yield rows.filter(kept), state.take(kept)

    @abstractmethod
    def _times(self) -> Mapping[str, object]:
        """The columns by which a row that is written now expires."""

    def _resolve(self, positions: pa.Table, state: LedgerState, chosen: np.ndarray) -> None:
        if chosen.any():
            rows = positions.select(POSITION).filter(chosen)
            self._insert(rows, state.take(chosen), {}, {"resolved": True})

    def _storable(self, batch: Batch) -> pa.Table:
        """A private stream's messages are stored without their text."""
        if not self._db.plans[self._stream].private:
            return batch.rows
        withheld = batch.with_column("encoding", pa.repeat(WITHHELD, len(batch)))
        return withheld.rows.drop_columns(["value", "key", "headers"])

    def _insert(
        self,
        rows: pa.Table,
        state: LedgerState,
        columns: Mapping[str, pa.Array],
        constants: Mapping[str, object],
    ) -> None:
        # Rows are ordered as the ledger orders its entries, so the two agree when workers race.
        revisions = (state.revisions.astype(np.int64) << 32) | (precedence(state.outcomes) << 28)
        revisions |= columns["attempts"].to_numpy() if "attempts" in columns else 0
        for column, values in {"revision": pa.array(revisions), **columns}.items():
            rows = rows.append_column(column, values)
        self._engine.stage("written", rows)
        constants = {"stream": self._stream, **self._times(), **constants}
        given = {column: name(column) for column in rows.column_names}
        given |= {column: literal(value) for column, value in constants.items()}
        select = ", ".join(
            f"CAST({sql}, {literal(self.table.type_of(column))}) AS _{column}"
            for column, sql in given.items()
        )
        self._db.store.write(self._into, list(given), f"SELECT {select} FROM written", self._engine)

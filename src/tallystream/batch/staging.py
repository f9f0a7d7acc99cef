"""Puts a batch where the local engine can read it."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.columns import MESSAGE_COLUMNS
from tallystream.batch.model import SCHEMA, Batch
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal

STAGED = "batch"
_TYPES = {column: MESSAGE_COLUMNS[column].partition(" CODEC")[0] for column in SCHEMA.names} | {
    "row": "UInt32"
}


def stage(
    engine: Engine, batch: Batch, table: str = STAGED, numbers: np.ndarray | None = None
) -> None:
    """Each column gets a leading underscore. `_row` counts from 0, unless `numbers` gives it."""
    numbers = np.arange(len(batch), dtype=np.uint32) if numbers is None else numbers
    rows = batch.rows.append_column("row", pa.array(numbers, pa.uint32()))
    rows, columns = typed(rows, _TYPES)
    listed = [f"{sql} AS _{column}" for column, sql in columns.items() if column != "sent_at"]
    listed.append(f"ifNull({columns['sent_at']}, _arrived_at) AS _sent_at")
    engine.stage(table, rows, ", ".join(listed))


def typed(rows: pa.Table, columns: Iterable[str]) -> tuple[pa.Table, dict[str, str]]:
    """The columns of a batch that vary, and SQL over them for each of `columns` in its type."""
    values = {column: column for column in columns}
    for column, absent in (("key", "NULL"), ("headers", "[]")):
        if column in values and rows[column].null_count == len(rows):
            values[column] = absent
    for column in ("load_id", "encoding"):
        if column in values and (only := _only(rows[column])) is not None:
            values[column] = literal(only)
    varying = [column for column, value in values.items() if value == column]
    casts = {c: f"CAST({sql}, {literal(_TYPES[c])})" for c, sql in values.items()}
    return rows.select(varying), casts


def _only(texts: pa.ChunkedArray) -> str | None:
    same = len(texts) and pc.all(pc.equal(texts, texts[0])).as_py()
    return texts[0].as_py() if same else None


def among(engine: Engine, table: str, rows: np.ndarray | list[int]) -> str:
    """A condition for these values of `_row`, which it holds in `table`."""
    if not len(rows):
        return "false"
    engine.stage(table, pa.table({"row": pa.array(rows, pa.uint32())}), "assumeNotNull(row) AS row")
    return f"_row IN {table}"


def array_of(result: pa.Table, column: str) -> np.ndarray:
    """The numbers of an array in a result of one row."""
    values: np.ndarray = result[column][0].values.to_numpy()
    return values

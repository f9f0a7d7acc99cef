"""Puts a batch where the local engine can read it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.ingest.batch import Batch
from tallystream.sql.tables import HEADERS, LABEL, TIME
from tallystream.store.engine import Engine
from tallystream.store.quoting import literal

STAGED = "batch"
_TYPES = {
    "row": "UInt32",
    "source": "UInt64",
    "partition": "Int32",
    "offset": "Int64",
    "arrived_at": TIME,
    "load_id": LABEL,
    "encoding": LABEL,
    "value": "Nullable(String)",
    "key": "Nullable(String)",
    "headers": HEADERS,
}


def stage(
    engine: Engine, batch: Batch, table: str = STAGED, numbers: np.ndarray | None = None
) -> None:
    """Each column gets a leading underscore. `_row` counts from 0, unless `numbers` gives it."""
    numbers = np.arange(len(batch), dtype=np.uint32) if numbers is None else numbers
    rows = batch.rows.append_column("row", pa.array(numbers, pa.uint32()))
    values = {column: column for column in _TYPES}
    for column, absent in (("key", "NULL"), ("headers", "[]")):
        if rows[column].null_count == len(rows):
            values[column] = absent
    for column in ("load_id", "encoding"):
        if len(distinct := pc.unique(rows[column])) == 1:
            values[column] = literal(distinct[0].as_py())
    columns = [f"CAST({values[c]}, {literal(kind)}) AS _{c}" for c, kind in _TYPES.items()]
    columns.append(f"CAST(sent_at, {literal(f'Nullable({TIME})')}) AS _stamped_at")
    columns.append("ifNull(_stamped_at, _arrived_at) AS _sent_at")
    needed = [column for column, value in values.items() if value == column]
    engine.stage(table, rows.select([*needed, "sent_at"]), ", ".join(columns))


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

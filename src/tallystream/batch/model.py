"""The unit of work: messages of one stream, held as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tallystream.compiler.plans import Fault as Fault

Headers = Sequence[tuple[str, bytes | None]]

TIMESTAMP = pa.timestamp("us", "UTC")
HEADERS = pa.list_(pa.struct([("name", pa.string()), ("value", pa.binary())]))

JSON, JSON_FROM_CSV, AVRO, CSV, PARKED_VALUES = "json", "text", "avro", "csv", "parked"
PROTOBUF = "protobuf"
"""How a body is encoded. The store holds these values, so they cannot change.

JSON_FROM_CSV is a JSON object made from a CSV row, so its values are coerced. AVRO, CSV and
PROTOBUF are bodies as a topic holds them. PARKED_VALUES is what a private stream parks.
"""
WITHHELD = "withheld"
"""In place of the encoding, in a stored row of a private stream."""

SCHEMA = pa.schema(
    {
        "source": pa.uint64(),
        "partition": pa.int32(),
        "offset": pa.int64(),
        "sent_at": TIMESTAMP,
        "arrived_at": TIMESTAMP,
        "load_id": pa.string(),
        "encoding": pa.string(),
        "value": pa.binary(),
        "key": pa.binary(),
        "headers": HEADERS,
    }
)


@dataclass(frozen=True)
class Batch:
    stream: str
    rows: pa.Table
    """The columns of SCHEMA. A null `value` is a tombstone; a null `sent_at` is a file's row."""
    faults: Mapping[int, Fault] = field(default_factory=dict)
    """Rows, by index, that their reader has already found to be bad."""

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, stream: str, faults: Mapping[int, Fault] | None = None, **columns: Any) -> Self:
        """Builds a batch from lists or arrays. A single value fills its column."""
        size = len(columns["value"])
        columns = {"partition": 0, "load_id": "", "encoding": JSON, **columns}
        arrays = []
        for column in SCHEMA:
            given = columns.get(column.name)
            if isinstance(given, pa.Array | pa.ChunkedArray):
                arrays.append(given.cast(column.type))
            elif isinstance(given, list | range | np.ndarray):
                arrays.append(pa.array(given, column.type))
            else:
                arrays.append(pa.repeat(pa.scalar(given, column.type), size))
        return cls(stream, pa.table(arrays, schema=SCHEMA), faults or {})

    @classmethod
    def stored(cls, stream: str, rows: pa.Table) -> Self:
        """From rows of the raw, rejects or parked table."""
        return cls(stream, pa.table([rows[c.name].cast(c.type) for c in SCHEMA], schema=SCHEMA))

    def take(self, indexes: Sequence[int] | np.ndarray) -> Self:
        kept = np.asarray(indexes, np.int64)
        faulty = np.flatnonzero(np.isin(kept, list(self.faults)))
        faults = {int(new): self.faults[int(kept[new])] for new in faulty}
        return replace(self, rows=self.rows.take(kept), faults=faults)

    def with_column(self, name: str, values: pa.Array | pa.ChunkedArray) -> Self:
        index = SCHEMA.get_field_index(name)
        return replace(self, rows=self.rows.set_column(index, SCHEMA.field(name), values))

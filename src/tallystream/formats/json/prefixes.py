"""JSON behind a schema registry's prefix, as the serializers for JSON Schema write it.

No JSON begins with such a byte, and the text needs no schema to be read. So the prefix is dropped.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import JSON, Batch
from tallystream.compiler.plans import NOT_AN_OBJECT, Fault
from tallystream.formats.registry.wire import PREFIXES

_BINARY = Fault(
    NOT_AN_OBJECT, "", "a schema id, and no JSON after it. Set `format: avro` or `format: protobuf`"
)
_JSON_STARTS = [bytes([byte]) for byte in b"{[ \t\r\n\xef"]


def without_prefix(value: bytes) -> bytes:
    return value[PREFIXES.get(value[0], 0) :] if value else value


def without_prefixes(batch: Batch) -> Batch:
    """The same batch if it has none."""
    values = batch.rows["value"]
    if not any(map(_may_have_prefix, values.chunks)):
        return batch
    is_json = pc.equal(batch.rows["encoding"], JSON)
    if not pc.any(is_json).as_py():
        return batch
    first, faults = pc.binary_slice(values, 0, 1), dict[int, Fault]()
    for byte, length in PREFIXES.items():
        named = pc.and_(is_json, pc.equal(first, bytes([byte]))).fill_null(False)
        named = pc.and_(named, pc.greater(pc.binary_length(values), length).fill_null(False))
        bodies = pc.binary_replace_slice(values, 0, length, b"")
        is_text = pc.is_in(pc.binary_slice(bodies, 0, 1), pa.array(_JSON_STARTS))
        values = pc.if_else(pc.and_(named, is_text), bodies, values)
        faults |= dict.fromkeys(np.flatnonzero(pc.and_not(named, is_text)).tolist(), _BINARY)
    return Batch(batch.stream, batch.with_column("value", values).rows, {**faults, **batch.faults})


def _may_have_prefix(values: pa.BinaryArray) -> bool:
    """Every batch passes through here, so it looks at one byte of each value and copies nothing."""
    _, offsets, data = values.buffers()
    if not (len(values) and data):
        return False
    starts = np.frombuffer(offsets, np.int32, len(values), 4 * values.offset)
    return bool(np.frombuffer(data, np.uint8).take(starts, mode="clip").min() <= max(PREFIXES))

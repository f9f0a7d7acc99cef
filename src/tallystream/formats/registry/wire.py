"""Confluent's wire format, by which a message names its schema.

The name is a zero byte and a four-byte id, or a byte of 1 and a GUID. In Protobuf, the indexes of
the message's type in the schema follow. It stands in a header, or else before the body.
"""

from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import Batch

HEADER = "__value_schema_id"
PREFIXES = {0: 5, 1: 17}
"""The length of a prefix without indexes, by its first byte."""
_MAX_INDEXES = 32


class SchemaName(NamedTuple):
    id: int | UUID
    indexes: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        """For a reject's reason. In a corrupt message, a whole GUID could be a private value."""
        is_guid = isinstance(self.id, UUID)
        return f"schema GUID {str(self.id)[:8]}..." if is_guid else f"schema id {self.id}"


class Group(NamedTuple):
    """Messages that name one schema."""

    name: SchemaName | None
    """None for messages that name none, whose bodies are then whole."""
    rows: np.ndarray
    bodies: pa.LargeBinaryArray

    @property
    def age(self) -> tuple[int, int]:
        """Sorts older schemas first: by their ids, and GUIDs by their last messages."""
        number = self.name.id if self.name and isinstance(self.name.id, int) else 2**31
        return number, int(self.rows[-1])


def by_schema(batch: Batch, rows: np.ndarray, *, indexed: bool) -> Iterator[Group]:
    """Splits some rows of a batch, which are in ascending order."""
    values = bodies_of(batch, rows)
    headers = _headers(batch, rows)
    if headers is not None:
        has_header = headers.is_valid().to_numpy(zero_copy_only=False)
        own, others = np.flatnonzero(has_header), np.flatnonzero(~has_header)
        for name, _, part in _names(headers.take(own), indexed):
            yield Group(name, rows[own[part]], some(values, own[part]))
        rows, values = rows[others], values.take(others)
    for name, length, part in _names(values, indexed):
        yield Group(name, rows[part], pc.binary_replace_slice(some(values, part), 0, length, b""))


def bodies_of(batch: Batch, rows: np.ndarray) -> pa.LargeBinaryArray:
    return some(batch.rows["value"].cast(pa.large_binary()).combine_chunks(), rows)


def _headers(batch: Batch, rows: np.ndarray) -> pa.Array | None:
    """Each row's schema header. Of a repeated header the last one counts."""
    if batch.rows["headers"].null_count == len(batch):
        return None
    lists = some(batch.rows["headers"].combine_chunks(), rows)
    headers = pc.list_flatten(lists)
    found = np.flatnonzero(pc.equal(headers.field("name"), HEADER).to_numpy(zero_copy_only=False))
    if not len(found):
        return None
    last = np.full(len(rows), -1)
    np.maximum.at(last, pc.list_parent_indices(lists).to_numpy()[found], found)
    return headers.field("value").take(pa.array(last, mask=last < 0))


def _names(values: pa.Array, indexed: bool) -> Iterator[tuple[SchemaName | None, int, np.ndarray]]:
    """Each name that values begin with, its length, and the positions of those values."""
    unnamed = []
    pending = [(1, np.arange(len(values)))] if len(values) else []
    while pending:
        length, positions = pending.pop()
        for start, part in by_prefix(some(values, positions), length):
            found = _read_name(start, indexed) if len(start) == length else None
            if found is None:
                unnamed.append(positions[part])
            elif isinstance(found, int):
                pending.append((found, positions[part]))
            else:
                yield found, length, positions[part]
    if unnamed:
        yield None, 0, np.sort(np.concatenate(unnamed))


def _read_name(start: bytes, indexed: bool) -> SchemaName | int | None:
    """The name that these bytes are; or the length that is needed to tell; or None."""
    if (length := PREFIXES.get(start[0])) is None:
        return None
    if len(start) < length + indexed:
        return length + indexed
    number = int.from_bytes(start[1:length])
    if not start[0] and number >= 2**31:
        return None
    schema_id = UUID(int=number) if start[0] else number
    if not indexed:
        return SchemaName(schema_id)
    numbers, value, shift = [], 0, 0
    for byte in start[length:]:
        value, shift = value | (byte & 127) << shift, shift + 7
        # The numbers are in zigzag form, so an odd one is negative.
        if value & 1 or shift > 21:
            return None
        if byte < 128:
            numbers.append(value >> 1)
            value = shift = 0
    if numbers and numbers[0] > _MAX_INDEXES:
        return None
    if not numbers or len(numbers) <= numbers[0]:
        return len(start) + 1
    # An empty list stands for the first message of the file.
    return SchemaName(schema_id, tuple(numbers[1:]) or (0,))


def by_prefix(values: pa.Array, length: int) -> Iterator[tuple[bytes, np.ndarray]]:
    """Each distinct beginning, with the positions of the values that have it."""
    prefixes = pc.binary_slice(values, 0, length).dictionary_encode()
    groups = prefixes.indices.to_numpy()
    parts = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    return zip(prefixes.dictionary.to_pylist(), parts, strict=True)


def some(values: pa.Array, rows: np.ndarray) -> pa.Array:
    """The values at `rows`, which must be in ascending order."""
    return values if len(rows) == len(values) else values.take(rows)

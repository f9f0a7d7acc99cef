"""Finds the fields of many messages at once, in their bytes.

It takes only messages that Google's parser has passed, so it checks no length. Where the parser's
rules are subtle, as for a field that comes twice, it leaves the message to the parser.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field

STEPS = 2_000
"""The fields of one message that are followed. Each element of a list of strings is one."""
VARINT, FIXED_64, SIZED, FIXED_32 = 0, 1, 2, 5
_FIXED: dict[int, Any] = {
    Field.TYPE_DOUBLE: np.float64,
    Field.TYPE_FIXED64: np.uint64,
    Field.TYPE_SFIXED64: np.int64,
    Field.TYPE_FLOAT: np.float32,
    Field.TYPE_FIXED32: np.uint32,
    Field.TYPE_SFIXED32: np.int32,
}
_VARINTS: dict[int, Any] = {
    Field.TYPE_INT64: np.int64,
    Field.TYPE_UINT64: np.uint64,
    Field.TYPE_INT32: np.int32,
    Field.TYPE_UINT32: np.uint32,
    Field.TYPE_ENUM: np.int32,
    Field.TYPE_BOOL: np.bool_,
    Field.TYPE_SINT64: np.uint64,
    Field.TYPE_SINT32: np.uint32,
}
_WIDTHS = np.array([0, 8, 0, 0, 0, 4, 0, 0])
"""By wire type."""


class Bodies:
    """The bytes of some messages."""

    def __init__(self, bodies: pa.LargeBinaryArray) -> None:
        _, offsets, data = bodies.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(bodies) + 1, 8 * bodies.offset)
        own = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
        self.bytes = np.concatenate([own, np.zeros(16, np.uint8)])
        self.words: np.ndarray = np.ndarray(len(own) + 9, "<u8", self.bytes, strides=(1,))
        """The eight bytes that begin at each place."""
        self.fits = np.ones(len(bodies), bool)
        """False for a message that is left to the parser."""
        bounds = bounds - bounds[0]
        self.messages = Spans(self, np.arange(len(bodies)), bounds[:-1], bounds[1:])

    def varints(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers at some places, and the places after them."""
        first = self.bytes[places]
        if not len(places) or first.max() < 128:
            return first.astype(np.uint64), places + 1
        words = self.words[places]
        last_bytes = ~words & 0x8080808080808080
        own_bits = last_bytes ^ (last_bytes - 1)
        numbers = words & own_bits & 0x7F7F7F7F7F7F7F7F
        numbers = (numbers & 0x007F007F007F007F) | (numbers & 0x7F007F007F007F00) >> 1
        numbers = (numbers & 0x00003FFF00003FFF) | (numbers & 0x3FFF00003FFF0000) >> 2
        numbers = (numbers & 0x000000000FFFFFFF) | (numbers & 0x0FFFFFFF00000000) >> 4
        ends = places + (np.bitwise_count(own_bits) >> 3)
        if len(longer := np.flatnonzero(last_bytes == 0)):
            ninth, tenth = (self.bytes[places[longer] + at].astype(np.uint64) for at in (8, 9))
            numbers[longer] |= (ninth & 127) << 56 | (tenth * (ninth >> 7)) << 63
            ends[longer] += 1 + (ninth > 127)
        return numbers, ends


class Spans(NamedTuple):
    """Values of one field, in the order of their bytes. One that is absent is empty."""

    bodies: Bodies
    rows: np.ndarray
    """The message that each lies in."""
    starts: np.ndarray
    ends: np.ndarray

    def binary(self) -> pa.LargeBinaryArray:
        """The bytes between the values become values too, and are left out of the copy."""
        bounds = np.append(np.stack([self.starts, self.ends], axis=1), len(self.bodies.bytes))
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.bodies.bytes)]
        every = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        return every.take(np.arange(0, len(every), 2))

    def numbers(self, field: Field) -> np.ndarray:
        """An absent one is the field's default."""
        if kind := _FIXED.get(field.type):
            bits = self.bodies.words[self.starts].astype(f"<u{np.dtype(kind).itemsize}")
            values: np.ndarray = bits.view(kind)
        else:
            values = self.bodies.varints(self.starts)[0].astype(_VARINTS[field.type])
            if field.type in (Field.TYPE_SINT32, Field.TYPE_SINT64):
                values = (values >> 1).astype(np.int64) ^ -(values & 1).astype(np.int64)
        if not field.is_repeated:
            values[self.starts == self.ends] = field.default_value
        if field.enum_type and field.enum_type.is_closed:
            self.leave(~np.isin(values, list(field.enum_type.values_by_number)))
        return values

    def leave(self, these: np.ndarray) -> None:
        """Leaves the messages that these values lie in to the parser."""
        self.bodies.fits[self.rows[these]] = False


class Fields:
    """The fields of some messages of one type, which may lie inside other messages."""

    def __init__(self, messages: Spans) -> None:
        self._messages, bodies = messages, messages.bodies
        owners = np.flatnonzero(messages.starts < messages.ends)
        places, ends = messages.starts[owners], messages.ends[owners]
        steps = [(owners[:0], owners[:0], places[:0], places[:0])]
        while len(owners) and len(steps) <= STEPS:
            unsigned, starts = bodies.varints(places)
            tags = unsigned.view(np.int64)
            kinds = tags & 7
            sizes, after = bodies.varints(starts)
            sized = kinds == SIZED
            places = np.where(kinds == VARINT, after, starts + _WIDTHS[kinds])
            if sized.any():
                starts = np.where(sized, after, starts)
                places = np.where(sized, after + sizes.view(np.int64), places)
            steps.append((owners, tags, starts, places))
            # Wire type 3 begins a group, whose fields follow it with no length.
            if (group := kinds == 3).any():
                messages.leave(owners[group])
            if not (more := (places < ends) & ~group).all():
                owners, places, ends = owners[more], places[more], ends[more]
        messages.leave(owners)
        self._owners, tags, self._starts, self._ends = map(np.concatenate, zip(*steps, strict=True))
        self._numbers, self._kinds = (tags >> 3).astype(np.int32), (tags & 7).astype(np.int8)

    def leave_unknown(self, kind: Descriptor) -> None:
        self._messages.leave(self._owners[~np.isin(self._numbers, list(kind.fields_by_number))])

    def one(self, field: Field) -> tuple[Spans, np.ndarray]:
        """Each message's value of a field that is not repeated, and whether it has one."""
        messages, found = self._messages, self._find(field, _wire_type(field))
        owners = self._owners[found]
        present = np.zeros(len(messages.rows), bool)
        present[owners] = True
        if np.count_nonzero(present) < len(owners):
            messages.leave(np.bincount(owners, minlength=len(present)) > 1)
        starts, ends = messages.starts.copy(), messages.starts.copy()
        starts[owners], ends[owners] = self._starts[found], self._ends[found]
        return Spans(messages.bodies, messages.rows, starts, ends), present

    def chosen(self, members: list[Field]) -> np.ndarray:
        """For each message, the index of the oneof's member that is set, or -1."""
        chosen = np.full(len(self._messages.rows), -1)
        for index, member in enumerate(members):
            values, present = self.one(member)
            if member.enum_type:
                values.numbers(member)
            self._messages.leave(present & (chosen >= 0))
            chosen[present] = index
        return chosen

    def several(self, field: Field) -> tuple[Spans, np.ndarray]:
        """All values of a repeated field, and where each message's values begin among them."""
        bodies, own = self._messages.bodies, _wire_type(field)
        found = self._find(field, own, SIZED)
        found = found[np.argsort(self._owners[found], kind="stable")]
        owners, starts, ends = self._owners[found], self._starts[found], self._ends[found]
        if own != SIZED:
            # Numbers can be packed, many behind one tag.
            sizes = ends - starts
            places = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            if own == VARINT:
                last = np.flatnonzero(bodies.bytes[places] < 128)
            else:
                last = np.arange(_WIDTHS[own] - 1, len(places), _WIDTHS[own])
            first = np.append(0, last + 1)[:-1]
            owners, starts, ends = owners.repeat(sizes)[last], places[first], places[last] + 1
        counts = np.bincount(owners, minlength=len(self._messages.rows))
        values = Spans(bodies, self._messages.rows[owners], starts, ends)
        return values, np.append(0, np.cumsum(counts))

    def _find(self, field: Field, kind: int, or_kind: int = -1) -> np.ndarray:
        found = np.flatnonzero(self._numbers == field.number)
        fitting = (self._kinds[found] == kind) | (self._kinds[found] == or_kind)
        if fitting.all():
            return found
        self._messages.leave(self._owners[found[~fitting]])
        own: np.ndarray = found[fitting]
        return own


def _wire_type(field: Field) -> int:
    if field.type in _FIXED:
        return FIXED_64 if np.dtype(_FIXED[field.type]).itemsize == 8 else FIXED_32
    return VARINT if field.type in _VARINTS else SIZED

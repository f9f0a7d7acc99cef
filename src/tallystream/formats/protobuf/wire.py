"""Finds the fields of many messages at once, in their bytes.

It takes only messages that Google's parser has passed, so it checks no length. Where the parser's
rules are subtle, as for a field that comes twice, it leaves the message to the parser.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field

MAX_FIELDS = 2_000
"""A message with more fields is left to the parser. Each element of a list of strings is one."""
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
_GROUPS = (
    (0x007F007F007F007F, 0x7F007F007F007F00, 1),
    (0x00003FFF00003FFF, 0x3FFF00003FFF0000, 2),
    (0x000000000FFFFFFF, 0x0FFFFFFF00000000, 4),
)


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

    def varints(self, places: np.ndarray) -> np.ndarray:
        """The numbers at some places."""
        return self.varints_and_ends(places)[0]

    def varints_and_ends(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = self.bytes.take(places)
        if not len(places) or first.max() < 128:
            return first.astype(np.uint64), places + 1
        numbers, own_bits, ends, longer = self._measure(places)
        numbers &= own_bits
        # Each step joins neighbouring groups of bits, and closes the gap between them.
        for low, high, gap in _GROUPS:
            upper = numbers & high
            upper >>= gap
            numbers &= low
            numbers |= upper
        if len(longer):
            ninth, tenth = (self.bytes[places[longer] + at].astype(np.uint64) for at in (8, 9))
            numbers[longer] |= (ninth & 127) << 56 | (tenth * (ninth >> 7)) << 63
        return numbers, ends

    def varint_ends(self, places: np.ndarray) -> np.ndarray:
        return self._measure(places)[2]

    def _measure(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each varint's first eight bytes, a mask of those that belong to it, and its end.

        Last come the indexes of the varints that are longer than eight bytes.
        """
        words = self.words[places]
        last_bytes = ~words
        last_bytes &= 0x8080808080808080
        own_bits = last_bytes - 1
        own_bits ^= last_bytes
        ends = places + (np.bitwise_count(own_bits) >> 3)
        longer = np.flatnonzero(last_bytes == 0)
        ends[longer] += 1 + (self.bytes[places[longer] + 8] > 127)
        return words, own_bits, ends, longer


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
            values = self.bodies.varints(self.starts).astype(_VARINTS[field.type])
            if field.type in (Field.TYPE_SINT32, Field.TYPE_SINT64):
                values = (values >> 1).astype(np.int64) ^ -(values & 1).astype(np.int64)
        if not field.is_repeated:
            values[self.starts == self.ends] = field.default_value
        if field.enum_type and field.enum_type.is_closed:
            self.leave_to_parser(~np.isin(values, list(field.enum_type.values_by_number)))
        return values

    def leave_to_parser(self, these: np.ndarray) -> None:
        """Leaves the messages that these values lie in to the parser."""
        self.bodies.fits[self.rows[these]] = False


class Fields:
    """The fields of some messages of one type, which may lie inside other messages."""

    def __init__(self, messages: Spans) -> None:
        self._messages, bodies = messages, messages.bodies
        owners = np.flatnonzero(messages.starts < messages.ends)
        places, ends = messages.starts[owners], messages.ends[owners]
        steps: list[tuple[np.ndarray, ...]] = []
        steps += [(owners[:0], np.zeros(0, np.int32), np.zeros(0, np.uint8), ends[:0], ends[:0])]
        while len(owners) and len(steps) <= MAX_FIELDS:
            tags, starts = bodies.varints_and_ends(places)
            numbers, kinds = (tags >> 3).astype(np.int32), tags.astype(np.uint8) & 7
            places = starts + _WIDTHS.take(kinds)
            if (own := _those(kinds == VARINT)) is not None:
                places[own] = bodies.varint_ends(starts[own])
            if (own := _those(kinds == SIZED)) is not None:
                sizes, starts[own] = bodies.varints_and_ends(starts[own])
                places[own] = starts[own] + sizes.view(np.int64)
            steps.append((owners, numbers, kinds, starts, places))
            # Wire type 3 begins a group, whose fields follow it with no length.
            if (group := kinds == 3).any():
                messages.leave_to_parser(owners[group])
            if not (more := (places < ends) & ~group).all():
                owners, places, ends = owners[more], places[more], ends[more]
        messages.leave_to_parser(owners)
        found = map(np.concatenate, zip(*steps, strict=True))
        self._owners, self._numbers, self._kinds, self._starts, self._ends = found

    def leave_unknown(self, kind: Descriptor) -> None:
        self._messages.leave_to_parser(
            self._owners[~np.isin(self._numbers, list(kind.fields_by_number))]
        )

    def one(self, field: Field) -> tuple[Spans, np.ndarray]:
        """Each message's value of a field that is not repeated, and whether it has one."""
        messages, found = self._messages, self._find(field, _wire_type(field))
        owners = self._owners[found]
        present = np.zeros(len(messages.rows), bool)
        present[owners] = True
        if np.count_nonzero(present) < len(owners):
            messages.leave_to_parser(np.bincount(owners, minlength=len(present)) > 1)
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
            self._messages.leave_to_parser(present & (chosen >= 0))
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
        kinds = self._kinds.take(found)
        fitting = (kinds == kind) | (kinds == or_kind)
        if fitting.all():
            return found
        self._messages.leave_to_parser(self._owners[found[~fitting]])
        own: np.ndarray = found[fitting]
        return own


def _those(chosen: np.ndarray) -> np.ndarray | slice | None:
    """An index for the chosen values. As a rule, messages have the same field at one step."""
    count = np.count_nonzero(chosen)
    return slice(None) if count == len(chosen) else np.flatnonzero(chosen) if count else None


def _wire_type(field: Field) -> int:
    if field.type in _FIXED:
        return FIXED_64 if np.dtype(_FIXED[field.type]).itemsize == 8 else FIXED_32
    return VARINT if field.type in _VARINTS else SIZED

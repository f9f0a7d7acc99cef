"""Makes Arrow columns of a field's values in many messages."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor, OneofDescriptor
from google.protobuf.message_factory import GetMessageClass

from tallystream.compiler.contract import MAX_BYTES
from tallystream.compiler.values import END_MICRO
from tallystream.formats.json_values import to_json
from tallystream.formats.protobuf.known_types import (
    BILLION,
    DURATION,
    TIMESTAMP,
    is_wrapper,
    single,
)
from tallystream.formats.protobuf.records import Member, Record, TooLarge, Values
from tallystream.formats.protobuf.wire import Bodies, Fields, Spans
from tallystream.project.types import Type

Path = tuple[Member, ...]
TEXT = Type("string")


class Chunk:
    """Messages of one type, none of them corrupt."""

    def __init__(self, root: Record, bodies: pa.LargeBinaryArray, *, closed: bool) -> None:
        self._root, self._bodies, self._closed = root, bodies, closed
        self._wire = Bodies(bodies)
        self._fields: dict[Path, tuple[Fields, np.ndarray]] = {}
        self.fits = self._wire.fits
        """False for a message that must go through JSON after all."""

    def fields(self, path: Path) -> tuple[Fields, np.ndarray]:
        """The fields of the nested message at a path, and which messages have it."""
        if path not in self._fields:
            spans, present = self.one(path) if path else (self._wire.messages, self.fits | True)
            self._fields[path] = Fields(spans), present
            if self._closed:
                kind = path[-1].field.message_type if path else self._root.descriptor
                self._fields[path][0].leave_unknown(kind)
        return self._fields[path]

    def one(self, path: Path) -> tuple[Spans, np.ndarray]:
        """Each message's value at a path, and whether it has one, if only by default."""
        (fields, has_parent), member = self.fields(path[:-1]), path[-1]
        spans, written = fields.one(member.field)
        if (oneof := member.field.containing_oneof) and len(oneof.fields) > 1:
            fields.chosen(list(oneof.fields))
        if member.has_presence:
            return spans, written
        if member.field.has_default_value and isinstance(member.field.default_value, str | bytes):
            spans.leave_to_parser(has_parent & ~written)
        if member.default_is_absent:
            if isinstance(member.field.default_value, str | bytes):
                return spans, spans.starts < spans.ends
            return spans, written & (spans.numbers(member.field) != 0)
        return spans, has_parent

    @cached_property
    def messages(self) -> list[Any]:
        """As Google's library gives them, which takes several times as long as all else here."""
        parse = GetMessageClass(self._root.descriptor).FromString
        return list(map(parse, self._bodies.to_pylist()))

    def parsed(self, path: Path) -> tuple[Sequence[Any], np.ndarray]:
        """The same as `one`, from `messages`, for a field of any kind."""
        values: Iterable[Any] = self.messages
        for member in path:
            values = map(attrgetter(member.field.name), values)
        found = list(values)
        if not path[-1].field.is_repeated:
            return found, self.one(path)[1]
        if path[-1].default_is_absent:
            return found, np.array(list(map(bool, found)))
        return found, self.fields(path[:-1])[1]


class Leaf(NamedTuple):
    read: Callable[[Spans], pa.Array]
    type: Type
    """Of what `read` gives."""


def value_column(path: Path, leaf: Leaf, chunk: Chunk) -> pa.Array:
    spans, present = chunk.one(path)
    return _where(present, leaf.read(spans))


def list_column(path: Path, leaf: Leaf, optional: bool, chunk: Chunk) -> pa.Array:
    fields, present = chunk.fields(path[:-1])
    spans, starts = fields.several(path[-1].field)
    if path[-1].default_is_absent:
        present = np.diff(starts) > 0
    if not optional:
        # A list in the engine cannot be NULL.
        chunk.fits &= present
    return pa.ListArray.from_arrays(starts.astype(np.int32), leaf.read(spans))


def oneof_column(path: Path, oneof: OneofDescriptor, chunk: Chunk) -> pa.Array:
    chosen = chunk.fields(path)[0].chosen(list(oneof.fields))
    return pa.array([field.name for field in oneof.fields]).take(pa.array(chosen, mask=chosen < 0))


def constant_column(path: Path, text: str, chunk: Chunk) -> pa.Array:
    return _where(chunk.fields(path)[1], pa.repeat(text, len(chunk.fits)))


def map_column(path: Path, key: str, chunk: Chunk) -> pa.Array:
    """The value under one key, as text."""
    assert path[-1].single
    found = (each.get(key) for each in chunk.parsed(path)[0])
    read = path[-1].single.read or (lambda value: value)
    return pa.array([None if it is None else as_text(read(it)) for it in found], pa.string())


def json_column(path: Path, chunk: Chunk) -> pa.Array:
    values, present = chunk.parsed(path)
    texts: list[bytes | None] = [None] * len(values)
    for index in np.flatnonzero(present).tolist():
        try:
            text = to_json(Values().of_member(path[-1], values[index]))
        except TooLarge:
            text = None
        if text and len(text) <= MAX_BYTES:
            texts[index] = text
        else:
            chunk.fits[index] = False
    return pa.array(texts, pa.large_string())


def _where(present: np.ndarray, values: pa.Array) -> pa.Array:
    if present.all():
        return values
    return values.take(pa.array(np.arange(len(values)), mask=~present))


def as_text(value: object) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value if isinstance(value, str) else to_json(value).decode()


def leaf_of(field: FieldDescriptor, wanted: Type, *, exact_text: bool) -> Leaf:
    """Reads a field's values in the fastest way that gives the same result as their JSON would."""
    own, kind = single(field), field.message_type
    assert own
    if is_wrapper(kind):
        value = kind.fields_by_name["value"]
        inner = leaf_of(value, wanted, exact_text=exact_text)
        return Leaf(lambda spans: inner.read(Fields(spans).one(value)[0]), inner.type)
    as_number = wanted.kind in ("float", "decimal") and not exact_text
    if kind and kind.full_name == TIMESTAMP and wanted.kind == "timestamp" and not exact_text:
        return Leaf(partial(_micros, field), own.type)
    if kind and kind.full_name == DURATION and as_number:
        return Leaf(partial(_seconds, field), TEXT)
    if field.type == field.TYPE_STRING:
        return Leaf(_strings, TEXT)
    if field.enum_type:
        return Leaf(partial(_names, field), TEXT)
    if own.type.kind in ("int", "uint", "bool"):
        widest = own.type.kind == "int"
        return Leaf(
            lambda it: pa.array(it.numbers(field), pa.int64() if widest else None), own.type
        )
    if own.type.kind == "float" and as_number:
        if wanted.kind == "float" and field.type == field.TYPE_DOUBLE:
            return Leaf(lambda spans: pa.array(spans.numbers(field)), own.type)
        # Its shortest text, which is what the producer wrote.
        if wanted.kind == "float":
            return Leaf(lambda spans: _short_texts(field, spans).cast(pa.float64()), own.type)
        return Leaf(partial(_short_texts, field), TEXT)
    return Leaf(partial(_one_by_one, field), TEXT)


def _strings(spans: Spans) -> pa.Array:
    values = spans.binary()
    try:
        return values.cast(pa.large_string())
    except pa.ArrowInvalid:
        # proto2 lets a string hold any bytes.
        texts = [value.decode(errors="backslashreplace") for value in values.to_pylist()]
        return pa.array(texts, pa.large_string())


def _names(field: FieldDescriptor, spans: Spans) -> pa.Array:
    numbers = pa.array(spans.numbers(field)).dictionary_encode()
    return _texts(field, numbers.dictionary.to_pylist()).take(numbers.indices)


def _short_texts(field: FieldDescriptor, spans: Spans) -> pa.Array:
    return pa.array(spans.numbers(field)).cast(pa.string())


def _one_by_one(field: FieldDescriptor, spans: Spans) -> pa.Array:
    if kind := field.message_type:
        fields = Fields(spans)
        for each in kind.fields:
            fields.one(each)
        return _texts(field, map(GetMessageClass(kind).FromString, spans.binary().to_pylist()))
    is_bytes = field.type == field.TYPE_BYTES
    return _texts(field, spans.binary().to_pylist() if is_bytes else spans.numbers(field).tolist())


def _texts(field: FieldDescriptor, values: Iterable[Any]) -> pa.Array:
    own = single(field)
    assert own
    return pa.array(list(map(as_text, map(own.read, values) if own.read else values)), pa.string())


def _seconds_and_nanos(field: FieldDescriptor, spans: Spans) -> Iterable[np.ndarray]:
    fields, parts = Fields(spans), field.message_type.fields_by_name
    for part in (parts["seconds"], parts["nanos"]):
        yield fields.one(part)[0].numbers(part).astype(np.int64)


def _micros(field: FieldDescriptor, spans: Spans) -> pa.Array:
    """An invalid time becomes one that the contract finds out of range."""
    seconds, nanos = _seconds_and_nanos(field, spans)
    valid = (nanos >= 0) & (nanos < BILLION) & (seconds > -(2**40)) & (seconds < 2**40)
    return pa.array(np.where(valid, seconds * 10**6 + nanos // 1000, END_MICRO))


def _seconds(field: FieldDescriptor, spans: Spans) -> pa.Array:
    """Durations as text. One that is negative or invalid is left to the parser."""
    seconds, nanos = _seconds_and_nanos(field, spans)
    spans.leave_to_parser((seconds < 0) | (nanos < 0) | (nanos >= BILLION))
    whole, fraction = (pa.array(part).cast(pa.string()) for part in (seconds, nanos))
    return pc.binary_join_element_wise(whole, pc.ascii_lpad(fraction, 9, "0"), ".")

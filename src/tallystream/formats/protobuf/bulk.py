"""Reads a contract's fields from many messages of one type, as columns.

The loops over messages run in C, except for values that must become text: JSON, bytes, a duration.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.contract import MAX_BYTES, PRESENT, DecodedValue, json_forms
from tallystream.compiler.plans import Contract, Slot
from tallystream.compiler.values import END_MICRO
from tallystream.formats.avro.values import to_json
from tallystream.formats.protobuf.fields import type_of
from tallystream.formats.protobuf.known_types import BILLION, TIMESTAMP, is_wrapper, single
from tallystream.formats.protobuf.records import Member, Record, TooLarge, Values
from tallystream.project.types import Type

_FORMS = {"string": "string", "timestamp": "string", "date": "string", "bool": "bool"}
"""The JSON type of each type's values, unless that is a number."""
_ARROW = {"int": np.int64, "uint": np.uint64, "float": np.float64, "bool": np.bool_}
_UNCHECKED = ("array", "object", "any")
_ALWAYS_VALID = ("int", "uint", "bool", "string", "array", "object")
_TEXT = Type("string")
_ABSENT = DecodedValue("CAST(NULL, 'Nullable(String)')", _TEXT)


class _NotInBulk(Exception):
    """The contract reads something that only the slower path through JSON reads correctly."""


class _Chunk:
    """Messages of one type, and the messages inside them."""

    def __init__(self, messages: Sequence[Any]) -> None:
        self._found = {(): (messages, np.ones(len(messages), bool))}
        self.fits = np.ones(len(messages), bool)
        """False for a message that must go through JSON after all."""

    def at(self, path: tuple[Member, ...]) -> tuple[Sequence[Any], np.ndarray]:
        """Each message's value at a path, or its default; and whether the message has one."""
        if path not in self._found:
            (parents, present), member = self.at(path[:-1]), path[-1]
            values = list(map(attrgetter(member.field.name), parents))
            if member.has_presence:
                present = _booleans(map(methodcaller("HasField", member.field.name), parents))
            elif member.default_is_absent:
                present = present & _booleans(map(bool, values))
            self._found[path] = values, present
        return self._found[path]


def _booleans(values: Iterator[bool]) -> np.ndarray:
    return np.frombuffer(bytes(values), bool)


class _Leaf(NamedTuple):
    read: Callable[[Sequence[Any]], pa.Array]
    type: Type
    """Of what `read` gives."""


Column = Callable[[_Chunk], pa.Array]


@dataclass(frozen=True)
class Bulk:
    columns: dict[str, Column]
    carriers: dict[str, DecodedValue]

    def table(self, messages: Sequence[Any], rows: np.ndarray) -> pa.Table:
        """Without the messages that it cannot read."""
        chunk = _Chunk(messages)
        columns = {name: read(chunk) for name, read in self.columns.items()}
        table = pa.table({"row": pa.array(rows, pa.uint32()), **columns})
        return table if chunk.fits.all() else table.filter(chunk.fits)


def plan_bulk(root: Record, contract: Contract) -> Bulk | None:
    planner = _Planner(root, contract)
    try:
        carriers = {slot.column: planner.carrier(slot) for slot in contract.slots if slot.keys}
    except _NotInBulk:
        return None
    return Bulk(planner.columns, carriers)


class _Planner:
    def __init__(self, root: Record, contract: Contract) -> None:
        self._root = root
        self._contract = contract
        self.columns: dict[str, Column] = {}

    def carrier(self, slot: Slot) -> DecodedValue:
        record, path = self._root, tuple[Member, ...]()
        for depth, key in enumerate(slot.keys):
            declared, rest = self._contract.children[slot.keys[:depth]], slot.keys[depth + 1 :]
            if self._contract.closed and record.keys - set(declared):
                raise _NotInBulk
            if key not in record.keys:
                return self._absent(slot)
            if key not in record.members:
                if rest:
                    raise _NotInBulk
                return self._not_a_field(slot, path, key, record.constants.get(key))
            member = record.members[key]
            path = (*path, member)
            if rest and member.is_map:
                return self._in_map(slot, path, rest)
            if rest:
                if not member.record or member.field.is_repeated:
                    raise _NotInBulk
                record = member.record
        return self._field(slot, path)

    def _absent(self, slot: Slot) -> DecodedValue:
        if not slot.field.type.item:
            return _ABSENT
        if not slot.field.type.optional:
            raise _NotInBulk
        return DecodedValue("emptyArrayString()", Type("array", item=_TEXT))

    def _not_a_field(
        self, slot: Slot, path: tuple[Member, ...], key: str, constant: object
    ) -> DecodedValue:
        """A constant or, without one, a oneof."""
        if constant == [] and slot.field.type.item and (slot.field.type.optional or not path):
            return DecodedValue("emptyArrayString()", Type("array", item=_TEXT))
        if isinstance(constant, list | dict):
            if slot.field.type.required != Type("array" if constant == [] else "object"):
                raise _NotInBulk
        else:
            kinds = {str: "string", bool: "bool", type(None): "string"}
            self._check_form(slot, slot.field.type, kinds.get(type(constant), "float"))
        if constant is None:
            which = methodcaller("WhichOneof", key)
            return self._column(slot, path, lambda values: _strings(list(map(which, values))))
        text = _text(constant)
        if not path:
            return DecodedValue(f"toNullable({literal(text)})", _TEXT)
        return self._column(slot, path, lambda values: pa.repeat(text, len(values)))

    def _in_map(self, slot: Slot, path: tuple[Member, ...], rest: tuple[str, ...]) -> DecodedValue:
        member = path[-1]
        by_text = member.field.message_type.fields_by_name["key"].type == member.field.TYPE_STRING
        if len(rest) > 1 or self._contract.closed or not (by_text and member.single):
            raise _NotInBulk
        self._check_form(slot, slot.field.type, member.single.type.kind)
        get, read = methodcaller("get", rest[0]), member.single.read or (lambda value: value)

        def texts(maps: Sequence[Any]) -> pa.Array:
            return _strings([None if it is None else _text(read(it)) for it in map(get, maps)])

        return self._column(slot, path, texts)

    def _field(self, slot: Slot, path: tuple[Member, ...]) -> DecodedValue:
        kind, member = slot.field.type, path[-1]
        own = type_of(member)
        always = kind.optional or not any(it.has_presence or it.default_is_absent for it in path)
        valid = kind.required == own and (own.item or own).kind in _ALWAYS_VALID
        if (
            valid
            and always
            and slot.binds
            and not (self._contract.keeps(slot) or slot.field.pattern)
        ):
            return PRESENT
        if own.kind in _UNCHECKED and not kind.item:
            if kind.kind not in (own.kind, "any") or own.kind == "any":
                raise _NotInBulk
            self.columns[_name(slot)] = partial(_json_column, path)
            return DecodedValue(_name(slot), _TEXT)
        if bool(kind.item) != bool(own.item):
            raise _NotInBulk
        self._check_form(slot, kind.item or kind, (own.item or own).kind)
        leaf = _leaf(member.field, kind.item or kind, as_text=bool(slot.field.pattern))
        if not kind.item:
            return self._column(slot, path, leaf.read, leaf.type)
        self.columns[_name(slot)] = partial(_list_column, path, leaf, kind.optional)
        items = f"arrayMap(each -> {_typed('assumeNotNull(each)', leaf.type)}, {_name(slot)})"
        return DecodedValue(items, Type("array", item=leaf.type))

    def _check_form(self, slot: Slot, kind: Type, own: str) -> None:
        if kind.kind in ("array", "object") or own in _UNCHECKED:
            raise _NotInBulk
        if _FORMS.get(own, "number") not in json_forms(kind, slot, self._contract):
            raise _NotInBulk

    def _column(
        self,
        slot: Slot,
        path: tuple[Member, ...],
        read: Callable[[Sequence[Any]], pa.Array],
        kind: Type = _TEXT,
    ) -> DecodedValue:
        def column(chunk: _Chunk) -> pa.Array:
            values, present = chunk.at(path)
            found = read(values)
            if present.all():
                return found
            return found.take(pa.array(np.arange(len(found)), mask=~present))

        self.columns[_name(slot)] = column
        return DecodedValue(_typed(_name(slot), kind), kind)


def _name(slot: Slot) -> str:
    return f"{slot.column}_parsed"


def _typed(column: str, kind: Type) -> str:
    if kind.kind == "timestamp":
        return f"fromUnixTimestamp64Micro({column}, 'UTC')"
    return f"toBool({column})" if kind.kind == "bool" else column


def _leaf(field: FieldDescriptor, wanted: Type, *, as_text: bool) -> _Leaf:
    """Reads a field's values in their own type where the contract then gives the same result."""
    own = single(field)
    assert own
    if is_wrapper(field.message_type):
        inner = _leaf(field.message_type.fields_by_name["value"], wanted, as_text=as_text)
        return _Leaf(lambda values: inner.read(list(map(attrgetter("value"), values))), inner.type)
    kind, read = own.type.kind, own.read or (lambda value: value)

    def texts(values: Sequence[Any]) -> pa.Array:
        return _strings(list(map(_text, map(read, values))))

    def strings(values: Sequence[Any]) -> pa.Array:
        try:
            return _strings(values)
        except pa.ArrowInvalid:
            return texts(values)

    def names(values: Sequence[Any]) -> pa.Array:
        numbers = _numbers(np.int64, values).dictionary_encode()
        return texts(numbers.dictionary.to_pylist()).take(numbers.indices)

    def short_floats(values: Sequence[Any]) -> pa.Array:
        return _numbers(np.float32, values).cast(pa.string()).cast(pa.float64())

    if field.enum_type or field.type == field.TYPE_STRING:
        return _Leaf(names if field.enum_type else strings, _TEXT)
    if as_text or (kind in ("float", "timestamp") and wanted.kind != kind):
        return _Leaf(texts, _TEXT)
    if field.message_type and field.message_type.full_name == TIMESTAMP:
        return _Leaf(_micros, own.type)
    if field.type == field.TYPE_FLOAT:
        return _Leaf(short_floats, own.type)
    if kind in _ARROW:
        return _Leaf(partial(_numbers, _ARROW[kind]), own.type)
    return _Leaf(texts, _TEXT)


def _numbers(kind: Any, values: Sequence[Any]) -> pa.Array:
    return pa.array(np.fromiter(values, kind, len(values)))


def _strings(values: Sequence[Any]) -> pa.Array:
    return pa.array(values, pa.string())


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _micros(times: Sequence[Any]) -> pa.Array:
    """An invalid time becomes one that the contract finds out of range."""
    seconds, nanos = (
        np.fromiter(map(attrgetter(part), times), np.int64, len(times))
        for part in ("seconds", "nanos")
    )
    valid = (nanos >= 0) & (nanos < BILLION) & (seconds > -(2**40)) & (seconds < 2**40)
    return pa.array(np.where(valid, seconds * 10**6 + nanos // 1000, END_MICRO))


def _list_column(path: tuple[Member, ...], leaf: _Leaf, optional: bool, chunk: _Chunk) -> pa.Array:
    values, present = chunk.at(path)
    if not optional:
        # A list in the engine cannot be NULL.
        chunk.fits &= present
    lists = list(map(itemgetter(slice(None)), values))
    ends = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return pa.ListArray.from_arrays(ends, leaf.read([item for each in lists for item in each]))


def _json_column(path: tuple[Member, ...], chunk: _Chunk) -> pa.Array:
    values, present = chunk.at(path)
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

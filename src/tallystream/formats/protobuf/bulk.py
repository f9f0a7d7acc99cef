"""How a contract's fields are read from many messages of one type, as columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.contract import PRESENT, DecodedValue, json_forms
from tallystream.compiler.plans import Contract, Slot
from tallystream.formats.protobuf import columns
from tallystream.formats.protobuf.columns import TEXT, Chunk, Path, as_text, leaf_of
from tallystream.formats.protobuf.fields import type_of
from tallystream.formats.protobuf.records import Record
from tallystream.formats.protobuf.unknown import UnknownFields
from tallystream.project.types import Type

_FORMS = {"string": "string", "timestamp": "string", "date": "string", "bool": "bool"}
"""The JSON type of each type's values, unless that is a number."""
_UNCHECKED = ("array", "object", "any")
_ALWAYS_VALID = ("int", "uint", "bool", "string", "array", "object")
_ABSENT = DecodedValue("CAST(NULL, 'Nullable(String)')", TEXT)

Column = Callable[[Chunk], pa.Array]


class _NotInBulk(Exception):
    """The contract reads something that only the slower path through JSON reads correctly."""


@dataclass(frozen=True)
class Bulk:
    root: Record
    closed: bool
    columns: dict[str, Column]
    decoded: dict[str, DecodedValue]
    """SQL for each field's value, by its slot's column."""
    unknown: UnknownFields | None
    """Checks the fields that are read through Google's parser. None if there are none."""

    def table(self, bodies: pa.LargeBinaryArray, rows: np.ndarray) -> pa.Table:
        """For bodies that are not corrupt. It leaves out those that it cannot read."""
        chunk = Chunk(self.root, bodies, closed=self.closed)
        found = {name: read(chunk) for name, read in self.columns.items()}
        if self.closed:
            chunk.fields(())
        if self.unknown:
            chunk.fits[list(self.unknown.faults(self.root, chunk.messages))] = False
        table = pa.table({"row": pa.array(rows, pa.uint32()), **found})
        return table if chunk.fits.all() else table.filter(chunk.fits)


def plan_bulk(root: Record, contract: Contract) -> Bulk | None:
    if contract.arrays:
        return None
    planner = _Planner(root, contract)
    try:
        decoded = {slot.column: planner.value_of(slot) for slot in contract.slots if slot.keys}
    except _NotInBulk:
        return None
    parsed = replace(contract, slots=tuple(planner.parsed))
    unknown = UnknownFields(parsed) if planner.parsed else None
    return Bulk(root, contract.closed, planner.columns, decoded, unknown)


class _Planner:
    def __init__(self, root: Record, contract: Contract) -> None:
        self._root = root
        self._contract = contract
        self.columns: dict[str, Column] = {}
        self.parsed: list[Slot] = []

    def value_of(self, slot: Slot) -> DecodedValue:
        record, path = self._root, Path()
        for depth, key in enumerate(slot.keys):
            declared, rest = self._contract.children[slot.keys[:depth]], slot.keys[depth + 1 :]
            if self._contract.closed and record.keys - set(declared):
                raise _NotInBulk
            if key not in record.keys:
                return self._absent(slot, path)
            if key not in record.members:
                if rest:
                    raise _NotInBulk
                return self._not_a_field(slot, path, key, record)
            member = record.members[key]
            path = (*path, member)
            if rest and member.is_map:
                return self._in_map(slot, path, rest)
            if rest:
                if not member.record or member.field.is_repeated:
                    raise _NotInBulk
                record = member.record
        return self._field(slot, path)

    def _absent(self, slot: Slot, path: Path) -> DecodedValue:
        if path and self._contract.closed:
            raise _NotInBulk
        if not slot.field.type.item:
            return _ABSENT
        if not slot.field.type.optional:
            raise _NotInBulk
        return DecodedValue("emptyArrayString()", Type("array", item=TEXT))

    def _not_a_field(self, slot: Slot, path: Path, key: str, record: Record) -> DecodedValue:
        """A constant or a oneof."""
        constant = record.constants.get(key)
        if constant == [] and slot.field.type.item and (slot.field.type.optional or not path):
            return DecodedValue("emptyArrayString()", Type("array", item=TEXT))
        if isinstance(constant, list | dict):
            if slot.field.type.required != Type("array" if constant == [] else "object"):
                raise _NotInBulk
        else:
            kinds = {str: "string", bool: "bool", type(None): "string"}
            self._check_form(slot, slot.field.type, kinds.get(type(constant), "float"))
        if constant is None:
            oneof = record.descriptor.oneofs_by_name[key]
            return self._column(slot, partial(columns.oneof_column, path, oneof))
        if not path:
            return DecodedValue(f"toNullable({literal(as_text(constant))})", TEXT)
        return self._column(slot, partial(columns.constant_column, path, as_text(constant)))

    def _in_map(self, slot: Slot, path: Path, rest: tuple[str, ...]) -> DecodedValue:
        member = path[-1]
        by_text = member.field.message_type.fields_by_name["key"].type == member.field.TYPE_STRING
        if len(rest) > 1 or self._contract.closed or not (by_text and member.single):
            raise _NotInBulk
        self._check_form(slot, slot.field.type, member.single.type.kind)
        self.parsed.append(slot)
        return self._column(slot, partial(columns.map_column, path, rest[0]))

    def _field(self, slot: Slot, path: Path) -> DecodedValue:
        kind, member = slot.field.type, path[-1]
        own = type_of(member)
        always = kind.optional or not any(it.has_presence or it.default_is_absent for it in path)
        valid = kind.required == own and (own.item or own).kind in _ALWAYS_VALID
        is_read = self._contract.keeps(slot) or self._contract.closed or slot.field.pattern
        if valid and always and slot.binds and not is_read:
            return PRESENT
        if own.kind in _UNCHECKED and not kind.item:
            if kind.kind not in (own.kind, "any") or own.kind == "any":
                raise _NotInBulk
            self.parsed.append(slot)
            return self._column(slot, partial(columns.json_column, path))
        if bool(kind.item) != bool(own.item):
            raise _NotInBulk
        self._check_form(slot, kind.item or kind, (own.item or own).kind)
        leaf = leaf_of(member.field, kind.item or kind, exact_text=bool(slot.field.pattern))
        if not kind.item:
            return self._column(slot, partial(columns.value_column, path, leaf), leaf.type)
        self.columns[_name(slot)] = partial(columns.list_column, path, leaf, kind.optional)
        items = f"arrayMap(each -> {_typed('assumeNotNull(each)', leaf.type)}, {_name(slot)})"
        return DecodedValue(items, Type("array", item=leaf.type))

    def _check_form(self, slot: Slot, kind: Type, own: str) -> None:
        if kind.kind in ("array", "object") or own in _UNCHECKED:
            raise _NotInBulk
        if _FORMS.get(own, "number") not in json_forms(kind, slot, self._contract):
            raise _NotInBulk

    def _column(self, slot: Slot, column: Column, kind: Type = TEXT) -> DecodedValue:
        self.columns[_name(slot)] = column
        return DecodedValue(_typed(_name(slot), kind), kind)


def _name(slot: Slot) -> str:
    return f"{slot.column}_parsed"


def _typed(column: str, kind: Type) -> str:
    if kind.kind == "timestamp":
        return f"fromUnixTimestamp64Micro({column}, 'UTC')"
    return f"toBool({column})" if kind.kind == "bool" else column

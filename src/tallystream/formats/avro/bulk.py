"""How the engine reads a contract's fields from many records of one writer schema."""

import io
import json
import re
from dataclasses import dataclass
from itertools import count
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.clickhouse.quoting import literal, name
from tallystream.compiler.contract import INVALID, MISSING, PRESENT, DecodedValue, json_forms
from tallystream.compiler.plans import Contract, Slot
from tallystream.compiler.values import END_MICRO, FIRST_MICRO
from tallystream.formats.avro.logical import MICROS
from tallystream.formats.avro.schemas import Node
from tallystream.formats.json_values import to_json
from tallystream.project.types import Type

MAX_NODES = 5_000
_SYNC = bytes(16)
_PLAIN = {
    "int": ("Int64", "int", "number"),
    "long": ("Int64", "int", "number"),
    "float": ("Float32", "float", "number"),
    "double": ("Float64", "float", "number"),
    "boolean": ("Bool", "bool", "bool"),
    "string": ("String", "string", "string"),
    "enum": ("String", "string", "string"),
}
"""By Avro type: the engine's type, the kind of field, and the JSON type of its values."""
_UNCHECKED = {"array": {"array"}, "object": {"record", "map"}}


class _NotInBulk(Exception):
    """The schema has something that only the slower path through JSON reads correctly."""


@dataclass(frozen=True)
class Bulk:
    header: bytes
    """Of a container whose records are a row number, then a message's body."""
    columns: dict[str, str]
    """The engine's type for each column that it reads from the container."""
    decoded: dict[str, DecodedValue]
    """SQL for each field's value, by its slot's column."""
    valid: str
    """False for a row with text that is not UTF-8."""

    def container(self, bodies: pa.LargeBinaryArray, rows: np.ndarray) -> bytes:
        """One block holds them all, which is safe once each is proved to be one record."""
        numbers = pa.array(rows.astype("<u4")).view(pa.binary(4)).cast(pa.large_binary())
        records = pc.binary_join_element_wise(numbers, bodies, pa.scalar(b"", pa.large_binary()))
        size = 4 * len(rows) + pc.sum(pc.binary_length(bodies)).as_py()
        counts = io.BytesIO()
        for number in (len(rows), size):
            fastavro.schemaless_writer(counts, "long", number)
        return b"".join([self.header, counts.getvalue(), records.buffers()[2][:size], _SYNC])


def plan_bulk(root: Node, contract: Contract) -> Bulk | None:
    try:
        return _Planner(root, contract).bulk()
    except _NotInBulk:
        return None


class _Planner:
    def __init__(self, root: Node, contract: Contract) -> None:
        if root.kind != "record" or contract.arrays:
            raise _NotInBulk
        self._root = root
        self._contract = contract
        self._numbers = count()
        self._paths: dict[tuple[str, ...], str] = {}
        self._columns = {"row": "FixedString(4)"}
        self._valid = ["true"]

    def bulk(self) -> Bulk:
        fields = [
            {"name": "row", "type": {"type": "fixed", "name": "Row", "size": 4}},
            {"name": "body", "type": self._engine_schema(self._root, (), "body", ())},
        ]
        schema = json.dumps({"type": "record", "name": "Numbered", "fields": fields})
        header = io.BytesIO(b"Obj\x01")
        header.seek(0, io.SEEK_END)
        metadata = {"avro.schema": schema.encode(), "avro.codec": b"null"}
        fastavro.schemaless_writer(header, {"type": "map", "values": "bytes"}, metadata)
        decoded = {slot.column: self._value_of(slot) for slot in self._contract.slots if slot.keys}
        return Bulk(header.getvalue() + _SYNC, self._columns, decoded, " AND ".join(self._valid))

    def _engine_schema(
        self, node: Node, keys: tuple[str, ...] | None, path: str, above: tuple[Node, ...]
    ) -> Any:
        """The schema with our names and no logical types. Notes the engine's path to each key."""
        number = next(self._numbers)
        if node in above or number > MAX_NODES:
            raise _NotInBulk
        if node.kind == "union":
            # The engine refuses a union that breaks the specification's rules.
            kinds = [n.kind for n in node.inner if n.kind not in ("record", "enum", "fixed")]
            if not node.inner or "union" in kinds or len(set(kinds)) < len(kinds):
                raise _NotInBulk
            return [self._engine_schema(n, keys, f"{path}.", above) for n in node.inner]
        label = f"T{number}"
        if keys is not None and node.kind != "null":
            # The engine names a union's branch by its type. A plain value needs no branch.
            path = f"{path}{label}" if path.endswith(".") and node.kind == "record" else path
            self._paths[keys] = path = path.rstrip(".")
        match node.kind:
            case "record":
                declared = self._contract.children.get(keys) if keys is not None else None
                given = {*node.fields, *node.copies, *node.defaults}
                if self._contract.closed and declared is not None and given - set(declared):
                    raise _NotInBulk
                fields = [
                    {
                        "name": f"f{index}",
                        "type": self._engine_schema(
                            child,
                            None if keys is None else (*keys, key),
                            f"{path}.f{index}",
                            (*above, node),
                        ),
                    }
                    for index, (key, child) in enumerate(node.fields.items())
                ]
                return {"type": "record", "name": label, "fields": fields}
            case "array" | "map":
                inner = self._engine_schema(node.inner[0], None, "", above)
                return {"type": node.kind, "items" if node.kind == "array" else "values": inner}
            case "enum":
                return {"type": "enum", "name": label, "symbols": _engine_symbols(node)}
            case "fixed":
                return {"type": "fixed", "name": label, "size": node.spec["size"]}
        return node.kind

    def _value_of(self, slot: Slot) -> DecodedValue:
        node, kind, may_lack = self._root, slot.field.type, False
        keys: tuple[str, ...] = ()
        for key in slot.keys:
            if [branch.kind for branch in node.branches] != ["record"]:
                raise _NotInBulk
            may_lack |= node.nullable
            record = node.branches[0]
            if key in record.defaults:
                return self._default(slot, record, keys, may_lack)
            key = record.copies.get(key, key)
            if key not in record.fields:
                return self._absent(kind)
            if self._contract.closed and record.copies:
                raise _NotInBulk
            node, keys = record.fields[key], (*keys, key)
        if kind.kind in ("array", "object", "any") and not kind.item:
            return self._unread(slot, node, may_lack)
        if len(node.branches) != 1 or (may_lack and node.nullable and not kind.optional):
            raise _NotInBulk
        path, leaf = self._paths[keys], node.branches[0]
        if not kind.item:
            engine_type, sql, source = self._leaf(leaf, kind, slot, name(path))
            self._columns[path] = f"Nullable({engine_type})"
            if leaf.kind == "string":
                self._valid.append(f"ifNull(isValidUTF8({name(path)}), true)")
            return DecodedValue(sql, source, INVALID if node.nullable else MISSING)
        if leaf.kind != "array" or ((may_lack or node.nullable) and not kind.optional):
            raise _NotInBulk
        engine_type, sql, source = self._leaf(leaf.inner[0], kind.item, slot, "item")
        if sql != "item":
            raise _NotInBulk
        path = f"{path}.array" if node.kind == "union" else path
        self._columns[path] = f"Array({engine_type})"
        if leaf.inner[0].kind == "string":
            self._valid.append(f"arrayAll(item -> isValidUTF8(item), {name(path)})")
        return DecodedValue(name(path), Type("array", item=source))

    def _absent(self, kind: Type) -> DecodedValue:
        if not kind.item:
            return DecodedValue("CAST(NULL, 'Nullable(String)')", Type("string"))
        if not kind.optional:
            raise _NotInBulk
        return DecodedValue("emptyArrayString()", Type("array", item=Type("string")))

    def _default(
        self, slot: Slot, record: Node, keys: tuple[str, ...], may_lack: bool
    ) -> DecodedValue:
        """A constant, in the text that the path through JSON reads. `keys` lead to the record."""
        kind = slot.field.type
        value: Any = record.defaults
        for key in slot.keys[len(keys) :]:
            if not isinstance(value, dict | None):
                raise _NotInBulk
            if self._contract.closed and value and value is not record.defaults:
                raise _NotInBulk
            value = (value or {}).get(key)
        if value is None and kind.optional:
            return self._absent(kind)
        if kind.kind in ("array", "object", "any") and not kind.item:
            fitting = isinstance(value, {"array": list, "object": dict}.get(kind.kind, object))
            there = value is not None and (kind.optional or not may_lack)
            if self._contract.keeps(slot) or slot.field.pattern or not fitting or not there:
                raise _NotInBulk
            return PRESENT
        if not kind.item:
            text = literal(self._text(value, kind, slot))
            sql = f"if({self._is_null(record, keys)}, NULL, {text})" if may_lack else text
            return DecodedValue(f"CAST({sql}, 'Nullable(String)')", Type("string"))
        if not isinstance(value, list) or (may_lack and (value or not kind.optional)):
            raise _NotInBulk
        texts = ", ".join(literal(self._text(item, kind.item, slot)) for item in value)
        return DecodedValue(f"CAST([{texts}], 'Array(String)')", Type("array", item=Type("string")))

    def _text(self, value: object, kind: Type, slot: Slot) -> str:
        if isinstance(value, dict | list | None):
            raise _NotInBulk
        text = to_json(value).decode()
        form = "string" if text[0] == '"' else "bool" if isinstance(value, bool) else "number"
        if form not in json_forms(kind, slot, self._contract):
            raise _NotInBulk
        return str(json.loads(text)) if form == "string" else text

    def _is_null(self, record: Node, keys: tuple[str, ...]) -> str:
        """A record is null where one of its required fields is."""
        for key, child in record.fields.items():
            if child.kind in _PLAIN:
                path = self._paths[*keys, key]
                self._columns[path] = f"Nullable({_PLAIN[child.kind][0]})"
                return f"isNull({name(path)})"
        raise _NotInBulk

    def _unread(self, slot: Slot, node: Node, may_lack: bool) -> DecodedValue:
        """For an `array`, `object` or `any` field that nothing reads: it need only be present."""
        kind = slot.field.type
        fitting = kind.kind == "any" or {n.kind for n in node.branches} <= _UNCHECKED[kind.kind]
        there = kind.optional or not (may_lack or (node.nullable and kind.kind != "any"))
        if self._contract.keeps(slot) or slot.field.pattern or not fitting or not there:
            raise _NotInBulk
        return PRESENT

    def _leaf(self, node: Node, kind: Type, slot: Slot, value: str) -> tuple[str, str, Type]:
        """The type that the engine reads, SQL over it, and the type of that."""
        unit = node.logical.removeprefix("timestamp-")
        if unit in MICROS and kind.kind == "timestamp":
            # Clamping keeps a time that is out of range from wrapping around into the range.
            low, high = FIRST_MICRO // MICROS[unit] - 1, END_MICRO // MICROS[unit]
            held = f"if({value} < {low}, {low}, if({value} > {high}, {high}, {value}))"
            moment = f"fromUnixTimestamp64Micro({held} * {MICROS[unit]}, 'UTC')"
            read, form = ("Int64", moment, Type("timestamp")), "string"
        elif node.logical == "date" and kind.kind == "date":
            day = f"toString(toDate32('1970-01-01') + toInt32({value}))"
            read = "Int64", f"if({value} < -25567 OR {value} > 120529, '', {day})", Type("string")
            form = "string"
        elif node.logical == "decimal" and node.spec.get("size", 16) <= 16:
            read, form = ("String", _decimal_text(value, node), Type("string")), "number"
        elif node.kind in _PLAIN and node.logical in ("", "uuid"):
            engine_type, source, form = _PLAIN[node.kind]
            sql = f"toFloat64({value})" if node.kind == "float" else value
            if node.kind == "enum" and (own := _engine_symbols(node)) != node.spec["symbols"]:
                symbol = f"{literal(node.spec['symbols'])}[indexOf({literal(own)}, {value})]"
                sql = f"if(isNull({value}), NULL, {symbol})"
            read = engine_type, sql, Type(source)
        else:
            raise _NotInBulk
        # The engine prints these values differently from the path through JSON. So they are read
        # in bulk only into a field of their own type that has no pattern.
        prints_differently = read[2].kind == "float" or node.logical not in ("", "uuid")
        own_kind = node.logical if node.logical in ("date", "decimal") else read[2].kind
        if prints_differently and (slot.field.pattern or kind.kind != own_kind):
            raise _NotInBulk
        if form not in json_forms(kind, slot, self._contract):
            raise _NotInBulk
        return read


def _engine_symbols(node: Node) -> list[str]:
    """An enum's symbols, or numbered ones in place of those that the engine would refuse."""
    symbols: list[str] = node.spec["symbols"]
    if not symbols:
        raise _NotInBulk
    valid = all(re.fullmatch(r"[A-Za-z_]\w*", symbol, re.ASCII) for symbol in symbols)
    if valid and len(set(symbols)) == len(symbols):
        return symbols
    return [f"S{index}" for index in range(len(symbols))]


def _decimal_text(value: str, node: Node) -> str:
    """From up to 16 bytes in two's complement, the high one first."""
    scale = node.scale
    if scale is None or scale > 37:
        raise _NotInBulk
    sign = rf"if(reinterpretAsInt8({value}) < 0, '\xFF', '\x00')"
    number = f"reinterpretAsInt128(concat(reverse({value}), repeat({sign}, 16)))"
    return f"toString(toDecimal256({number}, {scale}) / toInt128('{10**scale}'))"

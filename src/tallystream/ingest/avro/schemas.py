"""An Avro schema as a tree, and the reading of one record by it."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException, UnknownType

_OURS = "tallystream-"
MICROS = {"millis": 1000, "micros": 1}


class BadSchema(Exception):
    """Its text says why."""


@dataclass(eq=False)
class Node:
    kind: str
    """Avro's name of the type, or `union`."""
    logical: str = ""
    spec: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, "Node"] = field(default_factory=dict, repr=False)
    inner: list["Node"] = field(default_factory=list, repr=False)
    """A union's branches, or the one type of an array's or a map's items."""

    @property
    def branches(self) -> list["Node"]:
        """The types that a value can have, but for null."""
        return [n for n in (self.inner if self.kind == "union" else [self]) if n.kind != "null"]

    @property
    def nullable(self) -> bool:
        return len(self.branches) < (len(self.inner) if self.kind == "union" else 1)


class Schema:
    def __init__(self, schema: Any, references: Sequence[Any] = ()) -> None:
        """`references` define named types, each after those that it needs."""
        named: dict[str, Any] = {}
        try:
            for reference in references:
                fastavro.parse_schema(reference, named)
            self.root = _tree(fastavro.parse_schema(schema, named), named, {})
            tolerant: dict[str, Any] = {}
            for each in (*references, schema):
                self.parsed = fastavro.parse_schema(_with_our_readers(each), tolerant)
        except (SchemaParseException, UnknownType, LookupError, TypeError, AttributeError) as error:
            raise BadSchema(f"{type(error).__name__}: {error}") from None

    def read(self, body: bytes) -> Any:
        """Logical values come as a contract spells them. Raises ValueError for a corrupt body."""
        stream = io.BytesIO(body)
        try:
            record = fastavro.schemaless_reader(stream, self.parsed)
        except (EOFError, LookupError, ArithmeticError, RecursionError, MemoryError):
            raise ValueError("corrupt") from None
        if stream.read(1):
            raise ValueError("trailing bytes")
        return record


def _tree(schema: Any, named: dict[str, Any], built: dict[str, Node]) -> Node:
    if isinstance(schema, list):
        return Node("union", inner=[_tree(branch, named, built) for branch in schema])
    if isinstance(schema, str):
        if schema in named:
            return built.get(schema) or _tree(named[schema], named, built)
        return Node(schema)
    kind = "record" if schema["type"] == "error" else schema["type"]
    logical = schema.get("logicalType", "")
    node = Node(kind, logical if f"{kind}-{_OURS}{logical}" in LOGICAL_READERS else "", schema)
    if "name" in schema:
        built[schema["name"]] = node
    node.fields = {f["name"]: _tree(f["type"], named, built) for f in schema.get("fields", [])}
    node.inner = [_tree(schema[key], named, built) for key in ("items", "values") if key in schema]
    return node


def _with_our_readers(schema: Any) -> Any:
    """fastavro's own readers raise on a time that Python cannot hold, even in an unused field."""
    if isinstance(schema, list):
        return list(map(_with_our_readers, schema))
    if not isinstance(schema, dict):
        return schema
    nested = ("type", "fields", "items", "values")
    ours = {
        key: _with_our_readers(value) if key in nested else value for key, value in schema.items()
    }
    return (
        {**ours, "logicalType": f"{_OURS}{ours['logicalType']}"} if "logicalType" in ours else ours
    )


def _moment(micros: Callable[[int], int], zone: str, value: int, *_: object) -> str:
    try:
        return (datetime(1970, 1, 1) + timedelta(microseconds=micros(value))).isoformat() + zone
    except OverflowError:
        return f"out of range: {value}"


def _date(value: int, *_: object) -> str:
    try:
        return (date(1970, 1, 1) + timedelta(days=value)).isoformat()
    except OverflowError:
        return f"out of range: {value}"


def _time(unit: str, value: int, *_: object) -> str:
    if not 0 <= value * MICROS[unit] < 86_400 * 10**6:
        return f"out of range: {value}"
    return (datetime.min + timedelta(microseconds=value * MICROS[unit])).time().isoformat()


def _decimal(value: bytes, schema: Any, *_: object) -> Decimal | str:
    if len(value) > 64:
        return "out of range"
    return Decimal(f"{int.from_bytes(value, signed=True)}E-{schema.get('scale', 0)}")


def _uuid(value: bytes, *_: object) -> str:
    digits = value.hex()
    return "-".join([digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])


_TO_MICROS: dict[str, Callable[[int], int]] = {
    "millis": lambda value: value * 1000,
    "micros": int,
    "nanos": lambda value: value // 1000,
}
LOGICAL_READERS.update(
    {
        f"int-{_OURS}date": _date,
        f"int-{_OURS}time-millis": partial(_time, "millis"),
        f"long-{_OURS}time-micros": partial(_time, "micros"),
        f"bytes-{_OURS}decimal": _decimal,
        f"fixed-{_OURS}decimal": _decimal,
        f"string-{_OURS}uuid": lambda value, *_: value,
        f"fixed-{_OURS}uuid": _uuid,
        **{
            f"long-{_OURS}{local}timestamp-{unit}": partial(_moment, micros, zone)
            for unit, micros in _TO_MICROS.items()
            for local, zone in (("", "Z"), ("local-", ""))
        },
    }
)

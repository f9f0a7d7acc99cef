"""Parses the values of filters, and chooses the Arrow types of a result."""

import json
from datetime import UTC, date, datetime
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from typing import Any
from uuid import UUID

import pyarrow as pa

from tallystream.project.types import Type
from tallystream.query.calendar import Calendar
from tallystream.rendering import as_text

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_INTEGERS = {"int": range(-(2**63), 2**63), "uint": range(2**64)}
_ARROW = {
    "int": pa.int64(),
    "uint": pa.uint64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "uuid": pa.uuid(),
    "date": pa.date32(),
}


def parse_value(text: str, kind: Type, timezone: str) -> object:
    """Parses text as a value of a column's type. Raises ValueError if it is not one."""
    try:
        return _parse(text, kind, timezone)
    except (KeyError, OverflowError, RecursionError, DecimalException):
        raise ValueError(text) from None


def _parse(text: str, kind: Type, timezone: str) -> object:
    match kind.kind:
        case "int" | "uint":
            if int(text) not in _INTEGERS[kind.kind]:
                raise ValueError(text)
            return int(text)
        case "float":
            return float(text)
        case "decimal":
            narrow = Context(prec=38, traps=[Inexact, InvalidOperation])
            number = narrow.quantize(Decimal(text), Decimal(1).scaleb(-kind.places))
            if not number.is_finite():
                raise ValueError(text)
            return number
        case "bool":
            return _BOOLEANS[text.strip().lower()]
        case "uuid":
            return UUID(text.strip())
        case "date":
            return date.fromisoformat(text.strip())
        case "timestamp":
            return Calendar(timezone).local(datetime.fromisoformat(text.strip())).astimezone(UTC)
        case "array" if kind.item:
            items = json.loads(text, parse_float=str)
            if not isinstance(items, list):
                raise ValueError(text)
            return [_parse(as_text(item), kind.item, timezone) for item in items]
    text.encode(errors="surrogateescape")
    return text


def arrow_type(kind: Type, timezone: str, values: list[Any]) -> pa.DataType:
    """A sum that has outgrown its column's type gets a wider one."""
    if kind.item:
        return pa.list_(arrow_type(kind.item, timezone, []))
    if kind.kind == "timestamp":
        return pa.timestamp("us", timezone)
    if kind.kind == "decimal":
        wide = any(value and value.adjusted() + kind.places >= 38 for value in values)
        return pa.decimal256(76, kind.places) if wide else pa.decimal128(38, kind.places)
    if kind.kind in _INTEGERS and any(v and v not in _INTEGERS[kind.kind] for v in values):
        wide = any(value and abs(value) >= 10**38 for value in values)
        return pa.decimal256(76, 0) if wide else pa.decimal128(38, 0)
    return _ARROW.get(kind.kind, pa.string())

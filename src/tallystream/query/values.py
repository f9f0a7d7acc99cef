"""Values on their way into a query and out of it."""

import json
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from fractions import Fraction
from typing import Any
from uuid import UUID

import pyarrow as pa

from tallystream.errors import Error
from tallystream.measures.measure import COMBINE, Measure
from tallystream.project.types import Type
from tallystream.query.calendar import Calendar
from tallystream.rendering import as_text

AVERAGE_PLACES = 12
"""The average of decimals is rounded to this many places, or to the column's if it has more."""

_EXACT = Context(prec=100, traps=[Inexact, InvalidOperation])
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
    """The value of a column's type that some text spells. Raises ValueError if there is none."""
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


def value_type(measure: Measure) -> Type:
    if measure.function not in COMBINE:
        return Type("int")
    assert measure.type
    if measure.function == "avg" and measure.type.kind == "decimal":
        return Type("decimal", places=max(measure.type.places, AVERAGE_PLACES))
    if measure.function == "avg":
        return Type("float")
    if measure.function == "sum" and measure.type.kind in ("uint", "bool"):
        return Type("int")
    return measure.type.required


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


@dataclass(frozen=True, slots=True)
class Tally:
    """How many values a cell has, and their sum, least or greatest."""

    count: int = 0
    total: Any = None

    def add(self, other: "Tally", measure: Measure) -> "Tally":
        if not self.count or not other.count:
            return self if self.count else other
        total, function = None, COMBINE.get(measure.function)
        if function == "sum":
            exact = isinstance(self.total, Decimal)
            total = _EXACT.add(self.total, other.total) if exact else self.total + other.total
        elif function:
            total = (min if function == "min" else max)(self.total, other.total)
        return Tally(self.count + other.count, total)

    def value(self, measure: Measure) -> Any:
        if measure.function not in COMBINE:
            return self.count
        assert measure.type
        if measure.function == "sum":
            return _number(self.total or 0, measure.type)
        if measure.function == "avg" and self.count:
            return _average(self.total, self.count, measure.type)
        return _number(self.total, measure.type) if measure.wide and self.count else self.total


def _number(total: Any, kind: Type) -> Any:
    if kind.kind == "decimal":
        return _EXACT.quantize(Decimal(total), Decimal(1).scaleb(-kind.places))
    if kind.kind == "float" and not math.isfinite(total):
        raise Error("A sum is too large for a float. Filter out the rows with extreme values.")
    return float(total) if kind.kind == "float" else int(total)


def _average(total: Any, count: int, kind: Type) -> Any:
    if kind.kind != "decimal":
        return _number(total, kind) / count
    places = max(kind.places, AVERAGE_PLACES)
    rounded = _EXACT.scaleb(round(Fraction(total) * 10**places / count), -places)
    short = _EXACT.normalize(rounded)
    return short if int(short.as_tuple().exponent) < -kind.places else _number(short, kind)

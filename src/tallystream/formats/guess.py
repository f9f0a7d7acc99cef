"""Guesses the field that would take some values."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from typing import Any, Literal

from tallystream.compiler.printed_times import is_printed_time
from tallystream.formats.field_names import is_moment, is_money, is_plainly_moment
from tallystream.project.model import Field
from tallystream.project.types import MAX_PLACES, NUMBERS, SCALARS, Type

Unit = Literal["s", "ms", "us", "ns"]

_UUID = re.compile("-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12)))
_TIME = re.compile(
    r"(?:19|2[0-2])\d\d-\d\d-\d\d"
    r"([Tt ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:[Zz]| UTC| ?[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
_FRACTION = re.compile(r"-?(?:0|[1-9]\d*)\.\d+", re.ASCII)
_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,17})", re.ASCII)
_NUMBER = re.compile(r"[1-9]\d{0,18}(?:\.\d+)?(?:[eE]\+?\d\d?)?|0", re.ASCII)
PER_SECOND: dict[Unit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# A unit is a thousand times the next, so only one puts a number within these years.
_EPOCH_SECONDS = (10**8, 5 * 10**9)
_RECENT_SECONDS = (10**9, 25 * 10**8)
"""From 2001 to 2049, for a number whose name is weak evidence."""

_TOGETHER = 1_000
_STRING, _TIMESTAMP = Type("string"), Type("timestamp")
_decode = json.JSONDecoder(parse_float=Decimal).decode


def parse_object(text: bytes | None) -> dict[str, Any] | None:
    """A message's object, with every digit of its numbers, or None if it holds none."""
    value = _parse(text or b"")
    return value if isinstance(value, dict) else None


def _parse(text: bytes) -> Any:
    try:
        return _decode(text.decode().removeprefix("\ufeff"))
    except (ValueError, ArithmeticError, RecursionError):
        return None


def parse_all(texts: Sequence[bytes]) -> list[Any]:
    """Each text's JSON value, or None. Objects that are parsed together share their keys."""
    values: list[Any] = []
    for start in range(0, len(texts), _TOGETHER):
        group = texts[start : start + _TOGETHER]
        found = _parse(b"[%s]" % b",".join(group)) or []
        if len(found) != len(group):
            found = [_parse(text) for text in group]
        values += found
    return values


def guess_field(name: str, values: Sequence[object]) -> Field:
    """`values` are as `parse_object` gives them; None is a null or an absent key."""
    given = [value for value in values if value is not None]
    forms = set(map(type, given))
    # Each distinct value is looked at once, however often it occurs.
    is_plain = forms in ({str}, {int}, {bool})
    distinct = set(given) if is_plain else {repr(value): value for value in given}.values()
    kind = _type_of_all(name, distinct, forms)
    unit = None
    if kind.kind in (*NUMBERS, "string") and is_moment(name):
        unit = epoch_unit(distinct, recent=not is_plainly_moment(name))
    if unit:
        kind = Type("timestamp")
    elif kind.kind == "decimal" and is_money(name) and kind.places <= 6:
        kind = Type("decimal", places=max(2, kind.places))
    elif kind.kind == "decimal":
        # Quoted fractions that are not money are versions and codes as often as they are numbers.
        kind = Type("string" if all(isinstance(value, str) for value in given) else "float")
    elif kind.item and kind.item.kind == "decimal":
        kind = Type("array", item=Type("float"))
    return Field(type=replace(kind, optional=len(given) < len(values) or not given), unit=unit)


def _type_of_all(name: str, values: Collection[Any], forms: set[type]) -> Type:
    if forms == {int}:
        values = (min(values), max(values))
    found, money, last = set(), is_money(name), None
    for value in values:
        kind = type_in(name, value) if money else type_of(value)
        if kind is _STRING and forms == {str}:
            return kind
        if kind is not last:
            found.add(last := kind)
    return common_type(found) or _STRING


def type_in(name: str, value: object) -> Type:
    """Under a name for money, quoted digits such as "12" are an amount and not an id."""
    is_round_sum = isinstance(value, str) and _WHOLE.fullmatch(value) and is_money(name)
    return Type("decimal") if is_round_sum else type_of(value)


def type_of(value: object) -> Type:
    match value:
        case bool():
            return Type("bool")
        case int():
            fits = "int" if -(2**63) <= value < 2**63 else "uint" if 0 < value < 2**64 else None
            return Type(fits or "string")
        case Decimal():
            places = -int(value.as_tuple().exponent)
            held = 0 <= places <= MAX_PLACES and abs(value) < 10**20
            return Type("decimal", places=places) if held else Type("float")
        case str():
            return _type_of_text(value)
        case list():
            item = common_type(map(type_of, value))
            return Type("array", item=item if item and item.kind in SCALARS else None)
        case dict():
            return Type("object")
    return Type("any")


def _type_of_text(text: str) -> Type:
    if _UUID.fullmatch(text):
        return Type("uuid")
    if _FRACTION.fullmatch(text) and len(text) <= MAX_PLACES:
        return type_of(Decimal(text))
    if found := _TIME.fullmatch(text):
        try:
            if not found[1]:
                date.fromisoformat(text)
                return Type("date")
            datetime.fromisoformat(text[:16])
            return _TIMESTAMP
        except ValueError:
            return _STRING
    return _TIMESTAMP if is_printed_time(text) else _STRING


def common_type(types: Iterable[Type]) -> Type | None:
    """The narrowest type that takes the values of all, when it may coerce them."""
    distinct = sorted(set(types), key=str)
    return reduce(_wider, distinct) if distinct else None


def _wider(one: Type, other: Type) -> Type:
    kinds = {one.kind, other.kind}
    if one.required == other.required:
        kind = one
    elif kinds == {"array"}:
        item = _wider(one.item, other.item) if one.item and other.item else None
        kind = Type("array", item=item)
    elif kinds == {"int", "uint"}:
        kind = Type("uint")
    elif kinds <= set(NUMBERS):
        places = max(one.places, other.places)
        kind = Type("float") if "float" in kinds else Type("decimal", places=places)
    elif kinds == {"date", "timestamp"}:
        kind = Type("timestamp")
    else:
        kind = Type("string" if kinds <= set(SCALARS) else "any")
    return replace(kind, optional=one.optional or other.optional)


def epoch_unit(values: Collection[Any], *, recent: bool) -> Unit | None:
    """The unit in which numbers, quoted or not, are likely times. 0 often stands for no time."""
    sizes = []
    for value in values:
        if not (type(value) in (int, Decimal) or _NUMBER.fullmatch(str(value))):
            return None
        sizes.append(abs(value) if type(value) is int else Decimal(value).copy_abs())
    sizes = list(filter(None, sizes))
    low, high = _RECENT_SECONDS if recent else _EPOCH_SECONDS
    for unit, factor in PER_SECOND.items():
        if sizes and low * factor <= min(sizes) and max(sizes) < high * factor:
            return unit
    return None

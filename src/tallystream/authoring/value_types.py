"""Chooses a field's type from its values, which are JSON values or a CSV file's cells."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from tallystream.authoring.column import CODES, MOSTLY, is_in_cents, is_label, last_term
from tallystream.formats.csv.spellings import BOOLS, NULLS, date_readings, typed_cell
from tallystream.formats.field_names import is_moment, is_money
from tallystream.formats.guess import guess_field, type_in
from tallystream.project.model import Field
from tallystream.project.types import MAX_PLACES, NUMBERS, Type

_UNTYPED = ("string", "any", "bool", "object", "array")
_FIRST_CELLS = 200
"""The distinct cells that are tried before all are, since most columns of text show it at once."""
_QUOTED_MONEY = ("string", "decimal")
_ENOUGH = 10
"""The values that it takes to show how many places a schema's floating-point amounts have."""
_NOISE = Decimal("1e-9")
_COMPACT_DATE = re.compile(r"(19|20)\d{6}")


class Typed(NamedTuple):
    field: Field
    values: Sequence[Any]
    places: int | None = None


def from_values(name: str, values: Sequence[Any]) -> Typed:
    field = guess_field(name, values)
    if field.type.kind in ("string", "any") and (is_moment(name) or is_money(name)):
        # A few broken messages must not turn the time or a price into text.
        stray = [v is not None and _is_stray(name, v) for v in values]
        if sum(stray) <= (1 - MOSTLY) * sum(value is not None for value in values):
            kept = guess_field(name, [v for v, bad in zip(values, stray, strict=True) if not bad])
            if kept.type.kind not in _UNTYPED:
                field = kept
                values = [None if bad else v for v, bad in zip(values, stray, strict=True)]
    if field.type.kind == "float" and is_label(name) and _are_whole(values):
        field = Field(type=replace(field.type, kind="int"))
    if is_money(name) and field.type.kind in ("int", "float") and not is_in_cents(name):
        return as_money(field, values)
    return Typed(field, values)


def as_money(field: Field, values: Sequence[Any]) -> Typed:
    """A decimal, also where the sample has only round sums, or such as 0.30000000000000004."""
    amounts = {Decimal(value) for value in values if value is not None}
    if not all(amount.is_finite() and amount.copy_abs() < 10**18 for amount in amounts):
        return Typed(field, values)
    places = max((-int(amount.normalize().as_tuple().exponent) for amount in amounts), default=0)
    if places <= 6:
        return Typed(_decimal(field, max(2, places)), values)
    if places <= MAX_PLACES and all(abs(it - round(it, 2)) < _NOISE for it in amounts):
        return Typed(_decimal(field, MAX_PLACES), values, 2)
    return Typed(field, values)


def from_cells(name: str, cells: Sequence[str | None]) -> Typed:
    """Every cell is text, so a type is what all of a column's cells can be read as."""
    as_text = Typed(Field(type=Type("string", optional=None in cells)), cells)
    distinct = [cell for cell in dict.fromkeys(cells) if cell and cell.strip().lower() not in NULLS]
    last = last_term(name)
    if last in ("date", "day", "dt") and distinct and all(map(_is_compact_date, distinct)):
        days = {cell: next(iter(date_readings(cell).values())) for cell in distinct}
        return from_values(name, [days.get(cell or "") for cell in cells])
    given, readings = sum(map(set(distinct).__contains__, cells)), []
    for decimal in ".,":
        first = [_typed(cell, decimal) for cell in islice(distinct, _FIRST_CELLS)]
        if all(type_in(name, value).kind == "string" for value in first):
            continue
        typed = {cell: _typed(cell, decimal) for cell in distinct}
        reading = from_values(name, [typed.get(cell or "") for cell in cells])
        kind = reading.field.type.kind
        if kind in NUMBERS and CODES.fullmatch(last):
            # The next file may well hold C536379 where this one has only digits.
            break
        if kind != "string":
            readings.append(reading)
            if reading.values.count(None) == len(cells) - given:
                break
    return min(readings, key=lambda reading: reading.values.count(None), default=as_text)


def from_declared(name: str, field: Field, values: Sequence[Any]) -> Typed:
    """A schema's plain number or text can be a time or an amount, which the values tell."""
    kind = field.type.kind
    if None in values:
        # An older writer's schema may lack it.
        field = field.model_copy(update={"type": field.type.nullable})
    if field.type.item and any(isinstance(items, list) and None in items for items in values):
        # A typed array takes no null item.
        field = field.model_copy(update={"type": replace(field.type, item=None)})
    if kind == "float" and is_money(name) and len(values) - values.count(None) >= _ENOUGH:
        return as_money(field, values)
    if kind in ("int", "float", "string"):
        guess = guess_field(name, values)
        if guess.type.kind in ("timestamp", "date") or (kind, guess.type.kind) == _QUOTED_MONEY:
            wanted = replace(guess.type, optional=field.type.optional)
            field = field.model_copy(update={"type": wanted, "unit": guess.unit})
    return Typed(field, values)


def _decimal(field: Field, places: int) -> Field:
    return field.model_copy(update={"type": Type("decimal", field.type.optional, places)})


def _typed(cell: str, decimal: str) -> object:
    return typed_cell(BOOLS.get(cell.strip().lower(), cell), decimal)


def _is_stray(name: str, value: object) -> bool:
    is_digits = isinstance(value, str) and value.isdecimal() and is_moment(name)
    return not is_digits and type_in(name, value).kind in _UNTYPED


def _is_compact_date(cell: str) -> bool:
    return bool(_COMPACT_DATE.fullmatch(cell) and date_readings(cell))


def _are_whole(values: Sequence[Any]) -> bool:
    """As an export from a data frame writes the ids of a column with gaps: 17850.0."""
    numbers = [Decimal(value) for value in values if value is not None]
    return all(number.copy_abs() < 2**63 and number == int(number) for number in numbers)

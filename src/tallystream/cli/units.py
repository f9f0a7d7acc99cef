"""Shows a figure with its metric's `unit`."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_BYTES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def with_units(rows: list[dict[str, Any]], units: Mapping[str, str]) -> list[dict[str, Any]]:
    return [row | {column: _shown(row[column], units[column]) for column in units} for row in rows]


def _shown(value: object, unit: str) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return value
    number = Decimal(str(value))
    if unit == "percent":
        return f"{_short(number * 100)}%"
    if unit == "bytes":
        power = sum(abs(number) >= 1024**power for power in range(1, len(_BYTES)))
        return f"{_short(number / 1024**power)} {_BYTES[power]}"
    is_money = re.fullmatch(r"[A-Z]{3}", unit) and not isinstance(value, int)
    return f"{_short(number, trim=not is_money)} {unit}"


def _short(number: Decimal, *, trim: bool = True) -> str:
    """Two places, or as many as show two digits of a small number."""
    places = max(2, 1 - number.adjusted()) if number else 2
    whole, _, fraction = f"{number:,.{places}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(0 if trim else 2, "0")
    return f"{whole}.{fraction}" if fraction else whole

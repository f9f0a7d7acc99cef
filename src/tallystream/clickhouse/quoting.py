"""The one place where names are quoted and values are bound into SQL."""

import base64
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING
from uuid import UUID

if TYPE_CHECKING:
    import numpy as np

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNSAFE = re.compile(rb"[^ -~]|['`\\]")


def _escaped(text: str | bytes) -> str:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return _UNSAFE.sub(lambda m: b"\\\\" if m[0] == b"\\" else b"\\x%02X" % m[0][0], data).decode()


def name(text: str) -> str:
    return f"`{_escaped(text)}`"


def names(texts: Iterable[str]) -> str:
    return ", ".join(map(name, texts))


def micros(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def literal(value: object) -> str:
    """A Python value as a SQL constant. A list is an array; a tuple is a tuple."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case int() | float():
            return str(value)
        case str() | bytes():
            return f"'{_escaped(value)}'"
        case datetime():
            return f"fromUnixTimestamp64Micro(toInt64({micros(value)}), 'UTC')"
        case date():
            return f"toDate32('{value.isoformat()}')"
        case Decimal():
            text = f"{value:f}"
            return f"toDecimal256('{text}', {len(text.partition('.')[2])})"
        case UUID():
            return f"toUUID('{value}')"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"tuple({', '.join(map(literal, value))})"
    raise TypeError(f"no SQL constant for {type(value).__name__}")


def one_of(values: Iterable[object]) -> str:
    """The right side of IN."""
    return f"({', '.join(map(literal, values)) or 'NULL'})"


def integers(values: Iterable[int]) -> str:
    """A constant array, from text, which the engine parses much faster than a list."""
    return f"CAST({literal(str(list(values)))}, 'Array(Int64)')"


def numbers(values: "np.ndarray") -> str:
    """The right side of IN, for very many unsigned numbers. The engine is slow to parse a list."""
    return f"(SELECT arrayJoin({_number_array(values)}))"


def among_numbers(expression: str, values: "np.ndarray") -> str:
    """Like `IN numbers(...)`, and slower, but with no subquery. So a deletion may use it."""
    if not len(values):
        return "false"
    listed = f"bitmapContains(bitmapBuild({_number_array(values)}), toUInt64({expression}))"
    return f"({expression} BETWEEN {values.min()} AND {values.max()} AND {listed})"


def _number_array(values: "np.ndarray") -> str:
    packed = base64.b64encode(values.astype("<u8").tobytes()).decode()
    return f"reinterpret(base64Decode('{packed}'), 'Array(UInt64)')"

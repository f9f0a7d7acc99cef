"""A decoded Avro or Protobuf record as JSON text, in the forms that a contract reads."""

import json
import math
from datetime import date, time
from decimal import Decimal
from uuid import UUID


def _as_text(value: object) -> str:
    match value:
        case date() | time():
            return value.isoformat()
        case UUID():
            return str(value)
        case bytes():
            return value.decode(errors="backslashreplace")
    raise TypeError(f"no JSON string for {type(value).__name__}")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_text
).encode


def _with_numbers(value: object) -> str:
    """The slow way, for what the json module cannot write: decimals, NaN and the infinities."""
    match value:
        case Decimal():
            return f"{value:f}"
        case float() if not math.isfinite(value):
            return f'"{value}"'
        case dict():
            pairs = (f"{_encode(key)}:{_with_numbers(item)}" for key, item in value.items())
            return f"{{{','.join(pairs)}}}"
        case list():
            return f"[{','.join(map(_with_numbers, value))}]"
    return _encode(value)


def to_json(record: object) -> bytes:
    try:
        text = _encode(record)
    except (TypeError, ValueError):
        text = _with_numbers(record)
    return text.encode(errors="surrogateescape")

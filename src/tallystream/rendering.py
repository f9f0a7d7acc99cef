"""Rows as JSON and CSV, the same for the command line and the API."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def plain(value: Any) -> Any:
    """A value that JSON can hold. A decimal becomes a string, to keep its digits."""
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case None | bool() | int() | float() | str():
            return value
        case date():
            return value.isoformat()
        case dict() | Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case Decimal():
            return f"{value:f}"
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value)


def as_text(value: Any) -> str:
    held = plain(value)
    if held is None or isinstance(held, str):
        return held or ""
    return str(held) if type(held) in (int, float) else json.dumps(held, ensure_ascii=False)


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    """NULL is an empty field, and empty text is `""`, as in Postgres.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    lines = [columns, *([row.get(column) for column in columns] for row in rows)]
    # Readers skip a blank line, so a NULL that is alone in its row has quotes too.
    return "".join((",".join(map(_field, line)) or '""') + "\r\n" for line in lines)


def _field(value: Any) -> str:
    """Python 3.11's `csv` cannot quote empty text and leave NULL bare."""
    text = as_text(value)
    if isinstance(value, str | bytes) and text[:1] in _FORMULA_STARTS:
        text = f"'{text}"
    if _NEEDS_QUOTES.search(text) or (value is not None and not text):
        return '"' + text.replace('"', '""') + '"'
    return text

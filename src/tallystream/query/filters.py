"""A query's filters, and how they are read from text."""

import re
from collections.abc import Iterable

from tallystream.errors import UsageError

Filter = tuple[str, str | None] | tuple[str, str, str | None]
"""A column, an operator unless it is `=`, and the text of a value. None stands for NULL."""
OPERATORS = ("=", "!=", "<", "<=", ">", ">=")

_OPERATOR = re.compile(r"!=|<=|>=|[=<>]")
_NULL_TEST = re.compile(r"(.*\S)\s+is\s+(not\s+)?null", re.IGNORECASE)
_FORMS = "Write COLUMN=VALUE, with = or one of != < <= > >=, or 'COLUMN is null'."


class AmbiguousValue(str):
    """A typed value whose outer spaces, quotes or first `=` may not be meant as part of it."""

    @property
    def bare(self) -> str:
        text = self.removeprefix("=").strip()
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return text[1:-1] if quoted else text


def parse_filter(text: str) -> Filter:
    """Reads `COLUMN=VALUE`, a comparison such as `COLUMN>=VALUE`, or `COLUMN is [not] null`."""
    if "=" not in text and (test := _NULL_TEST.fullmatch(text.strip())):
        return (test[1], "!=", None) if test[2] else (test[1], None)
    found = _OPERATOR.search(text)
    if not found or text.startswith("<>", found.start()):
        raise UsageError(f"{text!r} is not a filter. {_FORMS}")
    column, value = text[: found.start()], text[found.end() :]
    # A value can begin with a space, so spaces are dropped only if the operator has one before it.
    if column != column.rstrip():
        if re.fullmatch(r"=.*|\s*(['\"]).*\1\s*", value, re.DOTALL):
            raise UsageError(f"{text!r} is not a filter. {_FORMS} A value takes no quotes.")
        value = value.strip()
    elif AmbiguousValue(value).bare != value:
        value = AmbiguousValue(value)
    return (column.strip(), value) if found[0] == "=" else (column.strip(), found[0], value)


def filter_parts(given: Filter, columns: Iterable[str] = ()) -> tuple[str, str, str | None]:
    """The column, operator and value. A column's own name may hold what looks like an operator."""
    if len(given) == 2:
        return given[0], "=", given[1]
    column, operator, value = given
    if operator not in OPERATORS:
        raise UsageError(f"{operator!r} is not an operator. Choose from: {', '.join(OPERATORS)}.")
    if value is None and operator not in ("=", "!="):
        raise UsageError(f"Nothing is {operator} NULL. Compare {column!r} with a value.")
    for longer in sorted(columns, key=len, reverse=True):
        if value is not None and longer != column and longer.startswith(column):
            spelling = r"\s*".join(map(re.escape, longer.replace(" ", "")))
            pattern = rf"{spelling}(\s*(?:{_OPERATOR.pattern}).*)"
            if rest := re.fullmatch(pattern, column + operator + value, re.DOTALL):
                return longer, *filter_parts(parse_filter(f"_{rest[1]}"))[1:]
    return given

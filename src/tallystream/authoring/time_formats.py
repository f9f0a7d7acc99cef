"""Times in forms that a contract does not read, and the expressions that do."""

from collections.abc import Sequence
from datetime import datetime

from tallystream.authoring.column import Column
from tallystream.clickhouse.quoting import literal
from tallystream.formats.field_names import is_moment
from tallystream.project.model import Field
from tallystream.project.types import Type

_DAYS = {
    "%Y/%m/%d": "yyyy/M/d",
    "%m/%d/%Y": "M/d/yyyy",
    "%d/%m/%Y": "d/M/yyyy",
    "%d.%m.%Y": "d.M.yyyy",
    "%b %d, %Y": "MMM d, yyyy",
    "%b %d %Y": "MMM d yyyy",
    "%d %b %Y": "d MMM yyyy",
}
_CLOCKS = {"": "", " %H:%M": " H:mm", " %H:%M:%S": " H:mm:ss"}
FORMATS = {
    **{day + clock: _DAYS[day] + _CLOCKS[clock] for day in _DAYS for clock in _CLOCKS},
    "%Y%m%d%H%M%S": "yyyyMMddHHmmss",
    "%Y%m%d": "yyyyMMdd",
    "%Y-%m": "yyyy-MM",
    "%Y%m": "yyyyMM",
}
"""Python's pattern, and the engine's in Joda syntax."""
_TRIED = 500
"""The most distinct values that a format is tried on. `init` later runs the whole sample."""


def parsed_time(column: Column, name: str) -> Column | None:
    """A column that reads the time in another. There is none if two formats fit, as on 1/2/2026."""
    is_named = is_moment(column.name) or column.terms[-1] in ("month", "day")
    if column.kind not in ("string", "int") or column.field.private or not is_named:
        return None
    distinct = [value for value in column.counts if value != ""]
    # A sample is often sorted by time, so the values are taken from all parts of it.
    texts = list(map(str, distinct[:: len(distinct) // _TRIED + 1]))
    fitting = [it for it in FORMATS if texts and all(_read(text, it) for text in texts)]
    if len(fitting) != 1:
        return None
    times = {text: _read(text, fitting[0]) for text in texts}
    text = column.sql if column.kind == "string" else f"toString({column.sql})"
    expression = f"parseDateTime64InJodaSyntaxOrNull({text}, {literal(FORMATS[fitting[0]])})"
    values = [None if v in (None, "") else times.get(str(v), v) for v in column.values]
    return Column(name, Field(type=Type("timestamp", None in values)), values, expression)


def with_clock(day: Column, columns: Sequence[Column], name: str) -> Column | None:
    """A column that joins a date to the time of day beside it, as `Date` and `Time` are."""
    wanted = [{"date": "time", "day": "time"}.get(term, term) for term in day.terms]
    for clock in (it for it in columns if it.kind == "string" and list(it.terms) == wanted):
        for pattern, joda in list(_CLOCKS.items())[1:]:
            if clock.filled == 1 and all(_read(f" {it}", pattern) for it in clock.counts):
                text = f"concat(toString({day.sql}), ' ', {clock.sql})"
                expression = f"parseDateTime64InJodaSyntaxOrNull({text}, 'yyyy-MM-dd{joda}')"
                return Column(name, Field(type=Type("timestamp")), day.values, expression)
    return None


def _read(text: str, pattern: str) -> datetime | None:
    try:
        time = datetime.strptime(text, pattern)
    except ValueError:
        return None
    # Without separators, Python would read 201911 as the first of January.
    is_whole = not text.isdecimal() or time.strftime(pattern) == text
    return time if is_whole and 1900 <= time.year < 2200 else None

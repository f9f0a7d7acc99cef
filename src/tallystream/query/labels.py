"""The `by` columns of a result: their names, and a group's values under them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from tallystream.errors import UsageError
from tallystream.query.calendar import Calendar


def group_columns(by: Sequence[str], reserved: Collection[str]) -> list[str]:
    """A column whose name the result uses itself gets the prefix `by_`."""
    columns = [f"by_{column}" if column in reserved else column for column in by]
    if len({*columns, *reserved}) < len(columns) + len(reserved):
        raise UsageError("Two columns of the result would have one name. Group by less.")
    return columns


def with_local_times(calendar: Calendar, cells: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Columns and their values, with each time in the project's zone."""
    return {
        column: calendar.local(value) if isinstance(value, datetime) else value
        for column, value in cells
    }

"""Finds when the data begins and ends."""

from collections.abc import Sequence
from datetime import datetime

from tallystream.clickhouse.clauses import union
from tallystream.query.calendar import Calendar
from tallystream.query.reader import Reader
from tallystream.rollups.rollup import time_bounds
from tallystream.storage.selection import Selection


def first_and_last(
    reader: Reader, selections: Sequence[Selection], timezone: str
) -> tuple[datetime, datetime] | None:
    """The times of the earliest and the latest row, or None if there is no row."""
    bounds = [
        reader.partials(selection, measure)
        for selection in selections
        for measure in time_bounds(selection.fact, timezone)
    ]
    sql = f"SELECT min(_v) AS first, max(_v) AS last FROM ({union(bounds)}) HAVING count() > 0"
    if not bounds or not (rows := reader.rows(sql)):
        return None
    calendar = Calendar(timezone)
    return calendar.local(rows[0]["first"]), calendar.local(rows[0]["last"])

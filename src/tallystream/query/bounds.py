"""Finds when the data begins and ends."""

from collections.abc import Sequence
from datetime import datetime

from tallystream.clickhouse.clauses import union
from tallystream.query.calendar import Calendar
from tallystream.query.reader import Reader
from tallystream.rollups.definitions import time_bounds
from tallystream.storage.selection import Selection


def first_and_last(
    reader: Reader, selections: Sequence[Selection], timezone: str
) -> tuple[datetime, datetime] | None:
    """The times of the earliest and the latest row, or None if there is no row."""
    spans = spans_by_fact(reader, selections, timezone).values()
    return (min(first for first, _ in spans), max(last for _, last in spans)) if spans else None


def spans_by_fact(
    reader: Reader, selections: Sequence[Selection], timezone: str
) -> dict[str, tuple[datetime, datetime]]:
    """The same for each fact that has rows. There is at most one selection of each."""
    bounds = [
        f"SELECT {index} AS part, _v FROM ({reader.partials(selection, measure)})"
        for index, selection in enumerate(selections)
        for measure in time_bounds(selection.fact, timezone)
    ]
    sql = f"SELECT part, min(_v) AS first, max(_v) AS last FROM ({union(bounds)}) GROUP BY part"
    local = Calendar(timezone).local
    return {
        selections[row["part"]].fact.name: (local(row["first"]), local(row["last"]))
        for row in (reader.rows(f"{sql} ORDER BY part") if bounds else ())
    }

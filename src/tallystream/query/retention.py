"""Says where the data starts, for a read that reaches back beyond a fact's `retention`."""

from collections.abc import Collection, Iterable
from datetime import datetime

from tallystream.compiler.layout import FactLayout
from tallystream.compiler.retention import first_kept
from tallystream.query.calendar import Calendar
from tallystream.query.model import Result


def data_start(
    result: Result, facts: Iterable[FactLayout], windows: Collection[str]
) -> datetime | None:
    """Of several facts, the time from which all of them are complete."""
    first = max(filter(None, (first_kept(it, result.timezone) for it in facts)), default=None)
    start = _earliest_time_read(result.previous or result, windows)
    return first if first and (start is None or start < first) else None


def _earliest_time_read(result: Result, windows: Collection[str]) -> datetime | None:
    """None if there is no limit, as for a cohort, which looks for each actor's first event."""
    start, end, grain = result.start, result.end, result.query.grain
    if start is None or result.incomplete is not None:
        return None
    if not windows:
        return start
    calendar = Calendar(result.timezone)
    if grain:
        end = min(filter(None, [end, calendar.end(grain, start)]))
    if end is None:
        return None
    return min(start, *(calendar.window_start(end, window) for window in windows))

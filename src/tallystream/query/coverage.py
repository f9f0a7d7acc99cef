"""Finds the buckets of a series that cover less than their whole length."""

from dataclasses import replace
from datetime import datetime

from tallystream.query.calendar import Calendar
from tallystream.query.model import Result


def with_partial_buckets(result: Result, data_starts: datetime | None) -> Result:
    """Those that the range or a fact's `retention` cuts, and the one that has not ended."""
    grain, calendar, now = result.query.grain, Calendar(result.timezone), result.freshness.as_of
    if not grain or result.incomplete is not None:
        return result
    kept = data_starts and calendar.local(data_starts)
    cuts = [moment for moment in (result.start, kept, now, result.end) if moment]
    buckets = {calendar.start(grain, calendar.key(grain, moment)) for moment in cuts}
    partial = []
    rows = result.rows
    for bucket in sorted(
        b for b in buckets if rows and rows[0]["bucket"] <= b <= rows[-1]["bucket"]
    ):
        whole = bucket, calendar.end(grain, bucket)
        end = min(whole[1], result.end or whole[1])
        start = max(it for it in (bucket, result.start, kept) if it and it < end)
        running = bucket <= now < whole[1] and now <= end
        if running or (start, end) != whole:
            partial.append({"bucket": bucket, "from": start, "to": end, "running": running})
    previous = result.previous and with_partial_buckets(result.previous, data_starts)
    return replace(result, partial=partial, previous=previous)

"""Answers a query."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Any

import pyarrow as pa

from tallystream.clickhouse.base import Row
from tallystream.errors import UsageError
from tallystream.project.types import Type
from tallystream.query.calendar import Calendar
from tallystream.query.cells import Cells, Group
from tallystream.query.model import MAX_BUCKETS, MAX_ROWS, Freshness, Query, Result, Scope
from tallystream.query.values import Tally, arrow_type, value_type
from tallystream.storage.database import Database
from tallystream.storage.selection import Frame


def run_query(db: Database, query: Query, scope: Scope) -> Result:
    """The rows of a metric or funnel, as far as the scope may see them."""
    cells, calendar = Cells(db, query, scope), Calendar(db.layout.timezone)
    now = calendar.local(datetime.now(UTC))
    start, end = _range(query, calendar, now)
    last = cells.last_batch() if scope.is_operator else None
    answer = _Answer(query, cells, calendar, Freshness(now, last and calendar.local(last)))
    frame = Frame(db.layout.timezone, query.grain, start, end)
    result, groups = answer.period(frame)
    if not (query.compare and start and end):
        return result
    earlier = replace(frame, start=calendar.before(start, end), end=start)
    return replace(result, previous=answer.period(earlier, groups if query.top else None)[0])


def _range(
    query: Query, calendar: Calendar, now: datetime
) -> tuple[datetime | None, datetime | None]:
    start = None if query.start is None else calendar.resolve(query.start, now)
    end = None if query.end is None else calendar.resolve(query.end, now)
    end = end or (now if query.compare else None)
    if start and end and start >= end:
        raise UsageError(
            f"The range from {start.isoformat()} to {end.isoformat()} is empty. `to` is "
            "exclusive, so give one that is later than `from`."
        )
    return start, end


class _Answer:
    """Lays out cells as rows: every bucket, for every group and step."""

    def __init__(
        self, query: Query, cells: Cells, calendar: Calendar, freshness: Freshness
    ) -> None:
        self._query = query
        self._cells = cells
        self._calendar = calendar
        self._freshness = freshness
        ours = {"value", *["bucket"] * bool(query.grain), *["step"] * bool(cells.steps)}
        self._by = [f"by_{column}" if column in ours else column for column in query.by]

    def period(self, frame: Frame, among: list[Group] | None = None) -> tuple[Result, list[Group]]:
        if self._query.grain and frame.start and frame.end:
            self._buckets(frame, set())
        read = frame
        if self._query.cumulative and frame.grain == "hour" and frame.start:
            read = replace(frame, start=self._calendar.midnight(frame.start.date()))
        groups = self._cells.read(read, frame, among)
        seen = {key for group in groups for key, _ in group.cells}
        keys = self._buckets(frame, seen) if frame.grain else [0]
        if len(keys) * len(groups) * max(len(self._cells.steps), 1) > MAX_ROWS:
            raise UsageError(
                f"{len(keys):,} buckets of {len(groups):,} groups are over {MAX_ROWS:,} rows. "
                "Add `top`, narrow the range or choose a longer grain."
            )
        earlier = sorted(key for key in seen if keys and key < keys[0])
        rows = self._rows(groups, earlier + keys, len(earlier))
        schema = self._schema(rows, frame.timezone)
        result = Result(
            self._query, rows, schema, frame.start, frame.end, frame.timezone, self._freshness
        )
        return result, groups

    def _buckets(self, frame: Frame, seen: set[int]) -> list[int]:
        """The keys across the range. The data bounds a side that is open."""
        assert frame.grain
        first, last = min(seen, default=None), max(seen, default=None)
        if frame.start:
            first = self._calendar.key(frame.grain, frame.start)
        if frame.end:
            last = self._calendar.key(frame.grain, frame.end - timedelta(microseconds=1))
        if first is None or last is None:
            return []
        following = takewhile(lambda key: key <= last, self._calendar.keys(frame.grain, first))
        keys = set(islice(following, MAX_BUCKETS + 1))
        if len(keys) > MAX_BUCKETS:
            raise UsageError(
                f"The series has over {MAX_BUCKETS:,} buckets. Narrow the range with `from` and "
                "`to`, or choose a longer grain."
            )
        # No cell is lost if the engine's zone data differs from Python's.
        return sorted(keys | {key for key in seen if key >= first})

    def _rows(self, groups: list[Group], keys: list[int], hidden: int) -> list[Row]:
        """The first `hidden` buckets only feed the running totals."""
        query, measure = self._query, self._cells.measure
        steps = [{"step": step} for step in self._cells.steps] or [{}]
        series = [
            (
                group,
                index,
                {**dict(zip(self._by, map(self._local, group.values), strict=True)), **step},
            )
            for group in groups
            for index, step in enumerate(steps)
        ]
        rows: list[Row] = []
        nothing, day = Tally(), None
        running = [nothing] * len(series)
        for position, key in enumerate(keys):
            bucket = {"bucket": self._calendar.start(query.grain, key)} if query.grain else {}
            if query.grain == "hour" and day != bucket["bucket"].date():
                running, day = [nothing] * len(series), bucket["bucket"].date()
            for line, (group, step, labels) in enumerate(series):
                tally = group.cells.get((key, step), nothing)
                if query.cumulative:
                    tally = running[line] = running[line].add(tally, measure)
                if position >= hidden:
                    rows.append({**bucket, **labels, "value": self._local(tally.value(measure))})
        return rows

    def _local(self, value: Any) -> Any:
        return self._calendar.local(value) if isinstance(value, datetime) else value

    def _schema(self, rows: list[Row], timezone: str) -> pa.Schema:
        kinds = {"bucket": Type("timestamp")} if self._query.grain else {}
        kinds |= dict(zip(self._by, self._cells.group_types, strict=True))
        kinds |= {"step": Type("string")} if self._cells.steps else {}
        fields = {column: arrow_type(kind, timezone, []) for column, kind in kinds.items()}
        values = [row["value"] for row in rows]
        value = arrow_type(value_type(self._cells.measure), timezone, values)
        return pa.schema({**fields, "value": value})

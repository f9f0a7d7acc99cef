"""Builds the result of a metric or a funnel from its groups."""

from dataclasses import replace
from datetime import timedelta

import pyarrow as pa

from tallystream.clickhouse.base import Row
from tallystream.errors import UsageError
from tallystream.measures.measure import Aggregate
from tallystream.project.types import Type
from tallystream.query.calendar import Calendar
from tallystream.query.combined import CombinedReader
from tallystream.query.groups import Group, GroupReader
from tallystream.query.labels import group_columns, with_local_times
from tallystream.query.model import MAX_ROWS, Freshness, Result
from tallystream.query.values import arrow_type
from tallystream.storage.selection import TimeRange

_NO_DATA = Aggregate()
_NO_BUCKET = 2**63
"""The key of no bucket."""


class ResultBuilder:
    """Turns groups into result rows: one for every bucket, group and step, with or without data."""

    def __init__(
        self, groups: GroupReader | CombinedReader, calendar: Calendar, freshness: Freshness
    ) -> None:
        self._groups = groups
        self._query = query = groups.query
        self._calendar = calendar
        self._freshness = freshness
        reserved = {
            *groups.value_types,
            *["bucket"] * bool(query.grain),
            *["step"] * bool(groups.steps),
            *["share"] * query.share,
            *["median_seconds"] * query.timing,
        }
        self._by = group_columns(query.by, reserved)

    def period(
        self, span: TimeRange, only: list[Group] | None = None
    ) -> tuple[Result, list[Group]]:
        if self._query.grain and span.start and span.end:
            # Refuses a range of too many buckets before anything is read.
            self._buckets(span, set())
        read = span
        # An hourly running total starts at midnight, which can be before the range.
        if self._query.cumulative and span.grain == "hour" and span.start:
            read = replace(span, start=self._calendar.midnight(span.start.date()))
        groups = self._groups.read(read, span, only)
        seen = {key for group in groups for key, _ in group.aggregates}
        keys = self._buckets(span, seen) if span.grain else [0]
        if len(keys) * len(groups) * max(len(self._groups.steps), 1) > MAX_ROWS:
            raise UsageError(
                f"{len(keys):,} buckets of {len(groups):,} groups are over {MAX_ROWS:,} rows. "
                "Add `top`, narrow the range or choose a longer grain."
            )
        earlier = sorted(key for key in seen if keys and key < keys[0])
        rows = self._rows(groups, earlier + keys, len(earlier), seen)
        schema = self._schema(rows, span.timezone)
        result = Result(
            self._query, rows, schema, span.start, span.end, span.timezone, self._freshness
        )
        return result, groups

    def _buckets(self, span: TimeRange, seen: set[int]) -> list[int]:
        """The key of every bucket in the range. An open side ends where the data does."""
        assert span.grain
        first, last = min(seen, default=None), max(seen, default=None)
        if span.start:
            first = self._calendar.key(span.grain, span.start)
        if span.end:
            last = self._calendar.key(span.grain, span.end - timedelta(microseconds=1))
        if first is None or last is None:
            return []
        keys = set(self._calendar.between(span.grain, first, last))
        # No bucket with data is lost if the engine's zone data differs from Python's.
        return sorted(keys | {key for key in seen if key >= first})

    def _rows(self, groups: list[Group], keys: list[int], hidden: int, seen: set[int]) -> list[Row]:
        """The first `hidden` buckets only feed the running totals. Those in `seen` have data."""
        grain, cumulative = self._query.grain, self._query.cumulative
        labels = [
            with_local_times(self._calendar, zip(self._by, it.values, strict=True)) for it in groups
        ]
        running: dict[tuple[str, int], Aggregate] = {}

        def cells(key: int) -> list[Row]:
            found = []
            for group, label in zip(groups, labels, strict=True):
                aggregates = []
                for i, measure in enumerate(self._groups.measures):
                    own, line = group.aggregates.get((key, i), _NO_DATA), (group.identity, i)
                    if cumulative:
                        own = running[line] = measure.add(running.get(line, _NO_DATA), own)
                    aggregates.append(own)
                for cell in self._groups.cells(aggregates):
                    found.append({**label, **with_local_times(self._calendar, cell.items())})
            return found

        if not grain:
            return cells(0)
        rows: list[Row] = []
        # Most buckets of a long series have no data, and they share their cells.
        without_data = at_start = cells(_NO_BUCKET)
        day = None
        for position, key in enumerate(keys):
            start = self._calendar.start(grain, key)
            if cumulative and grain == "hour" and day != start.date():
                running.clear()
                without_data, day = at_start, start.date()
            own = cells(key) if key in seen else without_data
            if cumulative:
                without_data = own
            for cell in own if position >= hidden else ():
                rows.append({"bucket": start, **cell})
        return rows

    def _schema(self, rows: list[Row], timezone: str) -> pa.Schema:
        columns = self._groups.selections[0].fact.columns
        kinds = {"bucket": Type("timestamp")} if self._query.grain else {}
        kinds |= {label: columns[by] for label, by in zip(self._by, self._query.by, strict=True)}
        kinds |= {"step": Type("string")} if self._groups.steps else {}
        fields = {column: arrow_type(kind, timezone, []) for column, kind in kinds.items()}
        for column, kind in self._groups.value_types.items():
            fields[column] = arrow_type(kind, timezone, [row[column] for row in rows])
        timing = {"median_seconds": pa.float64()} if self._query.timing else {}
        return pa.schema({**fields, **timing})

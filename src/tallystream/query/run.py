"""Answers a query."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Any, cast

import pyarrow as pa

from tallystream.clickhouse.base import Row
from tallystream.errors import UsageError, suggest
from tallystream.measures.measure import Aggregate
from tallystream.project.types import Type
from tallystream.query.access import Access
from tallystream.query.analyses import visible_analyses
from tallystream.query.analyses.analysis import Analysis, Measured
from tallystream.query.analyses.cohort import Cohorts, CohortTable
from tallystream.query.analyses.funnel import Funnel, TimedCount
from tallystream.query.calendar import Calendar
from tallystream.query.groups import Group, GroupReader
from tallystream.query.model import (
    MAX_BUCKETS,
    MAX_ROWS,
    Freshness,
    Query,
    Result,
    Scope,
    UnknownName,
)
from tallystream.query.reader import Reader
from tallystream.query.shares import with_shares
from tallystream.query.values import arrow_type
from tallystream.storage.database import Database
from tallystream.storage.selection import TimeRange


def run_query(db: Database, query: Query, scope: Scope) -> Result:
    """The rows of a metric, funnel or cohort, as far as the scope may see them."""
    access, reader, calendar = Access(db.layout, scope), Reader(db), Calendar(db.layout.timezone)
    analyses = visible_analyses(db, access)
    if query.name not in analyses:
        choices = suggest(query.name, analyses)
        raise UnknownName(f"There is no metric, funnel or cohort {query.name!r}. {choices}")
    analysis = _as_asked(analyses[query.name], query)
    selections = access.select(analysis.column_facts, query.by, query.where)
    now = calendar.local(datetime.now(UTC))
    start, end = _range(query, calendar, now)
    last = reader.last_batch(fact.name for fact in analysis.facts) if scope.is_operator else None
    freshness = Freshness(now, last and calendar.local(last))
    builder: CohortTable | _ResultBuilder
    if isinstance(analysis, Cohorts):
        builder = CohortTable(db, analysis, query, access, reader, freshness)
    else:
        source = GroupReader(reader, query, cast(Measured, analysis), selections)
        builder = _ResultBuilder(source, calendar, freshness)
    span = TimeRange(db.layout.timezone, query.grain, start, end)
    groups: list[Any]
    result, groups = builder.period(span)
    if query.compare and start and end:
        earlier = replace(span, start=calendar.before(start, end), end=start)
        result = replace(result, previous=builder.period(earlier, groups if query.top else None)[0])
    return with_shares(result) if query.share else result


def _as_asked(analysis: Analysis, query: Query) -> Analysis:
    """Checks the options that only some analyses take."""
    if query.share and not isinstance(analysis, Funnel | Cohorts):
        raise UsageError(f"`share` is for a funnel or a cohort, and {query.name!r} is neither.")
    if not query.timing:
        return analysis
    if not isinstance(analysis, Funnel):
        raise UsageError(f"`timing` is for a funnel, and {query.name!r} is not one.")
    return analysis.timed()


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


class _ResultBuilder:
    """Turns groups into result rows: one for every bucket, group and step, with or without data."""

    def __init__(self, groups: GroupReader, calendar: Calendar, freshness: Freshness) -> None:
        self._groups = groups
        self._query = query = groups.query
        self._analysis = groups.analysis
        self._calendar = calendar
        self._freshness = freshness
        reserved = {
            "value",
            *["bucket"] * bool(query.grain),
            *["step"] * bool(self._analysis.steps),
            *["share"] * query.share,
            *["median_seconds"] * query.timing,
        }
        self._by = [f"by_{column}" if column in reserved else column for column in query.by]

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
        if len(keys) * len(groups) * max(len(self._analysis.steps), 1) > MAX_ROWS:
            raise UsageError(
                f"{len(keys):,} buckets of {len(groups):,} groups are over {MAX_ROWS:,} rows. "
                "Add `top`, narrow the range or choose a longer grain."
            )
        earlier = sorted(key for key in seen if keys and key < keys[0])
        rows = self._rows(groups, earlier + keys, len(earlier))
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
        following = takewhile(lambda key: key <= last, self._calendar.keys(span.grain, first))
        keys = set(islice(following, MAX_BUCKETS + 1))
        if len(keys) > MAX_BUCKETS:
            raise UsageError(
                f"The series has over {MAX_BUCKETS:,} buckets. Narrow the range with `from` and "
                "`to`, or choose a longer grain."
            )
        # No bucket with data is lost if the engine's zone data differs from Python's.
        return sorted(keys | {key for key in seen if key >= first})

    def _rows(self, groups: list[Group], keys: list[int], hidden: int) -> list[Row]:
        """The first `hidden` buckets only feed the running totals."""
        query, measure = self._query, self._analysis.measure
        steps = [{"step": step} for step in self._analysis.steps] or [{}]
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
        empty, day = Aggregate(), None
        running = [empty] * len(series)
        for position, key in enumerate(keys):
            bucket = {"bucket": self._calendar.start(query.grain, key)} if query.grain else {}
            if query.grain == "hour" and day != bucket["bucket"].date():
                running, day = [empty] * len(series), bucket["bucket"].date()
            for line, (group, step, labels) in enumerate(series):
                aggregate = group.aggregates.get((key, step), empty)
                if query.cumulative:
                    aggregate = running[line] = measure.add(running[line], aggregate)
                if position >= hidden:
                    rows.append(
                        {**bucket, **labels, "value": self._local(measure.result(aggregate))}
                    )
                    if query.timing:
                        rows[-1]["median_seconds"] = TimedCount.seconds(aggregate)
        return rows

    def _local(self, value: Any) -> Any:
        return self._calendar.local(value) if isinstance(value, datetime) else value

    def _schema(self, rows: list[Row], timezone: str) -> pa.Schema:
        columns = self._analysis.facts[0].columns
        kinds = {"bucket": Type("timestamp")} if self._query.grain else {}
        kinds |= {label: columns[by] for label, by in zip(self._by, self._query.by, strict=True)}
        kinds |= {"step": Type("string")} if self._analysis.steps else {}
        fields = {column: arrow_type(kind, timezone, []) for column, kind in kinds.items()}
        values = [row["value"] for row in rows]
        value = arrow_type(self._analysis.measure.result_type, timezone, values)
        timing = {"median_seconds": pa.float64()} if self._query.timing else {}
        return pa.schema({**fields, "value": value, **timing})

"""Answers a query."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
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
from tallystream.query.analyses.funnel import Funnel
from tallystream.query.analyses.series import Series
from tallystream.query.calendar import Calendar
from tallystream.query.combined import CombinedReader
from tallystream.query.coverage import with_partial_buckets
from tallystream.query.groups import Group, GroupReader
from tallystream.query.mistyped import refuse_mistyped
from tallystream.query.model import (
    MAX_ROWS,
    Freshness,
    Query,
    Result,
    Scope,
    UnknownName,
)
from tallystream.query.reader import Reader, with_reader
from tallystream.query.retention import data_start
from tallystream.query.shares import with_shares
from tallystream.query.values import arrow_type
from tallystream.storage.database import Database
from tallystream.storage.selection import TimeRange

_NO_DATA = Aggregate()
_NO_BUCKET = 2**63
"""The key of no bucket."""


def run_query(db: Database, query: Query, scope: Scope) -> Result:
    """The rows of a metric, funnel or cohort, as far as the scope may see them."""
    return with_reader(db, lambda reader: _answer(db, query, scope, reader))


def _answer(db: Database, query: Query, scope: Scope, reader: Reader) -> Result:
    access, calendar = Access(db.layout, scope), Calendar(db.layout.timezone)
    analyses = visible_analyses(db, access)
    for name in query.names:
        if name not in analyses:
            choices = suggest(name, analyses)
            raise UnknownName(f"There is no metric, funnel or cohort {name!r}. {choices}")
    metrics = _metric_columns(query, analyses)
    analysis = _as_asked(analyses[query.names[0]], query)
    selections = access.select(analysis.column_facts, query.by, query.where)
    refuse_mistyped(reader, access, analysis.column_facts, query.where)
    now = calendar.local(datetime.now(UTC))
    start, end = _range(query, calendar, now)
    facts = {fact.name: fact for name in query.names for fact in analyses[name].facts}
    last = reader.last_batch(facts) if scope.is_operator else None
    freshness = Freshness(now, last and calendar.local(last))
    builder: CohortTable | _ResultBuilder
    if isinstance(analysis, Cohorts):
        builder = CohortTable(db, analysis, query, access, reader, freshness)
    elif not isinstance(query.name, str) or not all(it.is_plain for it in metrics.values()):
        combined = CombinedReader(db, reader, access, query, metrics)
        builder = _ResultBuilder(combined, calendar, freshness)
    else:
        source = GroupReader(reader, query, cast(Measured, analysis), selections)
        builder = _ResultBuilder(source, calendar, freshness)
    span = TimeRange(db.layout.timezone, query.grain, start, end)
    period: tuple[Result, Any] = builder.period(span)
    result, groups = period
    result = replace(result, units={column: it.unit for column, it in metrics.items() if it.unit})
    if query.compare and start and end:
        earlier = replace(span, start=calendar.before(start, end), end=start)
        result = replace(result, previous=builder.period(earlier, groups if query.top else None)[0])
    windows = [window for metric in metrics.values() for window in metric.windows]
    result = replace(result, data_starts=data_start(result, facts.values(), windows))
    result = with_partial_buckets(result, result.data_starts)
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


def _metric_columns(query: Query, analyses: Mapping[str, object]) -> dict[str, Series]:
    """The metric of each column of values. Empty if the query names something else."""
    columns = {}
    for name in query.names:
        metric, alone = analyses[name], isinstance(query.name, str)
        if not alone and (not isinstance(metric, Series) or (name == "bucket" and query.grain)):
            raise UsageError(f"{name!r} cannot be a column beside metrics. Ask for it alone.")
        if isinstance(metric, Series):
            columns["value" if alone else name] = metric
            if query.cumulative and not metric.has_running_total:
                raise UsageError(
                    f"{name!r} has no running total, since it uses a percentile or a window. "
                    "Leave out `cumulative`."
                )
    return columns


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
        self._by = [f"by_{column}" if column in reserved else column for column in query.by]
        if len({*self._by, *reserved}) < len(self._by) + len(reserved):
            raise UsageError("Two columns of the result would have one name. Group by less.")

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
        labels = [dict(zip(self._by, map(self._local, it.values), strict=True)) for it in groups]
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
                    found.append({**label, **{c: self._local(v) for c, v in cell.items()}})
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

    def _local(self, value: Any) -> Any:
        return self._calendar.local(value) if isinstance(value, datetime) else value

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

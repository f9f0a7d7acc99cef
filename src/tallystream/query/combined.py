"""Reads formulas, windows and several metrics at once: all their measures in one statement."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from tallystream.clickhouse.base import Row
from tallystream.clickhouse.clauses import union
from tallystream.compiler.layout import MetricLayout
from tallystream.errors import UsageError
from tallystream.measures.measure import Aggregate, Measure, TotalMeasure
from tallystream.query import partials
from tallystream.query.access import Access
from tallystream.query.analyses.series import Series, metric_partials
from tallystream.query.bounds import first_and_last
from tallystream.query.calendar import Calendar
from tallystream.query.groups import Group, GroupReader, too_many
from tallystream.query.model import MAX_GROUPS, MAX_MEASURES, MAX_ROWS, Query
from tallystream.query.reader import Reader
from tallystream.query.snapshot import read_together
from tallystream.query.windows import Windows
from tallystream.storage.database import Database
from tallystream.storage.selection import TimeRange

_TICK = timedelta(microseconds=1)
Plan = TimeRange | Windows | None
"""What is read of one metric. None if it has no bucket."""


class CombinedReader:
    """A group's aggregates are by the bucket's key and the index in `measures`."""

    steps = ()

    def __init__(
        self,
        db: Database,
        reader: Reader,
        access: Access,
        query: Query,
        columns: Mapping[str, Series],
    ) -> None:
        """`columns` has the metric of each column of values."""
        facts = {fact.name: fact for series in columns.values() for fact in series.facts}
        selections = access.select(list(facts.values()), query.by, query.where)
        self._access = access
        self._db, self._reader, self.query, self._columns = db, reader, query, columns
        self._calendar = Calendar(db.layout.timezone)
        self._selections = {selection.fact.name: selection for selection in selections}
        self._metrics = {n: it for series in columns.values() for n, it in series.measured.items()}
        self._bounds: dict[str, Sequence[datetime]] = {}
        self.selections = selections
        self.measures = [metric.measure for metric in self._metrics.values()]
        self.value_types = {column: series.type for column, series in columns.items()}
        if len(self.measures) > MAX_MEASURES:
            raise UsageError(
                f"The query needs {len(self.measures)} measures. Ask for up to {MAX_MEASURES}."
            )

    def cells(self, aggregates: Sequence[Aggregate]) -> list[dict[str, Any]]:
        named = dict(zip(self._metrics, aggregates, strict=True))
        return [{column: series.value(named) for column, series in self._columns.items()}]

    def read(
        self, span: TimeRange, ranking: TimeRange, only: Sequence[Group] | None
    ) -> list[Group]:
        """The groups in their order. The first column ranks them, by its value with no grain."""
        first = next(iter(self._columns.values()))
        if only is None and self.query.top:
            if first.is_plain:
                own = [self._selections[first.facts[0].name]]
                only = GroupReader(self._reader, self.query, first, own).ranked(ranking)
            elif span.grain:
                alone = CombinedReader(
                    self._db, self._reader, self._access, self.query, {"value": first}
                )
                only = alone.read(replace(ranking, grain=None), ranking, None)
        groups = self._read(span, only)
        if not span.grain and (only is None or first.is_plain):
            # The statement gives them in the order of their values, which decides a tie.
            groups.sort(key=lambda group: self._score(first, group), reverse=True)
        groups = groups[: self.query.top]
        if len(groups) > MAX_GROUPS:
            raise too_many()
        return groups

    def _score(self, series: Series, group: Group) -> tuple[bool, Any]:
        named = {n: group.aggregates.get((0, i), Aggregate()) for i, n in enumerate(self._metrics)}
        value = series.value(named)
        return value is not None, value

    def _read(self, span: TimeRange, only: Sequence[Group] | None) -> list[Group]:
        plans = [self._plan(metric, span) for metric in self._metrics.values()]
        keys = partials.group_keys(len(self.query.by))
        groups = {group.identity: replace(group, aggregates={}) for group in only or ()}
        if not keys:
            groups[""] = Group("", [])
        read: dict[tuple[str, int], dict[int, Aggregate]] = defaultdict(dict)
        for row in self._rows(plans, only):
            if row["_group"] not in groups:
                groups[row["_group"]] = Group(row["_group"], [row[key] for key in keys])
            total = row[f"_total{row['_part']}"]
            read[row["_group"], row["_part"]][row["_time"]] = Aggregate(row["_count"], total)
        buckets = max((len(plan.keys) for plan in plans if isinstance(plan, Windows)), default=0)
        if buckets * len(groups) > MAX_ROWS:
            raise too_many()
        for (identity, index), found in read.items():
            plan = plans[index]
            own = (
                plan.by_bucket(self.measures[index], found) if isinstance(plan, Windows) else found
            )
            groups[identity].aggregates |= {(key, index): it for key, it in own.items()}
        return [group for group in groups.values() if group.aggregates or only or not keys]

    def _rows(self, plans: list[Plan], only: Sequence[Group] | None) -> list[Row]:
        width = len(self.query.by)
        # A bucket's window adds up to two slices.
        limit = MAX_ROWS * (2 if any(isinstance(plan, Windows) for plan in plans) else 1)
        wanted = [
            (index, metric, plan)
            for index, (metric, plan) in enumerate(zip(self._metrics.values(), plans, strict=True))
            if plan
        ]

        def statement(reader: Reader, check: str) -> str:
            parts = []
            for index, metric, plan in wanted:
                sql, measure = self._partials(reader, metric, plan)
                if only is not None:
                    sql = partials.of_groups(sql, width, [group.identity for group in only])
                # Without a grain, a constant key would only slow the aggregation down.
                timed = isinstance(plan, Windows) or bool(plan.grain)
                sql = partials.merge(
                    sql, measure, width, ["_time"] * timed, limit + 1, ranked=False
                )
                total = "_total" if isinstance(measure, TotalMeasure) else "NULL"
                columns = [
                    *partials.group_keys(width),
                    f"_group, {index} AS _part, toInt64({'_key' if timed else 0}) AS _time",
                    "toInt64(_count) AS _count",
                    *(f"{total if i == index else 'NULL'} AS _total{i}" for i, _, _ in wanted),
                ]
                keyed = f"SELECT *, _time AS _key FROM ({sql})" if timed else sql
                parts.append(f"SELECT {', '.join(columns)} FROM ({keyed})")
            parts[-1] += f" WHERE {check}"
            order = ", ".join([*partials.group_keys(width), "_part"])
            return f"SELECT * FROM ({union(parts)}) ORDER BY {order} LIMIT {limit + 1}"

        formulas = any(len(series.measured) > 1 for series in self._columns.values())
        if len(wanted) > 1 and (formulas or not self.query.separately):
            rows = read_together(self._db, self._reader, list(self._selections), statement)
        else:
            rows = self._reader.rows(statement(self._reader, "1")) if wanted else []
        if len(rows) > limit:
            raise UsageError(
                f"The query reads over {limit:,} values, counting each of its measures. Narrow "
                "its range, group by less or add a filter."
            )
        return rows

    def _partials(
        self, reader: Reader, metric: MetricLayout, plan: TimeRange | Windows
    ) -> tuple[str, Measure]:
        selection = self._selections[metric.fact]
        if isinstance(plan, Windows):
            return plan.partials(reader, selection, metric.measure)
        cumulative = self.query.cumulative and bool(plan.grain)
        return metric_partials(reader, selection, metric.measure, plan, cumulative)

    def _plan(self, metric: MetricLayout, span: TimeRange) -> Plan:
        if not metric.window:
            return span
        calendar, grain = self._calendar, span.grain
        if not grain:
            end = span.end or self._end_of_data(metric)
            if end is None:
                return None
            return replace(span, start=calendar.window_start(end, metric.window), end=end)
        facts = () if span.start and span.end else self._selections
        times = [time for fact in facts for time in self._first_and_last(fact)]
        first = span.start or min(times, default=None)
        last = span.end - _TICK if span.end else max(times, default=None)
        if not first or not last:
            return None
        keys = calendar.between(grain, calendar.key(grain, first), calendar.key(grain, last))
        if not keys:
            return None
        edges = [calendar.start(grain, key) for key in keys]
        ends = [*edges[1:], span.end or calendar.end(grain, last)]
        starts = [calendar.window_start(end, metric.window) for end in ends]
        if starts == edges:
            # The windows are the buckets, which rollups can answer.
            return replace(span, start=starts[0], end=ends[-1])
        return Windows(span.timezone, keys, starts, ends)

    def _end_of_data(self, metric: MetricLayout) -> datetime | None:
        """The end of the day or hour of the fact's last row, and at most of the present one."""
        if not (times := self._first_and_last(metric.fact)):
            return None
        grain = "day" if (metric.window or "").endswith("d") else "hour"
        return self._calendar.end(grain, min(times[-1], datetime.now(UTC)))

    def _first_and_last(self, fact: str) -> Sequence[datetime]:
        """The times of the scope's first and last row, whatever the query's filters."""
        if fact not in self._bounds:
            rows = self._access.select([self._access.fact(fact)])
            self._bounds[fact] = first_and_last(self._reader, rows, self._db.layout.timezone) or ()
        return self._bounds[fact]

"""A cohort table: actors by the bucket of their first event, and how many of them come back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice, takewhile

import pyarrow as pa

from tallystream.clickhouse.base import Row
from tallystream.compiler.layout import FactLayout
from tallystream.errors import UsageError
from tallystream.project.types import Type
from tallystream.query.access import Access
from tallystream.query.analyses import cohort_sql
from tallystream.query.analyses.analysis import Analysis
from tallystream.query.bounds import first_and_last
from tallystream.query.calendar import Calendar
from tallystream.query.labels import group_columns, with_local_times
from tallystream.query.model import MAX_GROUPS, MAX_ROWS, Freshness, Grain, Query, Result
from tallystream.query.partials import group_keys
from tallystream.query.reader import Reader
from tallystream.query.values import arrow_type
from tallystream.storage.database import Database
from tallystream.storage.selection import TimeRange

DEFAULT_GRAIN: Grain = "week"
MAX_PERIODS = 1_400
"""A full table of this many buckets has just under `MAX_ROWS` rows."""
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class CohortEntry:
    name: str
    title: str
    actor: str
    fact: str
    """The fact of the `start` events, which has the `columns`."""
    return_fact: str
    columns: dict[str, str]
    breakdowns: list[str]


class Cohorts(Analysis):
    section = "cohorts"

    def __init__(self, db: Database, name: str) -> None:
        self.layout = db.layout.cohorts[name]
        self.title = db.project.cohorts[name].title
        self.facts = [db.layout.facts[it.fact] for it in (self.layout.start, self.layout.back)]

    @property
    def column_facts(self) -> list[FactLayout]:
        return self.facts[:1]

    def entry(self, name: str, title: str, columns: dict[str, str], by: list[str]) -> CohortEntry:
        start, back = self.facts
        return CohortEntry(name, title, self.layout.actor, start.name, back.name, columns, by)


class CohortTable:
    """Answers one query: a row for each cohort and group that has actors, and each period."""

    def __init__(
        self,
        db: Database,
        cohorts: Cohorts,
        query: Query,
        access: Access,
        reader: Reader,
        freshness: Freshness,
    ) -> None:
        if query.cumulative:
            raise UsageError(f"{query.name!r} is a cohort. Leave out `cumulative`.")
        self._grain = query.grain or DEFAULT_GRAIN
        self._query = replace(query, grain=self._grain)
        self._reader = reader
        self._freshness = freshness
        self._calendar = Calendar(db.layout.timezone)
        self._actor = cohorts.layout.actor
        [self._first] = access.select(cohorts.column_facts, query.by, query.where)
        self._start, self._back = (
            cohort_sql.Events(db.fact_table(fact.name), access.select([fact])[0], events.where)
            for fact, events in zip(
                cohorts.facts, (cohorts.layout.start, cohorts.layout.back), strict=True
            )
        )
        visible = {it.table: it.visible for it in (self._start, self._back)}
        self._data = first_and_last(reader, list(visible.values()), db.layout.timezone)
        reserved = {"cohort", "period", "value", "incomplete", *["share"] * query.share}
        self._by = group_columns(query.by, reserved)

    def period(
        self, span: TimeRange, only: Sequence[str] | None = None
    ) -> tuple[Result, list[str]]:
        """The result for a range, and its groups. `only` keeps the groups of another range."""
        span = replace(span, grain=self._grain)
        keys = self._buckets(span)
        cells = self._cells(span, keys, only) if keys else []
        rows = self._rows(cells, keys)
        cohorts = {cell["_cohort"] for cell in cells}
        result = Result(
            self._query,
            rows,
            self._schema(span.timezone),
            span.start,
            span.end,
            span.timezone,
            self._freshness,
            incomplete=self._incomplete(span, keys, cohorts),
        )
        return result, list(dict.fromkeys(cell["_group"] for cell in cells))

    def _buckets(self, span: TimeRange) -> list[int]:
        """From the first bucket that can have a cohort to the end of the range, or of the data."""
        if not self._data:
            return []
        earliest, latest = self._data
        first = max(earliest, span.start or earliest)
        last = span.end - _TICK if span.end else latest
        return self._between(*(self._calendar.key(self._grain, at) for at in (first, last)))

    def _between(self, first: int, last: int) -> list[int]:
        following = takewhile(lambda key: key <= last, self._calendar.keys(self._grain, first))
        keys = list(islice(following, MAX_PERIODS + 1))
        if len(keys) > MAX_PERIODS:
            raise UsageError(
                f"The range has over {MAX_PERIODS:,} {self._grain}s, which is the most for a "
                "cohort. Narrow it with `from` and `to`, or choose a longer grain."
            )
        return keys

    def _cells(self, span: TimeRange, keys: list[int], only: Sequence[str] | None) -> list[Row]:
        # Rows of other buckets may have arrived since the ends of the data were read.
        start, last = (self._calendar.start(self._grain, key) for key in (keys[0], keys[-1]))
        end = span.end or self._calendar.end(self._grain, last)
        span = replace(span, start=max(start, span.start or start), end=end)
        sql = cohort_sql.cells(self._actor, self._start, self._back, self._first, span, keys)
        sql = cohort_sql.ranked(sql, len(self._by), self._query.top, only)
        cells = self._reader.rows(f"{sql} LIMIT {MAX_ROWS + 1}")
        if len(cells) > MAX_ROWS or any(cell["_place"] > MAX_GROUPS for cell in cells):
            raise _too_large()
        return cells

    def _rows(self, cells: list[Row], keys: list[int]) -> list[Row]:
        """By cohort, then group, the largest first, then period."""
        position = {key: index for index, key in enumerate(keys)}
        counts = {
            (cell["_cohort"], cell["_place"], cell["_time"]): cell["_count"] for cell in cells
        }
        lines = {(cell["_cohort"], cell["_place"]): cell for cell in cells}
        if sum(len(keys) - position[cohort] for cohort, _ in lines) > MAX_ROWS:
            raise _too_large()
        rows: list[Row] = []
        for cohort, place in sorted(lines):
            values = [lines[cohort, place][key] for key in group_keys(len(self._by))]
            labels = with_local_times(self._calendar, zip(self._by, values, strict=True))
            labels = {"cohort": self._calendar.start(self._grain, cohort), **labels}
            rows += [
                {**labels, "period": period, "value": counts.get((cohort, place, key), 0)}
                for period, key in enumerate(keys[position[cohort] :])
            ]
        return rows

    def _incomplete(self, span: TimeRange, keys: list[int], cohorts: set[int]) -> list[Row]:
        """The periods whose bucket the range cuts short, or which have not ended yet."""
        if not self._data:
            return []
        calendar, grain = self._calendar, self._grain
        unfinished = calendar.key(grain, min(span.end or self._data[1], self._freshness.as_of))
        return [
            {"cohort": start, "period": period}
            for index, cohort in enumerate(keys)
            if cohort in cohorts
            for start in [calendar.start(grain, cohort)]
            for period, key in enumerate(keys[index:])
            if key >= unfinished or (period == 0 and span.start and span.start > start)
        ]

    def _schema(self, timezone: str) -> pa.Schema:
        columns = [self._first.fact.columns[column] for column in self._query.by]
        kinds = {"cohort": Type("timestamp"), **dict(zip(self._by, columns, strict=True))}
        kinds |= dict.fromkeys(("period", "value"), Type("int"))
        return pa.schema({column: arrow_type(kind, timezone, []) for column, kind in kinds.items()})


def _too_large() -> UsageError:
    return UsageError(
        f"The result has over {MAX_GROUPS:,} groups or {MAX_ROWS:,} rows. Add `top`, narrow the "
        "range or choose a longer grain."
    )

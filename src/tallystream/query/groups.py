"""Reads the groups of a query, each with an aggregate for every bucket and step that has data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tallystream.clickhouse.base import Row
from tallystream.errors import UsageError
from tallystream.measures.measure import Aggregate, Measure
from tallystream.project.types import Type
from tallystream.query import partials
from tallystream.query.analyses.analysis import Measured
from tallystream.query.analyses.funnel import TimedCount
from tallystream.query.analyses.series import metric_partials
from tallystream.query.model import MAX_GROUPS, MAX_ROWS, Query
from tallystream.query.reader import Reader
from tallystream.storage.selection import Selection, TimeRange


@dataclass
class Group:
    identity: str
    values: list[Any]
    """One for each `by` column."""
    aggregates: dict[tuple[int, int], Aggregate] = field(default_factory=dict)
    """By the bucket's key and the step's index. Either is 0 where there is none."""


@dataclass(frozen=True)
class GroupReader:
    reader: Reader
    query: Query
    analysis: Measured
    selections: Sequence[Selection]

    @property
    def steps(self) -> Sequence[str]:
        return self.analysis.steps

    @property
    def measures(self) -> list[Measure]:
        """One for each of a bucket's aggregates."""
        return [self.analysis.measure] * max(len(self.steps), 1)

    @property
    def value_types(self) -> dict[str, Type]:
        return {"value": self.analysis.measure.result_type}

    def cells(self, aggregates: Sequence[Aggregate]) -> list[dict[str, Any]]:
        """What follows the bucket and the group, in each of their rows."""
        labels = [{"step": step} for step in self.steps] or [{}]
        values = map(self.analysis.measure.result, aggregates)
        cells = [{**label, "value": value} for label, value in zip(labels, values, strict=True)]
        for cell, aggregate in zip(cells, aggregates, strict=True) if self.query.timing else ():
            cell["median_seconds"] = TimedCount.seconds(aggregate)
        return cells

    def read(
        self, span: TimeRange, ranking: TimeRange, only: Sequence[Group] | None
    ) -> list[Group]:
        """The groups in their order: those of `only`, or the top ones over `ranking`, or all."""
        query, width = self.query, len(self.query.by)
        keys = ["_time"] * bool(span.grain) + ["_step"] * bool(self.analysis.steps)
        if only is None and not keys:
            return self.ranked(ranking)
        if only is None and query.top:
            only = self.ranked(ranking)
        sql, measure = self.analysis.partials(self.reader, self.selections, span, query.cumulative)
        if only is not None:
            sql = partials.of_groups(sql, width, [group.identity for group in only])
        sql = partials.merge(sql, measure, width, keys, MAX_ROWS + 1, ranked=False)
        groups = self._groups(self.reader.rows(sql), only or [])
        if only is None and not span.grain:
            groups.sort(key=lambda group: -group.aggregates.get((0, 0), Aggregate()).count)
        return groups

    def ranked(self, span: TimeRange) -> list[Group]:
        """Each group with one aggregate over the whole range, highest first."""
        whole, limit = replace(span, grain=None), self.query.top or MAX_GROUPS + 1
        ranking = self.analysis.ranking
        sql, measure = metric_partials(self.reader, self.selections[0], ranking, whole, False)
        sql = partials.merge(sql, measure, len(self.query.by), [], limit, ranked=True)
        return self._groups(self.reader.rows(sql), [])

    def _groups(self, rows: list[Row], expected: Sequence[Group]) -> list[Group]:
        keys = partials.group_keys(len(self.query.by))
        groups = {group.identity: replace(group, aggregates={}) for group in expected}
        if not keys:
            groups[""] = Group("", [])
        for row in rows:
            if row["_group"] not in groups:
                groups[row["_group"]] = Group(row["_group"], [row[key] for key in keys])
            at = (row.get("_time", 0), row.get("_step", 0))
            groups[row["_group"]].aggregates[at] = Aggregate(row["_count"], row.get("_total"))
        if len(groups) > MAX_GROUPS or len(rows) > MAX_ROWS:
            raise too_many()
        return list(groups.values())


def too_many() -> UsageError:
    return UsageError(
        f"The result has over {MAX_GROUPS:,} groups or {MAX_ROWS:,} rows. Add `top`, "
        "or narrow the query."
    )

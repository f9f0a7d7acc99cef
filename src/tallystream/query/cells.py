"""Reads the numbers of a metric or funnel: one cell for each group, bucket and step with data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from tallystream.clickhouse.base import Row
from tallystream.clickhouse.quoting import name
from tallystream.errors import UsageError
from tallystream.measures.measure import ALL_ROWS, Measure
from tallystream.query import funnel_sql, metric_sql
from tallystream.query.access import Access
from tallystream.query.model import MAX_GROUPS, MAX_ROWS, Query, Scope
from tallystream.query.reader import Reader
from tallystream.query.values import Tally
from tallystream.storage.database import Database
from tallystream.storage.selection import Frame


@dataclass
class Group:
    identity: str
    values: list[Any]
    """One for each `by` column."""
    cells: dict[tuple[int, int], Tally] = field(default_factory=dict)
    """By the bucket's key and the step's index. Either is 0 where there is none."""


class Cells:
    def __init__(self, db: Database, query: Query, scope: Scope) -> None:
        access = Access(db.layout, scope)
        facts = access.facts_of(query.name)
        self._db = db
        self._query = query
        self._reader = Reader(db)
        self._selections = access.select(facts, query.by, query.where)
        self._steps = access.funnels.get(query.name, ())
        self._funnel = db.project.funnels.get(query.name)
        self.steps = [step.name for step in self._steps]
        self.measure = ALL_ROWS if self._steps else access.metrics[query.name].measure
        self.group_types = [facts[0].columns[column] for column in query.by]

    def last_batch(self) -> datetime | None:
        return self._reader.last_batch(selection.fact.name for selection in self._selections)

    def read(self, frame: Frame, ranking: Frame, among: Sequence[Group] | None) -> list[Group]:
        """The groups in their order: those of `among`, or the top ones over `ranking`, or all."""
        query, width = self._query, len(self._query.by)
        if among is None and not frame.grain and not self._steps:
            return self._groups(self._ranked(ranking), [])
        if among is None and query.top:
            among = self._groups(self._ranked(ranking), [])
        parts, measure = self._parts(frame)
        if among is not None:
            parts = metric_sql.among(parts, width, [group.identity for group in among])
        keys = ["_time"] * bool(frame.grain) + ["_step"] * bool(self._steps)
        rows = self._reader.rows(
            metric_sql.cells(parts, measure, width, keys, MAX_ROWS + 1, ranked=False)
        )
        groups = self._groups(rows, among or [])
        if among is None and not frame.grain:
            groups.sort(key=lambda group: -group.cells.get((0, 0), Tally()).count)
        return groups

    def _ranked(self, frame: Frame) -> list[Row]:
        """Each group's value over the range, highest first. A funnel's is its first step's."""
        selection, measure, frame = self._selections[0], self.measure, replace(frame, grain=None)
        if self._funnel and self._funnel.actor:
            measure = Measure("unique", name(self._funnel.actor), where=self._steps[0].where)
        elif self._funnel:
            measure = Measure("count", where=self._steps[0].where)
        parts = self._reader.parts(selection, measure, frame)
        limit = self._query.top or MAX_GROUPS + 1
        sql = metric_sql.cells(parts, measure, len(selection.by), [], limit, ranked=True)
        return self._reader.rows(sql)

    def _parts(self, frame: Frame) -> tuple[str, Measure]:
        """SQL for the parts, and the measure that adds them up."""
        selection, keys = self._selections[0], metric_sql.group_keys(len(self._query.by))
        if self._funnel:
            return self._funnel_parts(frame, keys), ALL_ROWS
        if self.measure.function != "unique":
            return self._reader.parts(selection, self.measure, frame), self.measure
        live = self._reader.live(selection, self.measure, frame)
        if self._query.cumulative:
            return metric_sql.first_seen(live, keys, frame), ALL_ROWS
        daily = self._reader.settled(selection, self.measure, frame)
        return (daily, ALL_ROWS) if daily else (live, self.measure)

    def _funnel_parts(self, frame: Frame, keys: list[str]) -> str:
        assert self._funnel
        if not self._funnel.actor:
            stages = [
                self._reader.parts(selection, Measure("count", where=step.where), frame)
                for step, selection in zip(self._steps, self._selections, strict=True)
            ]
            return funnel_sql.stage_parts(stages)
        sources = {self._db.fact_table(rows.fact.name): rows for rows in self._selections}
        actor, within = self._funnel.actor, self._funnel.within
        parts = funnel_sql.ordered_parts(self._steps, sources, actor, within, frame)
        if self._query.cumulative:
            return metric_sql.first_seen(parts, [*keys, "_step"], frame)
        return parts

    def _groups(self, rows: list[Row], among: Sequence[Group]) -> list[Group]:
        keys = metric_sql.group_keys(len(self._query.by))
        groups = {group.identity: replace(group, cells={}) for group in among}
        if not keys:
            groups[""] = Group("", [])
        for row in rows:
            if row["_group"] not in groups:
                groups[row["_group"]] = Group(row["_group"], [row[key] for key in keys])
            cell = (row.get("_time", 0), row.get("_step", 0))
            groups[row["_group"]].cells[cell] = Tally(row["_count"], row.get("_total"))
        if len(groups) > MAX_GROUPS or len(rows) > MAX_ROWS:
            raise UsageError(
                f"The result has over {MAX_GROUPS:,} groups or {MAX_ROWS:,} rows. Add `top`, "
                "or narrow the query."
            )
        return list(groups.values())

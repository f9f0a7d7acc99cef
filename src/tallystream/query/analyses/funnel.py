"""A funnel: the count of each step or, with an actor, of the actors who reach it in order."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from tallystream.clickhouse import quoting
from tallystream.errors import UsageError
from tallystream.measures.count import ALL_ROWS, Count
from tallystream.measures.measure import Aggregate, Measure
from tallystream.measures.unique import Unique
from tallystream.query.analyses import funnel_sql
from tallystream.query.analyses.analysis import Measured
from tallystream.query.partials import first_seen, group_keys
from tallystream.query.reader import Reader
from tallystream.storage.database import Database
from tallystream.storage.selection import Selection, TimeRange


@dataclass(frozen=True)
class FunnelEntry:
    name: str
    title: str
    steps: list[str]
    facts: list[str]
    """The fact of each step."""
    ordered: bool
    within_seconds: float | None
    columns: dict[str, str]
    breakdowns: list[str]


class TimedCount(Count):
    """Counts a step's actors. Its total is their median microseconds since the step before."""

    def merge_sql(self) -> list[str]:
        median = "quantileExactInclusive(0.5)(_micros)"
        return [*super().merge_sql(), f"if(_step = 0, NULL, {median}) AS _total"]

    @staticmethod
    def seconds(aggregate: Aggregate) -> float | None:
        return None if aggregate.total is None else float(aggregate.total) / 10**6


class Funnel(Measured):
    section = "funnels"

    def __init__(self, db: Database, name: str) -> None:
        funnel = db.project.funnels[name]
        self._db = db
        self._steps = db.layout.funnels[name]
        self._actor = funnel.actor
        self._within = funnel.within
        self.title = funnel.title
        self.facts = [db.layout.facts[step.fact] for step in self._steps]
        self.steps = [step.name for step in self._steps]
        self.measure = ALL_ROWS
        first = self._steps[0].where
        actor = funnel.actor and quoting.name(funnel.actor)
        self.ranking = Unique(actor, where=first) if actor else Count(where=first)

    def timed(self) -> "Funnel":
        """The same funnel, with the median time between its steps."""
        if not self._actor:
            raise UsageError(
                "`timing` follows actors from step to step. Give the funnel an `actor`."
            )
        timed = copy(self)
        timed.measure = TimedCount()
        return timed

    def partials(
        self, reader: Reader, selections: Sequence[Selection], span: TimeRange, cumulative: bool
    ) -> tuple[str, Measure]:
        if not self._actor:
            counts = [
                reader.partials(selection, Count(where=step.where), span)
                for step, selection in zip(self._steps, selections, strict=True)
            ]
            return funnel_sql.independent_steps(counts), ALL_ROWS
        sources = {self._db.fact_table(rows.fact.name): rows for rows in selections}
        timed = isinstance(self.measure, TimedCount)
        if reader.takes_fast_paths and not (timed or span.grain or selections[0].by):
            sql = funnel_sql.total_steps(self._steps, sources, self._actor, self._within, span)
            return sql, self.measure
        sql = funnel_sql.ordered_steps(
            self._steps, sources, self._actor, self._within, span, timed=timed
        )
        if cumulative:
            sql = first_seen(sql, [*group_keys(len(selections[0].by)), "_step"], span)
        return sql, self.measure

    def entry(self, name: str, title: str, columns: dict[str, str], by: list[str]) -> FunnelEntry:
        facts, ordered = [fact.name for fact in self.facts], self._actor is not None
        within = None if self._within is None else self._within.total_seconds()
        return FunnelEntry(name, title, self.steps, facts, ordered, within, columns, by)

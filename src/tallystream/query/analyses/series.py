"""A metric's series: one measure of one fact, or a formula over such metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tallystream.measures.count import ALL_ROWS
from tallystream.measures.measure import Aggregate, Measure
from tallystream.measures.unique import UniqueIds
from tallystream.project.types import parse_duration
from tallystream.query.analyses.analysis import Measured
from tallystream.query.partials import first_seen, group_keys
from tallystream.query.reader import Reader
from tallystream.storage.database import Database
from tallystream.storage.selection import Selection, TimeRange


@dataclass(frozen=True)
class MetricEntry:
    name: str
    title: str
    fact: str
    """For a formula, the first of `facts`."""
    function: str
    """The measure's name, such as `count` or `sum`, or else `formula`."""
    type: str
    """The value's type, such as `int`, `float`, `decimal(2)` or `timestamp`."""
    columns: dict[str, str]
    """What it can be grouped or filtered by, with the types."""
    breakdowns: list[str]
    """Those of `columns` that the project names in `by` or `expose`."""
    facts: list[str]
    formula: str | None
    unit: str | None
    """A currency, `ms`, `s`, `bytes`, any word, or `percent`, which shows 0.25 as 25%."""
    window: str | None
    """Hours or calendar days, such as `24h` or `30d`."""
    window_seconds: float | None
    windows: list[str]
    """Its `window`, or those of the metrics in its formula."""
    cumulative: bool
    """Whether it has running totals. Percentiles, windows and formulas of them have none."""


class Series(Measured):
    """One that is not `is_plain` is read by `CombinedReader`."""

    section = "metrics"

    def __init__(self, db: Database, name: str) -> None:
        self._metric = metric = db.project.metrics[name]
        self._formula = formula = db.layout.formulas.get(name)
        self.title, self.unit = metric.title, metric.unit
        self.measured = {n: db.layout.metrics[n] for n in (formula.metrics if formula else [name])}
        own = list(self.measured.values())
        self.facts = [db.layout.facts[fact] for fact in dict.fromkeys(it.fact for it in own)]
        self.steps = []
        self.measure = self.ranking = own[0].measure
        self.type = formula.type if formula else self.measure.result_type
        self.windows = list(dict.fromkeys(it.window for it in own if it.window))
        self.is_plain = not (formula or metric.window)
        self.has_running_total = all(
            not it.window and (it.measure.adds_up or it.measure.distinct) for it in own
        )

    def value(self, aggregates: Mapping[str, Aggregate]) -> Any:
        """From an aggregate for each of `measured`."""
        if not self._formula:
            return self.measure.result(aggregates[next(iter(self.measured))])
        exact = {name: it.measure.exact(aggregates[name]) for name, it in self.measured.items()}
        return self._formula.result(exact)

    def partials(
        self, reader: Reader, selections: Sequence[Selection], span: TimeRange, cumulative: bool
    ) -> tuple[str, Measure]:
        return metric_partials(reader, selections[0], self.measure, span, cumulative)

    def entry(self, name: str, title: str, columns: dict[str, str], by: list[str]) -> MetricEntry:
        facts, window = [fact.name for fact in self.facts], self._metric.window
        return MetricEntry(
            name=name,
            title=title,
            fact=facts[0],
            function="formula" if self._formula else self.measure.function,
            type=str(self.type),
            columns=columns,
            breakdowns=by,
            facts=facts,
            formula=self._metric.formula,
            unit=self.unit,
            window=window,
            window_seconds=parse_duration(window).total_seconds() if window else None,
            windows=self.windows,
            cumulative=self.has_running_total,
        )


def metric_partials(
    reader: Reader, selection: Selection, measure: Measure, span: TimeRange, cumulative: bool
) -> tuple[str, Measure]:
    """SQL for partial aggregates, and the measure that merges them."""
    if measure.adds_up:
        return reader.partials(selection, measure, span), measure
    rows = reader.from_facts(selection, measure, span)
    if cumulative:
        return first_seen(rows, group_keys(len(selection.by)), span), ALL_ROWS
    if daily := reader.from_rollup(selection, measure, span):
        return daily, measure.finished
    if (ids := UniqueIds.of(measure)) and (bitmaps := reader.from_bitmaps(selection, ids, span)):
        return bitmaps, ids
    return rows, measure

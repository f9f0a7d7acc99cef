"""A metric's series: one measure of one fact."""

from collections.abc import Sequence
from dataclasses import dataclass

from tallystream.measures.count import ALL_ROWS
from tallystream.measures.measure import Measure
from tallystream.query.analyses.analysis import Analysis
from tallystream.query.partials import first_seen, group_keys
from tallystream.query.reader import Reader
from tallystream.storage.database import Database
from tallystream.storage.selection import Selection, TimeRange


@dataclass(frozen=True)
class MetricEntry:
    name: str
    title: str
    fact: str
    function: str
    """The measure's name, such as `count` or `sum`."""
    type: str
    """The value's type, such as `int`, `float`, `decimal(2)` or `timestamp`."""
    columns: dict[str, str]
    """What it can be grouped or filtered by, with the types."""
    breakdowns: list[str]
    """Those of `columns` that the project names in `by` or `expose`."""


class Series(Analysis):
    section = "metrics"

    def __init__(self, db: Database, name: str) -> None:
        metric = db.layout.metrics[name]
        self.title = db.project.metrics[name].title
        self.facts = [db.layout.facts[metric.fact]]
        self.steps = []
        self.measure = self.ranking = metric.measure

    def partials(
        self, reader: Reader, selections: Sequence[Selection], span: TimeRange, cumulative: bool
    ) -> tuple[str, Measure]:
        [selection], measure = selections, self.measure
        if not measure.distinct:
            return reader.partials(selection, measure, span), measure
        rows = reader.from_facts(selection, measure, span)
        if cumulative:
            return first_seen(rows, group_keys(len(selection.by)), span), ALL_ROWS
        daily_counts = reader.from_rollup(selection, measure, span)
        return (daily_counts, ALL_ROWS) if daily_counts else (rows, measure)

    def entry(self, name: str, title: str, columns: dict[str, str], by: list[str]) -> MetricEntry:
        function, kind = self.measure.function, str(self.measure.result_type)
        return MetricEntry(name, title, self.facts[0].name, function, kind, columns, by)

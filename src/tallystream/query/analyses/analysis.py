"""What an analysis provides. Access, ranges, groups, `top` and result rows are shared code."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

from tallystream.compiler.layout import FactLayout
from tallystream.measures.measure import Measure
from tallystream.query.reader import Reader
from tallystream.storage.database import Database
from tallystream.storage.selection import Selection, TimeRange


class Analysis(Protocol):
    section: ClassVar[str]
    """The key that lists this kind, in the project file and in the catalogue."""
    title: str | None
    facts: list[FactLayout]

    def __init__(self, db: Database, name: str) -> None: ...

    @property
    def column_facts(self) -> list[FactLayout]:
        """The facts whose shared columns can group and filter it."""
        return self.facts

    def entry(self, name: str, title: str, columns: dict[str, str], by: list[str]) -> object:
        """Its entry in the catalogue."""


class Measured(Analysis, Protocol):
    """An analysis with a value for every bucket, group and step."""

    steps: list[str]
    """The names of the series within each group, by `_step`. Empty if there is only one."""
    measure: Measure
    """What turns an aggregate into the result's `value`."""
    ranking: Measure
    """The measure of the first fact by which `top` chooses groups."""

    def partials(
        self, reader: Reader, selections: Sequence[Selection], span: TimeRange, cumulative: bool
    ) -> tuple[str, Measure]:
        """SQL for partial aggregates, and the measure that merges them. One selection per fact."""

"""The stored shape of a project, as compiling it decides: every fact's columns and identity."""

from dataclasses import dataclass, field

from tallystream.compiler.plans import ELEMENTS, INDEX, LIST
from tallystream.measures.formula import Formula
from tallystream.measures.measure import Measure
from tallystream.project.types import Type


@dataclass(frozen=True)
class FactLayout:
    name: str
    columns: dict[str, Type]
    """The user's columns. A row also has `batch.columns.ORIGIN`, `_route` and `_rank`."""
    time: str
    """A timestamp or date column, never NULL."""
    key: tuple[str, ...]
    """The stored columns that identify a row: the user's, the position, or `_identity`."""
    version: tuple[str, ...]
    indexed: bool
    """Whether a key's row can move in time or be deleted, so that the fact has a key index."""
    promised: bool
    """Whether only the user's `fixed_time` says that a key has one time."""
    by: tuple[str, ...]
    """The rollups' columns. The tenant is among them."""
    tenant: str | None
    expose: tuple[str, ...]
    person: str | None = None
    retention_days: int | None = None
    replacing: tuple[str, ...] = ()
    """The routes with `each` and a key of the message alone. A key then shows several rows: all
    those of its winning message."""
    people_in_elements: tuple[str, ...] = field(default=(), compare=False)
    """The routes on which each element has a `person` of its own."""
    quotients: tuple[str, ...] = field(default=(), compare=False)
    """The decimal columns whose places come from a division."""

    @property
    def has_elements(self) -> bool:
        """Whether a route has `each`, so that a message can have several rows."""
        return ELEMENTS in self.columns

    @property
    def row_key(self) -> tuple[str, ...]:
        """The columns that no two shown rows share."""
        return (*self.key, LIST, INDEX) if self.replacing else self.key

    @property
    def keyed(self) -> bool:
        """Whether the row of one message can displace that of another."""
        return "_offset" not in self.key


@dataclass(frozen=True)
class DimensionLayout:
    name: str
    columns: dict[str, Type]
    key: str
    version: tuple[str, ...] = ()


@dataclass(frozen=True)
class MetricLayout:
    fact: str
    measure: Measure
    written: tuple[str, str]
    """The `measure` and the `where` as the project file has them."""
    window: str | None = None
    """A number of hours or of calendar days, such as `24h` or `30d`."""


@dataclass(frozen=True)
class StepLayout:
    name: str
    fact: str
    where: str
    written: str
    """The `where` as the project file has it."""


@dataclass(frozen=True)
class CohortLayout:
    actor: str
    start: StepLayout
    back: StepLayout
    """The `return` events."""


@dataclass(frozen=True)
class Layout:
    timezone: str
    facts: dict[str, FactLayout]
    dimensions: dict[str, DimensionLayout]
    metrics: dict[str, MetricLayout]
    """Those that have a fact."""
    formulas: dict[str, Formula]
    funnels: dict[str, tuple[StepLayout, ...]]
    cohorts: dict[str, CohortLayout]

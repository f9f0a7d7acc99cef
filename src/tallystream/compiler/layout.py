"""The stored shape of a project, as compiling it decides: every fact's columns and identity."""

from dataclasses import dataclass, field

from tallystream.measures.measure import Measure
from tallystream.project.types import Type


@dataclass(frozen=True)
class FactLayout:
    name: str
    columns: dict[str, Type]
    """The user's columns. Every row also has those of `tables.ORIGIN`, `_route` and `_rank`."""
    time: str
    """A timestamp or date column, never NULL."""
    key: tuple[str, ...]
    """The stored columns that identify a row: the user's, the position, or `_identity`."""
    version: tuple[str, ...]
    fixed_time: bool
    """Promised or by nature. Such a fact is sorted by time, and has marks and rollups."""
    promised: bool
    """Whether `fixed_time` rests on the user's word."""
    by: tuple[str, ...]
    """The rollups' columns. The tenant is among them."""
    tenant: str | None
    expose: tuple[str, ...]
    quotients: tuple[str, ...] = field(default=(), compare=False)
    """The decimal columns whose places come from a division."""


@dataclass(frozen=True)
class DimensionLayout:
    name: str
    columns: dict[str, Type]
    key: str


@dataclass(frozen=True)
class MetricLayout:
    fact: str
    measure: Measure


@dataclass(frozen=True)
class StepLayout:
    name: str
    fact: str
    where: str


@dataclass(frozen=True)
class Layout:
    timezone: str
    facts: dict[str, FactLayout]
    dimensions: dict[str, DimensionLayout]
    metrics: dict[str, MetricLayout]
    funnels: dict[str, tuple[StepLayout, ...]]

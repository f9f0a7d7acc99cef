"""What there is to ask for: a scope's metrics, funnels, columns and the columns' values."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, cast

from tallystream.compiler.layout import FactLayout
from tallystream.errors import UsageError
from tallystream.measures.measure import ALL_ROWS
from tallystream.query import metric_sql
from tallystream.query.access import Access
from tallystream.query.calendar import Calendar
from tallystream.query.model import Scope
from tallystream.query.reader import Reader
from tallystream.query.values import value_type
from tallystream.rendering import plain
from tallystream.rollups import rollup
from tallystream.storage.database import Database

MAX_VALUES = 1_000


@dataclass(frozen=True)
class MetricEntry:
    name: str
    title: str
    fact: str
    function: str
    """`count`, `sum`, `unique`, `avg`, `min` or `max`."""
    type: str
    """The value's type, such as `int`, `float`, `decimal(2)` or `timestamp`."""
    columns: dict[str, str]
    """What it can be grouped or filtered by, with the types."""
    breakdowns: list[str]
    """Those of `columns` that the project names in `by` or `expose`."""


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


@dataclass(frozen=True)
class Catalogue:
    project: str
    timezone: str
    metrics: list[MetricEntry]
    funnels: list[FunnelEntry]
    first: datetime | None
    """The time of the scope's earliest row, or None when it has none."""
    last: datetime | None

    def to_json(self) -> dict[str, Any]:
        return cast(dict[str, Any], plain(asdict(self)))


def catalogue(db: Database, scope: Scope) -> Catalogue:
    access = Access(db.layout, scope)
    times = _extremes(db, access)
    return Catalogue(
        db.project.name,
        db.layout.timezone,
        [_metric(db, access, name) for name in access.metrics],
        [_funnel(db, access, name) for name in access.funnels],
        min(times, key=datetime.timestamp, default=None),
        max(times, key=datetime.timestamp, default=None),
    )


def column_values(
    db: Database, fact: str, column: str, scope: Scope, search: str = "", limit: int = 100
) -> list[Any]:
    """A column's values that hold the text of `search`, the most frequent first. NULL is None."""
    if not 1 <= limit <= MAX_VALUES:
        raise UsageError(f"`limit` is {limit}. Give a number from 1 to {MAX_VALUES:,}.")
    access = Access(db.layout, scope)
    [selection] = access.select([access.fact(fact)], by=[column])
    reader = Reader(db)
    rows = reader.rows(metric_sql.frequent(reader.parts(selection, ALL_ROWS), search, limit))
    return [row["_g0"] for row in rows]


def _metric(db: Database, access: Access, name: str) -> MetricEntry:
    metric = access.metrics[name]
    return MetricEntry(
        name,
        db.project.metrics[name].title or _title(name),
        metric.fact,
        metric.function,
        str(value_type(metric.measure)),
        *_columns(db, access, access.facts_of(name)),
    )


def _funnel(db: Database, access: Access, name: str) -> FunnelEntry:
    funnel = db.project.funnels[name]
    return FunnelEntry(
        name,
        funnel.title or _title(name),
        [step.name for step in funnel.steps],
        [step.fact for step in funnel.steps],
        funnel.actor is not None,
        None if funnel.within is None else funnel.within.total_seconds(),
        *_columns(db, access, access.facts_of(name)),
    )


def _title(name: str) -> str:
    return name[0].upper() + name[1:].replace("_", " ").replace("-", " ")


def _columns(
    db: Database, access: Access, facts: Sequence[FactLayout]
) -> tuple[dict[str, str], list[str]]:
    columns = access.columns(facts)
    named = [column for fact in facts for column in (*db.project.facts[fact.name].by, *fact.expose)]
    breakdowns = [column for column in dict.fromkeys(named) if column in columns]
    return {column: str(kind) for column, kind in columns.items()}, breakdowns


def _extremes(db: Database, access: Access) -> list[datetime]:
    """The first and the last time of each fact."""
    reader, calendar = Reader(db), Calendar(db.layout.timezone)
    parts = [
        reader.parts(access.select([fact])[0], measure)
        for fact in access.facts.values()
        for measure in rollup.extremes(fact, db.layout.timezone)
    ]
    rows = reader.rows(metric_sql.span(parts)) if parts else []
    return [calendar.local(time) for row in rows for time in row.values()]

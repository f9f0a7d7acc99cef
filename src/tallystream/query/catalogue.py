"""Lists what a scope can query: its metrics, funnels, cohorts, columns and their values."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, cast

from tallystream.compiler.layout import FactLayout
from tallystream.errors import UsageError
from tallystream.query.access import Access
from tallystream.query.analyses import ANALYSES, visible_analyses
from tallystream.query.analyses.cohort import CohortEntry
from tallystream.query.analyses.funnel import FunnelEntry
from tallystream.query.analyses.series import MetricEntry
from tallystream.query.bounds import spans_by_fact
from tallystream.query.model import Scope
from tallystream.query.reader import with_reader
from tallystream.rendering import plain
from tallystream.storage.database import Database

MAX_VALUES = 1_000


@dataclass(frozen=True)
class Catalogue:
    project: str
    timezone: str
    metrics: list[MetricEntry]
    funnels: list[FunnelEntry]
    first: datetime | None
    """The time of the scope's earliest row, or None when it has none."""
    last: datetime | None
    cohorts: list[CohortEntry] = field(default_factory=list, kw_only=True)
    tenant_columns: list[str] = field(default_factory=list, kw_only=True)
    """The columns that hold a tenant's own value and are not exposed. Empty for an operator."""
    starts: dict[str, datetime] = field(default_factory=dict, kw_only=True)
    """The time of the scope's earliest row in each fact that has one."""
    streams: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    """The streams that feed each fact, or the dimensions it looks up. Empty for a tenant."""

    def to_json(self) -> dict[str, Any]:
        return cast(dict[str, Any], plain(asdict(self)))


def catalogue(db: Database, scope: Scope) -> Catalogue:
    access = Access(db.layout, scope)
    sections: dict[str, Any] = {kind.section: [] for kind in ANALYSES}
    facts = access.usable_facts()
    for name, analysis in visible_analyses(db, access).items():
        if any(fact.name not in facts for fact in analysis.facts):
            continue
        title = analysis.title or name[0].upper() + name[1:].replace("_", " ").replace("-", " ")
        entry = analysis.entry(name, title, *_columns(db, access, analysis.column_facts))
        sections[analysis.section].append(entry)
    rows = [access.select([fact])[0] for fact in facts.values()]
    spans = with_reader(db, lambda reader: spans_by_fact(reader, rows, db.layout.timezone))
    times = [time for span in spans.values() for time in span]
    first, last = min(times, default=None), max(times, default=None)
    sections["starts"] = {fact: start for fact, (start, _) in spans.items()}
    sections["streams"] = {
        fact: db.project.streams_behind(fact) for fact in facts if scope.is_operator
    }
    sections["tenant_columns"] = access.hidden_tenant_columns()
    return Catalogue(db.project.name, db.layout.timezone, first=first, last=last, **sections)


def column_values(
    db: Database, fact: str, column: str, scope: Scope, search: str = "", limit: int = 100
) -> list[Any]:
    """A column's values that hold the text of `search`, the most frequent first. NULL is None."""
    if not 1 <= limit <= MAX_VALUES:
        raise UsageError(f"`limit` is {limit}. Give a number from 1 to {MAX_VALUES:,}.")
    access = Access(db.layout, scope)
    [selection] = access.select([access.fact(fact)], by=[column])
    return with_reader(db, lambda reader: reader.values(selection, search, limit))


def _columns(
    db: Database, access: Access, facts: Sequence[FactLayout]
) -> tuple[dict[str, str], list[str]]:
    columns = access.columns(facts)
    named = [column for fact in facts for column in (*db.project.facts[fact.name].by, *fact.expose)]
    breakdowns = [column for column in dict.fromkeys(named) if column in columns]
    return {column: str(kind) for column, kind in columns.items()}, breakdowns

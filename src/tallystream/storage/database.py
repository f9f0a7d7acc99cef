"""A compiled project together with the store that matches it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from tallystream.clickhouse.base import Row, Store
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.layout import Layout
from tallystream.compiler.plans import StreamPlan
from tallystream.errors import Error
from tallystream.project.model import Project
from tallystream.storage.applied import Applied, read_applied
from tallystream.storage.ledger import Ledger
from tallystream.storage.sources import SOURCES


class SchemaChanged(Error):
    """Another process has applied a project, or is applying one. Open the database again."""


@dataclass(frozen=True)
class Database:
    project: Project
    layout: Layout
    plans: dict[str, StreamPlan]
    store: Store
    applied: Applied

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store)

    def streams(self, chosen: str | None) -> list[str]:
        """The stream that a user named, or all of them."""
        if chosen is None:
            return list(self.project.streams)
        self.project.stream(chosen)
        return [chosen]

    def fact_table(self, fact: str) -> str:
        return self.applied.tables[f"facts.{fact}"]

    def dimension_table(self, dimension: str) -> str:
        return self.applied.tables[f"dimensions.{dimension}"]

    def group(self, stream: str) -> str:
        """The stream's consumer group."""
        return self.project.streams[stream].group or f"{stream}-{self.applied.store_id}"

    def check_current(self) -> None:
        current = read_applied(self.store)
        ours = (self.applied.revision, self.applied.author)
        if current is None or (current.revision, current.author) != ours:
            raise SchemaChanged("The store's project has changed. Run the command again.")

    def sources(self, stream: str) -> dict[int, Row]:
        """The `kind` (`topic` or `file`), `name` and `seen_at` of each source, oldest first."""
        rows = self.store.rows(f"""
            SELECT source, kind, name, seen_at FROM {SOURCES.name} FINAL
            WHERE stream = {literal(stream)} ORDER BY seen_at""")
        return {row["source"]: row for row in rows}

    def add_source(self, stream: str, source: int, kind: str, name: str) -> None:
        if source not in self.sources(stream):
            row = {"stream": stream, "source": source, "kind": kind, "name": name}
            self.store.insert(SOURCES.name, [{**row, "seen_at": datetime.now(UTC)}])

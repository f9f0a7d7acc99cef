"""A compiled project together with the store that matches it."""

from dataclasses import dataclass
from functools import cached_property

from tallystream.batch.attempts import Attempts
from tallystream.clickhouse.base import Row, Store
from tallystream.compiler.layout import Layout
from tallystream.compiler.plans import StreamPlan
from tallystream.errors import Error
from tallystream.project.model import Project
from tallystream.storage.applied import Applied, read_applied
from tallystream.storage.ledger import Ledger
from tallystream.storage.sources import add_sources, read_sources


class SchemaChanged(Error):
    """Another process has applied a project, or is applying one. Open the database again."""

    dependency = "store"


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

    @cached_property
    def attempts(self) -> Attempts:
        return Attempts()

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
        if (current.revision, current.author) != (self.applied.revision, self.applied.author):
            raise SchemaChanged(
                "Another command, such as `apply`, changed the store while this one was running. "
                "Run this command again."
            )

    def sources(self, stream: str) -> dict[int, Row]:
        return read_sources(self.store, stream)

    def add_source(self, stream: str, source: int, kind: str, name: str) -> None:
        add_sources(self.store, stream, kind, {source: name})

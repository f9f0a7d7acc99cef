"""What a change, a rebuild or an unload has to redo."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from secrets import token_hex

from tallystream.clickhouse.base import Table
from tallystream.migrate.claims import generation
from tallystream.migrate.create import SCRATCH, physical_name, targets
from tallystream.migrate.private_text import private_columns, streams_to_purge
from tallystream.storage.database import Database
from tallystream.storage.ledger import LEDGER
from tallystream.storage.parked import PARKED
from tallystream.storage.rejects import REJECTS

Period = tuple[datetime | None, datetime | None]


@dataclass(frozen=True)
class Work:
    command: str
    before: Database
    after: Database
    """Its tables are those that will stand."""
    generation: str
    changed: Collection[str] = ()
    """The streams whose messages take whatever outcome `after` gives them."""
    steady: Collection[str] = ()
    """The routes that take the same messages as before, by id."""
    kept: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The columns, by route id, in which a redone row keeps its values."""
    period: Period | None = None
    """For a rebuild."""
    load_id: str | None = None
    """For an unload."""
    loaded: Collection[str] = ()
    """The streams that hold messages of that load."""

    @property
    def reads_kafka(self) -> bool:
        return self.period is not None or self.load_id is not None

    @cached_property
    def renewed(self) -> dict[str, dict[str, str]]:
        """The targets that get a new table, each with the stream of each route."""
        old, new = self.before.applied.tables, self.after.applied.tables
        return {
            t: routes for t, routes in targets(self.after.project).items() if old.get(t) != new[t]
        }

    @cached_property
    def gone(self) -> dict[str, str]:
        """The stream of each route that no longer exists, or now reads another."""
        was, now = (
            {
                route: stream
                for routes in targets(db.project).values()
                for route, stream in routes.items()
            }
            for db in (self.before, self.after)
        )
        return {route: stream for route, stream in was.items() if now.get(route) != stream}

    @cached_property
    def streams(self) -> list[str]:
        feeding = {stream for routes in self.renewed.values() for stream in routes.values()}
        feeding.update(self.changed, self.loaded)
        return [name for name in self.after.plans if name in feeding]

    @cached_property
    def purged(self) -> list[str]:
        """The streams that become private, so that the text held of them has to go."""
        was = self.before.plans
        private = [name for name, plan in self.after.plans.items() if plan.private]
        applies = self.command == "apply"
        left = streams_to_purge(self.after.project, self.after.store) if applies else []
        return [n for n in private if n not in was or not was[n].private or n in left]

    @cached_property
    def private_columns(self) -> dict[tuple[str, str], list[str]]:
        """By fact and column, the routes whose old values are private, and so cannot be copied."""
        return private_columns(self.before, self.after.project) if self.command == "apply" else {}

    @cached_property
    def staged(self) -> dict[str, Table]:
        """Where entries for the ledger, the rejects and the parked wait until the swap."""
        return {
            table.name: replace(table, name=f"{SCRATCH}{table.name}_{self.generation}")
            for table in (LEDGER, REJECTS, PARKED)
        }


def renewing(before: Database, after: Database, renewed: Collection[str]) -> tuple[Database, str]:
    """`after` with a new table for each of some targets, and their generation.

    Several processes may draft the same change at once, so the generation is partly random.
    """
    label = f"{generation(before.applied)}_{token_hex(3)}"
    tables = {
        target: physical_name(target, label) if target in renewed else before.applied.tables[target]
        for target in targets(after.project)
    }
    return replace(after, applied=replace(after.applied, tables=tables)), label

"""The scope of an `apply`, `rebuild` or `unload`: which tables and streams it affects."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from secrets import token_hex

from tallystream.clickhouse.base import Table
from tallystream.migrate.claims import generation
from tallystream.migrate.create import SCRATCH, physical_name, route_streams, targets
from tallystream.migrate.private_text import (
    has_private_labels,
    parked_keys_to_keep,
    private_columns,
    streams_to_purge,
)
from tallystream.storage.database import Database
from tallystream.storage.ledger import LEDGER
from tallystream.storage.parked import PARKED
from tallystream.storage.rejects import REJECTS

Period = tuple[datetime | None, datetime | None]


@dataclass(frozen=True)
class Change:
    command: str
    before: Database
    after: Database
    """The project and the tables that the store will have after the swap."""
    generation: str
    changed: Collection[str] = ()
    """The streams whose messages can get another outcome under `after`."""
    same_messages: Collection[str] = ()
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

    @property
    def partial(self) -> bool:
        """Whether it touches only some rows of its facts: those of a range, or of a load."""
        return any(self.period or ()) or self.load_id is not None

    @cached_property
    def rebuilt(self) -> dict[str, dict[str, str]]:
        """The facts and dimensions that get a new table, each with the stream of each route."""
        old, new = self.before.applied.tables, self.after.applied.tables
        return {
            t: routes for t, routes in targets(self.after.project).items() if old.get(t) != new[t]
        }

    @cached_property
    def removed_routes(self) -> dict[str, str]:
        """The stream of each route that no longer exists, or now reads another."""
        was, now = route_streams(self.before.project), route_streams(self.after.project)
        return {route: stream for route, stream in was.items() if now.get(route) != stream}

    @cached_property
    def streams(self) -> list[str]:
        feeding = {stream for routes in self.rebuilt.values() for stream in routes.values()}
        feeding.update(self.changed, self.loaded)
        return [name for name in self.after.plans if name in feeding]

    @cached_property
    def purged(self) -> list[str]:
        """The private streams whose stored text or labels have to be deleted."""
        was = self.before.plans
        private = [name for name, plan in self.after.plans.items() if plan.private]
        applies = self.command == "apply"
        left = streams_to_purge(self.after.project, self.after.store) if applies else []
        left += [n for n in private if n in was and has_private_labels(self.before, self.after, n)]
        return [n for n in private if n not in was or not was[n].private or n in left]

    @cached_property
    def kept_parked_keys(self) -> dict[str, list[str]]:
        """The streams whose parked values have to be deleted, but for those under these keys."""
        was, project = self.before.plans, self.after.project
        private = [n for n, plan in self.after.plans.items() if plan.private and n in was]
        return {
            stream: keys
            for stream in (private if self.command == "apply" else ())
            if was[stream].private
            and (keys := parked_keys_to_keep(self.before, project, stream)) is not None
        }

    @cached_property
    def private_columns(self) -> dict[tuple[str, str], list[str]]:
        """By target and column, the routes whose old values are private, and cannot be copied."""
        return private_columns(self.before, self.after.project) if self.command == "apply" else {}

    @cached_property
    def staged(self) -> dict[str, Table]:
        """The scratch tables for ledger entries, rejects and parked messages, until the swap."""
        return {
            table.name: replace(table, name=f"{SCRATCH}{table.name}_{self.generation}")
            for table in (LEDGER, REJECTS, PARKED)
        }


def with_new_tables(
    before: Database, after: Database, rebuilt: Collection[str]
) -> tuple[Database, str]:
    """`after` with a new table for each of some targets, and their generation.

    Several processes may plan the same change at once, so the generation is partly random.
    """
    label = f"{generation(before.applied)}_{token_hex(3)}"
    tables = {
        target: physical_name(target, label) if target in rebuilt else before.applied.tables[target]
        for target in targets(after.project)
    }
    return replace(after, applied=replace(after.applied, tables=tables)), label

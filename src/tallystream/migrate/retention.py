"""The step of a plan that applies a new or shorter `retention`."""

from collections.abc import Callable

from tallystream.clickhouse.quoting import name
from tallystream.compiler.retention import first_kept, is_before, is_kept
from tallystream.ingest.expiry import drop_expired
from tallystream.migrate.change import Change
from tallystream.migrate.steps import Step, count, count_rows
from tallystream.storage.database import Database


class DropExpired(Step):
    """It has no `text` if no row expires through the change."""

    def __init__(self, change: Change, database: Callable[[], Database]) -> None:
        """`database` gives the database once the change is made."""
        super().__init__()
        self._database = database
        before, after = change.before, change.after.layout
        for fact in after.facts.values():
            was, first = before.layout.facts.get(fact.name), first_kept(fact, after.timezone)
            if not (was and first) or was.retention_days == fact.retention_days:
                continue
            time = name(was.time)
            shown = is_kept(was, time, before.layout.timezone)
            table = before.fact_table(fact.name)
            if rows := count_rows(
                before.store, table, f"{is_before(was, time, first)} AND {shown}"
            ):
                self.text = "Drop the rows that are past their retention."
                self.losses.append(
                    f"Drops {count(rows, 'row')} of fact {fact.name} from before {first.date()}, "
                    f"under its retention of {count(fact.retention_days or 0, 'day')}."
                )

    def run(self) -> None:
        drop_expired(self._database())

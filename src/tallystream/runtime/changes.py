"""What `plan`, `apply`, `rebuild` and `unload` do: make a plan, print it and run it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from textwrap import indent

from rich.status import Status

from tallystream.clickhouse import connect
from tallystream.errors import UsageError
from tallystream.ingest.pipeline import Pipeline
from tallystream.migrate.apply import Plan
from tallystream.migrate.dimension_check import check_dimensions
from tallystream.migrate.new_tables import Progress
from tallystream.migrate.plan import compare, plan_change, plan_rebuild, plan_unload
from tallystream.migrate.private_text import streams_to_purge
from tallystream.migrate.recovery import first_database, read_or_empty, wait_until_idle
from tallystream.migrate.steps import Step, setup_steps
from tallystream.migrate.stored import database, matches, stored_database
from tallystream.migrate.unloaded import how_to_reload
from tallystream.migrate.upgrade import free_bytes, next_migration
from tallystream.project.loader import load_project
from tallystream.query.calendar import Calendar
from tallystream.retry import retry
from tallystream.rollups.settle import Settler
from tallystream.runtime.workspace import attach, with_fields
from tallystream.storage.applied import FORMAT, Applied
from tallystream.storage.database import SchemaChanged

Planner = Callable[[Progress], AbstractContextManager[Plan]]
ATTEMPTS = 3
"""How often a plan is made, if the store keeps changing before it has run."""
_NOTHING = "The store matches the project file. There is nothing to do."


@dataclass(frozen=True)
class Terminal:
    print: Callable[[str], None]
    note: Callable[[str], None]
    status: Callable[[str], Status]


class Changes:
    """These commands and `store upgrade`, on one project's store."""

    def __init__(self, path: Path, terminal: Terminal) -> None:
        self._out, self._project = terminal, load_project(path)
        self._store = connect.connect(self._project)

    def close(self) -> None:
        self._store.close()

    def plan(self, *, sql: bool) -> None:
        applied = self._check_project()
        if applied.format < FORMAT and self._change_from(applied):
            # A plan is worked out in tables of today's format.
            applied = wait_until_idle(self._project, self._store, take_over=False)
        elif applied.format < FORMAT:
            self._out.note(
                f"The store has format {applied.format}, and the next command upgrades it. "
                "`tallystream store upgrade --dry-run` shows how."
            )
        if applied.pending:
            command = f"`tallystream {applied.pending['command']}`"
            self._out.print(f"{command} has begun and not ended. If it has stopped, run it again.")
        if not applied.definition:
            self._print_steps(setup_steps(first_database(self._project, self._store, applied)), sql)
        elif planner := self._change_from(applied):
            with self._printed(planner, sql) as plan:
                self._out.print(
                    "\nThis only adds or puts no data at stake, so any command applies it."
                    if plan.automatic
                    else f"\nRun `tallystream apply{' --allow-data-loss' * bool(plan.losses)}`."
                )
        elif not applied.pending:
            self._out.print(_NOTHING)

    def apply(self, *, allow_loss: bool) -> None:
        is_new = not self._check_project().definition

        def attempt(first: bool) -> None:
            applied = wait_until_idle(self._project, self._store, take_over=first)
            if planner := self._change_from(applied):
                self._run(planner, allow_loss)
            else:
                self._out.print("Set up the store." if is_new else _NOTHING)

        self._retry(attempt)

    def rebuild(self, name: str, start: str | None, end: str | None, *, dry_run: bool) -> None:
        def attempt(first: bool) -> None:
            db = attach(self._project, self._store, take_over=first and not dry_run)
            calendar, now = Calendar(db.project.timezone), datetime.now(UTC)
            since, until = (None if t is None else calendar.resolve(t, now) for t in (start, end))
            if since and until and since >= until:
                raise UsageError(f"--from {start} is not before --to {end}. The end is exclusive.")
            self._run(partial(plan_rebuild, db, name, (since, until)), False, dry_run)

        self._retry(attempt)

    def unload(self, load_id: str, *, allow_loss: bool, dry_run: bool) -> None:
        def attempt(first: bool) -> None:
            db = attach(self._project, self._store, take_over=first and not dry_run)
            self._run(partial(plan_unload, db, load_id), allow_loss, dry_run)
            for stream in () if dry_run else db.plans:
                if advice := how_to_reload(db, stream, load_id):
                    self._out.print(f"\n{advice}")

        self._retry(attempt)

    def upgrade(self, *, dry_run: bool, sql: bool) -> None:
        applied = read_or_empty(self._store)
        if applied.format == FORMAT:
            self._out.print(f"The store has format {FORMAT}. There is nothing to do.")
            return
        project = with_fields(self._project, applied)
        _, migration = next_migration(project, self._store, applied)
        needed, free = math.ceil(migration.bytes_needed() / 2**20), free_bytes(self._store) / 2**20
        self._out.print(
            f"Upgrades the store from format {applied.format} to {applied.format + 1}. That takes "
            f"up to {needed:,.0f} MiB of disk, and {free:,.0f} MiB are free.\n"
        )
        steps = [Step(step.text, sql=list(step.sql)) for step in migration.steps()]
        ending = Step("Record the new format, drop the old tables and fill the rollups again.")
        self._print_steps([Step("Stop the workers of older versions."), *steps, ending], sql)
        if dry_run:
            self._out.note("Nothing was changed.")
        else:
            wait_until_idle(project, self._store, take_over=False)
            self._out.print("\nDone.")

    def _check_project(self) -> Applied:
        """Reads the Avro schemas and tries the dimensions, before anything is written."""
        self._project = with_fields(self._project, None)
        applied = read_or_empty(self._store)
        if not all(dimension.stream for dimension in self._project.dimensions.values()):
            check_dimensions(database(self._project, self._store, applied), applied)
        return applied

    def _change_from(self, applied: Applied) -> Planner | None:
        """None if the store matches the project file."""
        if matches(self._project, applied) and not streams_to_purge(self._project, self._store):
            return None
        before = stored_database(self._project, self._store, applied)
        return partial(plan_change, before, *compare(before, self._project))

    def _retry(self, attempt: Callable[[bool], None]) -> None:
        """Only the first attempt takes over from another command, or two would never end."""
        is_first = chain([True], repeat(False))
        again = "The store changed in the meantime. Planning again."
        retry(
            lambda: attempt(next(is_first)),
            SchemaChanged,
            repeat(0, ATTEMPTS - 1),
            on_retry=lambda *_: self._out.note(again),
        )

    def _run(self, planner: Planner, allow_loss: bool, dry_run: bool = False) -> None:
        with self._printed(planner, losses=allow_loss or dry_run) as plan:
            if dry_run:
                self._out.note("Nothing was changed.")
            if dry_run or not plan.steps:
                return
            db = plan.run(allow_loss=allow_loss)
        # The change is complete by now, and any worker does these two as well.
        with suppress(SchemaChanged), self._out.status("Filling rollups"):
            for stream in db.plans:
                with Pipeline(db, stream) as pipeline:
                    pipeline.release()
            Settler(db).settle(everything=True)
        self._out.print("\nDone.")

    @contextmanager
    def _printed(self, planner: Planner, sql: bool = False, losses: bool = True) -> Iterator[Plan]:
        """Makes a plan and prints it. Without `losses`, the error that refuses them lists them."""
        with self._out.status("Planning") as status, planner(status.update) as plan:
            status.stop()
            if plan.difference:
                self._out.print("\n  - ".join(["Changes:", *plan.difference.notes]) + "\n")
            self._print_steps(plan.steps, sql)
            if plan.losses and losses:
                self._out.print("\n  - ".join(["\nThis destroys data:", *plan.losses]))
            yield plan

    def _print_steps(self, steps: list[Step], sql: bool) -> None:
        self._out.print("Steps:" if steps else "There is nothing to do.")
        for number, step in enumerate(steps, 1):
            self._out.print("\n       ".join([f"{number:3}. {step.text}", *step.history]))
            for statement in step.sql if sql else ():
                self._out.print(indent(f"\n{statement};\n", "       "))

"""`plan`, `apply`, `rebuild` and `unload`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import HERE, ProjectOption, app, examples
from tallystream.cli.output import errors, note
from tallystream.errors import UsageError

if TYPE_CHECKING:
    from tallystream.clickhouse.base import Store
    from tallystream.migrate.draft import Progress
    from tallystream.migrate.steps import Plan, Step
    from tallystream.project.model import Project
    from tallystream.storage.database import Database

    Planned = AbstractContextManager[Plan]

ATTEMPTS = 3
"""How often a plan is made when the store moves on under it."""
_NOTHING = "The store matches the project file. There is nothing to do."

LossOption = Annotated[
    bool, typer.Option("--allow-data-loss", help="Go ahead although the plan destroys data.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")
]


@app.command(epilog=examples("tallystream plan", "tallystream plan --sql"))
def plan(
    sql: Annotated[bool, typer.Option("--sql", help="Print each step's SQL too.")] = False,
    project: ProjectOption = HERE,
) -> None:
    """Show what `apply` would do, and what becomes of history."""
    from tallystream.migrate.plan import compare, plan_change
    from tallystream.migrate.private_text import streams_to_purge
    from tallystream.migrate.recovery import first_database, read_or_empty
    from tallystream.migrate.steps import first_steps
    from tallystream.migrate.stored import matches, stored_database
    from tallystream.runtime.workspace import with_fields

    with _connected(project) as (written, store):
        wanted, applied = with_fields(written, None), read_or_empty(store)
        _check(wanted, store)
        if applied.pending:
            command = f"`tallystream {applied.pending['command']}`"
            print(f"{command} has begun and not ended. If it has stopped, run it again.")
        if not applied.definition:
            _print_steps(first_steps(first_database(wanted, store, applied)), sql)
        elif not matches(wanted, applied) or streams_to_purge(wanted, store):
            before = stored_database(wanted, store, applied)
            with _shown(
                lambda told: plan_change(before, *compare(before, wanted), told), sql
            ) as it:
                if it.automatic:
                    print("\nThis only adds or puts no data at stake, so any command applies it.")
                else:
                    print(f"\nRun `tallystream apply{' --allow-data-loss' * bool(it.losses)}`.")
        elif not applied.pending:
            print(_NOTHING)


@app.command(epilog=examples("tallystream apply", "tallystream apply --allow-data-loss"))
def apply(allow_data_loss: LossOption = False, project: ProjectOption = HERE) -> None:
    """Bring the store in line with the project file.

    It is safe to interrupt, and to run again.
    """
    from tallystream.migrate.plan import compare, plan_change
    from tallystream.migrate.private_text import streams_to_purge
    from tallystream.migrate.recovery import at_rest, read_or_empty
    from tallystream.migrate.stored import matches, stored_database
    from tallystream.runtime.workspace import with_fields

    with _connected(project) as (written, store):
        wanted = with_fields(written, None)
        _check(wanted, store)
        is_new = not read_or_empty(store).definition

        def attempt(first: bool) -> None:
            applied = at_rest(wanted, store, impatient=first)
            if matches(wanted, applied) and not streams_to_purge(wanted, store):
                print("Set up the store." if is_new else _NOTHING)
                return
            before = stored_database(wanted, store, applied)
            _run(lambda told: plan_change(before, *compare(before, wanted), told), allow_data_loss)

        _attempt(attempt)


@app.command(
    epilog=examples(
        "tallystream rebuild views --from 2026-03-01 --to 2026-03-08",
        "tallystream rebuild views --from yesterday --dry-run",
    )
)
def rebuild(
    fact: Annotated[
        str, typer.Argument(metavar="FACT", help="A fact, or a dimension that a stream feeds.")
    ],
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="A date, a time, or such as today-7d."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The range's end, exclusive.")
    ] = None,
    dry_run: DryRunOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Redo a fact's rows with today's expressions and dimensions, from raw rows or Kafka.

    A row that cannot be redone stays as it is.
    """
    from tallystream.migrate.plan import plan_rebuild
    from tallystream.query.calendar import Calendar

    def planner(db: "Database", told: "Progress") -> "Planned":
        calendar, now = Calendar(db.project.timezone), datetime.now(UTC)
        first, until = (None if at is None else calendar.resolve(at, now) for at in (start, end))
        if first and until and first >= until:
            raise UsageError(f"--from {start} is not before --to {end}. The end is exclusive.")
        return plan_rebuild(db, fact, (first, until), told)

    _correct(project, planner, dry_run=dry_run, allow_loss=False)


@app.command(
    epilog=examples(
        "tallystream unload load-20260301-093000-5f2c",
        "tallystream unload scheduled__2026-03-01 --dry-run",
    )
)
def unload(
    load_id: Annotated[
        str, typer.Argument(metavar="LOAD_ID", help="From `load` or `run --drain --load-id`.")
    ],
    allow_data_loss: LossOption = False,
    dry_run: DryRunOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Take back every message of a load. The same messages can be loaded again."""
    from tallystream.migrate.plan import plan_unload
    from tallystream.migrate.unloaded import how_to_reload

    def planner(db: "Database", told: "Progress") -> "Planned":
        return plan_unload(db, load_id, told)

    def afterwards(db: "Database") -> None:
        for stream in db.plans:
            if advice := how_to_reload(db, stream, load_id):
                print(f"\n{advice}")

    _correct(project, planner, dry_run=dry_run, allow_loss=allow_data_loss, afterwards=afterwards)


def _check(project: "Project", store: "Store") -> None:
    """Refuses a project whose dimensions cannot be read, before anything is written."""
    from tallystream.migrate.dimension_check import check_dimensions
    from tallystream.migrate.recovery import read_or_empty
    from tallystream.migrate.stored import database

    if not all(dimension.stream for dimension in project.dimensions.values()):
        applied = read_or_empty(store)
        check_dimensions(database(project, store, applied), applied)


def _correct(
    path: Path,
    planner: "Callable[[Database, Progress], Planned]",
    *,
    dry_run: bool,
    allow_loss: bool,
    afterwards: "Callable[[Database], None]" = lambda _: None,
) -> None:
    from tallystream.runtime.workspace import attach

    with _connected(path) as (project, store):

        def attempt(first: bool) -> None:
            db = attach(project, store, impatient=first and not dry_run)
            if dry_run:
                with _shown(lambda told: planner(db, told)):
                    note("Nothing was changed.")
            else:
                _run(lambda told: planner(db, told), allow_loss)
                afterwards(db)

        _attempt(attempt)


def _attempt(attempt: Callable[[bool], None]) -> None:
    """Only the first attempt takes over from another command, or two would never end."""
    from tallystream.storage.database import SchemaChanged

    for number in range(1, ATTEMPTS + 1):
        try:
            return attempt(number == 1)
        except SchemaChanged:
            if number == ATTEMPTS:
                raise
            note("The store has moved on. Planning again.")
    return None


def _run(planner: "Callable[[Progress], Planned]", allow_loss: bool) -> None:
    from tallystream.ingest.pipeline import Pipeline
    from tallystream.migrate.apply import run
    from tallystream.rollups.settle import Settler
    from tallystream.storage.database import SchemaChanged

    with _shown(planner, losses=allow_loss) as planned:
        if not planned.steps:
            return
        db = run(planned, allow_loss=allow_loss)
    # The change stands by now, and any worker does these two as well.
    with suppress(SchemaChanged), errors.status("Filling rollups"):
        for stream in db.plans:
            with Pipeline(db, stream) as pipeline:
                pipeline.release()
        Settler(db).settle(everything=True)
    print("\nDone.")


@contextmanager
def _connected(path: Path) -> Iterator[tuple["Project", "Store"]]:
    from tallystream.clickhouse.connect import connect
    from tallystream.project.loader import load_project

    project = load_project(path)
    with closing(connect(project)) as store:
        yield project, store


@contextmanager
def _shown(
    planner: "Callable[[Progress], Planned]", sql: bool = False, *, losses: bool = True
) -> Iterator["Plan"]:
    """Makes a plan and prints it. Without `losses` they are left to the refusal."""
    with errors.status("Planning") as status, planner(status.update) as planned:
        status.stop()
        if planned.difference:
            print("Changes:", *(f"  - {text}" for text in planned.difference.notes), "", sep="\n")
        _print_steps(planned.steps, sql)
        if planned.losses and losses:
            print("\nThis destroys data:", *(f"  - {text}" for text in planned.losses), sep="\n")
        sys.stdout.flush()
        yield planned


def _print_steps(steps: list["Step"], sql: bool) -> None:
    print("Steps:" if steps else "There is nothing to do.")
    for number, step in enumerate(steps, 1):
        print(f"{number:3}. {step.text}", *(f"       {line}" for line in step.history), sep="\n")
        for statement in step.sql if sql else ():
            print(indent(f"\n{statement};\n", "       "))

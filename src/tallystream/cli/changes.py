"""`plan`, `apply`, `rebuild` and `unload`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import HERE, FromOption, ProjectOption, ToOption, app, examples
from tallystream.cli.output import errors, note

if TYPE_CHECKING:
    from tallystream.runtime.changes import Changes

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
    with open_changes(project) as changes:
        changes.plan(sql=sql)


@app.command(epilog=examples("tallystream apply", "tallystream apply --allow-data-loss"))
def apply(allow_data_loss: LossOption = False, project: ProjectOption = HERE) -> None:
    """Bring the store in line with the project file.

    It is safe to interrupt, and to run again.
    """
    with open_changes(project) as changes:
        changes.apply(allow_loss=allow_data_loss)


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
    start: FromOption = None,
    end: ToOption = None,
    dry_run: DryRunOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Redo a fact's rows with today's expressions and dimensions, from raw rows or Kafka.

    A row that cannot be redone stays as it is.
    """
    with open_changes(project) as changes:
        changes.rebuild(fact, start, end, dry_run=dry_run)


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
    with open_changes(project) as changes:
        changes.unload(load_id, allow_loss=allow_data_loss, dry_run=dry_run)


def open_changes(project: Path) -> closing["Changes"]:
    from tallystream.runtime.changes import Changes, Terminal

    return closing(Changes(project, Terminal(partial(print, flush=True), note, errors.status)))

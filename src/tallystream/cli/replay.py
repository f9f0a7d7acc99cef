"""`replay`."""

from typing import Annotated

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, note, print_rows


@app.command(epilog=examples("tallystream replay --dry-run", "tallystream replay actions"))
def replay(
    stream: Annotated[str | None, typer.Argument(help="Default: every stream.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would pass, and write nothing.")
    ] = False,
    output: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Send rejects through today's contract and dimensions."""
    from tallystream.runtime.replaying import replay_streams
    from tallystream.runtime.workspace import open_database

    with open_database(project) as db:
        rows = replay_streams(db, stream, dry_run=dry_run)
    print_rows(rows, output)
    if dry_run:
        note("This was a dry run: nothing was written.")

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
    from tallystream.ingest.replay import replay as replay_stream
    from tallystream.rollups.settle import Settler
    from tallystream.runtime.workspace import open_database

    rows = []
    with open_database(project) as db:
        for name in db.streams(stream):
            done = replay_stream(db, name, dry_run=dry_run)
            outcomes = ("accepted", "skipped", "parked", "rejected")
            counts = {outcome: getattr(done.report, outcome) for outcome in outcomes}
            replayed = done.report.delivered
            rows.append({"stream": name, "replayed": replayed, **counts, "expired": done.expired})
        if not dry_run:
            Settler(db).settle(everything=True)
    print_rows(rows, output)
    if dry_run:
        note("This was a dry run: nothing was written.")

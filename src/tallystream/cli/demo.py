"""`demo`."""

import math
import os
import shlex
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import app, examples
from tallystream.cli.output import Format, note, print_rows, print_text
from tallystream.logs import configure_logs

if TYPE_CHECKING:
    from tallystream.storage.database import Database


@app.command(
    epilog=examples(
        "tallystream demo",
        "tallystream demo learning --port 8000",
        "tallystream demo listings --days 7 --seconds 0",
    )
)
def demo(
    example: Annotated[
        str, typer.Argument(metavar="[EXAMPLE]", help="shop, listings or learning.")
    ] = "shop",
    *,
    days: Annotated[
        int, typer.Option(metavar="N", min=1, max=365, help="Days of history to begin with.")
    ] = 365,
    seconds: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Serve for this long. Default: until Ctrl-C."),
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 is any free one.")
    ] = 0,
) -> None:
    """Run an example on generated traffic. It needs no services and leaves nothing behind."""
    from tallystream.cli.run import stopped_by_signals
    from tallystream.demo.show import staged
    from tallystream.runtime.draining import open_shared
    from tallystream.web.service import running

    # The broken messages are meant, and their warnings would bury the tables.
    os.environ.setdefault("TALLYSTREAM_LOG", "error")
    configure_logs()
    with stopped_by_signals() as stop, staged(example) as show:
        note(f"The {example} example, with stand-ins for its services:")
        note("\n".join(f"  {line}" for line in show.stand_ins))
        note(f"\nGenerating {days} days of traffic, with repeats, late events and broken messages.")
        note(f"Consuming {show.send_history(days):,} messages.")
        with open_shared(show.folder) as db:
            started = time.monotonic()
            show.load_history(db, stop)
            if stop.is_set():
                return
            note(f"Stored and rolled up in {time.monotonic() - started:.1f} s.\n")
            _print_metrics(db)
            print_text("")
            _print_ledger(db)
        with running(show.folder, port=port, stop=stop) as service:
            project = f"--project {shlex.quote(str(show.folder))}"
            print_text(
                "",
                f"Dashboard:   {service.url}",
                f"Data health: {service.url}/health",
                f"From another terminal: tallystream status {project}",
                "",
            )
            sys.stdout.flush()
            note("Live traffic is flowing. Ctrl-C ends the demo and removes its data.")
            show.go_live(service, stop, math.inf if seconds is None else seconds)


def _print_metrics(db: "Database") -> None:
    from tallystream.query.model import Query, Scope
    from tallystream.query.run import run_query

    periods = {"today": "today", "7 days": "today-6d", "all": None}
    rows = []
    for name in db.project.metrics:
        row = {"metric": name}
        for period, start in periods.items():
            value = run_query(db, Query(name, start=start), Scope.operator()).rows[0]["value"]
            row[period] = value and round(value, 2)
        rows.append(row)
    print_rows(rows, Format.table)


def _print_ledger(db: "Database") -> None:
    from tallystream.monitoring.status import stream_status

    rows = [{"stream": name, **vars(stream_status(db, name))} for name in db.project.streams]
    columns = ("stream", "arrived", "accepted", "skipped", "rejected", "parked")
    print_rows(rows, Format.table, columns)

"""`demo`."""

import math
import os
import shlex
import sys
import time
from typing import Annotated

import typer

from tallystream.cli.app import app, examples
from tallystream.cli.output import Format, note, print_rows, print_text
from tallystream.cli.units import with_units
from tallystream.logs import configure_logs

_LEDGER = ("stream", "arrived", "accepted", "skipped", "rejected", "parked")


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
    from tallystream.demo.session import open_session
    from tallystream.demo.summary import PERIODS, ledger_rows, metric_rows
    from tallystream.runtime.draining import open_shared
    from tallystream.web.service import running

    # The broken messages are deliberate, and their warnings would bury the tables.
    os.environ.setdefault("TALLYSTREAM_LOG", "error")
    configure_logs()
    with stopped_by_signals() as stop, open_session(example) as session:
        note(f"The {example} example, with stand-ins for its services:")
        note("\n".join(f"  {line}" for line in session.stand_ins))
        note(f"\nGenerating {days} days of traffic, with repeats, late events and broken messages.")
        note(f"Consuming {session.send_history(days):,} messages.")
        with open_shared(session.folder) as db:
            started = time.monotonic()
            session.load_history(db, stop)
            if stop.is_set():
                return
            note(f"Stored and rolled up in {time.monotonic() - started:.1f} s.\n")
            rows = []
            for row in metric_rows(db):
                unit = db.project.metrics[row["metric"]].unit
                rows += with_units([row], dict.fromkeys(PERIODS, unit) if unit else {})
            print_rows(rows, Format.table, figures=list(PERIODS))
            print_text("")
            print_rows(ledger_rows(db), Format.table, _LEDGER)
        with running(session.folder, port=port, stop=stop) as service:
            project = f"--project {shlex.quote(str(session.folder))}"
            print_text(
                "",
                f"Dashboard:   {service.url}",
                f"Data health: {service.url}/health",
                f"From another terminal: tallystream status {project}",
                "",
            )
            sys.stdout.flush()
            note("Live traffic is flowing. Ctrl-C ends the demo and removes its data.")
            session.go_live(service, stop, math.inf if seconds is None else seconds)

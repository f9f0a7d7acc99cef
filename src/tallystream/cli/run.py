"""`run` and `seek`."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, note, print_json, print_rows
from tallystream.errors import UsageError

HOST, PORT = "127.0.0.1", 8000
GRACE = 28
"""Seconds from a signal to the process's end. Kubernetes waits 30."""


@app.command(
    epilog=examples(
        "tallystream run",
        "tallystream run --no-consume --host 0.0.0.0 --port 8080",
        "tallystream run --drain orders --load-id 2026-03-01",
    )
)
def run(
    streams: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STREAM]...", help="With --drain. Default: all that are not on demand."
        ),
    ] = None,
    *,
    drain: Annotated[
        bool,
        typer.Option("--drain", help="Stop at the end offsets seen at the start; serve nothing."),
    ] = False,
    load_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Names what a drain reads. Default: a new id.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help=f"Where to listen. Default: {HOST}.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help=f"0 is any free one. Default: {PORT}."),
    ] = None,
    no_consume: Annotated[
        bool, typer.Option("--no-consume", help="Only serve the API and pages.")
    ] = False,
    format: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Consume the streams' topics, and serve the API and pages."""
    if drain and (host is not None or port is not None or no_consume):
        raise UsageError("A drain serves nothing. Leave out --host, --port and --no-consume.")
    if not drain and (streams or load_id is not None):
        raise UsageError("Streams and --load-id are for a drain. Add --drain, or leave them out.")
    if drain:
        _drain(project, streams or [], load_id, format)
    else:
        _serve(project, host or HOST, PORT if port is None else port, not no_consume)


@app.command(
    epilog=examples(
        "tallystream seek actions earliest",
        "tallystream seek actions 2026-03-01T12:00Z",
        "tallystream seek actions 3:15000",
    )
)
def seek(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream to move.")],
    position: Annotated[
        str,
        typer.Argument(
            metavar="POSITION", help="earliest, latest, a time, an offset or PARTITION:OFFSET."
        ),
    ],
    format: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Move a stream in its topic. Its workers must be stopped.

    Going back is safe: a message that is read again changes no number. Going forward leaves
    messages out, and the ledger records them as passed.
    """
    from tallystream.runtime.workspace import open_database
    from tallystream.sources.kafka import positions

    with open_database(project) as db:
        print_rows(positions.seek(db, stream, position), format)


def _serve(project: Path, host: str, port: int, consuming: bool) -> None:
    from tallystream.web.service import running

    with (
        stopped_by_signals() as stop,
        running(project, host, port, consuming=consuming, stop=stop) as service,
    ):
        note(f"Serving on {service.url}")
        service.ended.result()


def _drain(project: Path, streams: list[str], load_id: str | None, output: Format) -> None:
    from tallystream.migrate.unloaded import how_to_reload
    from tallystream.runtime.draining import drain_database, open_shared

    with open_shared(project) as db, stopped_by_signals() as stop:
        drained = drain_database(db, streams, load_id, stop)
        for each in drained:
            came = each.accepted + each.skipped + each.rejected + each.parked
            if not came and (advice := how_to_reload(db, each.stream)):
                note(advice)
    rows = [asdict(each) for each in drained]
    if output is Format.json:
        print_json({"load_id": drained[0].load_id, "rows": rows})
    else:
        print_rows(rows, output)


@contextmanager
def stopped_by_signals() -> Iterator[threading.Event]:
    """The first SIGTERM or Ctrl-C sets the event. A second ends the process, as GRACE does."""
    stop = threading.Event()
    limit = threading.Timer(GRACE, _give_up)

    def on_signal(*_: object) -> None:
        for number in before:
            signal.signal(number, signal.SIG_DFL)
        stop.set()
        limit.start()

    before = {each: signal.signal(each, on_signal) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        limit.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)


def _give_up() -> None:
    note(f"Error: The work did not stop within {GRACE} seconds. What was not stored is read again.")
    os._exit(1)

"""`status` and `rejects`."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, note, print_json, print_rows, print_text

if TYPE_CHECKING:
    from tallystream.storage.database import Database

_COUNTS = ("arrived", "accepted", "skipped", "rejected", "parked", "redelivered", "lost")
_SHOWN = ("stream", "source", "partition", "offset", "class", "field", "reason", "raw")
_RAW_WIDTH = 120
_WAITING_FOR = {
    "broker": "Kafka",
    "registry": "the schema registry",
    "postgres": "Postgres",
    "file": "a dimension's file",
    "store": "the store",
    "worker": "a worker",
    "drain": "a drain",
}
_FED_BY = {"files": "loaded from files", "drain": "read on demand"}


@app.command(epilog=examples("tallystream status", "tallystream status --format json"))
def status(output: FormatOption = Format.table, project: ProjectOption = HERE) -> None:
    """Show the ledger: what arrived on each stream, and what became of it."""
    from tallystream.runtime.workspace import open_database

    with open_database(project) as db:
        _print_status(db, output)


def _print_status(db: "Database", output: Format) -> None:
    from tallystream.monitoring.drift import drift
    from tallystream.monitoring.state import read_state
    from tallystream.monitoring.status import failed_snapshots, stream_status

    state = asdict(read_state(db))
    streams = {
        name: {
            **asdict(stream_status(db, name)),
            "drift": list(map(asdict, drift(db, name))),
            "failed_snapshots": failed_snapshots(db, name),
            **state["streams"][name],
        }
        for name in db.project.streams
    }
    if output is Format.json:
        print_json({**state, "streams": streams})
        return
    rows = [{"stream": name, **status} for name, status in streams.items()]
    print_rows(rows, output, ["stream", *_COUNTS])
    if output is Format.table:
        for name, status in streams.items():
            if lines := [*_state(status, db.project.timezone), *_details(status)]:
                print_text("", name, *(f"  {line}" for line in lines))


def _state(status: dict[str, Any], timezone: str) -> Iterator[str]:
    def at(moment: datetime) -> str:
        return f"{moment.astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M:%S %Z}"

    waiting_for, lag = status["waiting_for"], status["lag"]
    parts = [
        status["state"].replace("_", " "),
        waiting_for and f"waiting for {_WAITING_FOR[waiting_for]}",
        _FED_BY.get(status["fed_by"]),
        status["as_of"] and status["fed_by"] != "files" and f"complete as of {at(status['as_of'])}",
        status["last_success"] and f"last batch {at(status['last_success'])}",
        None if lag is None else f"lag {lag:,}",
    ]
    yield f"State: {', '.join(filter(None, parts))}"
    if status["cause"]:
        yield f"  {status['cause']}"


def _details(status: dict[str, Any]) -> Iterator[str]:
    for title, key in (("Rejected", "rejects"), ("Skipped", "skips")):
        if status[key]:
            yield f"{title}: " + ", ".join(f"{label} {n:,}" for label, n in status[key].items())
    for lost in status["lost_ranges"]:
        yield "Lost: offsets {first} to {last} of partition {partition}".format(**lost)
    for failed in status["failed_snapshots"]:
        name = failed["snapshot"] or "with no readable name"
        yield f"Failed: the snapshot {name}, of which every message was rejected"
    for finding in status["drift"]:
        yield f"Drift: {finding['summary']}"
        for advice in (finding, *finding["alternatives"]):
            if advice["lines"]:
                yield f"  {advice['condition']}, put this under {advice['section']}:"
                yield from (f"    {line}" for line in advice["lines"].splitlines())
            if advice["commands"]:
                yield "  Then run:"
                yield from (f"    {command}" for command in advice["commands"])


@app.command(
    epilog=examples(
        "tallystream rejects", "tallystream rejects actions --class field_invalid --format json"
    )
)
def rejects(
    stream: Annotated[str | None, typer.Argument(help="Default: every stream.")] = None,
    kind: Annotated[str | None, typer.Option("--class", help="Only this class.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="Only the latest. Default: 50 in a table, and otherwise all."),
    ] = None,
    output: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """List rejected messages, each with its class and the field or rule at fault."""
    from tallystream.runtime.workspace import open_database
    from tallystream.storage.rejects import list_rejects

    limit = limit or (50 if output is Format.table else None)
    with open_database(project) as db:
        rows = list_rejects(db, db.streams(stream), kind, limit)
    if output is not Format.table:
        print_rows(rows, output, [*_SHOWN, "load_id", "arrived_at"])
        return
    for row in rows:
        if row["raw"] and len(row["raw"]) > _RAW_WIDTH:
            row["raw"] = row["raw"][:_RAW_WIDTH] + "…"
    print_rows(rows, output, _SHOWN)
    if len(rows) == limit:
        note(f"These are the latest {limit}. Raise --limit, or use --format json, to see more.")

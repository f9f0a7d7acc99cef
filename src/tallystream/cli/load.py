"""`load`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, errors, note, print_json, print_rows

if TYPE_CHECKING:
    from tallystream.sources.files.edited_copies import Original

_OUTCOMES = ("accepted", "skipped", "rejected", "parked")


@app.command(
    epilog=examples(
        "tallystream load actions events.jsonl.gz",
        "tallystream load orders exports/*.csv --load-id december",
        "tallystream load calls trail.json --records Records",
        "xzcat events.jsonl.xz | tallystream load actions -",
    )
)
def load(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream to load into.")],
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="The files; - is standard input.")
    ],
    load_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Names the load, to take it back by. Default: a new id."),
    ] = None,
    records: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The array of messages, where JSON wraps it in an object."
        ),
    ] = None,
    format: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Load JSON Lines, JSON arrays, CSV, Avro or Parquet files, also in gzip or zstd.

    Lines that were loaded before are left out, so it is safe to run again.
    """
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    from tallystream.runtime.load_steps import checked_load_id
    from tallystream.runtime.loading import commonest_rejects, load_files
    from tallystream.runtime.workspace import open_database
    from tallystream.sources.files.opening import check_readable, display_name

    for path in files:
        check_readable(path)
    load_id = checked_load_id(load_id)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    task = bar.add_task("", total=len(files))

    def advance(index: int, share: float) -> None:
        bar.update(task, description=display_name(files[index]), completed=index + share)

    rows = []
    with open_database(project) as db:
        db.project.stream(stream)
        note(f"Load id: {load_id}")
        with bar:
            for loaded in load_files(
                db, stream, files, load_id, advance, _warn_of_copy, records, _warn
            ):
                if not loaded.report.delivered + loaded.already_loaded:
                    note(f"{loaded.file} holds no messages.")
                counts = {outcome: getattr(loaded.report, outcome) for outcome in _OUTCOMES}
                rows.append({"file": loaded.file, **counts, "known": loaded.already_loaded})
        causes = commonest_rejects(db, stream, load_id) if any(r["rejected"] for r in rows) else []
    if format is Format.json:
        print_json({"load_id": load_id, "rows": rows})
    else:
        print_rows(rows, format)
    if causes:
        note(f"Rejected (`tallystream rejects {stream}` shows the messages):")
        # A field's name can come from the file.
        note("\n".join(f"  {cause if cause.isprintable() else ascii(cause)}" for cause in causes))


def _warn(warning: str) -> None:
    note(f"Warning: {warning}")


def _warn_of_copy(name: str, original: "Original") -> None:
    _warn(original.warning(name))

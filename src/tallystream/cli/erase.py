"""`erase`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, note, print_json, print_rows


@app.command(
    epilog=examples("tallystream erase 4711 --dry-run", "tallystream erase --file people.txt")
)
def erase(
    values: Annotated[
        list[str] | None,
        typer.Argument(metavar="VALUE...", help="Values of the `person` columns."),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--file",
            metavar="FILE",
            help="A file with one value on each line; - is standard input.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would be removed, and write nothing.")
    ] = False,
    output: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Remove people from the store, and keep their past events out from now on."""
    from tallystream.runtime import erasing
    from tallystream.runtime.people_file import read_people
    from tallystream.runtime.workspace import open_database

    with open_database(project) as db:
        columns = [it.person for it in db.project.facts.values()]
        columns += [it.person for it in db.project.dimensions.values()]
        listed = read_people(file, ["person", *filter(None, columns)]) if file else []
        erased = erasing.erase(db, [*(values or ()), *listed], dry_run=dry_run)
    if output is Format.json:
        print_json(asdict(erased))
        return
    counts = {
        "people given": erased.people,
        "people found": erased.found,
        "messages, now skipped": erased.messages,
        **{f"rows of {target}": rows for target, rows in erased.rows.items()},
        "texts of other messages": erased.texts,
        **({"detached parts": erased.detached_parts} if erased.detached_parts else {}),
    }
    print_rows([{"what": what, "count": count} for what, count in counts.items()], output)
    note("Out of reach:" + "".join(f"\n  - {place}" for place in erased.out_of_reach))
    if dry_run:
        note("This was a dry run: nothing was written.")

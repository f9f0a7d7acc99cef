"""`query` and `sql`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallystream.cli.app import (
    HERE,
    FormatOption,
    FromOption,
    ProjectOption,
    ToOption,
    app,
    examples,
)
from tallystream.cli.output import Format, note, print_json, print_rows
from tallystream.cli.triangle import print_triangle
from tallystream.cli.units import with_units
from tallystream.errors import Error, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from tallystream.query.model import Result

OutputOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", dir_okay=False, help="Write the rows to a Parquet file."),
]


@app.command(
    epilog=examples(
        "tallystream query views --grain day --from today-7d",
        "tallystream query views --by shop --top 5 --where country=DE --where country=FR",
        "tallystream query views viewers --grain quarter --where country!=DE",
        "tallystream query viewers --grain hour --cumulative --from today",
        "tallystream query checkout --from 2026-03-01 --to 2026-04-01 --compare",
        "tallystream query checkout --grain week --share --timing",
        "tallystream query comeback --grain month --share",
    )
)
def query(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="One or more metrics, a funnel or a cohort."),
    ],
    *,
    grain: Annotated[
        str | None,
        typer.Option(
            metavar="GRAIN", help="Make a time series by hour, day, week, month, quarter or year."
        ),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Group by a column. Repeatable.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE",
            help="Keep rows with this value. Also !=, <, <=, >, >= and 'COLUMN is [not] null'. "
            "Repeatable: all must hold, but a column may hold any of its = values.",
        ),
    ] = None,
    start: FromOption = None,
    end: ToOption = None,
    cumulative: Annotated[
        bool,
        typer.Option(
            "--cumulative", help="Running totals: within each day by hour, else over the range."
        ),
    ] = False,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="Keep the N highest groups of the whole range.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Add the period before the range.")
    ] = False,
    share: Annotated[
        bool,
        typer.Option("--share", help="Add the share of a funnel's first step, or of a cohort."),
    ] = False,
    timing: Annotated[
        bool, typer.Option("--timing", help="Add the median seconds between a funnel's steps.")
    ] = False,
    output: OutputOption = None,
    format: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Print a metric, a funnel or a cohort."""
    from tallystream.query.model import Query
    from tallystream.runtime.connect import connect

    _check_output(output)
    asked = Query.parse(
        names[0] if len(names) == 1 else names,
        grain=grain,
        by=by or (),
        where=where or (),
        start=start,
        end=end,
        cumulative=cumulative,
        top=top,
        compare=compare,
        share=share,
        timing=timing,
    )
    with connect(project) as client:
        result = client.run(asked)
    if result.data_starts:
        note(f"The data starts on {result.data_starts.date()}: older rows are past `retention`.")
    if format is Format.table and not output:
        _note_partial_buckets(result)
    if output:
        _write_parquet(result.flattened().to_arrow(), output)
    elif format is Format.json:
        print_json(result.to_json())
    elif format is Format.table and result.incomplete is not None:
        print_triangle(result)
    else:
        flat = result.flattened()
        units = flat.units if format is Format.table else {}
        print_rows(with_units(flat.rows, units), format, flat.columns, list(units))


@app.command(
    epilog=examples(
        'tallystream sql "SELECT shop, count() FROM views GROUP BY shop"',
        'tallystream sql "SELECT * FROM views" --output views.parquet',
    )
)
def sql(
    statement: Annotated[
        str, typer.Argument(metavar="QUERY", help="One statement in ClickHouse's SQL.")
    ],
    output: OutputOption = None,
    format: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Run read-only SQL over the facts and dimensions."""
    from tallystream.runtime.connect import connect

    _check_output(output)
    with connect(project) as client:
        table = client.sql(statement)
    if output:
        _write_parquet(table, output)
    else:
        print_rows(table.to_pylist(), format, table.column_names)


def _note_partial_buckets(result: "Result") -> None:
    for period in filter(None, (result.previous, result)):
        for part in period.partial or ():
            bucket, start, end = (part[key].isoformat() for key in ("bucket", "from", "to"))
            covered = f"from {start} to {'now' if part['running'] else end}"
            note(f"The {result.query.grain} of {bucket} is partial: it covers {covered}.")


def _check_output(path: Path | None) -> None:
    if path and path.suffix.lower() in (".csv", ".json", ".jsonl", ".yaml"):
        raise UsageError(
            f"--output writes Parquet, which does not suit {path}. Name a .parquet file, or use "
            "--format and redirect standard output."
        )


def _write_parquet(table: "pa.Table", path: Path) -> None:
    import pyarrow.parquet

    try:
        with path.open("wb") as file:
            pyarrow.parquet.write_table(table, file)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from None
    note(f"Wrote {table.num_rows:,} rows to {path}.")

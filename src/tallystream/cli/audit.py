"""`audit` and `trace`."""

from typing import Annotated, Any

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, print_json, print_rows, print_text

_PARTITION = ("stream", "source", "partition", "messages", "gaps", "unread")
_FINDING = ("kind", "fails", "stream", "source", "partition", "offsets", "subject", "what")


@app.command(
    epilog=examples(
        "tallystream audit", "tallystream audit --repair", "tallystream audit --format json"
    )
)
def audit(
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Read again what still exists, and recompute what differs."),
    ] = False,
    accept_loss: Annotated[
        bool,
        typer.Option("--accept-loss", help="Repair, then let later audits pass despite lost data."),
    ] = False,
    output: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Reconcile Kafka's offsets, the ledger, facts and rollups. Exits 1 on a difference."""
    from tallystream.audit.report import audit_report
    from tallystream.runtime.workspace import open_database

    with open_database(project) as db:
        report = audit_report(db, repair=repair, accept_loss=accept_loss)
    if output is Format.json:
        print_json(vars(report))
    elif output is Format.csv:
        print_rows(report.rows, output, _FINDING)
    else:
        _print_report(report.partitions, report.rows, report.before_repair)
    raise typer.Exit(0 if report.passed else 1)


def _print_report(
    partitions: list[dict[str, Any]], findings: list[dict[str, Any]], earlier: list[dict[str, Any]]
) -> None:
    if earlier:
        print_text("Before the repair:", *(f"  {_headline(row)}" for row in earlier), "")
    if partitions:
        print_rows(partitions, Format.table, _PARTITION)
    for row in sorted(findings, key=lambda row: row["fails"]):
        print_text("", f"{'FAIL' if row['fails'] else 'note'} {_headline(row)}", f"  {row['what']}")
    failures = sum(row["fails"] for row in findings)
    print_text("", f"The audit failed on {failures} of its checks." if failures else "Passed.")


def _headline(row: dict[str, Any]) -> str:
    from tallystream.audit.findings import format_ranges

    where = [row["subject"]] if row["subject"] else []
    if row["offsets"]:
        ranges = [range(first, last + 1) for first, last in row["offsets"]]
        where += ["stream {stream}, {source}, partition {partition}".format(**row)]
        where += [f"offsets {format_ranges(ranges)} ({sum(map(len, ranges)):,} in all)"]
    return f"{row['kind']}: {', '.join(where)}"


@app.command(
    epilog=examples(
        "tallystream trace shop.actions 0 1532", "tallystream trace orders.csv 0 17 --format json"
    )
)
def trace(
    source: Annotated[str, typer.Argument(help="A topic, a loaded file or a stream.")],
    partition: Annotated[int, typer.Argument(min=0, max=2**31 - 1, help="0 for a file.")],
    offset: Annotated[int, typer.Argument(min=0, max=2**62, help="For a file, the line.")],
    output: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Follow one message to its outcome and its rows."""
    from tallystream.audit.trace import trace_message
    from tallystream.rendering import as_text
    from tallystream.runtime.workspace import open_database

    with open_database(project) as db:
        traces = trace_message(db, source, partition, offset)
    if output is not Format.table:
        print_rows(traces, output)
        return
    for index, found in enumerate(traces):
        lines = [
            f"{key:<11} {as_text(item)}"
            for key, value in found.items()
            for item in (value if isinstance(value, list) else [value])
            if item not in (None, "")
        ]
        print_text(*[""] * bool(index), *lines)

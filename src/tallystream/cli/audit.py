"""`audit` and `trace`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from tallystream.cli.app import HERE, FormatOption, ProjectOption, app, examples
from tallystream.cli.output import Format, print_json, print_rows, print_text

if TYPE_CHECKING:
    from tallystream.audit.findings import Finding, PartitionId
    from tallystream.storage.database import Database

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
        typer.Option("--accept-loss", help="Repair, then let later audits pass over what is gone."),
    ] = False,
    output: FormatOption = Format.table,
    project: ProjectOption = HERE,
) -> None:
    """Reconcile Kafka's offsets, the ledger, facts and rollups. Exits 1 on a difference."""
    from tallystream.audit import repair as mend
    from tallystream.audit.run import audit as run_audit
    from tallystream.runtime.workspace import open_database

    with open_database(project) as db:
        result = run_audit(db)
        before = result.failures if repair or accept_loss else []
        if before:
            result = mend.repair(db, result)
        if accept_loss and result.failures:
            result = mend.accept_loss(db, result)
        places = _Places(db)
        partitions = [
            {
                **places.describe(place),
                "messages": it.messages,
                "gaps": it.gaps,
                "unread": it.unread,
            }
            for place, it in sorted(result.partitions.items())
        ]
        findings, earlier = ([places.row(f) for f in group] for group in (result.findings, before))
    if output is Format.json:
        passed = not result.failures
        print_json(
            {"passed": passed, "partitions": partitions, "rows": findings, "before_repair": earlier}
        )
    elif output is Format.csv:
        print_rows(findings, output, _FINDING)
    else:
        _print_report(partitions, findings, earlier)
    raise typer.Exit(int(bool(result.failures)))


class _Places:
    def __init__(self, db: "Database") -> None:
        self._sources = {stream: db.sources(stream) for stream in db.project.streams}

    def describe(self, place: "PartitionId | None") -> dict[str, Any]:
        if place is None:
            return dict.fromkeys(("stream", "source", "partition"))
        source = self._sources[place.stream].get(place.source, {}).get("name", str(place.source))
        return {"stream": place.stream, "source": source, "partition": place.partition}

    def row(self, finding: "Finding") -> dict[str, Any]:
        return {
            "kind": finding.kind,
            "fails": finding.fails,
            **self.describe(finding.place),
            "offsets": [[each.start, each.stop - 1] for each in finding.ranges],
            "subject": finding.subject,
            "what": finding.what,
        }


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

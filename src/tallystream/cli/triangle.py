"""Prints a cohort table as a triangle: a line for each cohort, and a column for each period."""

from typing import TYPE_CHECKING, Any

from tallystream.cli.output import Format, note, print_rows

if TYPE_CHECKING:
    from tallystream.query.model import Result


def print_triangle(result: "Result") -> None:
    """Any previous period's cohorts come first, since they are earlier."""
    labels = result.columns[: result.columns.index("period")]
    lines: list[dict[str, Any]] = []
    marked, width = False, 0
    for part in filter(None, (result.previous, result)):
        incomplete = {(cell["cohort"], cell["period"]) for cell in part.incomplete or ()}
        for row in part.rows:
            period, start = row["period"], row["cohort"]
            if period == 0:
                lines.append({label: row[label] for label in labels})
                lines[-1]["cohort"] = start if result.query.grain == "hour" else start.date()
            figure = f"{row['share']:.1%}" if period and result.query.share else f"{row['value']:,}"
            # The mark comes first, so that the digits line up.
            lines[-1][_heading(period)] = "*" * ((start, period) in incomplete) + figure
            width = max(width, period + 1)
        marked = marked or bool(incomplete)
    periods = [_heading(period) for period in range(width)]
    print_rows(lines, Format.table, [*labels, *periods], figures=periods)
    if marked:
        note(f"* The {result.query.grain} is incomplete.")


def _heading(period: int) -> str:
    return f"+{period}" if period else "cohort size"

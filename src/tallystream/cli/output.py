"""Results on standard output, and notes on standard error."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tallystream.rendering import as_csv, as_text, plain

errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def note(text: str) -> None:
    errors.print(text)


def print_text(*lines: str) -> None:
    print(*(_cell(line).plain for line in lines), sep="\n")


def print_json(value: object) -> None:
    print(json.dumps(plain(value), ensure_ascii=False))


def print_rows(
    rows: Sequence[Mapping[str, Any]],
    output: Format,
    columns: Sequence[str] | None = None,
    figures: Sequence[str] = (),
) -> None:
    """In a table, `figures` are the columns of text that is aligned as numbers are."""
    columns = columns or (list(rows[0]) if rows else [])
    if output is Format.json:
        print_json({"rows": rows})
    elif output is Format.csv:
        sys.stdout.write(as_csv(rows, columns))
    elif rows:
        width = None if sys.stdout.isatty() else 10_000
        Console(width=width).print(_table(rows, columns, figures))
    else:
        note("No rows.")


def _table(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str], figures: Sequence[str]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        numeric = column in figures or any(_is_number(row.get(column)) for row in rows)
        table.add_column(_cell(column), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(row.get(column)) for column in columns))
    return table


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: object) -> Text:
    """Users' text stays text: no markup, and no control code for the terminal."""
    return Text(_CONTROLS.sub(lambda match: repr(match[0])[1:-1], as_text(value)))

"""Results on standard output, and notes on standard error."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tallystream.rendering import as_csv, as_text, plain

errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LONG_TABLE_ROWS = 500


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def note(text: str) -> None:
    errors.print(text)


def print_text(*lines: str) -> None:
    print(*map(_cell, lines), sep="\n")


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
        shown = [_column(rows, column, column in figures) for column in columns]
        (_print_long_table if len(rows) > _LONG_TABLE_ROWS else _print_table)(shown)
    else:
        note("No rows.")


class _Column(NamedTuple):
    title: str
    cells: list[str]
    is_numeric: bool


def _column(rows: Sequence[Mapping[str, Any]], name: str, is_figure: bool) -> _Column:
    values = [row.get(name) for row in rows]
    return _Column(_cell(name), list(map(_cell, values)), is_figure or any(map(_is_number, values)))


def _print_table(columns: Sequence[_Column]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title, _, is_numeric in columns:
        table.add_column(Text(title), justify="right" if is_numeric else "left", overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def _print_long_table(columns: Sequence[_Column]) -> None:
    """The same layout, with no cell wrapped. Rich takes a second for 7,000 short rows."""
    header, *lines = map("   ".join, zip(*map(_padded, columns), strict=True))
    print("\n".join([header, "─" * cell_len(header), *lines]))


def _padded(column: _Column) -> list[str]:
    texts = [column.title, *column.cells]
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    widest, pad = max(widths), str.rjust if column.is_numeric else str.ljust
    return [pad(text, len(text) + widest - own) for text, own in zip(texts, widths, strict=True)]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: object) -> str:
    """Users' text stays text: it sends no control code to the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], as_text(value))

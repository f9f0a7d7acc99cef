"""CSV files. One pass learns how the file writes numbers and dates, and a second converts it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

from tallystream.batch.model import JSON_FROM_CSV
from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import Chunk, grouped
from tallystream.formats.csv.header import (
    HEAD_LINES,
    Header,
    find_header,
    match_columns,
    missing_fields,
)
from tallystream.formats.csv.null_words import noting_null_words
from tallystream.formats.csv.objects import Column, Objects
from tallystream.formats.csv.rows import Row, bounded_lines, read_rows
from tallystream.formats.csv.spellings import are_digits, option_for, readings
from tallystream.project.model import Csv, Field

_REMEDIES = {
    "decimal": 'Set `csv.decimal` to the sign before the fraction, "." or ","',
    "date_order": "Set `csv.date_order` to dmy (day first) or mdy (month first)",
}
_WIDEST_HEADER = 2**16


class Ambiguous(Error):
    """A value has two readings, and nothing in its file says which is meant."""


def read_csv(content: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
    fields, route_fields, csv = options.fields, options.route_fields, options.csv
    every = {**route_fields, **fields}
    with text_lines(content, name, csv) as lines:
        head = [line[:_WIDEST_HEADER] for line in islice(lines, HEAD_LINES)]
    if not any(line.strip() for line in head):
        return
    if "\0" in head[0]:
        raise _not_text(name, csv)
    header = find_header(head, every, csv.delimiter)
    columns = match_columns(header, every, name)
    private = any(field.private for field in (*fields.values(), *route_fields.values()))
    _check_columns(columns, header, fields, name, private)
    first_pass = _row_groups(content, name, csv, header)
    if csv.null is None:
        first_pass = noting_null_words(first_pass, columns, name, options.warn)
    objects = Objects(columns, _conventions(first_pass, columns, header, csv, name), csv)
    for rows in _row_groups(content, name, csv, header):
        good = iter(objects.of([row.cells for row in rows if not row.fault]))
        values = [row.cells[0].encode() if row.fault else next(good) for row in rows]
        faults = {row.line: row.fault for row in rows if row.fault}
        yield Chunk([row.line for row in rows], values, JSON_FROM_CSV, faults)


@contextmanager
def text_lines(content: BinaryIO, name: str, csv: Csv) -> Iterator[Iterator[str]]:
    content.seek(0)
    try:
        text = io.TextIOWrapper(content, encoding=csv.encoding, newline="")
    except LookupError:
        raise Error(
            f"`csv.encoding` is {csv.encoding!r}, which is no encoding. Write a Python codec's "
            "name, such as cp1252 or utf-16."
        ) from None
    try:
        yield bounded_lines(text)
    except UnicodeError:
        raise _not_text(name, csv) from None
    finally:
        if not content.closed:
            text.detach()


def _not_text(name: str, csv: Csv) -> Error:
    return Error(
        f"{name} is not text in the encoding {csv.encoding.removesuffix('-sig')}. Save it as "
        "UTF-8, or set `csv.encoding`: Excel on Windows writes cp1252 or utf-16."
    )


def _check_columns(
    columns: Sequence[Column], header: Header, fields: Mapping[str, Field], name: str, private: bool
) -> None:
    if not columns:
        raise Error(f"{name}: no header in the first {HEAD_LINES} lines. Add a line of names.")
    missing = ", ".join(map(repr, missing_fields(columns, fields)))
    if missing and not any(column.field for column in columns):
        raise Error(
            f"{name}: none of the first {HEAD_LINES} lines is a header that names {missing}. "
            "Add one, or set `csv.delimiter` if the separator is unusual."
        )
    if missing:
        # An undeclared name may be private text, or the line may be a row and no header at all.
        names = [column.name for column in columns if column.field] if private else header.names
        others = " and others" * (private and len(columns) > len(names))
        raise Error(
            f"{name}:{header.line}: the header has no column for {missing}. It has "
            f"{', '.join(map(repr, filter(None, names)))}{others}. Rename a column, give the "
            "field a `path`, or make it optional with `?`."
        )


def _row_groups(content: BinaryIO, name: str, csv: Csv, header: Header) -> Iterator[list[Row]]:
    with text_lines(content, name, csv) as lines:
        rows = read_rows(islice(lines, header.line, None), header)
        yield from grouped(rows, lambda row: (1, sum(map(len, row.cells)) + len(row.cells)))


@dataclass
class _Evidence:
    """What one column's values say about their convention."""

    column: Column
    declared: Field
    option: str
    shown: set[str] = field(default_factory=set)
    """The conventions that some value can only be in."""
    ambiguous: tuple[int, str] | None = None
    """The line and text of the first ambiguous value."""
    ambiguous_comma: bool = False

    def add(self, rows: list[Row]) -> None:
        index = self.column.index
        lines = {row.cells[index]: row.line for row in reversed(rows) if not row.fault}
        if are_digits(lines, self.declared):
            return
        for cell, line in lines.items():
            found = readings(cell.strip(), self.declared)
            if len(found) == 1:
                self.shown.update(found)
            elif len(set(found.values())) > 1:
                self.ambiguous = min(self.ambiguous or (line, cell), (line, cell))
                self.ambiguous_comma |= "," in cell


def _conventions(
    groups: Iterator[list[Row]], columns: Sequence[Column], header: Header, csv: Csv, name: str
) -> dict[int, str | None]:
    typed = [
        _Evidence(column, column.field, option)
        for column in columns
        if column.field and (option := option_for(column.field))
    ]
    conventions = {each.column.index: getattr(csv, each.option) for each in typed}
    unset = [each for each in typed if not conventions[each.column.index]]
    for rows in groups:
        for each in unset:
            each.add(rows)
    for each in unset:
        if each.ambiguous:
            conventions[each.column.index] = _choose_convention(each, unset, header, name)
    return conventions


def _choose_convention(
    evidence: _Evidence, others: list[_Evidence], header: Header, name: str
) -> str:
    alike = [other.shown for other in others if other.option == evidence.option]
    shown = evidence.shown or set().union(*alike)
    if len(shown) == 1:
        return next(iter(shown))
    # Semicolons are what spreadsheets write where the comma is the decimal sign.
    plain = not shown and not evidence.ambiguous_comma and header.delimiter != ";"
    if evidence.option == "decimal" and plain:
        return "."
    assert evidence.ambiguous
    line, cell = evidence.ambiguous
    meanings = " or ".join(readings(cell.strip(), evidence.declared).values())
    value = f"{cell!r} in {evidence.column.name!r} can be {meanings}"
    if evidence.declared.private:
        value = f"the value of {evidence.column.name!r} can be read in two ways"
    raise Ambiguous(f"{name}:{line}: {value}. {_REMEDIES[evidence.option]} in the project file.")

"""Reads the file of `erase --file`: one value on each line."""

import csv
import io
from collections.abc import Collection

from tallystream.errors import UsageError
from tallystream.sources.files.opening import check_readable, display_name, opened


def read_people(path: str, headers: Collection[str]) -> list[str]:
    """Leaves out empty lines, and a first line that is one of `headers`."""
    check_readable(path)
    name = display_name(path)
    with opened(path, private=True) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
    if "\0" in text:
        raise UsageError(f"{name} is not UTF-8 text. Save it as that, with one value on each line.")
    lines = enumerate(io.StringIO(text, newline=None), 1)
    values = [value for number, line in lines if (value := _value(line, f"{name}:{number}"))]
    known = {header.lower() for header in headers}
    if late := [value for value in values[1:] if value.lower() in known]:
        raise UsageError(
            f"{name} has lines above its header {late[0]!r}, which would be taken for people. "
            "Remove them. Nothing was erased."
        )
    return values[1:] if values and values[0].lower() in known else values


def _value(line: str, place: str) -> str:
    """A spreadsheet may have quoted the value, and put empty cells beside it."""
    cell = line.strip().strip(",\t ")
    try:
        cells = next(csv.reader([cell], strict=True)) or [""]
    except csv.Error:
        cells = []
    if len(cells) != 1 or (cells == [cell] and any(mark in cell for mark in ";\t")):
        raise UsageError(
            f"{place}: {cell!r} is not one value. Give one on each line, in double quotes if it "
            "holds a comma, a semicolon or a tab. Nothing was erased."
        )
    return cells[0].strip()

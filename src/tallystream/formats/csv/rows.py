"""Cuts CSV text into rows. A row with a stray quote or the wrong width costs only its own line."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import tee
from typing import NamedTuple, TextIO

from tallystream.compiler.plans import NOT_AN_OBJECT, Fault
from tallystream.formats.chunks import CHUNK_BYTES, KEPT_BYTES, MAX_BYTES, TOO_LARGE
from tallystream.formats.csv.header import Header

csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))

_BAD_QUOTE = Fault(NOT_AN_OBJECT, reason="a quote is not closed, or text follows it")
_TOO_MANY = Fault(NOT_AN_OBJECT, reason="more cells than the header")
_TOO_FEW = Fault(NOT_AN_OBJECT, reason="fewer cells than the header")


class Row(NamedTuple):
    line: int
    cells: list[str]
    """For a row with a fault, its text alone."""
    fault: Fault | None = None


def bounded_lines(text: TextIO) -> Iterator[str]:
    """Cuts a line that is too large to just past the limit."""
    while line := text.readline(MAX_BYTES + 1):
        rest = line
        while len(line) > MAX_BYTES and rest and not rest.endswith(("\n", "\r")):
            rest = text.readline(CHUNK_BYTES)
        yield line


def read_rows(lines: Iterator[str], header: Header) -> Iterator[Row]:
    """The rows in the lines that follow the header."""
    again: deque[str] = deque()
    number, padded, names = header.line, header.padded, header.names
    while line := again.popleft() if again else next(lines, ""):
        number += 1
        if len(line) > MAX_BYTES:
            yield Row(number, [line[:KEPT_BYTES]], TOO_LARGE)
            continue
        taken = [line]
        if '"' in line:
            cells = _quoted(_continued(taken, again, lines), header)
        else:
            cells = line.rstrip("\r\n").split(header.delimiter)
        if cells is not None and not "".join(cells).strip():
            number += len(taken) - 1
        elif cells is not None and len(cells) in header.widths:
            cells = [cell.strip() for cell in cells] if padded else cells
            # Files that were joined with `cat` repeat their header.
            if cells[0].lstrip("\ufeff") != names[0] or cells[1:] != names[1 : len(cells)]:
                yield Row(number, cells)
            number += len(taken) - 1
        else:
            again.extendleft(reversed(taken[1:]))
            yield Row(number, [line.rstrip("\r\n")], _fault(cells, header))


def _continued(taken: list[str], again: deque[str], lines: Iterator[str]) -> Iterator[str]:
    yield taken[0]
    size = len(taken[0])
    while line := again.popleft() if again else next(lines, ""):
        taken.append(line)
        size += len(line)
        if size > MAX_BYTES:
            return
        yield line


def _quoted(lines: Iterator[str], header: Header) -> list[str] | None:
    """The cells of the first row, or None if a quote is not closed or has text after it."""
    if not header.padded:
        return _first_row(lines, header, strict=True)
    lines, for_checking, for_reading = tee(lines, 3)
    if cells := _first_row(lines, header, strict=True):
        return cells
    # A strict reader refuses spaces after a closing quote, and a lenient one lets an open quote
    # take in the rows below. So one checks a copy without those spaces, and the other reads.
    spaces = rf'"[ \t]+(?={re.escape(header.delimiter)}|\r|$)'
    trimmed = (re.sub(spaces, '"', line) for line in for_checking)
    is_valid = _first_row(trimmed, header, strict=True)
    return _first_row(for_reading, header, strict=False) if is_valid else None


def _first_row(lines: Iterator[str], header: Header, *, strict: bool) -> list[str] | None:
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.padded, strict=strict
    )
    try:
        return next(reader)
    except csv.Error:
        return None


def _fault(cells: list[str] | None, header: Header) -> Fault:
    if cells is None:
        return _BAD_QUOTE
    return _TOO_MANY if len(cells) > len(header.cells) else _TOO_FEW

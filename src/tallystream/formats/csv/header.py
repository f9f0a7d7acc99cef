"""Finds a CSV file's separator and header, and matches its columns to fields."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tallystream.errors import Error
from tallystream.formats.csv.objects import Column
from tallystream.project.model import Field

HEAD_LINES = 100
"""The header must be among a file's first lines."""
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]
    widths: frozenset[int]
    """The numbers of cells that a good row can have."""

    @cached_property
    def padded(self) -> bool:
        """Whether spaces stand around the separators, and so are no part of the values."""
        later = [cell for cell in self.cells[1:] if cell]
        return bool(later) and all(cell.startswith(" ") for cell in later)

    @property
    def names(self) -> list[str]:
        if self.padded:
            return [cell.strip().strip('"') for cell in self.cells]
        return [cell.strip() for cell in self.cells]


def find_header(lines: Sequence[str], fields: Mapping[str, Field], delimiter: str | None) -> Header:
    """The line that names the most fields. If none does, the first full row of the table."""
    if stated := re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', lines[0], re.IGNORECASE):
        delimiter, lines = delimiter or stated[1], ["", *lines[1:]]
    known = {_folded(text) for _, _, titles in _names(fields) for text in titles}
    best: tuple[tuple[int, ...], Header] | None = None
    for mark in delimiter or _DELIMITERS:
        rows = [_split(line, mark) for line in lines]
        widths = Counter(len(row) for row in rows if _filled(row))
        width = max(widths, key=lambda width: (widths[width] * (width > 1), width), default=1)
        for index, row in enumerate(rows):
            named = len(known & {_folded(cell.strip(' "')) for cell in row})
            whole = _filled(row) >= max(width - 1, min(width, 2)) and not _is_note(row, width)
            score = (named, whole, widths[width] * (width > 1), width, -index)
            if best is None or score > best[0]:
                best = score, Header(index + 1, mark, row, _widths(row, rows[index + 1 :]))
    assert best
    return best[1]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        return []


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_note(row: list[str], width: int) -> bool:
    """Such as `Exported on,2026-03-01`: a header has no cell that is a number or a date."""
    return _filled(row) < width and any(re.fullmatch(r"[\d\W]*\d[\d\W]*", cell) for cell in row)


def _widths(header: list[str], rows: list[list[str]]) -> frozenset[int]:
    named = max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=0)
    widths = set(range(named, len(header) + 1))
    # An empty extra cell can hide a stray separator, unless the rows end with one as a rule.
    trailing = [len(row) == len(header) + 1 and not row[-1].strip() for row in rows if _filled(row)]
    if sum(trailing) * 2 > len(trailing):
        widths.add(len(header) + 1)
    return frozenset(widths)


def _folded(text: str) -> str:
    return re.sub(r"[\s_-]+", "", text).casefold()


def _names(fields: Mapping[str, Field]) -> Iterator[tuple[str, tuple[str, ...], list[str]]]:
    """Each field of the body with its keys and the titles that mean those, and then each alias."""
    paths = {".".join(keys) for name, it in fields.items() for keys in it.all_keys(name)}
    for name, field in fields.items():
        if keys := field.keys(name):
            # A column may have the field's name in place of its path, unless that is another path.
            yield name, keys, [".".join(keys), *([] if name in paths else [name])]
    for name, field in fields.items():
        for keys in field.all_keys(name)[1:]:
            yield name, keys, [".".join(keys)]


def match_columns(header: Header, fields: Mapping[str, Field], file: str) -> list[Column]:
    names = header.names
    declared: dict[int, Column] = {}
    # Exact names go first, so that `id` and `ID` can both be fields.
    for fold in (str, _folded):
        for name, keys, given in _names(fields):
            if any((column.name, column.keys) == (name, keys) for column in declared.values()):
                continue
            titles = set(map(fold, given))
            found = [
                i for i, text in enumerate(names) if fold(text) in titles and i not in declared
            ]
            if len(found) > 1:
                raise Error(
                    f"{file}:{header.line}: columns {found[0] + 1} and {found[1] + 1} both have "
                    f"the name of the field {name!r}. Rename one."
                )
            if found:
                declared[found[0]] = Column(found[0], name, keys, fields[name])
    for index, column in declared.items():
        field = fields[column.name]
        order = field.all_keys(column.name)
        later = order[order.index(column.keys) + 1 :]
        if any(other.keys in later for other in declared.values()):
            # An empty cell is then no value, even as text, so that the alias is read.
            optional = field.model_copy(update={"type": field.type.nullable})
            declared[index] = replace(column, field=optional)
    others = [
        Column(index, text, _keys(text, names), None)
        for index, text in enumerate(names)
        if text and index not in declared
    ]
    return [*sorted(declared.values(), key=lambda column: column.index), *others]


def _keys(text: str, names: list[str]) -> tuple[str, ...]:
    keys = tuple(text.split("."))
    clash = any(text.startswith(f"{other}.") for other in names)
    return keys if all(key.strip() == key != "" for key in keys) and not clash else (text,)


def missing_fields(columns: Sequence[Column], fields: Mapping[str, Field]) -> list[str]:
    """The required fields that no row of this file could give."""
    paths = {name: field.keys(name) for name, field in fields.items()}
    given = [column.keys for column in columns]
    given += [paths[name] for name, field in fields.items() if field.type.optional and paths[name]]
    return [
        name
        for name, field in fields.items()
        if paths[name]
        and not any(
            keys[: len(other)] == other[: len(keys)]
            for keys in field.all_keys(name)
            for other in given
        )
    ]

"""Turns rows of cells into JSON objects of strings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from json.encoder import encode_basestring
from typing import Any

from tallystream.formats.csv.spellings import BOOLS, NULLS, are_digits, option_for, readings
from tallystream.project.model import Csv, Field


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    keys: tuple[str, ...]
    field: Field | None
    """None for a column that the contract does not declare."""


class Objects:
    def __init__(
        self, columns: Sequence[Column], conventions: Mapping[int, str | None], csv: Csv
    ) -> None:
        """`conventions` has the decimal mark or date order of each column, where it is known."""
        self._conventions = conventions
        self._nulls = frozenset(csv.null or ())
        self._columns: list[Column] = []
        tree: dict[str, Any] = {}
        for column in columns:
            _add_to_tree(tree, column)
        self._template = self._branch(tree)

    def _branch(self, tree: dict[str, Any]) -> str:
        members = []
        for key, child in tree.items():
            if isinstance(child, Column):
                self._columns.append(child)
            value = "%s" if isinstance(child, Column) else self._branch(child)
            members.append(f"{encode_basestring(key).replace('%', '%%')}:{value}")
        return f"{{{','.join(members)}}}"

    def of(self, rows: Sequence[Sequence[str]]) -> list[bytes]:
        values: list[Iterator[str]] = []
        for column in self._columns:
            cells = [row[column.index] for row in rows]
            if not self._nulls and are_digits(cells, column.field):
                values.append(map(encode_basestring, cells))
                continue
            convention = self._conventions.get(column.index)
            converted = {cell: _value(cell, column.field, convention) for cell in set(cells)}
            if self._nulls:
                converted |= {cell: "null" for cell in converted if cell.strip() in self._nulls}
            values.append(map(converted.__getitem__, cells))
        return [(self._template % row).encode() for row in zip(*values, strict=True)]


def _add_to_tree(tree: dict[str, Any], column: Column) -> None:
    """Nests a column by its keys. One whose place is taken stays at the top, under a free name."""
    node = tree
    for key in column.keys[:-1]:
        node = node.setdefault(key, {})
        if isinstance(node, Column):
            break
    if isinstance(node, dict) and column.keys[-1] not in node:
        node[column.keys[-1]] = column
    else:
        taken = column.name in tree
        tree[f"{column.name} (column {column.index + 1})" if taken else column.name] = column


def _value(cell: str, field: Field | None, convention: str | None) -> str:
    if field is None or field.type.kind in ("string", "any"):
        required = field is not None and not field.type.optional
        return encode_basestring(cell) if cell or required else "null"
    text = cell.strip()
    if not text or (field.type.optional and text.lower() in NULLS):
        return "null"
    if field.type.kind in ("array", "object") and _is_json(text):
        return text
    if field.type.kind == "bool":
        text = BOOLS.get(text.lower(), text)
    elif option_for(field):
        found = readings(text, field)
        meanings = {found.get(convention, text)} if convention else set(found.values())
        text = meanings.pop() if len(meanings) == 1 else text
    return encode_basestring(text)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list | dict)
    except (ValueError, RecursionError):
        return False

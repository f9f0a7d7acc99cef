"""What a sample's values say about each of its fields."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

from tallystream.authoring.sample import Sample
from tallystream.batch.model import JSON_FROM_CSV
from tallystream.errors import Error
from tallystream.formats.avro.fields import schema_fields
from tallystream.formats.csv.spellings import BOOLS, NULLS, typed_cell
from tallystream.formats.guess import guess_field, is_moment, is_money, parse_object, type_in, words
from tallystream.project.model import Field
from tallystream.project.types import NUMBERS, Type
from tallystream.project.writing import named_field

Path = tuple[str, ...]

MAX_FIELDS = 200
MAX_DEPTH = 5
MOSTLY = 0.75
"""If this share of messages has one form, the rest count as broken."""
_UNTYPED = ("string", "any", "bool", "object", "array")
_MAX_CHILDREN = 50
"""An object with more keys than this is a map, whose keys are data."""
_CODES = re.compile("no|nr|num|number|code|sku|zip|postcode|phone|ean|isbn|iban|ref|version")
_IDS = re.compile("id|uuid|guid|key|pk")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    field: Field
    values: Sequence[Any]
    """One for each message; None where it has none."""

    @property
    def kind(self) -> str:
        return self.field.type.kind

    @cached_property
    def words(self) -> list[str]:
        return words(self.name) or [self.name]

    @cached_property
    def counts(self) -> Counter[object]:
        """How often each single value occurs."""
        return Counter(v for v in self.values if not isinstance(v, list | dict | None))

    @property
    def filled(self) -> float:
        return self.counts.total() / len(self.values)

    @property
    def is_label(self) -> bool:
        """Whether its name says that it identifies something, and so is no quantity."""
        return _is_label(self.name)


@dataclass(frozen=True)
class Profile:
    columns: list[Column]
    messages: int
    distinct: int
    """The messages that are not an exact repeat of another."""
    left_out: int
    """Fields past MAX_FIELDS."""

    @property
    def fields(self) -> dict[str, Field]:
        return {column.name: column.field for column in self.columns}


def profile(sample: Sample) -> Profile:
    messages, texts, cells = [], set(), False
    for record in sample.records({}):
        if not record.fault and (message := parse_object(record.value)):
            messages.append(message)
            texts.add(hash(record.value))
            cells |= record.encoding == JSON_FROM_CSV
    if not messages:
        raise Error(
            f"There is no JSON object, CSV row or Avro record in {sample.origin}. Give a sample "
            "that holds some."
        )
    found = list(_from_schema(sample, messages) if sample.avro_schema else _guess(messages, cells))
    if cells and sum(not isinstance(typed_cell(".".join(p)), str) for p, *_ in found) * 4 > len(
        found
    ):
        raise Error(
            f"The first row of {sample.origin} holds numbers or dates, so it is no header. Add a "
            "line of column names."
        )
    columns: dict[str, Column] = {}
    for path, field, values in found[:MAX_FIELDS]:
        name, field = named_field(path, field, columns)
        columns[name] = Column(name, field, values)
    return Profile(list(columns.values()), len(messages), len(texts), len(found) - len(columns))


def _child(nodes: Sequence[Any], key: str) -> list[Any]:
    return [node.get(key) if isinstance(node, dict) else None for node in nodes]


def _from_schema(
    sample: Sample, messages: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[Path, Field, Sequence[Any]]]:
    for name, field in schema_fields(sample.avro_schema).items():
        values: Sequence[Any] = messages
        for key in field.keys(name):
            values = _child(values, key)
        # A plain long can still be an epoch number, which only its name and size tell.
        if field.type.kind == "int" and (unit := guess_field(name, values).unit):
            field = Field(type=replace(field.type, kind="timestamp"), unit=unit, path=field.path)
        # An older writer's schema may lack it.
        kind = field.type.nullable if None in values else field.type
        yield field.keys(name), field.model_copy(update={"type": kind}), values


def _guess(
    nodes: Sequence[Any], cells: bool, at: Path = ()
) -> Iterator[tuple[Path, Field, Sequence[Any]]]:
    keys = dict.fromkeys(key for node in nodes if isinstance(node, dict) for key in node)
    nested = all(node is None or isinstance(node, dict) for node in nodes) and len(at) < MAX_DEPTH
    if not at or (nested and 0 < len(keys) <= _MAX_CHILDREN):
        for key in list(filter(str.isprintable, keys))[: 2 * MAX_FIELDS]:
            yield from _guess(_child(nodes, key), cells, (*at, key))
    elif cells and not keys:
        yield at, *_from_cells(at[-1], nodes)
    else:
        yield at, *_from_values(at[-1], nodes)


def _from_values(name: str, values: Sequence[Any]) -> tuple[Field, Sequence[Any]]:
    field = guess_field(name, values)
    if field.type.kind in ("string", "any") and (is_moment(name) or is_money(name)):
        # A few broken messages must not turn the time or a price into text.
        stray = [v is not None and type_in(name, v).kind in _UNTYPED for v in values]
        if sum(stray) <= (1 - MOSTLY) * sum(value is not None for value in values):
            kept = guess_field(name, [v for v, bad in zip(values, stray, strict=True) if not bad])
            if kept.type.kind not in _UNTYPED:
                return kept, [None if bad else v for v, bad in zip(values, stray, strict=True)]
    if field.type.kind == "float" and _is_label(name) and _are_whole(values):
        field = Field(type=replace(field.type, kind="int"))
    return field, values


def _from_cells(name: str, cells: Sequence[str | None]) -> tuple[Field, Sequence[Any]]:
    """Every cell is text, so a type is what all of a column's cells can be read as."""
    as_text = Field(type=Type("string", optional=None in cells))
    distinct = {cell for cell in cells if cell and cell.strip().lower() not in NULLS}
    given, readings = sum(cell in distinct for cell in cells), []
    for decimal in ".,":
        typed = {
            cell: typed_cell(BOOLS.get(cell.strip().lower(), cell), decimal) for cell in distinct
        }
        field, values = _from_values(name, [typed.get(cell or "") for cell in cells])
        kind = field.type
        if kind.kind in NUMBERS and _CODES.fullmatch((words(name) or [""])[-1]):
            # The next file may well hold C536379 where this one has only digits.
            break
        if kind.kind == "int" and is_money(name):
            field = Field(type=replace(kind, kind="decimal", places=2))
        if kind.kind != "string":
            readings.append((field, values))
        if kind.kind != "string" and values.count(None) == len(cells) - given:
            break
    return min(readings, key=lambda reading: reading[1].count(None), default=(as_text, cells))


def _is_label(name: str) -> bool:
    last = (words(name) or [""])[-1]
    return bool(_IDS.fullmatch(last) or _CODES.fullmatch(last))


def _are_whole(values: Sequence[Any]) -> bool:
    """As an export from a data frame writes the ids of a column with gaps: 17850.0."""
    numbers = [Decimal(value) for value in values if value is not None]
    return all(abs(number) < 2**63 and number == int(number) for number in numbers)

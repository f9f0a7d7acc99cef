"""Finds a sample's fields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from tallystream.authoring.column import Column
from tallystream.authoring.sample import Sample
from tallystream.authoring.value_types import Typed, from_cells, from_declared, from_values
from tallystream.batch.model import JSON_FROM_CSV
from tallystream.errors import Error
from tallystream.formats.avro.fields import schema_fields
from tallystream.formats.csv.spellings import typed_cell
from tallystream.formats.guess import parse_all
from tallystream.project.model import Field
from tallystream.project.writing import named_field

Path = tuple[str, ...]
Found = tuple[Path, Typed]

MAX_FIELDS = 200
MAX_DEPTH = 5
_MAX_CHILDREN = 50
"""An object with more keys than this is a map, unless most messages have the same ones."""
_WIDE = 100
"""With more fields than this, large rare objects stay whole, since each field slows a batch."""
_LARGE = 15
"""An object with more keys than this counts as large."""
_UNNAMED = (
    "value",
    "total",
    "seconds",
    "$numberLong",
    "$numberDecimal",
    "$numberDouble",
    "$numberInt",
)
"""Keys whose values are known by the name of the object that holds them."""


@dataclass(frozen=True)
class Profile:
    columns: list[Column]
    messages: int
    distinct: int
    """The messages that are not an exact repeat of another."""
    left_out: int
    """Fields past MAX_FIELDS."""
    in_arrays: bool = False
    """Whether the messages come several to an array."""


def profile(sample: Sample) -> Profile:
    records = [record for record in sample.records({}) if not record.fault]
    values = parse_all([record.value for record in records])
    filled = [(it.value, value) for it, value in zip(records, values, strict=True) if value]
    messages = [value for _, value in filled if type(value) is dict]
    texts = {text for text, value in filled if type(value) is dict}
    arrays = {text: value for text, value in filled if type(value) is list}
    # One array among many objects is a broken message.
    if in_arrays := len(arrays) * 20 > len(texts):
        elements = [it for array in arrays.values() for it in array if it and type(it) is dict]
        in_arrays, messages = bool(elements), messages + elements
        texts |= {repr(element).encode() for element in elements}
    cells = any(record.encoding == JSON_FROM_CSV for record in records)
    if not messages:
        raise Error(
            f"There is no JSON object, CSV row or Avro record in {sample.origin}. Give a sample "
            "that holds some."
        )
    if sample.avro_schema:
        found = list(_declared(schema_fields(sample.avro_schema), messages))
    elif sample.file_fields:
        found = list(_declared(sample.file_fields, messages))
    else:
        found = list(guess(messages, cells))
        if len(found) > _WIDE and not cells:
            found = list(guess(messages, cells, keep_rare_whole=True))
    values_in_header = sum(not isinstance(typed_cell(".".join(path)), str) for path, _ in found)
    if cells and values_in_header * 4 > len(found):
        raise Error(
            f"The first row of {sample.origin} holds numbers or dates, so it is no header. Add a "
            "line of column names."
        )
    columns = named_columns(found)
    return Profile(columns, len(messages), len(texts), len(found) - len(columns), in_arrays)


def named_columns(found: Sequence[Found]) -> list[Column]:
    """Of more than MAX_FIELDS, those that most messages have."""
    kept = list(range(len(found)))
    if len(found) > MAX_FIELDS:
        kept.sort(key=lambda at: sum(value is None for value in found[at][1].values))
        kept = sorted(kept[:MAX_FIELDS])
    columns: dict[str, Column] = {}
    for path, typed in (found[at] for at in kept):
        name, field = named_field(path, typed.field, columns)
        columns[name] = Column(name, field, typed.values, places=typed.places)
    return list(columns.values())


def guess(
    nodes: Sequence[Any], cells: bool, at: Path = (), *, keep_rare_whole: bool = False
) -> Iterator[Found]:
    """`nodes` has each message's value at the path `at`.

    With `keep_rare_whole`, a large object that few messages have is one field, not one per key.
    """
    forms = set(map(type, nodes)) - {type(None)}
    objects = [node for node in nodes if isinstance(node, dict)] if dict in forms else []
    keys = dict.fromkeys(chain.from_iterable(objects))
    is_record = len(keys) <= _MAX_CHILDREN or (
        len(keys) <= MAX_FIELDS and sum(map(len, objects)) * 5 > len(keys) * len(objects)
    )
    if keep_rare_whole and len(keys) > _LARGE and len(objects) < len(nodes) / 4:
        is_record = False
    if not at or (forms == {dict} and len(at) < MAX_DEPTH and keys and is_record):
        for key in list(filter(str.isprintable, keys))[: 2 * MAX_FIELDS]:
            is_whole = len(objects) == len(nodes)
            values = list(map(dict.get, objects, repeat(key))) if is_whole else _child(nodes, key)
            yield from guess(values, cells, (*at, key), keep_rare_whole=keep_rare_whole)
    else:
        yield at, (from_cells if cells and not keys else from_values)(_meaningful_name(at), nodes)


def _meaningful_name(at: Path) -> str:
    return ".".join(at[-2:]) if at[-1] in _UNNAMED else at[-1]


def _child(nodes: Sequence[Any], key: str) -> list[Any]:
    return [node.get(key) if type(node) is dict else None for node in nodes]


def _declared(fields: Mapping[str, Field], messages: Sequence[Any]) -> Iterator[Found]:
    for name, field in fields.items():
        values, keys = messages, field.keys(name)
        for key in keys:
            values = _child(values, key)
        yield keys, from_declared(_meaningful_name(keys), field, values)

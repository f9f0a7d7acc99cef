"""A Parquet file's columns as a tree, and the field that takes each one's values."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tallystream.project.model import Field
from tallystream.project.types import MAX_PLACES, SCALARS, Type
from tallystream.project.writing import named_field

_KINDS = {
    pa.types.is_boolean: "bool",
    pa.types.is_uint64: "uint",
    pa.types.is_integer: "int",
    pa.types.is_duration: "int",
    pa.types.is_floating: "float",
    pa.types.is_decimal: "decimal",
    pa.types.is_timestamp: "timestamp",
    pa.types.is_date: "date",
    pa.types.is_time: "time",
    pa.types.is_null: "null",
}
_FIELD_KINDS = {"map": "object", "struct": "object", "json": "any", "null": "any"}
_DATA_FRAME_INDEX = "__index_level_"


class Column(NamedTuple):
    name: str
    kind: str
    """A scalar type's name, or one of: struct, list, map, binary, json, time, null."""
    optional: bool
    children: tuple["Column", ...] = ()
    """A struct's members, a list's item, or a map's key and value."""
    places: int = 0
    is_utc: bool = False


def row_column(schema: pa.Schema, leaves: Iterator[pq.ColumnSchema]) -> Column:
    """`leaves` are Parquet's own descriptions of the single values, in the schema's order."""
    return _column(pa.field("", pa.struct(list(schema)), nullable=False), leaves)


def _column(field: pa.Field, leaves: Iterator[pq.ColumnSchema]) -> Column:
    arrow = getattr(field.type, "storage_type", field.type)
    arrow = arrow.value_type if pa.types.is_dictionary(arrow) else arrow
    if pa.types.is_nested(arrow):
        kind, inner = "list", [arrow.field(index) for index in range(arrow.num_fields)]
        if pa.types.is_struct(arrow):
            kind = "struct"
        elif pa.types.is_map(arrow):
            kind, inner = "map", [arrow.key_field, arrow.item_field]
        children = tuple(_column(child, leaves) for child in inner)
        return Column(field.name, kind, field.nullable, children)
    leaf = next(leaves)
    logical = {"UUID": "uuid", "JSON": "json", "STRING": "string"}.get(leaf.logical_type.type)
    kind = logical or next((kind for test, kind in _KINDS.items() if test(arrow)), "binary")
    # INT96 has no place for a zone. Spark and Hive write it in UTC.
    is_utc = leaf.physical_type == "INT96" or bool(getattr(arrow, "tz", None))
    return Column(field.name, kind, field.nullable, (), getattr(arrow, "scale", 0), is_utc)


def leaf_fields(row: Column) -> dict[str, Field]:
    """A field for each column, and for each member of a struct."""
    fields: dict[str, Field] = {}
    for keys, kind in _leaves(row, (), optional=False):
        if not keys[0].startswith(_DATA_FRAME_INDEX):
            name, field = named_field(keys, Field(type=kind), fields)
            fields[name] = field
    return fields


def _leaves(
    struct: Column, keys: tuple[str, ...], *, optional: bool
) -> Iterator[tuple[tuple[str, ...], Type]]:
    for column in struct.children:
        path, may_lack = (*keys, column.name), optional or column.optional
        if column.kind == "struct":
            yield from _leaves(column, path, optional=may_lack)
        else:
            yield path, _type(column).nullable if may_lack else _type(column)


def _type(column: Column) -> Type:
    if column.kind == "list":
        item = _type(column.children[0])
        return Type("array", item=item if item.kind in SCALARS else None)
    if column.kind == "decimal":
        fits = 0 <= column.places <= MAX_PLACES
        return Type("decimal", places=column.places) if fits else Type("string")
    return Type(column.kind if column.kind in SCALARS else _FIELD_KINDS.get(column.kind, "string"))

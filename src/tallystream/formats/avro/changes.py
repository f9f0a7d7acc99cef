"""Change events in Avro, whose schema gives Debezium's types as `connect.name`."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from fastavro.read import LOGICAL_READERS

from tallystream.formats.avro.logical import OURS
from tallystream.formats.avro.schemas import Node, Schema
from tallystream.formats.debezium.events import DECIMAL, TIMES, VARIABLE_DECIMAL

Reader = Callable[[Any], Any]
_LOGICAL = {
    "days": f"int-{OURS}date",
    "ms": f"long-{OURS}timestamp-millis",
    "us": f"long-{OURS}timestamp-micros",
    "ns": f"long-{OURS}timestamp-nanos",
}


def with_plain_values(event: Any, schema: Schema) -> Any:
    """A decoded event, with its decimals, dates and times in the forms that a contract reads."""
    for image, column, read in _readers(schema):
        row = event.get(image) if isinstance(event, dict) else None
        if isinstance(row, dict) and row.get(column) is not None:
            row[column] = read(row[column])
    return event


def row_record(schema: Schema) -> Node | None:
    """The record of the table's columns, if this is the schema of a change event."""
    fields = _event_fields(schema)
    is_event = {"op", "before", "after"} <= fields.keys()
    return next(iter(fields["after"].records), None) if is_event else None


def _event_fields(schema: Schema) -> dict[str, Node]:
    """The schema may be the event's record, or a union of that and null."""
    records = schema.root.records
    return records[0].fields if len(records) == 1 else {}


def connect_name(node: Node) -> str:
    return str(node.spec.get("connect.name") or node.name)


@lru_cache(maxsize=256)
def _readers(schema: Schema) -> list[tuple[str, str, Reader]]:
    return [
        (image, column, read)
        for image, row in _event_fields(schema).items()
        if image in ("before", "after")
        for record in row.records
        for column, node in record.fields.items()
        if (read := _reader(node))
    ]


def _reader(column: Node) -> Reader | None:
    if len(column.branches) != 1 or column.branches[0].logical:
        return None
    [node] = column.branches
    name = connect_name(node)
    if node.kind == "array" and (item := _reader(node.inner[0])):
        return lambda values: [None if value is None else item(value) for value in values]
    if name in TIMES and node.kind in ("int", "long"):
        return lambda value: LOGICAL_READERS[_LOGICAL[TIMES[name].name]](value, None, None)
    if name == VARIABLE_DECIMAL and node.kind == "record":
        return lambda value: _decimal(value.get("value"), scale=value.get("scale"))
    if name == DECIMAL and isinstance(parameters := node.spec.get("connect.parameters"), dict):
        return partial(_decimal, scale=parameters.get("scale"))
    return None


def _decimal(data: object, scale: object) -> Decimal | str:
    if not (isinstance(data, bytes) and len(data) <= 64 and str(scale) in map(str, range(77))):
        return "out of range"
    return Decimal(f"{int.from_bytes(data, signed=True)}E-{scale}")

"""Chooses the Avro schema that gives a new stream its fields, and reads a sample by it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from tallystream.errors import Error
from tallystream.formats.avro.changes import row_record, with_plain_values
from tallystream.formats.avro.fields import schema_fields
from tallystream.formats.avro.resolution import (
    Wanted,
    by_reader,
    by_versions,
    short_names,
    wanted_by,
)
from tallystream.formats.avro.schemas import BadSchema, Node, Schema
from tallystream.formats.json_values import to_json
from tallystream.formats.registry.wire import Group
from tallystream.project.model import Project


def schema_of_files(schemas: Sequence[tuple[str, Schema]]) -> Schema:
    """Of each file's name and schema, the one that best reads the others: the newest, as a rule."""
    wanted = {schema: fields_wanted(schema, name) for name, schema in schemas}
    distinct = list({repr(schema.source): schema for schema in wanted}.values())

    def rank(reader: Schema) -> tuple[int, int]:
        reads = sum(by_reader(writer, reader, wanted[reader]).complete for writer in distinct)
        return reads, len(wanted[reader])

    return max(reversed(distinct), key=rank)


def fields_wanted(schema: Schema, origin: str) -> Wanted:
    try:
        return wanted_by(schema_fields(schema).items())
    except BadSchema as error:
        raise Error(
            f"Cannot take fields from the Avro schema of {origin}: {error}. Write each value as a "
            "field of a record."
        ) from None


def has_aliases_or_defaults(schema: Any) -> bool:
    """Whether a schema, as JSON gives it, says anything about reading other versions."""
    if isinstance(schema, dict):
        own = bool(schema.get("aliases")) or schema.get("default") is not None
        return own or has_aliases_or_defaults(list(schema.values()))
    return isinstance(schema, list) and any(map(has_aliases_or_defaults, schema))


def read_topic(
    project: Project, topic: str, named: Sequence[Group], values: Sequence[bytes]
) -> tuple[Schema, list[bytes]]:
    """The newest writer schema, and the records as JSON. One that cannot be read stays as it is."""
    from tallystream.formats.avro.registry import AvroRegistry

    registry, cause = AvroRegistry(project, topic), "its messages are corrupt"
    read: list[tuple[Schema, int, bytes]] = []
    for group in sorted(named, key=lambda group: group.age, reverse=True):
        assert group.name
        for row, body in zip(group.rows.tolist(), group.bodies.to_pylist(), strict=True):
            try:
                writer = registry.schema(group.name.id)
                writer.read(body)
                read.append((writer, row, body))
            except (BadSchema, ValueError) as error:
                cause = str(error) if isinstance(error, BadSchema) else cause
    writers = list(dict.fromkeys(writer for writer, _, _ in read))
    if not writers:
        raise Error(f"Cannot read the topic {topic} as Avro: {cause}. Check the registry's URL.")
    newest = _newest(writers)
    wanted = fields_wanted(newest, f"the topic {topic}")

    @cache
    def resolved(writer: Schema) -> Schema:
        alone = by_versions(writer, [], wanted)
        if alone.complete:
            return alone.schema
        return by_versions(writer, registry.other_versions(writer), wanted).schema

    texts = list(values)
    for writer, index, body in read:
        with suppress(ValueError):
            if row_record(writer):
                texts[index] = to_json(with_plain_values(writer.read(body), writer))
            else:
                texts[index] = to_json(resolved(writer).read(body))
    return newest, texts


def avro_key_fields(project: Project, key: bytes) -> list[str]:
    """The fields of a Kafka key in the registry's format. Empty if its schema is unreadable."""
    from tallystream.formats.avro.registry import AvroRegistry

    with suppress(BadSchema):
        return list(AvroRegistry(project).schema(int.from_bytes(key[1:5])).root.fields)
    return []


def _newest(writers: Sequence[Schema]) -> Schema:
    """From the newest to the oldest. A topic with several types of record gives their union."""
    records: list[Node] = []
    seen: set[str] = set()
    for writer in writers:
        records += [record for record in writer.root.records if not short_names(record) & seen]
        seen = seen.union(*map(short_names, writer.root.records))
    return Schema(Node("union", inner=records)) if records else writers[0]

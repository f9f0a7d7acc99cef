"""Tells how a topic's messages are encoded, and reads them as JSON."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tallystream.authoring.avro_samples import read_topic
from tallystream.authoring.schema_option import SchemaOption
from tallystream.batch.model import PROTOBUF, Batch
from tallystream.errors import Error, UsageError
from tallystream.formats.avro.schemas import Schema
from tallystream.formats.json.prefixes import without_prefix
from tallystream.formats.packing import MAGIC, packed_rows, unpacked
from tallystream.formats.registry.wire import Group, by_schema
from tallystream.formats.schemas import BadSchema
from tallystream.project.model import Field, Project
from tallystream.project.writing import listed, scalar


class Messages(NamedTuple):
    texts: list[bytes]
    settings: Mapping[str, str]
    """The stream's keys that say how to read them, with their values as YAML."""
    avro_schema: Schema | None = None
    fields: Mapping[str, Field] | None = None
    """Those of a Protobuf schema."""
    doubts: Sequence[str] = ()


def read_messages(project: Project, topic: str, batch: Batch, option: SchemaOption) -> Messages:
    packings = [name for name in MAGIC if len(packed_rows(batch.rows["value"], name))]
    settings = {"compression": listed(packings)} if packings else {}
    batch = unpacked(batch, packings, divisible=False)
    values: list[bytes] = batch.rows["value"].to_pylist()
    groups = list(by_schema(batch, np.arange(len(batch)), indexed=False))
    named = [group for group in groups if group.name]
    if not (option.file or option.message):
        texts = list(map(without_prefix, values))
        if sum(map(_is_json, texts)) * 2 > len(texts):
            return Messages(texts, settings)
        if sum(len(group.rows) for group in named) * 2 <= len(values):
            if not any(map(_is_json, texts)):
                raise Error(
                    f"The messages of the topic {topic} are not JSON, and name no schema. If they "
                    "are Protobuf, add --schema with their .proto file."
                )
            return Messages(texts, settings)
    if not (option.file or project.registry.get("url")):
        raise UsageError(
            f"The topic {topic} holds messages in the schema registry's format. Add --registry "
            "URL, or `registry.url` to an existing project."
        )
    if not (option.file or option.message or _is_protobuf(project, topic, named)):
        schema, texts = read_topic(project, topic, named, values)
        return Messages(texts, settings, schema)
    from tallystream.authoring.protobuf_samples import from_topic

    found = from_topic(project, topic, batch, option)
    settings = {key: scalar(value) for key, value in found.settings.items()} | settings
    return Messages(found.texts, settings, None, found.fields, found.doubts)


def _is_json(text: bytes) -> bool:
    """By its first and last bytes."""
    text = text.removeprefix(b"\xef\xbb\xbf").strip()
    return text[:1] + text[-1:] in (b"{}", b"[]")


def _is_protobuf(project: Project, topic: str, named: Sequence[Group]) -> bool:
    """By the schema of most messages."""
    from tallystream.formats.avro.registry import AvroRegistry
    from tallystream.formats.registry.client import OtherFormat

    name = max(named, key=lambda group: len(group.rows)).name
    assert name
    with suppress(BadSchema):
        try:
            AvroRegistry(project, topic).schema(name.id)
        except OtherFormat as other:
            return other.format == PROTOBUF
    return False

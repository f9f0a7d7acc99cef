"""The fields of a new Protobuf stream, and a sample of its messages as JSON."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor

from tallystream.authoring.schema_option import SchemaOption
from tallystream.batch.model import PROTOBUF, Batch
from tallystream.compiler.plans import Contract, Slot
from tallystream.errors import Error, UsageError
from tallystream.formats.field_names import is_money
from tallystream.formats.protobuf.decode import as_json
from tallystream.formats.protobuf.fields import schema_fields
from tallystream.formats.protobuf.parsing import parse
from tallystream.formats.protobuf.readers import Readers
from tallystream.formats.protobuf.records import TooLarge, record_of
from tallystream.formats.protobuf.schemas import read_schema
from tallystream.formats.protobuf.unknown import UnknownFields
from tallystream.formats.registry.wire import Group, by_schema
from tallystream.formats.schemas import BadSchema
from tallystream.project.model import Field, Project, Stream


class Found(NamedTuple):
    settings: dict[str, str]
    """The stream's keys."""
    fields: dict[str, Field]
    texts: list[bytes]
    doubts: list[str]
    choices: list[str]
    """The fields whose values the schema lists: enums and oneofs."""


def from_schema(option: SchemaOption) -> Found:
    settings, kind = _settings(option, ())
    assert kind
    fields = _fields([kind])
    listed = [name for name, field in fields.items() if _is_listed(kind, field.keys(name))]
    return Found(settings, fields, [], [], listed)


def from_topic(project: Project, topic: str, batch: Batch, option: SchemaOption) -> Found:
    """A message that cannot be read is given as it is."""
    groups = list(by_schema(batch, np.arange(len(batch)), indexed=True))
    settings, _ = _settings(option, () if project.registry.get("url") else groups)
    in_place = {"schema": str(option.file.absolute())} if option.file else {}
    stream = Stream.model_validate({"topic": topic, **settings, **in_place})
    project = project.model_copy(update={"streams": {topic: stream}})
    readers = Readers(project, topic, Contract((), "UTC"))
    cause, kinds = "its messages do not fit the schema", dict[str, Descriptor]()
    for group in sorted(groups, key=lambda group: group.age):
        try:
            kind, _ = readers.writer(group.name)
            kinds[kind.full_name] = kind
        except BadSchema as error:
            cause = str(error)
    fields = _fields(list(kinds.values())) if kinds else {}
    slots = tuple(Slot(name, field, name) for name, field in fields.items())
    contract = Contract(slots, "UTC")
    readers, unknown = Readers(project, topic, contract), UnknownFields(contract)
    texts: dict[int, bytes] = {}
    for group in groups:
        with suppress(BadSchema):
            record = readers.record(*readers.writer(group.name))
            for positions, messages in parse(record.descriptor, group.bodies):
                faults = unknown.faults(record, messages)
                for index, row in enumerate(group.rows[positions].tolist()):
                    with suppress(TooLarge):
                        texts |= {} if index in faults else {row: as_json(record, messages[index])}
    if not texts:
        remedy = "Check --schema and --message" if option.file else "Check the registry's URL"
        raise Error(f"Cannot read the topic {topic} as Protobuf: {cause}. {remedy}.")
    doubt = (
        f"The topic has the types {', '.join(sorted(kinds))}, and the fact counts them all. To "
        f"take one, give its route `where: record = '{min(kinds)}'`."
    )
    values = [texts.get(row, value) for row, value in enumerate(batch.rows["value"].to_pylist())]
    return Found(settings, fields, values, [doubt] * (len(kinds) > 1), [])


def _settings(
    option: SchemaOption, groups: Sequence[Group]
) -> tuple[dict[str, str], Descriptor | None]:
    """With the file's type of message. The indexes of `groups` can tell which that is."""
    settings = {"format": PROTOBUF}
    if not option.file:
        return settings | ({"message": option.message} if option.message else {}), None
    named = max((it for it in groups if it.name), key=lambda it: len(it.rows), default=None)
    try:
        schema = read_schema(option.file, option.folder)
        if option.message:
            kinds = [schema.named(option.message)]
        else:
            kinds = [schema.at(named.name.indexes)] if named and named.name else schema.outermost
    except BadSchema as error:
        text = f"Cannot use the Protobuf schema {option.file}: {error}."
        raise Error(text.replace("?.", "?")) from None
    if len(kinds) != 1:
        names = ", ".join(kind.full_name for kind in kinds)
        several = f"several messages. Add --message, with one of {names}"
        raise UsageError(f"{option.file} has {several if kinds else 'no message'}.")
    path = Path(os.path.relpath(option.file, option.folder)).as_posix()
    return settings | {"schema": path, "message": kinds[0].full_name}, kinds[0]


def _fields(kinds: Sequence[Descriptor]) -> dict[str, Field]:
    try:
        fields = schema_fields(kinds)
    except BadSchema as error:
        raise Error(f"Cannot take fields from the Protobuf schema: {error}.") from None
    for name, field in fields.items():
        # `init` takes any decimal for money, and a duration is none.
        if field.type.kind == "decimal" and not is_money(name):
            kind = replace(field.type, kind="float", places=0)
            fields[name] = field.model_copy(update={"type": kind})
    return fields


def _is_listed(kind: Descriptor, keys: tuple[str, ...]) -> bool:
    record = record_of(kind)
    if keys[0] in record.oneofs:
        return True
    field = record.members[keys[0]].field
    if keys[1:]:
        return _is_listed(field.message_type, keys[1:])
    return bool(field.enum_type) and not field.is_repeated

"""A stream's fields, from its Protobuf schema."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.descriptor import Descriptor

from tallystream.formats.protobuf.readers import SchemaFile
from tallystream.formats.protobuf.records import Member, Record, record_of
from tallystream.formats.schemas import BadSchema, fields_of, undeclared_fields
from tallystream.project.model import Field, Project
from tallystream.project.types import SCALARS, Type

MAX_DEPTH = 5
"""A message that lies deeper is one field. Types that hold each other multiply with each level."""


def schema_fields(kinds: Sequence[Descriptor]) -> dict[str, Field]:
    """For a stream with these types of message. Raises BadSchema."""
    fields = fields_of([dict(_leaves(record_of(kind), (), False, (kind,))) for kind in kinds])
    if not fields:
        raise BadSchema("it has no message with a field")
    return fields


def _leaves(
    record: Record, keys: tuple[str, ...], optional: bool, above: tuple[Descriptor, ...]
) -> Iterator[tuple[tuple[str, ...], Type]]:
    for key, member in record.members.items():
        oneof = member.field.containing_oneof
        if oneof and oneof.name in record.oneofs and oneof.fields[0] == member.field:
            yield (*keys, oneof.name), Type("string", optional=True)
        may_lack = optional or (member.has_presence and not member.field.is_required)
        inner = None if member.field.is_repeated else member.record
        if inner and inner.members and inner.descriptor not in above and len(above) < MAX_DEPTH:
            yield from _leaves(inner, (*keys, key), may_lack, (*above, inner.descriptor))
        else:
            yield (*keys, key), type_of(member).nullable if may_lack else type_of(member)


def type_of(member: Member) -> Type:
    kind = member.single.type if member.single and not member.is_map else Type("object")
    if member.field.is_repeated and not member.is_map:
        return Type("array", item=kind if kind.kind in SCALARS else None)
    return kind


def stream_fields(
    project: Project, name: str, applied: Mapping[str, Any] | None
) -> dict[str, Field]:
    def from_file() -> dict[str, Field]:
        return schema_fields([SchemaFile(project, name).only_type()])

    def from_registry() -> dict[str, Field]:
        from tallystream.formats.protobuf.registry import ProtobufRegistry

        stream = project.streams[name]
        latest = ProtobufRegistry(project, stream.topic).latest()
        return schema_fields([latest.named(stream.message)] if stream.message else latest.outermost)

    return undeclared_fields(project, name, applied, from_file, from_registry)

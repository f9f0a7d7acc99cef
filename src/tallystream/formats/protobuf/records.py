"""The keys that a type of message has, and a message's values under them."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from tallystream.formats.chunks import MAX_BYTES
from tallystream.formats.protobuf.known_types import Single, is_map, single


class TooLarge(Exception):
    """With its default values, a message has more keys than fit in the largest JSON."""


@dataclass(frozen=True, eq=False)
class Member:
    """A field of a message, as one key reads it."""

    field: FieldDescriptor
    resolved: "Record | None" = None
    """Its message's keys, where they differ from the schema's."""
    default_is_absent: bool = False
    """Whether its default value counts as no value, so that an alias is read."""

    @cached_property
    def is_map(self) -> bool:
        return is_map(self.field)

    @cached_property
    def item(self) -> FieldDescriptor:
        """The field that has the type of each value: itself, except in a map."""
        return self.field.message_type.fields_by_name["value"] if self.is_map else self.field

    @cached_property
    def single(self) -> Single | None:
        return single(self.item)

    @cached_property
    def record(self) -> "Record | None":
        """For an ordinary message."""
        return None if self.single else self.resolved or record_of(self.item.message_type)

    @cached_property
    def has_presence(self) -> bool:
        """Whether it is absent when it is not set. Otherwise it has its default value."""
        declared = self.field.has_default_value and not self.field.containing_oneof
        return bool(self.field.has_presence and (self.default_is_absent or not declared))


@dataclass(frozen=True, eq=False)
class Record:
    descriptor: Descriptor
    members: dict[str, Member]
    oneofs: tuple[str, ...]
    """Each is a key too, whose value is the name of the field that is set."""
    constants: dict[str, Any] = field(default_factory=dict)
    """After resolution, the keys that are not in its bytes, with their values."""

    @property
    def keys(self) -> set[str]:
        return {*self.members, *self.oneofs, *self.constants}


@lru_cache(maxsize=2**12)
def record_of(kind: Descriptor) -> Record:
    # The compiler makes a oneof for each `optional` field, with an underscore before its name.
    oneofs = [it.name for it in kind.oneofs if len(it.fields) > 1 or not it.name.startswith("_")]
    return Record(kind, {each.name: Member(each) for each in kind.fields}, tuple(oneofs))


def default_of(member: Member) -> Any:
    """The value of a field that is not set; None if it is then absent."""
    if member.field.is_repeated:
        return {} if member.is_map else []
    if member.has_presence or not member.single:
        return None
    read, value = member.single.read, member.field.default_value
    return read(value) if read else value


class Values:
    """Gives one message, or parts of it, in the forms that a contract reads. Raises TooLarge."""

    def __init__(self) -> None:
        self._keys_left = MAX_BYTES // len('"k":0,')

    def of_message(self, record: Record, message: Any) -> dict[str, Any]:
        self._keys_left -= len(record.members)
        if self._keys_left < 0:
            raise TooLarge
        values = {}
        for key, member in record.members.items():
            name = member.field.name
            if not member.has_presence or message.HasField(name):
                value = getattr(message, name)
                if value or member.has_presence or not member.default_is_absent:
                    values[key] = self.of_member(member, value)
        for key in record.oneofs:
            if chosen := message.WhichOneof(key):
                values[key] = chosen
        return values | record.constants if record.constants else values

    def of_member(self, member: Member, value: Any) -> Any:
        if member.is_map:
            # A map has no order of its own, and a replay must give the same text.
            items = {_key_text(key): self._of_item(member, value[key]) for key in value}
            return dict(sorted(items.items()))
        if member.field.is_repeated:
            return [self._of_item(member, item) for item in value[:]]
        return self._of_item(member, value)

    def _of_item(self, member: Member, value: Any) -> Any:
        if member.single:
            return member.single.read(value) if member.single.read else value
        assert member.record
        return self.of_message(member.record, value)


def _key_text(key: object) -> str:
    if isinstance(key, bytes):
        return key.decode(errors="backslashreplace")
    return str(key).lower() if isinstance(key, bool) else str(key)


def with_defaults(record: Record, values: dict[str, Any]) -> dict[str, Any]:
    """A message that is written as JSON, with the keys that it would have if it were sent."""
    filled = {key: default_of(it) for key, it in record.members.items() if not it.default_is_absent}
    filled = {key: value for key, value in filled.items() if value is not None} | record.constants
    for key, value in values.items():
        if (member := record.members.get(key)) and value is not None:
            oneof = member.field.containing_oneof
            if oneof and oneof.name in record.oneofs:
                filled[oneof.name] = member.field.name
            value = _inner_defaults(member, value)
        filled[key] = value
    return filled


def _inner_defaults(member: Member, value: Any) -> Any:
    def complete(item: Any) -> Any:
        record = member.record
        return with_defaults(record, item) if record and isinstance(item, dict) else item

    if member.is_map and isinstance(value, dict):
        return {key: complete(item) for key, item in value.items()}
    return list(map(complete, value)) if isinstance(value, list) else complete(value)

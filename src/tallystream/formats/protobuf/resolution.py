"""Gives a writer's type of message the keys that a contract reads.

In Protobuf a field is its number. So a key that the writer lacks is looked up in other versions of
the type. There it is either the writer's field under another name, or a field that the writer never
sets, which has its default value.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from tallystream.compiler.plans import Contract
from tallystream.formats.protobuf.records import Member, Record, default_of, record_of
from tallystream.formats.schemas import RECORD_NAME
from tallystream.project import elements
from tallystream.project.model import Project

Keys = tuple[str, ...]


class Resolved(NamedTuple):
    record: Record
    complete: bool
    """Whether every wanted key is known, so that no further version could change anything."""


class Wanted(NamedTuple):
    names: list[list[Keys]]
    """For each field of the body, the keys that lead to it, and then those of its aliases."""
    closed: bool


def wanted_by(project: Project, stream: str, contract: Contract) -> Wanted:
    """The keys of an element's field go by way of its list."""
    own = (slot for slot in contract.slots if not slot.alias_of)
    names = [slot.field.all_keys(slot.name) for slot in own]
    for route, name, field in elements.declared_fields(project, stream):
        names.append(elements.message_keys(project, stream, route, name, field) or [])
    return Wanted([each for each in names if each and all(each)], contract.closed)


def resolve(writer: Descriptor, versions: Sequence[Descriptor], fields: Wanted) -> Resolved:
    """The first of `versions` that has a key decides what it is."""
    wanted, earlier, last = set(), set(), set()
    for names in fields.names:
        written = [keys for keys in names if _is_written(record_of(writer), keys)]
        wanted.update(written or names)
        earlier.update(written[:-1])
        last.update(written[-1:])
    resolution = _Resolution(earlier - last, fields.closed)
    record = resolution.record(writer, versions, wanted - {(RECORD_NAME,)}, ())
    if (RECORD_NAME,) in wanted and RECORD_NAME not in record.keys:
        record.constants[RECORD_NAME] = writer.full_name
    return Resolved(record, resolution.complete)


def _is_written(record: Record, keys: Keys) -> bool:
    member = record.members.get(keys[0])
    if member and member.record and not member.is_map and keys[1:]:
        return _is_written(member.record, keys[1:])
    return keys[0] in record.keys


class _Resolution:
    def __init__(self, before_aliases: Collection[Keys], closed: bool) -> None:
        self._before_aliases = before_aliases
        self._closed = closed
        self.complete = True

    def record(
        self, writer: Descriptor, versions: Sequence[Descriptor], wanted: Iterable[Keys], at: Keys
    ) -> Record:
        below: dict[str, list[Keys]] = {}
        for first, *rest in sorted(wanted):
            below.setdefault(first, []).extend([tuple(rest)] if rest else [])
        own = record_of(writer)
        members = dict(own.members)
        constants: dict[str, Any] = {}
        for key in (key for key in below if key not in own.keys):
            other = next((v.fields_by_name[key] for v in versions if key in v.fields_by_name), None)
            same = writer.fields_by_number.get(other.number) if other else None
            if other is None:
                self.complete = False
            elif same is None:
                if (default := default_of(Member(other))) is not None:
                    constants[key] = default
            elif _family(same) == _family(other):
                members[key] = Member(same)
                if same.name not in below:
                    members.pop(same.name, None)
        for key in below.keys() & members.keys():
            member = members[key]
            if below[key] and member.record and not member.is_map:
                fields = (v.fields_by_number.get(member.field.number) for v in versions)
                inner = [field.message_type for field in fields if field and field.message_type]
                record = self.record(member.record.descriptor, inner, below[key], (*at, key))
                member = replace(member, resolved=record)
            members[key] = replace(member, default_is_absent=(*at, key) in self._before_aliases)
        # A oneof's name is no key that a producer sent, so a closed contract need not declare it.
        oneofs = tuple(key for key in own.oneofs if key in below or not self._closed)
        return Record(writer, members, oneofs, constants)


def _family(field: FieldDescriptor) -> tuple[object, bool]:
    """Types of one family can replace each other. Any other change reuses the number."""
    plain = (field.TYPE_INT32, field.TYPE_INT64, field.TYPE_UINT32, field.TYPE_UINT64)
    zigzag = (field.TYPE_SINT32, field.TYPE_SINT64)
    family = next((kinds for kinds in (plain, zigzag) if field.type in kinds), field.type)
    return family, field.is_repeated

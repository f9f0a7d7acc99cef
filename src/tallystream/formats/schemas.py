"""What the formats that have schemas share."""

from collections.abc import Mapping, Sequence

from tallystream.project.model import Field
from tallystream.project.types import Type

RECORD_NAME = "_record"
"""The key under which a message has the full name of its type, if a field reads it."""

Leaves = Mapping[tuple[str, ...], Type]
"""The keys that lead to each value of one type of message, with the value's type."""


class BadSchema(Exception):
    """A schema that cannot be used. The message says why."""


def fields_of(records: Sequence[Leaves]) -> dict[str, Field]:
    """The fields of a stream that has these types of message."""
    leaves = _merged(records)
    if len(records) > 1:
        leaves = {(RECORD_NAME,): Type("string"), **leaves}
    taken = {keys[0] for record in records for keys in record}
    fields = {}
    for keys, kind in leaves.items():
        label = ".".join(keys)
        own = label.lstrip("_") or "value"
        while own != label and (own in taken or own in fields):
            own += "_"
        fields[own] = Field.model_validate(
            {"type": kind} | ({} if own == label else {"path": list(keys)})
        )
    return fields


def _merged(records: Sequence[Leaves]) -> dict[tuple[str, ...], Type]:
    """The values of all types of message. One that some of them lack is optional."""
    merged = {}
    every = dict.fromkeys(keys for record in records for keys in record)
    parents = {keys[:depth] for keys in every for depth in range(1, len(keys))}
    for keys in every:
        if any(keys[:depth] in every for depth in range(1, len(keys))):
            continue
        found = [record[keys] for record in records if keys in record]
        # A key that holds a record in one type and a single value in another can be anything.
        kind = Type("any") if keys in parents else common_type({each.required for each in found})
        optional = len(found) < len(records) or any(each.optional for each in found)
        merged[keys] = kind.nullable if optional else kind
    return merged


def common_type(kinds: set[Type]) -> Type:
    if kinds == {Type("int"), Type("float")}:
        return Type("float")
    return kinds.pop() if len(kinds) == 1 else Type("any")

"""What the formats that have schemas share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tallystream.project.model import Field, Project
from tallystream.project.types import Type

RECORD_NAME = "_record"
"""The key under which a message has the full name of its type, if a field reads it."""

Leaves = Mapping[tuple[str, ...], Type]
"""The keys that lead to each value of one type of message, with the value's type."""


class BadSchema(Exception):
    """A schema that cannot be used. The message says why."""


def undeclared_fields(
    project: Project,
    name: str,
    applied: Mapping[str, Any] | None,
    from_file: Callable[[], dict[str, Field]],
    from_registry: Callable[[], dict[str, Field]],
) -> dict[str, Field]:
    """The fields of a stream that declares none. Either function may raise BadSchema.

    A schema file gives them. Otherwise the `applied` fields do, so that no command but the first
    needs the registry. Without those, the registry's latest schema for the topic does.
    """
    stream = project.streams[name]
    if applied and not stream.avro_schema:
        return {label: Field.model_validate(field) for label, field in applied.items()}
    try:
        if stream.avro_schema:
            return from_file()
        if stream.topic and project.registry.get("url"):
            return from_registry()
        cause = "it has no schema"
    except BadSchema as error:
        cause = str(error)
    remedy = "Give `fields`, a `schema` file, or a topic whose schema is in `registry.url`."
    raise project.error(("streams", name), f"cannot tell the stream's fields: {cause}. {remedy}")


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

"""Recognises Segment's calls, as its SDKs send them or as its warehouse tables hold them."""

from collections.abc import Sequence
from dataclasses import replace

from tallystream.authoring.choices import Known
from tallystream.authoring.column import Column, first_given, free_name
from tallystream.authoring.keys import Key
from tallystream.authoring.people import Person
from tallystream.authoring.private import as_private
from tallystream.authoring.times import first_time
from tallystream.formats.field_names import is_money
from tallystream.project.model import Field
from tallystream.project.types import MAX_PLACES, Type

_CALLS = {"track", "identify", "page", "screen", "group", "alias"}
_TIMES = ("timestamp", "originalTimestamp", "receivedAt", "sentAt")
"""`timestamp` is corrected for the device's clock, where Segment has handled the call."""
_COMMON = {
    **dict.fromkeys(("messageId", "type", "event", "name", "userId", "anonymousId"), "string?"),
    **dict.fromkeys(_TIMES, "timestamp?"),
}
_PRIVATE = {"context.ip": "string?", "traits": "any?", "context.traits": "any?"}
_USUAL = {
    **dict.fromkeys(("properties.order_id", "properties.currency"), "string?"),
    **dict.fromkeys(("context.page.path", "context.campaign.source"), "string?"),
    "properties.revenue": "decimal(2)?",
}
"""For a project that has no sample."""
_LEFT_OUT = {"integrations", "_metadata", "writeKey"}
"""How a call is delivered. The stream stores no text, so none of this is kept."""


def is_segment(columns: Sequence[Column]) -> bool:
    """For calls in JSON."""
    named = {column.name: column for column in columns}
    calls = set(named["type"].counts) if "type" in named else set()
    marks = {"messageId", "anonymousId", "userId"} & named.keys()
    is_call = bool(calls) and len(calls & _CALLS) * 2 > len(calls)
    return {"messageId", "anonymousId"} <= marks or bool(
        marks - {"messageId"} and is_call and ("messageId" in marks or "properties" in _tops(named))
    )


def usual_columns() -> list[Column]:
    return [_empty(name, kind, 0) for name, kind in _USUAL.items()]


def call_columns(columns: Sequence[Column]) -> list[Column]:
    """Every call's fields, then the sample's. Each is optional, since the calls differ."""
    rows, named = len(columns[0].values), {column.name: column for column in columns}
    found = []
    for name, kind in _COMMON.items():
        column = named.pop(name, None) or _empty(name, kind, rows)
        unit = column.field.unit if name in _TIMES else None
        found.append(replace(column, field=Field(type=Type.parse(kind), unit=unit)))
    found += [as_private(_empty(name, kind, rows)) for name, kind in _PRIVATE.items()]
    for name, column in named.items():
        is_covered = any(f"{name}.".startswith(f"{private}.") for private in _PRIVATE)
        is_parent = any(it.startswith(f"{name}.") for it in _PRIVATE)
        if not (is_covered or is_parent or column.keys[0] in _LEFT_OUT):
            found += [lenient(column)] * (column.kind != "object" or any(column.values))
    return found


def known_of_calls(columns: Sequence[Column]) -> Known:
    named = {column.name: column for column in columns}
    times = [named[name] for name in _TIMES]
    time = first_time(times, free_name("event_time", columns), "_sent_at")
    if named["messageId"].filled == 1 or not named["messageId"].values:
        key = Key(["messageId"], "An SDK sends a call again with the same id. It counts once.")
    else:
        why = (
            "Some calls of the sample have no messageId, so a call that is sent again counts twice."
        )
        key = Key([], why, "messageId", is_doubtful=True)
    people, doubts = _people(named["userId"], named["anonymousId"], columns)
    usual = [it for it in columns if it.name in _USUAL and not it.values and it.kind == "string"]
    by = [named["event"], named["type"], *(it for it in usual if not it.is_label)]
    return Known(time, key, people, by, doubts, named["event"])


def known_of_table(columns: Sequence[Column]) -> Known | None:
    """For an export of a warehouse's table, such as `tracks` or `pages`."""
    named = {column.name.lower(): column for column in columns}
    if not {"id", "anonymous_id", "received_at"} <= named.keys():
        return None
    key = Key([named["id"].name], "This is the call's messageId. A call counts once.")
    people: list[Person] = []
    doubts: list[str] = []
    if "user_id" in named and named["user_id"].counts and named["anonymous_id"].counts:
        people, doubts = _people(named["user_id"], named["anonymous_id"], columns)
    return Known(None, key if named["id"].filled == 1 else None, people, [], doubts)


def _people(
    user: Column, anonymous: Column, columns: Sequence[Column]
) -> tuple[list[Person], list[str]]:
    texts = [it.sql if it.kind == "string" else f"toString({it.sql})" for it in (user, anonymous)]
    either = Column(
        free_name("person", columns),
        Field(type=Type("string", optional=True)),
        first_given([user, anonymous]),
        f"coalesce(nullIf({texts[0]}, ''), nullIf({texts[1]}, ''))",
    )
    doubt = (
        f"The person is {user.name}, or else {anonymous.name}. Someone who signs in counts as two "
        "people, so give `erase` both ids."
    )
    return [Person(either, "people"), Person(user, "users"), Person(anonymous, "visitors")], [doubt]


def _tops(named: dict[str, Column]) -> set[str]:
    return {name.partition(".")[0] for name in named}


def _empty(name: str, kind: str, rows: int) -> Column:
    return Column(name, Field(type=Type.parse(kind)), [None] * rows)


def lenient(column: Column) -> Column:
    """Each SDK spells ids in its own way, and JavaScript computes money in floating point."""
    kind, places = column.field.type.nullable, column.places
    if kind.kind == "uuid" or (column.is_label and kind.kind == "int"):
        kind = Type("string", optional=True)
    elif kind.kind == "decimal" and is_money(column.name):
        kind, places = replace(kind, places=MAX_PLACES), places or kind.places
    return replace(column, field=column.field.model_copy(update={"type": kind}), places=places)

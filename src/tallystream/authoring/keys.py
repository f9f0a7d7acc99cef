"""Chooses the field by which a message that arrives twice counts once."""

from collections.abc import Sequence
from dataclasses import dataclass

from tallystream.authoring.column import Column
from tallystream.authoring.people import identifies_person
from tallystream.formats.field_names import terms

MIN_FOR_KEY = 10
"""A sample with fewer messages than this is too small to confirm a key."""

_OF_THE_MESSAGE = ("insert", "message", "msg", "event", "record", "row")
_OF_THE_FILE = ("data", "export", "sample", "raw", "log", "logs", "dataset", "stream", "history")


@dataclass(frozen=True)
class Key:
    columns: list[str]
    why: str
    possible: str | None = None
    """Distinct in the sample, but not named as a message's own id is."""
    is_doubtful: bool = False


def subject_of(stream: str) -> str:
    """What one message is: an `order` in shop_orders_export, or in orders_v2."""
    nouns = [it for it in terms(stream) if it not in (*_OF_THE_FILE, "v") and not it.isdecimal()]
    return nouns[-1].removesuffix("s") if nouns else ""


def choose_key(stream: str, columns: Sequence[Column], messages: int, time: Column | None) -> Key:
    """`messages` is the number that are no exact repeat of another."""
    ids = [
        column
        for column in columns
        if column.filled == 1 and not column.field.private
        if column.is_label or column.kind == "uuid"
    ]
    own = [column for column in ids if _names_the_message(column, stream, time)]
    # A random id stays distinct beyond the sample. A counter may start again on each device.
    own.sort(key=lambda column: (column.kind in ("int", "uint"), column.name.count(".")))
    distinct = [column for column in ids if len(column.counts) == messages >= MIN_FOR_KEY]
    if key := next((column for column in own if column in distinct), None):
        why = (
            f"No two different messages of the sample share a value of {key.name}, so it is the "
            "key: messages with the same one count once."
        )
        return Key([key.name], why)
    possible = next((it.name for it in distinct if not identifies_person(it)), None)
    repeating = next((column for column in own if len(column.counts) < messages), None)
    why = "no field is named like an id and distinct throughout the sample"
    if repeating:
        why = (
            f"different messages share a value of {repeating.name}. If they are versions of one "
            "row, make it the `key` and add `version`"
        )
    elif messages < MIN_FOR_KEY:
        possible = own[0].name if own else None
        why = f"the sample is too small to show that {possible or 'any field'} is one"
    elif possible:
        why = f"{possible} is distinct in the sample, but perhaps by chance"
    why = f"There is no key, so every message counts, also one that repeats another: {why}."
    return Key([], why, possible, bool(repeating or possible))


def _names_the_message(column: Column, stream: str, time: Column | None) -> bool:
    """Such as `id`, `event_id`, or `order_id` in orders. `user_id` can be distinct by chance."""
    *before, last = column.own_terms
    if column.keys == ("_id", "$oid"):
        return True
    if before[-1:] in (["row"], ["record"]) and column.kind == "int":
        # Each export numbers its rows from the start.
        return False
    parent = column.name.rpartition(".")[0]
    # An `event` that does not hold the message's time is what the message is about.
    if parent == "event" and not (time and time.name.startswith("event.")):
        return False
    if last not in ("id", "uuid", "guid"):
        return False
    if before[-1:] == [subject_of(stream)]:
        return True
    return column.is_of_message and (not before or before[-1] in _OF_THE_MESSAGE)

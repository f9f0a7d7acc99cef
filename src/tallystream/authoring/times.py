"""Chooses the time at which an event happened, among a sample's times."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any

from tallystream.authoring.amounts import is_quantity
from tallystream.authoring.column import IDS, MOSTLY, Column, first_given, free_name, names
from tallystream.authoring.keys import subject_of
from tallystream.authoring.people import identifies_person
from tallystream.authoring.time_formats import parsed_time, with_clock
from tallystream.formats.field_names import is_moment, terms
from tallystream.formats.guess import PER_SECOND, epoch_unit
from tallystream.project.model import Field
from tallystream.project.types import Type


class Meaning(IntEnum):
    """What a time is by its name, from the likeliest to be the event's own to the least likely."""

    OWN = 0
    BEGUN = 1
    UNKNOWN = 2
    RECEIVED = 3
    CHANGED = 4
    ENDED = 5
    OF_ANOTHER_THING = 6
    COPIED = 7


_TIME_WORDS = re.compile(
    r"at|on|t|ts|dt|utc|gmt|iso|when|epoch|unix|date|day|time|datetime|timestamp|tstamp|stamp|"
    r"dttm|"
    r"s|ms|us|ns|millis|micros|nanos?|seconds|local|number|long|\d+"
)
_OWN = re.compile("event|occurred|occurrence|happened|derived|observed|logged|recorded|measured")
_WORDS = {
    Meaning.COPIED: "fivetran|airbyte|sdc|synced|etl|export(ed)?|extracted|load(ed)?|snapshot",
    Meaning.OF_ANOTHER_THING: (
        "birth|birthday|born|dob|expires?|expiry|expiration|due|deadline|scheduled|planned|"
        "estimated|expected|next|previous|prev|first|until|valid|trial|renewal|signup|joined|"
        "registered|registration|install|user|customer|account|member|session"
    ),
    Meaning.CHANGED: "updated?|modified|mtime|changed|edited|last",
    Meaning.ENDED: (
        "end|ended|stop|stoptime|finish(ed)?|completed|closed|dropoff|drop|arrival|ship|shipped|"
        "shipping|delivered|delivery|cancell?ed|deleted|refunded|returned|resolved|approved"
    ),
    Meaning.RECEIVED: (
        "received|sent|upload(ed)?|collector|server|processed|processing|ingest(ed|ion)?|inserted"
    ),
    Meaning.BEGUN: (
        "created?|creation|ctime|placed|order(ed)?|purchased?|invoice|transaction|sale|sold|"
        "start(ed)?|begin|opened|pickup|departure|posted|published|submitted|requested|original"
    ),
}
_MEANINGS = {meaning: re.compile(pattern) for meaning, pattern in _WORDS.items()}
_COMPARED = 200
"""The messages in which two times are compared."""
_DAY = 86_400


def with_unnamed_epoch(columns: Sequence[Column]) -> list[Column]:
    """Where nothing else is a time, a number of the right size is one, whatever its name."""
    if any(_is_time(column) or parsed_time(column, "") for column in columns):
        return list(columns)
    now = datetime.now(UTC).timestamp()
    for column in columns:
        is_number = column.kind in ("int", "float") and column.filled == 1
        is_number &= not (column.is_label or is_quantity(column))
        is_number &= not (column.field.private or identifies_person(column))
        unit = epoch_unit(column.counts, recent=True) if is_number else None
        if unit and len(column.counts) > 1 and max(column.counts) / PER_SECOND[unit] <= now + _DAY:
            field = column.field.model_copy(update={"type": Type("timestamp"), "unit": unit})
            return [replace(it, field=field) if it is column else it for it in columns]
    return list(columns)


def choose_time(stream: str, columns: Sequence[Column]) -> tuple[Column | None, list[str]]:
    """The time, and what is uncertain about it."""
    name = free_name("event_time", columns)
    sources = {column: column for column in columns if _is_time(column)}
    sources |= {time: it for it in columns if (time := parsed_time(it, name))}
    subject = subject_of(stream)
    meanings = {time: _meaning(source, subject, columns) for time, source in sources.items()}
    too_late = {time for time in sources if _is_too_late(time, sources[time], meanings)}

    def rank(time: Column) -> tuple[Any, ...]:
        source, meaning = sources[time], meanings[time]
        is_doubtful = time in too_late or meaning >= Meaning.OF_ANOTHER_THING
        return (
            is_doubtful,
            max(meaning, Meaning.UNKNOWN),
            time.filled < 0.99,
            time.kind == "date" or time.expression is not None,
            meaning,
            source.name.count("."),
            not source.has(_OWN),
            len(source.terms),
        )

    ranked = sorted(sources, key=rank)
    time = next((time for time in ranked if time.filled >= MOSTLY), None)
    if time is None:
        return None, list(_why_none(columns, [sources[it] for it in ranked]))
    doubts = []
    if others := [sources[it] for it in ranked if it is not time]:
        doubts += [f"The time is {sources[time].name}. The other times are {names(others, 12)}."]
    if too_late - {time}:
        later = names([sources[it] for it in ranked if it in too_late and it is not time])
        doubts += [f"{later} lies after the message was made, so it is not when it happened."]
    if rank(time)[0] or meanings[time] >= Meaning.CHANGED:
        doubts += [f"{sources[time].name} may not be when the event happened, but none is better."]
    if time.field.unit and not is_moment(time.name):
        doubts += [f"Only the size of its numbers suggests that {time.name} is a time."]
    if time.filled < 1 and time.field.type.optional:
        fallbacks = [
            it for it in ranked if it.filled == 1 and not rank(it)[0] and not it.expression
        ]
        if fallbacks and not time.expression and fallbacks[0].kind == time.kind:
            doubts += [f"Where {time.name} is empty, {fallbacks[0].name} is taken."]
            return first_time([time, fallbacks[0]], name), doubts
        doubts += [f"A message in which {sources[time].name} is empty is rejected."]
    joined = with_clock(time, columns, name) if time.kind == "date" else None
    return joined or time, doubts


def first_time(times: Sequence[Column], name: str, *last: str) -> Column:
    """A column that holds the first of some times that a message has."""
    expression = f"coalesce({', '.join([*(time.sql for time in times), *last])})"
    return Column(name, Field(type=times[0].field.type.required), first_given(times), expression)


def _is_time(column: Column) -> bool:
    return column.kind in ("timestamp", "date") and not column.field.private and column.filled > 0


def _meaning(column: Column, subject: str, columns: Sequence[Column]) -> Meaning:
    """`subject` is what the stream is about: `signup_date` is the event's own time in signups."""
    qualifiers = [term for term in column.own_terms if not _TIME_WORDS.fullmatch(term)]
    if _describes_another_thing(column, subject, columns):
        return Meaning.OF_ANOTHER_THING
    qualifiers = [term for term in qualifiers if term != subject]
    for meaning, pattern in _MEANINGS.items():
        if any(map(pattern.fullmatch, qualifiers)):
            return meaning
    return (
        Meaning.OWN if not qualifiers or any(map(_OWN.fullmatch, qualifiers)) else Meaning.UNKNOWN
    )


def _describes_another_thing(column: Column, subject: str, columns: Sequence[Column]) -> bool:
    """As `repo.created_at` does, in an object that has an id of its own."""
    parent = column.name.rpartition(".")[0]
    if column.is_of_message or subject in terms(parent):
        return False
    beside = (it for it in columns if it.name.rpartition(".")[0] == parent)
    return any(IDS.fullmatch(it.terms[-1]) for it in beside)


def _is_too_late(time: Column, source: Column, meanings: dict[Column, Meaning]) -> bool:
    """Whether it is mostly in the future, or later than the message was changed or received."""
    own = _seconds(time)
    bounds: list[list[float | None]] = [[datetime.now(UTC).timestamp()] * len(own)]
    is_sure = meanings[time] == Meaning.OWN and "." not in source.name
    if meanings[time] <= Meaning.UNKNOWN and (not is_sure or "event" in source.terms):
        # A device's clock can run ahead of the server that receives its events.
        trusted = [Meaning.CHANGED] if is_sure else [Meaning.CHANGED, Meaning.RECEIVED]
        trusted += [Meaning.BEGUN] * ("." in source.name or "event" in source.terms)
        bounds += [
            _seconds(other)
            for other, meaning in meanings.items()
            if meaning in trusted and other is not time and "." not in other.name
        ]
    for bound in bounds:
        pairs = [(a, b) for a, b in zip(own, bound, strict=True) if a and b]
        if sum(a > b + _DAY for a, b in pairs) * 2 > len(pairs):
            return True
    return False


def _seconds(column: Column) -> list[float | None]:
    return [_second(value, column.field.unit) for value in column.values[:_COMPARED]]


def _second(value: Any, unit: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if unit:
            return float(value) / PER_SECOND[unit]
        return datetime.fromisoformat(str(value)[:19]).replace(tzinfo=UTC).timestamp()
    return None


def _why_none(columns: Sequence[Column], sparse: Sequence[Column]) -> Iterator[str]:
    yield "No field holds the time, so an event is placed at the time it was sent or loaded."
    if sparse:
        yield f"These times are empty too often to place an event: {names(sparse)}."
    unread = [
        column
        for column in columns
        if is_moment(column.terms[-1]) and column not in sparse and column.filled >= MOSTLY
    ]
    if unread:
        yield f"Named like a time, but in no form that is known: {names(unread)}."

"""Chooses a sample's likely time, key, breakdowns and metrics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tallystream.authoring.columns import MOSTLY, Column, Profile
from tallystream.authoring.starters import Starter, StarterCohort, is_actor, starters
from tallystream.formats.guess import words

MIN_FOR_KEY = 10
"""A sample with fewer messages than this is too small to confirm a key."""
MAX_BY = 5

_WHEN_IT_HAPPENED = ("occurred", "event", "timestamp", "time", "ts", "created", "started", "date")
_ANOTHER_TIME = re.compile("updated|modified|expires|expiry|due|birth|ended|end|ingested|snapshot")
_OF_THE_MESSAGE = ("event", "message", "msg", "record", "row")
_PERSONAL = re.compile("email|phone|password|token|secret|ssn|iban|ip|address")


@dataclass(frozen=True)
class Choices:
    time: Column | None
    key: Column | None
    possible_keys: list[Column]
    """Distinct in the sample, but not named as a message's own id is."""
    repeating_id: Column | None
    """Named as a message's own id is, but shared by messages that differ."""
    by: list[Column]
    metrics: list[Starter]
    cohorts: list[StarterCohort]
    personal: list[Column]


def choose(stream: str, profile: Profile) -> Choices:
    columns = profile.columns
    ids = [c for c in columns if c.filled == 1 and (c.is_label or c.kind == "uuid")]
    own = [column for column in ids if _names_the_message(column, stream)]
    distinct = [c for c in ids if len(c.counts) == profile.distinct >= MIN_FOR_KEY]
    key = next((column for column in own if column in distinct), None)
    personal = [
        c for c in columns if c.kind == "string" and any(map(_PERSONAL.fullmatch, c.words[-2:]))
    ]
    public = [column for column in columns if column is not key and column not in personal]
    time = _time(columns)
    return Choices(
        time,
        key,
        [column for column in distinct if not is_actor(column)],
        next((column for column in own if len(column.counts) < profile.distinct), None),
        _breakdowns(public),
        *starters(stream, public, timed=time is not None),
        personal,
    )


def _time(columns: Sequence[Column]) -> Column | None:
    def rank(column: Column) -> tuple[bool, bool, bool, int]:
        named = [rank for rank, word in enumerate(_WHEN_IT_HAPPENED) if word in column.words]
        other = any(map(_ANOTHER_TIME.fullmatch, column.words))
        return (
            column.filled < 0.99,
            other,
            column.kind == "date",
            min(named, default=len(_WHEN_IT_HAPPENED)),
        )

    times = [c for c in columns if c.kind in ("timestamp", "date") and c.filled >= MOSTLY]
    return min(times, key=rank, default=None)


def _names_the_message(column: Column, stream: str) -> bool:
    """Such as `id`, `event_id`, or `order_id` in orders. `user_id` can be distinct by chance."""
    *before, last = column.words
    if last not in ("id", "uuid", "guid"):
        return False
    own = [*_OF_THE_MESSAGE, *(word.removesuffix("s") for word in words(stream)[-1:])]
    return not before or before[-1] in own


def _breakdowns(columns: Sequence[Column]) -> list[Column]:
    def is_category(column: Column) -> bool:
        rows = column.counts.total()
        few = len(column.counts) <= max(3, min(rows // 2, 200), rows // 50)
        short = all(len(str(value)) <= 60 for value in column.counts)
        return few and short and column.filled >= 0.5 and not is_actor(column)

    def is_named(column: Column) -> bool:
        return column.is_label or column.words[-1] in ("status", "type", "level", "grade")

    def sameness(column: Column) -> float:
        return max(column.counts.values()) / column.counts.total()

    found = [
        column
        for column in columns
        if (column.kind in ("string", "bool") or (column.kind == "int" and is_named(column)))
        and is_category(column)
    ]
    # One value in the sample is still a category if there is no better one.
    found = [column for column in found if len(column.counts) > 1] or found
    found.sort(key=lambda c: (c.is_label, c.kind == "bool", sameness(c) * (c.kind == "bool")))
    return found[:MAX_BY]

"""Puts together the guesses about one fact: its time, key, person, breakdowns and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tallystream.authoring.amounts import Money, currency_of, find_money
from tallystream.authoring.breakdowns import choose_breakdowns, event_name
from tallystream.authoring.column import Column
from tallystream.authoring.keys import Key, choose_key
from tallystream.authoring.people import Person, choose_people
from tallystream.authoring.private import holds_addresses
from tallystream.authoring.starters import Starter, StarterCohort, activity, group_of, starters
from tallystream.authoring.times import choose_time


@dataclass(frozen=True)
class Known:
    """What is known for a kind of message, such as Segment's calls, and need not be guessed."""

    time: Column | None = None
    key: Key | None = None
    people: list[Person] = field(default_factory=list)
    by: list[Column] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    event: Column | None = None
    """The column that says what happened."""


@dataclass(frozen=True)
class Choices:
    name: str
    """The fact's name."""
    columns: list[Column]
    """The fields that are not private."""
    time: Column | None
    key: Key
    person: Column | None
    money: Money | None
    by: list[Column]
    metrics: list[Starter]
    cohorts: list[StarterCohort]
    doubts: list[str]
    each: str | None = None
    """The list whose elements are the rows."""
    item_fields: Sequence[Column] = ()

    @property
    def computed(self) -> list[Column]:
        return [column for column in (self.time, self.person) if column and column.expression]


def choose(name: str, columns: Sequence[Column], messages: int, known: Known) -> Choices:
    """`messages` is the number that are no exact repeat of another."""
    public = [column for column in columns if not column.field.private]
    time, about_time = (known.time, []) if known.time else choose_time(name, columns)
    key = known.key or choose_key(name, columns, messages, time)
    people, about_people = (known.people, []) if known.people else choose_people(name, columns)
    person = people[0].column if people else None
    about_people += [
        f"{column.name} holds email or IP addresses, and is stored since it is a person's id."
        for column in (each.column for each in people)
        if any(it.name == column.name for it in public) and holds_addresses(column)
    ]
    event = known.event or event_name(public)
    money = find_money(name, public, event)
    metrics = starters(name, public, people, money)
    cohorts: list[StarterCohort] = []
    if time and person and (known.people or max(person.counts.values()) > 1):
        more, cohorts = activity(name, people[0])
        metrics += more
    ids = {*key.columns, *(each.column.name for each in people)}
    plain = [it for it in public if it.name not in ids and not group_of(it)]
    plain = [it for it in plain if not (time and time.is_computed_from(it))]
    currency = currency_of(public) if money else None
    first = known.by or [it for it in (event, currency) if it and 1 < len(it.counts) <= 500]
    doubts = [*known.doubts, *about_time, *[key.why] * key.is_doubtful, *about_people]
    doubts += money.doubts if money else []
    by = choose_breakdowns(plain, first)
    return Choices(name, public, time, key, person, money, by, metrics, cohorts, doubts)

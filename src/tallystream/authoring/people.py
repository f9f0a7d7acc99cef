"""Chooses the column that says whose event it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallystream.authoring.column import IDS, Column, free_name, last_term, names
from tallystream.project.model import Field
from tallystream.project.types import Type

PEOPLE = re.compile(
    "user|customer|cust|member|person|student|player|buyer|shopper|subscriber|patient|rider|"
    "passenger|guest|actor|author|reviewer|donor|employee|learner"
)
_SUFFIX = "id|uuid|guid|uid|key|no|nr|num|number|code|hash"
_KINDS = [
    re.compile(pattern)
    for pattern in (
        "(.* )?(?P<who>distinct) id",
        f"(?!domain |network )(.* )?(?P<who>{PEOPLE.pattern})( unique)? ({_SUFFIX})|uid",
        f"(?P<who>{PEOPLE.pattern})",
        f"(.* )?((?P<who>{PEOPLE.pattern}) (login|handle|screen name)|user name|username)",
        f"(.* )?(?P<who>visitor|anonymous|anon|pseudo|amplitude|principal|user) ({_SUFFIX})"
        "|visitor",
        f"(.* )?(?P<who>account|client) ({_SUFFIX})|account|client",
        f"(.* )?(?P<who>device|cookie|browser|install|installation) ({_SUFFIX})",
    )
]
"""The names of a person's id, from the surest to the least sure."""
_ANONYMOUS = 4
_PLURALS = {
    **dict.fromkeys(("distinct", "principal", ""), "users"),
    **dict.fromkeys(("anonymous", "anon", "pseudo", "amplitude", "cookie", "browser"), "visitors"),
    "cust": "customers",
    "person": "people",
}
_DETAIL = re.compile(f"(.* )?e?mail( address)?|(?P<who>{PEOPLE.pattern}) name")
_RARELY_FILLED = 0.2


@dataclass(frozen=True)
class Person:
    column: Column
    plural: str


def identifies_person(column: Column) -> bool:
    return _kind(column) is not None


def find_people(stream: str, columns: Sequence[Column]) -> list[Person]:
    """The columns that identify people, the likeliest to be the event's person first."""
    ranked = []
    for column in columns:
        if column.field.private or column.counts.keys() <= {""}:
            continue
        if found := _kind(column):
            kind, who = found
            who = "visitor" if (kind, who) == (_ANONYMOUS, "user") else who
        elif IDS.fullmatch(column.name.lower()) and (who := _subject(stream)) and _is_id(column):
            kind = 1
        else:
            continue
        qualified = max(len(column.own_terms), 2)
        rank = (column.filled < _RARELY_FILLED, kind, qualified, -round(column.filled, 1))
        ranked.append((rank, Person(column, _plural(who))))
    return [person for _, person in sorted(ranked, key=lambda pair: pair[0])]


def choose_people(stream: str, columns: Sequence[Column]) -> tuple[list[Person], list[str]]:
    """As `find_people`, and what is uncertain. With no id, a private detail's hash stands in."""
    if people := find_people(stream, columns):
        people[0] = replace(people[0], column=_without_blanks(people[0].column))
        person, *others = (each.column for each in people)
        doubts = [f"The person is {person.name}. It could also be {names(others)}."] * bool(others)
        if person.filled < 0.9:
            share = f"{1 - person.filled:.0%}"
            doubts += [f"{person.name} is empty in {share} of the sample, which counts as no one."]
        return people, doubts
    for column in columns:
        found = _DETAIL.fullmatch(" ".join(column.own_terms))
        if found and column.field.private and column.kind == "string" and column.filled >= 0.5:
            name = free_name(f"{column.name.replace('.', '_')}_hash", columns)
            hashed = f"hex(SHA256(nullIf({column.sql}, '')))"
            derived = Column(name, Field(type=Type("string", True)), column.values, hashed)
            doubt = (
                f"No id names the person, so {name} is a hash of the private {column.name}. "
                "Give `erase` that hash."
            )
            return [Person(derived, _plural(found["who"] or ""))], [doubt]
    return [], []


def _without_blanks(column: Column) -> Column:
    """An empty id is no person."""
    if "" not in column.counts:
        return column
    values = [None if value == "" else value for value in column.values]
    return replace(column, values=values, expression=f"nullIf({column.sql}, '')")


def _kind(column: Column) -> tuple[int, str] | None:
    phrase = " ".join(column.own_terms)
    for kind, pattern in enumerate(_KINDS):
        if _is_id(column) and (found := pattern.fullmatch(phrase)):
            return kind, found["who"] or ""
    return None


def _is_id(column: Column) -> bool:
    return column.kind in ("string", "uuid", "int", "uint")


def _subject(stream: str) -> str:
    last = last_term(stream).removesuffix("s")
    return last if PEOPLE.fullmatch(last) else ""


def _plural(who: str) -> str:
    return _PLURALS.get(who, f"{who}s")

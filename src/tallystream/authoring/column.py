"""One field of a sample, with its values."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tallystream.formats.field_names import MINOR_UNITS, terms, words
from tallystream.project.elements import ITEM
from tallystream.project.model import Field

MOSTLY = 0.75
"""If this share of messages has one form, the rest count as broken."""
CODES = re.compile("no|nr|num|number|code|sku|zip|postcode|phone|ean|isbn|iban|ref|version")
IDS = re.compile("id|uuid|guid|uid|oid|key|pk")

_WRAPPERS = re.compile(
    "data|payload|properties|props|event|meta|metadata|header|headers|body|detail|details|"
    f"attributes|context|message|record|source|fields|params|json|value|{ITEM}"
)
_SQL_TOKEN = re.compile(r"'[^']*'|`[^`]*`|[\w.]+")
_SQL_WORDS = re.compile("null|true|false|not|case|select|interval|distinct|all|inf|nan|cast|with")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    field: Field
    values: Sequence[Any]
    """One for each message; None where it has none."""
    expression: str | None = None
    """For a column that is no field, but computed from fields."""
    places: int | None = None
    """For an amount that was computed in floating point, the places to round it to."""

    @property
    def kind(self) -> str:
        return self.field.type.kind

    @cached_property
    def words(self) -> list[str]:
        return words(self.name) or [self.name]

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return terms(self.name) or (self.name,)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.field.keys(self.name)

    @cached_property
    def own_terms(self) -> tuple[str, ...]:
        """Without those of wrappers such as `payload`, which say nothing about the value."""
        *parents, last = self.name.split(".")
        named = [key for key in parents if not _WRAPPERS.fullmatch(key.lower())]
        return terms(".".join([*named, last])) or self.terms

    @property
    def is_of_message(self) -> bool:
        """Whether it describes the message, and not something in it, as `user.id` does."""
        return all(_WRAPPERS.fullmatch(key.lower()) for key in self.name.split(".")[:-1])

    @cached_property
    def counts(self) -> Counter[Any]:
        """How often each single value occurs."""
        try:
            counts = Counter(self.values)
        except TypeError:
            counts = Counter(v for v in self.values if not isinstance(v, list | dict))
        del counts[None]
        return counts

    @cached_property
    def filled(self) -> float:
        return self.counts.total() / max(1, len(self.values))

    @property
    def is_label(self) -> bool:
        """Whether its name says that it identifies something, and so is no quantity."""
        return is_label(self.name)

    @property
    def sql(self) -> str:
        plain = re.fullmatch(r"[\w.]+", self.name, re.ASCII)
        is_keyword = _SQL_WORDS.fullmatch(self.name.lower())
        return self.name if plain and not is_keyword else f"`{self.name}`"

    def is_computed_from(self, other: "Column") -> bool:
        return other.sql in _SQL_TOKEN.findall(self.expression or "")

    def has(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.terms))


def last_term(name: str) -> str:
    return (terms(name) or ("",))[-1]


def is_label(name: str) -> bool:
    last = last_term(name)
    return bool(IDS.fullmatch(last) or CODES.fullmatch(last))


def is_in_cents(name: str) -> bool:
    """Or in another minor unit of a currency."""
    return not set(terms(name)).isdisjoint(MINOR_UNITS)


def free_name(wanted: str, columns: Iterable[Column]) -> str:
    taken = {column.name.partition(".")[0] for column in columns}
    while wanted in taken:
        wanted += "_"
    return wanted


def first_given(columns: Sequence[Column]) -> list[Any]:
    """For each message, the first of these columns' values that is neither NULL nor empty."""
    rows = zip(*(column.values for column in columns), strict=True)
    return [next((value for value in row if value not in (None, "")), None) for row in rows]


def names(columns: Sequence[Column], most: int = 6) -> str:
    more = f" and {len(columns) - most} more" * (len(columns) > most)
    return ", ".join(column.name for column in columns[:most]) + more

"""Proposes which of a new stream's fields fill the columns of a fact that exists."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from tallystream.authoring.column import MOSTLY, Column
from tallystream.compiler.layout import FactLayout
from tallystream.formats.field_names import words
from tallystream.project.model import Fact
from tallystream.project.types import NUMBERS, Type

_ALIKE = 0.7
_CONVERTIBLE = ({"string", "uuid"}, {"string", "int", "uint"}, set(NUMBERS), {"date", "timestamp"})


@dataclass(frozen=True)
class Proposal:
    fact: FactLayout
    sources: dict[str, Column]
    """For the fact's columns that some field fits."""

    @property
    def share(self) -> float:
        """Of the columns beside the time, which nearly every stream can give."""
        return len(self.sources.keys() - {self.fact.time}) / max(1, len(self.fact.columns) - 1)


def propose(
    layout: FactLayout, fact: Fact, columns: Iterable[Column], time: Column | None
) -> Proposal:
    """A column goes by its own name, and by the names of the fields that fill it today."""
    pairs = [
        (
            _likeness(_names(target, fact), column) + 0.05 * (kind.kind == column.kind),
            target,
            column,
        )
        for column in columns
        for target, kind in layout.columns.items()
        if _fits(column.field.type, kind) and (target != layout.time or column.filled >= MOSTLY)
    ]
    sources: dict[str, Column] = {}
    for score, target, column in sorted(pairs, key=lambda pair: -pair[0]):
        if score >= _ALIKE and target not in sources and column not in sources.values():
            sources[target] = column
    if time:
        sources.setdefault(layout.time, time)
    return Proposal(layout, sources)


def best(proposals: Mapping[str, Proposal]) -> Proposal | None:
    """The fact that the stream most likely feeds, if it fills at least half of the columns."""
    found = max(proposals.values(), key=lambda each: (each.share, len(each.sources)), default=None)
    return found if found and found.share >= 0.5 else None


def _names(column: str, fact: Fact) -> set[str]:
    return {column, *(route.columns.get(column, column) for route in fact.routes.values())}


def _fits(given: Type, wanted: Type) -> bool:
    if bool(given.item) != bool(wanted.item):
        return False
    kinds = {given.kind, wanted.kind}
    return len(kinds) == 1 or any(kinds <= group for group in _CONVERTIBLE)


def _likeness(names: Iterable[str], column: Column) -> float:
    scores = [0.0]
    for name in names:
        if words(name) == column.words:
            return 1
        ours, theirs = (
            [w for w in each if w not in ("id", "at")] for each in (words(name), column.words)
        )
        if ours and theirs:
            within = set(ours) <= set(theirs) or set(theirs) <= set(ours)
            ratio = SequenceMatcher(None, "".join(ours), "".join(theirs)).ratio()
            scores.append(max(0.9 * ratio, within * (0.7 + 0.2 * ratio)))
    return max(scores)

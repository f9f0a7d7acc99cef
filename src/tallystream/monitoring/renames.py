"""Tells, from the keys that messages have and lack, whether a field has a new name.

No sample can prove that two keys mean the same, so the advice that follows says "if".
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tallystream.formats.field_names import words
from tallystream.ingest.key_sampler import Path
from tallystream.project.model import Field
from tallystream.storage.key_sets import KeySet, key_hash

_FAMILIES = ({"int", "uint", "float", "decimal"}, {"string", "uuid"}, {"date", "timestamp"})
_NESTED = ("array", "object")
_UNITS = {
    *("cent", "cents", "pence", "minor", "net", "gross", "usd", "eur", "gbp", "percent", "pct"),
    *("ns", "us", "micros", "ms", "milli", "millis", "s", "sec", "secs", "seconds", "minutes"),
    *("hours", "bytes", "kb", "mb", "gb"),
}
"""A name that gains or loses one of these words may well have changed its meaning too."""


@dataclass(frozen=True)
class Candidate:
    """A key that arrives in place of a field."""

    field: str
    path: Path
    is_likely: bool
    """Whether its type fits, and the samples or the two names speak for it."""
    likeness: float
    """The share of words that the names have in common."""


def candidates(
    name: str,
    field: Field,
    keys: Mapping[Path, Field],
    sets: Collection[KeySet],
    rejected: Collection[KeySet] = (),
) -> list[Candidate]:
    """The undeclared `keys` that may be the field's new name, the best first.

    For a required field, `rejected` has the key sets of the messages that it is missing in.
    """
    found = []
    for path, guessed in keys.items():
        having = [each for each in sets if key_hash(path) in each.undeclared]
        others = [each for each in sets if key_hash(path) not in each.undeclared]
        never_both = all(name in each.absent for each in having)
        likeness = _likeness(field.keys(name), path)
        if field.type.optional:
            was_sent = any(name not in each.absent for each in others)
            is_possible = any(name in each.absent for each in having) and (
                likeness >= 0.5 if not never_both else was_sent or likeness > 0
            )
            was_always_sent = was_sent and all(name not in each.absent for each in others)
            is_likely = never_both and (was_always_sent or (was_sent and likeness >= 0.5))
            is_possible = is_possible and fits(field, guessed)
        else:
            is_possible = any(key_hash(path) in each.undeclared for each in rejected)
            is_likely = never_both or likeness >= 0.5
        # An alias is split at dots, so it cannot name a key that holds one.
        can_be_alias = all(key and "." not in key for key in path)
        if is_possible and can_be_alias and _is_nested(field) == _is_nested(guessed):
            is_likely = is_likely and fits(field, guessed) and not changes_unit(name, path)
            found.append(Candidate(name, path, is_likely, likeness))
    return sorted(found, key=lambda each: (not each.is_likely, -each.likeness, each.path))


def best_matches(every: Collection[Candidate]) -> dict[str, Path]:
    """By field, the key that is clearly its best, and whose best field it clearly is."""
    likely, matches = [each for each in every if each.is_likely], {}

    def is_clear(one: Candidate) -> bool:
        rivals = [
            it for it in likely if it != one and (it.field == one.field or it.path == one.path)
        ]
        return all(rival.likeness < one.likeness for rival in rivals)

    # Each match can leave another without a rival.
    while match := next(filter(is_clear, likely), None):
        matches[match.field] = match.path
        likely = [it for it in likely if it.field != match.field and it.path != match.path]
    return matches


def fits(field: Field, other: Field) -> bool:
    """Whether the values of `other` look like the field's."""
    kinds = {field.type.kind, other.type.kind}
    if field.unit:
        return other.unit == field.unit or other.type.kind in _FAMILIES[0]
    if other.unit:
        return field.type.kind in _FAMILIES[0]
    return len(kinds) == 1 or field.type.kind == "any" or any(kinds <= it for it in _FAMILIES)


def changes_unit(name: str, path: Path) -> bool:
    return bool(_UNITS & (set(words(name)) ^ set(words(".".join(path)))))


def _is_nested(field: Field) -> bool:
    return field.type.kind in _NESTED


def _likeness(old: Path, new: Path) -> float:
    one, other = set(words(old[-1])), set(words(new[-1]))
    return len(one & other) / max(len(one | other), 1)

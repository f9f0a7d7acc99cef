"""Chooses the columns that a dashboard breaks its metrics down by."""

import re
from collections.abc import Sequence

from tallystream.authoring.column import Column

MAX_BY = 5

_EVENT_NAME = re.compile("event|event (name|type)|action|activity")
_USUAL = re.compile(
    "type|kind|category|status|channel|country|platform|plan|method|source|medium|region|segment"
)
_TECHNICAL = re.compile(
    "file|fivetran|airbyte|sdc|version|build|lib|library|schema|format|url|uri|agent|useragent|"
    "charset|hash|sha|arn|time|date|description|text|message|properties|fingerprint"
)


def event_name(columns: Sequence[Column]) -> Column | None:
    """The column that says what happened, in a stream of many kinds of event."""
    texts = [it for it in columns if it.kind == "string" and it.counts and not it.field.private]
    named = [it for it in texts if _EVENT_NAME.fullmatch(" ".join(it.terms))]
    if any(it.terms == ("distinct", "id") for it in columns):
        named += [it for it in texts if it.name == "name"]
    return max(named, key=lambda column: len(column.counts), default=None)


def choose_breakdowns(columns: Sequence[Column], first: Sequence[Column]) -> list[Column]:
    """`first` are wanted whatever the sample shows."""
    found = [column for column in columns if _is_category(column)]
    # One value in the sample is still a category if there is no better one.
    found = [column for column in found if len(column.counts) > 1] or found
    chosen = list(first)
    for column in sorted(found, key=_rank):
        if len(chosen) < MAX_BY and not any(_says_the_same(column, it) for it in chosen):
            chosen.append(column)
    return chosen


def _is_category(column: Column) -> bool:
    is_named = column.is_label or column.words[-1] in ("status", "type", "level", "grade")
    if not (column.kind in ("string", "bool") or (column.kind == "int" and is_named)):
        return False
    rows = column.counts.total()
    few = len(column.counts) <= max(3, min(rows // 2, 200), rows // 50)
    if not few or column.filled < 0.5 or column.keys[-1].startswith("_"):
        return False
    if column.is_label and len(column.counts) * 3 > rows:
        return False
    return all(len(text) <= 60 and not text.startswith("{") for text in map(str, column.counts))


def _rank(column: Column) -> tuple[float, ...]:
    is_flag = column.kind == "bool"
    sameness = max(column.counts.values()) / column.counts.total()
    return (
        column.has(_TECHNICAL),
        column.is_label and not column.has(_USUAL),
        is_flag,
        not _USUAL.fullmatch(column.terms[-1]),
        len(column.counts) > 60,
        column.name.count("."),
        sameness * is_flag,
    )


def _says_the_same(one: Column, other: Column) -> bool:
    """As a country's name and its code do. A few messages can agree by chance."""
    if one is other:
        return True
    if len(one.values) < 50 or len(one.counts) != len(other.counts) or len(one.counts) < 2:
        return False
    pairs = set(zip(map(str, one.values), map(str, other.values), strict=True))
    return len(pairs) == len(one.counts) + (one.filled < 1)

"""The JSON key under which a private stream parks the values that one route needs.

It is a hash of the route and of the values' names and types, so that values which were parked for
other columns are not found. Parked messages hold it, so the text that is hashed must never change.
"""

import hashlib
from collections.abc import Iterable

from tallystream.project.types import Type

_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def parked_values_key(route_id: str, values: Iterable[tuple[str, Type]]) -> str:
    listed = ", ".join(f"({_quoted(label)}, {_type(kind)})" for label, kind in values)
    return hashlib.sha256(f"({_quoted(route_id)}, [{listed}])".encode()).hexdigest()[:16]


def _type(kind: Type | None) -> str:
    if kind is None:
        return "None"
    return (
        f"Type(kind='{kind.kind}', optional={kind.optional}, places={kind.places}, "
        f"item={_type(kind.item)})"
    )


def _quoted(text: str) -> str:
    quote = '"' if "'" in text and '"' not in text else "'"
    escapes = {**_ESCAPES, quote: f"\\{quote}"}
    return quote + "".join(escapes.get(c) or _character(c) for c in text) + quote


def _character(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()

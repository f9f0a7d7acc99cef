"""Where a message or a row says whose it is."""

import re
from dataclasses import dataclass

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.values import UUID_TEXT
from tallystream.project.model import Location, Project
from tallystream.project.types import Type

GIVEN_TIME = "_given_time"
"""The column of the time that a deleting message gives. Its row has none."""
_UUID = f"^{UUID_TEXT}$"
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,38})(?:\.0*)?", re.ASCII)


@dataclass(frozen=True)
class PersonPlan:
    """How a route's person is read. All of it is SQL, and a person is given by `person_text`."""

    person: str
    """Over the route's stages. NULL for a delete whose key does not hold the person."""
    time: str
    before_lookups: bool
    """Whether both are known before the route's first lookup."""
    field: str | None
    """Over the fields as the contract has read them, if the person is one of them."""
    field_time: str = "NULL"
    identity_item: int | None = None
    """The person's place in the array that `_identity` spells, if the key holds the person."""
    per_element: bool = False
    """Whether each element has a person of its own. `field` is then over the route's elements."""


def check_person(project: Project, at: Location, column: str, kind: Type) -> None:
    if kind.kind not in ("string", "int", "uint", "uuid", "decimal") or kind.places:
        raise project.error(
            (*at, "person"), f"{column!r} is {kind}. Name a string, an integer or a uuid."
        )


def person_text(value: str, kind: Type) -> str:
    """SQL for the one spelling by which a person is known, whatever the column's type."""
    if kind.kind != "string":
        return f"toString({value})"
    is_uuid = f"length({value}) = 36 AND match({value}, {literal(_UUID)})"
    return f"if({is_uuid}, lower({value}), {value})"


def if_read(field: str) -> str:
    """A field that could not be read holds its type's default. This gives NULL for that."""
    return f"nullIf({field}, defaultValueOfArgumentType(assumeNotNull({field})))"


def spelling(value: str, kind: Type) -> str | None:
    """What `person_text` gives for a value in a column of this type. None if it cannot be there."""
    if kind.kind == "string":
        return value.lower() if re.fullmatch(_UUID, value) else value
    if kind.kind == "uuid":
        parts = re.fullmatch(r"(.{8})(.{4})(.{4})(.{4})(.{12})", value)
        dashed = "-".join(parts.groups()) if parts else value
        return dashed.lower() if re.fullmatch(_UUID, dashed) else None
    number = _WHOLE_NUMBER.fullmatch(value)
    return str(int(number[1])) if number else None

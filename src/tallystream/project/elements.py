"""Which fields belong to the elements of a list that a route reads with `each`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tallystream.project.facts import Route
from tallystream.project.streams import Field
from tallystream.project.types import Type

if TYPE_CHECKING:
    from tallystream.project.model import Project

Keys = tuple[str, ...]
ITEM = "item"
MESSAGE = "$"
"""The value of `each` for a message that is itself the list."""


def is_array_stream(project: "Project", stream: str) -> bool:
    """Whether its messages are arrays. Every field of the body then belongs to an element."""
    return any(route.each == MESSAGE for *_, route in project.routes(stream))


def declared_list(project: "Project", stream: str, route: Route) -> Field | None:
    return {**project.streams[stream].fields, **route.fields}.get(route.each or "")


def list_field(project: "Project", stream: str, route: Route) -> Field:
    """Reads the route's list as JSON text. One that no field declares must be there."""
    declared = declared_list(project, stream, route) or Field(type=Type("array"))
    kind = Type(declared.type.kind, declared.type.optional)
    return declared.model_copy(update={"type": kind, "pattern": None})


def element_keys(
    project: "Project", stream: str, route: Route | None, name: str, field: Field
) -> list[Keys] | None:
    """The keys that lead from an element to a field, under each of its names.

    None for a field of the message. `route` is the one that declares the field, if any does.
    """
    if not field.keys(name):
        return None
    if route and route.each and field.keys(name)[0] == ITEM and name != route.each:
        return [keys[1:] if keys[0] == ITEM else keys for keys in field.all_keys(name)]
    if is_array_stream(project, stream):
        return [keys[1:] if keys[:-1][:1] == (ITEM,) else keys for keys in field.all_keys(name)]
    return None


def message_keys(
    project: "Project", stream: str, route: Route | None, name: str, field: Field
) -> list[Keys] | None:
    """Like `element_keys`, but from the top of the message, by way of the list."""
    inside = element_keys(project, stream, route, name, field)
    if inside is None or not (route and route.each) or route.each == MESSAGE:
        return inside
    lists = list_field(project, stream, route).all_keys(route.each)
    return [(*outer, *keys) for outer in lists for keys in inside]


def declared_fields(project: "Project", stream: str) -> Iterator[tuple[Route | None, str, Field]]:
    """The fields of a stream and then those of its routes, each with the route that declares it."""
    for name, field in project.streams[stream].fields.items():
        yield None, name, field
    for *_, route in project.routes(stream):
        for name, field in route.fields.items():
            yield route, name, field


def at_keys(field: Field, names: list[Keys]) -> Field:
    """The field, read at other keys: its own first, and then those of its aliases."""
    aliases = [".".join(keys) for keys in names[1:]]
    return field.model_copy(update={"path": list(names[0]), "aliases": aliases})

"""Which values are private. A stream's are also private in each stream that gets its messages."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tallystream.project.elements import declared_fields, message_keys
from tallystream.project.facts import Route
from tallystream.project.streams import Field

if TYPE_CHECKING:
    from tallystream.project.model import Location, Project

Origin = tuple[str | int, ...]
"""Where a value is in a message. The origin of an object begins the origins of its members."""
KAFKA_KEY: Origin = ("key",)


class PrivateField(NamedTuple):
    stream: str
    name: str
    origin: Origin


def origin(name: str, field: Field) -> Origin:
    if field.header:
        return ("header", field.header)
    return KAFKA_KEY if field.key else ("body", *field.keys(name))


def origins(name: str, field: Field) -> list[Origin]:
    """Under the field's own name, and under each alias."""
    return [origin(name, each) for each in (field, *field.under_aliases())]


def stream_origins(
    project: "Project", stream: str, route: Route | None, name: str, field: Field
) -> list[Origin]:
    """For a field that a stream or its `route` declares. A list holds its elements' fields."""
    inside = message_keys(project, stream, route, name, field)
    return origins(name, field) if inside is None else [("body", *keys) for keys in inside]


def holds(outer: Origin, inner: Origin) -> bool:
    """Whether the value at `outer` is, or holds, the value at `inner`."""
    return inner[: len(outer)] == outer


def own_private_fields(project: "Project", stream: str) -> list[PrivateField]:
    """The private fields that a stream and its routes declare."""
    return [
        PrivateField(stream, name, at)
        for route, name, field in declared_fields(project, stream)
        if field.private
        for at in stream_origins(project, stream, route, name, field)
    ]


def private_fields(project: "Project", stream: str) -> list[PrivateField]:
    """A stream's own private fields, then those of streams that get any of the same messages."""
    found = own_private_fields(project, stream)
    for other in sorted(_sharing(project, stream) - {stream}):
        same_cells = _same_cells(project, other, stream)
        for field in own_private_fields(project, other):
            found.append(field)
            if bool(project.streams[other].envelope) != bool(project.streams[stream].envelope):
                found += [field._replace(origin=at) for at in _across_envelope(field.origin)]
            if field.origin in same_cells:
                found.append(field._replace(origin=same_cells[field.origin]))
    return found


def check_implied_columns(project: "Project") -> None:
    """Refuses a field that becomes a column without being listed, and holds a private value.

    A stream's own private fields are just left out. Those of another stream are not, so that a
    table never loses a column by a change elsewhere in the file.
    """
    for name, dimension in project.dimensions.items():
        if dimension.stream:
            _check_stream_fields(project, dimension.stream, f"dimension {name}")
            continue
        private = [
            (n, at) for n, it in dimension.fields.items() if it.private for at in origins(n, it)
        ]
        for column, field in project.dimension_fields(name).items():
            read = origins(column, field)
            for other in (n for n, inner in private if any(holds(at, inner) for at in read)):
                raise project.error(
                    ("dimensions", name, "fields", column),
                    f"this holds the value of the private field {other!r}. Add `private: true`.",
                )
    for stream in project.streams:
        for fact, name, route in project.routes(stream):
            if not route.columns:
                at, table = ("facts", fact, "from", name), f"fact {fact}"
                _check_stream_fields(project, stream, table)
                _check_fields(project, stream, table, at, route)


def _check_stream_fields(project: "Project", stream: str, table: str) -> None:
    _check_fields(project, stream, table, ("streams", stream), None)


def _check_fields(
    project: "Project", stream: str, table: str, at: "Location", route: Route | None
) -> None:
    private = private_fields(project, stream)
    for name, field in (route or project.streams[stream]).fields.items():
        read = stream_origins(project, stream, route, name, field)
        held = [other for other in private if any(holds(own, other.origin) for own in read)]
        if held and all(other.stream != stream for other in held):
            raise project.error(
                (*at, "fields", name),
                f"{table} would store the field {held[0].name!r}, which stream {held[0].stream!r} "
                "marks private in the same messages. Add `private: true` here too.",
            )


def _sharing(project: "Project", stream: str) -> set[str]:
    topics = {each.topic for each in project.streams.values() if each.topic}
    reached = [_reached_from(project, topic) for topic in topics]
    # Posted events come from no topic, but can become dead letters too.
    reached += [
        {name, *_reached_from(project, each.dead_letters)}
        for name, each in project.streams.items()
        if each.dead_letters and each.http
    ]
    return {other for streams in reached if stream in streams for other in streams}


def _reached_from(project: "Project", topic: str) -> set[str]:
    """The streams that a topic's messages can reach, directly or as dead letters."""
    topics, reached = [topic], set()
    for each in topics:
        for name, stream in project.streams.items():
            if stream.topic == each:
                reached.add(name)
                if stream.dead_letters and stream.dead_letters not in topics:
                    topics.append(stream.dead_letters)
    return reached


def _across_envelope(at: Origin) -> list[Origin]:
    """Where a value is for a stream that reads the same change events the other way."""
    images = [("body", *outer, it) for outer in ((), ("payload",)) for it in ("before", "after")]
    inside = [("body", *at[len(image) :]) for image in images if holds(image, at)]
    return inside or [(*image, *at[1:]) for image in images if at[0] == "body"]


def _same_cells(project: "Project", first: str, second: str) -> Mapping[Origin, Origin]:
    """A CSV message has no names, so two streams may call one cell by different ones."""
    streams = project.streams[first], project.streams[second]
    if any(stream.format != "csv" for stream in streams):
        return {}
    cells = [
        [origin(name, field) for name, field in stream.fields.items() if field.keys(name)]
        for stream in streams
    ]
    return dict(zip(*cells, strict=False))

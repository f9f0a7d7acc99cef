"""Checks that the sections of a project refer only to names that exist.

Names of fields and columns are checked when expressions are compiled.
"""

import re
from collections.abc import Collection

from tallystream.errors import suggest
from tallystream.project import elements
from tallystream.project.model import Location, Lookup, Project, Route

OWNED_KAFKA_KEYS = {
    "group.id": "Set `group` on the stream.",
    "auto.offset.reset": "Set `start` on the stream.",
    "enable.auto.commit": "Offsets are committed only after a durable write.",
    "enable.auto.offset.store": "Offsets are committed only after a durable write.",
    "enable.partition.eof": "The consumer needs it on.",
    "isolation.level": "Only committed messages are read.",
}
_WITH_SCHEMAS = ("avro", "protobuf")
_LISTS = ("array", "any", "string")
"""The types of a field that `each` can name. A string holds the list as JSON text."""
_ENGINE_DATABASES = ("system", "information_schema")


def require(project: Project, at: Location, what: str, name: str, valid: Collection[str]) -> None:
    if name not in valid:
        raise project.error(at, f"there is no {what} {name!r}. {suggest(name, valid)}")


def check_references(project: Project) -> None:
    if project.database.lower() in _ENGINE_DATABASES:
        named = ("store", "database") if project.store.database else ("name",)
        raise project.error(named, "ClickHouse owns this database. Choose another name.")
    for key in project.kafka.keys() & OWNED_KAFKA_KEYS:
        raise project.error(("kafka", key), f"remove this key. {OWNED_KAFKA_KEYS[key]}")
    _check_streams(project)
    for name, dimension in project.dimensions.items():
        if dimension.stream:
            at: Location = ("dimensions", name, "stream")
            require(project, at, "stream", dimension.stream, project.streams)
    _check_facts(project)
    for name, metric in project.metrics.items():
        if metric.fact:
            require(project, ("metrics", name, "fact"), "fact", metric.fact, project.facts)
    _check_funnels(project)
    _check_cohorts(project)


def _check_streams(project: Project) -> None:
    readers: dict[tuple[str, str], str] = {}
    for name, stream in project.streams.items():
        at = ("streams", name)
        has_lists = any(route.each for *_, route in project.routes(name))
        if not stream.fields and stream.format not in _WITH_SCHEMAS and not has_lists:
            raise project.error(at, "a stream needs `fields`. Add them, as `name: type` lines.")
        if stream.envelope and (stream.format not in ("json", "avro") or not stream.fields):
            raise project.error(
                (*at, "envelope"),
                "change events need JSON or Avro, and the table's columns as `fields`. "
                "`tallystream init` writes them.",
            )
        if stream.decimals and not stream.envelope:
            raise project.error(
                (*at, "decimals"), "this is for change events. Add `envelope: debezium`."
            )
        if stream.avro_schema and stream.format not in _WITH_SCHEMAS:
            raise project.error(
                (*at, "schema"),
                "this is for Avro and Protobuf. Add `format: avro` or `format: protobuf`.",
            )
        if stream.message and stream.format != "protobuf":
            raise project.error((*at, "message"), "this is for Protobuf. Add `format: protobuf`.")
        if stream.dead_letters and stream.dead_letters == stream.topic:
            raise project.error(
                (*at, "dead_letters"), "rejects would be read again for ever. Name another topic."
            )
        if stream.topic and stream.group:
            other = readers.setdefault((stream.topic, stream.group), name)
            if other != name:
                raise project.error(
                    (*at, "group"),
                    f"stream {other!r} reads this topic in the same group, so each would get "
                    "only a part. Name another group.",
                )


def _check_facts(project: Project) -> None:
    for name, fact in project.facts.items():
        scopes: dict[Location, dict[str, Lookup]] = {("facts", name): fact.lookups}
        for route_name, route in fact.routes.items():
            at = ("facts", name, "from", route_name)
            require(project, (*at, "stream"), "stream", route.stream or route_name, project.streams)
            scopes[at] = route.lookups
            _check_each(project, at, route.stream or route_name, route)
            if project.streams[route.stream or route_name].envelope and not (fact.key or route.key):
                raise project.error(
                    at,
                    "change events update and delete rows by their key, so without one each "
                    "change would count as a row. Add `key`, with the table's primary key.",
                )
            if route.delete and not (fact.key or route.key):
                raise project.error((*at, "delete"), "a row is deleted by its key. Add `key`.")
        for where, lookups in scopes.items():
            for alias, lookup in lookups.items():
                dimension = lookup.dimension or alias
                place = (*where, "lookups", alias, "dimension")
                require(project, place, "dimension", dimension, project.dimensions)
        if fact.version and not (fact.key or any(route.key for route in fact.routes.values())):
            raise project.error(
                ("facts", name, "version"), "versions are compared within a key. Add `key`."
            )


def _check_each(project: Project, at: Location, stream: str, route: Route) -> None:
    settings = project.streams[stream]
    if elements.is_array_stream(project, stream):
        if route.each != elements.MESSAGE:
            raise project.error(
                at, "another route reads this stream's messages as arrays. Add `each: $` here too."
            )
        feeds = any(dimension.stream == stream for dimension in project.dimensions.values())
        if feeds or settings.envelope or settings.format not in ("json", "avro", "csv"):
            raise project.error(
                (*at, "each"),
                "`$` is for JSON or Avro arrays, in a stream that has no `envelope` and feeds no "
                "dimension. Name a list in the message, or read the topic as a second stream.",
            )
    elif route.each:
        declared = elements.declared_list(project, stream, route)
        if declared and (declared.type.kind not in _LISTS or not declared.keys(route.each)):
            raise project.error(
                (*at, "each"), f"{route.each!r} is not a list in the body. Declare it as array."
            )
        if not declared and not re.fullmatch(r"(?!\$)[^.[\]]+(\.[^.[\]]+)*", route.each):
            raise project.error(
                (*at, "each"), "write the list's name, such as items or order.lines, or a bare $."
            )
        for name, field in route.fields.items():
            inside = {keys[:1] == (elements.ITEM,) for keys in field.all_keys(name)}
            if len(inside) > 1 and name != route.each:
                raise project.error(
                    (*at, "fields", name, "aliases"),
                    "a field is either the element's or the message's. Begin all of its names "
                    "with `item.`, or none.",
                )


def _check_funnels(project: Project) -> None:
    for name, funnel in project.funnels.items():
        at = ("funnels", name)
        if name in project.metrics:
            raise project.error(at, "a metric has this name too. Rename one of them.")
        if funnel.within is not None and not funnel.actor:
            raise project.error(
                (*at, "within"), "only an ordered funnel has a window. Add `actor`."
            )
        for index, step in enumerate(funnel.steps):
            require(project, (*at, "steps", index, "fact"), "fact", step.fact, project.facts)
            if any(step.name == earlier.name for earlier in funnel.steps[:index]):
                raise project.error(
                    (*at, "steps", index, "name"), "an earlier step has this name. Rename one."
                )


def _check_cohorts(project: Project) -> None:
    for name, cohort in project.cohorts.items():
        at = ("cohorts", name)
        if name in project.metrics or name in project.funnels:
            raise project.error(at, "a metric or funnel has this name too. Rename one of them.")
        for key, events in (("start", cohort.start), ("return", cohort.back)):
            if events:
                require(project, (*at, key, "fact"), "fact", events.fact, project.facts)

"""Databases for the project in the file, and for the one that the store remembers."""

from typing import Any

from tallystream.clickhouse.base import Store
from tallystream.compiler.compile import compile_project
from tallystream.migrate.order import csv_columns, in_recorded_order, with_recorded_by
from tallystream.project.definition import with_defaults
from tallystream.project.model import Project
from tallystream.storage.applied import Applied
from tallystream.storage.database import Database

_STREAM_SETTINGS = {
    *("topic", "group", "start", "consume", "format", "avro_schema", "csv"),
    *("compression", "message"),
    *("ignore_keys", "skips", "snapshot", "dead_letters", "batch", "retention", "http"),
}
_DIMENSION_SETTINGS = {"file", "csv", "postgres", "refresh", "parking"}
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("name", "kafka", "registry", "store"), True),
    "streams": {"__all__": _STREAM_SETTINGS},
    "dimensions": {"__all__": _DIMENSION_SETTINGS},
    "facts": {"__all__": {"expose"}},
    "metrics": {"__all__": {"title", "unit"}},
    "funnels": {"__all__": {"title"}},
    "cohorts": {"__all__": {"title"}},
}


def shape(project: Project) -> dict[str, Any]:
    """A project without its settings, in which processes on one store are free to differ."""
    shaped = project.model_dump(mode="json", exclude=_SETTINGS)
    routes = [route for fact in shaped["facts"].values() for route in fact["from"].values()]
    for section in (*shaped["streams"].values(), *routes):
        checks = section["checks"].items()
        section["checks"] = {name: check for name, check in checks if check["else"] == "reject"}
    for name, stream in project.streams.items():
        shaped["streams"][name]["csv_columns"] = csv_columns(stream)
    for fact in shaped["facts"].values():
        fact["by"].sort()
    return shaped


def matches(project: Project, applied: Applied) -> bool:
    return shape(stored_project(project, applied)) == shape(project)


def stored_project(project: Project, applied: Applied) -> Project:
    """The store's project, with today's connections and settings."""
    definition = with_defaults(applied.definition)
    for dimension in definition["dimensions"].values():
        if dimension["postgres"]:
            dimension["postgres"]["url"] = ""
    stored = Project.model_validate(definition)
    streams, dimensions = dict(stored.streams), dict(stored.dimensions)
    for name in streams.keys() & project.streams.keys():
        # These two name fields, which the stored stream may lack.
        keys = _STREAM_SETTINGS - {"skips", "snapshot"}
        today = {key: getattr(project.streams[name], key) for key in keys}
        streams[name] = streams[name].model_copy(update=today)
    for name in dimensions.keys() & project.dimensions.keys():
        if not (dimensions[name].stream or project.dimensions[name].stream):
            today = {key: getattr(project.dimensions[name], key) for key in _DIMENSION_SETTINGS}
            dimensions[name] = dimensions[name].model_copy(update=today)
    recorded = ("timezone", "facts", "metrics", "funnels", "cohorts")
    sections = {key: getattr(stored, key) for key in recorded}
    stored = project.model_copy(update={**sections, "streams": streams, "dimensions": dimensions})
    stored._stored = True
    return stored


def database(project: Project, store: Store, applied: Applied) -> Database:
    recorded = stored_project(project, applied) if applied.definition else project
    project = in_recorded_order(project, recorded)
    with store.engine() as engine:
        compiled = compile_project(with_recorded_by(project, recorded), engine, applied.gaps)
    return Database(project, compiled.layout, compiled.plans, store, applied)


def stored_database(project: Project, store: Store, applied: Applied) -> Database:
    return database(stored_project(project, applied), store, applied)

"""Finds what a store still holds of values from before they were known to be private."""

import json

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.copies import readable_names
from tallystream.migrate.create import column_expressions
from tallystream.project.definition import with_defaults
from tallystream.project.facts import Lookup, Route
from tallystream.project.model import Project
from tallystream.project.privacy import (
    KAFKA_KEY,
    Origin,
    holds,
    origins,
    own_private_fields,
    private_fields,
    stream_origins,
)
from tallystream.storage.applied import all_definitions
from tallystream.storage.database import Database
from tallystream.storage.labels import has_labels
from tallystream.storage.messages import has_text
from tallystream.storage.parked import PARKED
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS

TABLES_WITH_TEXT = (RAW, REJECTS, PARKED)
IsPrivate = dict[str, bool]
"""For each name that an expression can read, whether it holds a private value."""


def streams_to_purge(project: Project, store: Store) -> list[str]:
    """The streams that hold text although another stream marks their messages private.

    That can happen with no change to the store's project: a stream's topic is only a setting, and
    an earlier version did not count the private fields of other streams.
    """
    return [
        stream
        for stream in project.streams
        if project.is_private(stream)
        and not own_private_fields(project, stream)
        and any(has_text(store, table, stream) for table in TABLES_WITH_TEXT)
    ]


def has_private_labels(before: Database, after: Database, stream: str) -> bool:
    """Whether the stream gains a private field, of which the store may hold values as labels."""
    gains = _gains_private_field(before.project, after.project, stream)
    return gains and has_labels(after.store, stream, labels_to_purge(after, stream))


def labels_to_purge(db: Database, stream: str) -> list[str]:
    """Which of `skips` and `snapshot` may have stored values of a field that is private now.

    The store does not say which field a value came from. So the values stay only if the stream
    names a field today, which is public, and no project on record names another.
    """
    records = [*all_definitions(db.store), db.project.definition()]
    streams = [it for record in records if (it := with_defaults(record)["streams"].get(stream))]
    fields = {
        "skips": [it["skips"] and it["skips"]["by"] for it in streams],
        "snapshot": [it["snapshot"] for it in streams],
    }
    return [key for key, own in fields.items() if not own[-1] or set(own) - {None, own[-1]}]


def private_columns(before: Database, project: Project) -> dict[tuple[str, str], list[str]]:
    """By target and column, the routes whose stored rows show what `project` keeps private."""
    was = before.project
    found = {
        (f"dimensions.{name}", column): [name]
        for name in was.dimensions
        for column, is_private in _private_in_dimension(was, project, name).items()
        if is_private
    }
    with before.store.engine() as engine:
        for stream in was.streams:
            for fact, name, route in was.routes(stream):
                private = _private_in_message(was, project, stream, route)
                private |= _private_looked_up(was, project, was.facts[fact].lookups | route.lookups)
                for column, text in column_expressions(before, fact, name).items():
                    if _shows(engine, text, private):
                        found.setdefault((f"facts.{fact}", column), []).append(name)
    return found


def parked_keys_to_keep(before: Database, project: Project, stream: str) -> list[str] | None:
    """The keys under which a private stream's parked values show no private field of `project`.

    None if all values may stay. A key of an earlier project is never listed: nothing says which
    fields its values came from, and no route can use them.
    """
    was, plan = before.project, before.plans[stream]
    contracts = {route.id: route.parked_contract for route in plan.routes}
    hides: dict[str, bool] = {}
    with before.store.engine() as engine:
        for fact, name, route in was.routes(stream):
            if not (contract := contracts.get(f"{fact}.{name}")):
                continue
            private = _private_in_message(was, project, stream, route)
            lookups = was.facts[fact].lookups | route.lookups
            # Looked-up values are not parked.
            private |= dict.fromkeys(_private_looked_up(was, project, lookups), False)
            texts = [*column_expressions(before, fact, name).values(), *route.key]
            texts += [lookup.key for lookup in lookups.values()]
            # An expression that also reads a lookup has its fields parked as they are.
            texts += [slot.name for slot in contract.slots if slot.column.startswith("_v")]
            texts += ["_key"] if plan.reads_key else []
            hides[contract.slots[0].keys[0]] = not any(_shows(engine, t, private) for t in texts)
    if all(hides.values()) and not _gains_private_field(was, project, stream):
        return None
    return [key for key in hides if hides[key]]


def _gains_private_field(before: Project, after: Project, stream: str) -> bool:
    return not _private_origins(after, stream) <= _private_origins(before, stream)


def _private_origins(project: Project, stream: str) -> set[Origin]:
    fields = private_fields(project, stream) if stream in project.streams else []
    return {field.origin for field in fields}


def _private_in_message(before: Project, after: Project, stream: str, route: Route) -> IsPrivate:
    """For the fields that a route of `before` can read, by the rules of `after`."""
    read = {"_key": [KAFKA_KEY]}
    for name, field in {**before.streams[stream].fields, **route.fields}.items():
        owner = route if name in route.fields else None
        read[name] = stream_origins(before, stream, owner, name, field)
    return _holding(read, _private_origins(after, stream))


def _private_looked_up(before: Project, after: Project, lookups: dict[str, Lookup]) -> IsPrivate:
    return {
        f"{alias}.{column}": private
        for alias, it in lookups.items()
        for column, private in _private_in_dimension(before, after, it.dimension or alias).items()
    }


def _private_in_dimension(before: Project, after: Project, dimension: str) -> IsPrivate:
    """For the columns of a dimension of `before`, by the rules of `after`."""
    if stream := before.dimensions[dimension].stream:
        private = _private_origins(after, stream)
    else:
        fields = after.dimensions[dimension].fields if dimension in after.dimensions else {}
        private = {at for name, it in fields.items() if it.private for at in origins(name, it)}
    read = {name: origins(name, it) for name, it in before.dimension_fields(dimension).items()}
    return _holding(read, private)


def _holding(read: dict[str, list[Origin]], private: set[Origin]) -> IsPrivate:
    return {name: any(holds(at, it) for at in read[name] for it in private) for name in read}


def _shows(engine: Engine, text: str, private: IsPrivate) -> bool:
    """Whether a private value can be read from an expression's. A bare name need not be SQL."""
    if text in private or not any(private.values()):
        return private.get(text, False)
    statement = literal(f"SELECT ({text}\n)")
    query = json.loads(engine.fetch(f"SELECT parseQueryToJSON({statement})", "RawBLOB"))
    parsed = query["list_of_selects"]["children"][0]["select"]["children"][0]
    return any(map(private.get, readable_names(parsed)))

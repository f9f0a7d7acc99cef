"""Finds what a store still holds of values from before they were known to be private."""

import json

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.copies import readable_names
from tallystream.project.definition import with_defaults
from tallystream.project.facts import Route
from tallystream.project.model import Project
from tallystream.project.privacy import (
    KAFKA_KEY,
    holds,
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
    """By fact and column, the routes whose stored rows show what `project` keeps private."""
    found: dict[tuple[str, str], list[str]] = {}
    for stream in before.project.streams.keys() & project.streams.keys():
        if not private_fields(project, stream):
            continue
        with before.store.engine() as engine:
            for fact, name, route in before.project.routes(stream):
                reads = _RouteReads(before.project, project, stream, route, engine)
                for column, text in reads.columns.items():
                    if reads.shows_private(text):
                        found.setdefault((fact, column), []).append(name)
    return found


def parked_keys_to_keep(before: Database, project: Project, stream: str) -> list[str] | None:
    """The keys under which a private stream's parked values show no private field of `project`.

    None if all values may stay. A key of an earlier project is never listed: nothing says which
    fields its values came from, and no route can use them.
    """
    plan = before.plans[stream]
    parked = {route.id: route.parked_contract for route in plan.routes}
    keys: dict[str, bool] = {}
    with before.store.engine() as engine:
        for fact, name, route in before.project.routes(stream):
            if contract := parked.get(f"{fact}.{name}"):
                reads = _RouteReads(before.project, project, stream, route, engine)
                lookups = {**before.project.facts[fact].lookups, **route.lookups}
                held = [*reads.columns.values(), *route.key, *(it.key for it in lookups.values())]
                # An expression that also reads a lookup has its fields parked as they are.
                held += [slot.name for slot in contract.slots if slot.column.startswith("_v")]
                held += ["_key"] if plan.reads_key else []
                keys[contract.slots[0].keys[0]] = not any(map(reads.shows_private, held))
    if all(keys.values()) and not _gains_private_field(before.project, project, stream):
        return None
    return [key for key, hides in keys.items() if hides]


def _gains_private_field(before: Project, after: Project, stream: str) -> bool:
    was, now = ({it.origin for it in private_fields(each, stream)} for each in (before, after))
    return bool(now - was)


class _RouteReads:
    """Compares the expressions of a route of `before` with the private fields of `after`."""

    def __init__(
        self, before: Project, after: Project, stream: str, route: Route, engine: Engine
    ) -> None:
        fields = {**before.streams[stream].fields, **route.fields}
        self.columns = route.columns or {n: n for n, field in fields.items() if not field.private}
        self._engine = engine
        self._origins = {"_key": [KAFKA_KEY]}
        for name, field in fields.items():
            owner = route if name in route.fields else None
            self._origins[name] = stream_origins(before, stream, owner, name, field)
        self._private = [field.origin for field in private_fields(after, stream)]

    def shows_private(self, expression: str) -> bool:
        is_field = expression in self._origins
        names = [expression] if is_field else _readable(self._engine, expression)
        origins = [at for name in names for at in self._origins.get(name, ())]
        return any(holds(at, private) for at in origins for private in self._private)


def _readable(engine: Engine, text: str) -> frozenset[str]:
    statement = literal(f"SELECT ({text}\n)")
    query = json.loads(engine.fetch(f"SELECT parseQueryToJSON({statement})", "RawBLOB"))
    return readable_names(query["list_of_selects"]["children"][0]["select"]["children"][0])

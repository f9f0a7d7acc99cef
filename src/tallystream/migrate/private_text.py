"""Finds what a store still holds of values from before they were known to be private."""

import json

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.copies import readable_names
from tallystream.project.definition import with_defaults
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
    was, now = ({it.origin for it in private_fields(db.project, stream)} for db in (before, after))
    return bool(now - was) and has_labels(after.store, stream, labels_to_purge(after, stream))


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
        if not (private := private_fields(project, stream)):
            continue
        with before.store.engine() as engine:
            for fact, name, route in before.project.routes(stream):
                fields = {**before.project.streams[stream].fields, **route.fields}
                read = {"_key": [KAFKA_KEY]}
                for n, field in fields.items():
                    owner = route if n in route.fields else None
                    read[n] = stream_origins(before.project, stream, owner, n, field)
                shown = {n for n in read for at in read[n] for p in private if holds(at, p.origin)}
                implied = {n: n for n, field in fields.items() if not field.private}
                for column, text in (route.columns or implied).items():
                    if shown & ({text} if text in read else _readable(engine, text)):
                        found.setdefault((fact, column), []).append(name)
    return found


def _readable(engine: Engine, text: str) -> frozenset[str]:
    statement = literal(f"SELECT ({text}\n)")
    query = json.loads(engine.fetch(f"SELECT parseQueryToJSON({statement})", "RawBLOB"))
    return readable_names(query["list_of_selects"]["children"][0]["select"]["children"][0])

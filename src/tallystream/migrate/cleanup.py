"""Cleans up after a swap. Any process can do it from the applied record, any number of times."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.quoting import literal, name
from tallystream.errors import Unavailable
from tallystream.migrate.change import Change
from tallystream.migrate.create import create_rollups, drop_unused, project_views, unused, view_name
from tallystream.migrate.private_text import TABLES_WITH_TEXT, labels_to_purge
from tallystream.migrate.stored import stored_database
from tallystream.storage import parked
from tallystream.storage.applied import read_applied, write_applied
from tallystream.storage.database import Database
from tallystream.storage.drift_keys import KEYS
from tallystream.storage.labels import delete_labels, has_labels
from tallystream.storage.messages import rows_with_text
from tallystream.storage.rejects import withhold_text_sql


def tasks(change: Change) -> dict[str, Any]:
    """What the swap records under `chores`: staged tables to copy, text and views to delete."""
    gone = change.before.applied.tables.keys() - change.after.applied.tables.keys()
    return {
        "fold": {table: staged.name for table, staged in change.staged.items() if change.streams},
        "purge": change.purged,
        "kept_parked_keys": change.kept_parked_keys,
        "views": sorted(
            {view_name(target) for target in gone} - project_views(change.after).keys()
        ),
    }


def copy_staged(table: str, staged: str) -> str:
    return f"INSERT INTO {name(table)} SELECT * FROM {name(staged)}"


def count_stored_text(store: Store, stream: str) -> int:
    counts = [
        f"SELECT count() AS n FROM {table} WHERE {rows}" for table, rows in _deletions(stream)
    ]
    return sum(row["n"] for row in store.rows(" UNION ALL ".join(counts)))


def purge_sql(stream: str) -> list[str]:
    deletions = [f"ALTER TABLE {table} DELETE WHERE {rows}" for table, rows in _deletions(stream)]
    return [withhold_text_sql(stream), *deletions]


def _deletions(stream: str) -> list[tuple[str, str]]:
    texts = [(table.name, rows_with_text(stream)) for table in TABLES_WITH_TEXT]
    return [*texts, (KEYS.name, f"stream = {literal(stream)}")]


def finish(db: Database) -> Database:
    """Does the cleanup that the swap `db.applied` lists, and records that the change has ended."""
    store, swapped = db.store, db.applied
    ended = replace(swapped, revision=swapped.revision + 1, pending={}, chores={})
    try:
        _run_tasks(db)
        write_applied(store, ended)
    except EngineError as error:
        # Another process may have done the same, and dropped what this one was reading.
        if isinstance(error, Unavailable) or _is_latest(db):
            raise
    _restore_later_views(db, ended.revision)
    return replace(db, applied=ended)


def _run_tasks(db: Database) -> None:
    store, todo = db.store, db.applied.chores
    # Listed before the check: a table that a later change makes must not be among them.
    held = store.tables()
    if not _is_latest(db):
        return
    for stream, keys in todo.get("kept_parked_keys", {}).items():
        _purge_parked(db, stream, keys)
    # The ledger comes last, as in a batch.
    for table, staged in reversed(todo.get("fold", {}).items()):
        if staged in held:
            store.execute(copy_staged(table, staged))
    for stream in todo.get("purge", ()):
        if count_stored_text(store, stream):
            store.execute(withhold_text_sql(stream))
            for table, rows in _deletions(stream):
                store.delete(table, rows)
        _purge_labels(db, stream)
    _create_rollups_and_views(db, held)
    drop_unused(store, [*todo.get("views", ()), *unused(db, held)])


def _purge_parked(db: Database, stream: str, kept_keys: list[str]) -> None:
    """Lists the rows before the check, since workers park new values once the change has ended."""
    rows = parked.list_with_values(db.store, stream, kept_keys)
    if rows and _is_latest(db):
        parked.delete_values(db.store, rows)


def _is_latest(db: Database) -> bool:
    return read_applied(db.store).revision == db.applied.revision


def _purge_labels(db: Database, stream: str) -> None:
    """Stops if another process has ended the change, since workers then write new labels."""
    store, settings = db.store, labels_to_purge(db, stream)
    while has_labels(store, stream, settings) and _is_latest(db):
        delete_labels(store, stream, settings)


def _create_rollups_and_views(db: Database, held: set[str]) -> None:
    create_rollups(db, held)
    for view, select in project_views(db).items():
        db.store.create_view(view, select)


def _restore_later_views(db: Database, revision: int) -> None:
    """A process that stalled in its cleanup may have undone a later change's views and rollups."""
    while (latest := read_applied(db.store)).revision > revision:
        with suppress(EngineError):
            _create_rollups_and_views(
                stored_database(db.project, db.store, latest), db.store.tables()
            )
        revision = latest.revision

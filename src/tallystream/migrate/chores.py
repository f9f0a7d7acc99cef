"""What follows a swap. Every chore can be done again, by any process and at any later time."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tallystream.batch.model import WITHHELD
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.errors import Unavailable
from tallystream.migrate.create import create_rollups, drop_unused, project_views, unused, view_name
from tallystream.migrate.private_text import TABLES_WITH_TEXT, rows_with_text
from tallystream.migrate.stored import stored_database
from tallystream.migrate.work import Work
from tallystream.storage.applied import read_applied, write_applied
from tallystream.storage.database import Database
from tallystream.storage.drift_keys import KEYS
from tallystream.storage.rejects import REJECTS


def of(work: Work) -> dict[str, Any]:
    gone = work.before.applied.tables.keys() - work.after.applied.tables.keys()
    return {
        "fold": {table: staged.name for table, staged in work.staged.items() if work.streams},
        "purge": work.purged,
        "views": sorted({view_name(target) for target in gone} - project_views(work.after).keys()),
    }


def fold(table: str, staged: str) -> str:
    return f"INSERT INTO {name(table)} SELECT * FROM {name(staged)}"


def texts_held(store: Store, stream: str) -> int:
    counts = [
        f"SELECT count() AS n FROM {table} WHERE {rows}" for table, rows in _deletions(stream)
    ]
    return sum(row["n"] for row in store.rows(" UNION ALL ".join(counts)))


def purge_sql(stream: str) -> list[str]:
    deletions = [f"ALTER TABLE {table} DELETE WHERE {rows}" for table, rows in _deletions(stream)]
    return [_without_text(stream), *deletions]


def _deletions(stream: str) -> list[tuple[str, str]]:
    texts = [(table.name, rows_with_text(stream)) for table in TABLES_WITH_TEXT]
    return [*texts, (KEYS.name, f"stream = {literal(stream)}")]


def _without_text(stream: str) -> str:
    """Writes each reject again as a private stream would. Its field may be an undeclared key."""
    values = {column: name(column) for column in REJECTS.columns}
    values |= {"encoding": literal(WITHHELD), "value": "NULL", "key": "NULL", "headers": "[]"}
    values["field"] = "if(class = 'keyset_mismatch', '', field)"
    return (
        f"INSERT INTO {REJECTS.name} ({names(values)})\nSELECT {', '.join(values.values())}\n"
        f"FROM {REJECTS.name} FINAL WHERE {rows_with_text(stream)}"
    )


def finish(db: Database) -> Database:
    """Ends the change whose swap is `db.applied`."""
    store, swapped = db.store, db.applied
    ended = replace(swapped, revision=swapped.revision + 1, pending={}, chores={})
    try:
        _do(db)
        write_applied(store, ended)
    except EngineError as error:
        # Another process may have done the same, and dropped what this one was reading.
        if isinstance(error, Unavailable) or read_applied(store).revision == swapped.revision:
            raise
    _mend(db, ended.revision)
    return replace(db, applied=ended)


def _do(db: Database) -> None:
    store, chores = db.store, db.applied.chores
    # Listed before the check: a table that a later change makes must not be among them.
    held = store.tables()
    if read_applied(store).revision != db.applied.revision:
        return
    # The ledger comes last, as in a batch.
    for table, staged in reversed(chores.get("fold", {}).items()):
        if staged in held:
            store.execute(fold(table, staged), {"parallel_distributed_insert_select": 0})
    for stream in chores.get("purge", ()):
        if texts_held(store, stream):
            store.execute(_without_text(stream), {"parallel_distributed_insert_select": 0})
            for table, rows in _deletions(stream):
                store.delete(table, rows)
    _publish(db, held)
    drop_unused(store, [*chores.get("views", ()), *unused(db, held)])


def _publish(db: Database, held: set[str]) -> None:
    create_rollups(db, held)
    for view, select in project_views(db).items():
        db.store.create_view(view, select)


def _mend(db: Database, revision: int) -> None:
    """A process that froze in its chores may have undone a later change's views and rollups."""
    while (latest := read_applied(db.store)).revision > revision:
        with suppress(EngineError):
            _publish(stored_database(db.project, db.store, latest), db.store.tables())
        revision = latest.revision

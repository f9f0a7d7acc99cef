"""Brings a store of an older format up to today's, one migration at a time.

The steps leave the old tables whole, and one record then swaps the new ones in, as in `apply`.
Each step is noted when it is done, so an upgrade that was killed goes on where it stopped. Several
processes that open the store at once simply share the steps.
"""

from dataclasses import replace

import structlog
from rich.console import Console
from rich.progress import track

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.errors import Error
from tallystream.migrate.claims import TIMEOUT, claim
from tallystream.migrate.cleanup import finish
from tallystream.migrate.create import SCRATCH, create_system
from tallystream.migrate.stored import stored_database
from tallystream.project.model import Project
from tallystream.rollups.settle import Settler
from tallystream.storage.applied import Applied
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.marks import close_abandoned
from tallystream.storage.migrations import MIGRATIONS
from tallystream.storage.migrations.base import Migration

log = structlog.get_logger()

COMMAND = "store upgrade"
_PENDING = {"command": COMMAND, "patience": TIMEOUT}
_OVERTAKEN = "Another process has upgraded the store."
_DONE = Table(f"{SCRATCH}_upgrade", {"step": "String"}, ["step"])


def next_migration(project: Project, store: Store, applied: Applied) -> tuple[Database, Migration]:
    db = stored_database(project, store, applied)
    return db, MIGRATIONS[applied.format](db)


def upgrade(project: Project, store: Store, applied: Applied) -> None:
    """Runs the next migration. Raises SchemaChanged if another process has finished it first."""
    db, migration = next_migration(project, store, applied)
    if not applied.pending:
        _check_disk(store, migration)
        # This stops the workers of the older version, which refuse the claim's format.
        applied = claim(store, applied, _PENDING).applied
        if applied.author != db.applied.author:
            raise SchemaChanged(_OVERTAKEN)
    log.info("upgrading the store", to_format=applied.format + 1)
    db = replace(db, applied=applied)
    try:
        _run_steps(db, migration)
    except StoreUnavailable:
        raise
    except EngineError:
        db.check_current()
        raise
    # Of the processes that get this far, one wins the claim and swaps.
    ours = claim(store, applied, _PENDING)
    if ours.applied.author != applied.author:
        raise SchemaChanged(_OVERTAKEN)
    upgraded = replace(
        applied,
        tables=migration.tables,
        format=applied.format + 1,
        pending=_PENDING,
    )
    db = finish(replace(db, applied=ours.swap(upgraded)))
    close_abandoned(store, everything=store.exclusive)
    log.info("filling the rollups of the upgraded store")
    Settler(db).settle(everything=True)


def _run_steps(db: Database, migration: Migration) -> None:
    create_system(db.store, db.store.tables())
    db.store.create(_DONE)
    errors = Console(stderr=True)
    steps = migration.steps()
    bar = track(steps, "Upgrading the store", console=errors, disable=not errors.is_terminal)
    for step in bar:
        if step.text not in {row["step"] for row in db.store.rows(f"SELECT * FROM {_DONE.name}")}:
            db.check_current()
            step.run()
            db.store.insert(_DONE.name, [{"step": step.text}])
    db.check_current()


def _check_disk(store: Store, migration: Migration) -> None:
    needed, free = migration.bytes_needed(), free_bytes(store)
    if needed > free:
        raise Error(
            f"The store must be upgraded to a newer format. That takes {needed / 2**20:,.0f} MiB "
            f"of disk, and {free / 2**20:,.0f} MiB are free. Nothing was changed. Make room, and "
            "run the command again."
        )


def free_bytes(store: Store) -> int:
    return int(store.rows("SELECT filesystemAvailable() AS free")[0]["free"])

"""Sets up an empty store, and brings to rest one in which a change was left unfinished."""

import secrets
import time
from contextlib import suppress
from dataclasses import replace

from tallystream.clickhouse.base import Store
from tallystream.migrate.chores import finish
from tallystream.migrate.claims import Claim, claim, generation, is_claimed
from tallystream.migrate.create import create_system, physical_name, target_table, targets
from tallystream.migrate.stored import database, stored_database
from tallystream.project.model import Project
from tallystream.storage.applied import APPLIED, Applied, Paused, read_applied
from tallystream.storage.database import Database, SchemaChanged

PATIENCE = 10.0
"""Seconds that a brief step gets before others take it for abandoned. Doing so is always safe."""
_BRIEF = {"command": "apply", "patience": PATIENCE}


def read_or_empty(store: Store) -> Applied:
    return read_applied(store) if APPLIED.name in store.tables() else Applied()


def at_rest(project: Project, store: Store, *, impatient: bool, reading: bool = False) -> Applied:
    """The store's record once no change is under way. An empty store is given `project`.

    It waits for a brief change, and raises Paused for a long one. If `impatient`, it ends either.
    If `reading`, it does not wait for a change that has yet to swap: the old tables are whole.
    """
    seen, since = None, 0.0
    while (applied := read_or_empty(store)).pending or not applied.definition:
        if reading and applied.definition and is_claimed(applied):
            break
        if applied.revision != seen:
            seen, since = applied.revision, time.monotonic()
        patience = applied.pending.get("patience", 0)
        if patience is None and not impatient:
            command = applied.pending["command"]
            raise Paused(
                f"`tallystream {command}` is changing the store. Wait for it or, if it has "
                "stopped, run it again."
            )
        if store.exclusive or time.monotonic() - since >= (patience or 0):
            with suppress(SchemaChanged):
                _take_over(project, store, applied)
        else:
            time.sleep(0.05)
    return applied


def _take_over(project: Project, store: Store, applied: Applied) -> None:
    if applied.pending and not is_claimed(applied):
        finish(stored_database(project, store, applied))
    elif applied.definition:
        give_up(project, claim(store, applied, _BRIEF))
    else:
        _set_up(project, store, applied)


def give_up(project: Project, ours: Claim) -> None:
    """Ends a claim with the project that it found, so that workers go on."""
    swapped = ours.swap(replace(ours.applied, pending=_BRIEF))
    finish(stored_database(project, ours.store, swapped))


def first_database(project: Project, store: Store, seen: Applied) -> Database:
    """A project as it would stand in a store that has none."""
    db = database(project, store, replace(seen, store_id=secrets.token_hex(6)))
    return replace(db, applied=_named(db, generation(seen)))


def _named(db: Database, number: int) -> Applied:
    tables = {target: physical_name(target, number) for target in targets(db.project)}
    return replace(db.applied, definition=db.project.definition(), tables=tables, pending=_BRIEF)


def _set_up(project: Project, store: Store, seen: Applied) -> None:
    # Compiled first, so that a mistake in the project file leaves no claim behind.
    db = first_database(project, store, seen)
    create_system(store, store.tables())
    ours = claim(store, seen, _BRIEF)
    if ours.applied.definition:
        give_up(project, ours)
        return
    db = replace(db, applied=_named(db, generation(ours.applied) - 1))
    for target in db.applied.tables:
        store.create(target_table(db, target))
    finish(replace(db, applied=ours.swap(db.applied)))

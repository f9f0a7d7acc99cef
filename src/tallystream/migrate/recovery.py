"""Sets up an empty store, and waits for or ends a change that is unfinished."""

import secrets
import time
from contextlib import suppress
from dataclasses import replace

from tallystream.clickhouse.base import Store
from tallystream.migrate import upgrade
from tallystream.migrate.claims import TIMEOUT, Claim, claim, generation, is_claimed
from tallystream.migrate.cleanup import finish
from tallystream.migrate.create import create_system, physical_name, target_tables, targets
from tallystream.migrate.stored import database, stored_database
from tallystream.project.model import Project
from tallystream.storage.applied import APPLIED, FORMAT, Applied, Paused, read_applied
from tallystream.storage.database import Database, SchemaChanged

_BRIEF = {"command": "apply", "patience": TIMEOUT}


def read_or_empty(store: Store) -> Applied:
    return read_applied(store) if APPLIED.name in store.tables() else Applied()


def wait_until_idle(
    project: Project, store: Store, *, take_over: bool, reading: bool = False
) -> Applied:
    """The store's record once no change is under way. An empty store is given `project`,
    and one of an older format is upgraded.

    It waits for a brief change, and raises Paused for a long one. If `take_over`, it ends either.
    If `reading`, it does not wait for a change that has yet to swap: the old tables are complete.
    """
    seen, since = None, 0.0
    while (applied := read_or_empty(store)).pending or not _is_current(applied):
        if applied.format < FORMAT and applied.pending.get("command") in (None, upgrade.COMMAND):
            with suppress(SchemaChanged):
                upgrade.upgrade(project, store, applied)
            continue
        if reading and _is_current(applied) and is_claimed(applied):
            break
        if applied.revision != seen:
            seen, since = applied.revision, time.monotonic()
        timeout = applied.pending.get("patience", 0)
        if timeout is None and not take_over:
            command = applied.pending["command"]
            raise Paused(
                f"`tallystream {command}` is changing the store. Wait for it or, if it has "
                "stopped, run it again."
            )
        if store.exclusive or time.monotonic() - since >= (timeout or 0):
            with suppress(SchemaChanged):
                _end_unfinished(project, store, applied)
        else:
            time.sleep(0.05)
    return applied


def _is_current(applied: Applied) -> bool:
    return bool(applied.definition) and applied.format == FORMAT


def _end_unfinished(project: Project, store: Store, applied: Applied) -> None:
    if applied.pending and not is_claimed(applied):
        finish(stored_database(project, store, applied))
    elif applied.definition:
        cancel(project, claim(store, applied, _BRIEF))
    else:
        _set_up(project, store, applied)


def cancel(project: Project, ours: Claim) -> None:
    """Ends a claim with the project unchanged, so that workers go on."""
    swapped = ours.swap(replace(ours.applied, pending=_BRIEF))
    finish(stored_database(project, ours.store, swapped))


def first_database(project: Project, store: Store, seen: Applied) -> Database:
    """A project as it would be in a store that has none."""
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
        cancel(project, ours)
        return
    db = replace(db, applied=_named(db, generation(ours.applied) - 1))
    for target in db.applied.tables:
        for table in target_tables(db, target):
            store.create(table)
    finish(replace(db, applied=ours.swap(db.applied)))

"""From a project's folder to a database that is ready for use."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import structlog

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.connect import connect
from tallystream.errors import Error
from tallystream.migrate.create import create_rollups, create_system, drop_unused, unused
from tallystream.migrate.private_text import streams_to_purge
from tallystream.migrate.recovery import read_or_empty, wait_until_idle
from tallystream.migrate.stored import database, matches, shape, stored_database, stored_project
from tallystream.project.loader import load_project
from tallystream.project.model import Project
from tallystream.storage.applied import Applied
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.marks import close_abandoned

log = structlog.get_logger()


@contextmanager
def open_database(path: Path, *, reading: bool = False) -> Iterator[Database]:
    """A process that is only `reading` opens the old tables while a rebuild is under way."""
    project = load_project(path)
    with closing(connect(project)) as store:
        db = attach(project, store, reading=reading and not store.exclusive)
        if store.exclusive:
            close_abandoned(store, everything=True)
            drop_unused(store, unused(db, store.tables()))
        yield db


def attach(
    project: Project, store: Store, *, take_over: bool = False, reading: bool = False
) -> Database:
    """Applies a change that puts no data at stake. Any other raises an Error that points to `plan`.

    If `take_over`, it stops a rebuild that is under way, where others raise Paused.
    """
    while True:
        whole = with_fields(project, read_or_empty(store))
        applied = wait_until_idle(
            whole, store, take_over=take_over or store.exclusive, reading=reading
        )
        if matches(whole, applied):
            db = _opened(whole, store, applied)
            for stream in streams_to_purge(whole, store):
                log.warning(
                    "the store holds text of messages that another stream marks private",
                    stream=stream,
                    fix="tallystream apply --allow-data-loss",
                )
            return db
        if applied.pending:
            # Only a reader gets here. To make its own change, it has to wait like any other.
            reading = False
            continue
        # Another process may be making the same change.
        with suppress(SchemaChanged):
            return _apply_automatically(stored_database(whole, store, applied), whole)


def reattach(db: Database) -> Database:
    """For a worker that got SchemaChanged. It reads the project file again if it must.

    Its file may be the older one, so it undoes nothing that another process has applied.
    """
    applied = wait_until_idle(db.project, db.store, take_over=False)
    if matches(db.project, applied):
        return _opened(db.project, db.store, applied)
    project = with_fields(load_project(db.project._file), applied)
    if matches(project, applied):
        return _opened(project, db.store, applied)
    stored = stored_project(project, applied)
    if _row_shape(stored) == _row_shape(project):
        return _opened(stored, db.store, applied)
    return _apply_automatically(database(stored, db.store, applied), project, only_additions=True)


def reopen_for_reading(db: Database) -> Database:
    """The project that the store holds now, whatever the project file says."""
    applied = wait_until_idle(db.project, db.store, take_over=False, reading=True)
    project = db.project if matches(db.project, applied) else stored_project(db.project, applied)
    return _opened(project, db.store, applied)


def with_fields(project: Project, applied: Applied | None) -> Project:
    """Gives each stream that declares no fields those of its schema, or of `applied`."""
    if all(stream.fields for stream in project.streams.values()):
        return project
    # The formats bring in the decoder, which a command that only reads does without.
    from tallystream.formats.known import FORMATS

    stored = applied.definition.get("streams", {}) if applied and applied.definition else {}
    streams = dict(project.streams)
    for name, stream in project.streams.items():
        if not stream.fields:
            known = stored.get(name, {}).get("fields")
            fields = FORMATS[stream.format].schema_fields(project, name, known)
            streams[name] = stream.model_copy(update={"fields": fields})
    return project.model_copy(update={"streams": streams})


def _row_shape(project: Project) -> dict[str, Any]:
    """A project's shape without its analyses and `by` columns, which no row depends on."""
    shaped = shape(project)
    facts = {name: {**fact, "by": []} for name, fact in shaped["facts"].items()}
    return {**shaped, "facts": facts, "metrics": {}, "funnels": {}, "cohorts": {}}


def _opened(project: Project, store: Store, applied: Applied) -> Database:
    db, held = database(project, store, applied), store.tables()
    create_system(store, held)
    create_rollups(db, held)
    return db


def _apply_automatically(
    before: Database, project: Project, *, only_additions: bool = False
) -> Database:
    # A command that finds no change does without the batch path, which takes a while to import.
    from tallystream.migrate.dimension_check import check_dimensions
    from tallystream.migrate.plan import compare, plan_change

    after, difference = compare(before, project)
    reasons = difference.non_additive
    if not reasons or (not only_additions and difference.holds_no_messages()):
        check_dimensions(after, before.applied, unchanged=False)
        with plan_change(before, after, difference) as plan:
            if plan.automatic:
                history = [line for step in plan.steps for line in step.history]
                log.info("applying changes", changes=difference.notes, history=history)
                return plan.run()
            reasons = [*plan.non_additive, *plan.losses]
    listed = "".join(f"\n  - {reason}" for reason in reasons[:5])
    listed += f"\n  - and {len(reasons) - 5} more" * (len(reasons) > 5)
    raise Error(
        f"The project file differs from the store's project, and stored data is affected:{listed}\n"
        "Run `tallystream plan` to see what the change does, then `tallystream apply`."
    )

"""Tries the files and Postgres queries of dimensions, before a change comes to depend on them."""

from contextlib import closing
from typing import Any

import structlog

from tallystream.dimensions.opening import open_cache
from tallystream.errors import Error
from tallystream.storage.applied import Applied
from tallystream.storage.database import Database

log = structlog.get_logger()


def check_dimensions(db: Database, applied: Applied, *, unchanged: bool = True) -> None:
    """Raises ProjectError for a dimension that is new, changed or newly used, and cannot be read.

    One that is as `applied` has it only logs a warning or, without `unchanged`, is not tried.
    """
    was, now = _dimensions(applied.definition), _dimensions(db.project.definition())
    for name, dimension in db.project.dimensions.items():
        changed = was.get(name) != now[name]
        if dimension.stream or not (changed or unchanged):
            continue
        try:
            with db.store.engine() as engine, closing(open_cache(db, name, engine)) as cache:
                empty = cache.check()
        except Error as error:
            if changed:
                raise
            log.warning("cannot read a dimension", dimension=name, why=str(error))
        else:
            if empty and changed:
                log.warning(
                    "fields have no value; check their spelling", dimension=name, fields=empty
                )


def _dimensions(definition: dict[str, Any]) -> dict[str, tuple[object, bool]]:
    """Each dimension's definition, and whether a route looks it up."""
    used = {
        lookup.get("dimension", alias)
        for fact in definition.get("facts", {}).values()
        for owner in (fact, *fact["from"].values())
        for alias, lookup in owner.get("lookups", {}).items()
    }
    return {name: (it, name in used) for name, it in definition.get("dimensions", {}).items()}

"""The first and last steps of a load, which files and a drain of Kafka share."""

import secrets
from datetime import UTC, datetime

from tallystream.errors import UsageError
from tallystream.ingest.expiry import drop_expired
from tallystream.ingest.pipeline import Pipeline
from tallystream.rollups.settle import Settler
from tallystream.runtime.compacting import compact
from tallystream.storage.database import Database


def checked_load_id(given: str | None) -> str:
    """The id that a user gave, or a new one."""
    if given is not None and not (given.strip() and given.isprintable()):
        raise UsageError(f"{given!r} cannot be a load id. Give some printable text.")
    return given or f"load-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def finish_load(db: Database) -> None:
    """Does once the upkeep that `run` does all the time."""
    release_parked(db)
    drop_expired(db)
    compact(db)
    Settler(db).settle(everything=True)


def release_parked(db: Database) -> None:
    """A load can bring the dimension rows that other messages wait for."""
    for stream, plan in db.plans.items():
        if plan.parks:
            with Pipeline(db, stream) as pipeline:
                pipeline.release()

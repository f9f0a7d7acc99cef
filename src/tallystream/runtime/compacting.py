"""Removes the rows that no read needs any more."""

from datetime import UTC, datetime

from tallystream.clickhouse.base import cleaning_up
from tallystream.storage.batches import drop_old_batches
from tallystream.storage.database import Database
from tallystream.storage.mark_merging import merge_marks
from tallystream.storage.superseded import remove_superseded


def compact(db: Database) -> None:
    remove_superseded(db)
    with cleaning_up("old marks"):
        merge_marks(db.store)
    # The health page sets the rejects that are kept against the batches of the same time.
    kept = max(stream.retention.rejects for stream in db.project.streams.values())
    with cleaning_up("old batches"):
        drop_old_batches(db.store, datetime.now(UTC) - kept)

"""Replays the rejects of one stream or of all, and settles the rollups."""

from typing import Any

from tallystream.ingest.replay import replay
from tallystream.rollups.settle import Settler
from tallystream.storage.database import Database


def replay_streams(db: Database, stream: str | None, *, dry_run: bool) -> list[dict[str, Any]]:
    """Returns a row of counts for each stream."""
    rows = []
    for name in db.streams(stream):
        done = replay(db, name, dry_run=dry_run)
        counts = {o: getattr(done.report, o) for o in ("accepted", "skipped", "parked", "rejected")}
        replayed = done.report.delivered
        rows.append({"stream": name, "replayed": replayed, **counts, "expired": done.expired})
    if not dry_run:
        Settler(db).settle(everything=True)
    return rows

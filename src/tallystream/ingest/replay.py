"""Sends rejects through today's contract and dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tallystream.ingest.holding import Holding
from tallystream.ingest.originals import originals
from tallystream.ingest.pipeline import Pipeline
from tallystream.ingest.report import Report
from tallystream.sql.tables import REJECTS
from tallystream.state import held, ledger
from tallystream.state.database import Database


@dataclass(frozen=True)
class Replayed:
    report: Report
    expired: int
    """Rejects past their retention, or whose message is no longer to be had. They stay rejected."""


def replay(db: Database, stream: str, *, dry_run: bool = False) -> Replayed:
    report = Report()
    wanted = sum(t.messages for t in db.ledger.tallies(stream) if t.outcome == "rejected")
    with Pipeline(db, stream) as pipeline:
        for positions in _rejected(db, stream, tidy=not dry_run):
            for batch in originals(db, stream, positions):
                report += pipeline.preview(batch) if dry_run else pipeline.process(batch, anew=True)
    return Replayed(report, max(wanted - report.delivered, 0))


def _rejected(db: Database, stream: str, *, tidy: bool) -> Iterator[pa.Table]:
    """The rejects still kept. The ledger decides, since a crash may have left a row behind."""
    columns, after = [*held.POSITION, "arrived_at", "load_id", "revision"], None
    while rows := held.page(db.store, REJECTS, stream, columns, after=after):
        after = held.last_position(rows)
        standing = db.ledger.standing(stream, rows)
        rejected = standing.outcomes == ledger.REJECTED
        gone = ~rejected & (standing.revisions >= held.ledger_revisions(rows))
        if tidy and gone.any():
            with db.store.engine() as engine:
                Holding(db, stream, engine).resolve(REJECTS, rows.filter(gone), standing.take(gone))
        yield rows.filter(rejected)

"""Sends rejects through today's contract and dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tallystream.batch.outcomes import REJECTED
from tallystream.batch.report import Report
from tallystream.ingest.pipeline import Pipeline
from tallystream.sources.originals import originals
from tallystream.storage import resolvable
from tallystream.storage.database import Database
from tallystream.storage.holding import Holding
from tallystream.storage.positions import POSITION, last_position
from tallystream.storage.rejects import REJECTS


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
                report += (
                    pipeline.preview(batch) if dry_run else pipeline.process(batch, reprocess=True)
                )
    return Replayed(report, max(wanted - report.delivered, 0))


def _rejected(db: Database, stream: str, *, tidy: bool) -> Iterator[pa.Table]:
    """The rejects still kept. The ledger decides, since a crash may have left a row behind."""
    columns, after = [*POSITION, "arrived_at", "load_id", "revision"], None
    while rows := resolvable.page(db.store, REJECTS, stream, columns, after=after):
        after = last_position(rows)
        standing = db.ledger.states(stream, rows)
        rejected = standing.outcomes == REJECTED
        gone = ~rejected & (standing.revisions >= resolvable.ledger_revisions(rows))
        if tidy and gone.any():
            with db.store.engine() as engine:
                Holding(db, stream, engine).resolve(REJECTS, rows.filter(gone), standing.take(gone))
        yield rows.filter(rejected)

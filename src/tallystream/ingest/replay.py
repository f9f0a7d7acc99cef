"""Sends rejects through today's contract and dimensions."""

from dataclasses import dataclass

from tallystream.batch.report import Report
from tallystream.ingest.pipeline import Pipeline
from tallystream.sources.originals import originals
from tallystream.storage.database import Database
from tallystream.storage.positions import POSITION
from tallystream.storage.rejects import RejectsTable


@dataclass(frozen=True)
class Replayed:
    report: Report
    expired: int
    """Rejects past their retention, or whose message no longer exists. They stay rejected."""


def replay(db: Database, stream: str, *, dry_run: bool = False) -> Replayed:
    report = Report()
    wanted = sum(t.messages for t in db.ledger.outcome_counts(stream) if t.outcome == "rejected")
    columns = [*POSITION, "arrived_at", "load_id"]
    with Pipeline(db, stream) as pipeline, db.store.engine() as engine:
        rejects = RejectsTable(db, stream, engine)
        for positions, _ in rejects.confirmed(columns, resolve_others=not dry_run):
            for batch in originals(db, stream, positions):
                report += (
                    pipeline.preview(batch) if dry_run else pipeline.process(batch, reprocess=True)
                )
    return Replayed(report, max(wanted - report.delivered, 0))

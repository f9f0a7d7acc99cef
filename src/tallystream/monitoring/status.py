"""The ledger's totals for a stream."""

from collections import Counter
from dataclasses import dataclass

from tallystream.clickhouse.base import Row
from tallystream.monitoring import panels
from tallystream.storage.batches import redeliveries
from tallystream.storage.database import Database
from tallystream.storage.ledger import LOST, READ, Span
from tallystream.storage.ranges import subtract_ranges


@dataclass(frozen=True)
class Status:
    arrived: int
    accepted: int
    skipped: int
    rejected: int
    parked: int
    redelivered: int
    """Deliveries of messages that had an outcome already."""
    lost: int
    """Offsets that Kafka deleted before they were read."""
    rejects: dict[str, int]
    skips: dict[str, int]
    lost_ranges: list[dict[str, int]]


def stream_status(db: Database, stream: str) -> Status:
    totals: Counter[str] = Counter()
    labels: dict[str, Counter[str]] = {"rejected": Counter(), "skipped": Counter()}
    for entry in db.ledger.outcome_counts(stream):
        totals[entry.outcome] += entry.messages
        if entry.label and entry.outcome in labels:
            labels[entry.outcome][entry.label] += entry.messages
    outcomes = {name: totals[name] for name in ("accepted", "skipped", "rejected", "parked")}
    lost = lost_ranges(db.ledger.spans(stream))
    return Status(
        arrived=sum(outcomes.values()),
        **outcomes,
        redelivered=redeliveries(db.store, stream),
        lost=sum(span.until - span.first for span in lost),
        rejects=dict(labels["rejected"].most_common()),
        skips=dict(labels["skipped"].most_common()),
        lost_ranges=[
            {"partition": s.partition, "first": s.first, "last": s.until - 1} for s in lost
        ],
    )


def failed_snapshots(db: Database, stream: str) -> list[Row]:
    """Among the stream's last few, as the health page lists them."""
    if not db.project.streams[stream].snapshot:
        return []
    rows = db.store.rows(panels.snapshots(db.project, panels.Window.of(0, 0, 1, [stream])))
    return [
        {key: it[key] for key in ("snapshot", "arrived_at", "load_id")}
        for it in rows
        if it["failed"]
    ]


def lost_ranges(spans: list[Span]) -> list[Span]:
    """The offsets that one worker found deleted, less those that another had read."""
    ranges: dict[tuple[int, int], dict[str, list[range]]] = {}
    for span in spans:
        kinds = ranges.setdefault((span.source, span.partition), {})
        kinds.setdefault(span.kind, []).append(range(span.first, span.until))
    return [
        Span(LOST, source, partition, offsets.start, offsets.stop)
        for (source, partition), kinds in ranges.items()
        for offsets in subtract_ranges(kinds.get(LOST, []), kinds.get(READ, []))
    ]

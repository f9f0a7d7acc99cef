"""Runs an audit, with any repair, and gives its results as plain rows."""

from dataclasses import dataclass
from typing import Any

from tallystream.audit import repair as repairs
from tallystream.audit.findings import Finding, PartitionId
from tallystream.audit.run import audit
from tallystream.storage.database import Database


@dataclass(frozen=True)
class AuditReport:
    passed: bool
    partitions: list[dict[str, Any]]
    rows: list[dict[str, Any]]
    """The findings."""
    before_repair: list[dict[str, Any]]


def audit_report(db: Database, *, repair: bool, accept_loss: bool) -> AuditReport:
    result = audit(db)
    before = result.failures if repair or accept_loss else []
    if before:
        result = repairs.repair(db, result)
    if accept_loss and result.failures:
        result = repairs.accept_loss(db, result)
    places = _Places(db)
    partitions = [
        {**places.describe(place), "messages": it.messages, "gaps": it.gaps, "unread": it.unread}
        for place, it in sorted(result.partitions.items())
    ]
    findings, earlier = ([places.row(f) for f in group] for group in (result.findings, before))
    return AuditReport(not result.failures, partitions, findings, earlier)


class _Places:
    def __init__(self, db: Database) -> None:
        self._sources = {stream: db.sources(stream) for stream in db.project.streams}

    def describe(self, place: PartitionId | None) -> dict[str, Any]:
        if place is None:
            return dict.fromkeys(("stream", "source", "partition"))
        source = self._sources[place.stream].get(place.source, {}).get("name", str(place.source))
        return {"stream": place.stream, "source": source, "partition": place.partition}

    def row(self, finding: Finding) -> dict[str, Any]:
        return {
            "kind": finding.kind,
            "fails": finding.fails,
            **self.describe(finding.place),
            "offsets": [[each.start, each.stop - 1] for each in finding.ranges],
            "subject": finding.subject,
            "what": finding.what,
        }

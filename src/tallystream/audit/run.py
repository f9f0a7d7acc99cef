"""Runs every check of an audit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tallystream.audit.findings import (
    ACCEPTED_LOSS,
    DOUBLED,
    EXTRA,
    UNCHECKED,
    Finding,
    PartitionId,
)
from tallystream.audit.key_index import check_key_index
from tallystream.audit.offsets import Partition
from tallystream.audit.parts import Parts
from tallystream.audit.rollups import check_fixed_time, check_rollups
from tallystream.audit.streams import StreamAudit
from tallystream.clickhouse.errors import EngineError
from tallystream.storage.database import Database
from tallystream.storage.ranges import subtract_ranges


@dataclass
class Audit:
    parts: Parts
    partitions: dict[PartitionId, Partition] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.fails]


def audit(db: Database) -> Audit:
    """Writes nothing, and moves no offset."""
    result = Audit(Parts(db.store))
    result.findings += result.parts.findings()
    for stream in db.project.streams:
        with _tolerating_damage(result, stream):
            checks = StreamAudit(db, stream, result.parts)
            found = checks.run()
            result.partitions |= checks.partitions.all
            result.findings += [part for each in found for part in _split_accepted(result, each)]
    for fact in db.layout.facts.values():
        with _tolerating_damage(result, fact.name):
            result.findings += check_key_index(db, fact, result.parts) if fact.indexed else []
            result.findings += check_rollups(db, fact)
            result.findings += check_fixed_time(db, fact) if fact.promised else []
    db.check_current()
    return result


@contextmanager
def _tolerating_damage(result: Audit, subject: str) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        if not result.parts.damaged:
            raise
        what = f"A damaged part keeps this from being checked ({error.code})."
        result.findings.append(Finding(UNCHECKED, what, subject=subject))


def _split_accepted(result: Audit, finding: Finding) -> Iterator[Finding]:
    """Splits off the offsets whose loss the operator has accepted."""
    if not finding.place or finding.kind in (EXTRA, DOUBLED):
        yield finding
        return
    rest = subtract_ranges(finding.ranges, result.partitions[finding.place].spans[ACCEPTED_LOSS])
    if rest:
        yield replace(finding, ranges=rest)
    if accepted := subtract_ranges(finding.ranges, rest):
        yield replace(finding, what="This loss was accepted.", ranges=accepted, fails=False)

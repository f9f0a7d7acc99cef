"""Repairs what an audit found, as far as the messages still exist."""

from dataclasses import replace

import numpy as np

from tallystream.audit.extra_rows import remove_doubles, remove_rows
from tallystream.audit.findings import (
    ACCEPTED_LOSS,
    DOUBLED,
    EXTRA,
    INDEX,
    MISSING,
    ROLLUP,
    UNRECORDED,
    Finding,
    PartitionId,
)
from tallystream.audit.key_index import repair_key_index
from tallystream.audit.rollups import recompute_rollups
from tallystream.audit.run import Audit, audit
from tallystream.audit.targets import Target, targets
from tallystream.batch.model import Batch
from tallystream.batch.outcomes import UNKNOWN
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.pipeline import Pipeline
from tallystream.sources.originals import originals
from tallystream.storage.database import Database
from tallystream.storage.ledger import Span
from tallystream.storage.row_writer import RowWriter


def repair(db: Database, found: Audit) -> Audit:
    """Returns a new audit, of the store as it is afterwards."""
    if found.parts.damaged:
        found.parts.set_aside()
        found = audit(db)
    if facts := [finding.subject for finding in found.failures if finding.kind == INDEX]:
        for fact in facts:
            repair_key_index(db, db.layout.facts[fact])
        found = audit(db)
    # Dimensions go first, so that the other messages find their rows.
    placed = [(each.place, each) for each in found.failures if each.place]
    for place, finding in sorted(placed, key=lambda pair: not db.plans[pair[0].stream].feeds):
        if finding.kind in (MISSING, UNRECORDED):
            _restore(db, place, finding)
        elif finding.kind in (EXTRA, DOUBLED):
            [target] = (it for it in targets(db, place.stream) if it.route.id == finding.subject)
            remove = remove_rows if finding.kind == EXTRA else remove_doubles
            remove(db, target, place, finding.offsets)
    for fact in {finding.subject for finding in found.failures if finding.kind == ROLLUP}:
        recompute_rollups(db, db.layout.facts[fact])
    return audit(db)


def accept_loss(db: Database, found: Audit) -> Audit:
    """Later audits still name these offsets, and pass."""
    for finding in found.failures:
        if (place := finding.place) and finding.kind not in (EXTRA, DOUBLED):
            spans = [
                Span(ACCEPTED_LOSS, *place[1:], each.start, each.stop) for each in finding.ranges
            ]
            db.ledger.write_spans(place.stream, spans)
    return audit(db)


def _restore(db: Database, place: PartitionId, finding: Finding) -> None:
    target = {each.route.id: each for each in targets(db, place.stream)}.get(finding.subject)
    positions = place.positions(finding.offsets)
    if finding.kind == UNRECORDED:
        # A load that was taken back stays out.
        positions = positions.filter(db.ledger.states(place.stream, positions).outcomes == UNKNOWN)
    with Pipeline(db, place.stream) as pipeline, Classifier(db, place.stream) as classifier:
        for batch in originals(db, place.stream, positions):
            rest = _write_route(db, classifier, target, batch) if target else batch
            pipeline.process(rest, reprocess=True)


def _write_route(db: Database, classifier: Classifier, target: Target, batch: Batch) -> Batch:
    """Leaves the rows of other routes as they are. Returns the messages that give no row today."""
    classified = classifier.classify(batch)
    groups = classified.outputs, classified.feeds, classified.deletions
    outputs, feeds, deletions = map(target.outputs, groups)
    with classifier.redact_errors():
        own = replace(classified, outputs=outputs, feeds=feeds, deletions=deletions)
        RowWriter(db, classifier.engine).write(own)
    written = np.concatenate([output.rows for output in (*outputs, *feeds, *deletions)])
    return batch.take(np.setdiff1d(np.arange(len(batch)), written))

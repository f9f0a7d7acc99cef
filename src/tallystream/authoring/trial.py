"""Tries a drafted project on its sample."""

from datetime import UTC, datetime

from tallystream.authoring.draft import Draft
from tallystream.authoring.scratch import scratch_database
from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.formats.chunks import chunked, regrouped
from tallystream.formats.csv.files import Ambiguous
from tallystream.ingest.pipeline import Pipeline
from tallystream.project.model import Project


def trial(draft: Draft, project: Project) -> str:
    """Sends the sample through the project's contract, and says what was rejected."""
    records = draft.sample.records(project.streams[draft.name].fields)
    report, now = Report(), datetime.now(UTC)
    with scratch_database(project) as db, Pipeline(db, draft.name) as pipeline:
        try:
            for chunk in regrouped(chunked(records), 100_000, 2**25):
                rows = range(len(chunk.values))
                columns = {"value": chunk.values, "encoding": chunk.encoding, "arrived_at": now}
                batch = Batch.of(draft.name, chunk.row_faults(), source=0, offset=rows, **columns)
                report += pipeline.preview(batch)
        except Ambiguous as error:
            return f"One choice is left to you, under streams.{draft.name}. {error}"
    if not report.rejected:
        return "The project accepts every message of the sample."
    classes = ", ".join(f"{count:,} {name}" for name, count in report.rejects.most_common())
    return f"The project rejects some of the sample ({classes}). `rejects` will show them."

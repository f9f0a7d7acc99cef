"""Finds where a topic must be read from to load again what `unload` took back."""

import shlex

from tallystream.batch.outcomes import OUTCOMES, WITHDRAWN
from tallystream.storage.database import Database
from tallystream.storage.ledger import CUT


def how_to_reload(db: Database, stream: str, load_id: str | None = None) -> str:
    """The commands, for a user. Empty if no message of the stream's topic is taken back.

    They name offsets, since `earliest` would also load what the stream's `start` left out.
    """
    own, offsets = shlex.quote(stream), _first_unloaded(db, stream, load_id)
    if not offsets:
        return ""
    return "\n  ".join(
        [
            f"The stream {stream} has already read past the messages that were unloaded. To load "
            "them again, stop its workers and run:",
            *(f"tallystream seek {own} {number}:{first}" for number, first in offsets.items()),
            f"tallystream run --drain {own}",
        ]
    )


def _first_unloaded(db: Database, stream: str, load_id: str | None) -> dict[int, int]:
    """By partition, the first offset of a load, or of any load, that is still taken back."""
    topic, withdrawn = db.project.streams[stream].topic, OUTCOMES[WITHDRAWN]
    sources = [
        source
        for source, row in db.sources(stream).items()
        if (row["kind"], row["name"]) == ("topic", topic)
    ]
    # An earlier source of that name is a topic that has been deleted, unless a cut followed it.
    after_cuts = {span.source for span in db.ledger.spans(stream) if span.kind == CUT}
    first = max((n for n, source in enumerate(sources) if source not in after_cuts), default=0)
    loads = [
        (entry.source, entry.partition, entry.load_id)
        for entry in (db.ledger.outcome_counts(stream) if sources else ())
        if entry.source in sources[first:]
        and entry.outcome == withdrawn
        and load_id in (None, entry.load_id)
    ]
    return db.ledger.first_withdrawn(stream, loads) if loads else {}

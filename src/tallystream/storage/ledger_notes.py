"""What the batch path notes down so that it can go on after a crash.

Notes have the ledger's form, and are kept in `_ledger` under names that no stream can have.
"""

import numpy as np
import pyarrow as pa

from tallystream.batch.outcomes import ACCEPTED
from tallystream.clickhouse.engine import Engine
from tallystream.storage.ledger import Ledger, Span
from tallystream.storage.positions import POSITION

_LENGTH_BITS = 32


def started_revisions(ledger: Ledger, stream: str, positions: pa.Table) -> np.ndarray:
    """The last revision that a release from parking has begun to write for each message, or -1."""
    return ledger.states(f"{stream}\treleases", positions).revisions


def note_started(
    ledger: Ledger, stream: str, positions: pa.Table, revisions: np.ndarray, engine: Engine
) -> None:
    entries = positions.select(POSITION).append_column("revision", pa.array(revisions))
    for column, value in {"outcome": ACCEPTED, "label": "", "load_id": ""}.items():
        entries = entries.append_column(column, pa.repeat(value, len(entries)))
    ledger.write(f"{stream}\treleases", entries, (), engine)


def line_lengths(ledger: Ledger, stream: str) -> dict[tuple[int, int], int]:
    """By source and line, the length that a half-written line had when it was last replaced."""
    spans = ledger.spans(f"{stream}\tlines")
    return {(span.source, span.first): span.until % 2**_LENGTH_BITS for span in spans}


def note_line_length(
    ledger: Ledger, stream: str, source: int, line: int, revision: int, length: int
) -> None:
    """Spans merge to the highest `until`, so the length of the latest revision stays."""
    span = Span("length", source, 0, line, revision << _LENGTH_BITS | length)
    ledger.write_spans(f"{stream}\tlines", [span])

"""Gathers the lines of a load's files into batches, and stores those that are not stored yet.

A batch and the record of a new file cost a fixed number of statements, so small files share them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tallystream.batch.model import Batch, Fault
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED, UNKNOWN, WITHDRAWN
from tallystream.batch.report import Report
from tallystream.formats.chunks import Chunk, regrouped
from tallystream.ingest.pipeline import Pipeline
from tallystream.sources.files.edited_copies import CopyCheck, Original, ScannedFile
from tallystream.sources.files.identity import File, Identity, Scan, identify, known_files, remember
from tallystream.storage.database import Database
from tallystream.storage.files import Line
from tallystream.storage.ledger import LedgerState
from tallystream.storage.ledger_notes import line_lengths, note_line_length

MAX_FILES = 100
"""In one batch. Some statements grow with the number of its sources."""

OnCopy = Callable[[str, Original], None]
"""Gets the name of an edited copy and its original, before anything of the copy is written."""


@dataclass
class Loaded:
    file: str
    already_loaded: int = 0
    resembles: str | None = None
    """An earlier file that this one seems to be an edited copy of."""
    report: Report = field(default_factory=Report)


class _Part(NamedTuple):
    """One file's lines in a batch."""

    loaded: Loaded
    identity: Identity
    chunk: Chunk


class FileBatches:
    """No two files of a batch have a source in common, so no position is in it twice."""

    def __init__(
        self, db: Database, pipeline: Pipeline, stream: str, load_id: str, on_copy: OnCopy
    ) -> None:
        self._db = db
        self._pipeline = pipeline
        self._stream = stream
        self._load_id = load_id
        self._on_copy = on_copy
        self._bounds = db.project.streams[stream].batch
        plan = db.plans[stream]
        looked_up = {dimension for route in plan.routes for dimension in route.dimensions}
        # A file's lookups must find the dimension rows that the file before it has brought.
        self._most_files = 1 if any(feed.target in looked_up for feed in plan.feeds) else MAX_FILES
        self._known: dict[int, File] | None = None
        self._scanned: list[tuple[Loaded, ScannedFile]] = []
        """The files that are still to be checked and remembered."""
        self._parts: list[_Part] = []
        self._rows = self._bytes = 0

    def known_files(self) -> dict[int, File]:
        """The stream's files by digest, with those that wait for their batch."""
        if self._known is None:
            self._known = known_files(self._db, self._stream)
        waiting = (scanned.identity.file for _, scanned in self._scanned)
        return self._known | {file.digest: file for file in waiting}

    def identify(self, known: dict[int, File], scan: Scan, first_line: Line) -> Identity:
        """A waiting file with the same first message may be a longer version, so it goes first."""
        if any(first_line == file.first_line for _, file in self._scanned):
            self.flush()
        return identify(self._db, self._stream, known, scan)

    def add(self, loaded: Loaded, file: ScannedFile, rest: Iterable[Chunk]) -> Iterator[None]:
        """Takes a file's chunks, and yields after each. The last ones may wait for `flush`."""
        identity, bounds = file.identity, self._bounds
        sources = {source for part in self._parts for source in part.identity.file.sources}
        if identity.half_written or not sources.isdisjoint(identity.file.sources):
            self.flush()
        self._scanned.append((loaded, file))
        chunks = regrouped(chain([file.first], rest), bounds.rows, bounds.bytes)
        for chunk, halves in _with_half_written(chunks, identity):
            rows, size = len(chunk.values), sum(map(len, chunk.values))
            if self._rows + rows > bounds.rows or self._bytes + size > bounds.bytes:
                self.flush()
            self._parts.append(_Part(loaded, identity, chunk))
            self._rows, self._bytes = self._rows + rows, self._bytes + size
            is_full = self._rows >= bounds.rows or self._bytes >= bounds.bytes
            if identity.half_written or is_full or len(self._parts) >= self._most_files:
                self.flush(halves)
            yield

    def flush(self, halves: Iterable[int] = ()) -> None:
        """Stores what waits. A file with `halves`, lines that were half written, is alone here."""
        parts, self._parts = self._parts, []
        self._rows = self._bytes = 0
        self._remember(parts)
        if not parts:
            return
        batch = self._batch(parts)
        is_known, is_missing = np.zeros(len(batch), bool), np.ones(len(batch), bool)
        if any(part.chunk.offsets[0] <= part.identity.last_known_line for part in parts):
            state = self._db.ledger.states(self._stream, batch.rows)
            is_missing = np.isin(state.outcomes, (UNKNOWN, WITHDRAWN))
            is_known = ~is_missing
            for row in self._replace_halves(batch, state, parts[0], list(halves)):
                is_known[row] = is_missing[row] = False
        ends = np.cumsum([len(part.chunk.values) for part in parts])[:-1]
        for part, known in zip(parts, np.split(is_known, ends), strict=True):
            part.loaded.already_loaded += int(known.sum())
        if not is_missing.any():
            return
        new = batch if is_missing.all() else batch.take(np.flatnonzero(is_missing))
        report = self._pipeline.process(new)
        if len(parts) == 1:
            parts[0].loaded.report += report
            return
        outcomes = np.split(self._db.ledger.states(self._stream, batch.rows).outcomes, ends)
        for part, own, wanted in zip(parts, outcomes, np.split(is_missing, ends), strict=True):
            part.loaded.report += _counts(own[wanted])

    def _remember(self, parts: list[_Part]) -> None:
        """Warns of edited copies, then records the new files."""
        waiting, self._scanned = self._scanned, []
        if not waiting:
            return
        files = [file for _, file in waiting]
        check = CopyCheck(self._db, self._stream, self._load_id, files)
        # The batch may begin with lines of a file that was checked with the batch before.
        checked = [p.identity for p in parts[:1] if p.identity is not files[0].identity]
        for (loaded, _), original in zip(waiting, check.originals(checked), strict=True):
            if original:
                loaded.resembles = original.name
                self._on_copy(loaded.file, original)
        check.remember()
        new = [(file.identity, file.digests) for file in files if file.identity.is_new]
        remember(self._db, self._stream, new)
        for file in files:
            file.digests.close()
        # Another process may have loaded files meanwhile.
        self._known = None

    def _batch(self, parts: list[_Part]) -> Batch:
        chunks, start = [part.chunk for part in parts], 0
        faults: dict[int, Fault] = {}
        for chunk in chunks:
            faults |= {start + row: fault for row, fault in chunk.row_faults().items()}
            start += len(chunk.values)
        offsets = [np.array(chunk.offsets, np.int64) for chunk in chunks]
        sources = [p.identity.file.sources_of(own) for p, own in zip(parts, offsets, strict=True)]
        return Batch.of(
            self._stream,
            faults,
            source=np.concatenate(sources),
            offset=np.concatenate(offsets),
            arrived_at=datetime.now(UTC),
            load_id=self._load_id,
            encoding=pa.concat_arrays([pa.repeat(c.encoding, len(c.values)) for c in chunks]),
            value=list(chain.from_iterable(chunk.values for chunk in chunks)),
        )

    def _replace_halves(
        self, batch: Batch, state: LedgerState, part: _Part, halves: list[int]
    ) -> Iterator[int]:
        """Stores the lines that the ledger lacks or has only half of, and gives their rows."""
        ledger, offsets = self._db.ledger, batch.rows["offset"].to_numpy()
        stored = line_lengths(ledger, self._stream) if halves else {}
        missing = np.isin(state.outcomes, (UNKNOWN, WITHDRAWN))
        for line in halves:
            row = int(np.searchsorted(offsets, line, side="right")) - 1
            source = batch.rows["source"][row].as_py()
            first, length = part.identity.half_written[line]
            if missing[row] or stored.get((source, line), first) < length:
                arrived = bool(missing[row])
                part.loaded.report += self._pipeline.replace(batch.take([row]), arrived=arrived)
                revision = int(state.revisions[row]) + 1
                note_line_length(ledger, self._stream, source, line, revision, length)
                missing[row] = False
                yield row


def _counts(outcomes: np.ndarray) -> Report:
    accepted, skipped, rejected, parked = (
        int((outcomes == outcome).sum()) for outcome in (ACCEPTED, SKIPPED, REJECTED, PARKED)
    )
    return Report(len(outcomes), 0, accepted, skipped, rejected, parked)


def _with_half_written(
    chunks: Iterable[Chunk], identity: Identity
) -> Iterator[tuple[Chunk, list[int]]]:
    """Each chunk with its lines that were half written. A CSV record can go on for some lines."""
    if not identity.half_written:
        yield from ((chunk, []) for chunk in chunks)
        return
    for chunk, following in pairwise(chain(chunks, [None])):
        assert chunk is not None
        until = identity.file.last + 1 if following is None else following.offsets[0]
        yield chunk, [line for line in identity.half_written if chunk.offsets[0] <= line < until]

"""Runs a load: sends the lines of its files that are not yet stored through the batch path."""

import io
import secrets
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, pairwise
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

import numpy as np

from tallystream.batch.model import JSON, Batch
from tallystream.batch.outcomes import UNKNOWN, WITHDRAWN
from tallystream.batch.report import Report
from tallystream.errors import Error, UsageError
from tallystream.formats.base import FileOptions, StreamContract
from tallystream.formats.chunks import CHUNK_BYTES, Chunk, regrouped
from tallystream.formats.json.wrapped import records_with
from tallystream.formats.known import FORMATS, format_of_file
from tallystream.formats.records import read_chunks, unpacked
from tallystream.ingest.expiry import drop_expired
from tallystream.ingest.pipeline import Pipeline
from tallystream.rollups.settle import Settler
from tallystream.sources.files.edited_copies import CopyCheck, Original
from tallystream.sources.files.identity import File, Identity, identify, remember
from tallystream.sources.files.line_sample import LineSampler
from tallystream.sources.files.opening import display_name, opened
from tallystream.storage.database import Database
from tallystream.storage.ledger_notes import line_lengths, note_line_length
from tallystream.storage.rejects import load_causes
from tallystream.storage.superseded import remove_superseded

Progress = Callable[[float], None]
"""Is called with the share of a file that is done."""


@dataclass
class Loaded:
    file: str
    already_loaded: int = 0
    resembles: str | None = None
    """An earlier file that this one seems to be an edited copy of."""
    report: Report = field(default_factory=Report)


def checked_load_id(given: str | None) -> str:
    """The id that a user gave, or a new one."""
    if given is not None and not (given.strip() and given.isprintable()):
        raise UsageError(f"{given!r} cannot be a load id. Give some printable text.")
    return given or f"load-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def load_file(
    db: Database,
    pipeline: Pipeline,
    stream: str,
    path: str,
    load_id: str,
    progress: Progress = lambda _: None,
    on_copy: Callable[[str, Original], None] = lambda *_: None,
    records: str | None = None,
) -> Loaded:
    """A file that cannot be read as a whole is refused before any of it is written.

    `on_copy` gets the name of an edited copy and its original, also before anything is written.
    """
    settings, name = db.project.streams[stream], display_name(path)
    loaded, options = Loaded(name), _file_options(db, stream)._replace(records=records)
    with (
        opened(path, private=db.plans[stream].private) as file,
        SpooledTemporaryFile(CHUNK_BYTES) as digests,
    ):
        size = file.seek(0, io.SEEK_END)
        sampler = LineSampler()
        with unpacked(file, name) as content:
            file_format = format_of_file(content, name, records)
            if file_format is FORMATS[JSON] and not db.plans[stream].contract.changes:
                _refuse_wrapped(content, name, options)
            lines = file_format.numbered_lines(content, name, settings.csv)
            lines = lines if file_format.has_blocks else sampler.watching(lines)
            identity = identify(db, stream, name, lines, digests)
        chunks = read_chunks(file, name, options)
        first = next(chunks, None)
        if first is None:
            return loaded
        if file_format.has_blocks:
            # Any edit changes a whole block, so the records are sampled instead.
            for record in first.records():
                sampler.add(record.offset, record.value)
        check = CopyCheck(db, stream, identity, first)
        if original := check.original(sampler, digests):
            loaded.resembles = original.name
            on_copy(name, original)
        check.remember(sampler)
        remember(db, stream, identity, digests)
        chunks = regrouped(chain([first], chunks), settings.batch.rows, settings.batch.bytes)
        for chunk, halves in _with_half_written(chunks, identity):
            batch = _batch(stream, chunk, identity.file, load_id)
            for size_of_part, report in _load_missing(db, pipeline, batch, identity, halves):
                loaded.report += report
                loaded.already_loaded -= size_of_part
            loaded.already_loaded += len(batch)
            progress(file.tell() / size)
    return loaded


def _refuse_wrapped(content: BinaryIO, name: str, options: FileOptions) -> None:
    if path := records_with(content, options.fields):
        raise Error(
            f"{name}: the stream's fields are in the items of the array {path!r}, not in the "
            f"object around it. To load each item, add `--records {shlex.quote(path)}`."
        )


def _file_options(db: Database, stream: str) -> FileOptions:
    contract = db.plans[stream].contract
    slots = contract.slots
    if db.plans[stream].private:
        # The readers' errors then quote nothing, whichever stream it is that marks a field.
        hidden = {"private": True}
        slots = tuple(replace(slot, field=slot.field.model_copy(update=hidden)) for slot in slots)
    own = {slot.name: slot.field for slot in slots if slot.route is None}
    routed = {slot.name: slot.field for slot in slots if slot.route}
    csv = db.project.streams[stream].csv
    return FileOptions(own, csv, routed, StreamContract(db.project, stream, contract))


def commonest_rejects(db: Database, stream: str, load_id: str) -> list[str]:
    """A load's main causes of rejection, each with one place where it occurs."""
    files = db.sources(stream)
    sources = [source for source, row in files.items() if row["kind"] == "file"]
    rows = load_causes(db.store, stream, load_id, sources)
    return [
        f"{row['messages']:,} "
        f"{': '.join(filter(None, [row['class'], row['field'], row['reason']]))}"
        f", as at {files[row['file']]['name']}:{row['line']}"
        for row in rows
    ]


def release_parked(db: Database) -> None:
    """A load can bring the dimension rows that other messages wait for."""
    for stream, plan in db.plans.items():
        if plan.parks:
            with Pipeline(db, stream) as pipeline:
                pipeline.release()


def _batch(stream: str, chunk: Chunk, file: File, load_id: str) -> Batch:
    offsets = np.array(chunk.offsets, np.int64)
    return Batch.of(
        stream,
        chunk.row_faults(),
        source=file.sources_of(offsets),
        offset=offsets,
        arrived_at=datetime.now(UTC),
        load_id=load_id,
        encoding=chunk.encoding,
        value=chunk.values,
    )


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


def _load_missing(
    db: Database, pipeline: Pipeline, batch: Batch, identity: Identity, halves: list[int]
) -> Iterator[tuple[int, Report]]:
    """Stores the lines that the ledger lacks or has only half of. Gives each part's size."""
    offsets = batch.rows["offset"].to_numpy()
    if offsets[0] > identity.last_known_line:
        yield len(batch), pipeline.process(batch, reprocess=False)
        return
    state = db.ledger.states(batch.stream, batch.rows)
    missing = np.isin(state.outcomes, (UNKNOWN, WITHDRAWN))
    stored = line_lengths(db.ledger, batch.stream) if halves else {}
    for line in halves:
        row = int(np.searchsorted(offsets, line, side="right")) - 1
        source, (first, length) = batch.rows["source"][row].as_py(), identity.half_written[line]
        if missing[row] or stored.get((source, line), first) < length:
            yield 1, pipeline.replace(batch.take([row]), arrived=bool(missing[row]))
            revision = int(state.revisions[row]) + 1
            note_line_length(db.ledger, batch.stream, source, line, revision, length)
            missing[row] = False
    if missing.any():
        yield (
            int(missing.sum()),
            pipeline.process(batch.take(np.flatnonzero(missing)), reprocess=False),
        )


def load_files(
    db: Database,
    stream: str,
    paths: Sequence[str],
    load_id: str,
    progress: Callable[[int, float], None],
    on_copy: Callable[[str, Original], None],
    records: str | None = None,
) -> list[Loaded]:
    """Loads each file, then does the upkeep that `run` would.

    `progress` gets the index of a file, and the share of it that is done.
    """
    loaded = []
    with Pipeline(db, stream) as pipeline:
        for index, path in enumerate(paths):
            advance = partial(progress, index)
            advance(0)
            loaded.append(load_file(db, pipeline, stream, path, load_id, advance, on_copy, records))
    release_parked(db)
    drop_expired(db)
    remove_superseded(db)
    Settler(db).settle(everything=True)
    return loaded

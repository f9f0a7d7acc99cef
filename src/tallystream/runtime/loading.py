"""Runs a load: reads and identifies each file, and gives its lines to the batch path."""

import io
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

import structlog

from tallystream.batch.model import JSON
from tallystream.errors import Error, Unavailable
from tallystream.formats.base import FileOptions, StreamContract
from tallystream.formats.chunks import CHUNK_BYTES
from tallystream.formats.json.wrapped import likely_records, records_with
from tallystream.formats.known import FORMATS, format_of_file
from tallystream.formats.records import read_chunks, unpacked
from tallystream.ingest.pipeline import Pipeline
from tallystream.logs import configure_logs_if_unset
from tallystream.project.elements import at_keys
from tallystream.runtime.file_batches import FileBatches, Loaded, OnCopy
from tallystream.runtime.load_steps import checked_load_id, finish_load
from tallystream.runtime.workspace import open_database
from tallystream.sources.files.edited_copies import Original, ScannedFile
from tallystream.sources.files.identity import first_digests, scan_lines
from tallystream.sources.files.line_sample import LineSampler
from tallystream.sources.files.opening import check_readable, display_name, opened
from tallystream.storage.database import Database
from tallystream.storage.rejects import load_causes

Progress = Callable[[float], None]
"""Is called with the share of a file that is read."""


@dataclass(frozen=True)
class LoadedFile:
    """What became of one file's messages in one load."""

    file: str
    load_id: str
    accepted: int
    skipped: int
    rejected: int
    parked: int
    known: int
    """Messages that an earlier load had stored. They are in none of the other counts."""


def load(
    project: str | Path,
    stream: str,
    files: str | Path | Iterable[str | Path],
    *,
    load_id: str | None = None,
    records: str | None = None,
) -> list[LoadedFile]:
    """Loads files into a stream, as `tallystream load` does. Its warnings go to the log.

    `records` is the path of the array that holds the messages, where JSON wraps it in an object.
    Rejected messages are a result, not a failure. After a failure, call it again.
    """
    paths = [str(path) for path in ([files] if isinstance(files, str | Path) else files)]
    for path in paths:
        check_readable(path)
    configure_logs_if_unset()
    load_id, log = checked_load_id(load_id), structlog.get_logger(stream=stream)

    def on_copy(name: str, original: Original) -> None:
        log.warning(original.warning(name))

    with open_database(Path(project)) as db:
        db.project.stream(stream)
        done = load_files(
            db, stream, paths, load_id, lambda *_: None, on_copy, records, log.warning
        )
    return [
        LoadedFile(
            it.file,
            load_id,
            it.report.accepted,
            it.report.skipped,
            it.report.rejected,
            it.report.parked,
            it.already_loaded,
        )
        for it in done
    ]


def load_files(
    db: Database,
    stream: str,
    paths: Sequence[str],
    load_id: str,
    progress: Callable[[int, float], None],
    on_copy: OnCopy,
    records: str | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> list[Loaded]:
    """Loads each file, then does the upkeep that `run` would.

    `progress` gets the index of a file, and the share of it that is read. `records` is the path of
    the array that holds the messages, where JSON files wrap it in an object.
    """
    loaded = []
    with (
        Pipeline(db, stream) as pipeline,
        _Load(db, pipeline, stream, load_id, on_copy, records, warn) as load,
    ):
        for index, path in enumerate(paths):
            advance = partial(progress, index)
            advance(0)
            loaded.append(load.add(path, advance))
    finish_load(db)
    return loaded


def load_file(
    db: Database,
    pipeline: Pipeline,
    stream: str,
    path: str,
    load_id: str,
    progress: Progress = lambda _: None,
    on_copy: OnCopy = lambda *_: None,
) -> Loaded:
    """One file, through a pipeline that is open already, and with no upkeep."""
    with _Load(db, pipeline, stream, load_id, on_copy, None, lambda _: None) as load:
        return load.add(path, progress)


class _Load:
    """A file's counts are complete once the load has ended."""

    def __init__(
        self,
        db: Database,
        pipeline: Pipeline,
        stream: str,
        load_id: str,
        on_copy: OnCopy,
        records: str | None,
        warn: Callable[[str], None],
    ) -> None:
        self._plan = db.plans[stream]
        self._options = _file_options(db, stream)._replace(records=records, warn=self._warn_once)
        self._batches = FileBatches(db, pipeline, stream, load_id, on_copy)
        self._digests = ExitStack()
        self._warn = warn
        self._warned: set[str] = set()

    def add(self, path: str, progress: Progress) -> Loaded:
        """A file that cannot be read as a whole is refused before any of it is written."""
        name, options = display_name(path), self._options
        loaded, sampler, known = Loaded(name), LineSampler(), self._batches.known_files()
        digests = self._digests.enter_context(SpooledTemporaryFile(CHUNK_BYTES))  # noqa: SIM115
        with opened(path, private=self._plan.private) as file:
            size = file.seek(0, io.SEEK_END)
            with unpacked(file, name) as content:
                file_format = format_of_file(content, name, options.records)
                may_wrap = file_format is FORMATS[JSON] and not self._plan.contract.changes
                if may_wrap:
                    self._refuse_wrapped(content, name)
                lines = file_format.numbered_lines(content, name, options.csv)
                lines = lines if file_format.has_blocks else sampler.watching(lines)
                scan = scan_lines(known, name, lines, digests)
                if may_wrap and len(first_digests(digests, 0, 2)) == 1:
                    self._warn_of_array(content, name)
            chunks = read_chunks(file, name, options)
            if (first := next(chunks, None)) is None:
                return loaded
            if file_format.has_blocks:
                # Any edit changes a whole block, so the records are sampled instead.
                for record in first.records():
                    sampler.add(record.offset, record.value)
            [line] = first_digests(digests, first.offsets[0], 1)
            identity = self._batches.identify(known, scan, line)
            scanned = ScannedFile(identity, first, line, sampler, digests)
            for _ in self._batches.add(loaded, scanned, chunks):
                progress(file.tell() / size)
        return loaded

    def _refuse_wrapped(self, content: BinaryIO, name: str) -> None:
        if path := records_with(content, self._options.fields):
            raise Error(
                f"{name}: the stream's fields are in the items of an array, not in the object "
                f"around it. To load each item, add {self._records_option(path)}."
            )

    def _warn_of_array(self, content: BinaryIO, name: str) -> None:
        has_each = any(route.elements for route in self._plan.routes)
        if not has_each and (path := likely_records(content)):
            option = self._records_option(path)
            self._warn_once(
                option,
                f"{name} is one JSON object, and so one message. If each item of its array is a "
                f"message, load it with {option}.",
            )

    def _records_option(self, path: str) -> str:
        """In a private stream, an undeclared key may itself be private text."""
        is_shown = path.isprintable() and not self._plan.private
        return f"`--records {shlex.quote(path) if is_shown else 'PATH'}`"

    def _warn_once(self, subject: str, warning: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self._warn(warning)

    def __enter__(self) -> "_Load":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """The files before one that is refused are still stored."""
        with self._digests:
            if error is None or (isinstance(error, Error) and not isinstance(error, Unavailable)):
                self._batches.flush()


def _file_options(db: Database, stream: str) -> FileOptions:
    contract = db.plans[stream].contract
    slots = contract.slots
    if contract.arrays:
        # A file's row is then one element.
        slots = tuple(
            replace(slot, field=at_keys(slot.field, names))
            for route in db.plans[stream].routes
            for slot in (route.elements.contract.slots if route.elements else ())
            if all(names := [keys[1:] for keys in slot.field.all_keys(slot.name)])
        )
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

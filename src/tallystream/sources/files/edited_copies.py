"""Finds the loaded file that a new one is an edited copy of, whose lines would count again."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from tallystream.formats.chunks import Chunk
from tallystream.sources.files.identity import File, Identity, first_digests
from tallystream.sources.files.line_sample import LineSampler, Sample
from tallystream.storage.database import Database
from tallystream.storage.files import Line, files_with_lines, read_file_samples, write_file_samples
from tallystream.storage.raw import count_shared

_FIRST_LINES = 10
_COMPARED_MESSAGES = 200


@dataclass(frozen=True)
class Original:
    name: str
    load_ids: list[str]
    """The loads that brought its lines."""

    def warning(self, copy: str) -> str:
        commands = ", ".join(f"`tallystream unload {shlex.quote(id)}`" for id in self.load_ids)
        return (
            f"{copy} looks like an edited copy of the {self.name} that was loaded before. In a "
            "fact without a `key`, the lines that they share can count twice. If it is a corrected "
            f"copy, take the earlier load back with {commands}, then load the copy again."
        )


@dataclass(frozen=True)
class ScannedFile:
    """A file of which nothing has been stored yet by this load."""

    identity: Identity
    first: Chunk
    first_line: Line
    """That of its first message."""
    sampler: LineSampler
    digests: IO[bytes]

    @cached_property
    def start(self) -> int:
        """The first line to compare. Title rows, the header and known lines prove nothing."""
        known = self.identity.last_known_line if self.identity.is_new else 0
        return max(self.first.offsets[0], known + 1)

    @cached_property
    def compared(self) -> Sample:
        return self.sampler.sample(self.start)

    @cached_property
    def whole(self) -> Sample:
        """The sample that later files are compared with."""
        first = self.first.offsets[0]
        return self.compared if first == self.start else self.sampler.sample(first)

    @cached_property
    def first_lines(self) -> list[Line]:
        return first_digests(self.digests, self.start, _FIRST_LINES)

    @cached_property
    def others(self) -> dict[int, File]:
        """The earlier files. One that has only grown is not a copy of its shorter self."""
        ours = self.identity.file.sources
        earlier = self.identity.earlier.items()
        return {key: file for key, file in earlier if file.sources != ours[: len(file.sources)]}


class CopyCheck:
    """Compares some files of a load with the stored ones and with each other, in a few queries."""

    def __init__(
        self, db: Database, stream: str, load_id: str, files: Sequence[ScannedFile]
    ) -> None:
        self._db = db
        self._stream = stream
        self._load_id = load_id
        self._files = files
        self._wanted = {hashed for file in files if file.others for hashed in file.compared.hashes}
        self._samples: dict[int, Sample] = {}
        self._files_with_hash: dict[int, list[int]] = {}
        self._files_with_line: dict[Line, list[int]] = {}
        self._arriving: dict[int, bool] = {}
        """The last source of each file checked so far, and whether the file is new."""

    def originals(self, arriving: Sequence[Identity]) -> Iterator[Original | None]:
        """One for each file. An unloaded file is no original, but an `arriving` one is."""
        self._arriving = {each.file.sources[-1]: each.is_new for each in arriving}
        store = self._db.store
        if any(file.others for file in self._files):
            for row in read_file_samples(store, self._stream, self._wanted):
                self._add_sample(row["file"], Sample(row["shared_hashes"], row["up_to"]))
            lines = [line for file in self._files for line in file.first_lines]
            self._files_with_line = files_with_lines(store, self._stream, lines)
        for file in self._files:
            yield self._original(file) if file.others else None
            self._arriving[file.identity.file.sources[-1]] = file.identity.is_new
            if file.identity.is_new:
                self._add_sample(file.identity.file.digest, file.whole)

    def remember(self) -> None:
        new = [file for file in self._files if file.identity.is_new]
        samples = [{"file": file.identity.file.digest, **vars(file.whole)} for file in new]
        write_file_samples(self._db.store, self._stream, samples)

    def _add_sample(self, digest: int, sample: Sample) -> None:
        if digest not in self._samples:
            self._samples[digest] = sample
            for hashed in self._wanted.intersection(sample.hashes):
                self._files_with_hash.setdefault(hashed, []).append(digest)

    def _original(self, ours: ScannedFile) -> Original | None:
        for file in self._candidates(ours):
            if not ours.identity.is_new and ours.identity.file.sources[-1] in self._loads:
                return None
            source = file.sources[-1]
            load_ids = self._loads.get(source, set())
            if source in self._arriving and (self._arriving[source] or not load_ids):
                load_ids = load_ids | {self._load_id}
            if load_ids:
                return Original(file.name, sorted(load_ids))
        return None

    @cached_property
    def _loads(self) -> dict[int, set[str]]:
        """The load ids of each source's stored lines."""
        loads: dict[int, set[str]] = {}
        for entry in self._db.ledger.outcome_counts(self._stream):
            if entry.outcome != "withdrawn":
                loads.setdefault(entry.source, set()).add(entry.load_id)
        return loads

    def _candidates(self, ours: ScannedFile) -> Iterator[File]:
        if ours.identity.diverges_from:
            yield ours.identity.diverges_from
        sample = ours.compared
        shared = Counter(
            f for hashed in sample.hashes for f in self._files_with_hash.get(hashed, ())
        )
        for digest, count in shared.most_common():
            if digest in ours.others and _are_copies(
                count, sample.lines_compared(self._samples[digest])
            ):
                yield ours.others[digest]
        # The first release took no samples.
        unsampled = ours.others.keys() - self._samples.keys()
        yield from self._by_first_lines(ours, unsampled)
        if unsampled:
            yield from self._by_raw_rows(ours, [ours.others[digest] for digest in unsampled])

    def _by_first_lines(self, ours: ScannedFile, unsampled: set[int]) -> Iterator[File]:
        file, lines = ours.identity.file, ours.first_lines
        shared = Counter(digest for line in lines for digest in self._files_with_line.get(line, ()))
        for digest, alike in shared.most_common():
            if other := ours.others.get(digest):
                fits = other.name == file.name or other.last == file.last
                if 2 * alike >= len(lines) or (fits and other.digest in unsampled):
                    yield other

    def _by_raw_rows(self, ours: ScannedFile, files: list[File]) -> Iterator[File]:
        """Compares messages, which works for as long as raw rows are kept."""
        values = [record.value for record in ours.first.records() if record.offset >= ours.start]
        spread = values[:: len(values) // _COMPARED_MESSAGES + 1]
        hashes = {hashlib.sha256(value).hexdigest().upper() for value in spread}
        by_source = {file.sources[-1]: file for file in sorted(files, key=lambda file: file.size)}
        for row in count_shared(self._db.store, self._stream, list(by_source), hashes):
            if _are_copies(row["shared"], min(len(hashes), row["messages"])):
                yield by_source[row["source"]]


def _are_copies(shared: int, lines: int) -> bool:
    """Unrelated files may share a few lines, such as a footer."""
    return shared > 0 and (2 * shared >= lines or (shared >= 5 and 10 * shared >= lines))

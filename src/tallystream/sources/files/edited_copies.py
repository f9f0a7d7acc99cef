"""Finds the loaded file that a new one is an edited copy of, whose lines would count again."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import IO

from tallystream.formats.chunks import Chunk
from tallystream.sources.files.identity import File, Identity, first_digests
from tallystream.sources.files.line_sample import LineSampler, Sample
from tallystream.storage.database import Database
from tallystream.storage.files import (
    files_with_lines,
    read_file_samples,
    write_file_sample,
)
from tallystream.storage.raw import count_shared

_FIRST_LINES = 10
_COMPARED_MESSAGES = 200


@dataclass(frozen=True)
class Original:
    name: str
    load_ids: list[str]
    """The loads that brought its lines."""


class CopyCheck:
    """Checks one file, before any of it is stored."""

    def __init__(self, db: Database, stream: str, identity: Identity, first: Chunk) -> None:
        self._db = db
        self._stream = stream
        self._identity = identity
        self._first = first
        # A file that has only grown is not a copy of its shorter self.
        ours = identity.file.sources
        self._others = {
            digest: file
            for digest, file in identity.earlier.items()
            if file.sources != ours[: len(file.sources)]
        }

    def original(self, lines: LineSampler, digests: IO[bytes]) -> Original | None:
        """Leaves out a file that was unloaded."""
        candidates = list(self._candidates(lines, digests)) if self._others else []
        if not candidates:
            return None
        loads: dict[int, set[str]] = {}
        for entry in self._db.ledger.outcome_counts(self._stream):
            if entry.outcome != "withdrawn":
                loads.setdefault(entry.source, set()).add(entry.load_id)
        if not self._identity.is_new and self._identity.file.sources[-1] in loads:
            return None
        for file in candidates:
            if load_ids := loads.get(file.sources[-1]):
                return Original(file.name, sorted(load_ids))
        return None

    def remember(self, lines: LineSampler) -> None:
        if self._identity.is_new:
            sample = lines.sample(self._first.offsets[0])
            write_file_sample(
                self._db.store, self._stream, self._identity.file.digest, asdict(sample)
            )

    def _candidates(self, lines: LineSampler, digests: IO[bytes]) -> Iterator[File]:
        if self._identity.diverges_from:
            yield self._identity.diverges_from
        # Title rows and the header come before the first message, and prove nothing.
        known = self._identity.last_known_line if self._identity.is_new else 0
        start = max(self._first.offsets[0], known + 1)
        sample = lines.sample(start)
        sampled = read_file_samples(self._db.store, self._stream, sample.hashes)
        for row in sampled:
            theirs = Sample(row["shared_hashes"], row["up_to"])
            if row["file"] in self._others and _are_copies(*sample.overlap(theirs)):
                yield self._others[row["file"]]
        # The first release took no samples.
        unsampled = self._others.keys() - {row["file"] for row in sampled}
        yield from self._by_first_lines(first_digests(digests, start, _FIRST_LINES), unsampled)
        if unsampled:
            yield from self._by_raw_rows([self._others[digest] for digest in unsampled], start)

    def _by_first_lines(self, ours: list[tuple[int, int]], unsampled: set[int]) -> Iterator[File]:
        if not ours:
            return
        file = self._identity.file
        for digest, alike in files_with_lines(self._db.store, self._stream, ours).items():
            if other := self._others.get(digest):
                fits = other.name == file.name or other.last == file.last
                if 2 * alike >= len(ours) or (fits and other.digest in unsampled):
                    yield other

    def _by_raw_rows(self, files: list[File], start: int) -> Iterator[File]:
        """Compares messages, which works for as long as raw rows are kept."""
        values = [record.value for record in self._first.records() if record.offset >= start]
        spread = values[:: len(values) // _COMPARED_MESSAGES + 1]
        ours = {hashlib.sha256(value).hexdigest().upper() for value in spread}
        by_source = {file.sources[-1]: file for file in sorted(files, key=lambda file: file.size)}
        for row in count_shared(self._db.store, self._stream, list(by_source), ours):
            if _are_copies(row["shared"], min(len(ours), row["messages"])):
                yield by_source[row["source"]]


def _are_copies(shared: int, lines: int) -> bool:
    """Unrelated files may share a few lines, such as a footer."""
    return shared > 0 and (2 * shared >= lines or (shared >= 5 and 10 * shared >= lines))

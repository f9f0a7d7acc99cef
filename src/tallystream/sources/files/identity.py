"""Gives a file's lines their sources, so that lines loaded before are recognised.

Each line has a digest of the file up to its end. A file is known as far as the longest loaded
file that it begins with, and wholly if a loaded file begins with it. An item of a JSON array and
a block of an Avro file stand in for a line.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa

from tallystream.storage.database import Database
from tallystream.storage.files import (
    files_with_lines,
    read_files,
    write_file,
    write_lines,
)

_LINE = np.dtype([("line", "<i8"), ("digest", "<u8")])
_AT_ONCE = 2**19


@dataclass(frozen=True)
class File:
    digest: int
    last: int
    """The number of its last line that is not blank."""
    size: int
    unfinished: int
    """The length of that line, if no line break follows it."""
    sources: list[int]
    firsts: list[int]
    """Each source's first line. A second source begins where two versions of a file differ."""
    name: str

    def sources_of(self, offsets: np.ndarray) -> np.ndarray:
        runs = np.searchsorted(self.firsts, offsets, side="right") - 1
        return np.array(self.sources, np.uint64)[runs]


@dataclass(frozen=True)
class Identity:
    file: File
    earlier: dict[int, File]
    """The stream's remembered files, by digest."""
    last_known_line: int = 0
    """The last line that an earlier file has too."""
    half_written: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Lines that an earlier file ends in with no line break: the shortest length, and ours."""
    is_new: bool = True
    diverges_from: File | None = None
    """A file that has the known lines too, and goes on differently."""


def identify(
    db: Database, stream: str, name: str, lines: Iterable[tuple[int, bytes]], digests: IO[bytes]
) -> Identity:
    """Reads numbered lines, with their line breaks. Leaves in `digests` what `remember` needs."""
    files = _files(db, stream)
    ends: dict[int, list[File]] = {}
    for file in sorted(files.values(), key=lambda file: file.size):
        ends.setdefault(file.last, []).append(file)
    running = hashlib.blake2b(digest_size=8)
    base = None
    completed_line = None  # The last line of `base`, if it is half written there and longer here.
    halves: list[tuple[File, int]] = []
    mark, last, size, unfinished = b"", 0, 0, 0
    for number, line in lines:
        text = line.rstrip(b"\r\n")
        if number in ends:
            for file in ends[number]:
                ours = running.copy()
                ours.update(text[: file.unfinished or None] + b"\n")
                if _number(ours.digest()) == file.digest:
                    base = file
                    completed_line = number if 0 < file.unfinished < len(text) else None
                    if file.unfinished:
                        halves.append((file, len(text)))
        running.update(text + b"\n")
        if text:
            mark, last, size = running.digest(), number, size + len(text)
            unfinished = len(text) if len(text) == len(line) else 0
            digests.write(number.to_bytes(8, "little") + mark)
    digest = _number(mark)
    if whole := files.get(digest) or _longer(db, stream, files, last, digest):
        return Identity(whole, files, last, _shared_lines(whole, halves), is_new=False)
    if base is None:
        return Identity(File(digest, last, size, unfinished, [digest], [0], name), files)
    sources, firsts = base.sources, base.firsts
    longer = (file for file in files.values() if file.sources == sources and file.size > base.size)
    if other := next(longer, None):
        sources, firsts = [*sources, digest], [*firsts, completed_line or base.last + 1]
    file = File(digest, last, size, unfinished, sources, firsts, name)
    return Identity(file, files, base.last, _shared_lines(file, halves), diverges_from=other)


def _shared_lines(file: File, halves: list[tuple[File, int]]) -> dict[int, tuple[int, int]]:
    """Leaves out a line that another file has completed differently, as it is a new message."""
    return {
        half.last: (half.unfinished, length)
        for half, length in sorted(halves, key=lambda pair: (pair[0].last, -pair[0].unfinished))
        if file.sources_of(np.array(half.last)) == half.sources[-1]
    }


def first_digests(digests: IO[bytes], start: int, count: int) -> list[tuple[int, int]]:
    """The number and digest of some lines from `start` on, out of what `identify` has left."""
    digests.seek(0)
    found: list[tuple[int, int]] = []
    while len(found) < count and (data := digests.read(_AT_ONCE * _LINE.itemsize)):
        lines = np.frombuffer(data, _LINE)
        found += lines[lines["line"] >= start][: count - len(found)].tolist()
    return found


def remember(db: Database, stream: str, identity: Identity, digests: IO[bytes]) -> None:
    """Comes before the first batch, so that an interrupted load finds its sources again."""
    file = identity.file
    if not identity.is_new:
        return
    digests.seek(0)
    with db.store.engine() as engine:
        while data := digests.read(_AT_ONCE * _LINE.itemsize):
            lines = np.frombuffer(data, _LINE)
            if len(lines := lines[lines["line"] >= identity.last_known_line]):
                new = pa.table({key: lines[key] for key in ("line", "digest")})
                write_lines(db.store, stream, file.digest, new, engine)
    db.add_source(stream, file.sources[-1], "file", file.name)
    write_file(db.store, stream, asdict(file))


def _number(digest: bytes) -> int:
    return int.from_bytes(digest, "little")


def _files(db: Database, stream: str) -> dict[int, File]:
    return {row["digest"]: File(**row) for row in read_files(db.store, stream)}


def _longer(
    db: Database, stream: str, files: dict[int, File], line: int, digest: int
) -> File | None:
    """The loaded file that begins with the lines that have this digest."""
    found = files_with_lines(db.store, stream, [(line, digest)])
    return next((files[file] for file in found if file in files), None)

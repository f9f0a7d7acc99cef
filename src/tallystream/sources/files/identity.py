"""Gives a file's lines their sources, so that lines loaded before are recognised.

Each line has a digest of the file up to its end. A file is known as far as the longest loaded
file that it begins with, and wholly if a loaded file begins with it. An item of a JSON array, a
row of a Parquet file and a block of an Avro file stand in for a line.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import IO

import numpy as np
import pyarrow as pa

from tallystream.formats.chunks import grouped
from tallystream.storage.database import Database
from tallystream.storage.files import Line, files_with_lines, read_files, write_files, write_lines
from tallystream.storage.sources import add_sources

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


@dataclass(frozen=True)
class Scan:
    """What one pass over a file's lines has found."""

    alone: File
    """The file as it is known if it begins with no other."""
    base: File | None
    """The longest known file that it begins with."""
    completed_line: int | None
    """The last line of `base`, if it is half written there and longer here."""
    halves: list[tuple[File, int]]
    """The files that it begins with and that end in no line break, and that line's length here."""


def known_files(db: Database, stream: str) -> dict[int, File]:
    return {row["digest"]: File(**row) for row in read_files(db.store, stream)}


def scan_lines(
    files: Mapping[int, File], name: str, lines: Iterable[tuple[int, bytes]], digests: IO[bytes]
) -> Scan:
    """Reads numbered lines, with their line breaks. Leaves in `digests` what `remember` needs."""
    ends: dict[int, list[File]] = {}
    for file in sorted(files.values(), key=lambda file: file.size):
        ends.setdefault(file.last, []).append(file)
    running = hashlib.blake2b(digest_size=8)
    base = completed_line = None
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
    return Scan(
        File(digest, last, size, unfinished, [digest], [0], name), base, completed_line, halves
    )


def identify(db: Database, stream: str, files: dict[int, File], scan: Scan) -> Identity:
    """Among `files`, those that begin with the scanned one must have been remembered."""
    file, base, halves = scan.alone, scan.base, scan.halves
    if whole := files.get(file.digest) or _longer(db, stream, files, (file.last, file.digest)):
        return Identity(whole, files, file.last, _shared_lines(whole, halves), is_new=False)
    if base is None:
        return Identity(file, files)
    sources, firsts = base.sources, base.firsts
    longer = (each for each in files.values() if each.sources == sources and each.size > base.size)
    if other := next(longer, None):
        sources, firsts = [*sources, file.digest], [*firsts, scan.completed_line or base.last + 1]
    file = replace(file, sources=sources, firsts=firsts)
    return Identity(file, files, base.last, _shared_lines(file, halves), diverges_from=other)


def _shared_lines(file: File, halves: list[tuple[File, int]]) -> dict[int, tuple[int, int]]:
    """Leaves out a line that another file has completed differently, as it is a new message."""
    return {
        half.last: (half.unfinished, length)
        for half, length in sorted(halves, key=lambda pair: (pair[0].last, -pair[0].unfinished))
        if file.sources_of(np.array(half.last)) == half.sources[-1]
    }


def first_digests(digests: IO[bytes], start: int, count: int) -> list[Line]:
    """The number and digest of some lines from `start` on, out of what the scan has left."""
    digests.seek(0)
    found: list[Line] = []
    while len(found) < count and (data := digests.read(_AT_ONCE * _LINE.itemsize)):
        lines = np.frombuffer(data, _LINE)
        found += lines[lines["line"] >= start][: count - len(found)].tolist()
    return found


def remember(db: Database, stream: str, files: Sequence[tuple[Identity, IO[bytes]]]) -> None:
    """Comes before their first batch, so that an interrupted load finds its sources again."""
    if not files:
        return
    tables = (table for identity, digests in files for table in _new_lines(identity, digests))
    with db.store.engine() as engine:
        for some in grouped(tables, lambda table: (len(table), 0), _AT_ONCE):
            write_lines(db.store, stream, pa.concat_tables(some), engine)
    new = [identity.file for identity, _ in files]
    add_sources(db.store, stream, "file", {file.sources[-1]: file.name for file in new})
    write_files(db.store, stream, [asdict(file) for file in new])


def _new_lines(identity: Identity, digests: IO[bytes]) -> Iterator[pa.Table]:
    digests.seek(0)
    while data := digests.read(_AT_ONCE * _LINE.itemsize):
        lines = np.frombuffer(data, _LINE)
        if len(lines := lines[lines["line"] >= identity.last_known_line]):
            file = np.full(len(lines), identity.file.digest, np.uint64)
            yield pa.table({"line": lines["line"], "file": file, "digest": lines["digest"]})


def _number(digest: bytes) -> int:
    return int.from_bytes(digest, "little")


def _longer(db: Database, stream: str, files: dict[int, File], line: Line) -> File | None:
    """The loaded file that begins with the lines up to this one."""
    found = files_with_lines(db.store, stream, [line]).get(line, [])
    return next((files[file] for file in found if file in files), None)

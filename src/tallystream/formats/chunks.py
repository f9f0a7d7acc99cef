"""Chunks of records, held as columns, which every file reader gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from tallystream.compiler.contract import MAX_BYTES as MAX_BYTES
from tallystream.compiler.plans import NOT_AN_OBJECT, Fault

T = TypeVar("T")

KEPT_BYTES = 1024
"""What a reader keeps of a message that is larger than MAX_BYTES."""
TOO_LARGE = Fault(NOT_AN_OBJECT, reason="larger than 4 MiB")
CHUNK_BYTES = 2**20
CHUNK_ROWS = 10_000


class Record(NamedTuple):
    offset: int
    """The number of its first line, or of the item in a JSON array or an Avro file. From 1."""
    value: bytes
    encoding: str
    fault: Fault | None = None


class Chunk(NamedTuple):
    offsets: Sequence[int]
    values: list[bytes]
    encoding: str
    faults: Mapping[int, Fault]
    """By offset."""

    def part(self, start: int, stop: int | None = None) -> "Chunk":
        offsets = self.offsets[start:stop]
        faulty = self.faults.keys() & offsets if self.faults else ()
        faults = {at: self.faults[at] for at in faulty}
        return Chunk(offsets, self.values[start:stop], self.encoding, faults)

    def row_faults(self) -> dict[int, Fault]:
        """The faults by row index, as a batch has them."""
        rows = enumerate(self.offsets) if self.faults else ()
        return {row: self.faults[offset] for row, offset in rows if offset in self.faults}

    def records(self) -> Iterator[Record]:
        for offset, value in zip(self.offsets, self.values, strict=True):
            yield Record(offset, value, self.encoding, self.faults.get(offset))


def grouped(
    items: Iterable[T],
    measure: Callable[[T], tuple[int, int]],
    rows: int = CHUNK_ROWS,
    size: int = CHUNK_BYTES,
) -> Iterator[list[T]]:
    """Lists that end on reaching `rows` or `size`. `measure` gives an item's rows and bytes."""
    held: list[T] = []
    count = weight = 0
    for item in items:
        held.append(item)
        item_rows, item_bytes = measure(item)
        count, weight = count + item_rows, weight + item_bytes
        if count >= rows or weight >= size:
            yield held
            held, count, weight = [], 0, 0
    if held:
        yield held


def chunked(records: Iterable[Record]) -> Iterator[Chunk]:
    return map(_chunk, grouped(records, lambda record: (1, len(record.value))))


def regrouped(chunks: Iterable[Chunk], rows: int, size: int) -> Iterator[Chunk]:
    """Joins and cuts the chunks of one file, to end at `rows` or soon after `size` bytes."""
    held: list[Chunk] = []
    count = weight = 0
    for chunk in chunks:
        start = 0
        while start < len(chunk.values):
            part = chunk.part(start, start + rows - count)
            held.append(part)
            start, count = start + len(part.values), count + len(part.values)
            weight += sum(map(len, part.values))
            if count == rows or weight >= size:
                yield _joined(held)
                held, count, weight = [], 0, 0
    if held:
        yield _joined(held)


def _joined(chunks: list[Chunk]) -> Chunk:
    return Chunk(
        list(chain.from_iterable(chunk.offsets for chunk in chunks)),
        list(chain.from_iterable(chunk.values for chunk in chunks)),
        chunks[0].encoding,
        {offset: fault for chunk in chunks for offset, fault in chunk.faults.items()},
    )


def _chunk(records: list[Record]) -> Chunk:
    return Chunk(
        [record.offset for record in records],
        [record.value for record in records],
        records[0].encoding,
        {record.offset: record.fault for record in records if record.fault},
    )

"""What every file reader gives: runs of records, as columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tallystream.sql.plans import NOT_AN_OBJECT, Fault

MAX_BYTES = 4 * 2**20
"""The largest message. Of a larger one, a reader keeps only the first KEPT_BYTES."""
KEPT_BYTES = 1024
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
        return self._replace(offsets=self.offsets[start:stop], values=self.values[start:stop])

    def records(self) -> Iterator[Record]:
        for offset, value in zip(self.offsets, self.values, strict=True):
            yield Record(offset, value, self.encoding, self.faults.get(offset))


def chunked(records: Iterable[Record]) -> Iterator[Chunk]:
    held: list[Record] = []
    size = 0
    for record in records:
        held.append(record)
        size += len(record.value)
        if size >= CHUNK_BYTES or len(held) >= CHUNK_ROWS:
            yield _chunk(held)
            held, size = [], 0
    if held:
        yield _chunk(held)


def _chunk(records: list[Record]) -> Chunk:
    return Chunk(
        [record.offset for record in records],
        [record.value for record in records],
        records[0].encoding,
        {record.offset: record.fault for record in records if record.fault},
    )

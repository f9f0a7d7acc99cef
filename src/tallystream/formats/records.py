"""Reads a file of any format as JSON messages, in bounded memory."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, BinaryIO

from tallystream.formats.chunks import Chunk, chunked
from tallystream.formats.chunks import Record as Record
from tallystream.formats.csv.files import read_csv, text_lines
from tallystream.formats.detect import Shape, shape_of, unpacked
from tallystream.formats.json.files import read_items, read_lines, whole_lines
from tallystream.project.model import Csv, Field

if TYPE_CHECKING:
    from tallystream.formats.avro.schemas import Schema

Resolve = Callable[["Schema"], "Schema"]
"""Gives the schema to read an Avro file by, for the file's own."""


def read_records(
    file: BinaryIO, name: str, fields: Mapping[str, Field], csv: Csv, resolve: Resolve | None = None
) -> Iterator[Record]:
    """The records of a seekable file. Raises Error for a file that cannot be read as a whole."""
    for chunk in read_chunks(file, name, fields, csv, resolve=resolve):
        yield from chunk.records()


def read_chunks(
    file: BinaryIO,
    name: str,
    fields: Mapping[str, Field],
    csv: Csv,
    route_fields: Mapping[str, Field] | None = None,
    resolve: Resolve | None = None,
) -> Iterator[Chunk]:
    """The same records, as columns. A CSV file need not have columns for `route_fields`."""
    with unpacked(file, name) as content:
        match shape := shape_of(content, name):
            case Shape.LINES:
                yield from read_lines(content)
            case Shape.ARRAY | Shape.OBJECTS:
                yield from chunked(read_items(content, name, in_array=shape is Shape.ARRAY))
            case Shape.TABLE:
                yield from read_csv(content, name, fields, csv, route_fields or {})
            case Shape.AVRO:
                from tallystream.formats.avro.files import by_own_aliases, read_avro

                yield from chunked(read_avro(content, name, resolve or by_own_aliases(fields)))


def numbered_lines(file: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
    """What a file is known by, whatever its contract: its lines, numbered as its records are."""
    with unpacked(file, name) as content:
        match shape := shape_of(content, name):
            case Shape.LINES:
                yield from enumerate(whole_lines(content), 1)
            case Shape.ARRAY | Shape.OBJECTS:
                for item in read_items(content, name, in_array=shape is Shape.ARRAY):
                    yield item.offset, item.value + b",\n"
            case Shape.TABLE:
                with text_lines(content, name, csv) as lines:
                    yield from enumerate(map(str.encode, lines), 1)
            case Shape.AVRO:
                from tallystream.formats.avro.files import read_blocks

                yield from read_blocks(content, name)

"""Reads a file of any format as JSON messages, in bounded memory."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import Chunk, Record
from tallystream.formats.known import format_of_file


def read_chunks(file: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
    """The records of a seekable file. Raises Error for a file that cannot be read as a whole."""
    with unpacked(file, name) as content:
        yield from format_of_file(content, name).read_file(content, name, options)


def read_records(file: BinaryIO, name: str, options: FileOptions) -> Iterator[Record]:
    """The same records, one at a time."""
    for chunk in read_chunks(file, name, options):
        yield from chunk.records()


@contextmanager
def unpacked(file: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """The content of a seekable file, from its start. The file stays open."""
    file.seek(0)
    zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    try:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Error(
            f"{name}: the gzip data is cut short or damaged ({error}). Copy the file again."
        ) from None
    except OSError as error:
        raise Error(f"{name}: cannot be read: {error.strerror or error}.") from None

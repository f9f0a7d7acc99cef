"""Reads a file of any format as JSON messages, in bounded memory."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import Chunk, Record
from tallystream.formats.known import format_of_file

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_GZIP = b"\x1f\x8b"
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
"""A frame of data, or a skippable one such as pzstd writes first."""


def read_chunks(file: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
    """The records of a seekable file. Raises Error for a file that cannot be read as a whole."""
    with unpacked(file, name) as content:
        yield from format_of_file(content, name, options.records).read_file(content, name, options)


def read_records(file: BinaryIO, name: str, options: FileOptions) -> Iterator[Record]:
    """The same records, one at a time."""
    for chunk in read_chunks(file, name, options):
        yield from chunk.records()


@contextmanager
def unpacked(file: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """The content of a seekable file, from its start. The file stays open."""
    file.seek(0)
    head = file.read(4)
    file.seek(0)
    try:
        if head.startswith(_GZIP):
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb"))
        else:
            yield cast(BinaryIO, zstd.ZstdFile(file)) if _ZSTD.match(head) else file
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        if "too much memory" in str(error):
            raise Error(
                f"{name} takes over 128 MiB of memory to unpack. Pipe it in from "
                "`zstdcat --long=31`, or compress it without `--long`."
            ) from None
        packing = "gzip" if head.startswith(_GZIP) else "zstd"
        raise Error(
            f"{name}: the {packing} data is cut short or damaged ({error}). Copy the file again."
        ) from None
    except OSError as error:
        raise Error(f"{name}: cannot be read: {error.strerror or error}.") from None

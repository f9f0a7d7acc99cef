"""The Parquet format, for files only. Its reader is slow to import, so each method imports it."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NoReturn

from tallystream.errors import Error
from tallystream.formats.base import FileOptions, Format, StreamContract, suffix_of
from tallystream.formats.chunks import Chunk
from tallystream.project.model import Csv, Field

_START = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")
"""A CSV file's header can begin with the same four letters, but not with the byte after them."""


class ParquetFormat(Format):
    name = "parquet"

    def recognises(self, head: bytes, name: str) -> bool:
        is_named = suffix_of(name) == ".parquet"
        if head.startswith(b"PARE") and (is_named or b"\0" in head):
            raise Error(f"{name} is an encrypted Parquet file. Write it without encryption.")
        if head and is_named and not head.startswith(b"PAR1"):
            raise Error(f"{name} is not a Parquet file: it does not begin with Parquet's header.")
        return bool(_START.match(head) or (head and is_named))

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
        from tallystream.formats.parquet.files import read_parquet

        return read_parquet(content, name)

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
        """The rows as JSON, so that neither the codec nor the size of row groups matters."""
        for chunk in self.read_file(content, name, FileOptions({}, csv)):
            yield from zip(chunk.offsets, (row + b"\n" for row in chunk.values), strict=True)

    def file_fields(self, content: BinaryIO, name: str) -> dict[str, Field]:
        from tallystream.formats.parquet.files import parquet_fields

        return parquet_fields(content, name)

    def transcoder(self, stream: StreamContract) -> NoReturn:
        raise AssertionError("A Parquet file's rows are stored as JSON.")

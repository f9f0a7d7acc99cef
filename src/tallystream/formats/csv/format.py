"""The CSV format: files with a header, and topics whose messages are single rows."""

from collections.abc import Iterator
from typing import BinaryIO

from tallystream.batch.model import CSV
from tallystream.formats.base import FileOptions, Format, StreamContract
from tallystream.formats.chunks import Chunk
from tallystream.formats.csv.files import read_csv, text_lines
from tallystream.formats.csv.messages import CsvTranscoder
from tallystream.project.model import Csv


class CsvFormat(Format):
    name = CSV

    def recognises(self, head: bytes, name: str) -> bool:
        return True

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
        return read_csv(content, name, options)

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
        with text_lines(content, name, csv) as lines:
            yield from enumerate(map(str.encode, lines), 1)

    def transcoder(self, stream: StreamContract) -> CsvTranscoder:
        return CsvTranscoder(stream.project.streams[stream.name])

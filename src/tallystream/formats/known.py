"""The list of formats, and the choice among them for a file or a message."""

from typing import BinaryIO

from tallystream.errors import Error
from tallystream.formats.avro.format import AvroFormat
from tallystream.formats.base import Format, StreamContract, read_head
from tallystream.formats.csv.format import CsvFormat
from tallystream.formats.decoded import Transcoder
from tallystream.formats.json.format import JsonFormat
from tallystream.formats.json.wrapped import WrappedJsonFormat
from tallystream.formats.parquet.format import ParquetFormat
from tallystream.formats.protobuf.format import ProtobufFormat
from tallystream.storage.database import Database

FORMATS: dict[str, Format] = {
    each.name: each
    for each in (AvroFormat(), ParquetFormat(), JsonFormat(), ProtobufFormat(), CsvFormat())
}
"""A file is in the first format that recognises it. CSV takes any file, so it comes last."""

_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\xfd7zXZ\x00": "compressed with xz. Unpack it, or pipe it in from xzcat",
    b"BZh91AY": "compressed with bzip2. Unpack it, or pipe it in from bzcat",
}


def format_of_file(content: BinaryIO, name: str, records: str | None = None) -> Format:
    """`records` is the path of the array that holds the messages, in a JSON file."""
    head = read_head(content)
    for magic, remedy in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise Error(f"{name} is {remedy}.")
    found = next(each for each in FORMATS.values() if each.recognises(head, name))
    if records is None or not head.strip():
        return found
    if not isinstance(found, JsonFormat):
        raise Error(f"{name} is not JSON, so it has no array at {records!r}. Leave out --records.")
    return WrappedJsonFormat(records)


class Transcoders(dict[str, Transcoder]):
    """The readers of a stream's messages in formats other than JSON, by encoding.

    Each is made on first use. Stored messages may be in a stream's earlier format.
    """

    def __init__(self, db: Database, stream: str) -> None:
        self._stream = StreamContract(db.project, stream, db.plans[stream].contract)

    def __missing__(self, encoding: str) -> Transcoder:
        return self.setdefault(encoding, FORMATS[encoding].transcoder(self._stream))

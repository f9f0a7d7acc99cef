"""The Avro format. fastavro is slow to import, so each method imports what it needs."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from tallystream.batch.model import AVRO
from tallystream.errors import Error
from tallystream.formats.base import FileOptions, Format, StreamContract, suffix_of
from tallystream.formats.chunks import Chunk, chunked
from tallystream.formats.decoded import Transcoder
from tallystream.project.model import Csv, Field, Project


class AvroFormat(Format):
    name = AVRO
    has_blocks = True

    def recognises(self, head: bytes, name: str) -> bool:
        has_header = head.startswith(b"Obj\x01")
        if head and not has_header and suffix_of(name) == ".avro":
            raise Error(
                f"{name} is not an Avro container file: it does not begin with Avro's header."
            )
        return has_header

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
        from tallystream.formats.avro.files import read_avro

        return chunked(read_avro(content, name, options))

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
        from tallystream.formats.avro.files import read_blocks

        return read_blocks(content, name)

    def transcoder(self, stream: StreamContract) -> Transcoder:
        from tallystream.formats.avro.decode import AvroDecoder

        return AvroDecoder(*stream)

    def schema_fields(self, project: Project, stream: str, applied: Any) -> dict[str, Field]:
        from tallystream.formats.avro.fields import stream_fields

        return stream_fields(project, stream, applied)

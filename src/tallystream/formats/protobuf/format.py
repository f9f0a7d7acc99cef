"""The Protobuf format, of messages alone. Each method imports the library only when it is used."""

import re
from typing import Any, BinaryIO, NoReturn

from tallystream.batch.model import PROTOBUF
from tallystream.errors import Error
from tallystream.formats.base import FileOptions, Format, StreamContract, suffix_of
from tallystream.formats.decoded import Transcoder
from tallystream.project.model import Csv, Field, Project

_BINARY_SUFFIXES = (".desc", ".protoset", ".binpb", ".pb")


class ProtobufFormat(Format):
    name = PROTOBUF

    def recognises(self, head: bytes, name: str) -> bool:
        suffix, is_binary = suffix_of(name), re.search(rb"[\x01-\x08\x10-\x1a]", head)
        if suffix == ".proto" or (suffix in _BINARY_SUFFIXES and is_binary):
            raise Error(
                f"{name} is named like a Protobuf file, and Protobuf is read only from topics. If "
                "it is a schema, give it to `init` as --schema, or to the stream as `schema`."
            )
        return False

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> NoReturn:
        raise AssertionError("No file is recognised as Protobuf.")

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> NoReturn:
        raise AssertionError("No file is recognised as Protobuf.")

    def transcoder(self, stream: StreamContract) -> Transcoder:
        from tallystream.formats.protobuf.decode import ProtobufDecoder

        return ProtobufDecoder(*stream)

    def schema_fields(self, project: Project, stream: str, applied: Any) -> dict[str, Field]:
        from tallystream.formats.protobuf.fields import stream_fields

        return stream_fields(project, stream, applied)

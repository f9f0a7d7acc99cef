"""The protocol that each format implements."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Protocol

from tallystream.compiler.plans import Contract
from tallystream.project.model import Csv, Field, Project

if TYPE_CHECKING:
    from tallystream.formats.avro.schemas import Schema
    from tallystream.formats.chunks import Chunk
    from tallystream.formats.decoded import Transcoder


class StreamContract(NamedTuple):
    project: Project
    name: str
    contract: Contract


class FileOptions(NamedTuple):
    fields: Mapping[str, Field]
    csv: Csv
    route_fields: Mapping[str, Field] = {}
    """Fields of single routes. A CSV file need not have columns for them."""
    stream: StreamContract | None = None
    """The stream that the file is loaded into. A dimension's file and a sample have none."""
    resolve: "Callable[[Schema], Schema] | None" = None
    """For `init`: from an Avro file's own schema to the schema to read it by."""
    records: str | None = None
    """The path of the array that holds a JSON file's messages, inside an object."""
    warn: Callable[[str, str], None] = lambda *_: None
    """Gets a column's name and a warning about it, before the file's first record is given."""


class Format(Protocol):
    """Every command imports every format, so import slow libraries inside the methods."""

    name: str
    """The value of a stream's `format` key, and the `encoding` of its stored messages."""
    has_blocks: bool = False
    """Whether `numbered_lines` gives blocks of many records."""

    def recognises(self, head: bytes, name: str) -> bool:
        """Whether a file with these first bytes and this name is in this format."""

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> "Iterator[Chunk]":
        """The file's records as JSON, in bounded memory."""

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
        """The bytes that identify a file under any contract, numbered as its records are."""

    def file_fields(self, content: BinaryIO, name: str) -> dict[str, Field]:
        """For `init`, the types that a file gives its own columns. Avro has its schemas instead."""
        return {}

    def transcoder(self, stream: StreamContract) -> "Transcoder":
        """The reader of a topic's messages."""

    def schema_fields(self, project: Project, stream: str, applied: Any) -> dict[str, Field]:
        """For a stream that declares no fields. `applied` are those that the store has, if any."""
        return {}


def read_head(content: BinaryIO) -> bytes:
    head = content.read(2**16)
    content.seek(0)
    return head


def suffix_of(name: str) -> str:
    return PurePath(re.sub(r"\.(?:gz|zstd?)$", "", name.lower())).suffix

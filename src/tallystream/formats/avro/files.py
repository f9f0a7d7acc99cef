"""Avro container files."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import fastavro

from tallystream.batch.model import JSON
from tallystream.errors import Error
from tallystream.formats.avro.changes import row_record, with_plain_values
from tallystream.formats.avro.expansion import can_expand, skip_if_too_large
from tallystream.formats.avro.readers import Readers
from tallystream.formats.avro.resolution import by_versions, wanted_by
from tallystream.formats.avro.schemas import BadSchema, Schema, schema_json
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import KEPT_BYTES, MAX_BYTES, TOO_LARGE, Record
from tallystream.formats.json_values import to_json

_HEADER = {
    "type": "record",
    "name": "Header",
    "fields": [
        {"name": "magic", "type": {"type": "fixed", "name": "Magic", "size": 4}},
        {"name": "meta", "type": {"type": "map", "values": "bytes"}},
        {"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": 16}},
    ],
}

# Each codec has its own errors, and damage can raise any, so every Exception is caught here.


def writer_schema(content: BinaryIO, name: str) -> Schema:
    try:
        return Schema(schema_json(_header(content)["meta"]["avro.schema"]))
    except BadSchema as error:
        raise Error(
            f"{name}: cannot read its Avro schema: {error}. Write the file again."
        ) from None
    except Exception as error:
        raise _damaged(name, 0, error) from None
    finally:
        content.seek(0)


def _header(content: BinaryIO) -> Any:
    return fastavro.schemaless_reader(content, _HEADER, handle_unicode_errors="replace")


class _WithPlainHeader:
    """A container whose header names nothing but its codec.

    fastavro refuses metadata that is not UTF-8, and schemas with faults that change no byte.
    """

    def __init__(self, content: BinaryIO) -> None:
        header = _header(content)
        codec = header["meta"].get("avro.codec", b"null")
        meta = {"avro.schema": b'"null"', "avro.codec": codec}
        self._header = io.BytesIO()
        fastavro.schemaless_writer(self._header, _HEADER, {**header, "meta": meta})
        self._header.seek(0)
        self._content = content
        self.tell = content.tell

    def read(self, size: int) -> bytes:
        return self._header.read(size) or self._content.read(size)


def _blocks(content: BinaryIO) -> Iterator[tuple[int, io.BytesIO]]:
    """Each block's number of records, and its bytes without their compression."""
    # fastavro's type stubs leave out a block's `bytes_`.
    blocks: Any = fastavro.block_reader(cast(BinaryIO, _WithPlainHeader(content)))
    return ((block.num_records, block.bytes_) for block in blocks)


def _schema_to_read_by(writer: Schema, options: FileOptions) -> Schema:
    if options.stream:
        return Readers(*options.stream).resolved(writer)
    if options.resolve and not row_record(writer):
        return options.resolve(writer)
    # With no reader's schema, only the writer's own aliases apply.
    return by_versions(writer, [], wanted_by(options.fields.items())).schema


def _read_record(block: io.BytesIO, schema: Schema) -> Any:
    """Text that is not UTF-8 keeps its bytes, so that the contract rejects this record alone."""
    return fastavro.schemaless_reader(block, schema.parsed, handle_unicode_errors="surrogateescape")


def read_avro(content: BinaryIO, name: str, options: FileOptions) -> Iterator[Record]:
    schema = _schema_to_read_by(writer_schema(content, name), options)
    number, expands = 0, can_expand(schema.root)
    changes = options.stream.contract.changes if options.stream else row_record(schema)
    try:
        for records, block in _blocks(content):
            for _ in range(records):
                skipped = expands and skip_if_too_large(schema.root, block)
                record = None if skipped else _read_record(block, schema)
                record = with_plain_values(record, schema) if changes else record
                value = b"" if skipped else to_json(record)
                number += 1
                if skipped or len(value) > MAX_BYTES:
                    yield Record(number, value[:KEPT_BYTES], JSON, TOO_LARGE)
                else:
                    yield Record(number, value, JSON)
            if block.read(1):
                raise ValueError("a block has bytes after its last record")
    except Exception as error:
        raise _damaged(name, number, error) from None


def read_blocks(content: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    """Each block with the number of its last record. The first begins with the file's header."""
    number = 0
    try:
        _header(content)
        end = content.tell()
        content.seek(0)
        header = content.read(end)
        content.seek(0)
        for records, block in _blocks(content):
            number += records
            yield number, header + block.getvalue() + b".\n"
            header = b""
    except Exception as error:
        raise _damaged(name, number, error) from None


def _damaged(name: str, number: int, error: Exception) -> Error:
    where = f"after record {number}" if number else "at its start"
    return Error(
        f"{name}: the Avro data is cut short or damaged {where} ({type(error).__name__}). "
        "Copy the file again."
    )

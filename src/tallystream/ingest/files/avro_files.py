"""Avro container files."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import fastavro

from tallystream.errors import Error
from tallystream.ingest.avro.schemas import Schema
from tallystream.ingest.avro.values import to_json
from tallystream.ingest.batch import JSON
from tallystream.ingest.files.chunks import KEPT_BYTES, MAX_BYTES, TOO_LARGE, Record

# Each codec has its own errors, and damage can raise any, so every Exception is caught here.


def writer_schema(content: BinaryIO, name: str) -> Schema:
    try:
        return Schema(json.loads(fastavro.block_reader(content).metadata["avro.schema"]))
    except Exception as error:
        raise _damaged(name, 0, error) from None
    finally:
        content.seek(0)


def _blocks(content: BinaryIO) -> Iterator[Any]:
    """fastavro's type stubs leave out a block's `bytes_`."""
    return iter(fastavro.block_reader(content))


def read_avro(content: BinaryIO, name: str) -> Iterator[Record]:
    schema = writer_schema(content, name).parsed
    number = 0
    try:
        for block in _blocks(content):
            for _ in range(block.num_records):
                value = to_json(fastavro.schemaless_reader(block.bytes_, schema))
                number += 1
                if len(value) > MAX_BYTES:
                    yield Record(number, value[:KEPT_BYTES], JSON, TOO_LARGE)
                else:
                    yield Record(number, value, JSON)
            if block.bytes_.read(1):
                raise ValueError("a block has bytes after its last record")
    except Exception as error:
        raise _damaged(name, number, error) from None


def read_blocks(content: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    """Each block with the number of its last record. The first begins with the file's header."""
    number = 0
    try:
        fastavro.block_reader(content)
        end = content.tell()
        content.seek(0)
        header = content.read(end)
        content.seek(0)
        for block in _blocks(content):
            number += block.num_records
            yield number, header + block.bytes_.getvalue() + b".\n"
            header = b""
    except Exception as error:
        raise _damaged(name, number, error) from None


def _damaged(name: str, number: int, error: Exception) -> Error:
    where = f"after record {number}" if number else "at its start"
    return Error(
        f"{name}: the Avro data is cut short or damaged {where} ({type(error).__name__}). "
        "Copy the file again."
    )

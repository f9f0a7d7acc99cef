"""Avro container files."""

import io
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import fastavro

from tallystream.errors import Error
from tallystream.ingest.avro.values import to_json
from tallystream.ingest.batch import JSON
from tallystream.ingest.files.chunks import KEPT_BYTES, MAX_BYTES, TOO_LARGE, Record
from tallystream.sql.plans import FIELD_INVALID, Fault


def writer_schema(content: BinaryIO, name: str) -> Any:
    try:
        return json.loads(fastavro.block_reader(content).metadata["avro.schema"])
    except Exception as error:
        raise _damaged(name, 0, error) from None
    finally:
        content.seek(0)


def read_avro(content: BinaryIO, name: str) -> Iterator[Record]:
    schema = writer_schema(content, name)
    number = 0
    try:
        for block in fastavro.block_reader(content):
            for record, fault in _decoded(block, schema):
                number += 1
                value = to_json(record)
                if len(value) > MAX_BYTES:
                    value, fault = value[:KEPT_BYTES], TOO_LARGE
                yield Record(number, value, JSON, fault)
    except Exception as error:  # Each codec has its own errors, and damage can raise any.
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
        for block in fastavro.block_reader(content):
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


def _decoded(block: Any, schema: Any) -> Iterator[tuple[Any, Fault | None]]:
    done = 0
    try:
        for record in block:
            yield record, None
            done += 1
    except (ArithmeticError, ValueError):
        yield from _one_by_one(block, schema, done)


def _one_by_one(block: Any, schema: Any, done: int) -> Iterator[tuple[Any, Fault | None]]:
    """Steps over a logical value that Python cannot hold by reading it as its plain type."""
    data = io.BytesIO(block.bytes_.getvalue())
    typed, plain = fastavro.parse_schema(schema), fastavro.parse_schema(_plain(schema))
    for index in range(block.num_records):
        start = data.tell()
        record = fastavro.schemaless_reader(data, plain)
        if index >= done:
            end = data.tell()
            encoded = bytes(data.getbuffer()[start:end])
            try:
                yield fastavro.schemaless_reader(io.BytesIO(encoded), typed), None
            except (ArithmeticError, ValueError):
                yield record, Fault(FIELD_INVALID, _culprit(encoded, schema), "out of range")


def _culprit(encoded: bytes, schema: Any) -> str:
    """The first top-level field that cannot be read. A record is its fields, end to end."""
    fields = schema.get("fields", []) if isinstance(schema, dict) else []
    for count, field in enumerate(fields, 1):
        try:
            fastavro.schemaless_reader(io.BytesIO(encoded), {**schema, "fields": fields[:count]})
        except (ArithmeticError, ValueError):
            return str(field["name"])
    return ""


def _plain(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_plain, schema))
    if isinstance(schema, dict):
        return {key: _plain(value) for key, value in schema.items() if key != "logicalType"}
    return schema

"""Reads a Parquet file's rows as JSON, a few at a time, and its columns as fields."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tallystream.batch.model import JSON
from tallystream.errors import Error
from tallystream.formats.chunks import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    KEPT_BYTES,
    MAX_BYTES,
    TOO_LARGE,
    Chunk,
)
from tallystream.formats.parquet.columns import Column, leaf_fields, row_column
from tallystream.formats.parquet.values import to_json
from tallystream.project.model import Field

_FIRST_ROWS = 8
_GROWTH = 4
_BUFFER_BYTES = 2**16
"""What is read of each column at a time."""


def parquet_fields(content: BinaryIO, name: str) -> dict[str, Field]:
    with _explaining_damage(name, 0):
        fields = leaf_fields(_open(content)[1])
    content.seek(0)
    return fields


def read_parquet(content: BinaryIO, name: str) -> Iterator[Chunk]:
    with _explaining_damage(name, 0):
        file, row = _open(content)
    batches, done = _batches(file, row), 0
    while True:
        with _explaining_damage(name, done):
            if (values := next(batches, None)) is None:
                return
        offsets, faults = range(done + 1, done + len(values) + 1), {}
        if max(map(len, values), default=0) > MAX_BYTES:
            faults = {at: TOO_LARGE for at in offsets if len(values[at - done - 1]) > MAX_BYTES}
            values = [text[:KEPT_BYTES] if len(text) > MAX_BYTES else text for text in values]
        if values:
            yield Chunk(offsets, values, JSON, faults)
        done += len(values)


def _open(content: BinaryIO) -> tuple[pq.ParquetFile, Column]:
    # In a gzip or zstd file every step back means unpacking again from the start. So there, each
    # column of a row group is read in one piece.
    is_plain = isinstance(content, io.BufferedReader | io.BytesIO)
    file = pq.ParquetFile(
        content,
        buffer_size=_BUFFER_BYTES if is_plain else 0,
        pre_buffer=False,
        # As nanoseconds, a time such as 9999-12-31 would wrap around to another.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )
    return file, row_column(file.schema_arrow, iter(file.schema))


def _batches(file: pq.ParquetFile, row: Column) -> Iterator[list[bytes]]:
    """Sizes each batch by the one before, since the file does not say how large its values are."""
    rows = _FIRST_ROWS
    for index in range(file.num_row_groups):
        group, read = file.metadata.row_group(index), 0
        most = min(CHUNK_ROWS, CHUNK_BYTES * group.num_rows // max(group.total_byte_size, 1)) or 1
        for batch in file.iter_batches(min(rows, most), row_groups=[index], use_threads=False):
            texts = to_json(batch.to_struct_array(), row)
            yield texts.to_pylist()
            fitting = CHUNK_BYTES * len(texts) // max(texts.nbytes, 1)
            rows = max(1, min(rows * _GROWTH, fitting, most))
            file.reader.set_batch_size(rows)
            read += len(batch)
        # Arrow stops in silence at the end of a column that lacks some of its values.
        if read != group.num_rows:
            raise pa.ArrowInvalid("a row group has another number of rows than it states")


@contextmanager
def _explaining_damage(name: str, rows: int) -> Iterator[None]:
    """Arrow's own message is left out, since it can quote a value."""
    try:
        yield
    except pa.ArrowNotImplementedError:
        raise Error(
            f"{name}: the Parquet file uses a codec or a type that cannot be read. Write it again "
            "with snappy, gzip or zstd, and with standard types."
        ) from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        where = f" after row {rows}" if rows else ""
        raise Error(
            f"{name}: the Parquet data is cut short, damaged or encrypted{where}. Copy the file "
            "again, once its writer has finished."
        ) from None

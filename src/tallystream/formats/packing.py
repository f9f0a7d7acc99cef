"""Messages that their producer compressed, one by one."""

import sys
import zlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import Batch
from tallystream.clickhouse.memory import BatchTooLarge
from tallystream.compiler.contract import MAX_BYTES
from tallystream.compiler.plans import NOT_AN_OBJECT, Fault

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = {"gzip": b"\x1f\x8b\x08", "zstd": b"\x28\xb5\x2f\xfd"}
BATCH_BYTES = 2**26
"""A batch whose messages are larger than this together, once unpacked, is stored in parts."""
_MAX_FRAMES = 256
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
    "zstd": zstd.ZstdDecompressor,
}
_TOO_LARGE = Fault(NOT_AN_OBJECT, "", f"larger than {MAX_BYTES:,} bytes once unpacked")


def packing_of(value: bytes) -> str | None:
    return next((name for name, magic in MAGIC.items() if value.startswith(magic)), None)


def packed_rows(values: pa.ChunkedArray, packing: str) -> np.ndarray:
    magic = MAGIC[packing]
    found = pc.equal(pc.binary_slice(values, 0, len(magic)), magic)
    return np.flatnonzero(found.fill_null(False).to_numpy())


def unpack(value: bytes, packing: str) -> bytes | Fault:
    """It stops at MAX_BYTES, so a small message cannot fill the memory."""
    content: bytes = b""
    for _ in range(_MAX_FRAMES):
        decompressor = _DECOMPRESSORS[packing]()
        try:
            content += decompressor.decompress(value, MAX_BYTES + 1 - len(content))
        except (zlib.error, zstd.ZstdError):
            break
        if len(content) > MAX_BYTES:
            return _TOO_LARGE
        if not decompressor.eof:
            break
        if not (value := decompressor.unused_data):
            return bytes(content)
    return Fault(NOT_AN_OBJECT, "", f"its {packing} data is cut short or damaged")


def unpacked(batch: Batch, packings: Collection[str], *, divisible: bool) -> Batch:
    """Other messages stay as they are. If the batch is `divisible`, it may raise BatchTooLarge."""
    found = {packing: packed_rows(batch.rows["value"], packing) for packing in packings}
    if not any(map(len, found.values())):
        return batch
    values, faults, size = batch.rows["value"].to_pylist(), {}, 0
    for packing, rows in found.items():
        for row in rows.tolist():
            if isinstance(content := unpack(values[row], packing), Fault):
                faults[row] = content
                continue
            values[row] = content
            size += len(content)
            if divisible and size > BATCH_BYTES:
                raise BatchTooLarge
    batch = batch.with_column("value", pa.array(values, pa.binary()))
    return replace(batch, faults={**faults, **batch.faults})


def unlisted_compression_faults(
    batch: Batch, rejected: list[int], packings: Collection[str]
) -> dict[int, Fault]:
    """For rejected rows with a compression that the stream does not list: a fault that says so."""
    values, faults = batch.rows["value"].take(rejected), dict[int, Fault]()
    for packing in (packing for packing in MAGIC if packing not in packings):
        listed = f"[{', '.join([*packings, packing])}]" if packings else packing
        reason = f"compressed with {packing}. Set `compression: {listed}` on the stream"
        fault = Fault(NOT_AN_OBJECT, "", reason)
        faults |= {rejected[index]: fault for index in packed_rows(values, packing).tolist()}
    return faults

"""The tables `_files`, `_file_lines` and `_file_samples`, which recognise a loaded file."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, numbers, one_of
from tallystream.clickhouse.types import LABEL

Line = tuple[int, int]
"""A line's number, and the digest of its file up to its end."""

FILES = Table(
    "_files",
    {
        "stream": LABEL,
        "digest": "UInt64",
        "last": "Int64",
        "size": "UInt64",
        "unfinished": "UInt64",
        "sources": "Array(UInt64)",
        "firsts": "Array(Int64)",
        "name": "String",
    },
    order_by=["stream", "digest"],
    engine="ReplacingMergeTree()",
)

FILE_LINES = Table(
    "_file_lines",
    {
        "stream": LABEL,
        "line": "Int64 CODEC(Delta, LZ4)",
        "file": "UInt64",
        "digest": "UInt64",
    },
    order_by=["stream", "line", "file"],
    engine="ReplacingMergeTree()",
)

FILE_SAMPLES = Table(
    "_file_samples",
    {"stream": LABEL, "file": "UInt64", "hashes": "Array(UInt64)", "up_to": "UInt64"},
    order_by=["stream", "file"],
    engine="ReplacingMergeTree()",
)


def write_files(store: Store, stream: str, files: Sequence[Row]) -> None:
    store.insert(FILES.name, [{"stream": stream, **file} for file in files])


def read_files(store: Store, stream: str) -> list[Row]:
    return store.rows(f"SELECT * EXCEPT stream FROM {FILES.name} WHERE stream = {literal(stream)}")


def write_lines(store: Store, stream: str, lines: pa.Table, engine: Engine) -> None:
    """Each `line` has the `digest` of its `file` up to there."""
    engine.stage("lines", lines)
    select = f"""
        SELECT {literal(stream)}, assumeNotNull(line), assumeNotNull(file), assumeNotNull(digest)
        FROM lines"""
    store.write(FILE_LINES.name, list(FILE_LINES.columns), select, engine)


def files_with_lines(store: Store, stream: str, lines: Sequence[Line]) -> dict[Line, list[int]]:
    """The files that have each of these lines, where any does."""
    if not lines:
        return {}
    rows = store.rows(f"""
        SELECT line, digest, arraySort(groupUniqArray(file)) AS files FROM {FILE_LINES.name}
        WHERE stream = {literal(stream)} AND (line, digest) IN {one_of(lines)}
        GROUP BY line, digest""")
    return {(row["line"], row["digest"]): row["files"] for row in rows}


def write_file_samples(store: Store, stream: str, samples: Sequence[Row]) -> None:
    store.insert(FILE_SAMPLES.name, [{"stream": stream, **sample} for sample in samples])


def read_file_samples(store: Store, stream: str, hashes: Collection[int]) -> list[Row]:
    """Each file's sample. Its `shared_hashes` are empty unless it has one of `hashes`."""
    shares = (
        f"arrayExists(hash -> hash IN {numbers(np.fromiter(hashes or [0], np.uint64))}, hashes)"
    )
    return store.rows(f"""
        SELECT file, up_to, if({shares}, hashes, []) AS shared_hashes
        FROM {FILE_SAMPLES.name} WHERE stream = {literal(stream)}""")

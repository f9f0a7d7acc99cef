"""The tables `_files`, `_file_lines` and `_file_samples`, which recognise a loaded file."""

from collections.abc import Sequence

import pyarrow as pa

from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, one_of
from tallystream.clickhouse.types import LABEL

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


def write_file(store: Store, stream: str, file: Row) -> None:
    store.insert(FILES.name, [{"stream": stream, **file}])


def read_files(store: Store, stream: str) -> list[Row]:
    return store.rows(f"SELECT * EXCEPT stream FROM {FILES.name} WHERE stream = {literal(stream)}")


def write_lines(store: Store, stream: str, file: int, lines: pa.Table, engine: Engine) -> None:
    """Each `line` has the `digest` of the file up to there."""
    engine.stage("lines", lines)
    select = f"""
        SELECT {literal(stream)}, assumeNotNull(line), toUInt64({file}), assumeNotNull(digest)
        FROM lines"""
    store.write(FILE_LINES.name, list(FILE_LINES.columns), select, engine)


def files_with_lines(store: Store, stream: str, lines: list[tuple[int, int]]) -> dict[int, int]:
    """How many of some pairs of a line and its digest each file has."""
    rows = store.rows(f"""
        SELECT file, uniqExact(line) AS alike FROM {FILE_LINES.name}
        WHERE stream = {literal(stream)} AND (line, digest) IN {one_of(lines)}
        GROUP BY file ORDER BY file""")
    return {row["file"]: row["alike"] for row in rows}


def write_file_sample(store: Store, stream: str, file: int, sample: Row) -> None:
    store.insert(FILE_SAMPLES.name, [{"stream": stream, "file": file, **sample}])


def read_file_samples(store: Store, stream: str, hashes: Sequence[int]) -> list[Row]:
    """Each file's sample. Its `shared_hashes` are empty unless it has one of `hashes`."""
    shares = f"arrayExists(hash -> hash IN {one_of(hashes or [0])}, hashes)"
    return store.rows(f"""
        SELECT file, up_to, if({shares}, hashes, []) AS shared_hashes
        FROM {FILE_SAMPLES.name} WHERE stream = {literal(stream)}""")

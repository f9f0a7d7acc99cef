"""Searches a store for a value: through its tables, and in its files."""

import struct
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from tallystream.clickhouse.quoting import literal

_CODECS = {0x82: "lz4_raw", 0x90: "zstd"}


def tables_holding(db, value):
    """In any column of any stored row, also one that a merge would remove."""
    found = f"position(formatRow('TSV', *), {literal(value)}) > 0"
    selects = [
        f"SELECT {literal(table)} AS name FROM (SELECT * FROM `{table}`) WHERE {found}"
        for table in db.store.tables()
        if table.startswith("_")
    ]
    rows = db.store.rows(f"SELECT DISTINCT name FROM ({' UNION ALL '.join(selects)}) ORDER BY ALL")
    return [row["name"] for row in rows]


def files_holding(db, value):
    """In the folders of the store's tables and, for an embedded store, in all the rest of it."""
    tables = db.store.rows(
        "SELECT arrayJoin(data_paths) AS path FROM system.tables WHERE database = currentDatabase()"
    )
    folders = [db.store.folder] if hasattr(db.store, "folder") else [it["path"] for it in tables]
    found = []
    for file in (file for folder in folders for file in Path(folder).rglob("*")):
        # Merges remove files meanwhile.
        with suppress(FileNotFoundError, IsADirectoryError):
            data = file.read_bytes()
            if value.encode() in data or value.encode() in b"".join(_blocks(data)):
                found.append(file)
    return found


def _blocks(data):
    """The engine's compressed blocks: a checksum, a method, two sizes and the bytes."""
    at = 0
    while at + 25 <= len(data):
        method, size, plain = struct.unpack_from("<BII", data, at + 16)
        if size < 9 or at + 16 + size > len(data):
            return
        if method in _CODECS and plain:
            yield pa.decompress(data[at + 25 : at + 16 + size], plain, _CODECS[method], True)
        at += 16 + size

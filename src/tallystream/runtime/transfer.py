"""Moves a whole store: to a server, into a backup file, and out of one.

A snapshot holds what a crash at one instant would have left, so the batch path's order of writes
makes it a store from which ingestion can continue.
"""

import json
import os
import re
import secrets
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pydantic

from tallystream.clickhouse.base import INCOMING, Store, Table
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.clickhouse.shared import SocketStore
from tallystream.errors import Error, UsageError
from tallystream.storage.applied import APPLIED, FORMAT
from tallystream.storage.marks import close_abandoned

CHUNK_BYTES = 2**25
MANIFEST = "manifest.json"
NEVER = 2**40

Checksums = dict[int, tuple[int, int]]
"""The number of rows and the sum of their hashes, by the hour in which they expire."""
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Content:
    table: Table
    chunks: int
    checksums: Checksums

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.checksums.values())


@dataclass(frozen=True)
class Manifest:
    format: int
    contents: list[Content]
    views: dict[str, str]


@dataclass(frozen=True)
class Image:
    manifest: Manifest
    read: Callable[[str, int], bytes]
    """A table's chunk, by its number, in the Native format."""


@contextmanager
def snapshot(store: EmbeddedStore | SocketStore) -> Iterator[Image]:
    if APPLIED.name not in (held := store.tables()) or INCOMING in held:
        raise Error(f"The store in {store.folder} holds no project. Load some data first.")
    database = store.freeze()
    try:
        tables, views = _tables(store, database), _views(store)
        selects = {table.name: list(_chunks(store, database, table)) for table in tables}
        contents = [
            Content(table, len(selects[table.name]), _checksums(store, database, table))
            for table in tables
        ]
        yield Image(
            Manifest(FORMAT, contents, views),
            lambda table, chunk: store.fetch(selects[table][chunk], "Native"),
        )
    finally:
        store.drop_frozen(database)


def save(image: Image, file: Path, progress: Progress) -> None:
    """Writes a zip archive. Its index comes last, so one that was cut short cannot be opened."""
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise UsageError(f"Cannot create {file}: {error.strerror}. Name a new file.") from None
    try:
        with os.fdopen(descriptor, "wb") as output:
            with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for content in image.manifest.contents:
                    progress(table := content.table.name)
                    for chunk in range(content.chunks):
                        archive.writestr(_member(table, chunk), image.read(table, chunk))
                archive.writestr(MANIFEST, pydantic.TypeAdapter(Manifest).dump_json(image.manifest))
            output.flush()
            os.fsync(descriptor)
    except BaseException as error:
        file.unlink()
        if isinstance(error, OSError):
            raise Error(f"Cannot write {file}: {error.strerror}.") from None
        raise


@contextmanager
def backup_file(file: Path) -> Iterator[Image]:
    with _reading(file):
        archive = zipfile.ZipFile(file)

    def read(table: str, chunk: int) -> bytes:
        with _reading(file):
            return archive.read(_member(table, chunk))

    with archive:
        with _reading(file):
            text = archive.read(MANIFEST)
            if json.loads(text)["format"] > FORMAT:
                raise Error(f"A later version of Tallystream wrote {file}. Upgrade Tallystream.")
            manifest = pydantic.TypeAdapter(Manifest).validate_json(text)
        yield Image(manifest, read)


def install(image: Image, target: Store, progress: Progress) -> bool:
    """Fills an empty store and verifies it. Returns False if it holds the same rows already.

    Until the end, the applied project waits in the table INCOMING. That keeps other commands out,
    and tells a second attempt that the tables are its own to replace.
    """
    contents = {content.table.name: content for content in image.manifest.contents}
    applied = contents.pop(APPLIED.name)
    held = target.tables()
    if held and INCOMING not in held:
        if held >= {APPLIED.name, *contents} and all(_holds(target, c) for c in contents.values()):
            return False
        raise Error(
            f"The database {target.database} holds other data, and nothing is overwritten. Name "
            "an empty one with store.database, or an empty folder with store.path."
        )
    incoming = replace(applied.table, name=INCOMING)
    target.create(incoming)
    for leftover in held - {INCOMING, *contents}:
        target.drop(leftover)
    for table, content in contents.items():
        progress(table)
        if table in held:
            if _holds(target, content):
                continue
            target.drop(table)
        _fill(image, target, content, content.table)
    target.delete(INCOMING, "1")
    _fill(image, target, applied, incoming)
    for view, select in image.manifest.views.items():
        target.create_view(view, select)
    _publish(target, applied.table)
    return True


def _fill(image: Image, target: Store, content: Content, table: Table) -> None:
    target.create(table)
    for chunk in range(content.chunks):
        target.write_native(table.name, list(table.columns), image.read(content.table.name, chunk))
    if not _holds(target, replace(content, table=table)):
        raise Error(f"The copy of {table.name} differs from its source. Run the command again.")


def _publish(target: Store, applied: Table) -> None:
    close_abandoned(target, everything=True)
    rows = target.rows(f"SELECT * FROM {INCOMING} FINAL")
    # The id names the consumer groups. With the old one, the two stores would split each topic.
    identity = {"store_id": secrets.token_hex(4)}
    target.create(applied)
    target.insert(
        applied.name,
        [{**row, "record": json.dumps(json.loads(row["record"]) | identity)} for row in rows],
    )
    target.drop(INCOMING)


def _holds(store: Store, content: Content) -> bool:
    found = _checksums(store, store.database, content.table)
    # The engine may drop expired rows at any moment, and its clock may differ from ours.
    soon = time.time() // 3600 + 1
    hours = {hour for hour in (*found, *content.checksums) if hour > soon}
    return all(found.get(hour) == content.checksums.get(hour) for hour in hours)


def _checksums(store: Store, database: str, table: Table) -> Checksums:
    """Of the rows as merges would leave them, so that two stores agree whatever has merged."""
    expiry, _, condition = table.ttl.partition(" WHERE ")
    hour = f"if({condition or 1}, intDiv(toUInt32(toDateTime({expiry})), 3600), {NEVER})"
    values = ", ".join(_comparable(column, kind) for column, kind in table.columns.items())
    final = "" if table.engine.startswith("MergeTree") else "FINAL"
    rows = store.rows(
        f"""SELECT {hour if expiry else NEVER} AS _hour, count() AS _rows,
            sum(sipHash64(toString(tuple({values})))) AS _sum
        FROM {name(database)}.{name(table.name)} {final} GROUP BY _hour""",
        # One bitmap of the ledger can unpack to a million offsets.
        {"max_block_size": 16} if "bitmapToArray" in values else None,
    )
    return {row["_hour"]: (row["_rows"], row["_sum"]) for row in rows}


def _comparable(column: str, kind: str) -> str:
    """Equal aggregate states can differ in their bytes."""
    if kind.startswith("AggregateFunction(groupBitmap"):
        return f"sipHash64(arraySort(bitmapToArray({name(column)})))"
    if kind.startswith("AggregateFunction("):
        return f"finalizeAggregation({name(column)})"
    return name(column)


def _tables(store: Store, database: str) -> list[Table]:
    columns: dict[str, dict[str, str]] = {}
    for row in store.rows(f"""
        SELECT table, name, type, default_kind, default_expression, compression_codec
        FROM system.columns WHERE database = {literal(database)} ORDER BY table, position"""):
        table, column, *declaration = row.values()
        columns.setdefault(table, {})[column] = " ".join(filter(None, declaration))
    tables = store.rows(f"""
        SELECT name, comment FROM system.tables
        WHERE database = {literal(database)} ORDER BY name""")
    return [Table(t["name"], columns[t["name"]], **json.loads(t["comment"])) for t in tables]


def _views(store: Store) -> dict[str, str]:
    views = store.rows(f"""
        SELECT name, as_select FROM system.tables
        WHERE database = {literal(store.database)} AND engine = 'View' ORDER BY name""")
    # The engine has put the database before each table's name, and a copy may have another.
    qualifier = re.compile(rf"(?<=FROM |JOIN )`?{re.escape(store.database)}`?\.")
    return {view["name"]: qualifier.sub("", view["as_select"]) for view in views}


def _chunks(store: Store, database: str, table: Table) -> Iterator[str]:
    """Queries for a frozen table's rows, oldest part first: on a tie, the last insert wins."""
    parts = store.rows(f"""
        SELECT name, rows, data_uncompressed_bytes AS size FROM system.parts
        WHERE database = {literal(database)} AND table = {literal(table.name)} AND active
        ORDER BY partition_id, max_block_number""")
    for part in parts:
        step = max(1, part["rows"] * CHUNK_BYTES // max(1, part["size"]))
        for first in range(0, part["rows"], step):
            yield f"""
                SELECT {names(table.columns)} FROM {name(database)}.{name(table.name)}
                WHERE _part = {literal(part["name"])}
                    AND _part_offset BETWEEN {first} AND {first + step - 1}"""


def _member(table: str, chunk: int) -> str:
    return f"{table}/{chunk}.native"


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError):
        raise Error(f"{file} is damaged, or is not from `tallystream store backup`.") from None

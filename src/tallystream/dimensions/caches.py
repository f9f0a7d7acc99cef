"""Keeps each dimension's rows in a hash table of the local engine."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import structlog

from tallystream.batch.model import Batch
from tallystream.batch.staging import stage
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import name, names
from tallystream.clickhouse.types import sql_type
from tallystream.compiler import lookups
from tallystream.compiler.plans import Contract, Fault, Slot, with_aliases
from tallystream.compiler.values import from_text
from tallystream.errors import Error, Unavailable
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import regrouped
from tallystream.formats.decoder import Decoder
from tallystream.formats.records import read_chunks
from tallystream.storage.database import Database
from tallystream.storage.marks import REMOVALS, attempts

FILE_ROWS, FILE_BYTES = 100_000, 16 * 2**20
"""How much of a file is decoded at a time."""
Stamp = tuple[int, int, int]
"""A file's inode, time of change and size."""


class Cache(ABC):
    version = 0
    """Increases whenever rows may have been added."""

    def __init__(self, db: Database, dimension: str, engine: Engine) -> None:
        self.db = db
        self.engine = engine
        self.layout = db.layout.dimensions[dimension]
        self.settings = db.project.dimensions[dimension]
        self.clear()

    @abstractmethod
    def refresh(self) -> None:
        """Brings the cache up to date, as far as the dimension promises."""

    def fetch(self, keys: Sequence[str]) -> bool:
        """Asks Postgres for these keys, and says whether any has a row. Others hold all rows."""
        return False

    def reach(self) -> None:  # noqa: B027
        """Raises Unavailable if the source is a service that does not answer."""

    def check(self) -> list[str]:
        """Raises ProjectError if the source cannot be read. Returns the fields with no values."""
        return []

    def failure(self, key: str) -> str | None:
        """Why the source could not be asked for this key, the last time that it was tried."""
        return None

    def close(self) -> None:  # noqa: B027
        """Most caches hold nothing beside their table."""

    def clear(self) -> None:
        self.engine.execute(lookups.create_cache(self.layout))

    def found(self, keys: Sequence[str]) -> list[str]:
        """The given keys, as text, that have a row."""
        key = self.stage_keys(keys)
        rows = self.engine.rows(f"""
            SELECT text FROM keys
            WHERE ({lookups.look_up(self.layout, key)}).1 = {lookups.FOUND}""")
        return [row["text"] for row in rows]

    def stage_keys(self, keys: Sequence[str]) -> str:
        """Fills the table `keys`, and returns SQL for the key of each row."""
        texts = pa.table({"key_text": pa.array(keys, pa.string())})
        self.engine.stage("keys", texts, "assumeNotNull(key_text) AS text")
        return from_text("text", self.layout.columns[self.layout.key], "UTC")


class DecodedCache(Cache):
    """For a source whose rows pass a contract here, and not on their way into the store."""

    def __init__(self, db: Database, dimension: str, engine: Engine) -> None:
        super().__init__(db, dimension, engine)
        slots = tuple(
            Slot(column, field.model_copy(update={"type": self.layout.columns[column]}), f"_v{i}")
            for i, (column, field) in enumerate(db.project.dimension_fields(dimension).items())
        )
        self.columns = {slot.name: slot.column for slot in slots}
        self._decoder = Decoder(engine, Contract(with_aliases(slots), db.project.timezone))

    def decode(self, values: Sequence[bytes] | pa.Array, encoding: str) -> dict[int, Fault]:
        """Fills the table `dimension_rows`."""
        now = datetime.now(UTC)
        batch = Batch.of("", source=0, offset=0, arrived_at=now, value=values, encoding=encoding)
        stage(self.engine, batch, "dimension_texts")
        return self._decoder.decode(batch, "dimension_rows", "dimension_texts")

    def fill(self, condition: str = "true") -> None:
        rows = f"dimension_rows WHERE _fault = 0 AND {condition}"
        key, values = self.columns[self.layout.key], list(self.columns.values())
        self.engine.execute(lookups.fill_cache(self.layout, key, values, rows))
        self.version += 1


class FileCache(DecodedCache):
    """A process decodes the file once. Its other caches copy the rows from that one."""

    _stamp: Stamp | None = None
    _decoded: ClassVar[dict[tuple[Path, str], tuple[object, bytes]]] = {}
    """By file and dimension: the stamp and settings of the last reading, and its rows."""
    _decoding = threading.Lock()

    def refresh(self) -> None:
        path = self.db.project.folder / (self.settings.file or "")
        try:
            status = path.stat()
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if stamp != self._stamp:
                self._stamp = None
                self._load(path, stamp)
                self._stamp = stamp
        except Unavailable:
            raise
        except (OSError, Error) as error:
            # Like an outage: a consumer waits until the file is fixed, and loses nothing.
            cause = f"{path}: {error.strerror}." if isinstance(error, OSError) else error
            said = f"Cannot read the dimension {self.layout.name}. {cause}"
            raise Unavailable(said, "file") from None

    def check(self) -> list[str]:
        try:
            self.refresh()
        except Unavailable as error:
            raise self.db.project.error(("dimensions", self.layout.name), str(error)) from None
        columns = self.layout.columns
        counts = ", ".join(f"count(row.{index + 2}) AS n{index}" for index in range(len(columns)))
        [row] = self.engine.rows(f"SELECT {counts} FROM {lookups.cache_name(self.layout.name)}")
        empty = [column for column, n in zip(columns, row.values(), strict=True) if not n]
        return empty if any(row.values()) else []

    def _load(self, path: Path, stamp: Stamp) -> None:
        table, place = lookups.cache_name(self.layout.name), (path.resolve(), self.layout.name)
        reading = stamp, self.settings, self.layout, self.db.project.timezone
        self.clear()
        with self._decoding:
            known, rows = self._decoded.get(place, (None, b""))
            if known != reading:
                self._decode_file()
                rows = self.engine.fetch(f"SELECT key, row FROM {table}", "Native")
                self._decoded[place] = reading, rows
                return
        if rows:
            self.engine.insert(f"INSERT INTO {table}", rows, "Native")
        self.version += 1

    def _decode_file(self) -> None:
        file, key = self.settings.file or "", self.columns[self.layout.key]
        log = structlog.get_logger(dimension=self.layout.name)
        options = FileOptions(
            self.settings.fields, self.settings.csv, warn=lambda _, text: log.warning(text)
        )
        with (self.db.project.folder / file).open("rb") as content:
            chunks = read_chunks(content, file, options)
            for chunk in regrouped(chunks, FILE_ROWS, FILE_BYTES):
                found = self.decode(chunk.values, chunk.encoding)
                if faults := {chunk.offsets[row]: f for row, f in found.items()} | {**chunk.faults}:
                    line, fault = min(faults.items())
                    what = ": ".join(filter(None, [fault.field, fault.reason]))
                    raise Error(f"{file}:{line}: {what}. Fix it.")
                cached = f"({lookups.look_up(self.layout, key)}).1 = {lookups.FOUND}"
                for repeated in self.engine.rows(f"""
                    SELECT toString({key}) AS text FROM dimension_rows
                    GROUP BY {key} HAVING count() > 1 OR max({cached}) LIMIT 1"""):
                    raise Error(f"{file} has the key {repeated['text']!r} twice. Keep one row.")
                self.fill()


class StreamCache(Cache):
    """Follows the dimension's table by its marks, so it reads only what has been written since."""

    def __init__(self, db: Database, dimension: str, engine: Engine) -> None:
        super().__init__(db, dimension, engine)
        self._table = db.dimension_table(dimension)
        self._seen: dict[int, tuple[int, int]] | None = None

    def refresh(self) -> None:
        marks = attempts(self.db.store, self._table)
        # After a removal, or a merge of writers, the marks no longer say which rows are new.
        if self._seen is None or any(w >= REMOVALS for w, _ in marks.items() - self._seen.items()):
            self._seen = None
            self.clear()
            self._load("true")
        elif unseen := [
            f"(_writer = {writer} AND _attempt > {self._seen.get(writer, (0, 0))[1]})"
            for writer, (opened, closed) in marks.items()
            if (opened, closed) != self._seen.get(writer)
        ]:
            self._load(" OR ".join(unseen))
        self._seen = marks

    def _load(self, condition: str) -> None:
        layout = self.layout
        columns = ", ".join(f"{name(c)} {sql_type(t.nullable)}" for c, t in layout.columns.items())
        self.engine.execute(f"""
            CREATE OR REPLACE TEMPORARY TABLE dimension_rows ({columns}, _deleted Bool)
            ENGINE = Memory""")
        select = f"SELECT {names(layout.columns)}, _deleted FROM {name(self._table)} FINAL"
        if data := self.db.store.fetch(f"{select} WHERE {condition}", "Native"):
            self.engine.insert("INSERT INTO dimension_rows", data, "Native")
        key, values = name(layout.key), [name(column) for column in layout.columns]
        for cached, rows in ((values, "NOT _deleted"), (None, "_deleted")):
            self.engine.execute(
                lookups.fill_cache(layout, key, cached, f"dimension_rows WHERE {rows}")
            )
        self.engine.execute("TRUNCATE TABLE dimension_rows")
        self.version += 1

"""The default store: chDB on a folder, which admits one process."""

import fcntl
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import ClassVar
from weakref import WeakValueDictionary

from tallystream.clickhouse.base import BY_NAME, ONE_BLOCK, Store
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.parts import clear_old_parts
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.clickhouse.statements import Settings, assignments
from tallystream.errors import Error

FROZEN = "_frozen_"
_READS = re.compile(r"\s*(SELECT|WITH)\b")


class StoreBusy(Error):
    """Another process holds the folder."""


class _Gate:
    """Admits any number of writes at once, or one pause."""

    def __init__(self) -> None:
        self._entrance = threading.Lock()
        self._changed = threading.Condition()
        self._writes = 0

    @contextmanager
    def write(self) -> Iterator[None]:
        with self._entrance, self._changed:
            self._writes += 1
        try:
            yield
        finally:
            with self._changed:
                self._writes -= 1
                self._changed.notify_all()

    @contextmanager
    def pause(self) -> Iterator[None]:
        with self._entrance:
            with self._changed:
                self._changed.wait_for(lambda: self._writes == 0)
            yield


class _Lock:
    """A folder's lock. The stores of one process share it, or the second would wait for ever."""

    _held: ClassVar[WeakValueDictionary[Path, "_Lock"]] = WeakValueDictionary()
    _taking = threading.Lock()

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.users = 0
        self.gate = _Gate()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = (folder / "lock").open("w")
        except OSError as error:
            raise Error(f"Cannot open the store in {folder}: {error.strerror}.") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise StoreBusy(f"Another process holds the store in {folder}.") from None

    @classmethod
    def take(cls, folder: Path) -> "_Lock":
        with cls._taking:
            lock = cls._held[folder] = cls._held.get(folder) or cls(folder)
            lock.users += 1
            return lock

    def release(self) -> None:
        with self._taking:
            self.users -= 1
            if self.users == 0:
                del self._held[self._folder]
                self._file.close()


class EmbeddedStore(Store):
    def __init__(self, folder: Path, database: str) -> None:
        self.folder = folder.resolve()
        if "?" in str(self.folder):
            # chDB would take the rest for options, and put the data in another folder.
            raise Error(f"The store's path {self.folder} holds a `?`. Rename or move the folder.")
        self.database = database
        self._idle: defaultdict[frozenset[str], SimpleQueue[Engine]] = defaultdict(SimpleQueue)
        self._lock = _Lock.take(self.folder)
        self.exclusive = self._lock.users == 1
        with ExitStack() as held:
            held.callback(self._lock.release)
            # The engine shuts down with its last connection, so this one stays open throughout.
            first = held.enter_context(Engine(self._path))
            first.execute(f"CREATE DATABASE IF NOT EXISTS {name(database)} ENGINE = Atomic")
            if self.exclusive:
                # A backup that was killed leaves its frozen copy, which would pin old parts.
                for left in first.rows(
                    f"SELECT name FROM system.databases WHERE startsWith(name, '{FROZEN}')"
                ):
                    self.drop_frozen(left["name"])
            self._held = held.pop_all()

    @property
    def _path(self) -> str:
        return str(self.folder / "data")

    def engine(self) -> Engine:
        engine = Engine(self._path)
        engine.execute(f"USE {name(self.database)}")
        return engine

    @contextmanager
    def _connection(self, settings: Settings | None = None) -> Iterator[Engine]:
        """Settings stick to a connection, so it serves only statements that set the same ones."""
        settings = settings or {}
        idle = self._idle[frozenset(settings)]
        try:
            engine = idle.get_nowait()
        except Empty:
            engine = self.engine()
        try:
            if settings:
                engine.set(settings)
            yield engine
        finally:
            # Under `readonly`, no setting can be changed again.
            if "readonly" in settings:
                engine.close()
            else:
                idle.put(engine)

    def fetch(self, sql: str, output: str, settings: Settings | None = None) -> bytes:
        admitted = nullcontext() if _READS.match(sql) else self._lock.gate.write()
        with admitted, self._connection(settings) as engine:
            return engine.fetch(sql, output)

    def write(
        self,
        table: str,
        columns: Sequence[str],
        select: str,
        engine: Engine,
        *,
        atomic: bool = False,
    ) -> None:
        settings = f"SETTINGS {assignments(ONE_BLOCK)}" if atomic else ""
        with self._lock.gate.write():
            engine.execute(f"INSERT INTO {name(table)} ({names(columns)}) {settings} {select}")

    def write_native(
        self, table: str, columns: Sequence[str], data: bytes, *, atomic: bool = False
    ) -> None:
        settings = assignments({**BY_NAME, **(ONE_BLOCK if atomic else {})})
        statement = f"INSERT INTO {name(table)} ({names(columns)}) SETTINGS {settings}"
        with self._lock.gate.write(), self._connection() as engine:
            engine.insert(statement, data, "Native")

    def delete(self, table: str, condition: str, *, rewrite: bool = True) -> None:
        super().delete(table, condition, rewrite=rewrite)
        if rewrite:
            clear_old_parts(self, table)

    def freeze(self) -> str:
        """Copies the tables, as they are between two statements, to a new database that it names.

        The copy is made of hard links, so writers wait only briefly. The caller drops it.
        """
        frozen = FROZEN + secrets.token_hex(8)
        with self._lock.gate.pause(), self._connection() as engine:
            engine.execute(f"CREATE DATABASE {frozen} ENGINE = Atomic")
            for table in engine.rows("""
                SELECT name, comment FROM system.tables
                WHERE database = currentDatabase() AND endsWith(engine, 'MergeTree')"""):
                source = f"{name(self.database)}.{name(table['name'])}"
                copy = f"{frozen}.{name(table['name'])}"
                engine.execute(
                    f"CREATE TABLE {copy} AS {source} COMMENT {literal(table['comment'])}"
                )
                engine.execute(f"SYSTEM STOP MERGES {copy}")
                engine.execute(f"ALTER TABLE {copy} ATTACH PARTITION ALL FROM {source}")
        return frozen

    def close(self) -> None:
        for idle in list(self._idle.values()):
            while not idle.empty():
                idle.get().close()
        self._held.close()

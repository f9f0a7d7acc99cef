"""The default store: chDB on a folder, which admits one process."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue

from tallystream.errors import Error
from tallystream.store.base import Settings, Store
from tallystream.store.engine import Engine
from tallystream.store.quoting import name, names


class StoreBusy(Error):
    """Another process holds the folder."""


class EmbeddedStore(Store):
    exclusive = True

    def __init__(self, folder: Path, database: str) -> None:
        self.folder = folder.resolve()
        self.database = database
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (self.folder / "lock").open("w")
        except OSError as error:
            raise Error(f"Cannot open the store in {folder}: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise StoreBusy(f"Another process holds the store in {folder}.") from None
        self._idle: SimpleQueue[Engine] = SimpleQueue()
        # The engine shuts down with its last connection, so this one stays open throughout.
        self._first = Engine(self._path)
        self._first.execute(f"CREATE DATABASE IF NOT EXISTS {name(database)} ENGINE = Atomic")

    @property
    def _path(self) -> str:
        return str(self.folder / "data")

    def engine(self) -> Engine:
        engine = Engine(self._path)
        engine.execute(f"USE {name(self.database)}")
        return engine

    @contextmanager
    def _connection(self) -> Iterator[Engine]:
        try:
            engine = self._idle.get_nowait()
        except Empty:
            engine = self.engine()
        try:
            yield engine
        finally:
            self._idle.put(engine)

    def fetch(self, sql: str, output: str, settings: Settings | None = None) -> bytes:
        if not settings:
            with self._connection() as engine:
                return engine.fetch(sql, output)
        # Settings stick to a connection, and `readonly` cannot be taken back.
        with self.engine() as engine:
            engine.set(settings)
            return engine.fetch(sql, output)

    def write(self, table: str, columns: Sequence[str], select: str, engine: Engine) -> None:
        engine.execute(f"INSERT INTO {name(table)} ({names(columns)}) {select}")

    def write_native(self, table: str, columns: Sequence[str], data: bytes) -> None:
        with self._connection() as engine:
            engine.insert(f"INSERT INTO {name(table)} ({names(columns)})", data, "Native")

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        self._first.close()
        self._lock.close()

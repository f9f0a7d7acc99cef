"""Lets other processes use the embedded store while one holds it, over a Unix socket.

A request and a reply are each two frames: a JSON header, then bytes.
"""

import json
import secrets
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from tallystream.clickhouse.base import Settings, Store
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError, HolderGone, StoreUnavailable
from tallystream.errors import Error, Unavailable

Header = dict[str, Any]

MAX_ADDRESS_BYTES = 100
"""A socket's path holds 107 bytes on Linux and 103 on macOS."""


@contextmanager
def share(store: Store) -> Iterator[None]:
    """Serves an embedded store to other processes. Any other store needs no such help."""
    if not isinstance(store, EmbeddedStore):
        yield
        return
    store.exclusive = False
    path = _socket_path(store.folder)
    try:
        # Not every system checks a socket's own mode, so its folder keeps others out.
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.chmod(0o700)
        path.unlink(missing_ok=True)
        with _address(path) as address:
            host = _Host(address, store)
    except OSError as error:
        raise Error(f"Cannot share the store through {path}: {error.strerror}.") from None
    threading.Thread(target=host.serve_forever, args=[2], name="share", daemon=True).start()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        host.stop()


class GuestStore(Store):
    """The embedded store of another process.

    A guest never moves on to a later holder, which has closed every open mark in the belief that
    nobody was writing.
    """

    def __init__(self, folder: Path, database: str) -> None:
        self.folder = folder.resolve()
        self.database = database
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        connection, self._greeting = self._dial()
        self._idle.put(connection)
        if self._greeting["database"] != database:
            self.close()
            raise Error(
                f"The store in {folder} is held for the project {self._greeting['database']!r}, "
                f"not {database!r}. Stop that process, or set another store.path."
            )

    def fetch(self, sql: str, output: str, settings: Settings | None = None) -> bytes:
        request = {"call": "fetch", "sql": sql, "output": output, "settings": dict(settings or {})}
        return self._call(request)

    def write_native(self, table: str, columns: Sequence[str], data: bytes) -> None:
        self._call({"call": "write_native", "table": table, "columns": list(columns)}, data)

    def freeze(self) -> str:
        return self._call({"call": "freeze"}).decode()

    def engine(self) -> Engine:
        return Engine()

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _call(self, request: Header, data: bytes = b"") -> bytes:
        with self._connection() as connection:
            _send(connection, request, data)
            reply, result = _receive(connection)
        if "error" in reply:
            kind = StoreUnavailable if reply["passing"] else EngineError
            raise kind(reply["error"], reply["code"])
        return result

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            connection, greeting = self._idle.get_nowait(), self._greeting
        except Empty:
            connection, greeting = self._dial()
        try:
            if greeting != self._greeting:
                raise self._gone()
            yield connection
        except BaseException as error:
            # A reply may still be on its way, and the next request would take it for its own.
            connection.close()
            if isinstance(error, EOFError | OSError):
                raise self._gone() from None
            raise
        self._idle.put(connection)

    def _dial(self) -> tuple[Connection, Header]:
        try:
            with socket.socket(socket.AF_UNIX) as line, _address(_socket_path(self.folder)) as path:
                line.setblocking(True)
                line.connect(path)
                connection = Connection(line.detach())
            return connection, _receive(connection)[0]
        except PermissionError:
            raise Error(f"Another user's process holds the store in {self.folder}.") from None
        except (EOFError, OSError):
            raise self._gone() from None

    def _gone(self) -> HolderGone:
        return HolderGone(
            f"The process that held the store in {self.folder} has ended. Run this command again."
        )


class _Host(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128

    def __init__(self, address: str, store: EmbeddedStore) -> None:
        super().__init__(address, socketserver.BaseRequestHandler)
        self._store = store
        self._greeting = {"database": store.database, "holder": secrets.token_hex(8)}
        self._guests: set[socket.socket] = set()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._guests.add(request)
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with (
            ExitStack() as on_leaving,
            Connection(request.dup().detach()) as connection,
            suppress(EOFError, OSError),
        ):
            _send(connection, self._greeting)
            while True:
                _send(connection, *self._answer(*_receive(connection), on_leaving))

    def close_request(self, request: Any) -> None:
        self._guests.discard(request)
        request.close()

    def stop(self) -> None:
        """Hangs up, and returns when no guest's statement is running."""
        # This wakes the thread that accepts, which would otherwise end at its next poll.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        for guest in self._guests.copy():
            with suppress(OSError):
                guest.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def _answer(self, request: Header, data: bytes, on_leaving: ExitStack) -> tuple[Header, bytes]:
        try:
            match request["call"]:
                case "fetch":
                    sql, output, settings = request["sql"], request["output"], request["settings"]
                    return {}, self._store.fetch(sql, output, settings)
                case "write_native":
                    self._store.write_native(request["table"], request["columns"], data)
                case "freeze":
                    frozen = self._store.freeze()
                    # The copy of a backup that was killed would pin old parts while we run.
                    on_leaving.callback(self._store.drop_frozen, frozen)
                    return {}, frozen.encode()
                case _:
                    raise EngineError("Another version of Tallystream holds the store. Restart it.")
        except EngineError as error:
            passing = isinstance(error, Unavailable)
            return {"error": str(error), "code": error.code, "passing": passing}, b""
        return {}, b""


def _send(connection: Connection, header: Header, data: bytes = b"") -> None:
    connection.send_bytes(json.dumps(header).encode())
    connection.send_bytes(data)


def _receive(connection: Connection) -> tuple[Header, bytes]:
    return json.loads(connection.recv_bytes()), connection.recv_bytes()


def _socket_path(folder: Path) -> Path:
    return folder / "guests" / "socket"


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A name for a socket that is short enough to bind or connect to."""
    if len(bytes(path)) <= MAX_ADDRESS_BYTES:
        yield str(path)
        return
    # Not TMPDIR, which may be as long as the path itself.
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        link = Path(private, "link")
        link.symlink_to(path.parent)
        yield str(link / path.name)
